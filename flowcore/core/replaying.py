"""Replay: all the code runs against the recorded outcomes, and must do just what it did."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import attrs

from flowcore.core.builtins import Timeout
from flowcore.core.entries import Decision, Draft, Ended, Entry, Outcome, Send, Visit, Write
from flowcore.core.errors import CodecError, Halt, LimitExceeded, text_of
from flowcore.core.job import Job, Opening, Phase
from flowcore.core.machine import RECORDED, Machine
from flowcore.core.past import Past
from flowcore.core.values import Slot, explain, same_data, show
from flowcore.core.visit import Visited, writes_of


class Replay(Past):
    """Each entry leaves its table as the run makes it again. What is left at the end, the code no longer does."""

    over = False
    logs_again = True

    def __init__(self, entries: Sequence[Entry]) -> None:
        super().__init__(entries)
        if self.ended and (self.ended.cut_short or (self.ended.status == "cancelled" and not self.stops)):
            self.ended = None  # Ctrl-C caught it in the middle of a step, so it just stops
        self.unrecorded: list[Job] = []

    def attach(self, machine: Machine) -> None:
        super().attach(machine)
        for position, stop in self.stops:
            machine.plan(RECORDED, position, partial(machine.stop_now, stop.error.error()))

    def first_state(self, state: Any) -> Any:
        return state

    def check_end(self, now: Ended) -> None:
        """Raise the `Divergence`, if there was one on the way or the run has ended differently."""
        self._check_all_done()
        was, machine = self.ended, self.machine
        if was is not None and machine.fatal is None:
            old, new = ({"status": end.status, "error": end.error and end.error.type} for end in (was, now))
            if old != new:
                raised = f" It raised {now.error.type}: {now.error.message}" if now.error else ""
                self.diverge(
                    now.error.node if now.error else "", f"the run ends differently.{raised}{explain(old, new)}"
                )
            else:
                self.compare_states(was.state, {key: value for key, value in now.state.items() if key in was.state})
        if machine.fatal is not None:
            raise machine.fatal from machine.root.error if isinstance(machine.root.error, Exception) else None

    def compare_states(self, was: Any, now: Any) -> None:
        if not same_data(was, now, self.started.edition):
            was = {key: _rewritten(self.machine.root.schema.slots, key, value) for key, value in was.items()}
        if not same_data(was, now, self.started.edition):
            self.diverge("", f"the last state differs.{explain(was, now)}")

    def _check_all_done(self) -> None:
        left: list[tuple[int, Any]] = [*self.outcomes.values(), *self.visits.values(), *self.decisions.values()]
        left += [found[-1] for found in self.opened.values() if found[-1][1].why != "deadline"]
        if left and self.machine.fatal is None:
            _, entry = min(left, key=lambda found: found[0])
            error = self.machine.root.error
            raised = f" It raised {type(error).__name__}: {text_of(error)}" if isinstance(error, Exception) else ""
            self.diverge(entry.address, f"the recording has {_said(entry)}, which the code no longer reaches.{raised}")

    def knows(self, job: Job) -> bool:
        job.phase = Phase.KNOWN
        if found := self.outcomes.get(job.address):
            if self.check(job, found[1]):
                self.expect(job, *found)
        elif job.kind.cls is Timeout:
            pass
        elif job.address in self.opened:
            last = self.opened[job.address][-1][1]
            if last.why == "started":
                job.time = last.time
                self.machine.log.append(Opening(job, "started"))
            if self.check(job, last) and (self.ended or last.why != "started"):
                self.park(job, news=last.why != "started")
            del self.opened[job.address]
        else:
            job.phase = Phase.NEW  # it waits for ever, unless it is cancelled
            if self.ended is not None and not isinstance(self.machine.stopped, LimitExceeded):
                self.unrecorded.append(job)
                if not any(waiting.kind == "in_doubt" for waiting in self.ended.pending):
                    self.catch_up()
        if self.machine.halted:
            raise Halt
        return True

    def catch_up(self) -> bool:
        """A request may be missing from the recording only if it waited behind an effect that is in doubt."""
        waits = self.machine.behind_doubts()
        for job in self.unrecorded:
            if job.phase is not Phase.NEW or not waits(job):
                self.diverge(job.address, f"the recording has no such request: {job.kind.tag} {show(job.request_data)}")
        return self.machine.halted

    def delivered(self, job: Job, reply: Any, outcome: Outcome) -> None:
        del self.outcomes[job.address]
        self.opened.pop(job.address, None)
        super().delivered(job, reply, outcome)

    def breathes(self, address: str, due: bool) -> bool:
        return address in self.outcomes

    def restore(self, timer: Job) -> bool:
        timer.due = self.opened[timer.address][-1][1].time if timer.address in self.opened else None
        return False

    def is_news(self, draft: Draft) -> bool:
        made = draft.entry()
        assert isinstance(made, Visit | Decision | Outcome)
        _, was = self.table_of(made).pop(made.address, (0, None))
        if was is None and self.ended is None:
            raise self.machine.abort(None)
        if was is None:
            raise self.diverge(made.address, f"the code has {_said(made)} that the recording does not.")
        self.compare(was, made, draft)
        return True

    def compare(self, was: Visit | Decision | Outcome, now: Visit | Decision | Outcome, draft: Draft) -> None:
        old, new = content_of(was), content_of(now)
        if not same_data(old, new, self.started.edition) and isinstance(was, Visit) and isinstance(draft, Visited):
            old = content_of(_as_written_now(was, draft))
        if not same_data(old, new, self.started.edition):
            raise self.diverge(now.address, f"{_said(now)} differs.{explain(old, new)}")


def _rewritten(slots: Mapping[str, Slot], key: str, data: Any) -> Any:
    """Recorded data as it would be written today, when its classes may have gained fields with defaults."""
    try:
        return slots[key].write(slots[key].read(data))
    except (KeyError, CodecError):
        return data


def _as_written_now(was: Visit, draft: Visited) -> Visit:
    slots = draft.slots()

    def writes(recorded: Sequence[Write]) -> tuple[Write, ...]:
        return tuple(attrs.evolve(write, value=_rewritten(slots, write.field, write.value)) for write in recorded)

    known = {write.field for write in was.writes}
    gained = writes_of(change for change in draft.changes if change.slot.key not in known and was.kind == "input")
    return attrs.evolve(
        was,
        writes=writes(was.writes) + gained,
        sends=tuple(Send(send.to, tuple(map(writes, send.copies))) for send in was.sends),
        values=was.values and {key: _rewritten(slots, key, value) for key, value in was.values.items()},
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
