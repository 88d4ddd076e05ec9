"""The fork that an evaluation makes of a recording.

A plain fork reuses only successes, so that what went wrong gets another chance. But what went wrong in a run that got
to its end is part of how it went, and without that, code that has not changed would pay and score otherwise.
"""

from collections.abc import Collection
from functools import partial
from typing import Any

from flowcore.core import Node, without_attempts
from flowcore.core.history import Fork
from flowcore.core.machine import REUSED, Fiber, Job, Recorded, WhatIf
from flowcore.journal import Recording
from flowcore.runtime import Run
from flowcore.runtime.driver import Driver
from flowcore.runtime.options import Setup
from flowcore.runtime.starting import NewRun, fork_of, start
from flowcore.testing.evaluation.sandbox import is_action


async def forked(
    flow: Node[Any, Any], original: Recording, run_id: str, live: Collection[type], setup: Setup
) -> Run[Any]:
    """Unsafe effects are allowed, since the sandbox keeps them back, and can answer them where a fork would pause."""
    new = fork_of(NewRun(flow, None, run_id), original, live=live, allow_unsafe=True, state_type=setup.state_type)
    if original.status == "done":
        new = new._replace(fork=_WithSetbacks(original, live))
    return await Driver(partial(start, new, setup)).drive()


class _WithSetbacks(Fork):
    """It also reuses the failures, the further attempts and the timeouts that the recorded run went on from."""

    def __init__(self, original: Recording, live: Collection[type]) -> None:
        super().__init__(original.entries, at=None, replies={}, live=live)
        self._exact = {one.outcome.address: one for one in self.in_order}
        self._last = {without_attempts(one.outcome.address): one for one in self.in_order}
        # The run went on from its last attempt, so the winner of an earlier attempt's race must not win again.
        self.successes = {
            at: one for at, one in self.successes.items() if one is self._last[at] or not one.outcome.safe
        }
        self._changed_timers: set[Job] = set()  # Something under each of these is new, and so may be in time.

    def borrow(self, job: Job, fiber: Fiber) -> Recorded | WhatIf | None:
        if job.kind.quiet:
            return None
        found = self._timed_out(job, fiber) or super().borrow(job, fiber) or self._again(job)
        if found is None:
            self._changed_timers.update(job.timers())
        return found

    def _again(self, job: Job) -> Recorded | None:
        """The failure of the last attempt, or else what this very attempt got.

        A cancellation keeps its place in the order, and goes live if nothing has cancelled the job by then. An action
        that succeeded or may have run is left to the sandbox, which gives each outcome once.
        """
        last = self._last.get(without_attempts(job.address))
        if last is None:
            return None
        failure = last.outcome.error
        if is_action(last.outcome) and (failure is None or (last.outcome.cancelled and failure.may_have_run)):
            return None
        return self._same(job, last if failure else None) or self._same(job, self._exact.get(job.address))

    def _timed_out(self, job: Job, fiber: Fiber) -> Recorded | None:
        """If a timeout of the same length cut this request off, it runs out again, with no wait."""
        found, place = self._same(job, self._exact.get(job.address)), without_attempts(job.address)
        if found is None or not (found.outcome.cancelled and self._last[place].outcome.cancelled):
            return None
        for timer in job.timers():
            ran_out = self._same(timer, self._exact.get(timer.address))
            if ran_out and ran_out.position < found.position and timer not in self._changed_timers:
                fiber.scheduler.schedule(REUSED, ran_out.position, partial(self._run_out, timer, fiber))
                self.successes.pop(place, None)
                return found
        return None

    def _run_out(self, timer: Job, fiber: Fiber) -> None:
        if timer in fiber.scheduler.jobs.fibers and timer not in self._changed_timers:
            timer.source = "fork"
            fiber.scheduler.settle(timer)

    def _same(self, job: Job, found: Recorded | None) -> Recorded | None:
        return found if found and job.repeats(found.outcome) and not isinstance(job.request, self.live) else None
