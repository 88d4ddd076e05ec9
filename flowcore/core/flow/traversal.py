"""Running a graph.

A node starts once all that is upstream has finished or been skipped, if any of that chose it. It sees the writes of
what is upstream, and no others. Writes and choices merge in the order of the blocks, never in finishing order.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from heapq import heappop, heappush
from itertools import count
from typing import Any, TypeAlias

import attrs

from flowcore.core.errors import FlowError
from flowcore.core.flow.budgets import is_spent_at
from flowcore.core.flow.combinators import decide, start_round
from flowcore.core.flow.joining import changes_of, conflict, fan_out, join, keep, log_join
from flowcore.core.flow.plan import FlowPlan
from flowcore.core.flow.regions import Block, Region
from flowcore.core.machine import Cause, Exits, Fiber, Group, Routed, Steps, VisitDraft, addresses_in
from flowcore.core.values import Change, Slot

START = "__start__"
"""Edges from here lead to a graph's first nodes."""

END = "__end__"
"""An edge to here ends its path through a graph."""

Choices: TypeAlias = dict[str, list[list[Change]] | None]
"""The nodes that were chosen. One that was sent to has the private writes of each copy."""


@attrs.frozen
class Ways:
    """How a node, or START, chooses what is next. Each router comes with the segment of its decision."""

    name: str
    edges: Choices
    routers: tuple[tuple[str, Callable[[Any], list[str]]], ...]

    def choose(self, fiber: Fiber, prefix: str) -> Choices:
        chosen = self.edges.copy()
        for own, router in self.routers:
            for target in decide(fiber, prefix + own, "route", router, self.name):
                chosen[target] = None
        return chosen


@attrs.frozen
class Vertex:
    plan: FlowPlan
    ways: Ways
    exits: Exits

    def chosen(self, fiber: Fiber, prefix: str, before: int) -> Choices:
        """What comes after a visit, which made all of the fiber's visits but the first `before`."""
        if not self.exits.targets:
            return self.ways.choose(fiber, prefix) if self.ways.routers else self.ways.edges
        moves = [v.moves for v in fiber.visits[before:] if v.moves and v.moves.exits is self.exits]
        chosen: Choices = dict.fromkeys(target for move in moves for target in move.goto)
        past = fiber.scheduler.past
        if chosen and not (past and past.holds(fiber.visits[-1].address)):  # Until now, a goto could be undone.
            fiber.scheduler.log.tell(Routed, prefix + self.plan.first, self.exits.name, tuple(chosen))
        chosen = chosen or self.ways.choose(fiber, prefix)
        for move in moves:
            for target, sent in move.sends.items():
                _choose(chosen, target, sent)
        return chosen


