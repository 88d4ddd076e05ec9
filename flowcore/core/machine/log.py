"""A run's log. It is also the one source of the run's events."""

from collections.abc import Callable
from typing import Any

import attrs

from flowcore.core.builtins import Emit
from flowcore.core.machine.drafts import DecisionDraft, Draft, OpenedDraft, VisitDraft
from flowcore.core.machine.entries import Entry, Outcome
from flowcore.core.machine.events import (
    EffectFinished,
    EffectStarted,
    Emitted,
    Event,
    NodeFinished,
    ReasoningToken,
    Routed,
    Token,
    TokenReset,
)
from flowcore.core.machine.job import Job
from flowcore.core.machine.jobs import ENDED


class Log(list[Entry | Draft]):
    """Entries and their drafts, in the order in which things happened. `watch` is told of each."""

    __slots__ = ("dropped", "run_id", "watch")
    run_id: str
    watch: Callable[[Event], None] | None
    dropped: int  # So many entries are now only in a journal.

    @property
    def size(self) -> int:
        return self.dropped + len(self)

    def thin(self) -> None:
        """Drop all entries after the first, but for what tells of the run's usage and of its effects in doubt."""
        size = len(self)
        self[1:] = filter(None, map(_what_counts, self[1:]))
        self.dropped += size - len(self)

    def tell_of(self, draft: VisitDraft | DecisionDraft) -> None:
        """Give observers the events of a draft that has just been appended."""
        if isinstance(draft, DecisionDraft):
            if draft.kind == "route":
                self.tell(Routed, draft.address, draft.node, tuple(draft.value))
        elif draft.kind == "node":
            self.tell(NodeFinished, draft.address, draft.node, draft.patch)

    def add_outcome(self, job: Job, reply: Any, error: BaseException | None, was_started: bool = False) -> None:
        """Observers also get the job's start and its text, where they have not had those."""
        self.append(job)
        if self.watch is None:
            return
        where, request, meter = (job.address, job.node), job.request, job.meter
        if isinstance(request, Emit):
            self.tell(Emitted, *where, request.value)
        if job.kind.quiet:
            return
        if not was_started:
            self.tell(EffectStarted, *where, request)
        if not job.cancelled:
            text = "" if error else request.reply_text(reply)
            if error or (text and not text.startswith(job.streamed)):
                self.stream(job, None)
            self.stream(job, text[len(job.streamed) :])
        reused = job.source in ("retry", "fork", "what_if")
        self.tell(EffectFinished, *where, request, reply, error, meter.usage, meter.model, meter.seconds, reused)

    def stream(self, job: Job, text: str | None, reasoning: bool = False) -> None:
        """Pass on the next piece of a reply or of its reasoning, or with None take back all so far."""
        if text:
            job.pieces = job.pieces or []
            job.pieces.append("" if reasoning else text)
            self.tell(ReasoningToken if reasoning else Token, job.address, job.node, text)
        elif text is None and job.pieces:
            job.pieces = None
            self.tell(TokenReset, job.address, job.node)

    def tell(self, event: Callable[..., Event], *fields: Any) -> None:
        """Give observers an event. Those that leave no entry, such as tokens and a retry's wait, come only so."""
        if self.watch is not None:
            self.watch(event(self.run_id, *fields))


def _what_counts(item: Entry | Draft) -> Entry | Draft | None:
    if isinstance(item, Job) and (item.usage.total_tokens or item.cost or (item.failure and item.failure.in_doubt)):
        return attrs.evolve(item.entry(), request={}, reply=None)
    is_open = isinstance(item, OpenedDraft) and item.job.phase is not ENDED
    return item if is_open or isinstance(item, Outcome) else None
