"""The driver inside a workflow. It takes a run on from its recording, until that ends, pauses or fills its history.

Temporal runs this again from the history whenever a workflow changes workers, so it takes time, chance and outcomes
from the workflow alone. It never has Temporal retry: a safe effect whose worker is lost is sent out again, as a resume
would, and an unsafe one is in doubt.
"""

import asyncio
import json
from collections import Counter, deque
from collections.abc import Sequence
from datetime import timedelta
from functools import partial
from typing import Any

import attrs
from temporalio import workflow
from temporalio.common import RetryPolicy

from flowcore.core import UNKNOWN_MODEL, CodecError, EffectError, FlowError
from flowcore.core.machine import STARTED, Draft, Entry, Job, OpenedDraft, Outcome, entry_of
from flowcore.journal import Recording
from flowcore.journal.forms import from_data
from flowcore.runtime.engine.answers import Resumption, dumps
from flowcore.runtime.starting import start_resume
from flowcore.runtime.temporal import portable
from flowcore.runtime.temporal.activity import Served
from flowcore.runtime.temporal.copying import Sender
from flowcore.runtime.temporal.messages import ActivityInput, fingerprint

LONGEST = timedelta(days=3650)

# Temporal's limits are 51,200 events, 50 MB, 2,000 updates and 2,000 pending activities in a history, and 4 MB for all
# that one workflow task starts. A payload has at most `chunks.INLINE` bytes.
_EVENTS, _BYTES, _ANSWERS, _IN_FLIGHT, _STARTS_A_TASK = 9_000, 10_000_000, 1_000, 500, 64
# A full history may have to wait long for an unsafe effect. Timers then fire late by this part of the wait so far,
# which keeps them to some hundreds however long it is.
_LATENESS = 0.05
_WORK_A_TASK = 5_000  # This bounds pure nodes, since the workflow's clock stands still within a task.
_LOSSES = 10
_ONCE = RetryPolicy(maximum_attempts=1)


