"""A flow's shape, read for where its addresses lie. A recording has the shape of the code that made it."""

import re
from collections import Counter
from collections.abc import Container, Iterator
from functools import cached_property
from typing import Any, NamedTuple

import attrs

from flowcore.core.flow import END, START, Block, blocks_around

_SINGLE = ("node", "each", "subflow")
_WRAPPERS = ("retry", "timeout", "recover")


@attrs.define(eq=False)
class Construct:
    """A combinator, a wrapper or a graph. Each of its `arms` has the segments of the parts in it.

    `own` is what it adds to addresses: its decision's segment, or for a retry what follows the attempt's number.
    """

    shape: dict[str, Any]
    own: str = ""
    arms: dict[Any, list[str]] = attrs.field(factory=dict)
    routes: dict[str, str] = attrs.field(factory=dict)  # A graph has the segment of each node's router here.

    @property
    def kind(self) -> str:
        return str(self.shape["type"])

    @property
    def members(self) -> list[str]:
        return [own for arm in self.arms.values() for own in arm]

    def targets(self, source: str, *kinds: str) -> list[str]:
        """Where a graph's node leads by these kinds of edge, or by any."""
        return [to for at, to, kind in self.shape["edges"] if at == source and (kind in kinds or not kinds)]

    def reached_from(self, source: str, through: Container[str] | None = None) -> set[str]:
        """`source`, and the nodes of a graph that it leads to by way of those in `through`, or of any."""
        found, todo = {source}, [source]
        while todo:
            if (at := todo.pop()) in (self.arms if through is None else through):
                todo += set(self.targets(at)) - found
                found.update(self.targets(at))
        return found

    @cached_property
    def blocks(self) -> dict[str, tuple[tuple[int, int, Block], ...]]:
        return blocks_around({at: [to for to in self.targets(at) if to != END] for at in (START, *self.arms)}, START)


@attrs.frozen(eq=False)
class Part:
    """What has a segment of its own: a node, or a flow that is one. `trail` has the arms that it is in.

    A graph's node that holds several `is_group`. A subflow also has an `inner` layout, but is one visit.
    """

    name: str
    own: str
    trail: tuple[tuple[Construct, Any], ...]
    inner: "Layout | None"
    is_group: bool


class Step(NamedTuple):
    """One part on the way to an address. `prefix` comes before its segment, and ends with these `rounds`."""

    part: Part
    prefix: str
    rounds: tuple[int, ...]

    def turns(self) -> Iterator[tuple[int, "int | None"]]:
        """The way to it, outermost first, as numbers that sort in the order in which writes merge.

        Each comes with a bit for each lower number that is upstream of it, or with None if it counts rounds.
        """
        rounds = iter(self.rounds)
        for construct, arm in self.part.trail:
            if construct.kind == "loop":
                yield next(rounds, 0), None
            elif construct.kind == "graph":
                for stage, index, block in construct.blocks[arm]:
                    yield from ((stage, -1), (index, block.above))
                    yield from [(next(rounds, 0), None)] if block.inside else ()
                yield from ((int(number), 0) for number in re.findall(r"send:(\d+)/$", self.prefix))
            else:
                yield list(construct.arms).index(arm), 0 if construct.kind == "parallel" else -1


class Decider(NamedTuple):
    """The branch, the loop, or the graph with the `source` of the edges, that makes a decision."""

    construct: Construct
    source: str = ""

    @property
    def targets(self) -> set[str]:
        made = self.construct
        return set(made.targets(self.source, "route") if made.kind == "graph" else made.shape.get("cases", ()))


