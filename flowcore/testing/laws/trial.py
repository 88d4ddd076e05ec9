"""One simulated run, watched closely, for the laws to judge."""

from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager
from typing import Any

import attrs

from flowcore.core import EffectError, LimitExceeded, Limits, Node, Patch
from flowcore.core.values import Slot, state_type
from flowcore.runtime import Run
from flowcore.testing.analysis.lines import Step, Tracer
from flowcore.testing.analysis.source import Source
from flowcore.testing.generation.tape import Tape
from flowcore.testing.laws.purity import Mutations, Sentry
from flowcore.testing.simulation.adversary import Adversary, Relentless
from flowcore.testing.simulation.improviser import Setting
from flowcore.testing.simulation.story import Story, plain, raised
from flowcore.testing.simulation.world import RUN_ID
from flowcore.testing.simulator import LIMITS, Outside, Simulator

INPUT = "input"  # the key of the choices that make the first state
_WATCHING = 3  # how many times as long a run takes when it is watched


@attrs.define
class Known:
    """What the laws have found out in earlier runs of a search, at some cost."""

    ending: set[frozenset[Step]] = attrs.field(factory=set)  # runs, by their steps, that end in a world that stays bad
    rounds: dict[tuple[str, bool], int] = attrs.field(factory=dict)  # how long each loop went on, or 0 if it ended
    given_up: int = 0  # long runs that grew too big
    keeps_one: dict[Slot, bool] = attrs.field(factory=dict)  # whether a field's reducer drops one of any two writes


@attrs.frozen
class Subject:
    """A flow, and all that the user has said about checking it."""

    flow: Node[Any, Any]
    source: Source
    setting: Setting
    limits: Limits | None
    trusted: Collection[str]
    allow: tuple[type[BaseException], ...]
    skip: frozenset[str]
    invariants: tuple[Callable[[Run[Any]], object], ...]
    inputs: Callable[[Tape], Any] = lambda tape: None
    guessed: bool = False  # whether the inputs are invented in fields that have defaults too
    known: Known = attrs.field(factory=Known)


class Broken(Exception):
    """A law does not hold. `stories` are by their titles, and `marked` has the addresses that show the fault."""

    found_by = ""  # the law whose test it was; a run that is made for one law may break another

    def __init__(
        self,
        law: str,
        verdict: str,
        stories: dict[str, Story],
        cause: BaseException | None = None,
        marked: Collection[str] = (),
    ) -> None:
        super().__init__(verdict)
        self.law, self.verdict, self.stories, self.cause, self.marked = law, verdict, stories, cause, marked

    def tell(self) -> str:
        told = (story.tell(title, self.marked) for title, story in self.stories.items())
        return "\n\n".join([plain(self.verdict), *told])


class Trial:
    """Making one runs the flow. `remarks` are what the laws find doubtful in the run, by what each is about."""

    def __init__(self, subject: Subject, tape: Tape) -> None:
        self.subject, self.tape, self.flow, self.limits = subject, tape, subject.flow, subject.limits or LIMITS
        self.remarks: dict[Any, str] = {}
        self.work = 0  # about how long all its runs took, in requests
        self.tracer = Tracer({code.co_filename for code, _ in subject.source.functions})
        self._sentry = Sentry(subject.trusted)
        self.state = subject.inputs(tape)
        tape.hints = subject.source.hints
        self.outside = Adversary(subject.setting, tape)
        simulator = self._begin(self.outside, self.state, self.limits)
        self._mutations = Mutations(simulator.session.machine)
        self.story = Story(self.state, simulator, self.drive(simulator))
        self.run = self.story.run

    @property
    def impurity(self) -> object:
        return self._sentry.found or self._mutations.found

    @property
    def ran_out(self) -> bool:
        return isinstance(self.run.error, LimitExceeded)

    def another(self, outside: Outside, state: Any, limits: Limits | None = None) -> Story:
        """A run that may reach code which this one did not, and so is watched as closely."""
        simulator = self._begin(outside, state, limits or self.limits)
        story = Story(state, simulator, self.drive(simulator))
        if self._sentry.found:
            raise Broken("purity", f"The flow is not pure: {self._sentry.found}", {"The story": story})
        return story

    def attempt(self, outside: Outside, state: Callable[[], Any]) -> Story | None:
        """`another` run, from a state that a law makes up. The state's class, or `replies`, may have no use for it."""
        try:
            return self.another(outside, state())
        except Broken:
            raise
        except Exception:
            return None

    def drive(self, simulator: Simulator) -> Run[Any]:
        try:
            return simulator.drive()
        finally:
            work = 2 + sum(1 + len(getattr(job.request, "messages", ())) // 12 for job in simulator.calls)
            self.work += work * (_WATCHING if isinstance(simulator.around, _Watch) else 1)

    def accepts(self, error: BaseException | None) -> bool:
        """Whether a run may end so. One that reaches a limit is left to the law about that."""
        allowed = (EffectError, LimitExceeded, *self.subject.allow)
        return error is None or isinstance(error, allowed) or "errors" in self.subject.skip

    def require_accepted(self, story: Story) -> None:
        if (error := story.run.error) and not self.accepts(error):
            verdict = f"The flow raised {raised(error, self.subject.source.line_of(story.culprit))}"
            raise Broken("errors", verdict, {"The story": story}, error)

    def broken(self, law: str, verdict: str, cause: BaseException | None = None, *marked: str) -> Broken:
        return Broken(law, verdict, {"The story": self.story}, cause, marked)

    def named(self, node: str) -> str:
        return f"node {node!r}{self.subject.source.line_of(node)}"

    def _begin(self, outside: Outside, state: Any, limits: Limits) -> Simulator:
        simulator = Simulator(outside).begin(self.flow, state, RUN_ID, limits)
        watchers: list[Any] = [self.tracer] if "purity" in self.subject.skip else [self.tracer, self._sentry]
        simulator.around = _Watch(watchers, lambda: not (isinstance(outside, Relentless) and outside.is_heavy))
        return simulator


def with_items(state: Any, slot: Slot, items: list[Any]) -> Any:
    """`state` with other items in one of its sequences."""
    schema = state_type(type(state))
    return schema.apply(state, schema.check(Patch().replace(**{slot.key: items}), "A law")[0])


@attrs.define
class _Watch:
    """Enters its `watchers` each time that it is entered, for as long as they are `wanted`."""

    watchers: Sequence[AbstractContextManager[Any]]
    wanted: Callable[[], bool]
    _entered: Sequence[AbstractContextManager[Any]] = ()

    def __enter__(self) -> None:
        self._entered = self.watchers if self.wanted() else ()
        for watcher in self._entered:
            watcher.__enter__()

    def __exit__(self, *_: object) -> None:
        for watcher in self._entered[::-1]:
            watcher.__exit__(None, None, None)
