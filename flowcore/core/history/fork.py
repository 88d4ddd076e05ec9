"""Fork: a new run that borrows an earlier one's successful outcomes, wherever address and request still match."""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import Any

from flowcore.core.addresses import enclosing, visit_of, without_attempts
from flowcore.core.builtins import AskHuman, Checkpoint, Emit, Timeout
from flowcore.core.errors import AnswerError, FlowError, did_you_mean
from flowcore.core.history.recorded import RecordedPast, is_at
from flowcore.core.machine import Entry, Fiber, ForkPatch, Job, Opened, Recorded, Upstream, WhatIf, Write


class Fork(RecordedPast):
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
        self.in_order = [Recorded(position, outcome, "fork") for position, outcome in sorted(self.outcomes.values())]
        self.successes = {
            without_attempts(one.outcome.address): one for one in self.in_order if one.outcome.error is None
        }
        if odd := [address for address in self.replies if address not in self.positions]:
            raise AnswerError(f"The recording has no effect at {odd[0]!r}. {did_you_mean(odd[0], self.positions)}")
        for address in self._taken_back():
            del self.successes[address]

    def _taken_back(self) -> list[str]:
        """The unsafe effects of visits that met a failure and then made another, as a refund follows a charge."""
        troubled, suspect = set(), set()
        for address, outcome in ((one.outcome.address, one.outcome) for one in self.in_order):
            if outcome.error and not outcome.cancelled and without_attempts(address) not in self.successes:
                troubled.add(visit_of(address))
            elif not (outcome.safe or outcome.error) and (outcome.clean_up or visit_of(address) in troubled):
                suspect.add(visit_of(address))
        return [at for at, one in self.successes.items() if not one.outcome.safe and visit_of(at) in suspect]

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
            fiber.upstream = Upstream.LIVE
            super().reach(fiber, address, name)

    def _is_start(self, address: str, name: str = "") -> bool:
        return self.at is not None and is_at(self.at, self.at not in self.places, address, name)

    def was_handled(self, emit: Job) -> bool | None:
        return None

    def deadline(self, timer: Job) -> Opened | None:
        return None

    def borrow(self, job: Job, fiber: Fiber) -> Recorded | WhatIf | None:
        """An unsafe outcome or a person's answer is reused only if all that was upstream of it was."""
        address = without_attempts(job.address)
        if job.kind.cls in (Timeout, Checkpoint, Emit):
            return None
        if address in self.replies:
            return WhatIf(self.positions[address], self.replies.pop(address))
        if self._is_start(address):
            fiber.upstream = Upstream.LIVE
        once_only = not job.safe or isinstance(job.request, AskHuman)
        if fiber.upstream >= (Upstream.CHANGED if once_only else Upstream.LIVE) or isinstance(job.request, self.live):
            return None
        is_same = address in self.successes and job.repeats(self.successes[address].outcome, self.matches)
        return self.successes.pop(address) if is_same else None
