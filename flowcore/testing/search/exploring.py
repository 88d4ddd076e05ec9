"""`explore`: every combination of a run's finite choices, those nearest to the plainest run first."""

import inspect
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

from flowcore.core import EffectError, FlowError, Limits, Node, Patch
from flowcore.core.flow import check_node
from flowcore.runtime.result import Run
from flowcore.testing.analysis.source import Source, source_of
from flowcore.testing.generation.dice import Listed
from flowcore.testing.generation.sampling import Samples
from flowcore.testing.laws.judging import breach
from flowcore.testing.search.report import Report, Tally
from flowcore.testing.simulation.improviser import Replies, Setting
from flowcore.testing.simulation.story import Story, raised, without_our_frames
from flowcore.testing.simulation.world import RUN_ID, improviser
from flowcore.testing.simulator import Simulator

S = TypeVar("S")
Invariants: TypeAlias = Callable[[Run[S]], object] | Sequence[Callable[[Run[S]], object]]

_SAMPLES = 10  # values of each strategy in `replies`


def explore(
    flow: Node[S, Any],
    state: S | Patch[S],
    invariant: Invariants[S] | None = None,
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
    invariants = invariants_in(invariant, "explore")
    check_counts("explore", depth=depth, max_runs=max_runs)
    setting, tally = Setting.of(faults, bad_calls, replies, None), Tally(check_node(flow, "explore"))
    samples = Samples(_SAMPLES, seed=0)
    todo: deque[tuple[int, ...]] = deque([()])
    room, complete = max_runs - 1, True
    while todo:
        dice = Listed(todo.popleft(), samples)
        outside = improviser(flow, setting, dice)
        simulator = Simulator(outside).begin(flow, state, RUN_ID, limits)
        story = Story(state, simulator, simulator.drive())
        _judge(story, invariants, source_of(flow))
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


def _judge(story: Story, invariants: Sequence[Callable[[Run[Any]], object]], source: Source) -> None:
    __tracebackhide__ = True
    error = story.run.error
    if error is not None and not isinstance(error, EffectError):
        verdict = f"The flow raised {raised(error, source.line_of(story.culprit))}"
        raise AssertionError(f"{verdict}\n\n{story.tell()}") from without_our_frames(error)
    for invariant in invariants:
        verdict, failure = breach(invariant, story.run)
        if failure is not None and failure is error:
            verdict = (
                "The invariant does not hold: it read the .state of a run that failed. "
                "Check run.status first, or pass faults=False."
            )
        if verdict:
            raise AssertionError(f"{verdict}\n\n{story.tell()}") from failure


def invariants_in(given: Any, who: str) -> tuple[Callable[[Run[Any]], object], ...]:
    invariants = () if given is None else tuple(given) if isinstance(given, list | tuple) else (given,)
    for invariant in invariants:
        if inspect.iscoroutinefunction(invariant) or inspect.isgeneratorfunction(invariant) or not callable(invariant):
            raise FlowError(f"{who}'s invariant is a plain function of a Run, which asserts. {invariant!r} is not one.")
    return invariants


def check_counts(who: str, **counts: Any) -> None:
    for name, count in counts.items():
        if type(count) is not int or count < 1:
            raise FlowError(f"{who} takes {name}=1 or more, not {count!r}.")
