"""A session: one machine with a clock. It answers the requests that need no handler, and says when the run is over.

It does no waiting. Every driver uses it alike:

    session.advance()               # Run all that can run now.
    session.recorder.write()        # Do this if there is a journal.
    session.take()                  # These calls are to be made.
    session.stopping                # These calls are to be stopped.
    session.settle(job, reply)      # Do this once one has an outcome, or else wait until `session.due`.
"""

import math
import random
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from heapq import heapify, heappop, heappush
from itertools import islice
from typing import Any, NamedTuple

import attrs

from flowcore.core import (
    Cancelled,
    Checkpoint,
    EffectError,
    JournalError,
    Now,
    Random,
    RunInfo,
    Sleep,
    Timeout,
    exceeded,
)
from flowcore.core.machine import (
    STARTED,
    Due,
    Ended,
    Ending,
    Entry,
    Job,
    Machine,
    Outcome,
    RunEnded,
    RunPaused,
    Started,
    amended,
    entry_of,
)
from flowcore.journal import Journal, Recording, RunUsage
from flowcore.runtime.recorder import Recorder
from flowcore.runtime.result import Run

_ANSWERS_A_TURN = 256
_NO_DUES: Mapping[str, Due] = {}
_TIME_LIMIT = ""  # This is the address under which the deadline of `Limits.seconds` is kept.


class Timer(NamedTuple):
    """The end of a sleep, a timeout, or the grace of a cancelled unsafe call. `number` keeps ties in their order."""

    due: float
    number: int
    job: Job


