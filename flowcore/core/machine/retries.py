"""What a later attempt must not do differently: all that cannot be done twice, and all that led to it."""

from collections.abc import Iterator

from flowcore.core.addresses import without_attempts
from flowcore.core.builtins import AskHuman
from flowcore.core.errors import EffectError, FlowError
from flowcore.core.machine.entries import Failure, Outcome
from flowcore.core.machine.fiber import Cause, Fiber
from flowcore.core.machine.job import Job
from flowcore.core.machine.past import Recorded
from flowcore.core.values import explain


def causes_since(mark: Cause | None, *ends: Cause | None) -> list[Cause]:
    """The outcomes and undos that led from `mark` to `ends`, oldest first."""
    seen, found, todo = {mark, None}, [], list(ends)
    while todo:
        if (cause := todo.pop()) is not None and cause not in seen:
            seen.add(cause)
            todo += cause.earlier
            found.append(cause)
    return sorted((cause for cause in found if cause.what is not None), key=lambda cause: cause.order)


def outcomes_since(mark: Cause | None, *ends: Cause | None) -> Iterator[Cause]:
    return (cause for cause in causes_since(mark, *ends) if isinstance(cause.what, Job | Outcome))


def failure_of(made: Job | Outcome) -> Failure | None:
    return made.failure if isinstance(made, Job) else made.error


class KeptOutcomes:
    """The outcomes that all of a run's retries have kept."""

    def __init__(self) -> None:
        self.by_address: dict[str, Recorded] = {}  # Each is under the address that is to reuse it.
        # These are reused by every later attempt, of any retry, since repeating them could charge twice.
        self.once_only: dict[str, Recorded] = {}

    def look_up(self, job: Job) -> Recorded | None:
        kept = self.by_address.get(job.address) or self.once_only.get(without_attempts(job.address))
        if kept is None or job.repeats(kept.outcome):
            return kept
        if job.safe or kept.outcome.safe:
            return None
        raise FlowError(
            f"node {job.node!r} made another {job.kind.tag} request than on its last attempt, and making both is "
            "unsafe. Take ids, time and chance from RunInfo, Now and Random."
            + explain(kept.outcome.request, job.request_data)
        )


class Attempts:
    """What one retry carries from each attempt to the next. `here` is the prefix of an attempt's addresses."""

    def __init__(self, fiber: Fiber) -> None:
        self._fiber, self._all = fiber, fiber.scheduler.kept
        self._kept: dict[str, Recorded] = {}  # Each is under its address without the prefix.

    def after_failure(self, mark: Cause | None, here: str, error: EffectError) -> list[str] | None:
        """Keep what the attempt that began at `mark` must, and give the addresses; or None if it must be the last."""
        made = list(outcomes_since(mark, self._fiber.causes))
        # A clean-up may have taken back what another attempt would build on, as a refund does a charge.
        if any(cause.what.clean_up for cause in made) and not self._fiber.in_clean_up():
            return None
        needed = list(outcomes_since(mark, *(cause for cause in made if _is_once_only(cause.what))))
        self.keep(needed, here)
        # An error that led to something unsafe would itself be reused.
        return None if error.address[len(here) :] in self._kept else [cause.what.address for cause in needed]

    def keep(self, causes: list[Cause], here: str) -> None:
        for cause in causes:
            outcome = cause.what.entry() if isinstance(cause.what, Job) else cause.what
            kept = self._kept[outcome.address[len(here) :]] = Recorded(cause.order, outcome, "retry")
            if _is_once_only(outcome):
                self._all.once_only[without_attempts(outcome.address)] = kept

    def hand_to(self, following: str) -> None:
        self._all.by_address.update({following + rest: kept for rest, kept in self._kept.items()})


def _is_once_only(made: Job | Outcome) -> bool:
    failure, tag = failure_of(made), made.kind.tag if isinstance(made, Job) else made.kind
    return failure.may_have_run if failure else not made.safe or tag == AskHuman.request_tag
