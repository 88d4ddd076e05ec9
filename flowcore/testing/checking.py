"""`check_flow`: a search for a run that breaks one of the laws."""

from collections.abc import Collection
from typing import Any

import hypothesis
from hypothesis import HealthCheck, Phase, Verbosity, given, settings
from hypothesis import strategies as st
from hypothesis.errors import Flaky, Unsatisfiable

from flowcore.core import FlowError, Limits, Node
from flowcore.core.flows import check_node
from flowcore.runtime.opening import RecordingLike, as_recording
from flowcore.runtime.states import read_state, recorded_schema
from flowcore.testing import strategies
from flowcore.testing.dice import Dice, Thrown
from flowcore.testing.improviser import Replies, Setting
from flowcore.testing.laws import Broken, Trial
from flowcore.testing.purity import Sentry
from flowcore.testing.report import Report, Tally
from flowcore.testing.world import improviser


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
    setting, tally = Setting.of(faults, bad_calls, replies, like), Tally(check_node(flow, "check_flow"))
    broken: list[Broken] = []

    @hypothesis.seed(seed)
    @settings(
        max_examples=examples or settings().max_examples,
        deadline=None,
        database=None,
        derandomize=False,
        phases=[Phase.generate, Phase.shrink],
        report_multiple_bugs=False,
        verbosity=Verbosity.quiet,
        suppress_health_check=list(HealthCheck),
    )
    @given(_inputs(flow, states, like), Thrown("dice", lambda dice: dice))
    def search(state: Any, dice: Dice) -> None:
        trial = Trial(flow, state, improviser(flow, setting, dice), limits, Sentry(trusted))
        try:
            trial.judge()
        except Broken as error:
            broken[:] = [error]
            raise
        tally.add(trial.story)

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
    return tally.report()


def _inputs(flow: Node[Any, Any], given: Any, like: RecordingLike | None) -> st.SearchStrategy[Any]:
    if isinstance(given, st.SearchStrategy):
        return given
    if given is None and like is not None:
        recording = as_recording(like)
        given = read_state(recorded_schema(flow.compiled, recording, None), recording.started.input, recording.run_id)
    elif given is None:
        given = max(flow.compiled.states, key=lambda cls: len(cls.__mro__), default=None)
    if given is None:
        raise FlowError("The flow's nodes are not annotated with a state. Write check_flow(flow, states(State)).")
    return strategies.states(given) if isinstance(given, type) else st.just(given)
