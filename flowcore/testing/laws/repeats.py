"""The law that an unsafe request which is in doubt is not sent again."""

from collections.abc import Iterator, Sequence

import attrs

from flowcore.core import AskHuman
from flowcore.core.machine import Job
from flowcore.effects import Chat, Extract
from flowcore.testing.generation.tape import Tape
from flowcore.testing.laws.reruns import Again
from flowcore.testing.laws.trial import Trial
from flowcore.testing.simulation.improviser import Improviser
from flowcore.testing.simulation.story import shown


def repeats_nothing_in_doubt(trial: Trial) -> None:
    """Two kinds of repeat may be meant, and get only a remark: a model's own choice, and that of a call which ended."""
    calls = trial.story.simulator.calls
    if not any(job.failure for job in calls):
        return
    for start, end in _repeats(calls):
        first, second = calls[start], calls[end]
        in_doubt = bool(first.failure and first.failure.in_doubt)
        failed = [job for job in calls[start:end] if job.failure]
        learned = [job for job in calls[start + 1 : end] if not job.failure and _is_news(job, calls[:start])]
        by_model = all(isinstance(job.request, Chat | Extract) for job in learned)
        key = "repeat", second.node, in_doubt
        if not failed or not by_model or (learned and not in_doubt) or _has_key(first):
            continue
        if (learned or not in_doubt) and key in trial.remarks:
            continue
        if _is_sent_anyway(trial, calls[: end + 1], failed):
            continue
        who, what = trial.named(second.node), shown(first.request)
        if learned:
            trial.remarks[key] = f"A model can have {who} repeat {what} when it is in doubt, and nobody is asked."
        elif not in_doubt:
            trial.remarks[key] = f"After a later fault, {who} sends {what} again, though it had gone through."
        else:
            verdict = (
                f"{who} sent {what} again while the first was in doubt, so it may have happened twice: "
                f"at {first.address!r} and at {second.address!r}. "
                "Use retry(...), which repeats nothing that is in doubt, or look at error.in_doubt. "
                "If a repeat does no harm, declare the request safe_to_repeat."
            )
            raise trial.broken("in_doubt", verdict, None, first.address, second.address)


def _repeats(calls: Sequence[Job]) -> Iterator[tuple[int, int]]:
    """The places of each unsafe request that may have taken effect, and of the next one that is the same."""
    latest: dict[str, int] = {}
    for place, job in enumerate(calls):
        if not job.request.is_safe() and not isinstance(job.request, AskHuman):
            if (same := repr(job.request)) in latest:
                yield latest.pop(same), place
            if job.failure is None or job.failure.in_doubt:
                latest[same] = place


def _is_news(job: Job, earlier: Sequence[Job]) -> bool:
    """Whether the flow may have learned from `job` that a repeat is right: from a person, or by looking it up."""
    return not isinstance(job.request, Chat | Extract) or all(job.request != old.request for old in earlier)


def _has_key(job: Job) -> bool:
    """A service does the work once for each idempotency key."""
    return "idempoten" in repr(job.request).lower()


def _is_sent_anyway(trial: Trial, calls: Sequence[Job], failed: Sequence[Job]) -> bool:
    """Whether the run makes the last of the `calls` as often without those faults, as for two items that are alike."""
    mended = {job.address for job in failed}
    outside = Improviser(attrs.evolve(trial.subject.setting, faults=False), Tape({}, None, trial.tape.samples))
    outside.said = {address: said for address, said in trial.outside.said.items() if address not in mended}
    story = trial.another(Again(outside, trial.run.recording, "same", in_time=True), trial.state)
    with_faults, without = ([job.request for job in jobs] for jobs in (calls, story.simulator.calls))
    return without.count(with_faults[-1]) >= with_faults.count(with_faults[-1])
