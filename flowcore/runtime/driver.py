"""The live driver: it opens a run, calls its handlers, waits, and has the journal written.

There is one loop, `_take_turns`. From plain code it is stepped by hand for as long as it never has to suspend, which
spares most short runs an event loop. On a loop it has a task of its own (see `tasks`), which the caller waits for.
"""

import math
import sys
import time
from collections import deque
from collections.abc import Callable
from functools import cache, partial
from typing import TYPE_CHECKING, Any, TypeVar

from flowcore.core import Cancelled, JournalError
from flowcore.core.machine import Job
from flowcore.runtime.calls import LiveCall, needs_awaiting
from flowcore.runtime.interrupts import CtrlC
from flowcore.runtime.recorder import slow_journal
from flowcore.runtime.result import Run
from flowcore.runtime.session import Session

if TYPE_CHECKING:
    import anyio

    from flowcore.runtime.tasks import Alarm, CallScope

T = TypeVar("T")

_TURNS_A_YIELD = 64
LONGEST_NAP = 3600.0
_JOURNAL_PATIENCE = 1.0  # A caller who has cancelled waits this long for a journal. The run then ends without them.


@cache
def _tasks() -> Any:
    """Importing asyncio and anyio takes longer than most runs that need neither."""
    from flowcore.runtime import tasks

    return tasks


