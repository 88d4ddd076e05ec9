"""A session: one machine with a clock. It answers the requests that need no handler, and says when the run is over.

It does no waiting. Every driver uses it alike:

    session.pump()                  # run all that can run now
    session.stopping                # calls to abandon
    session.scribe.write()          # if there is a journal
    session.take()                  # calls to make
    session.settle(job, reply)      # after waiting for one outcome, or until `session.due`
"""

import math
import random
import time
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from heapq import heapify, heappop, heappush
from itertools import islice
from typing import TYPE_CHECKING, Any

import attrs

from flowcore.core import (
    Breath,
    Cancelled,
    EffectError,
    Halt,
    JournalError,
    Now,
    Random,
    RunDetails,
    Sleep,
    Timeout,
    events,
)
from flowcore.core.actions import forgotten_after
from flowcore.core.addresses import in_order
from flowcore.core.entries import Ended, Entry, Failure, Resumed, entry_of
from flowcore.core.job import Job, Opening, Phase
from flowcore.core.limits import exceeded
from flowcore.core.machine import Machine
from flowcore.core.replaying import Replay
from flowcore.core.resuming import Resume
from flowcore.journal import Journal, Recording, RunUsage
from flowcore.runtime.result import Run

if TYPE_CHECKING:
    from flowcore.runtime.scribe import Scribe

_ANSWERS_A_TURN = 256


