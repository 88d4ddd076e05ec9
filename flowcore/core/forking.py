"""Fork: a new run that borrows an earlier one's successful outcomes, wherever address and request still match."""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

from flowcore.core.addresses import enclosing, visit_of, without_attempts
from flowcore.core.builtins import AskHuman, Breath, Emit, Timeout
from flowcore.core.entries import Entry, ForkPatch, Outcome, Write
from flowcore.core.errors import AnswerError, EffectError, FlowError, did_you_mean
from flowcore.core.fiber import Fiber, Novelty
from flowcore.core.job import Job, Phase
from flowcore.core.machine import REUSED
from flowcore.core.past import Past, is_at


class Fork(Past):
    """`at` is the name or address from which all goes live. `replies` are by address."""

    def __init__(
        self,
        entries: Sequence[Entry],
        *,
        at: str | None,
        replies: Mapping[str, Any],
        live: Collection[type],
    ) -> None:
        super().__init__(entries)
        self.at, self.live, self.fork_patch = at and without_attempts(at), tuple(live), None
        self.replies = {without_attempts(address): value for address, value in replies.items()}
        effects = {**dict.fromkeys(self.opened), **self.outcomes}
        self.positions = {without_attempts(address): found[0] if found else 0 for address, found in effects.items()}
        self.successes: dict[str, tuple[int, Outcome]] = {
            without_attempts(address): found for address, found in sorted(self.outcomes.items(), key=lambda o: o[1][0])
            if found[1].error is None
        }  # fmt: skip
        if odd := [address for address in self.replies if address not in self.positions]:
            raise AnswerError(f"The recording has no effect at {odd[0]!r}. {did_you_mean(odd[0], self.positions)}")
        for address in self._taken_back():
            del self.successes[address]

    def _taken_back(self) -> list[str]:
        """The unsafe effects of visits that met a failure and then made another, as a refund follows a charge."""
        troubled, suspect = set(), set()
        for address, (_, outcome) in sorted(self.outcomes.items(), key=lambda found: found[1][0]):
            if outcome.error and not outcome.cancelled and without_attempts(address) not in self.successes:
                troubled.add(visit_of(address))
            elif not (outcome.safe or outcome.error) and (outcome.clean_up or visit_of(address) in troubled):
                suspect.add(visit_of(address))
        return [at for at, (_, outcome) in self.successes.items() if not outcome.safe and visit_of(at) in suspect]

    def write_at_start(self, writes: tuple[Write, ...]) -> ForkPatch:
        assert self.at is not None
        if self.at in self.positions:
            raise FlowError(f"A patch is written before a node, and {self.at!r} is an effect. Give the node's address.")
        self.fork_patch = ForkPatch(self.at, self.at not in self.places, writes)
        return self.fork_patch

    @cached_property
    def places(self) -> set[str]:
        """The addresses that the recording came to."""
        found = {*self.positions, *map(without_attempts, self.visits)}
        failed = self.ended and self.ended.error and self.ended.error.node
        found |= {without_attempts(failed)} if failed else set()
        return found | {outer for address in found for outer in enclosing(address)}

    def reach(self, fiber: Fiber, address: str, name: str) -> None:
        if self._is_start(address, name):
            fiber.novelty = Novelty.LIVE
            super().reach(fiber, address, name)

    def _is_start(self, address: str, name: str = "") -> bool:
        return self.at is not None and is_at(self.at, self.at not in self.places, address, name)

    def was_handled(self, emit: Job) -> bool | None:
        return None

    def lends(self, job: Job) -> bool:
        address, fiber = without_attempts(job.address), job.fiber
        if job.kind.cls in (Timeout, Breath, Emit):
            return False
        if address in self.replies:
            job.phase = Phase.KNOWN
            self.machine.plan(REUSED, self.positions[address], partial(self._what_if, job, self.replies.pop(address)))
            return True
        if self._is_start(address):
            fiber.novelty = Novelty.LIVE
        once_only = not job.safe or isinstance(job.request, AskHuman)
        if fiber.novelty >= (Novelty.CHANGED if once_only else Novelty.LIVE) or isinstance(job.request, self.live):
            return False
        if address not in self.successes or not job.repeats(self.successes[address][1]):
            return False
        self.machine.reuse(job, *self.successes.pop(address), "fork")
        return True

    def _what_if(self, job: Job, value: Any) -> None:
        job.source = "what_if"
        try:
            self.machine.settle(job, *((None, value) if isinstance(value, EffectError) else (job.accept(value), None)))
        except AnswerError as error:
            self.machine.abort(error)