@attrs.frozen
class Traversal:
    vertices: Mapping[str, Vertex]
    start: Ways
    top: Region
    ends_with_budget: bool
    looks_back: bool

    def run(self, fiber: Fiber, prefix: str) -> Steps[Any]:
        return self._region(fiber, prefix, self.top, self.start.choose(fiber, prefix))

    def _region(self, fiber: Fiber, prefix: str, region: Region, picked: Choices) -> Steps[Choices]:
        """Run what `picked` leads to, and give the choices that leave the region or go back to its head."""
        left: Choices = {}
        waiting: dict[int, Choices] = {}
        head = None  # At first, the head is entered like any other node.
        while True:
            for name, copies in picked.items():
                index = None if name == head else region.stage_of.get(name)
                _choose(left if index is None else waiting.setdefault(index, {}), name, copies)
            if not waiting:
                return left
            index, head, picked = min(waiting), region.head, {}
            stage, chosen = region.stages[index], waiting.pop(index)
            if len(stage) == 1:
                yield from self.enter(fiber, prefix, stage[0], chosen, picked) or ()
            else:
                picked = yield from self._stage(fiber, prefix, stage, head, chosen)

    def _stage(
        self, fiber: Fiber, prefix: str, stage: list[Block], head: str | None, chosen: Choices
    ) -> Steps[Choices]:
        """Blocks with no edges among them need no scheduling: those that were chosen run as `parallel` runs them."""
        join_at = f"{prefix}joined:{self.vertices[stage[0].nodes[0]].plan.first}"
        if any(block.below for block in stage):
            return (yield from _Stage(self, fiber, prefix, stage, head).run(chosen, join_at))
        entered = [block for block in stage if not chosen.keys().isdisjoint(block.nodes)]
        picks: list[Choices] = [{} for _ in entered]

        def start(child: Fiber, index: int) -> Steps[None] | None:
            return self.enter(child, prefix, entered[index], chosen, picks[index], is_last=True)

        yield from fan_out(fiber, join_at, "join", len(entered), start)
        left: Choices = {}
        for picked in picks:
            for name, copies in picked.items():
                _choose(left, name, copies)
        return left

    def enter(
        self, fiber: Fiber, prefix: str, block: Block, chosen: Choices, picked: Choices, is_last: bool = False
    ) -> Steps[None] | None:
        """Run a block that `chosen` leads into, and put what it chooses in `picked`. The fiber ends if it `is_last`."""
        if block.inside is not None:
            return self._loop(fiber, prefix, block.inside, {n: chosen[n] for n in block.nodes if n in chosen}, picked)
        [name] = block.nodes
        vertex, copies, before = self.vertices[name], chosen[name], len(fiber.visits)
        run = (is_last and not vertex.ways.routers and vertex.plan.run_last) or vertex.plan.run
        rest = run(fiber, prefix) if copies is None else _send(fiber, prefix, vertex, copies)
        if rest is not None:
            return _then(rest, lambda: picked.update(vertex.chosen(fiber, prefix, before)))
        return picked.update(vertex.chosen(fiber, prefix, before))

    def _loop(self, fiber: Fiber, prefix: str, region: Region, entered: Choices, left: Choices) -> Steps[None]:
        if len(entered) > 1:
            raise entered_twice(entered)
        assert region.head is not None
        outer, first = fiber.round, self.vertices[region.head].plan.first
        is_last_round = False
        try:
            for number in count():
                here = f"{prefix}round:{number}/"
                yield from start_round(fiber, here, first, number, self.looks_back) or ()
                picked = yield from self._region(fiber, here, region, entered)
                entered = {region.head: picked.pop(region.head)} if region.head in picked else {}
                for name in picked:
                    _choose(left, name, picked[name])
                if not entered or is_last_round:
                    break
                # A spent budget leaves one more round, in which a model can answer and a router can choose a way out.
                if self.ends_with_budget and fiber.accounts:
                    is_last_round = yield from is_spent_at(fiber, f"{here}budget:{first}", "loop")
        finally:
            fiber.round = outer


def _send(fiber: Fiber, prefix: str, vertex: Vertex, copies: list[list[Change]]) -> Steps[None]:
    """Run one copy of a node for each list of private writes."""
    own, name = vertex.plan.first, vertex.exits.name
    fiber.scheduler.blame.sent.update(change.slot.key for copy in copies for change in copy)

    def start(child: Fiber, index: int) -> Steps[None] | None:
        child.state = child.schema.apply(child.state, copies[index])
        return vertex.plan.run(child, f"{prefix}send:{index}/")

    if fiber.scheduler.past is not None:
        fiber.scheduler.past.reach(fiber, prefix + own, name)
    return fan_out(fiber, f"{prefix}sends:{own}", name, len(copies), start, wide=True)


def _then(work: Steps[None], finish: Callable[[], None]) -> Steps[None]:
    yield from work
    finish()


def _choose(chosen: Choices, name: str, copies: list[list[Change]] | None) -> None:
    if copies is None:
        chosen.setdefault(name, None)
    elif (earlier := chosen.get(name)) is None:
        chosen[name] = list(copies)
    else:
        earlier += copies


def entered_twice(names: Iterable[str]) -> FlowError:
    return FlowError(
        f"A loop is entered at {' and '.join(map(repr, sorted(names)))} at once. "
        "Put one node at its head, with edges to both, and enter it there."
    )


