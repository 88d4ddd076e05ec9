"""A fork that takes its original's place, and so answers for every unsafe effect that the original made.

It is not stored until it has come to each of them and reused its outcome. Until then it starts nothing unsafe. So if
it never gets that far, it can be refused, and the original is as it was.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from flowcore.core.addresses import without_attempts
from flowcore.core.builtins import AskHuman
from flowcore.core.errors import divergence, text_of
from flowcore.core.history.fork import Fork
from flowcore.core.machine import Doubts, Ended, Entry, Fiber, Job, Outcome, Recorded, WhatIf

_LEAVE_IT = "The original run is as it was. Resume it with upgrade=True, which lets its past stand."


class Superseding(Fork):
    """`is_unsure` says that an unsafe effect failed in a way that does not rule out that it happened."""

    def __init__(
        self, entries: Sequence[Entry], *, at: str | None, replies: Mapping[str, Any], live: Collection[type]
    ) -> None:
        super().__init__(entries, at=at, replies=replies, live=live)
        for address in Doubts(entries).addresses:
            raise divergence(address, f"this unsafe effect is in doubt, and a fork could repeat it. {_LEAVE_IT}")
        unsafe = {without_attempts(one.outcome.address): one for one in self.in_order if not one.outcome.safe}
        failures = [one.outcome.error for one in unsafe.values() if one.outcome.error]
        self.is_unsure = any(failure.may_have_run or self.started.edition < 2 for failure in failures)
        self._owed = {
            at: one for at, one in unsafe.items() if not one.outcome.error and one.outcome.source != "what_if"
        }
        self._lent: dict[Job, Outcome] = {}
        for address in sorted(self._owed.keys() - self.successes.keys()):
            raise divergence(address, f"a failure followed this unsafe effect, which may have been undone. {_LEAVE_IT}")

    def unaccounted(self) -> list[Outcome]:
        """The unsafe effects that happened, and whose outcomes this fork has not had yet."""
        self._lent = {
            job: outcome for job, outcome in self._lent.items() if job.source != "fork" or job.phase != "ended"
        }
        return [*self._lent.values(), *(one.outcome for one in self._owed.values())]

    def holds_back(self) -> bool:
        return bool(self._owed or self.unaccounted())

    def borrow(self, job: Job, fiber: Fiber) -> Recorded | WhatIf | None:
        """What happened is reused whatever is upstream, and so are the answers that led to it."""
        address = without_attempts(job.address)
        if self._owed and address not in self.replies:
            for at in (address, *self._owed):
                if at in self._owed and job.repeats(self._owed[at].outcome):
                    self.successes.pop(at, None)
                    self._lent[job] = self._owed[at].outcome
                    return self._owed.pop(at)
            answer = self.successes.get(address) if isinstance(job.request, AskHuman) else None
            last = max(one.position for one in self._owed.values())
            if answer and answer.position < last and job.repeats(answer.outcome):
                return self.successes.pop(address)
        return super().borrow(job, fiber)

    def check_end(self, root: Fiber, ended: Callable[[], Ended]) -> None:
        if not self.holds_back():
            return
        end, error = ended(), root.scheduler.fatal or root.scheduler.stopped or root.error
        if end.status == "cancelled" and error is not None:
            raise error
        first = self.unaccounted()[0]
        why = f"would stop to ask about {end.pending[0].id!r} before it" if end.pending else "does not make it"
        why = f"fails before it, with {type(error).__name__}: {text_of(error)}" if end.error and error else why
        refusal = divergence(
            first.address, f"the unsafe effect {first.kind} has happened, and the fork {why}. {_LEAVE_IT}"
        )
        raise refusal from (error if end.error else None)
