"""Replay: all the code runs against the recorded outcomes, and must do just what it did."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

import attrs

from flowcore.core.builtins import Timeout
from flowcore.core.errors import CodecError, LimitExceeded, divergence, text_of
from flowcore.core.flow import writes_now
from flowcore.core.history.recall import Recall
from flowcore.core.machine import (
    RECORDED,
    Decision,
    DecisionDraft,
    Draft,
    Ended,
    Entry,
    Fiber,
    Job,
    Open,
    Outcome,
    Recorded,
    Send,
    Unanswered,
    Visit,
    VisitDraft,
    Write,
    writes_of,
)
from flowcore.core.values import Slot, StateType, explain, is_former_self, same_data, show

T = TypeVar("T")


class Replay(Recall):
    """Each entry leaves its table as the run makes it again. What is left at the end, the code no longer does."""

    is_live = False
    logs_again = True

    def __init__(self, entries: Sequence[Entry]) -> None:
        super().__init__(entries)
        if self.ended and (self.ended.cut_short or (self.ended.status == "cancelled" and not self.stops)):
            self.ended = None  # Ctrl-C caught the run in the middle of a step, so its recording just stops.
        self._unrecorded: list[Job] = []

    def begin(self, root: Fiber) -> None:
        super().begin(root)
        self._scheduler = scheduler = root.scheduler
        for position, stop in self.stops:
            scheduler.schedule(RECORDED, position, partial(scheduler.stop_now, stop.error.error()))

    def first_state(self, state: Any) -> Any:
        return state

    def look_up(self, job: Job) -> Recorded | Open | Unanswered:
        if found := self.outcomes.get(job.address):
            recorded = Recorded(*found)
            self.check(job, recorded.outcome)
            return recorded
        if job.kind.cls is Timeout:
            return Unanswered()
        if job.address in self.opened:
            verdict = self.still_open(job)
            del self.opened[job.address]
            return Unanswered(verdict) if self.ended is None and verdict.why == "started" else verdict
        if self.ended is not None and not isinstance(self._scheduler.stopped, LimitExceeded):
            self._unrecorded.append(job)
            if not any(waiting.kind == "in_doubt" for waiting in self.ended.pending):
                self.catch_up(self._scheduler.root)
        return Unanswered()

    def take(self, job: Job, outcome: Outcome, cancelling: bool) -> Outcome:
        del self.outcomes[job.address]
        self.opened.pop(job.address, None)
        return outcome

    def wants_checkpoint(self, address: str, due: bool) -> bool:
        return address in self.outcomes

    def is_new(self, draft: Draft) -> bool:
        if self.is_of_other_code(draft):
            return False
        made = draft.entry()
        assert isinstance(made, Visit | Decision | Outcome)
        _, was = self.table_of(made).pop(made.address, (0, None))
        if was is None and self.ended is None:
            raise self._scheduler.abort(None)
        if was is None:
            raise divergence(made.address, f"the code has {_said(made)} that the recording does not.")
        self.compare(was, made, draft)
        return True

    def catch_up(self, root: Fiber) -> None:
        """A request may be missing from the recording only if it waited behind an effect that is in doubt."""
        jobs = root.scheduler.jobs
        is_held = jobs.behind_doubts()
        for job in self._unrecorded:
            if job not in jobs.fibers or not is_held(job):
                how = f"the recording has no such request: {job.kind.tag} {show(job.request_data)}"
                raise divergence(job.address, how)

    def check_end(self, root: Fiber, ended: Callable[[], Ended]) -> None:
        """Raise the `Divergence`, if there was one on the way or the run has ended differently."""
        error, fatal = root.error if isinstance(root.error, Exception) else None, root.scheduler.fatal
        try:
            if fatal is not None:
                raise fatal
            self._check_all_done(error)
            if self.ended is not None:
                self.compare_ends(root.schema, self.ended, ended())
        except BaseException as found:
            raise found from error

    def _check_all_done(self, error: Exception | None) -> None:
        left: list[tuple[int, Any]] = [*self.outcomes.values(), *self.visits.values(), *self.decisions.values()]
        left += [(position, entry) for *_, (position, entry) in self.opened.values() if entry.why != "deadline"]
        if self.upgraded_at:
            left = [(at, one) for at, one in left if at not in self.met and not self.was_passed_over(at, one.address)]
            left = [(at, one) for at, one in left if at > self.upgraded_at or one.kind != "join"]
        if left:
            _, entry = min(left)
            raised = "" if error is None else f" It raised {type(error).__name__}: {text_of(error)}"
            raise divergence(
                entry.address, f"the recording has {_said(entry)}, which the code no longer reaches.{raised}"
            )

    def compare_ends(self, schema: StateType, was: Ended, now: Ended) -> None:
        old, new = ({"status": end.status, "error": end.error and end.error.type} for end in (was, now))
        if old != new:
            raised = f" It raised {now.error.type}: {now.error.message}" if now.error else ""
            raise divergence(
                now.error.node if now.error else "", f"the run ends differently.{raised}{explain(old, new)}"
            )
        old = dict(_carried(schema.stored_now, was.state))
        new = {key: value for key, value in now.state.items() if key in old}
        if not same_data(old, new, self.started.edition):
            old = {key: _rewritten(schema.slots, key, value) for key, value in old.items()}
        if not same_data(old, new, self.started.edition):
            raise divergence("", f"the last state differs.{explain(old, new)}")

    def compare(self, was: Visit | Decision | Outcome, now: Visit | Decision | Outcome, draft: Draft) -> None:
        old, new = content_of(was), content_of(now)
        if not same_data(old, new, self.started.edition) and isinstance(was, Visit) and isinstance(draft, VisitDraft):
            old = content_of(_as_written_now(was, draft, self.schema_at(was.address)))
        if same_data(old, new, self.started.edition):
            return
        value = draft.value if isinstance(draft, DecisionDraft) else draft.request if isinstance(draft, Job) else None
        if not is_former_self(old, value, new):
            raise divergence(now.address, f"{_said(now)} differs.{explain(old, new)}")


def _carried(carry: Callable[[T], T], stored: T) -> T:
    """What is `stored`, by what its state class declares of former fields. If that fails, the difference is shown."""
    try:
        return carry(stored)
    except CodecError:
        return stored


def _rewritten(slots: Mapping[str, Slot], key: str, data: Any) -> Any:
    """Recorded data as it would be written today, when its classes may have gained fields with defaults."""
    try:
        return slots[key].write(slots[key].read(data))
    except (KeyError, CodecError):
        return data


def _as_written_now(was: Visit, draft: VisitDraft, schema: StateType) -> Visit:
    slots = draft.slots()

    def writes(recorded: Sequence[Write]) -> tuple[Write, ...]:
        carried = _carried(partial(writes_now, schema), recorded)
        return tuple(attrs.evolve(write, value=_rewritten(slots, write.field, write.value)) for write in carried)

    values = was.values and _carried(schema.stored_now, was.values)
    known = {write.field for write in writes(was.writes)}
    gained = writes_of(change for change in draft.changes if change.slot.key not in known and was.kind == "input")
    return attrs.evolve(
        was,
        writes=writes(was.writes) + gained,
        sends=tuple(Send(send.to, tuple(map(writes, send.copies))) for send in was.sends),
        values={key: _rewritten(slots, key, value) for key, value in values.items()} if values else None,
    )


def _said(entry: Any) -> str:
    if isinstance(entry, Visit):
        return f"a patch of node {entry.node!r}" if entry.kind == "node" else f"the {entry.kind} of {entry.node!r}"
    return f"a decision ({entry.kind})" if isinstance(entry, Decision) else f"a {entry.kind} request"


def content_of(entry: Visit | Decision | Outcome) -> Any:
    if isinstance(entry, Outcome):
        return entry.request
    if isinstance(entry, Decision):
        return entry.value["visits"] if entry.kind == "undo" else entry.value
    sends = {send.to: [by_field(copy) for copy in send.copies] for send in entry.sends}
    rest = {"goto": list(entry.goto), "sends": sends, "predecessors": list(entry.after), "reduced": entry.values}
    return {"patch": by_field(entry.writes), **rest}


def by_field(writes: Sequence[Write]) -> dict[str, Any]:
    """Writes to different fields commute."""
    found: dict[str, Any] = {}
    times: dict[str, int] = {}
    for write in writes:
        times[write.field] = nth = times.get(write.field, 0) + 1
        found[write.field + (f" (write {nth})" if nth > 1 else "") + (" (replaced)" * write.replace)] = write.value
    return found