class _Stage:
    """One pass through blocks that may overlap. Sets of blocks are bits, and each block that runs has a fiber."""

    def __init__(self, graph: Traversal, fiber: Fiber, prefix: str, blocks: list[Block], head: str | None) -> None:
        self.graph, self.fiber, self.prefix, self.blocks, self.head = graph, fiber, prefix, blocks, head
        self.group = Group(fiber)
        self.waits = [block.waits_for for block in blocks]
        self.ready = [index for index, waits in enumerate(self.waits) if not waits]
        self.fibers: dict[int, Fiber] = {}
        self.places: dict[Fiber, int] = {}
        self.ran = 0
        self.offers: dict[str, list[tuple[int, Any]]] = {}  # This has who chose each node, and with what copies.
        self.writers: dict[Slot, int] = {}
        self.overwriters: dict[Slot, int] = {}

    def run(self, chosen: Choices, join_at: str) -> Steps[Choices]:
        self.offers = {name: [(-1, copies)] for name, copies in chosen.items()}
        yield from self.group.run(self._script(), lambda: keep(self.fiber, self._in_order()))
        ran, fiber = self._in_order(), self.fiber
        join(fiber, ran, join_at if fiber.schema.custom else None, "join")
        left: Choices = {}
        inside = {name for block in self.blocks for name in block.nodes} - {self.head}
        for child in ran:
            for name, copies in child.value.items():
                if name not in inside:
                    _choose(left, name, copies)
        return left

    def _in_order(self) -> list[Fiber]:
        return [self.fibers[index] for index in sorted(self.fibers)]

    def _script(self) -> Steps[None]:
        group = self.group
        while True:
            if group.ended:
                self._finish(group.ended.pop())
            elif self.ready:
                self._start(heappop(self.ready))
            elif group.running:
                yield from group.wait(len(group.running) - 1)
            else:
                return

    def _start(self, index: int) -> None:
        block = self.blocks[index]
        entered: Choices = {}
        for name in block.nodes:
            for _, copies in sorted(self.offers.get(name, ()), key=lambda offer: offer[0]):
                _choose(entered, name, copies)
        if not entered:
            return self._release(block)
        child = self.fibers[index] = self.group.child()
        self.places[child] = index
        if view := block.above & self.ran:
            self._show(child, view, block)
        self.group.start(child, self._run_block(child, block, entered))

    def _run_block(self, child: Fiber, block: Block, entered: Choices) -> Steps[Choices]:
        picked: Choices = {}
        yield from self.graph.enter(child, self.prefix, block, entered, picked) or ()
        return picked

    def _show(self, child: Fiber, view: int, block: Block) -> None:
        """Give `child` the work of the blocks in `view`, starting from one that has seen all of it up to itself."""
        rest: list[Fiber] = []
        while True:
            last = view.bit_length() - 1
            view ^= 1 << last
            if self.blocks[last].above & self.ran == view:
                break
            rest.insert(0, self.fibers[last])
        base, changes = self.fibers[last], changes_of(rest)
        child.state, child.after = base.schema.apply(base.state, changes), base.after
        child.causes, child.upstream = base.causes, max(fiber.upstream for fiber in (base, *rest))
        if rest:
            child.causes = Cause(0, None, *(fiber.causes for fiber in (base, *rest)))
            child.after = tuple(dict.fromkeys(at for fiber in (base, *rest) for at in addresses_in(fiber.after)))
            if child.schema.custom:
                own = self.graph.vertices[block.nodes[0]].plan.first
                log_join(child, f"{self.prefix}joins:{own}", "join", changes_of([base, *rest]))
            if child.scheduler.past is not None:
                child.scheduler.past.arrive(child)

    def _finish(self, child: Fiber) -> None:
        index = self.places[child]
        block, bit = self.blocks[index], 1 << index
        for visited in child.visits:
            for change in visited.changes:
                slot = change.slot
                others = self.writers if change.overwrites else self.overwriters
                if rivals := others.get(slot, 0) & ~(block.above | bit):
                    other = rivals.bit_length() - 1
                    pair = (self._writer(other, slot), visited)
                    raise conflict(child, slot, *(pair if other < index else pair[::-1]))
                for table in (self.writers, self.overwriters) if change.overwrites else (self.writers,):
                    table[slot] = table.get(slot, 0) | bit
        self.ran |= bit
        for name, copies in child.value.items():
            if name != self.head:
                self.offers.setdefault(name, []).append((index, copies))
        self._release(block)

    def _writer(self, index: int, slot: Slot) -> VisitDraft:
        return next(v for v in self.fibers[index].visits if any(change.slot is slot for change in v.changes))

    def _release(self, block: Block) -> None:
        for other in block.below:
            self.waits[other] -= 1
            if not self.waits[other]:
                heappush(self.ready, other)
