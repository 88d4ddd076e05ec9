"""`explore`: every combination of a run's finite choices, those nearest to the plainest run first."""

import inspect
from collections import deque
from collections.abc import Callable
from typing import Any, TypeVar

from flowcore.core import EffectError, FlowError, Limits, Node, Patch
from flowcore.core.flows import check_node
from flowcore.runtime.result import Run
from flowcore.testing.generation.dice import Listed
from flowcore.testing.search.report import Report, Tally
from flowcore.testing.simulation.improviser import Replies, Setting
from flowcore.testing.simulation.story import Story, plain, raised, shown
from flowcore.testing.simulation.world import RUN_ID, improviser
from flowcore.testing.simulator import Simulator

S = TypeVar("S")


def explore(
    flow: Node[S, Any],
    state: S | Patch[S],
    invariant: Callable[[Run[S]], object] | None = None,
    depth: int = 12,
    *,
    faults: bool = True,
    bad_calls: bool = False,
    replies: Replies | None = None,
    limits: Limits | None = None,
    max_runs: int = 100_000,
) -> Report:
    """Run `flow` once for each combination of its first `depth` choices: labels, booleans, faults and orders.

    `invariant(run)` asserts what must hold of each run, also of one that failed with an `EffectError`. If it does not,
    or the flow raises anything else, `AssertionError` tells the story that takes the fewest turns from the plainest.
    """
    __tracebackhide__ = True
    _check_options(invariant, depth=depth, max_runs=max_runs)
    setting, tally = Setting.of(faults, bad_calls, replies, None), Tally(check_node(flow, "explore"))
    samples: dict[Any, list[Any]] = {}
    todo: deque[tuple[int, ...]] = deque([()])
    room, complete = max_runs - 1, True
    while todo:
        dice = Listed(todo.popleft(), samples)
        outside = improviser(flow, setting, dice)
        simulator = Simulator(outside).begin(flow, state, RUN_ID, limits)
        story = Story(state, simulator, simulator.drive())
        _judge(story, invariant)
        tally.add(story)
        others = _others(dice, depth)
        todo += others[:room]
        complete = complete and len(dice.counts) <= depth and len(others) <= room and not outside.ran_on
        room = max(0, room - len(others))
    return tally.report(complete)


def _others(dice: Listed, depth: int) -> list[tuple[int, ...]]:
    """The runs that begin as this one was told to, and then take one turn that it did not."""
    start = len(dice.given)
    return [
        (*dice.given, *(0,) * unturned, case)
        for unturned, count in enumerate(dice.counts[start:depth])
        for case in range(1, count)
    ]


def _judge(story: Story, invariant: Callable[[Run[Any]], object] | None) -> None:
    __tracebackhide__ = True
    error = story.run.error
    if error is not None and not isinstance(error, EffectError):
        raise AssertionError(f"The flow raised {raised(error)}\n\n{story.tell()}") from error
    try:
        verdict = None if invariant is None else invariant(story.run)
        holds = verdict is None or bool(verdict)
    except Exception as failure:
        said = f"{type(failure).__name__}: {failure}".removesuffix(": ")
        if failure is error:
            said = "it read the .state of a run that failed. Check run.status first, or pass faults=False."
        raise AssertionError(f"The invariant does not hold: {plain(said)}\n\n{story.tell()}") from failure
    if not holds:
        raise AssertionError(f"The invariant does not hold: it returned {shown(verdict)}.\n\n{story.tell()}")


def _check_options(invariant: Any, **counts: Any) -> None:
    lazy = inspect.iscoroutinefunction(invariant) or inspect.isgeneratorfunction(invariant)
    if invariant is not None and (lazy or not callable(invariant)):
        raise FlowError(f"explore's invariant is a plain function of a Run, which asserts. {invariant!r} is not one.")
    for name, count in counts.items():
        if type(count) is not int or count < 1:
            raise FlowError(f"explore takes {name}=1 or more, not {count!r}.")
