"""The simulator: a driver of the machine that calls no handler and never waits. Its clock jumps."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Protocol

from flowcore.core import NEED_NO_HANDLER, AskHuman, Limits, Node, Now, Random, Timeout, Usage
from flowcore.core.machine import Job
from flowcore.journal import Recording
from flowcore.runtime.options import Setup
from flowcore.runtime.result import Run
from flowcore.runtime.session import Session
from flowcore.runtime.starting import NewRun, start, start_effect, start_resume

DAWN = 1_893_456_000.0  # 2030-01-01 00:00 UTC, when every simulation begins
LIMITS = Limits(rounds=200, effects=1000)
"""Low enough that a loop with no exit is found in a moment."""

_CALLS_A_TIMEOUT = 150  # calls are quick enough for this many, one after another, to beat the nearest timeout
_DOLLARS_A_TOKEN = 1e-5
_AT_ONCE = (Now, Random)


class Outside(Protocol):
    """All that a run cannot decide for itself."""

    def outcome(self, job: Job, now: float) -> Any:
        """The reply to `job`, or its exception."""

    def next_to_end(self, calls: Sequence[Job], timer: Job | None) -> Job | None:
        """One of the `calls` in flight, or None for `timer`, the first that is due. A grace's timer is its call."""


class Simulator:
    """One run, through as many pauses as it takes. With `pauses`, questions get no handler."""

    around: AbstractContextManager[Any] = nullcontext()  # entered while the flow's own code runs
    late = False  # whether a timeout ran out while a call was in flight
    overlapped = False  # whether more than one thing could have come next
    session: Session

    def __init__(self, outside: Outside, *, pauses: bool = False) -> None:
        self.outside, self.pauses, self.now = outside, pauses, DAWN
        self.calls: list[Job] = []  # those that a live run would have handed to a handler, as they started
        self.outcomes: dict[str, Any] = {}
        self.writes: list[int] = []  # the log's lengths at which a live run writes its journal

    def clock(self) -> float:
        return self.now

    def begin(self, flow: Node[Any, Any], state: Any, run_id: str, limits: Limits | None) -> "Simulator":
        self.session = start(NewRun(flow, state, run_id), self._setup(limits or LIMITS))
        return self

    def begin_effect(self, effect: Any, limits: Limits | None) -> "Simulator":
        self.session = start_effect(effect, self._setup(limits or LIMITS))
        return self

    def resume(self, flow: Node[Any, Any], recording: Recording, answers: dict[str, Any]) -> "Simulator":
        self.session = start_resume(flow, recording, answers, self._setup(None, recording.state_class))
        return self

    def _setup(self, limits: Limits | None, state_type: type | None = None) -> Setup:
        return Setup(limits=limits, state_type=state_type, clock=self.clock, find=self._answers, list_price=_price)

    def _answers(self, kind: type) -> bool | None:
        """The time and chance are simulated too, so that a second run can be given what the first one was."""
        asks = issubclass(kind, AskHuman) and not self.pauses
        return asks or issubclass(kind, _AT_ONCE) or NEED_NO_HANDLER.isdisjoint(kind.__mro__) or None

    def drive(self) -> Run[Any]:
        session, log = self.session, self.session.machine.log
        try:
            while True:
                with self.around:
                    session.advance()
                session.stopping.clear()
                self.writes.append(len(log))
                if session.over:
                    break
                self.calls += [job for job in session.take() if job.kind.cls not in _AT_ONCE]
                if job := self._wait():
                    outcome = self.outcomes[job.address] = self.outside.outcome(job, self.now)
                    session.settle(job, *((None, outcome) if isinstance(outcome, BaseException) else (outcome, None)))
                    self.writes.append(len(log))
        except BaseException:  # Hypothesis may give up on an example at any choice
            session.machine.halt()
            raise
        run = session.finish()
        if isinstance(run.error, KeyboardInterrupt):
            raise run.error
        return run

    def _wait(self) -> Job | None:
        """Move the clock on to what happens next. That is the end of a call, or else the session's own business."""
        session = self.session
        calls, due = list(session.running), session.due
        for job in calls:
            if job.kind.cls in _AT_ONCE:
                return job
        self.overlapped |= len(calls) > 1 or bool(calls and session.sleeping)
        if due is None:
            first = (len(calls) > 1 and self.outside.next_to_end(calls, None)) or calls[0]
            self.now = max(self.now, (first.meter.started or 0) + 1)
            return first
        timer = first_due.job if (first_due := session.next_timer) and first_due.due == due else None
        if calls and due > self.now and (call := self.outside.next_to_end(calls, timer)):
            if timer is None or timer.kind.cls is Timeout:
                span = session.machine.limits.seconds if timer is None else timer.request.seconds  # type: ignore[attr-defined]
                self.now = max(self.now, min(due, (call.meter.started or 0) + min(1, (span or 0) / _CALLS_A_TIMEOUT)))
                self.late |= self.now == due
            return call
        self.late |= bool(calls) and timer is not None and is_deadline(timer)
        self.now = max(self.now, due)
        return None


def _price(model: str, usage: Usage, time: float | None) -> float:
    """Every simulated model has a price, so that a limit or a budget in money can be tried."""
    return usage.total_tokens * _DOLLARS_A_TOKEN


def is_deadline(timer: Job) -> bool:
    """Whether a call that outlasts `timer` is at fault. It is a timeout, or the grace of a call that was cancelled."""
    return timer.kind.cls is Timeout or timer.handler is not None
