"""Fibers, the lines of work in a run, and the groups in which one starts others."""

from collections.abc import Callable, Generator, Iterator
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias, TypeVar

from flowcore.core.errors import Halt

if TYPE_CHECKING:
    from flowcore.core.job import Job
    from flowcore.core.machine import Machine
    from flowcore.core.values import StateType
    from flowcore.core.visit import Visited

T = TypeVar("T")

Steps: TypeAlias = Generator[Any, Any, T]
"""Work for the machine. It yields requests, `HERE` to be sent its fiber, or `WAIT` to sleep until it is woken."""

HERE: Any = object()
WAIT: Any = object()

After: TypeAlias = str | tuple[str, ...]
"""The addresses of the visits whose writes a fiber saw last."""

Causes: TypeAlias = tuple[Any, ...]
"""What led to a point in a fiber: `(its place in the order, an outcome, an undo or None, *the Causes of that)`."""


def wait() -> Steps[None]:
    yield WAIT


class Novelty:
    """In a fork, how far the work upstream of a fiber has left the original."""

    NONE, CHANGED, LIVE = range(3)


class Frame:
    """Where a node's effects get their addresses. The arms of a gather have frames of their own."""

    __slots__ = ("allowed", "counts", "node", "prefix", "spent")

    def __init__(self, prefix: str, node: str, allowed: tuple[type, ...] | None, spent: list[int]) -> None:
        self.prefix, self.node, self.allowed = prefix, node, allowed
        self.counts: dict[str, int] = {}
        self.spent = spent  # the effects of the whole visit

    def count(self, what: str) -> int:
        number = self.counts.get(what, 0)
        self.counts[what] = number + 1
        return number

    def under(self, segment: str) -> "Frame":
        return Frame(f"{self.prefix}{segment}/", self.node, self.allowed, self.spent)


class Fiber:
    """A generator, the state as it sees it, and the visits that it has finished."""

    # Few fibers change these, so they cost nothing until one does.
    work: Steps[Any]
    group: "Group | None" = None
    frame: Frame = None  # type: ignore[assignment]  # set wherever a request can be made
    job: "Job | None" = None  # what it waits for
    timed_out = False
    value: Any = None

    def __init__(self, machine: "Machine", schema: "StateType", state: Any, after: After, causes: Causes) -> None:
        self.machine, self.schema, self.state = machine, schema, state
        self.after, self.causes = after, causes
        self.visits: list[Visited] = []
        self.timer: Job | None = None  # the nearest timeout around it
        self.round, self.novelty = 0, Novelty.NONE
        self.cancelling = False  # `Cancelled` is to be thrown in when it next runs
        self.cancelled = False  # it has been, and never is again
        self.ended = False
        self.error: BaseException | None = None

    def races(self) -> Iterator["Group"]:
        """The races that it is an arm of, or works for an arm of."""
        group = self.group
        while group is not None:
            if group.is_race:
                yield group
            group = group.parent.group

    def in_clean_up(self) -> bool:
        """Whether it, or a fiber that it works for, has been cancelled."""
        return self.cancelled or (self.group is not None and self.group.parent.in_clean_up())


class Group:
    """The children of one fiber. None outlives `run`: if the script ends or fails, the rest are cancelled."""

    def __init__(self, parent: Fiber, is_race: bool = False) -> None:
        self.parent, self.is_race = parent, is_race
        self.children: list[Fiber] = []
        self.running: dict[Fiber, None] = {}
        self.ended: list[Fiber] = []
        self.error: BaseException | None = None  # the first that a child raised
        self._wake_at = -1  # the parent sleeps until no more than this many are running

    def child(self) -> Fiber:
        """A fiber that sees what the parent does. It runs when it is given to `start`."""
        parent = self.parent
        child = Fiber(parent.machine, parent.schema, parent.state, parent.after, parent.causes)
        if parent.timer or parent.round or parent.novelty:
            child.timer, child.round, child.novelty = parent.timer, parent.round, parent.novelty
        self.children.append(child)
        return child

    def start(self, child: Fiber, work: Steps[Any]) -> None:
        """Run `child` as far as it goes."""
        child.work, child.group = work, self
        self.running[child] = None
        child.machine.step(child)
        if self.error is not None:
            raise self.error

    def wait(self, running: int = 0) -> Steps[None]:
        """Sleep until no more than `running` children are, or one has failed."""
        if len(self.running) > running and self.error is None:
            yield from self._sleep(running)
        if self.error is not None:
            raise self.error

    def run(self, script: Steps[T], keep: Callable[[], None] | None = None) -> Steps[T]:
        """Run `script`, which starts children and waits for them. If it fails, `keep` is called first."""
        try:
            result = yield from script
            if self.running:
                yield from self._cancel()
        except BaseException as error:
            yield from self.fail(error, keep)
        self.close()
        return result

    def fail(self, error: BaseException, keep: Callable[[], None] | None) -> Steps[NoReturn]:
        """Cancel the children, wait for them, and raise `error` or what has overtaken it."""
        if isinstance(error, GeneratorExit):
            raise error
        try:
            yield from self._cancel()
            self.outdone_by(error)
        except GeneratorExit:
            raise
        except BaseException as interruption:
            self.outdone_by(interruption, error)
            error = interruption
        self.close()
        if keep:
            keep()
        raise error

    def close(self) -> None:
        """Count all that led to the children's ends among what led to the parent."""
        parent, causes = self.parent, []
        for child in self.children:
            if child.causes is not parent.causes:
                causes.append(child.causes)
            if child.novelty > parent.novelty:
                parent.novelty = child.novelty
        if causes:
            parent.causes = (0, None, *causes)

    def outdone_by(self, error: BaseException, *more: BaseException) -> None:
        """Note the children's errors as lost to `error`, so that a resume tries their effects again too."""
        lost = [child.error for child in self.children if child.error is not None and child.error is not error]
        self.parent.machine.outdone.setdefault(id(error), [error]).extend([*lost, *more])

    def finished(self, child: Fiber) -> None:
        del self.running[child]
        child.group = None
        self.ended.append(child)
        failed = child.error is not None and self.error is None and not child.cancelled
        if failed:
            self.error = child.error
        if self._wake_at >= 0 and (failed or len(self.running) <= self._wake_at):
            self.wake()

    def wake(self) -> None:
        if self._wake_at >= 0:
            self._wake_at = -1
            self.parent.machine.ready.append((self.parent, None, None))

    def _sleep(self, running: int) -> Steps[None]:
        machine = self.parent.machine
        self._wake_at = running
        machine.sleepers[self.parent] = self
        try:
            yield WAIT
        finally:
            self._wake_at = -1
            del machine.sleepers[self.parent]

    def _cancel(self) -> Steps[None]:
        """Cancel the children and wait for them, even if the parent is itself cancelled meanwhile."""
        machine, interruption = self.parent.machine, None
        for child in self.running:
            machine.cancel(child)
        while self.running and not machine.halted:
            try:
                yield from self._sleep(0)
            except GeneratorExit:
                raise
            except BaseException as error:
                interruption = error
        for child in list(self.running):
            interruption = Halt()
            machine.step(child)
        if interruption is not None:
            raise interruption
