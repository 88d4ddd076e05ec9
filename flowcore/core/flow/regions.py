"""The structure of a graph: its loops, the loops inside those, and what is upstream of what."""

from collections.abc import Iterator, Mapping, Sequence
from heapq import heapify, heappop, heappush
from typing import TypeAlias

import attrs

from flowcore.core.errors import FlowError
from flowcore.core.flow.nodes import MAX_NESTING

Edges: TypeAlias = Mapping[str, Sequence[str]]


@attrs.define(eq=False)
class Block:
    """A lone node, or a loop: then `inside` is one round of it, which ends at the edges back to its head."""

    nodes: list[str]
    inside: "Region | None" = None
    below: list[int] = attrs.field(factory=list)  # It has edges to these blocks of its stage.
    above: int = 0  # This has a bit for each block of its stage that is upstream of it.
    waits_for: int = 0  # So many of those have edges to it.


@attrs.define(eq=False)
class Region:
    """Blocks with no cycle among them, upstream first and ties in declaration order.

    They come in stages. All of one stage is upstream of all of the next, so only within one can work overlap.
    """

    head: str | None
    stages: list[list[Block]]
    stage_of: dict[str, int]


def region_of(
    edges: Edges, nodes: list[str], rank: Mapping[str, int], head: str | None = None, depth: int = 0
) -> Region:
    """`nodes` come in declaration order. A loop's head is its node of least `rank`."""
    if depth > MAX_NESTING:
        raise FlowError(f"The loops around {nodes[0]!r} are nested over {MAX_NESTING} deep. Use fewer edges back.")
    own = set(nodes) - {head}
    inner = {node: [to for to in edges[node] if to in own] for node in nodes}
    groups = _ordered(inner)
    place = {node: index for index, group in enumerate(groups) for node in group}
    below = [sorted({place[to] for node in group for to in inner[node]} - {i}) for i, group in enumerate(groups)]
    stages = []
    for start, end in _stages(below):
        stage = [Block(group) for group in groups[start:end]]
        for index, block in enumerate(stage):
            if len(block.nodes) > 1 or block.nodes[0] in inner[block.nodes[0]]:
                block.inside = region_of(edges, block.nodes, rank, min(block.nodes, key=rank.__getitem__), depth + 1)
            block.below = [other - start for other in below[start + index] if other < end]
            for other in block.below:
                stage[other].above |= block.above | 1 << index
                stage[other].waits_for += 1
        stages.append(stage)
    return Region(head, stages, {node: i for i, stage in enumerate(stages) for block in stage for node in block.nodes})


def _stages(below: list[list[int]]) -> Iterator[tuple[int, int]]:
    """Cut around each block that is downstream of all before it and upstream of all after it."""
    count = len(below)
    latest_source = [-1] * count
    for index, others in enumerate(below):
        for other in others:
            latest_source[other] = index
    fed_from = [count] * (count + 1)  # Every block from here on has an edge from this one or a later one.
    for index in reversed(range(count)):
        fed_from[index] = min(fed_from[index + 1], latest_source[index])
    start = reach = 0  # Every block so far has an edge to `reach` or an earlier one.
    for index, others in enumerate(below):
        if reach <= index <= fed_from[index + 1]:
            if start < index:
                yield start, index
            yield index, index + 1
            start = index + 1
        reach = max(reach, others[0] if others else count)
    if start < count:
        yield start, count


def _ordered(edges: Edges) -> list[list[str]]:
    """The loops and lone nodes, upstream first and ties in declaration order."""
    leader = _leaders(edges)
    members: dict[str, list[str]] = {}
    for node in edges:
        members.setdefault(leader[node], []).append(node)
    groups, place = list(members.values()), {name: index for index, name in enumerate(members)}
    below = [{place[leader[to]] for node in group for to in edges[node]} - {i} for i, group in enumerate(groups)]
    waits = [0] * len(groups)
    for others in below:
        for other in others:
            waits[other] += 1
    ready, ordered = [index for index, count in enumerate(waits) if not count], []
    heapify(ready)
    while ready:
        index = heappop(ready)
        ordered.append(groups[index])
        for other in below[index]:
            waits[other] -= 1
            if not waits[other]:
                heappush(ready, other)
    return ordered


def _leaders(edges: Edges) -> dict[str, str]:
    """For each node, one member of its strongly connected component: Kosaraju's method, with no recursion."""
    finished, seen = [], set()
    path = [("", iter(edges))]
    while path:
        to = next((to for to in path[-1][1] if to not in seen), None)
        if to is None:
            finished.append(path.pop()[0])
        else:
            seen.add(to)
            path.append((to, iter(edges[to])))
    sources: dict[str, list[str]] = {node: [] for node in edges}
    for node, targets in edges.items():
        for to in targets:
            sources[to].append(node)
    leader: dict[str, str] = {}
    for root in reversed(finished[:-1]):
        todo = [root]
        while todo:
            if (node := todo.pop()) not in leader:
                leader[node] = root
                todo += sources[node]
    return leader


def breadth_first(edges: Edges, start: str) -> dict[str, int]:
    """The nodes that can be reached, each with its place in the walk."""
    rank, found = {start: 0}, [start]
    for node in found:
        for to in edges.get(node, ()):
            if to not in rank:
                rank[to] = len(found)
                found.append(to)
    return rank


def loops(region: Region) -> Iterator[Block]:
    for stage in region.stages:
        for block in stage:
            if block.inside is not None:
                yield block
                yield from loops(block.inside)


def blocks_around(edges: Edges, start: str) -> dict[str, tuple[tuple[int, int, Block], ...]]:
    """For each node but `start`, the blocks that it is in, outermost first, each with its stage and its place there."""

    def walk(region: Region) -> Iterator[tuple[str, tuple[tuple[int, int, Block], ...]]]:
        for number, stage in enumerate(region.stages):
            for index, block in enumerate(stage):
                inside = walk(block.inside) if block.inside else [(block.nodes[0], ())]
                yield from ((node, ((number, index, block), *path)) for node, path in inside)

    return dict(walk(region_of(edges, [node for node in edges if node != start], breadth_first(edges, start))))
