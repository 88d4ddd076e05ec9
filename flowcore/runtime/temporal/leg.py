"""The driver inside a workflow. A leg takes a run on from its recording, until it ends, pauses or fills its history.

Temporal runs this again from the history whenever a workflow changes workers, so it takes time, chance and outcomes
from the workflow alone. It never has Temporal retry: a safe effect whose worker is lost is sent out again, as a resume
would, and an unsafe one is in doubt.
"""

import asyncio
import json
from collections import Counter, deque
from datetime import timedelta
from functools import partial
from typing import Any

from temporalio import workflow
from temporalio.common import RetryPolicy

from flowcore.core import CodecError, EffectError, FlowError
from flowcore.core.entries import Entry, Outcome, Resumed, entry_of
from flowcore.core.job import Job, Opening, Phase
from flowcore.core.resuming import Resume
from flowcore.journal import Recording
from flowcore.journal.forms import from_data
from flowcore.runtime.revisiting import resuming
from flowcore.runtime.temporal import portable
from flowcore.runtime.temporal.effects import Served
from flowcore.runtime.temporal.messages import Errand, Order, dumps, fingerprint

LONGEST = timedelta(days=3650)

# Temporal's limits are 51,200 events, 50 MB, 2,000 updates and 2,000 pending activities in a history, and 4 MB for all
# that one workflow task starts. A payload has at most `parcels.INLINE` bytes.
_EVENTS, _BYTES, _ANSWERS, _IN_FLIGHT, _STARTS_A_TASK = 9_000, 10_000_000, 1_000, 500, 64
# A full history may have to wait long for an unsafe effect. Timers then fire late by this part of the wait so far,
# which keeps them to some hundreds however long it is.
_LATENESS = 0.05
_WORK_A_TASK = 5_000  # of pure nodes; the workflow's clock stands still within a task
_LOSSES = 10
_ONCE = RetryPolicy(maximum_attempts=1)


