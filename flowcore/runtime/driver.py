"""The live driver: it calls handlers, waits, and writes the journal.

There is one loop, `_turns`, and it takes on only as much machinery as the run needs. With no event loop it makes lone
and inline calls on the spot, and so never suspends. With one, it awaits a lone call itself. Only when calls overlap,
or race a timer, does it get a task group.
"""

import math
import sys
import time
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import nullcontext, suppress
from functools import partial
from inspect import isawaitable
from typing import TYPE_CHECKING, Any

from flowcore.core import Cancelled, JournalError
from flowcore.core.events import RunEnded
from flowcore.core.fiber import WAIT
from flowcore.core.job import Job, Phase
from flowcore.journal import RunUsage
from flowcore.runtime.calls import LiveCall, in_thread
from flowcore.runtime.interrupts import CtrlC
from flowcore.runtime.result import Run
from flowcore.runtime.session import Session

if TYPE_CHECKING:
    import anyio
    from anyio.abc import TaskGroup

_TURNS_A_YIELD = 64
_WORTH_A_WRITE = 0.001  # an outcome that took this long is written before its node goes on
_LONGEST_NAP = 3600.0
_NEVER_AWAITED = frozenset({str, int, float, bool, tuple, list, dict, type(None)})


class Driver:
    tasks: "TaskGroup | None" = None
    arrival: "anyio.Event | None" = None
    ctrl_c: CtrlC | None = None
    hold_back: Callable[[], Awaitable[None]] | None = None  # awaited before more work starts

    def __init__(self, session: Session) -> None:
        self.session, machine = session, session.machine
        self.blocking = False  # there is no event loop
        self.interruption: BaseException | None = None  # the caller's cancellation, raised when the run has wound down
        self.run: Run[Any] | None = None
        self.outcomes: deque[tuple[Job, Any, BaseException | None]] = deque()
        self.scopes: dict[Job, anyio.CancelScope] = {}
        self.begun: dict[Job, Any] = {}  # what plain handlers gave that must be awaited
        limits = machine.limits
        if not (session.scribe or machine.watch or machine.past) and limits.seconds is None is limits.tokens:
            machine.offer = self._at_once

    def block(self) -> Run[Any]:
        """Drive the run to its end from plain code."""
        self.blocking = True
        try:
            try:
                next(self._turns().__await__(), None)  # with no event loop, it never suspends
            finally:
                if self.ctrl_c is not None:
                    self.ctrl_c.restore()
            if self.session.over:
                self._finish()
            else:
                self.blocking = False
                return on_a_loop(self.drive)
        except KeyboardInterrupt as interrupt:
            if self.run is None and not self.session.machine.halted:
                self.session.machine.stopped = self.interruption = interrupt
                self.session.machine.halt()
                self._finish()
                self._result()
            raise
        finally:
            if self.session.scribe:
                self.session.scribe.leave()
            self._tell_of_crash()
        return self._result()

    async def drive(self) -> Run[Any]:
        """Drive the run to its end. If the caller cancels, clean-up effects run before that is raised."""
        scribe = self.session.scribe
        try:
            await self._politely()
            if not self.session.over:
                await self._with_tasks()
            if scribe and scribe.remote:
                with _shield():
                    await in_thread(self._finish)
            else:
                self._finish()
        finally:
            if scribe and scribe.remote and self.run is None:
                with _shield():
                    await in_thread(scribe.leave)
            elif scribe:
                scribe.leave()
            self._tell_of_crash()
        return self._result()

    async def _with_tasks(self) -> None:
        import anyio

        crash = None
        async with anyio.create_task_group() as self.tasks:
            try:
                await self._politely()
            except BaseException as error:  # raised below, so that it comes out of no exception group
                crash = error
            for scope in self.scopes.values():
                scope.cancel()
            self.tasks.cancel_scope.shield = True
        if crash is not None:
            raise crash

    async def _politely(self) -> None:
        """Take turns, and meet the first cancellation by winding the run down."""
        if self.interruption is None:
            try:
                return await self._turns()
            except BaseException as error:
                import anyio

                if not isinstance(error, anyio.get_cancelled_exc_class() | KeyboardInterrupt):
                    raise
                self._interrupt(error)
        with _shield():
            await self._turns()

    async def _turns(self) -> None:
        """Go on until the run is over, or needs more machinery."""
        session, outcomes, scribe, turn = self.session, self.outcomes, self.session.scribe, 0
        while True:
            if outcomes:
                job, reply, error = outcomes.popleft()
                if error is not None and not isinstance(error, Exception | Cancelled):
                    raise error
                session.settle(job, reply, error)
                if scribe and (not job.safe or job.seconds > _WORTH_A_WRITE):
                    await self._write(sync=False)
            session.pump()
            while session.stopping:
                if scope := self.scopes.get(session.stopping.pop()):
                    scope.cancel()
            if session.over:
                return
            if scribe and not await self._write(sync=not all(job.safe for job in session.starting)):
                continue
            if self.hold_back and self.interruption is None:
                await self.hold_back()
            if (session.starting or self.begun) and not await self._start():
                return
            if not outcomes:
                if not self.begun:
                    await self._wait()
            elif not self.blocking and (session.machine.offer or (turn := turn + 1) % _TURNS_A_YIELD == 0):
                await _sleep(0)

    async def _start(self) -> bool:
        """Make the calls that are due, and say whether that could be done."""
        session, jobs = self.session, self.session.starting
        if not self.begun and all(job.handler.inline and not job.handler.middleware for job in jobs):
            for job in session.take():
                self._call(job)
        elif self.tasks is not None:
            import anyio

            for job in (*self.begun, *session.take()):
                self.scopes[job] = anyio.CancelScope(shield=True)
                self.tasks.start_soon(self._task, job, self.begun.pop(job, None))
        elif self.begun or len(jobs) > 1 or session.running or session.due is not None:
            return False
        elif self.blocking:
            handler = next(iter(jobs)).handler
            if handler.is_async or handler.middleware:
                return False
            self._call(*session.take())
        elif not next(iter(jobs)).safe:
            return False
        else:
            await self._await_alone(*session.take())
        return True

    async def _await_alone(self, job: Job) -> None:
        """Await a handler in the caller's own task, where it sees that task's cancellation, and may disguise it."""
        before = _times_cancelled()
        try:
            self.outcomes.append((job, await LiveCall(self.session, job).acall(), None))
        except BaseException as error:
            import anyio.lowlevel

            cancellation = anyio.get_cancelled_exc_class()
            if _times_cancelled() > before:
                raise error if isinstance(error, cancellation) else cancellation() from None
            await anyio.lowlevel.checkpoint_if_cancelled()
            self.outcomes.append((job, None, Cancelled() if isinstance(error, cancellation) else error))

    def _at_once(self, job: Job) -> Any:
        """Make an inline call with no turn of the loop, since nothing is to be written, told or timed meanwhile."""
        session, kind = self.session, job.kind
        handler = job.handler = session.machine.find(kind.cls)
        owes_a_turn = not self.blocking and job.fiber.frame.spent[0] % _TURNS_A_YIELD == 0
        if handler is None or not handler.inline or handler.middleware or not kind.counted or owes_a_turn:
            session.machine.go_live(job)
            return WAIT
        job.phase = Phase.STARTED
        job.time = began = time.time()
        try:
            reply = LiveCall(session, job).call()
            if type(reply) in _NEVER_AWAITED or not isawaitable(reply):
                job.seconds = time.time() - began
                return job.keep(reply)
            self.begun[job] = reply
        except BaseException as error:
            self._failed(job, error)
        session.running[job] = None
        session.machine.in_flight += 1
        return WAIT

    def _failed(self, job: Job, error: BaseException) -> None:
        if self.blocking and isinstance(error, KeyboardInterrupt):
            self._interrupt(error)
            error = Cancelled()
        self.outcomes.append((job, None, error))

    def _call(self, job: Job) -> None:
        call = LiveCall(self.session, job).call
        try:
            careful = self.blocking and not job.safe
            reply = self._undisturbed(call, self.session.machine.limits.grace) if careful else call()
        except BaseException as error:
            self._failed(job, error)
        else:
            if type(reply) not in _NEVER_AWAITED and isawaitable(reply):
                self.begun[job] = reply
            else:
                self.outcomes.append((job, reply, None))
        if self.interruption is not None:
            self.session.pump()  # so that the node is cancelled before it gets the outcome

    def _undisturbed(self, work: Callable[[], Any], seconds: float) -> Any:
        """Do `work` in plain code, and only then, or after `seconds`, act on a Ctrl-C."""
        ctrl_c = self.ctrl_c = self.ctrl_c or CtrlC()
        ctrl_c.hold(seconds)
        try:
            return work()
        finally:
            if ctrl_c.release():
                self._interrupt(KeyboardInterrupt())

    async def _task(self, job: Job, begun: Any) -> None:
        with self.scopes[job] as scope:
            try:
                self.outcomes.append((job, await LiveCall(self.session, job).acall(begun), None))
            except BaseException as error:
                import anyio

                cancelled = isinstance(error, anyio.get_cancelled_exc_class())
                if cancelled and scope.cancel_called:
                    raise
                self.outcomes.append((job, None, Cancelled() if cancelled else error))
            finally:
                del self.scopes[job]
                if self.arrival is not None:
                    self.arrival.set()

    async def _wait(self) -> None:
        """Wait for an outcome, or until the session has something due."""
        due = self.session.due
        nap = _LONGEST_NAP if due is None else min(_LONGEST_NAP, max(0.0, due - self.session.clock()))
        if self.blocking:
            try:
                if nap:
                    time.sleep(nap)
            except KeyboardInterrupt as interrupt:
                self._interrupt(interrupt)
        elif not self.scopes or not nap:
            await _sleep(nap)
        else:
            import anyio

            self.arrival = anyio.Event()
            with _AS_IT_IS if due is None else anyio.move_on_after(nap):
                await self.arrival.wait()

    async def _write(self, sync: bool) -> bool:
        """Say whether the run may go on as it was going to."""
        scribe, interruption = self.session.scribe, self.interruption
        try:
            if scribe is None or not scribe.behind:
                pass
            elif self.blocking:
                self._undisturbed(partial(scribe.write, sync), math.inf)
            elif sync or scribe.remote:
                await in_thread(partial(scribe.write, sync))
            else:
                scribe.write()
        except JournalError as error:
            self.session.machine.halt(error)
            return False
        return self.interruption is interruption

    def _interrupt(self, error: BaseException) -> None:
        if self.interruption is not None:
            raise error
        self.interruption = error
        self.session.cancel()

    def _finish(self) -> None:
        self.session.machine.offer = None  # it refers back to this driver
        self.run = finish(self.session)

    def _tell_of_crash(self) -> None:
        """Observers get their last event also when an error, such as a `Divergence`, leaves no `Run` to give."""
        machine = self.session.machine
        if self.run is None and (watch := machine.watch):
            machine.watch, error = None, sys.exception()
            usage = RunUsage.of(item for item in machine.log if isinstance(item, Job))
            watch(RunEnded(machine.run_id, "failed" if isinstance(error, Exception) else "cancelled", usage, error))

    def _result(self) -> Run[Any]:
        run = self.run
        assert run is not None
        if self.session.machine.watch:
            self.session.announce(run)
        if self.interruption is not None:
            raise self.interruption
        if run.error is not None and not isinstance(run.error, Exception | Cancelled):
            raise run.error
        return run