class Layout:
    """The parts under one prefix, in the order in which their writes merge."""

    def __init__(self, shape: dict[str, Any]) -> None:
        self.shape = shape
        self.parts: dict[str, Part] = {}
        self.constructs: list[Construct] = []
        self.deciders: dict[str, Decider] = {}
        self._taken: Counter[str] = Counter()
        self._read(shape, ())

    def steps(self, address: str) -> list[Step] | None:
        """The parts that `address` is in, outermost first; or None if it names one that the flow does not have."""
        found: list[Step] = []
        layout: Layout | None = self
        prefix, rounds = "", []
        for segment in address.split("/"):
            if layout is None:
                break
            if segment.startswith("round:"):
                rounds.append(int(segment[6:]))
            elif ":" not in segment and "#" not in segment:
                if segment not in layout.parts:
                    return None
                found.append(Step(layout.parts[segment], prefix, tuple(rounds)))
                layout, rounds = found[-1].part.inner, []
            elif segment.startswith("timeout:"):
                break
            prefix += f"{segment}/"
        return found

    def decider(self, address: str) -> Decider | None:
        steps = self.steps(address)
        layout = None if steps is None else steps[-1].part.inner if steps else self
        return layout.deciders.get(address.rpartition("/")[2]) if layout else None

    def is_upstream(self, a: str, b: str) -> bool | None:
        """Whether the node at `b` sees the writes of that at `a`, if the flow has both."""
        turns = ([turn for step in self.steps(at) or () for turn in step.turns()] for at in (a, b))
        for (one, _), (other, upstream) in zip(*turns, strict=False):
            if one != other:
                return one < other and (upstream is None or bool(upstream >> one & 1))
        return None

    def sort_key(self, address: str) -> list[int]:
        return [number for step in self.steps(address) or () for number, _ in step.turns()]

    def all_parts(self) -> Iterator[Part]:
        for part in self.parts.values():
            yield part
            yield from part.inner.all_parts() if part.inner else ()

    def _read(self, shape: dict[str, Any], trail: tuple[tuple[Construct, Any], ...]) -> None:
        kind = shape["type"]
        if kind in _SINGLE or (kind == "group" and shape["id"]):
            return self._add(shape, trail, Layout(shape["body"]) if "body" in shape else None)
        made = Construct(shape)
        for label, arm in _arms_of(shape).items():
            self._read(arm, (*trail, (made, label)))
            if kind == "graph":
                self._add_router(made, label, made.arms[label][0])
        first = made.members[0]
        if kind == "recover":
            self._add(shape, (*trail, (made, "handler")), None)
        elif kind == "retry":
            single = _is_single(shape["body"])
            made.own = ("" if single else f"~{first}") + self._namesake(f"attempt:{single}:{first}")
        elif kind == "timeout":
            made.own = f"timeout:{first}{self._namesake(f'timeout:{first}')}"
        elif kind in ("branch", "loop"):
            made.own = f"until:{first}" if kind == "loop" else f"route:{first}{self._namesake(f'route:{first}')}"
            self.deciders[made.own] = Decider(made)
        elif kind == "graph":
            self._add_router(made, START, START)
        self.constructs.append(made)

    def _add(self, shape: dict[str, Any], trail: tuple[tuple[Construct, Any], ...], inner: "Layout | None") -> None:
        self.parts[shape["id"]] = Part(shape["name"], shape["id"], trail, inner, shape["type"] == "group")
        for construct, label in trail:
            construct.arms.setdefault(label, []).append(shape["id"])

    def _add_router(self, graph: Construct, source: str, own: str) -> None:
        """A shape does not say how many routers a node has. Those after its first are taken as they were recorded."""
        if graph.targets(source, "route"):
            graph.routes[source] = f"route:{own}{self._namesake(f'route:{own}')}"
            self.deciders[graph.routes[source]] = Decider(graph, source)

    def _namesake(self, name: str) -> str:
        self._taken[name] += 1
        return "" if self._taken[name] == 1 else f"~{self._taken[name]}"


def _arms_of(shape: dict[str, Any]) -> dict[Any, Any]:
    if shape["type"] == "branch":
        return {**shape["cases"], **({None: shape["default"]} if shape.get("default") else {})}
    return shape.get("nodes") or dict(enumerate(shape.get("parts") or [shape["body"]]))


def _is_single(shape: dict[str, Any]) -> bool:
    return shape["type"] in _SINGLE or (shape["type"] in _WRAPPERS and _is_single(shape["body"]))