class Leg:
    def __init__(self, served: Served, recording: Recording, order: Order) -> None:
        self._served, flow = served, served.flow
        keeps_doubt = recording.started.edition > 1  # An older run's history must replay as it was made.
        self.session = session = resuming(
            flow,
            recording,
            served.handlers,
            order.all_answers,
            order.limits,
            (),
            served.state_type,
            workflow.time,
            keeps_doubt,
        )
        session.chance, session.deadline = workflow.random().random, order.deadline
        session.pump()
        if session.machine.fatal is not None:
            raise session.machine.fatal
        session.keep_dues(order.dues)
        self._calls: dict[Job, workflow.ActivityHandle[str]] = {}
        self._arrived: deque[tuple[Job, workflow.ActivityHandle[str]]] = deque()
        self._sent: Counter[str] = Counter()
        self._alarm: tuple[float, asyncio.TimerHandle] | None = None
        self._woken = self._cancelled = False
        self._task, self._starts_left, self._answers = -1, 0, 0

    async def drive(self) -> None:
        """Unless `session.over` afterwards, the history is full, and the run must go on by `handover`."""
        session, full_since = self.session, None
        while True:
            self._turn()
            if session.over:
                return
            due = session.due
            if self._is_full():
                now = workflow.time()
                full_since = full_since or now
                leave_by = full_since + session.machine.limits.grace
                if not any(now < leave_by or not job.safe for job in session.running):
                    return
                due = due and max(due, now + _LATENESS * (now - full_since))
                due = min(due or leave_by, leave_by) if now < leave_by else due
            elif not self._start():
                due = workflow.time()
            await self._wait(due)

    def checked(self, order: Order) -> list[tuple[Job, Any]]:
        """The jobs that `order` answers, with their answers. Raises `AnswerError`."""
        if order.limits is not None:
            raise FlowError("A run's limits can change only while it is paused or has ended. Nothing was changed.")
        past = Resume(self.session.earlier[:1], order.all_answers, workflow.time())
        past.machine = self.session.machine
        return past.checked_answers()

    def answer(self, order: Order) -> None:
        for job, value in self.checked(order):
            self.session.machine.answer(job, value)
        self.session.pump()
        self._woken, self._answers = True, self._answers + 1

    def entries(self) -> list[Entry]:
        """What this leg has added to the recording, less the unsafe effects that have not gone out."""
        session, machine = self.session, self.session.machine
        assert isinstance(machine.past, Resume)
        unsent = {item.job: item for item in machine.log if isinstance(item, Opening) and item.job in session.starting}
        made = [
            entry_of(item)
            for item in machine.log
            if not isinstance(item, Resumed)
            and not (isinstance(item, Opening) and item.why == "started" and unsent.get(item.job) is item)
        ]
        return made if len(session.earlier) == 1 else [machine.past.resumed(), *made]

    def handover(self) -> Order:
        """A resume starts sleeps and timeouts again. The next leg must not."""
        return Order(dues=self.session.dues(), deadline=self.session.deadline)

    def _turn(self) -> None:
        session, log = self.session, self.session.machine.log
        while self._arrived:
            self._settle(*self._arrived.popleft())
            session.pump()
        if workflow.cancellation_reason() is not None and not self._cancelled:
            self._cancelled = True
            session.cancel()
        enough = len(log) + _WORK_A_TASK
        for _ in range(_WORK_A_TASK):
            session.pump()
            if session.over or (due := session.due) is None or due > workflow.time() or len(log) > enough:
                break
        while session.stopping:
            if call := self._calls.pop(session.stopping.pop(), None):
                call.cancel()

    def _is_full(self) -> bool:
        """Each leg reads the whole recording, so the longer that is, the longer a leg is made."""
        info = workflow.info()
        if self.session.machine.stopped is not None:  # a resume would take the cancellation back
            return False
        events = info.get_current_history_length()
        worth_it = info.is_continue_as_new_suggested() and events >= len(self.session.earlier)
        return worth_it or events >= _EVENTS or info.get_current_history_size() >= _BYTES or self._answers >= _ANSWERS

    def _start(self) -> bool:
        """Send out the calls that are due. Say whether the rest, if any, waits only for room."""
        session, task = self.session, workflow.info().get_current_history_length()
        if task != self._task:
            self._task, self._starts_left = task, _STARTS_A_TASK
        for job in session.take_some(min(self._starts_left, _IN_FLIGHT - len(session.running))):
            self._starts_left -= 1
            self._send(job)
        return not session.starting or len(session.running) >= _IN_FLIGHT

    def _send(self, job: Job) -> None:
        run_id, mark = self.session.machine.run_id, fingerprint(job)
        self._served.jobs[run_id, mark] = job
        self._sent[job.address] += 1
        errand = Errand(run_id, job.address, mark, portable.pack(job.request), self.session.deadline_of(job.timer))
        self._calls[job] = call = workflow.start_activity(
            "flowcore.effect",
            dumps(errand),
            # Temporal checks the id on replay, so changed code is never handed another request's outcome.
            activity_id=f"{mark}-{self._sent[job.address]}",
            summary=ascii(job.address)[1:-1][-200:],
            start_to_close_timeout=LONGEST,
            heartbeat_timeout=timedelta(seconds=self._served.lease),
            retry_policy=_ONCE,
        )
        call.add_done_callback(partial(self._arrive, job))

    def _arrive(self, job: Job, call: Any) -> None:
        if not call.cancelled():
            call.exception()  # so that asyncio does not report it
        if self._calls.pop(job, None) is not None:
            self._arrived.append((job, call))
            self._woken = True

    def _settle(self, job: Job, call: workflow.ActivityHandle[str]) -> None:
        if job.phase is not Phase.STARTED:
            return
        if call.cancelled() or call.exception() is not None:
            self._lose(job)
            return
        outcome = from_data(json.loads(call.result()))
        assert isinstance(outcome, Outcome)
        job.usage, job.model = outcome.usage, outcome.model
        reply, error = None, outcome.error.error() if outcome.error else None
        try:
            reply = None if error else job.replies.read(outcome.reply)
        except CodecError as unfit:
            message = f"Another worker's reply does not fit {job.kind.tag} as this one has it: {unfit}"
            error = EffectError(message, kind="bad_reply", in_doubt=not job.safe)
        self.session.settle(job, reply, error)

    def _lose(self, job: Job) -> None:
        times = self._sent[job.address]
        if times < _LOSSES or not job.safe or job.fiber.cancelling:
            self.session.lose(job)
        else:
            message = f"{times} workers were lost in the middle of this {job.kind.tag}. See their logs."
            self.session.settle(job, None, EffectError(message, kind="worker_lost", transient=True))

    async def _wait(self, due: float | None) -> None:
        """A timer that is set already is kept unless it is too late, which spares two events for most timeouts."""
        if due is not None and (self._alarm is None or due < self._alarm[0]):
            if self._alarm is not None:
                self._alarm[1].cancel()
            seconds = min(max(0.001, due - workflow.time()), LONGEST.total_seconds())
            self._alarm = (due, asyncio.get_running_loop().call_later(seconds, self._ring))
        self._woken = False
        try:
            await workflow.wait_condition(lambda: self._woken)
        except asyncio.CancelledError:
            if workflow.cancellation_reason() is None:  # the worker is only dropping it from its cache
                raise

    def _ring(self) -> None:
        self._alarm, self._woken = None, True
