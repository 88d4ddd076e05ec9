"""The jobs that have not ended, and their phases. Nothing but `Jobs.move` changes a phase."""

from collections import deque
from collections.abc import Callable
from typing import Final

from flowcore.core.machine.fiber import Fiber
from flowcore.core.machine.job import Job

NEW: Final = "new"  # Nobody has been found to answer it yet.
QUEUED: Final = "queued"  # It will go to the driver, once it has a slot and no doubt is in its way.
STARTED: Final = "started"  # The driver has it.
PARKED: Final = "parked"  # It waits for a person.
EXPECTED: Final = "expected"  # Its outcome is known, and waits its turn on the agenda. In a replay, it may never come.
ENDED: Final = "ended"

TRANSITIONS: Final = {
    NEW: {
        QUEUED: "It has a handler, or needs none.",
        PARKED: "It is a question, an effect in doubt, or an unsafe effect that needs approval.",
        EXPECTED: "A recording or an earlier attempt has its outcome, or it was withdrawn.",
        ENDED: "It is an Emit, or a timeout that was dropped.",
    },
    QUEUED: {
        STARTED: "The driver takes it.",
        EXPECTED: "It was withdrawn, since its fiber was cancelled. It never started, so it is not in doubt.",
        ENDED: "It is a timeout that was dropped, or that ran out while the run was paused.",
    },
    STARTED: {
        ENDED: "The driver gave its outcome. Cancelling its fiber only asks the driver to stop it.",
        PARKED: "It is unsafe, and the worker that had it was lost.",
    },
    PARKED: {
        ENDED: "A person gave its reply.",
        NEW: "A person said to run it.",
        EXPECTED: "It was withdrawn. One that is in doubt is withdrawn only when the whole run is stopped.",
    },
    EXPECTED: {
        ENDED: "Its turn came, or it is a timeout that was dropped.",
        NEW: "The outcome turned out not to count, so another answer is looked for.",
    },
}
"""From each phase, the phases that a job may go to, and why it would."""


class Jobs:
    def __init__(self, slots: int) -> None:
        self.fibers: dict[Job, Fiber] = {}  # Each open job is here, with the fiber that made it.
        self.parked: dict[str, Job] = {}  # These are by the id that a person answers to.
        self.doubts: set[Job] = set()  # These parked jobs are in doubt, and nothing may get past them.
        self.free_slots = slots
        self._for_a_slot: deque[Job] = deque()
        self._unlimited: deque[Job] = deque()
        self._behind_doubts: list[Job] = []

    @property
    def has_queue(self) -> bool:
        return bool(self._for_a_slot or self._unlimited)

    def move(self, job: Job, phase: str) -> None:
        was = job.phase
        assert phase in TRANSITIONS[was], f"a job cannot go from {was} to {phase}"
        job.phase = phase
        if was is STARTED:
            self.free_slots += job.kind.takes_a_slot
        elif was is PARKED:
            del self.parked[job.waits_as.id]
            if job in self.doubts:
                self.let_past(job)
        if phase is ENDED:
            del self.fibers[job]
        elif phase is QUEUED:
            self._queue_of(job).append(job)
        elif phase is STARTED:
            self.free_slots -= job.kind.takes_a_slot
            job.times_started += 1
        elif phase is PARKED:
            self.parked[job.waits_as.id] = job

    def release(self) -> list[Job]:
        """Start the queued jobs that can start."""
        is_held = self.behind_doubts() if self.doubts else None
        started, unlimited, waiting = [], self._unlimited, self._for_a_slot
        while unlimited or (waiting and self.free_slots):
            job = (unlimited or waiting).popleft()
            if job.phase is QUEUED and is_held and is_held(job):
                self._behind_doubts.append(job)
            elif job.phase is QUEUED:
                self.move(job, STARTED)
                started.append(job)
        return started

    def behind_doubts(self) -> Callable[[Job], bool]:
        """The test of whether a job would get past an effect that is in doubt.

        That effect may have ended before the crash, and so have won its races and beaten its timeouts.
        """
        races = {fiber.race for job in self.doubts for fiber in self.fibers[job].lineage()} - {None}
        timers = {timer for job in self.doubts for timer in job.timers() if not timer.has_deadline_entry}
        return lambda job: (
            not job.allowed and (job in timers or any(f.race in races for f in self.fibers[job].lineage()))
        )

    def let_past(self, doubt: Job) -> None:
        self.doubts.remove(doubt)
        for job in self._behind_doubts:
            self._queue_of(job).append(job)
        self._behind_doubts.clear()

    def _queue_of(self, job: Job) -> deque[Job]:
        return self._for_a_slot if job.kind.takes_a_slot else self._unlimited