@attrs.define(eq=False)
class Session:
    machine: Machine
    clock: Callable[[], float]
    chance: Callable[[], float] = random.SystemRandom().random
    recorder: Recorder | None = None
    journal: Journal | None = None
    recording: Recording | None = None  # It is set for a run that is only gone through again.
    ending: Ending = None  # type: ignore[assignment]  # It is there once the run has been concluded.
    deadline: float | None = None
    over: bool = False
    is_cancelled: bool = False
    waits_for_stopped_calls: bool = False  # A driver that sets this gives each call an outcome, even one that it stops.
    reader_is_behind: Callable[[], bool] | None = None
    starting: dict[Job, None] = attrs.field(factory=dict)
    running: dict[Job, bool] = attrs.field(factory=dict)  # Each call says whether it has been cancelled.
    stopping: list[Job] = attrs.field(factory=list)
    sleeping: set[Job] = attrs.field(factory=set)  # Checkpoints count too.
    _timers: list[Timer] = attrs.field(factory=list)
    _timers_set: int = 0
    _answered: int = 0
    _held_since: float | None = None
    _kept: Mapping[str, Due] = attrs.field(init=False)

    @_kept.default
    def _deadlines_kept(self) -> Mapping[str, Due]:
        machine = self.machine  # A resume's log begins with its own entry, whose upgrade may move the timers.
        return _standing_dues([*machine.earlier, *map(entry_of, machine.log[:1])]) if machine.earlier else _NO_DUES

    def advance(self) -> None:
        machine, newest, self._answered = self.machine, self._timers_set, 0
        at_hand: deque[tuple[Job, Any, BaseException | None]] | None = None
        if machine.limits.seconds is not None and self.deadline is None:
            self.deadline = self._since(_TIME_LIMIT, self.clock()) + machine.limits.seconds
        while True:
            start, cancel = machine.advance(self.reader_is_behind is None or not self._hold())
            for job in start:
                if job.handler is not None:
                    self.starting[job] = None
                elif self._serve(job):
                    (at_hand := at_hand or deque()).append((job, self._answer(job), None))
            for job in cancel:
                if job.phase is STARTED and self._cancel(job):
                    (at_hand := at_hand or deque()).append((job, None, Cancelled()))
            if (self._timers or self.deadline is not None) and self._fire(self._timers_set if at_hand else newest):
                continue
            if not at_hand:
                break
            self.settle(*at_hand.popleft())
        self.over = not (self.running or self.starting) and (machine.is_finished or not (self.sleeping or self.is_held))
        for job in self.starting:
            if job.meter.started is None:  # Otherwise a journal may have it already.
                job.meter.started = self.clock()

    def take(self, most: int | None = None) -> list[Job]:
        """The calls to make now, or the first so many of them. Write the journal first."""
        jobs = [*self.starting] if most is None else [*islice(self.starting, most)]
        for job in jobs:
            del self.starting[job]
            self.running[job] = False
        return jobs

    def settle(self, job: Job, reply: Any = None, error: BaseException | None = None) -> None:
        """Give a job its outcome, unless it has one. Then `advance`."""
        if job.phase is not STARTED:
            return
        if self.running.pop(job, None) is not None or job in self.sleeping:
            self.sleeping.discard(job)
            job.meter.seconds = max(0.0, self.clock() - (job.meter.started or 0))
        if not (error is None or isinstance(error, EffectError | Cancelled)):
            from flowcore.effects.failures import as_effect_error

            error = as_effect_error(error, unsafe=not job.safe)
        self.machine.settle(job, reply, error)

    def lose(self, job: Job) -> None:
        """The process that was making this call is gone. As on a resume, it is made again if safe, or else in doubt."""
        del self.running[job]
        if self.machine.lose(job):
            self.starting[job] = None

    def cancel(self) -> None:
        """Cancel the run, as its caller. Then `advance`."""
        if self.recording is None:
            self.machine.stop(Cancelled("The run was cancelled."))
        self.is_cancelled = True

    @property
    def started(self) -> Started:
        """The first entry of a run that is new."""
        started = entry_of(self.machine.log[0])
        assert isinstance(started, Started)
        return started

    @property
    def is_catching_up(self) -> bool:
        """Whether this is a resume that has stored nothing yet."""
        return bool(self.machine.earlier) and not (self.recorder and self.recorder.written)

    # Time.

    @property
    def next_timer(self) -> Timer | None:
        while self._timers and self._timers[0].job.phase is not STARTED:
            heappop(self._timers)
        return self._timers[0] if self._timers else None

    @property
    def due(self) -> float | None:
        """When `advance` next has something to do of its own."""
        if not (self._timers or self.deadline is not None) or self.is_held:
            return None
        timer, machine = self.next_timer, self.machine
        deadline = None if machine.stopped_by or machine.is_finished else self.deadline
        return min((due for due in (deadline, timer and timer.due) if due is not None), default=None)

    @property
    def is_held(self) -> bool:
        """Whether work waits for a stream's reader. The run's timers then stand still, so that none runs out for it."""
        return self._held_since is not None and self.machine.has_queue

    def deadline_of(self, job: Job) -> float | None:
        """When the first of the timeouts around `job`, or the run's time limit, runs out."""
        dues = [self.deadline, *(timer.meter.due for timer in job.timers())]
        return min((due for due in dues if due is not None), default=None)

    def dues(self) -> dict[str, float]:
        """When each sleep and timeout runs out, by its address."""
        return {t.job.address: t.due for t in self._timers if t.job.phase is STARTED and t.due < math.inf}

    def move_timers(self, dues: Mapping[str, float]) -> None:
        """Give timers other `dues`, such as those that they had in the session before."""
        self._timers = [timer._replace(due=dues.get(timer.job.address, timer.due)) for timer in self._timers]
        heapify(self._timers)
        for due, _, job in self._timers:
            if isinstance(job.request, Sleep) and job.address in dues:
                job.meter.started = due - job.request.seconds
            elif isinstance(job.request, Timeout):
                job.meter.due = due

    def keep_timers(self) -> None:
        """Log the timeouts and the time limit, for a run that is being put aside. Its next session keeps them."""
        timeouts = [(job.address, due, job.request) for due, _, job in self._timers if job.phase is STARTED]
        dues = [Due(at, due, timer.seconds) for at, due, timer in timeouts if isinstance(timer, Timeout)]
        if self.deadline is not None:
            dues.append(Due(_TIME_LIMIT, self.deadline, self.machine.limits.seconds or 0))
        self.machine.log.extend(due for due in dues if due.address not in self._kept and due.time < math.inf)

    def _since(self, address: str, now: float) -> float:
        """When a timer began. If the code now gives it another length, that counts from the same moment."""
        return now if (kept := self._kept.get(address)) is None else kept.time - kept.seconds

    def _hold(self) -> bool:
        now = self.clock()
        if self.is_held:
            waited = now - (self._held_since or now)
            self.move_timers({address: due + waited for address, due in self.dues().items()})
            self.deadline = self.deadline and self.deadline + waited
        held = not self.is_cancelled and self.reader_is_behind is not None and self.reader_is_behind()
        self._held_since = now if held else None
        return held

    def _set_timer(self, due: float, job: Job) -> None:
        self._timers_set += 1
        heappush(self._timers, Timer(due, self._timers_set, job))

    def _fire(self, newest: int) -> bool:
        """Do the first thing that is due. Timers set after the `newest` wait, so that the driver gets a turn."""
        due, timer = self.due, self.next_timer
        if due is None or due > self.clock():
            return False
        if timer is None or due < timer.due:
            limit = self.machine.limits.seconds or 0
            self.machine.stop(exceeded("seconds", limit, f"The run has taken over {limit:g} s"))
        elif timer.number > newest:
            return False
        elif (job := heappop(self._timers).job) not in self.running:
            self.settle(job, self._answer(job))
        elif self._stop(job):
            self.settle(job, None, Cancelled())
        return True

    # The machine's commands.

    def _serve(self, job: Job) -> bool:
        """Start a job that needs no handler, and say whether its answer is at hand."""
        request, meter = job.request, job.meter
        meter.started = now = self.clock()
        if isinstance(request, Timeout):
            meter.due = self._since(job.address, now) + request.seconds if meter.due is None else meter.due
            self._set_timer(meter.due, job)
            return False
        self._answered += 1
        if isinstance(request, Sleep):
            meter.started = now = self._since(job.address, now)
            if self.recorder and job.address not in self._kept and 0 < request.seconds < math.inf:
                self.machine.log.append(Due(job.address, now + request.seconds, request.seconds, is_sleep=True))
        # A live run that only reads the clock must let other tasks in now and then.
        must_yield = self.waits_for_stopped_calls and self._answered > _ANSWERS_A_TURN
        if must_yield or isinstance(request, Sleep | Checkpoint):
            self.sleeping.add(job)
            self._set_timer(now + max(0, getattr(request, "seconds", 0)), job)
            return False
        return True

    def _answer(self, job: Job) -> Any:
        if isinstance(job.request, RunInfo):
            return self.machine.details(job, self.deadline_of(job))
        if isinstance(job.request, Now):
            return job.meter.started
        return self.chance() if isinstance(job.request, Random) else None

    def _cancel(self, job: Job) -> bool:
        """Say whether the job is to be settled as cancelled now. An unsafe call that is under way gets its grace."""
        if job in self.starting:
            del self.starting[job]
            job.meter.started = None
        if job not in self.running:
            return True
        if self.running[job]:
            return False
        self.running[job] = True
        if not job.safe:
            self._set_timer(self.clock() + self.machine.limits.grace, job)
        return job.safe and self._stop(job)

    def _stop(self, job: Job) -> bool:
        self.stopping.append(job)
        return not self.waits_for_stopped_calls

    # The end.

    def conclude(self) -> Run[Any]:
        """Unwind what is left of the run, and log its end."""
        machine = self.machine
        if machine.halted_by is not None and self.is_catching_up:
            raise machine.halted_by  # The resume was refused or interrupted, so the stored run stays as it was.
        self.ending = ending = machine.end(self.clock())
        recording, log = self.recording, [*machine.earlier, *machine.log] if machine.earlier else machine.log
        run: Run[Any] = Run(machine.run_id, ending.status, ending.state, recording.entries if recording else log)
        if ending.status != "done":
            run.error, run.pending, run.wake_at = ending.error, ending.pending, ending.wake_at
            if recording and ending.status == "paused" and not (recording.ended and recording.ended.pending):
                run.status = "interrupted"
        if self.journal is not None:
            run.journal = self.journal
        return run

    def finish(self) -> Run[Any]:
        """Conclude and store the run, for a driver that need not keep an event loop free."""
        run = self.conclude()
        if self.recorder:
            self.store(run)
        return run

    def store(self, run: Run[Any]) -> None:
        """Write the end of a run that has been concluded, and let go of it."""
        recorder = self.recorder
        assert recorder is not None
        try:
            recorder.write()
            if self.machine.rules.thread is not None and recorder.is_open and not self.ending.is_mutable:
                recorder.remember(run.id, run._log[0].time, run.last_state, self.ending.entry())  # type: ignore[union-attr, arg-type]
        except JournalError as error:
            run.status, run.error, run.pending = "failed", error, ()
        finally:
            recorder.close()

    def announce(self, run: Run[Any] | None, crash: BaseException | None) -> None:
        """Observers get their last event once the end is stored, and also when a `crash` leaves no run to give."""
        log = self.machine.log
        if run is None:
            usage = RunUsage.of(item for item in log if isinstance(item, Job | Outcome))
            log.tell(RunEnded, "failed" if isinstance(crash, Exception) else "cancelled", usage, crash)
        else:
            if run.status == "paused":
                log.tell(RunPaused, run.pending, run.wake_at)
            log.tell(RunEnded, run.status, run.usage, run.error)
        log.watch = None  # The `Run` holds the log, and must not keep the observers alive.


def _standing_dues(entries: Sequence[Entry]) -> dict[str, Due]:
    """A sleep keeps its deadline for ever. Other timers start again once the run has paused or ended."""
    dues: dict[str, Due] = {}
    for entry in amended(entries):
        if isinstance(entry, Due):
            dues[entry.address] = entry
        elif isinstance(entry, Ended):
            dues = {address: due for address, due in dues.items() if due.is_sleep}
    return dues
