"""Taking finished work as it was recorded, without running its code.

A resume recalls all that is finished. A replay recalls only what came before the run's last upgrade.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import attrs

from flowcore.core.addresses import enclosing
from flowcore.core.builtins import Emit
from flowcore.core.errors import CodecError, FlowError, Halt, PatchError, divergence
from flowcore.core.history.recorded import RecordedPast, write_again
from flowcore.core.history.removed import RemovedVisits
from flowcore.core.machine import RECORDED, WAIT, Decision, Entry, Fiber, Outcome, Resumed, Steps, Upgrade, Visit
from flowcore.core.values import Op, Patch, StateType, patch_of

Write = Callable[[Patch[Any]], object]

TO_SUPERSEDE = "To apply the change to the run's past, fork it with supersede=True."
BOTH_WAYS = f"To let its past stand and go on under this code, resume it with upgrade=True. {TO_SUPERSEDE}"


class Recall(RecordedPast):
    """The entries before the position `settled` are recalled. Those before `upgraded_at` are of other code."""

    def __init__(self, entries: Sequence[Entry], coming: Resumed | None = None) -> None:
        super().__init__(entries, coming)
        resumes = [(at, one) for at, one in enumerate((*self.entries, coming)) if isinstance(one, Resumed)]
        upgrades = [(at, one.upgrade) for at, one in resumes if one.upgrade]
        self.upgraded_at, self.upgrade = upgrades[-1] if upgrades else (0, Upgrade())
        self.settled = self.upgraded_at
        self.skipped, self.decided = set(self.upgrade.skipped), dict(self.upgrade.decided)
        self.met: set[int] = set()  # These are the positions of the entries that have been accounted for.
        self.withheld: set[int] = set(coming.void if coming else ())  # These are of the entries that count no longer.
        self.removed = RemovedVisits(self.upgrade, self.visits, self.upgraded_at, self._meet_inside)
        self._schemas: dict[str, StateType] = {}  # This has the state type of the run, and of each subflow, by prefix.
        self._passed_over: list[tuple[str, int]] = []  # Each flow that was passed over has its prefix and its end here.
        self._inside: dict[str, list[int]] = {}  # For each finished visit, this has the positions of its entries.

    def begin(self, root: Fiber) -> None:
        self._schemas[""] = root.schema
        for position, entry in self.addressed() if self.settled else ():
            for address in enclosing(entry.address):
                if address in self.visits:
                    self._inside.setdefault(address, []).append(position)
        with suppress(Halt):  # The scheduler has the reason.
            self.arrive(root, "")

    def addressed(self) -> list[tuple[int, Any]]:
        opened = [found for several in self.opened.values() for found in several]
        return [*self.outcomes.values(), *self.visits.values(), *self.decisions.values(), *opened]

    def finished_at(self, address: str) -> tuple[int, Visit | Decision | Outcome] | None:
        return self.visits.get(address) or self.decisions.get(address) or self.outcomes.get(address)

    def positions_of(self, effect: str) -> list[int]:
        """Those of the entries of the effect with this address."""
        return [at for at, _ in (*self.opened.get(effect, ()), *filter(None, [self.outcomes.get(effect)]))]

    def meet(self, address: str) -> None:
        self.met.update(self.positions_of(address))

    def schema_at(self, address: str) -> StateType:
        scopes = (f"{at}/" for at in reversed([*enclosing(address)])) if len(self._schemas) > 1 else ()
        return self._schemas[next((scope for scope in scopes if scope in self._schemas), "")]

    def was_passed_over(self, position: int, address: str) -> bool:
        return any(position < end and address.startswith(prefix) for prefix, end in self._passed_over)

    def is_of_other_code(self, draft: Any) -> bool:
        """Whether an upgrade has settled this visit, decision or `Emit`, so that it is neither compared nor logged."""
        if not self.upgraded_at:
            return False
        self.removed.note(draft)
        found = self.finished_at(draft.address)
        if found and found[0] < self.upgraded_at:
            self.met.add(found[0])
            return True
        return draft.address in self.decided

    # What flows ask.

    def holds(self, address: str) -> bool:
        return self._is_settled(self.visits, address) or self._is_settled(self.outcomes, address)

    def decision(self, address: str) -> Any:
        if not self._is_settled(self.decisions, address):
            return self.decided.get(address)
        position, decision = self.decisions[address]
        self.met.add(position)
        return self.decided.get(address, decision.value)

    def input(self, fiber: Fiber, address: str, schema: StateType, state: Any) -> Any:
        self._schemas[address.removesuffix("input:")] = schema
        if not self._is_settled(self.visits, address):
            return state
        _, visit = self.visits[address]
        try:
            return schema.decode({write.field: write.value for write in visit.writes})
        except CodecError as error:
            how = f"the subflow's recorded input cannot be read: {error}."
            raise fiber.scheduler.abort(divergence(address, how)) from None

    def arrive(self, fiber: Fiber, scope: str | None = None) -> None:
        if self.upgraded_at and not (fiber.cancelled or fiber.scheduler.halted):
            self.removed.arrive(fiber, scope)

    def state_for(self, fiber: Fiber, address: str) -> Any:
        return self.removed.state_for(fiber, address) if self.upgraded_at else fiber.state

    def enter(self, fiber: Fiber, address: str, name: str, write: Write) -> Steps[None] | None:
        self.reach(fiber, address, name)
        if self._is_settled(self.visits, address):
            return self._recall(fiber, write, *self.visits[address])
        return self._leave_out(fiber, address, write) if address in self.skipped else None

    def skip(self, fiber: Fiber, prefix: str, undo: str) -> Steps[None] | None:
        if not self._is_settled(self.decisions, undo):
            return None
        position, decision = self.decisions[undo]
        self._passed_over.append((prefix, position))
        made = sorted(self.outcomes[address] for address in self.decision(undo)["effects"] if address in self.outcomes)
        for _, outcome in made:
            self.meet(outcome.address)
        return _pass(fiber, position, [*(outcome for _, outcome in made), decision])

    # Inside.

    def _is_settled(self, table: dict[str, Any], address: str) -> bool:
        return address in table and table[address][0] < self.settled

    def _meet_inside(self, address: str) -> list[Entry]:
        inside = sorted(self._inside.get(address, ()))
        self.met.update(inside)
        made = [self.entries[at] for at in inside if at not in self.withheld]
        if address.endswith("#patch") or any(isinstance(inner, Visit) and inner.kind == "patch" for inner in made):
            self.fork_patch = None
        return made

    def _recall(self, fiber: Fiber, write: Write, position: int, entry: Visit) -> Steps[None]:
        yield from _pass(fiber, position, self._meet_inside(entry.address))
        if entry.address in self.removed.addresses:  # The node has moved, and its writes stay where they were made.
            return
        if (chosen := self.decided.get(entry.address)) is not None:
            sends = tuple(send for send in entry.sends if send.to in chosen)
            goto = tuple(to for to in chosen if all(to != send.to for send in sends))
            entry = attrs.evolve(entry, goto=goto, sends=sends)
        before = fiber.after
        try:
            write_again(fiber, entry, write)
        except (PatchError, FlowError) as error:
            how = f"its recorded patch no longer fits. {error}"
            raise fiber.scheduler.abort(divergence(entry.address, how)) from None
        if position < self.upgraded_at:
            self.removed.follow(fiber, before)
            self.arrive(fiber)
        yield from fiber.scheduler.checkpoint(fiber, entry.address, entry.node, due=False) or ()

    def _leave_out(self, fiber: Fiber, address: str, write: Write) -> Steps[None]:
        """A new node in the past writes nothing. In a graph, it may have to lead on to where the run went."""
        if goto := self.decided.get(address):
            before = fiber.after
            write(patch_of(*(Op("goto", target) for target in goto)))
            fiber.after = before
        yield from ()


def _pass(fiber: Fiber, position: int, made: Sequence[Entry]) -> Steps[None]:
    """Have `fiber` wait until the place in the recording where the work that `made` these entries was over."""
    scheduler = fiber.scheduler
    waited = [
        one for one in made if isinstance(one, Outcome) and (one.kind, one.source) != (Emit.request_tag, "machine")
    ]
    if waited:
        scheduler.schedule(RECORDED, position, partial(scheduler.wake, fiber))
        yield WAIT
    undos = [one for one in made if isinstance(one, Decision) and one.kind == "undo"]
    for cause in [*waited, *undos]:
        assert isinstance(cause, Outcome | Decision)
        scheduler.add_cause(fiber, cause)