class Driver:
    """One run, from `open_session` to its end. `journal` is the one that opening it will use, if any."""

    session: Session = None  # type: ignore[assignment]  # It is there once the run is open.
    run: Run[Any] | None = None
    ended = False
    interruption: BaseException | None = None  # This is the caller's cancellation, which is raised at the end.
    reader_is_behind: Callable[[], bool] | None = None
    worth_a_write = 0.001  # An outcome that took this many seconds is written before its node goes on.
    is_steered = False  # Such a run may be told something at any time, so its own task never awaits a call.

    _crash: BaseException | None = None
    _has_loop = _cancelled = False
    _give_up_at = math.inf  # By this time a run that was cancelled twice ends, with its clean-up done or not.
    _in_journal_since = math.inf
    _alone: Job | None = None  # This is the call that the driver's own task is awaiting.
    _ctrl_c: CtrlC | None = None
    _alarm: "Alarm | None" = None
    _changed: "anyio.Event | None" = None

    def __init__(self, open_session: Callable[[], Session], journal: object = None) -> None:
        self._open_session, self._journal = open_session, journal
        self._outcomes: deque[tuple[Job, Any, BaseException | None]] = deque()
        self._scopes: dict[Job, tuple[LiveCall, CallScope]] = {}  # These calls are being awaited.
        self._begun: dict[Job, tuple[LiveCall, Any]] = {}  # These plain handlers gave something to await.

    # For the caller.

    def block(self) -> Run[Any]:
        """Drive the run to its end from plain code."""
        try:
            next(self._drive().__await__(), None)  # With no event loop it never suspends.
        finally:
            if self._ctrl_c is not None:
                self._ctrl_c.restore()
        if self.ended:
            return self.result()
        try:
            return _tasks().on_a_loop(self.drive)  # type: ignore[no-any-return]
        except KeyboardInterrupt as interrupt:
            if self._has_loop:
                raise
            self.cancel(interrupt)
        return self.block()

    async def drive(self) -> Run[Any]:
        """Drive the run to its end. If the caller cancels, clean-up effects run before that is raised."""
        self.start()
        await self.wait()
        if self._cancelled and self.interruption is None:  # Only the run's own task was cancelled.
            self.interruption = sys.modules["asyncio"].CancelledError()
        return self.result()

    def start(self) -> None:
        self._has_loop = True
        _tasks().spawn(self._drive, self.cancel)

    async def wait(self, until_open: bool = False) -> None:
        """Wait for the run's end, and pass on each cancellation of the caller's."""
        import anyio

        while not (self.ended or (until_open and self.session and self.interruption is None)):
            self._changed, cancellation = anyio.Event(), None
            try:
                if self.interruption is None:
                    await self._changed.wait()
                elif time.monotonic() - self._in_journal_since > _JOURNAL_PATIENCE and not self._scopes:
                    return
                else:
                    with anyio.move_on_after(_JOURNAL_PATIENCE / 10, shield=True):
                        await self._changed.wait()
            except (anyio.get_cancelled_exc_class(), KeyboardInterrupt) as error:
                cancellation = error
            if cancellation is not None:
                self.cancel(cancellation)

    def cancel(self, interruption: BaseException | None = None) -> None:
        """A second interruption leaves the run `Limits.grace` to end in, and a second Ctrl-C no time at all."""
        if interruption is not None and self.interruption is not None:
            # When Ctrl-C ends `asyncio.run`, that cancels its tasks while it handles the `KeyboardInterrupt`.
            at_once = any(isinstance(error, KeyboardInterrupt) for error in (interruption, sys.exception()))
            grace = self.session.machine.limits.grace if self.session and not at_once else 0
            self._give_up_at = min(self._give_up_at, time.monotonic() + grace if self.session or at_once else math.inf)
        if self._alone is not None and (not self._cancelled or self._give_up_at <= time.monotonic()):
            self._stop(self._alone)
        self._cancelled, self.interruption = True, self.interruption or interruption
        self.wake()

    def wake(self) -> None:
        if self._alarm is not None:
            self._alarm.ring()

    def result(self) -> Run[Any]:
        for error in (self.interruption, self._crash):
            if error is not None:
                raise error
        assert self.run is not None
        if self.run.error is not None and not isinstance(self.run.error, Exception | Cancelled):
            raise self.run.error
        return self.run

    # The run.

    async def _drive(self) -> None:
        """This returns early, and is called again, if the run turns out to need an event loop."""
        try:
            if self.session is None:
                if self._journal is None:
                    self._open()
                else:
                    await self._use_journal(self._open)
                self._tell_caller()
            try:
                if not await self._take_turns():
                    return
            except KeyboardInterrupt as interrupt:
                self.interruption = interrupt
                self.session.machine.cut_short(interrupt)
            if self._scopes:
                await self._end_calls()
            run = self.session.conclude()
            if self.session.recorder:
                await self._use_journal(partial(self.session.store, run))
            self.run = run
        except BaseException as error:
            if isinstance(error, GeneratorExit) and error is not self._crash:  # The event loop has gone.
                raise
            self._crash = error
        if self._crash is not None and self.session:
            self.session.machine.halt()
            await self._end_calls()
            if self.session.recorder:
                await self._use_journal(self.session.recorder.close)
        self.ended = True
        if self.session and self.session.machine.log.watch:
            self.session.announce(self.run, self._crash)
        self._tell_caller()

    def _open(self) -> None:
        self.session = session = self._open_session()
        session.waits_for_stopped_calls, session.reader_is_behind = True, self.reader_is_behind

    def _tell_caller(self) -> None:
        if self._changed is not None:
            self._changed.set()

    async def _take_turns(self) -> bool:
        """Go on until the run is over, and say so; or until it needs an event loop that is not there."""
        session, outcomes, recorder, turn = self.session, self._outcomes, self.session.recorder, 0
        while True:
            if self._cancelled:
                if self._give_up_at <= time.monotonic() or session.is_catching_up:
                    session.machine.cut_short(self.interruption or Cancelled("The run was cancelled."))
                    return True
                session.cancel()
                session.advance()  # The nodes are cancelled before they get another outcome.
            if outcomes:
                job, reply, error = outcomes.popleft()
                if error is not None and not isinstance(error, Exception | Cancelled):
                    self._crash = None if isinstance(error, KeyboardInterrupt) else error
                    raise error
                session.settle(job, reply, error)
                if recorder and (not job.safe or job.meter.seconds > self.worth_a_write):
                    await self._write(sync=False)
            session.advance()
            if session.over:
                return True
            if recorder and not await self._write(sync=not all(job.safe for job in session.starting)):
                continue
            if (session.starting or self._begun) and not await self._start_calls():
                return False
            while session.stopping:
                self._stop(session.stopping.pop(0))
            if not outcomes:
                await self._wait()
            elif self._has_loop and (turn := turn + 1) % _TURNS_A_YIELD == 0:
                await self._wait(at_most=0)

    async def _wait(self, at_most: float = LONGEST_NAP) -> None:
        """Wait for an outcome or a cancellation, or until the session has something due."""
        session = self.session
        if self._cancelled and not session.is_cancelled:
            return
        due = math.inf if (due := session.due) is None else due - session.clock()
        nap = max(0.0, min(at_most, due, self._give_up_at - time.monotonic()))
        if not self._has_loop:
            try:
                if nap:
                    time.sleep(nap)
            except KeyboardInterrupt as interrupt:
                self.cancel(interrupt)
            return
        if not (session.is_held and self.reader_is_behind and not self.reader_is_behind()):
            await self._sleep(None if nap == LONGEST_NAP and due == math.inf else nap)

    async def _sleep(self, seconds: float | None) -> None:
        self._alarm = alarm = _tasks().Alarm()
        await alarm.wait(seconds)

    # Calls.

    async def _start_calls(self) -> bool:
        """Make the calls that are due, and say whether that could be done."""
        session, jobs = self.session, self.session.starting
        alone = len(jobs) == 1 and not session.running and session.due is None
        may_block = alone and not self._has_loop
        for job in jobs:
            if not (job.handler.is_plain and (may_block or job.handler.inline)):
                break
        else:
            for job in session.take():
                self._call(job)
        if not (jobs or self._begun):
            return True
        if not self._has_loop:
            return False
        tasks = _tasks()

        # A task for each call costs more than all else that the driver does for it.
        in_this_task = alone and all(job.safe for job in jobs) and not (self._cancelled or self.is_steered)
        for job in (*self._begun, *session.take()):
            call, begun = self._begun.pop(job, None) or (LiveCall(session, job), None)
            scope = tasks.call_scope(None if job.safe else lambda: self._cancelled)
            self._scopes[job] = (call, scope)
            if not in_this_task:
                tasks.spawn(partial(self._await, job, begun), self.cancel)
                continue
            self._alone = job
            await self._await(job, begun)
            self._alone = None
            if scope.may_be_shutting_down:  # The caller's own cancellation is let in before this outcome is taken.
                await self._sleep(0)
        return True

    def _call(self, job: Job) -> None:
        """Call a plain handler here and now."""
        live, grace = LiveCall(self.session, job), self.session.machine.limits.grace
        try:
            reply = live.call() if job.safe or self._has_loop else self._undisturbed(live.call, grace)
        except KeyboardInterrupt as interrupt:
            self.cancel(interrupt)
            self._outcomes.append((job, None, Cancelled()))
        except BaseException as error:
            self._outcomes.append((job, None, error))
        else:
            if needs_awaiting(reply):
                self._begun[job] = (live, reply)
            else:
                self._outcomes.append((job, reply, None))

    async def _await(self, job: Job, begun: Any) -> None:
        call, scope = self._scopes[job]
        with scope:
            try:
                self._outcomes.append((job, await call.acall(begun), None))
            except BaseException as error:
                self._outcomes.append((job, None, Cancelled() if _tasks().is_cancellation(error) else error))
        del self._scopes[job]
        self.wake()

    def _stop(self, job: Job) -> None:
        """Cancel a call. It still ends with an outcome, which is its reply if that was too far along to stop."""
        if job in self._scopes:
            (call, scope), machine = self._scopes[job], self.session.machine
            call.abandoned = True
            grace = max(0.0, min(machine.limits.grace, self._give_up_at - time.monotonic()))
            # A thread cannot be stopped, so the tokens that it is spending count only if it is waited for.
            patient = machine.is_overspent and not job.handler.is_async and job.safe
            scope.cancel(grace=grace, after=grace if patient else 0)

    async def _end_calls(self) -> None:
        """Stop the calls of a run that takes no more outcomes."""
        self._give_up_at = 0.0
        for job in self._scopes:
            self._stop(job)
        while self._scopes:
            await self._sleep(None)

    # The journal.

    async def _write(self, sync: bool) -> bool:
        """Say whether the run may go on as it was going to."""
        recorder, cancelled = self.session.recorder, self.session.is_cancelled
        try:
            if recorder and recorder.is_behind:
                await self._use_journal(partial(recorder.write, sync))
        except JournalError as error:
            self.session.machine.halt(error)
            return False
        return cancelled or not self._cancelled

    async def _use_journal(self, work: Callable[[], object]) -> None:
        """Do `work` whole, whatever is cancelled meanwhile, and with the event loop free if it may have to wait."""
        if not self._has_loop:
            self._undisturbed(work, math.inf)
        elif (name := slow_journal(self._journal)) is None:
            work()
        else:
            self._in_journal_since = time.monotonic()
            try:
                await _tasks().on_journals_thread(name, work)
            finally:
                self._in_journal_since = math.inf

    def _undisturbed(self, work: Callable[[], T], seconds: float) -> T:
        """Do `work` in plain code, and only then, or after `seconds`, act on a Ctrl-C."""
        ctrl_c = self._ctrl_c = self._ctrl_c or CtrlC()
        ctrl_c.hold(seconds)
        try:
            return work()
        finally:
            if ctrl_c.release():
                self.cancel(KeyboardInterrupt())
