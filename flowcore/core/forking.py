"""Fork: a new run that borrows an earlier one's successful outcomes, wherever address and request still match."""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

from flowcore.core.addresses import enclosing, without_attempts
from flowcore.core.builtins import AskHuman, Breath, Emit, Timeout
from flowcore.core.entries import Entry, Outcome
from flowcore.core.errors import AnswerError, EffectError, FlowError, did_you_mean
from flowcore.core.fiber import Fiber, Novelty
from flowcore.core.job import Job, Phase
from flowcore.core.machine import REUSED
from flowcore.core.past import Past, given
from flowcore.core.patch import Patch
from flowcore.core.visit import commit


class Fork(Past):
    """`at` is the name or address from which all goes live, after `patch`. `replies` are by address."""

    def __init__(
        self,
        entries: Sequence[Entry],
        *,
        at: str | None,
        patch: Patch[Any] | None,
        replies: Mapping[str, Any],
        live: Collection[type],
    ) -> None:
        super().__init__(entries)
        self.at, self.patch, self.live = at and without_attempts(at), patch, tuple(live)
        self.reached = at is None
        self.replies = {without_attempts(address): value for address, value in replies.items()}
        effects = {**dict.fromkeys(self.opened), **self.outcomes}
        self.positions = {without_attempts(address): found[0] if found else 0 for address, found in effects.items()}
        self.successes: dict[str, tuple[int, Outcome]] = {
            without_attempts(address): found for address, found in sorted(self.outcomes.items(), key=lambda o: o[1][0])
            if found[1].error is None
        }  # fmt: skip
        if odd := [address for address in self.replies if address not in self.positions]:
            raise AnswerError(f"The recording has no effect at {odd[0]!r}. {did_you_mean(odd[0], self.positions)}")
        if patch is not None and self.at in self.positions:
            raise FlowError(f"A patch is written before a node, and {at!r} is an effect. Give at= the node's address.")

    @cached_property
    def places(self) -> set[str]:
        """The addresses that the recording came to."""
        found = {*self.positions, *map(without_attempts, self.visits)}
        failed = self.ended and self.ended.error and self.ended.error.node
        found |= {without_attempts(failed)} if failed else set()
        return found | {outer for address in found for outer in enclosing(address)}

    def reach(self, fiber: Fiber, address: str, name: str) -> None:
        if not self._is_start(address, name):
            return
        fiber.novelty = Novelty.LIVE
        if not self.reached and self.patch is not None:
            commit(fiber, given(name), f"{address}#patch", self.patch)
        self.reached = True

    def _is_start(self, address: str, name: str = "") -> bool:
        """`at` is an address if the recording has it as one, and else a name."""
        if self.at is None or (name == self.at and self.at not in self.places):
            return self.at is not None
        return f"{without_attempts(address)}/".startswith(f"{self.at}/")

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
            fiber.novelty, self.reached = Novelty.LIVE, True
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
