"""Resume: finished nodes are taken as recorded, unfinished ones step through their outcomes, and the rest goes live.

What ended the run is withheld: the cancellation, or the effect whose failure rose to the top. So the cancellations that
followed from it find nobody being cancelled, and are dropped in turn. All that is dropped is listed in `void`.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from flowcore.core.addresses import enclosing
from flowcore.core.builtins import AskHuman, Breath, Emit, RunAgain, Timeout
from flowcore.core.entries import Decision, Entry, Opened, Outcome, Resumed, Visit
from flowcore.core.errors import AnswerError, CodecError, FlowError, Halt, PatchError, did_you_mean, text_of
from flowcore.core.fiber import WAIT, Fiber, Steps
from flowcore.core.job import Job, Opening, Phase
from flowcore.core.machine import OWN, RECORDED, Machine
from flowcore.core.past import Past
from flowcore.core.values import StateType, explain, same_data
from flowcore.core.visit import Site

_OF_NO_CONSEQUENCE = (Emit.request_tag, Breath.request_tag, Timeout.request_tag)


class Resume(Past):
    """`answers` are by the id of what is pending, and `now` says which timeouts of questions have run out."""

    over = False

    def __init__(
        self, entries: Sequence[Entry], answers: Mapping[str, Any], now: float, keeps_doubt: bool = True
    ) -> None:
        super().__init__(entries)
        self.answers, self.now, self.keeps_doubt = answers, now, keeps_doubt
        self.void: list[int] = []
        self.met: set[int] = set()
        self.cut = len(entries)  # from here on, entries may be the aftermath of what is withheld
        self.excused: list[tuple[str, int]] = []  # visits under a prefix and before a position that were passed over
        self.doubted: set[str] = set()
        self.timers: list[Job] = []
        self.under: dict[str, list[int]] = {}
        for position, _ in self.stops:
            self._drop(position)
        self.failed = self.ended.error if self.ended else None
        for address in (self.failed.effect, *self.ended.also_failed) if self.ended and self.failed else ():
            if address in self.outcomes and not self._was_dealt_with(address):
                self._withhold(address)
        for position, entry in self._all():
            for address in enclosing(entry.address):
                if address in self.visits:
                    self.under.setdefault(address, []).append(position)

    def attach(self, machine: Machine) -> None:
        super().attach(machine)
        machine.guarded, machine.keeps_doubt = self.started.guarded, self.keeps_doubt
        machine.tokens = sum(entry.usage.total_tokens for entry in self.entries if isinstance(entry, Outcome))

    def resumed(self) -> Resumed:
        """The entry that goes before this resume's own, once it has caught up."""
        return Resumed(self.now, tuple(sorted(self.void)), self.machine.limits)

    # Effects.

    def knows(self, job: Job) -> bool:
        if found := self.outcomes.get(job.address):
            # A cancellation may turn out not to count, and then neither does its request.
            if not (found[1].cancelled and found[1].error) and not self.check(job, found[1]):
                raise Halt
            self.expect(job, *found)
            return True
        known = self._still_open(job)
        if self.machine.halted:
            raise Halt
        return known

    def _still_open(self, job: Job) -> bool:
        opened = self.opened.get(job.address)
        if not opened and job.address in self.doubted:  # the doubt is an earlier attempt's
            job.time = self.now
            self.machine.log.append(Opening(job, "started"))
            self.machine.park(job, "in_doubt", news=False)
            return True
        if not opened or job.kind.cls is Timeout:
            return False
        self.met.update(position for position, _ in opened)
        if not self.check(job, opened[-1][1]):
            return True
        if opened[-1][1].why == "question" and self.machine.find(job.kind.cls) and not self._answered(job):
            return False
        self.park(job, news=False)
        return True

    def give(self, job: Job, outcome: Outcome) -> None:
        if job.phase is Phase.OVER:
            return
        if not (outcome.cancelled and outcome.error):
            super().give(job, outcome)
        elif not job.fiber.cancelling or self._was_never_answered(outcome):
            self._withhold(job.address)
            job.phase = Phase.NEW
            if not self._still_open(job):
                self.machine.go_live(job)
        elif self.check(job, outcome):
            super().give(job, outcome)

    def _was_never_answered(self, outcome: Outcome) -> bool:
        """Whether it was in doubt and waiting for a person when the whole run was stopped."""
        parked = outcome.source == "machine" and self._may_have_run(outcome)
        return self.keeps_doubt and parked and self.outcomes[outcome.address][0] > self.cut

    def _may_have_run(self, outcome: Outcome) -> bool:
        error = outcome.error
        if error is None or outcome.safe or error.may_have_run:
            return error is not None and error.may_have_run
        # Edition 1 did not mark a handler's exceptions, but it began their messages with the name of the class.
        return self.keeps_doubt and self.started.edition < 2 and error.message.partition(": ")[0] == error.kind

    def delivered(self, job: Job, reply: Any, outcome: Outcome) -> None:
        self._meet(job.address)
        super().delivered(job, reply, outcome)

    def breathes(self, address: str, due: bool) -> bool:
        return due or address in self.outcomes

    def restore(self, timer: Job) -> bool:
        if not self.opened.get(timer.address):
            return False
        position, deadline = self.opened[timer.address][-1]
        timer.due = deadline.time
        self.met.add(position)
        self.timers.append(timer)
        return True

    def _meet(self, address: str) -> None:
        self.met.add(self.outcomes[address][0])
        self.met.update(position for position, _ in self.opened.get(address, ()))

    def _was_dealt_with(self, address: str) -> bool:
        """Whether its node caught this failure, did something unsafe, and then raised an error of its own."""
        failed, position = self.failed, self.outcomes[address][0]
        if failed is None or failed.type == "EffectError" or address != failed.effect:
            return False
        later = (outcome for at, outcome in self.outcomes.values() if at > position and not outcome.safe)
        return any(outcome.address.startswith(f"{failed.node}/") for outcome in later)

    def _withhold(self, address: str) -> None:
        position, outcome = self.outcomes[address]
        self._drop(position)
        opened = self.opened.get(address, [])
        if self._may_have_run(outcome):
            self.doubted.add(address)
        elif outcome.source != "machine" or not outcome.cancelled:  # it was seen to fail, or its time ran out
            while opened and opened[-1][1].why in ("started", "deadline"):
                self._drop(opened[-1][0], cut=False)

    def _drop(self, position: int, cut: bool = True) -> None:
        self.void.append(position)
        self.met.add(position)
        entry = self.entries[position]
        if isinstance(entry, Outcome | Visit | Decision):
            self.table_of(entry).pop(entry.address, None)
        elif isinstance(entry, Opened):
            self.opened[entry.address].remove((position, entry))
        self.cut = min(self.cut, position) if cut else self.cut

    # Visits and decisions.

    def holds(self, address: str) -> bool:
        return address in self.visits or address in self.outcomes

    def decision(self, address: str) -> Any:
        if address not in self.decisions:
            return None
        self.met.add(self.decisions[address][0])
        return self.decisions[address][1].value

    def input(self, address: str, schema: StateType, state: Any) -> Any:
        if address not in self.visits:
            return state
        try:
            return schema.decode({write.field: write.value for write in self.visits[address][1].writes})
        except CodecError as error:
            raise self.diverge(address, f"the subflow's recorded input cannot be read: {error}.") from None

    def enter(self, fiber: Fiber, site: Site, address: str) -> Steps[None] | None:
        super().enter(fiber, site, address)
        return self._recall(fiber, site, *self.visits[address]) if address in self.visits else None

    def _recall(self, fiber: Fiber, site: Site, position: int, entry: Visit) -> Steps[None]:
        inside = [at for at in sorted(self.under.get(entry.address, ())) if at not in self.met]
        self.met.update(inside)
        made = [self.entries[at] for at in inside]
        if any(isinstance(inner, Visit) and inner.kind == "patch" for inner in made):
            self.fork_patch = None
        yield from self._pass(fiber, position, [one for one in made if isinstance(one, Outcome) or _is_undo(one)])
        try:
            self.write_again(fiber, site, entry)
        except (PatchError, FlowError) as error:
            raise self.diverge(entry.address, f"its recorded patch no longer fits. {error}") from None
        yield from self.machine.breathe(fiber, entry.address, site.name, wanted=False) or ()

    def skip(self, fiber: Fiber, prefix: str, undo: str) -> Steps[None] | None:
        if undo not in self.decisions:
            return None
        position, value = self.decisions[undo][0], self.decision(undo)
        self.excused.append((prefix, position))
        made = sorted(self.outcomes[address] for address in value["effects"] if address in self.outcomes)
        for _, outcome in made:
            self._meet(outcome.address)
        return self._pass(fiber, position, [*(outcome for _, outcome in made), self.decisions[undo][1]])

    def _pass(self, fiber: Fiber, position: int, made: list[Any]) -> Steps[None]:
        """Have `fiber` wait until the place in the recording where the work that `made` these outcomes was over."""
        made = [outcome for outcome in made if outcome.kind != Emit.request_tag or outcome.source != "machine"]
        if not all(map(_is_undo, made)):
            self.machine.plan(RECORDED, position, partial(self.machine.ready.append, (fiber, None, None)))
            yield WAIT
        for outcome in made:
            self.machine.recall(fiber, outcome)

    def is_news(self, draft: Any) -> bool:
        found = self.visits.get(draft.address) or self.decisions.get(draft.address) or self.outcomes.get(draft.address)
        if found is None:
            return True
        position, was = found
        self.met.add(position)
        if isinstance(was, Visit):
            now = (draft.after,) if isinstance(draft.after, str) else draft.after
            if set(was.after) != set(now):
                raise self.diverge(
                    was.address,
                    f"node {was.node!r} has finished, and it followed {_listed(was.after)}. It would now follow "
                    f"{_listed(now)}, whose writes it never saw. Put the flow back as it was, or fork the run.",
                )
        elif isinstance(was, Decision) and was.kind in ("winner", "items"):
            value = draft.entry().value
            if was.kind == "winner" and position > self.cut and value != was.value:
                self._drop(position)
                return True
            if not same_data(was.value, value, self.started.edition):
                raise self.diverge(was.address, f"a decision ({was.kind}) differs.{explain(was.value, value)}")
        return False

    # Going live.

    def catch_up(self) -> bool:
        if self.over:
            return False
        self.over = True
        for position, entry in sorted(found for found in self._all() if found[0] not in self.met):
            if not self.machine.halted and position not in self.met:
                self._left_over(position, entry)
        if not self.machine.halted:
            try:
                answers = self.checked_answers()
            except AnswerError as error:
                self.machine.abort(error)
                return True
            for timer in sorted(self.timers, key=lambda timer: timer.due or 0):
                if timer.due is not None and timer.due <= self.now:
                    self.machine.plan(OWN, 1, partial(self._expire, timer))
            for job, value in answers:
                self.machine.plan(OWN, 2, partial(self._answer, job, value))
        return True

    def _all(self) -> list[tuple[int, Any]]:
        opened = [found for several in self.opened.values() for found in several]
        return [*self.outcomes.values(), *self.visits.values(), *self.decisions.values(), *opened]

    def _left_over(self, position: int, entry: Any) -> None:
        """Deal with an entry that the code did not come to."""
        if any(position < end and entry.address.startswith(prefix) for prefix, end in self.excused) and (
            isinstance(entry, Visit | Decision) or entry.kind in _OF_NO_CONSEQUENCE
        ):
            return
        failed = self.failed is not None and self.failed.node and entry.address.startswith(self.failed.node + "/")
        aftermath = position > self.cut or failed
        _, outcome = self.outcomes.get(entry.address, (0, None))
        never_ran = outcome is not None and outcome.cancelled and outcome.error and not self._may_have_run(outcome)
        unsafe = not (isinstance(entry, Visit | Decision) or never_ran) and (
            not entry.safe if isinstance(entry, Outcome) else entry.why == "started"
        )
        if isinstance(entry, Decision) or entry.kind in _OF_NO_CONSEQUENCE or never_ran or (aftermath and not unsafe):
            self._drop(position, cut=False)
        elif self.machine.stopped is not None:  # a limit is lower than what the run has done already
            self.machine.abort(self.machine.stopped)
        elif aftermath:
            self.diverge(
                entry.address,
                f"as the run ended, node {entry.node!r} went on to the unsafe effect {entry.kind}, which cannot be "
                "taken back. Fork the run instead: a fork asks before it does anything unsafe.",
            )
        else:
            what = f"node {entry.node!r} finished" if isinstance(entry, Visit) else f"a {entry.kind} request was made"
            error = self.machine.root.error
            raised = f" It raised {type(error).__name__}: {text_of(error)}." if isinstance(error, Exception) else ""
            self.diverge(
                entry.address,
                f"{what} here, but the code does not come to that, or puts new work before it.{raised} "
                "Put the flow back as it was, or fork the run.",
            )

    def _answered(self, job: Job) -> bool:
        return job.address in self.answers or getattr(job.request, "key", None) in self.answers

    def checked_answers(self) -> list[tuple[Job, Any]]:
        parked, checked = self.machine.parked, {}
        keyed: dict[str | None, list[Job]] = {}
        for waiting in parked.values():
            if isinstance(waiting.request, AskHuman):
                keyed.setdefault(waiting.request.key, []).append(waiting)
        for name, value in self.answers.items():
            job = parked.get(name) or (keyed[name][0] if len(keyed.get(name, ())) == 1 else None)
            if job is None:
                why = "has been answered already" if name in self.outcomes else "is not the id of anything pending"
                raise AnswerError(f"{name!r} {why}. {did_you_mean(str(name), parked)} Nothing was changed.")
            if job in checked:
                raise AnswerError(f"{job.waits_as.id!r} was answered both by its id and by its key. Give one answer.")
            again = isinstance(value, RunAgain) or value is RunAgain
            if again and job.waits_as.kind == "question":
                raise AnswerError(f"{name!r} is a question, so it takes an answer. RunAgain() is for unsafe effects.")
            checked[job] = RunAgain() if again else job.accept(value)
        return list(checked.items())

    def _expire(self, timer: Job) -> None:
        if timer.phase is Phase.NEW:
            timer.source = "machine"
            self.machine.settle(timer)

    def _answer(self, job: Job, value: Any) -> None:
        if job.phase is Phase.PARKED:  # else its time ran out first
            self.machine.answer(job, value)


def _is_undo(entry: Entry) -> bool:
    return isinstance(entry, Decision) and entry.kind == "undo"


def _listed(addresses: Sequence[str]) -> str:
    return ", ".join(map(repr, addresses[:5])) + (", ..." if len(addresses) > 5 else "") or "the start"
