"""`check_flow`: a search for a run that breaks one of the laws."""

from collections.abc import Callable, Collection
from functools import partial
from typing import Any

import hypothesis
from hypothesis import HealthCheck, Phase, Verbosity, given, settings
from hypothesis import strategies as st
from hypothesis.errors import Flaky, Unsatisfiable

from flowcore.core import FlowError, Limits, Node
from flowcore.core.flows import check_node
from flowcore.core.values import state_type
from flowcore.journal.recording import RecordingLike, as_recording
from flowcore.runtime.states import read_state, recorded_schema
from flowcore.testing.generation.dice import Dice, Thrown
from flowcore.testing.laws.purity import Sentry
from flowcore.testing.laws.trial import Broken, Trial
from flowcore.testing.search.report import Report, Tally
from flowcore.testing.simulation import strategies
from flowcore.testing.simulation.improviser import Replies, Setting
from flowcore.testing.simulation.story import Story
from flowcore.testing.simulation.world import improviser

_SCOUTS = 12


def check_flow(
    flow: Node[Any, Any],
    states: Any = None,
    *,
    replies: Replies | None = None,
    like: RecordingLike | None = None,
    faults: bool = True,
    bad_calls: bool = False,
    trusted: Collection[str] = (),
    limits: Limits | None = None,
    examples: int | None = None,
    seed: int | None = 0,
) -> Report:
    """Test what should hold for any flow, and raise `AssertionError` with the smallest story of a run where it fails.

    The flow must end; raise nothing but an `EffectError`; leave its input, the clock, chance and the outside alone;
    give every tool call a result; and reach the same state in any order, in a replay, and after a pause or a crash.

    `states` is a strategy, a state or its class. Left out, it is the input of `like`, or the class that the nodes are
    annotated with. `examples` defaults to Hypothesis's setting, and `seed=None` makes each search a new one.
    `trusted` names packages and functions that may be impure, such as a tokenizer that loads its file once.
    The other options are those of `worlds`.
    """
    __tracebackhide__ = True
    if examples is not None and (type(examples) is not int or examples < 1):
        raise FlowError(f"check_flow takes examples=1 or more, not {examples!r}.")
    check_node(flow, "check_flow")
    search = partial(_search, flow, Setting.of(faults, bad_calls, replies, like), trusted, limits, seed)
    inputs = states if states is not None else _usual_input(flow, like)
    if isinstance(inputs, type):
        inputs = _states_of(inputs, search)
    tally = Tally(flow)
    search(inputs, examples or settings().max_examples, tally.add)
    return tally.report()


def _search(
    flow: Node[Any, Any],
    setting: Setting,
    trusted: Collection[str],
    limits: Limits | None,
    seed: int | None,
    inputs: Any,
    examples: int,
    passed: Callable[[Story], None],
) -> None:
    __tracebackhide__ = True
    broken: list[Broken] = []

    @hypothesis.seed(seed)
    @settings(
        max_examples=examples,
        deadline=None,
        database=None,
        derandomize=False,
        phases=[Phase.generate, Phase.shrink],
        report_multiple_bugs=False,
        verbosity=Verbosity.quiet,
        suppress_health_check=list(HealthCheck),
    )
    @given(inputs if isinstance(inputs, st.SearchStrategy) else st.just(inputs), Thrown("dice", lambda dice: dice))
    def search(state: Any, dice: Dice) -> None:
        trial = Trial(flow, state, improviser(flow, setting, dice), limits, Sentry(trusted))
        try:
            trial.judge()
        except Broken as error:
            broken[:] = [error]
            raise
        passed(trial.story)

    try:
        search()
    except Unsatisfiable:
        raise AssertionError("Nothing was tested: the strategies gave no example. Loosen their filters.") from None
    except Broken:
        pass
    except Flaky:  # the flow is not deterministic, and the last story that failed is the best there is
        if not broken:
            raise AssertionError(
                "The flow made other requests on the same replies: does a node keep something from one run to the next?"
            ) from None
    if broken:
        raise AssertionError(broken[0].tell()) from broken[0].cause


def _usual_input(flow: Node[Any, Any], like: RecordingLike | None) -> Any:
    if like is not None:
        recording = as_recording(like)
        return read_state(recorded_schema(flow.compiled, recording, None), recording.started.input, recording.run_id)
    if not flow.compiled.states:
        raise FlowError("The flow's nodes are not annotated with a state. Write check_flow(flow, states(State)).")
    return max(flow.compiled.states, key=lambda cls: len(cls.__mro__))


def _states_of(cls: type, search: Callable[..., None]) -> st.SearchStrategy[Any]:
    """Where any field may be an input, a few runs show which ones loops keep count in. Those keep their defaults."""
    __tracebackhide__ = True
    slots, counters = state_type(cls).slots, set[str]()
    if any(slot.required for slot in slots.values()):
        return strategies.states(cls)

    def note_counters(story: Story) -> None:
        in_loops = (visit for visit in story.run.recording.visits if "round:" in visit.address)
        counters.update(write.field for visit in in_loops for write in visit.writes)

    search(cls(), _SCOUTS, note_counters)
    return strategies.guessed_states(cls, [key for key, slot in slots.items() if slot.reducer or key not in counters])
