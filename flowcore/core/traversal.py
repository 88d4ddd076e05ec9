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

from flowcore.core import events
from flowcore.core.combinators import check_rounds, route
from flowcore.core.errors import FlowError
from flowcore.core.fiber import Fiber, Group, Steps
from flowcore.core.joining import changes_of, conflict, fan_out, join, keep, log_join
from flowcore.core.plan import Plan
from flowcore.core.regions import Block, Region
from flowcore.core.values import Change, Slot
from flowcore.core.visit import Exits, Visited

START, END = "__start__", "__end__"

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
            for target in route(fiber, prefix + own, self.name, router):
                chosen[target] = None
        return chosen


@attrs.frozen
class Vertex:
    plan: Plan
    ways: Ways
    exits: Exits

    def chosen(self, fiber: Fiber, prefix: str, before: int) -> Choices:
        """What comes after a visit, which made all of the fiber's visits but the first `before`."""
        if not self.exits.targets:
            return self.ways.choose(fiber, prefix)
        machine = fiber.machine
        moves = [v.moves for v in fiber.visits[before:] if v.moves and v.moves.exits is self.exits]
        chosen: Choices = dict.fromkeys(target for move in moves for target in move.goto)
        if chosen and machine.watch and not (machine.past and machine.past.holds(fiber.visits[-1].address)):
            machine.watch(events.Routed(machine.run_id, prefix + self.plan.first, self.exits.name, tuple(chosen)))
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

    def run(self, fiber: Fiber, prefix: str) -> Steps[Any]:
        return self._region(fiber, prefix, self.top, self.start.choose(fiber, prefix))

    def _region(self, fiber: Fiber, prefix: str, region: Region, picked: Choices) -> Steps[Choices]:
        """Run what `picked` leads to, and give the choices that leave the region or go back to its head."""
        left: Choices = {}
        waiting: dict[int, Choices] = {}
        head = None  # at first, the head is entered like any other node
        while True:
            for name, copies in picked.items():
                index = None if name == head else region.stage_of.get(name)
                chosen = left if index is None else waiting.setdefault(index, {})
                if name in chosen or copies is not None:
                    _choose(chosen, name, copies)
                else:
                    chosen[name] = None
            if not waiting:
                return left
            index, head = min(waiting), region.head
            stage, chosen = region.stages[index], waiting.pop(index)
            if len(stage) > 1:
                picked = yield from self._stage(fiber, prefix, stage, head, chosen)
            elif stage[0].inside is not None or chosen[name := stage[0].nodes[0]] is not None:
                picked = yield from self.block(fiber, prefix, stage[0], chosen)
            else:  # one plain visit, which is the common case
                vertex, before = self.vertices[name], len(fiber.visits)
                if (rest := vertex.plan.run(fiber, prefix)) is not None:
                    yield from rest
                picked = vertex.chosen(fiber, prefix, before)

    def _stage(
        self, fiber: Fiber, prefix: str, stage: list[Block], head: str | None, chosen: Choices
    ) -> Steps[Choices]:
        """Blocks with no edges among them need no scheduling: those that were chosen run side by side."""
        join_at = f"{prefix}joined:{self.vertices[stage[0].nodes[0]].plan.first}"
        entered = []
        for block in stage:
            if block.below:
                return (yield from _Stage(self, fiber, prefix, stage, head).run(chosen, join_at))
            if not chosen.keys().isdisjoint(block.nodes):
                entered.append(block)
        picks: list[Choices] = [{}] * len(entered)

        def visit(child: Fiber, index: int) -> Steps[None]:
            own = {name: chosen[name] for name in entered[index].nodes if name in chosen}
            picks[index] = yield from self.block(child, prefix, entered[index], own)

        def start(child: Fiber, index: int) -> Steps[None] | None:
            name = entered[index].nodes[0]
            vertex = self.vertices[name]
            if entered[index].inside or chosen[name] is not None or vertex.ways.routers or vertex.exits.targets:
                return visit(child, index)
            picks[index] = vertex.ways.edges
            return vertex.plan.run(child, prefix)

        yield from fan_out(fiber, join_at, "join", len(entered), start)
        left: Choices = {}
        for picked in picks:
            for name, copies in picked.items():
                _choose(left, name, copies)
        return left

    def block(self, fiber: Fiber, prefix: str, block: Block, entered: Choices) -> Steps[Choices]:
        if block.inside is None:
            [(name, copies)] = entered.items()
            return self._visit(fiber, prefix, self.vertices[name], copies)
        return self._loop(fiber, prefix, block.inside, entered)

    def _loop(self, fiber: Fiber, prefix: str, region: Region, entered: Choices) -> Steps[Choices]:
        if len(entered) > 1:
            raise entered_twice(entered)
        assert region.head is not None
        machine, outer, first = fiber.machine, fiber.round, self.vertices[region.head].plan.first
        left: Choices = {}
        try:
            for number in count():
                here, fiber.round = f"{prefix}round:{number}/", number
                if number >= machine.limits.rounds or machine.past is not None:
                    yield from check_rounds(fiber, here + first, number)
                picked = yield from self._region(fiber, here, region, entered)
                entered = {region.head: picked.pop(region.head)} if region.head in picked else {}
                for name in picked:
                    _choose(left, name, picked[name])
                if not entered:
                    break
        finally:
            fiber.round = outer
        return left

    def _visit(self, fiber: Fiber, prefix: str, vertex: Vertex, copies: list[list[Change]] | None) -> Steps[Choices]:
        machine, (run, _, own, _), name, done = fiber.machine, vertex.plan, vertex.exits.name, len(fiber.visits)

        def start(child: Fiber, index: int) -> Steps[None] | None:
            child.state = child.schema.apply(child.state, copies[index] if copies else ())
            return run(child, f"{prefix}send:{index}/")

        if copies is None:
            yield from run(fiber, prefix) or ()
        else:
            if machine.past is not None:
                machine.past.reach(fiber, prefix + own, name)
            yield from fan_out(fiber, f"{prefix}sends:{own}", name, len(copies), start, wide=True)
        return vertex.chosen(fiber, prefix, done)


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
        self.offers: dict[str, list[tuple[int, Any]]] = {}  # who chose each node, and with what copies
        self.writers: dict[Slot, list[int]] = {}  # the blocks that wrote a field, and those that overwrote it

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
        self.group.start(child, self.graph.block(child, self.prefix, block, entered))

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
        child.causes, child.novelty = base.causes, max(fiber.novelty for fiber in (base, *rest))
        if rest:
            child.causes = (0, None, *(fiber.causes for fiber in (base, *rest)))
            afters = [(f.after,) if isinstance(f.after, str) else f.after for f in (base, *rest)]
            child.after = tuple(dict.fromkeys(address for after in afters for address in after))
            if child.schema.custom:
                own = self.graph.vertices[block.nodes[0]].plan.first
                log_join(child, f"{self.prefix}joins:{own}", "join", changes_of([base, *rest]))

    def _finish(self, child: Fiber) -> None:
        index = self.places[child]
        block, bit = self.blocks[index], 1 << index
        for visited in child.visits:
            for slot, _, overwrites, _ in visited.changes:
                writers = self.writers.setdefault(slot, [0, 0])
                if rivals := writers[not overwrites] & ~(block.above | bit):
                    other = rivals.bit_length() - 1
                    pair = (self._writer(other, slot), visited)
                    raise conflict(child, slot, *(pair if other < index else pair[::-1]))
                writers[0] |= bit
                writers[1] |= bit if overwrites else 0
        self.ran |= bit
        for name, copies in child.value.items():
            if name != self.head:
                self.offers.setdefault(name, []).append((index, copies))
        self._release(block)

    def _writer(self, index: int, slot: Slot) -> Visited:
        return next(v for v in self.fibers[index].visits if any(change.slot is slot for change in v.changes))

    def _release(self, block: Block) -> None:
        for other in block.below:
            self.waits[other] -= 1
            if not self.waits[other]:
                heappush(self.ready, other)
