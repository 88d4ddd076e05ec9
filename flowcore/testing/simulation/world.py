"""A world: somewhere to run flows, in which every reply is made up."""

from collections.abc import Callable
from typing import Any, TypeVar

from hypothesis import strategies as st

from flowcore.core import EffectError, Limits, Node, Patch, Request, Work
from flowcore.core.flow import check_node
from flowcore.runtime.entry import value_of
from flowcore.runtime.result import Run
from flowcore.testing.analysis.source import source_of
from flowcore.testing.generation.dice import Dice
from flowcore.testing.simulation.improviser import Improviser, Setting
from flowcore.testing.simulation.story import Story
from flowcore.testing.simulator import Simulator

S = TypeVar("S")
T = TypeVar("T")

RUN_ID = "simulated"

_INVENTED = "The world made this run fail, and so its .state raises. Check .status first, or read .last_state."


class World:
    """What `worlds()` draws. `tell` is given each run's story, as it ends."""

    def __init__(self, setting: Setting, dice: Dice, tell: Callable[[Story], None]) -> None:
        self._setting, self._dice, self._tell = setting, dice, tell
        self._simulators: list[Simulator] = []

    def run(
        self, flow: Node[S, Any], state: S | Patch[S], *, limits: Limits | None = None, raises: bool = True
    ) -> Run[S]:
        """Run `flow`. A fault of this world's making gives a failed `Run`. Any other failure raises."""
        __tracebackhide__ = True
        run_id = f"{RUN_ID}-{len(self._simulators) + 1}" if self._simulators else RUN_ID
        story = self._play(
            state, lambda dice: Simulator(improviser(flow, self._setting, dice)).begin(flow, state, run_id, limits)
        )
        bug = _bug_in(story)
        if raises and bug:
            raise bug
        if story.run.error is not None and bug is None:
            story.run.error.add_note(_INVENTED)
        return story.run

    def perform(self, effect: Work[T, Any], *, limits: Limits | None = None) -> T:
        """The result of one effect or request. A fault raises its `EffectError`, as it would in a node."""
        __tracebackhide__ = True
        story = self._play(None, lambda dice: Simulator(Improviser(self._setting, dice)).begin_effect(effect, limits))
        return value_of(story.simulator.session, story.run)  # type: ignore[no-any-return]

    @property
    def requests(self) -> list[Request[Any]]:
        """Every request that handlers or people would have been sent, in that order, however it ended."""
        return [job.request for simulator in self._simulators for job in simulator.calls]

    @property
    def performed(self) -> list[Request[Any]]:
        """The `requests` that took effect: they succeeded, or they are in doubt, which here means that they did."""
        jobs = (job for simulator in self._simulators for job in simulator.calls)
        return [job.request for job in jobs if job.failure is None or job.failure.in_doubt]

    def __repr__(self) -> str:
        return f"World(faults={self._setting.faults})"

    def _play(self, state: Any, begin: Callable[[Dice], Simulator]) -> Story:
        """The run is one draw, so that Hypothesis's deadline does not count the imports and set-up of a first one."""

        def play() -> Story:
            self._simulators.append(simulator := begin(self._dice))
            return Story(state, simulator, simulator.drive())

        story = self._dice.draw(_played(play))
        self._tell(story)
        return story


@st.composite
def _played(draw: st.DrawFn, play: Callable[[], Story]) -> Story:
    draw(st.none())  # Hypothesis warns of a composite that draws nothing, and `play` draws by its world's dice.
    return play()


def improviser(flow: Node[Any, Any], setting: Setting, dice: Dice) -> Improviser:
    """The outside for one run of `flow`."""
    dice.hints = source_of(check_node(flow, "A simulation")).hints
    return Improviser(setting, dice)


def _bug_in(story: Story) -> BaseException | None:
    """The run's error, unless it is an `EffectError` in a run that was given a fault."""
    error, simulator = story.run.error, story.simulator
    if not isinstance(error, EffectError):
        return error
    return None if simulator.late or any(isinstance(made, Exception) for made in simulator.outcomes.values()) else error
