"""Keeping the writes of an upgraded run's past as they were, when its flow no longer has a place for some of them.

A removed visit is written as soon as a fiber has all that the visit followed. That can be too early, as for one arm of
a `parallel`. So the past's writes are then put in their old order, and a node that had begun is shown what it saw.

A set of visits is an int here, with a bit for each one's position.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial, reduce
from operator import or_
from typing import Any

import attrs

from flowcore.core.addresses import enclosing
from flowcore.core.errors import FlowError, PatchError, divergence
from flowcore.core.flow import Site, commit, recorded_patch
from flowcore.core.history.recorded import write_again
from flowcore.core.machine import Fiber, Upgrade, Visit, VisitDraft, addresses_in
from flowcore.core.values import Change, Patch


class RemovedVisits:
    """The past is the `visits` before the position `end`. `meet(address)` accounts for the entries inside one."""

    def __init__(
        self, upgrade: Upgrade, visits: Mapping[str, tuple[int, Visit]], end: int, meet: Callable[[str], object]
    ) -> None:
        self.addresses, self.saw, self._meet = set(upgrade.removed), dict(upgrade.saw), meet
        self.past = {address: visit for address, (at, visit) in visits.items() if at < end} if end else {}
        self.bits = {
            address: 0 if visit.kind == "join" else 1 << visits[address][0] for address, visit in self.past.items()
        }
        self.needs: dict[str, int] = {}  # This has all that each visit followed.
        for address, visit in self.past.items():
            self.needs[address] = _union(self.needs.get(at, 0) | self.bits.get(at, 0) for at in visit.after)
        self._rank = {address: rank for rank, address in enumerate(upgrade.order)}
        self._waiting = sorted(self.addresses & self.past.keys(), key=lambda address: self._rank.get(address, 0))
        self.reordered: set[str] = set()  # These visits have been put in their old order.
        self._has: dict[str, int] = {}  # This has each visit of the present run, with the past visits up to it.
        self._first: dict[str, Any] = {}  # This has the first state of the run, and of each subflow.
        self._checked: dict[int, tuple[list[VisitDraft], int]] = {}  # These lists are in order up to that length.

    def had_by(self, fiber: Fiber) -> int:
        return _union(self._has.get(address, 0) for address in addresses_in(fiber.after))

    def note(self, draft: Any) -> None:
        if isinstance(draft, VisitDraft):
            upstream = _union(self._has.get(address, 0) for address in addresses_in(draft.after))
            self._has[draft.address] = upstream | self.bits.get(draft.address, 0)

    def scope_of(self, address: str) -> str:
        """The prefix of the subflow whose state the visit at `address` has."""
        return next((f"{at}/" for at in reversed([*enclosing(address)]) if f"{at}/input:" in self.past), "")

    def follow(self, fiber: Fiber, before: Any) -> None:
        """A past visit has been written again. Its entry may not name all that came `before` it this time."""
        assert isinstance(fiber.after, str)
        needs = self.needs[fiber.after]
        if loose := [at for at in addresses_in(before) if at in self._rank and self.bits[at] & ~needs]:
            fiber.after = (*loose, fiber.after)

    def arrive(self, fiber: Fiber, scope: str | None = None) -> None:
        """`fiber` has more of the past now, or has begun the flow with the prefix `scope`."""
        if scope is not None:
            self._first[scope] = fiber.state
        has = self.had_by(fiber)
        for address in list(self._waiting):
            if not self.needs[address] & ~has:
                self._waiting.remove(address)
                self._write(fiber, self.past[address])
                has |= self.bits[address]
        self._put_in_order(fiber)

    def state_for(self, fiber: Fiber, address: str) -> Any:
        if (saw := self.saw.get(without_item(address))) is None:
            return fiber.state
        has, scope = self.had_by(fiber), self.scope_of(address)
        return self._folded(fiber, scope, saw, {*saw} ^ {*self.listed(has, scope)})

    def listed(self, visits: int, scope: str) -> list[str]:
        """Those of `visits` that wrote to one state, in their old order."""
        return [address for address in self._rank if self.bits[address] & visits and self.scope_of(address) == scope]

    def _write(self, fiber: Fiber, visit: Visit) -> None:
        before, site = fiber.after, Site(visit.node, "", Patch, kind="patch")
        self._meet(visit.address)
        try:
            write_again(fiber, attrs.evolve(visit, goto=(), sends=()), partial(commit, fiber, site, visit.address))
        except (PatchError, FlowError) as error:
            how = f"the patch of the removed node {visit.node!r} no longer fits. {error}"
            raise fiber.scheduler.abort(divergence(visit.address, how)) from None
        self.follow(fiber, before)

    def _put_in_order(self, fiber: Fiber) -> None:
        visits = fiber.visits
        _, checked = self._checked.get(id(visits), (visits, 0))
        self._checked[id(visits)] = (visits, len(visits))
        ranks = [self._rank[one.address] for one in visits[max(0, checked - 1) :] if one.address in self._rank]
        if ranks == sorted(ranks) or any(one.changes and one.address not in self._rank for one in visits):
            return
        was = [one.address for one in visits]
        visits.sort(key=lambda one: self._rank.get(one.address, -1))
        moved = [one.address for one, old in zip(visits, was, strict=True) if one.address != old and one.changes]
        self.reordered.update(was)
        fiber.after = tuple(sorted(addresses_in(fiber.after), key=lambda address: self._rank.get(address, -1)))
        scope = self.scope_of(visits[-1].address)
        fiber.state = self._folded(fiber, scope, self.listed(self.had_by(fiber), scope), moved)

    def _folded(self, fiber: Fiber, scope: str, visits: Iterable[str], differing: Collection[str]) -> Any:
        """The fiber's state, with each field that the `differing` visits wrote as `visits` leave it."""
        schema = fiber.schema

        def changes(addresses: Iterable[str]) -> list[Change]:
            patches = (recorded_patch(schema, self.past[address]) for address in addresses)
            return [change for patch in patches for change in schema.check(patch, "A recorded patch")[0]]

        folded = schema.apply(self._first[scope], changes(visits))
        slots = dict.fromkeys(change.slot for change in changes(differing))
        return schema.apply(fiber.state, [Change(slot, getattr(folded, slot.name), True, None) for slot in slots])


def without_item(address: str) -> str:
    """The address of the `each` that this is an item of, or else the same."""
    outer, _, last = address.rpartition("/")
    return outer if last.startswith(("item:", "item=")) else address


def _union(sets: Iterable[int]) -> int:
    return reduce(or_, sets, 0)