class Session:
    """`clock` and `chance` may be replaced before the first `pump`."""

    chance: Callable[[], float] = staticmethod(random.SystemRandom().random)
    thread: str | None = None
    stored_in: Journal | None = None  # the journal of a run that is only gone through again
    is_live = False  # A live driver gives each call an outcome of its own, even one that it was told to stop.
    reader_is_behind: Callable[[], bool] | None = None
    is_cancelled = False
    _held_since: float | None = None
    _was_cut_short = False

    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.clock: Callable[[], float] = time.time
        self.scribe: Scribe | None = None
        self.earlier: tuple[Entry, ...] = ()  # the entries from before a resume
        self.recording: Recording | None = None  # of a run that is only gone through again
        self.deadline: float | None = None
        self.over = False
        self.starting: dict[Job, None] = {}
        self.running: dict[Job, None] = {}
        self.stopping: list[Job] = []
        self.timers: list[tuple[float, int, Job]] = []  # sleeps, timeouts, and the grace of cancelled unsafe calls
        self.waiting: set[Job] = set()  # These are the sleeps and breaths that are under way.
        self._ticket = self._answered = 0

    def pump(self) -> None:
        machine = self.machine
        answers: deque[tuple[Job, Any, BaseException | None]] | None = None
        if machine.limits.seconds is not None and self.deadline is None:
            self.deadline = self.clock() + machine.limits.seconds
        newest, self._answered = self._ticket, 0
        while True:
            jobs = machine.advance(release=self.reader_is_behind is None or not self._hold())
            if jobs or machine.cancels or machine.halted:
                answers = answers or deque()
                self._sort(jobs, answers)
            if (self.timers or self.deadline is not None) and self._fire(self._ticket if answers else newest):
                continue
            if not answers:
                break
            self.settle(*answers.popleft())
        idle = not (self.running or self.starting)
        self.over = idle and (machine.root.ended or not (self.waiting or self.is_held))
        if self.starting:
            now = self.clock()
            for job in self.starting:
                job.time = now if job.time is None else job.time  # a journal may have it already

    @property
    def is_held(self) -> bool:
        """Whether work waits for a stream's reader. The run's timers then stand still, so that none runs out for it."""
        return self._held_since is not None and bool(self.machine.starts or self.machine.queue)

    @property
    def is_catching_up(self) -> bool:
        """Whether this is a resume that has stored nothing yet."""
        return bool(self.earlier) and not (self.scribe and self.scribe.written)

    def _hold(self) -> bool:
        now = self.clock()
        if self.is_held:
            waited = now - (self._held_since or now)
            self.timers = [(due + waited, ticket, job) for due, ticket, job in self.timers]
            self.deadline = self.deadline and self.deadline + waited
            for _, _, job in self.timers:
                job.due = job.due and job.due + waited
        held = not self.is_cancelled and self.reader_is_behind is not None and self.reader_is_behind()
        self._held_since = now if held else None
        return held

    def take(self) -> list[Job]:
        """The calls to make now. Write the journal first."""
        jobs = list(self.starting)
        self.running.update(self.starting)
        self.starting.clear()
        return jobs

    def take_some(self, most: int) -> list[Job]:
        """As `take`, for a driver that cannot make all the calls at once."""
        jobs, now = list(islice(self.starting, most)), self.clock()
        for job in jobs:
            self.running[job], job.time = self.starting.pop(job), now
        return jobs

    def settle(self, job: Job, reply: Any = None, error: BaseException | None = None) -> None:
        """Give a job its outcome, unless it has one. Then `pump`."""
        if job.phase is not Phase.STARTED:
            return
        if job in self.running:
            del self.running[job]
            job.seconds = max(0.0, self.clock() - (job.time or 0))
        elif job in self.waiting:
            self.waiting.remove(job)
            job.seconds = max(0.0, self.clock() - (job.time or 0))
        self.machine.settle(job, reply, error)

    def lose(self, job: Job) -> None:
        """The process that was making this call is gone. As on a resume, it is made again if safe, or else in doubt."""
        machine = self.machine
        if job.fiber.cancelling and (job.safe or not machine.keeps_doubt or machine.stopped):
            self.settle(job, None, Cancelled())
        elif job.safe:
            self.starting[job] = self.running.pop(job)
        else:
            del self.running[job]
            machine.in_flight -= 1
            before = [entry for _, entry in machine.past.opened.get(job.address, ())] if machine.past else []
            since = [item for item in machine.log if isinstance(item, Opening) and item.job is job]
            times = sum(one.why == "started" for one in before) + sum(one.why == "started" for one in since)
            machine.park(job, "in_doubt", news=False, times=times)

    def dues(self) -> dict[str, float]:
        """When each sleep and timeout runs out, by its address."""
        return {job.address: due for due, _, job in self.timers if job.phase is Phase.STARTED and due < math.inf}

    def keep_dues(self, dues: Mapping[str, float]) -> None:
        """Give the timers that a resume has started again the `dues` of the session before."""
        for place, (_, ticket, job) in enumerate(self.timers):
            if (due := dues.get(job.address)) is not None:
                self.timers[place] = (due, ticket, job)
                if isinstance(job.request, Sleep):
                    job.time = due - job.request.seconds
                elif job.due is not None:
                    job.due = due
        heapify(self.timers)

    def cancel(self) -> None:
        """Cancel the run, as its caller. Then `pump`."""
        if not self.is_cancelled and self.recording is None:
            self.machine.stop(Cancelled("The run was cancelled."))
        self.is_cancelled = True

    def cut_short(self, interruption: BaseException) -> None:
        """End the run where it stands, with no more clean-up. A resume that has stored nothing leaves no trace."""
        machine, self._was_cut_short = self.machine, True
        machine.stopped = machine.stopped or interruption
        machine.halt(interruption if self.is_catching_up or self.recording is not None else None)

    @property
    def due(self) -> float | None:
        """When `pump` next has something to do of its own."""
        timers = self.timers
        if self._held_since is not None and self.is_held:
            return None
        while timers and timers[0][2].phase is not Phase.STARTED:
            heappop(timers)
        deadline = None if self.machine.stopped or self.machine.root.ended else self.deadline
        if not timers:
            return deadline
        return timers[0][0] if deadline is None else min(deadline, timers[0][0])

    def deadline_of(self, timer: Job | None) -> float | None:
        """When the nearest of `timer`, the timeouts around it and the run's limit runs out."""
        times = [self.deadline]
        while timer is not None:
            times.append(timer.due)
            timer = timer.timer
        return min((due for due in times if due is not None), default=None)

    def conclude(self) -> Run[Any]:
        """Unwind what is left of the run, and log its end."""
        machine, root = self.machine, self.machine.root
        if machine.fatal is not None and self.is_catching_up:
            raise machine.fatal  # The resume was refused, so the stored run stays as it was.
        ending = Ending(self.clock(), root)
        run: Run[Any] = Run(machine.run_id, "done", root.state, machine.log)
        if not root.ended or root.error is not None or machine.fatal is not None:
            self._not_done(run, ending)
        if root.schema is not None and root.schema.mutable:
            ending.data = root.schema.encode(root.state)
        ending.like = self.scribe and self.scribe.like
        machine.log.append(ending)
        del root.machine  # a cycle, which would keep the run in memory until a collection
        if machine.past is not None or self.recording is not None:
            self._with_past(run, ending)
        if self.thread is not None and run.status != "paused":
            # Safe effects are left out, since encoding a long conversation's requests is much of a run's cost.
            told = [*self.earlier, *(item for item in machine.log if not (isinstance(item, Job) and item.safe))]
            ending.details = {**ending.details, "forgotten": forgotten_after(list(map(entry_of, told)))}
        return run

    def store(self, run: Run[Any]) -> None:
        """Write the end of a run that has been concluded, and let go of it."""
        scribe, ending = self.scribe, self.machine.log[-1]
        assert scribe is not None and isinstance(ending, Ending)
        try:
            scribe.write()
            if self.thread is not None and not scribe.broken and not self.machine.root.schema.mutable:
                scribe.remember(run.id, run._log[0].time, run.last_state, ending.entry())  # type: ignore[union-attr, arg-type]
        except JournalError as error:
            run.status, run.error, run.pending = "failed", error, ()
        finally:
            scribe.leave()
        run.journal = scribe.journal

    def _with_past(self, run: Run[Any], ending: "Ending") -> None:
        machine, past = self.machine, self.machine.past
        if isinstance(past, Resume):
            if not (machine.log and isinstance(machine.log[0], Resumed)):
                machine.log.insert(0, past.resumed())
            run._log = [*self.earlier, *machine.log]
        if isinstance(past, Replay):
            past.check_end(ending.entry())
            if past.ended is None and run.status == "paused":
                run.status = "interrupted"
        if self.recording is not None:
            run._log = self.recording.entries
        if self.stored_in is not None:
            run.journal = self.stored_in

    def announce(self, run: Run[Any] | None, crash: BaseException | None) -> None:
        """Observers get their last event also when an error, such as a `Divergence`, leaves no `Run` to give."""
        machine = self.machine
        watch, machine.watch = machine.watch, None
        assert watch is not None
        if run is None:
            usage = RunUsage.of(item for item in machine.log if isinstance(item, Job))
            watch(
                events.RunEnded(machine.run_id, "failed" if isinstance(crash, Exception) else "cancelled", usage, crash)
            )
            return
        if run.status == "paused":
            watch(events.RunPaused(run.id, run.pending, run.wake_at))
        watch(events.RunEnded(run.id, run.status, run.usage, run.error))  # type: ignore[arg-type]

    def _not_done(self, run: Run[Any], ending: "Ending") -> None:
        machine, root = self.machine, self.machine.root
        parked = sorted(machine.parked.values(), key=lambda job: in_order(job.address))
        machine.halt()
        unwound = isinstance(root.error, Halt)
        errors = (
            machine.fatal,
            machine.stopped if root.cancelled or unwound else None,
            None if unwound else root.error,
        )
        error = next((error for error in errors if error is not None), None)  # An exception may be falsy.
        run.last_state, run.error = root.state, error
        if error is None:
            run.status = "paused"
            run.pending = tuple(events.Pending(job.waits_as.id, job.waits_as.kind, job.request) for job in parked)
            self.deadline = None
            dues = [self.deadline_of(job.timer) for job in parked if job.waits_as.kind == "question"]
            run.wake_at = min((due for due in dues if due is not None), default=None)
            ending.details = {"pending": tuple(job.waits_as for job in parked), "wake_at": run.wake_at}
        else:
            run.status = "failed" if isinstance(error, Exception) else "cancelled"
            _, node = machine.blamed.get(id(error), (None, ""))
            ending.details = {"error": attrs.evolve(Failure.of(error), node=node, effect=_effect_behind(error))}
            ending.details["also_failed"] = machine.failed_with(root.error)
            ending.details["cut_short"] = self._was_cut_short
            with suppress(Exception):  # A frozen exception takes no note.
                error.add_note(f"in flowcore run {run.id}" + (f", node {node!r}" if node else ""))
        ending.status = run.status

    def _sort(self, jobs: list[Job], answers: deque[tuple[Job, Any, BaseException | None]]) -> None:
        machine = self.machine
        for job in jobs:
            if job.handler is not None:
                self.starting[job] = None
                continue
            request, job.source, job.time = job.request, "machine", self.clock()
            if isinstance(request, Timeout):
                job.due = job.time + request.seconds if job.due is None else job.due
                self._set(job.due, job)
            elif isinstance(request, Sleep | Breath):
                self.waiting.add(job)
                self._set(job.time + max(0, getattr(request, "seconds", 0)), job)
            elif self.is_live and self._answered >= _ANSWERS_A_TURN:  # The driver gets a turn first.
                self.waiting.add(job)
                self._set(job.time, job)
            else:
                self._answered += 1
                answers.append((job, self._answer(job), None))
        if machine.halted:
            machine.cancels += [job for job in (*self.starting, *self.running) if job.due is None]
        for job in machine.cancels:
            if job.phase is not Phase.STARTED:
                continue
            if job in self.running and not job.safe:
                job.due = self.clock() + machine.limits.grace
                self._set(job.due, job)
                continue
            if job in self.starting:
                del self.starting[job]
                job.time = None
            elif job in self.running:
                job.due = 0.0
                self.stopping.append(job)
                if self.is_live:
                    continue
            answers.append((job, None, Cancelled()))
        machine.cancels.clear()

    def _answer(self, job: Job) -> Any:
        if isinstance(job.request, Now):
            return job.time
        if isinstance(job.request, Random):
            return self.chance()
        where = job.address.rpartition("/")[0]
        return RunDetails(self.machine.run_id, self.thread, where, job.fiber.round, self.deadline_of(job.timer))

    def _set(self, due: float, job: Job) -> None:
        self._ticket += 1
        heappush(self.timers, (due, self._ticket, job))

    def _fire(self, newest: int) -> bool:
        """Do the first thing that is due. Timers set after `newest` wait, so that the driver gets a turn."""
        due = self.due
        if due is None or due > self.clock():
            return False
        if not self.timers or due < self.timers[0][0]:
            limit = self.machine.limits.seconds or 0
            self.machine.stop(exceeded("seconds", limit, f"The run has taken over {limit:g} s"))
        elif self.timers[0][1] > newest:
            return False
        elif (job := heappop(self.timers)[2]) in self.running:
            self.stopping.append(job)
            if not self.is_live:
                self.settle(job, None, Cancelled())
        else:
            self.settle(job, None if job.kind.cls in (Sleep, Timeout, Breath) else self._answer(job))
        return True


class Ending:
    """The draft of an `Ended`. `like` is a state and its data, which spare the work of encoding what they share."""

    status: Any = "done"
    details: dict[str, Any] = {}  # noqa: RUF012
    data: Any = None
    like: Any = None

    def __init__(self, time: float, root: Any) -> None:
        self.time, self.root = time, root

    def entry(self) -> Ended:
        if self.data is None:
            self.data = self.root.schema.encode(self.root.state, self.like)
        return Ended(self.status, self.time, self.data, **self.details)


def _effect_behind(error: BaseException | None) -> str:
    seen = set()
    while error is not None and id(error) not in seen:
        if isinstance(error, EffectError) and error.address:
            return error.address
        seen.add(id(error))
        error = error.__context__ if error.__cause__ is None else error.__cause__
    return ""
