"""Where boxes go: in layers from the top down, with as few crossings as a few sweeps can find.

Every arrow passes through a waypoint between each two layers, and the one in its middle has room for its label.
"""

from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple, TypeAlias

import attrs

from flowcore.viewer.diagram import Arrow, Box, Diagram

Point: TypeAlias = tuple[float, float]

GAP, WAYPOINT_GAP, LAYER_GAP, DETOUR = 16.0, 14.0, 16.0, 22.0
_SWEEPS = 4
_MOST_WAYPOINTS = 40  # a longer arrow goes round the side, which keeps the work linear


@attrs.define(eq=False)
class Spot:
    """A box, or a waypoint of an arrow. `x` and `y` are its middle."""

    width: float
    height: float
    layer: int
    solid: bool = False
    x: float = 0.0
    y: float = 0.0
    above: "list[Spot]" = attrs.field(factory=list)
    below: "list[Spot]" = attrs.field(factory=list)


class Route(NamedTuple):
    """An arrow's points, from its tail to its head, and the middle of its label."""

    points: list[Point]
    label: Point
    detour: bool = False


class Layout(NamedTuple):
    width: float
    height: float
    spots: dict[Box, Spot]
    routes: dict[Arrow, Route]


def lay_out(diagram: Diagram, sizes: Mapping[Box, Point], label_size: Callable[[str], Point]) -> Layout:
    depths = _depths(diagram)
    spots = {box: Spot(*sizes[box], 2 * depths[box], solid=True) for box in diagram.boxes}
    chains = {
        arrow: _chain(spots[arrow.source], spots[arrow.target], label_size(arrow.label)) for arrow in diagram.arrows
    }
    layers = _layers([*spots.values(), *(spot for chain in chains.values() for spot in chain[1:-1])])
    _order(layers)
    width, height = _place(layers)
    routes = {}
    ports = _ports(list(spots.values()))
    for arrow, chain in chains.items():
        source, target = spots[arrow.source], spots[arrow.target]
        if chain:
            points, middle = _points(chain, ports), chain[len(chain) // 2]
            routes[arrow] = Route(points if chain[0] is source else points[::-1], (middle.x, middle.y))
        else:
            routes[arrow] = _detour(source, target, width, label_size(arrow.label)[0])
    beyond = [route.label[0] + label_size(arrow.label)[0] / 2 for arrow, route in routes.items() if route.detour]
    return Layout(max([width, *beyond]), height, spots, routes)


def _depths(diagram: Diagram) -> dict[Box, int]:
    """Each box's longest way from a start, over all arrows but those that close a loop."""
    onward: dict[Box, list[Box]] = {box: [] for box in diagram.boxes}
    for arrow in diagram.arrows:
        onward[arrow.source].append(arrow.target)
    finished: list[Box] = []
    seen: set[Box] = set()
    for root in diagram.boxes:
        stack = [] if root in seen else [(root, iter(onward[root]))]
        seen.add(root)
        while stack:
            box = next((box for box in stack[-1][1] if box not in seen), None)
            if box is None:
                finished.append(stack.pop()[0])
            else:
                seen.add(box)
                stack.append((box, iter(onward[box])))
    order = {box: index for index, box in enumerate(reversed(finished))}
    depths = dict.fromkeys(order, 0)
    for box in order:
        for target in onward[box]:
            if order[target] > order[box]:
                depths[target] = max(depths[target], depths[box] + 1)
    bottom = max((depth for box, depth in depths.items() if box.kind != "end"), default=0) + 1
    return {box: bottom if box.kind == "end" else depth for box, depth in depths.items()}


def _chain(source: Spot, target: Spot, label: Point) -> list[Spot]:
    """An arrow's spots from the top down, linked to each other. There are none for one that takes a detour."""
    top, bottom = sorted((source, target), key=lambda spot: spot.layer)
    if not 0 < bottom.layer - top.layer <= _MOST_WAYPOINTS:
        return []
    chain = [top, *(Spot(0.0, 0.0, layer) for layer in range(top.layer + 1, bottom.layer)), bottom]
    chain[len(chain) // 2].width, chain[len(chain) // 2].height = label
    for upper, lower in pairwise(chain):
        upper.below.append(lower)
        lower.above.append(upper)
    return chain


def _layers(spots: Sequence[Spot]) -> list[list[Spot]]:
    layers: list[list[Spot]] = [[] for _ in range(max(spot.layer for spot in spots) + 1)]
    for spot in spots:
        layers[spot.layer].append(spot)
    return [layer for layer in layers if layer]


def _order(layers: list[list[Spot]]) -> None:
    """Sort each layer by where its spots' neighbours are. Until they are placed, `x` is a share of the layer."""

    def number(layer: list[Spot]) -> None:
        for index, spot in enumerate(layer):
            spot.x = (index + 0.5) / len(layer)

    for layer in layers:
        number(layer)
    for downward in (True, False, True):
        for layer in layers if downward else reversed(layers):
            layer.sort(key=lambda spot: _mean_x(spot.above if downward else spot.below, spot))
            number(layer)


def _place(layers: list[list[Spot]]) -> Point:
    for layer in layers:
        _pack(layer, [0.0] * len(layer))
    for _ in range(_SWEEPS):
        for layer in reversed(layers):
            _pack(layer, [_mean_x(spot.below, spot) for spot in layer])
        for layer in layers:
            _pack(layer, [_mean_x(spot.above, spot) for spot in layer])
    for layer in reversed(layers):  # an arrow bends as it leaves, and comes straight down on its target
        if not any(spot.solid for spot in layer):
            _pack(layer, [_mean_x(spot.below, spot) for spot in layer])
    left, top = min(layer[0].x - layer[0].width / 2 for layer in layers), 0.0
    for layer in layers:
        height = max(spot.height for spot in layer)
        for spot in layer:
            spot.x, spot.y = spot.x - left, top + height / 2
            spot.height = spot.height if spot.solid else height
        top += height + LAYER_GAP
    return max(layer[-1].x + layer[-1].width / 2 for layer in layers), top - LAYER_GAP


def _mean_x(neighbours: Sequence[Spot], alone: Spot) -> float:
    return fmean(spot.x for spot in neighbours) if neighbours else alone.x


def _pack(layer: list[Spot], wanted: list[float]) -> None:
    """Put each spot as near to where it is `wanted` as their order and widths allow: spots that collide move as one."""
    offsets = [0.0]
    for left, right in pairwise(layer):
        offsets.append(offsets[-1] + (left.width + right.width) / 2 + (GAP if left.solid else WAYPOINT_GAP))
    runs: list[tuple[float, int]] = []  # the sum of what a run's spots want, and their number
    for x, offset in zip(wanted, offsets, strict=True):
        total, size = x - offset, 1
        while runs and runs[-1][0] / runs[-1][1] > total / size:
            earlier = runs.pop()
            total, size = total + earlier[0], size + earlier[1]
        runs.append((total, size))
    shifts = (total / size for total, size in runs for _ in range(size))
    for spot, offset, shift in zip(layer, offsets, shifts, strict=True):
        spot.x = offset + shift


def _ports(boxes: Sequence[Spot]) -> dict[tuple[Spot, Spot], float]:
    """Where on a box the arrow from each neighbouring waypoint meets it."""
    ports = {}
    for box in boxes:
        for side in (box.above, box.below):
            reach = max(0.0, box.width / 2 - 14)
            step = min(10.0, 2 * reach / max(len(side), 1))
            for index, waypoint in enumerate(sorted(side, key=lambda spot: spot.x)):
                least, most = box.x - reach + index * step, box.x + reach - (len(side) - 1 - index) * step
                ports[box, waypoint] = min(max(waypoint.x, least), most)
    return ports


def _points(chain: list[Spot], ports: Mapping[tuple[Spot, Spot], float]) -> list[Point]:
    top, *between, bottom = chain
    passes = [(spot.x, spot.y + side * spot.height / 2) for spot in between if spot.height for side in (-1, 1)]
    first = (ports[top, between[0]], top.y + top.height / 2)
    return [first, *passes, (ports[bottom, between[-1]], bottom.y - bottom.height / 2)]


def _detour(source: Spot, target: Spot, width: float, label_width: float) -> Route:
    own = source is target
    side, lift = (source.x + source.width / 2 if own else width) + DETOUR, 8 if own else 0
    tail, head = (source.x + source.width / 2, source.y + lift), (target.x + target.width / 2, target.y - lift)
    return Route([tail, (side, tail[1]), (side, head[1]), head], (side + label_width / 2, source.y), detour=True)