class WorkflowDriver:
    def __init__(self, served: Served, recording: Recording, order: Resumption, sender: Sender | None) -> None:
        self._served, self._sender = served, sender
        setup = served.setup._replace(limits=order.limits, clock=workflow.time)
        # The history of a run that edition 1 began must replay as it was made.
        session = start_resume(served.flow, recording, order.all_answers, setup, recording.started.edition > 1)
        self.session, session.chance, session.deadline = session, workflow.random().random, order.deadline
        session.advance()
        if session.machine.halted_by is not None:
            raise session.machine.halted_by
        session.move_timers(order.dues)
        self._earlier = recording.entries
        self._life = 0 if len(self._earlier) == 1 else len(self._earlier)  # The first execution resumes nothing.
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
            await self._keep_text_seen()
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
            if self._sender is not None:
                only_sleeps = session.sleeping and not (session.running or session.starting)
                self._sender.send(self.so_far, session.due if only_sleeps else None, self._wake)
            await self._wait(due)

    def answer(self, order: Resumption, only_check: bool = False) -> None:
        if order.limits is not None:
            raise FlowError("A run's limits can change only while it is paused or has ended. Nothing was changed.")
        self.session.machine.answer(order.all_answers, only_check=only_check)
        if not only_check:
            self.session.advance()
            self._woken, self._answers = True, self._answers + 1

    def entries(self) -> list[Entry]:
        """What this execution has added to the recording, less the unsafe effects that have not gone out."""
        log = self.session.machine.log[not self._life :]
        left_out = self._unsent(log)
        return [entry_of(item) for place, item in enumerate(log) if place not in left_out]

    def so_far(self, start: int = 0) -> list[Entry]:
        """The run's entries from position `start` on, as far as no later one can come before them."""
        log = self.session.machine.log[max(0, start - len(self._earlier)) + (not self._life) :]
        return [*self._earlier[start:], *map(entry_of, log[: min(self._unsent(log), default=None)])]

    def _unsent(self, log: Sequence[Entry | Draft]) -> set[int]:
        drafts = {item.job: place for place, item in enumerate(log) if isinstance(item, OpenedDraft)}
        return {place for job, place in drafts.items() if job in self.session.starting}

    def handover(self) -> Resumption:
        """A resume starts sleeps and timeouts again. The next execution must not."""
        return Resumption(dues=self.session.dues(), deadline=self.session.deadline)

    async def _keep_text_seen(self) -> None:
        """A call that is cancelled records the text that it had streamed, which only the journal knows."""
        if self._sender and self.session.running and workflow.cancellation_reason() is not None and not self._cancelled:
            texts = await self._sender.seen(self._life)
            for job in self.session.running:
                job.pieces = [texts.get(job.address, "")]

    def _turn(self) -> None:
        session, log = self.session, self.session.machine.log
        while self._arrived:
            self._settle(*self._arrived.popleft())
            session.advance()
        if workflow.cancellation_reason() is not None and not self._cancelled:
            self._cancelled = True
            session.cancel()
        enough = len(log) + _WORK_A_TASK
        for _ in range(_WORK_A_TASK):
            session.advance()
            if session.over or (due := session.due) is None or due > workflow.time() or len(log) > enough:
                break
        while session.stopping:
            if call := self._calls.pop(session.stopping.pop(), None):
                call.cancel()

    def _is_full(self) -> bool:
        """Each execution reads the whole recording, so the longer that is, the longer an execution is made."""
        info = workflow.info()
        if self.session.machine.stopped_by is not None:  # A resume would take the cancellation back.
            return False
        events = info.get_current_history_length()
        worth_it = info.is_continue_as_new_suggested() and events >= len(self.session.machine.earlier)
        return worth_it or events >= _EVENTS or info.get_current_history_size() >= _BYTES or self._answers >= _ANSWERS

    def _start(self) -> bool:
        """Send out the calls that are due. Say whether the rest, if any, waits only for room."""
        session, task = self.session, workflow.info().get_current_history_length()
        if task != self._task:
            self._task, self._starts_left = task, _STARTS_A_TASK
        for job in session.take(min(self._starts_left, _IN_FLIGHT - len(session.running))):
            self._starts_left, job.meter.started = self._starts_left - 1, workflow.time()
            self._send(job)
        return not session.starting or len(session.running) >= _IN_FLIGHT

    def _send(self, job: Job) -> None:
        run_id, mark = self.session.machine.run_id, fingerprint(job)
        self._served.jobs[run_id, mark] = job
        self._sent[job.address] += 1
        given = ActivityInput(run_id, job.address, mark, portable.pack(job.request), self.session.deadline_of(job))
        if self._sender is not None:
            given = attrs.evolve(given, node=job.node, life=self._life)
        self._calls[job] = call = workflow.start_activity(
            "flowcore.effect",
            dumps(given),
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
            call.exception()  # Otherwise asyncio reports it.
        if self._calls.pop(job, None) is not None:
            self._arrived.append((job, call))
            self._woken = True

    def _settle(self, job: Job, call: workflow.ActivityHandle[str]) -> None:
        if job.phase is not STARTED:
            return
        if call.cancelled() or call.exception() is not None:
            self._lose(job)
            return
        outcome = from_data(json.loads(call.result()))
        assert isinstance(outcome, Outcome)
        job.meter.usage, job.meter.model = outcome.usage, outcome.model
        if (outcome.model or UNKNOWN_MODEL) not in self.session.machine.limits.prices:
            job.meter.cost = outcome.cost
        reply, error = None, outcome.error.error() if outcome.error else None
        try:
            reply = None if error else job.replies.read(outcome.reply)
        except CodecError as unfit:
            message = f"Another worker's reply does not fit {job.kind.tag} as this one has it: {unfit}"
            error = EffectError(message, kind="bad_reply", in_doubt=not job.safe)
        self.session.settle(job, reply, error)

    def _lose(self, job: Job) -> None:
        times = self._sent[job.address]
        if times < _LOSSES or not job.safe:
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
            if workflow.cancellation_reason() is None:  # The worker is only dropping it from its cache.
                raise

    def _wake(self) -> None:
        self._woken = True

    def _ring(self) -> None:
        self._alarm, self._woken = None, True