def finish(session: Session) -> Run[Any]:
    """Conclude a run, and leave it in its journal."""
    machine, scribe = session.machine, session.scribe
    try:
        if session.earlier and machine.fatal is not None and not (scribe and scribe.written):
            raise machine.fatal  # the resume was refused, so the stored run stays as it was
        if scribe is None:
            return session.conclude()
        run = session.conclude()
        ending: Any = machine.log[-1]
        ending.like = scribe.like
        try:
            scribe.write()
        except JournalError as error:
            run.status, run.error, run.pending = "failed", error, ()
        if session.thread is not None and not scribe.broken and not machine.root.schema.mutable:
            scribe.remember(run.id, run._log[0].time, run.last_state, ending.data)  # type: ignore[union-attr, arg-type]
        run.journal = scribe.journal
        return run
    finally:
        if scribe:
            scribe.leave()


_AS_IT_IS = nullcontext()


def _shield() -> "anyio.CancelScope":
    import anyio

    return anyio.CancelScope(shield=True)


def _sleep(seconds: float) -> Awaitable[None]:
    import anyio

    return anyio.sleep(seconds)


def on_a_loop(drive: Callable[[], Awaitable[Run[Any]]]) -> Run[Any]:
    """A thread has only one event loop, so where one is running, as in a notebook, the new one gets another thread."""
    import anyio.from_thread

    if not _in_a_loop():
        return anyio.run(drive)
    with anyio.from_thread.start_blocking_portal() as portal:
        return portal.call(drive)


def _times_cancelled() -> int:
    """How often asyncio has been asked to cancel this task. Under trio, a cancellation cannot be lost."""
    try:
        return sys.modules["asyncio"].current_task().cancelling()  # type: ignore[no-any-return]
    except (KeyError, RuntimeError, AttributeError):
        return 0


def _in_a_loop() -> bool:
    with suppress(KeyError, RuntimeError):
        return bool(sys.modules["asyncio"].get_running_loop())
    return "trio" in sys.modules and sys.modules["trio"].lowlevel.in_trio_run()
