"""Resume: finished nodes are taken as recorded, unfinished ones step through their outcomes, and the rest goes live.

What ended the run is withheld: the cancellation, or the effect whose failure rose to the top. So the cancellations that
followed from it find nobody being cancelled, and are withheld in turn. All that is withheld is listed as void.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from flowcore.core.addresses import enclosing
from flowcore.core.builtins import Checkpoint, Emit, Timeout
from flowcore.core.errors import Divergence, divergence, text_of
from flowcore.core.history.layout import Layout
from flowcore.core.history.recall import BOTH_WAYS, TO_SUPERSEDE, Recall
from flowcore.core.history.recorded import shape_of
from flowcore.core.history.restating import restated_state, restated_visit, with_old_meaning
from flowcore.core.machine import (
    EXPIRED,
    Decision,
    Entry,
    Fiber,
    Job,
    Open,
    Opened,
    Outcome,
    Recorded,
    Resumed,
    Visit,
    VisitDraft,
    addresses_in,
    give_answers,
)
from flowcore.core.values import StateType, explain, is_former_self, same_data

OF_NO_CONSEQUENCE = (Emit.request_tag, Checkpoint.request_tag, Timeout.request_tag)


class Resume(Recall):
    """It is also the draft of the `Resumed` entry that begins its log.

    `answers` are by the id of what is pending, and `now` says which timeouts of questions have run out. A waiting
    question that has no answer goes to a handler, if `find` now gives one. `shape` is that of the flow as it is now.
    """

    is_live = False

    def __init__(
        self,
        entries: Sequence[Entry],
        answers: Mapping[str, Any],
        now: float,
        find: Callable[[type], Any],
        shape: Any = None,
        coming: Resumed | None = None,
    ) -> None:
        super().__init__(entries, coming)
        self.earlier, self._now, self._find, self.settled = entries, now, find, len(entries)
        self._upgrade = coming.upgrade if coming else None
        self._answers = {self._id_now(name): answer for name, answer in answers.items()}
        self._shape = None if shape == (was := shape_of(entries)) else shape
        self._layouts = (Layout(was), Layout(shape)) if self._shape and not coming else None
        self._restated: dict[str, Visit] = {}
        self._aftermath = len(entries)  # From here on, entries may have followed from what is withheld.
        self._in_doubt: set[str] = set()  # These effects' failures were withheld, but they may have run.
        self._timers: list[Job] = []
        self._failure = self.ended.error if self.ended else None

    def _id_now(self, name: str) -> str:
        """Whoever answers a run that is being upgraded knows its questions by the ids that they had."""
        moved = self._upgrade.moved if self._upgrade else {}
        address, mark, start = str(name).rpartition("~")
        return moved.get(name) or (moved[address] + mark + start if address in moved else name)

    def begin(self, root: Fiber) -> None:
        scheduler, failure = root.scheduler, self._failure
        self._limits, self._waits_for_doubt = scheduler.limits, scheduler.rules.waits_for_doubt
        scheduler.log.append(self)
        for entry in self.entries:
            if isinstance(entry, Outcome):
                scheduler.charge([scheduler.spent], entry)
        for position, _ in self.stops:
            self._drop(position)
        for address in (failure.effect, *self.ended.also_failed) if self.ended and failure else ():
            if address in self.outcomes and not self._was_dealt_with(address):
                self._withhold(address)
        self._restate_scope("", root.schema, self.started.input, self.started.reducers, root.state)
        super().begin(root)

    def entry(self) -> Resumed:
        void = tuple(sorted(self.withheld))
        return Resumed(self._now, void, self._limits, self._shape, self._upgrade, self._restated or None)

    def _restate(self, address: str, now: Visit | None) -> None:
        if now is not None:
            self._restated[address] = now

    def _restate_scope(self, at: str, schema: StateType, stored: Mapping[str, Any], reducers: Any, state: Any) -> None:
        """The run, or the subflow whose input is `at`, has been read as `state`."""

        def input_of(address: str) -> str:
            inputs = (f"{outer}/input:" for outer in reversed([*enclosing(address)]))
            return next((found for found in inputs if found in self.visits), "")

        def visits() -> list[Visit]:
            return [one for _, one in self.visits.values() if one.kind != "input" and input_of(one.address) == at]

        self._restate(at, restated_state(schema, stored, reducers, state))
        for visit in with_old_meaning(schema, stored, reducers, visits):
            self.visits[visit.address] = (self.visits[visit.address][0], visit)
            self.removed.past |= {visit.address: visit} if visit.address in self.removed.past else {}
            self._restate(visit.address, Visit("", "", writes=visit.writes))

    # Effects.

    def look_up(self, job: Job) -> Recorded | Open | None:
        if found := self.outcomes.get(job.address):
            position, outcome = found
            if position > self._aftermath and outcome.safe and not job.repeats(outcome):
                self._drop(position)  # It was a clean-up's, and the node has another request for this address now.
                return None
            # A cancellation may turn out not to count, and then neither does its request.
            if not _is_cancellation(outcome):
                self.check(job, outcome)
            return Recorded(position, outcome)
        if not self.opened.get(job.address) or job.kind.cls is Timeout:
            # The doubt may be an earlier attempt's, which has no start at this address.
            return Open("started", started=self._now, times_started=1) if job.address in self._in_doubt else None
        self.meet(job.address)
        verdict = self.still_open(job)
        is_answered = job.address in self._answers or getattr(job.request, "key", None) in self._answers
        return None if verdict.why == "question" and self._find(job.kind.cls) and not is_answered else verdict

    def take(self, job: Job, outcome: Outcome, cancelling: bool) -> Outcome | None:
        if _is_cancellation(outcome):
            if not cancelling or self._was_never_answered(outcome):
                self._withhold(job.address)
                return None
            self.check(job, outcome)
        self.meet(job.address)
        return outcome

    def check(self, job: Job, entry: Outcome | Opened, advice: str = "") -> None:
        super().check(job, entry, f" {TO_SUPERSEDE}")

    def wants_checkpoint(self, address: str, due: bool) -> bool:
        return due or address in self.outcomes

    def deadline(self, timer: Job) -> Opened | None:
        if found := self.opened.get(timer.address):
            self.met.update(position for position, _ in found)
            self._timers.append(timer)
        return super().deadline(timer)

    def _may_have_run(self, outcome: Outcome) -> bool:
        error = outcome.error
        if error is None or outcome.safe or error.may_have_run:
            return error is not None and error.may_have_run
        # Edition 1 did not mark a handler's exceptions, but it began their messages with the name of the class.
        return self._waits_for_doubt and self.started.edition < 2 and error.message.partition(": ")[0] == error.kind

    def _was_never_answered(self, outcome: Outcome) -> bool:
        """Whether it was in doubt and waiting for a person when the whole run was stopped."""
        position, _ = self.outcomes[outcome.address]
        was_parked = outcome.source == "machine" and self._may_have_run(outcome)
        return self._waits_for_doubt and was_parked and position > self._aftermath

    def _was_dealt_with(self, address: str) -> bool:
        """Whether its node caught this failure, did something unsafe, and then raised an error of its own."""
        failure, (position, _) = self._failure, self.outcomes[address]
        if failure is None or failure.type == "EffectError" or address != failure.effect:
            return False
        later = (outcome for at, outcome in self.outcomes.values() if at > position and not outcome.safe)
        return any(outcome.address.startswith(f"{failure.node}/") for outcome in later)

    def _withhold(self, address: str) -> None:
        """Take back an outcome. If the effect may have run, its start stands, so that it is in doubt."""
        position, outcome = self.outcomes[address]
        self._drop(position)
        if self._may_have_run(outcome):
            self._in_doubt.add(address)
        elif outcome.source != "machine" or not outcome.cancelled:  # It was seen to fail, or its time ran out.
            for at, entry in self.opened.get(address, [])[::-1]:
                if entry.why not in ("started", "deadline"):
                    break
                self._drop(at, has_aftermath=False)

    def _drop(self, position: int, has_aftermath: bool = True) -> None:
        self.withheld.add(position)
        self.met.add(position)
        entry = self.entries[position]
        if isinstance(entry, Outcome | Visit | Decision):
            self.table_of(entry).pop(entry.address, None)
        elif isinstance(entry, Opened):
            self.opened[entry.address].remove((position, entry))
        if has_aftermath:
            self._aftermath = min(self._aftermath, position)

    # Visits and decisions.

    def decide(self, fiber: Fiber, address: str, ask: Callable[[], Any] | None) -> Any:
        """A recorded route stands, unless its router has other ways to go now and would take one of them."""
        recorded = super().decide(fiber, address, ask)
        was, now = (layout.decider(address) for layout in self._layouts) if self._layouts else (None, None)
        if recorded is None or ask is None or was is None or now is None or was.targets == now.targets:
            return recorded
        chosen = ask() if now.targets - was.targets else [to for to in recorded if to in now.targets or not now.source]
        keeps_to_old_ways = now.targets.isdisjoint({*chosen, *recorded} - was.targets) and {*recorded} <= now.targets
        if chosen == recorded or keeps_to_old_ways:
            return recorded
        position, _ = self.decisions.get(address, (0, None))
        if position < max(at for at, _ in self.addressed()) or position < self.upgraded_at:
            how = f"the run went on to {_listed(recorded)}, and the code no longer goes straight there. {BOTH_WAYS}"
            raise fiber.scheduler.abort(divergence(address, how))
        self._drop(position, has_aftermath=False)  # Nothing came of it yet.
        return None

    def input(self, fiber: Fiber, address: str, schema: StateType, state: Any) -> Any:
        state = super().input(fiber, address, schema, state)
        if address in self.visits:
            _, visit = self.visits[address]
            stored = {write.field: write.value for write in visit.writes}
            try:
                self._restate_scope(address, schema, stored, visit.reducers or {}, state)
            except Divergence as error:
                raise fiber.scheduler.abort(error) from None
        return state

    def is_new(self, draft: Any) -> bool:
        if isinstance(draft, VisitDraft) and draft.kind != "input" and draft.address in self.visits:
            _, visit = self.visits[draft.address]
            self._restate(draft.address, restated_visit(self.schema_at(draft.address), visit, draft))
        if self.is_of_other_code(draft):
            return False
        found = self.finished_at(draft.address)
        if found is None:
            return True
        position, was = found
        self.met.add(position)
        if isinstance(was, Visit) and set(was.after) != set(now := addresses_in(draft.after)):
            raise divergence(
                was.address,
                f"node {was.node!r} has finished, and it followed {_listed(was.after)}. It would now follow "
                f"{_listed(now)}, whose writes it never saw. {BOTH_WAYS}",
            )
        if isinstance(was, Decision) and was.kind in ("winner", "items"):
            value = draft.entry().value
            if was.kind == "winner" and position > self._aftermath and value != was.value:
                self._drop(position)
                return True
            if not (same_data(was.value, value, self.started.edition) or is_former_self(was.value, draft.value, value)):
                raise divergence(was.address, f"a decision ({was.kind}) differs.{explain(was.value, value)}")
        return False

    # Going live.

    def catch_up(self, root: Fiber) -> None:
        self.is_live, scheduler = True, root.scheduler
        for position, entry in sorted(found for found in self.addressed() if found[0] not in self.met):
            if not scheduler.halted:
                self._left_over(root, position, entry)
        if not scheduler.halted:
            give_answers(scheduler, self._answers, settled=self.outcomes)
            for timer in sorted(self._timers, key=lambda timer: timer.meter.due or 0):
                if timer.meter.due is not None and timer.meter.due <= self._now:
                    scheduler.schedule(EXPIRED, 0, partial(scheduler.expire, timer))

    def _left_over(self, root: Fiber, position: int, entry: Any) -> None:
        """Deal with an entry that the code did not come to."""
        is_effect = not isinstance(entry, Visit | Decision)
        was_skipped = self.was_passed_over(position, entry.address)
        if was_skipped and (not is_effect or entry.kind in OF_NO_CONSEQUENCE):
            return
        failure, outcome = self._failure, self.outcome_at(entry.address)
        in_failed_node = failure is not None and failure.node and entry.address.startswith(failure.node + "/")
        aftermath = position > self._aftermath or in_failed_node
        never_ran = outcome is not None and _is_cancellation(outcome) and not self._may_have_run(outcome)
        unsafe = is_effect and (not entry.safe if isinstance(entry, Outcome) else entry.why == "started")
        if isinstance(entry, Decision) or entry.kind in OF_NO_CONSEQUENCE or never_ran or (aftermath and not unsafe):
            self._drop(position, has_aftermath=False)
        elif root.scheduler.stopped is not None:  # A limit is lower than what the run has done already.
            root.scheduler.abort(root.scheduler.stopped)
        elif aftermath:
            raise divergence(
                entry.address,
                f"as the run ended, node {entry.node!r} went on to the unsafe effect {entry.kind}, which cannot be "
                "taken back. Fork the run instead: a fork asks before it does anything unsafe.",
            )
        else:
            what = f"a {entry.kind} request was made" if is_effect else f"node {entry.node!r} finished"
            error, ways = root.error, TO_SUPERSEDE if self._upgrade else BOTH_WAYS
            raised = f" It raised {type(error).__name__}: {text_of(error)}." if isinstance(error, Exception) else ""
            raise divergence(
                entry.address,
                f"{what} here, but the code does not come to that, or puts new work before it.{raised} {ways}",
            )


def _is_cancellation(outcome: Outcome) -> bool:
    return outcome.cancelled and outcome.error is not None


def _listed(addresses: Sequence[str]) -> str:
    return ", ".join(map(repr, addresses[:5])) + (", ..." if len(addresses) > 5 else "") or "the start"
