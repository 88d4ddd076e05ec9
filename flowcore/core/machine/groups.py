"""Groups: how a fiber starts others, waits for them and cancels them. A `race` or a `parallel` is one group."""

from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

from flowcore.core.errors import Halt
from flowcore.core.machine.fiber import WAIT, Cause, Fiber, Steps
from flowcore.core.machine.scheduler import Scheduler

T = TypeVar("T")


class Group:
    """The children of one fiber. None outlives it: when the parent is done with them, as when a race has its winner,
    it cancels the rest, and waits until each has had its last outcome and has cleaned up.
    """

    def __init__(self, parent: Fiber[Scheduler], is_race: bool = False) -> None:
        self.parent, self._is_race = parent, is_race
        self.children: list[Fiber[Scheduler]] = []
        self.running: dict[Fiber[Scheduler], None] = {}
        self.ended: list[Fiber[Scheduler]] = []
        self.error: BaseException | None = None  # This is the first that a child raised.
        self._wake_at = 0  # A sleeping parent is woken once no more than this many children are running.

    def child(self) -> Fiber[Scheduler]:
        """A fiber that sees what the parent does. It runs when it is given to `start`."""
        up = self.parent
        child = Fiber(up.scheduler, up.schema, up.state, up.after, up.causes, [], up.timer, up.round, up.upstream)
        child.accounts = up.accounts
        self.children.append(child)
        return child

    def start(self, child: Fiber[Scheduler], work: Steps[Any]) -> None:
        """Run `child` as far as it goes."""
        child.work, child.parent, child.on_end = work, self.parent, self._on_end
        child.race = self if self._is_race else None
        self.running[child] = None
        child.scheduler.step(child)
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
            self.overtaken_by(error)
        except GeneratorExit:
            raise
        except BaseException as interruption:
            self.overtaken_by(interruption, error)
            error = interruption
        self.close()
        if keep:
            keep()
        raise error

    def close(self) -> None:
        """Count all that led to the children's ends among what led to the parent."""
        parent = self.parent
        if causes := [child.causes for child in self.children if child.causes is not parent.causes]:
            parent.causes = Cause(0, None, *causes)
        if parent.scheduler.past is not None:
            parent.upstream = max(fiber.upstream for fiber in (parent, *self.children))

    def overtaken_by(self, error: BaseException, *more: BaseException) -> None:
        """Note that `error` is raised in place of the children's own."""
        others = [child.error for child in self.children if child.error is not None and child.error is not error]
        self.parent.scheduler.blame.note_overtaken(error, [*others, *more])

    def _on_end(self, child: Fiber[Scheduler]) -> None:
        del self.running[child]
        child.parent = child.on_end = child.race = None
        self.ended.append(child)
        failed = child.error is not None and self.error is None and not child.cancelled
        if failed:
            self.error = child.error
        if self.parent.wake == self._wake and (failed or len(self.running) <= self._wake_at):
            self._wake()

    def _wake(self) -> None:
        self.parent.wake = None
        self.parent.scheduler.wake(self.parent)

    def _sleep(self, running: int) -> Steps[None]:
        self._wake_at, self.parent.wake = running, self._wake
        try:
            yield WAIT
        finally:
            self.parent.wake = None

    def _cancel(self) -> Steps[None]:
        """Cancel the children and wait for them, even if the parent is itself cancelled meanwhile."""
        scheduler, interruption = self.parent.scheduler, None
        for child in self.running:
            scheduler.cancel(child)
        while self.running and not scheduler.halted:
            try:
                yield from self._sleep(0)
            except GeneratorExit:
                raise
            except BaseException as error:
                interruption = error
        for child in list(self.running):
            interruption = Halt()
            scheduler.step(child)
        if interruption is not None:
            raise interruption
