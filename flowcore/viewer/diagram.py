"""A flow's shape as boxes and arrows. Mermaid and SVG are two ways of writing this down."""

from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, Literal, NamedTuple

import attrs

from flowcore.core import JournalError

START, END = "__start__", "__end__"


@attrs.define(eq=False)
class Box:
    """`place` is what the addresses of its entries come to without rounds, attempts, items and sends."""

    kind: Literal["start", "end", "junction", "node", "each", "decision", "frame"]
    label: str = ""
    place: str | None = None
    inside: "Diagram | None" = None
    tries: tuple[str, ...] = ()
    timeouts: tuple[str, ...] = ()

    @property
    def notes(self) -> tuple[str, ...]:
        """How it is wrapped."""
        return self.tries + self.timeouts


class Condition(NamedTuple):
    """The choice made at `place` was `value`; or, with no value, was none of `others`."""

    place: str
    value: str | None
    others: tuple[str, ...] = ()


@attrs.frozen(eq=False)
class Arrow:
    source: Box
    target: Box
    label: str = ""
    when: Condition | None = None
    kind: Literal["plain", "choice", "error"] = "plain"


@attrs.define
class Diagram:
    boxes: list[Box] = attrs.field(factory=list)
    arrows: list[Arrow] = attrs.field(factory=list)

    def all_boxes(self) -> Iterator[Box]:
        for box in self.boxes:
            yield box
            if box.inside:
                yield from box.inside.all_boxes()

    def checked(self) -> "Diagram":
        """Raises `TypeError` if a label is not text, as one from a damaged file may not be."""
        for part in (self, *(box.inside for box in self.all_boxes() if box.inside)):
            labels = [*(box.label for box in part.boxes), *(arrow.label for arrow in part.arrows)]
            if not all(isinstance(label, str) for label in labels):
                raise TypeError("A label is not text.")
        return self


def diagram_of(shape: Any) -> Diagram:
    try:
        while shape["type"] == "group" and not shape["id"]:  # a frame around everything says nothing
            shape = shape["body"]
        return _Builder(Counter()).whole(shape, "").checked()
    except (LookupError, TypeError, ValueError, AttributeError, StopIteration) as error:
        raise JournalError(
            "The recording cannot be drawn: the shape of its flow is damaged. flowcore show still prints the run."
        ) from error


class _Part(NamedTuple):
    """Where arrows enter and leave a piece of a flow. `first` is the segment that names its decisions."""

    entries: list[Box]
    exits: list["_Exit"]
    first: str


class _Exit(NamedTuple):
    box: Box
    label: str = ""
    when: Condition | None = None


class _Builder:
    def __init__(self, loops: Counter[str]) -> None:
        self.diagram, self.loops, self.first = Diagram(), loops, ""

    def whole(self, shape: Any, under: str) -> Diagram:
        start = self.add(Box("start"))
        part = self.part(shape, under)
        self.link([_Exit(start)], part.entries)
        self.link(part.exits, [self.add(Box("end"))])
        self.first = part.first
        self.drop_idle_junctions()
        return self.diagram

    def part(self, shape: Any, under: str) -> _Part:
        match shape["type"]:
            case "sequence":
                parts = [self.part(part, under) for part in shape["parts"]]
                for before, after in pairwise(parts):
                    self.link(before.exits, after.entries)
                return _Part(parts[0].entries, parts[-1].exits, parts[0].first)
            case "parallel":
                parts = [self.part(part, under) for part in shape["parts"]]
                entries, exits = [box for p in parts for box in p.entries], [way for p in parts for way in p.exits]
                return _Part(entries, exits, parts[0].first)
            case "branch":
                return self.branch(shape, under)
            case "loop":
                return self.loop(shape, under)
            case "graph":
                return self.graph(shape, under)
            case "recover":
                body = self.single(shape["body"], under)
                fallback = self.add(Box("node", shape["name"], under + shape["id"]))
                self.diagram.arrows.append(Arrow(body.entries[0], fallback, "on error", kind="error"))
                return _Part(body.entries, [*body.exits, _Exit(fallback)], body.first)
        return self.single(shape, under)

    def single(self, shape: Any, under: str) -> _Part:
        """`shape` as one box: a frame around it, unless it is one node."""
        match shape["type"]:
            case "retry" | "timeout":
                part = self.single(shape["body"], under)
                if "attempts" in shape:
                    part.entries[0].tries += (f"{shape['attempts']} tries",)
                else:
                    part.entries[0].timeouts += (f"{float(shape['seconds']):g} s limit",)
                return part
            case "group" | "subflow":
                own = shape["id"]
                box, first = self.frame(shape["body"], f"{under}{own}/" if own else under)
                box.label, box.place, first = shape["name"], under + own if own else None, own or first
            case "sequence" | "parallel" | "branch" | "loop" | "graph" | "recover":
                box, first = self.frame(shape, under)
            case kind:  # a kind from a later version is drawn as a node
                first = shape.get("id", "")
                box = Box("each" if kind == "each" else "node", shape.get("name", kind), under + first)
        return _Part([self.add(box)], [_Exit(box)], first)

    def frame(self, shape: Any, under: str) -> tuple[Box, str]:
        inner = _Builder(self.loops)
        inner.whole(shape, under)
        inner.drop_plain_ends()
        return Box("frame", inside=inner.diagram), inner.first

    def branch(self, shape: Any, under: str) -> _Part:
        place, exits, firsts = under + shape["id"], [], []
        decision = self.add(Box("decision", shape["name"], place))
        cases = [(label, Condition(place, label), case) for label, case in shape["cases"].items()]
        if shape["default"]:
            cases.append(("otherwise", Condition(place, None, tuple(shape["cases"])), shape["default"]))
        for label, when, case in cases:
            part = self.part(case, under)
            self.link([_Exit(decision, label, when)], part.entries)
            exits += part.exits
            firsts.append(part.first)
        return _Part([decision], exits, firsts[0])

    def loop(self, shape: Any, under: str) -> _Part:
        body = self.part(shape["body"], under)
        shared = f"{under}until:{body.first}"  # by loops that begin with the same node, which count from the innermost
        place = f"{shared}@{self.loops[shared]}"
        self.loops[shared] += 1
        decision = self.add(Box("decision", f"until {shape['until'] or 'done'}", place))
        entries = body.entries
        if len(entries) > 1:
            entries = [self.add(Box("junction"))]
            self.link([_Exit(entries[0])], body.entries)
        self.link(body.exits, [decision])
        self.link([_Exit(decision, "again", Condition(place, "False"))], entries)
        return _Part(entries, [_Exit(decision, "", Condition(place, "True"))], body.first)

    def graph(self, shape: Any, under: str) -> _Part:
        start = self.add(Box("junction"))
        parts = {name: self.part(node, under) for name, node in shape["nodes"].items()}
        end, first = self.add(Box("junction")), next(iter(parts.values())).first
        leaving = {source for source, _, _ in shape["edges"]}
        jumping = {source for source, _, kind in shape["edges"] if kind == "goto"}
        edges = [*shape["edges"], *([name, END, "edge"] for name in parts if name not in leaving)]
        parts |= {START: _Part([], [_Exit(start)], START), END: _Part([end], [], END)}
        labels: dict[tuple[str, str], list[str]] = {}
        for source, target, label in shape["labels"]:
            labels.setdefault((source, target), []).append(label)
        for source, target, kind in edges:
            own = parts[source].first
            when = {"route": Condition(f"{under}route:{own}", target), "goto": Condition(under + own, target)}.get(kind)
            when = when or (Condition(under + own, "") if source in jumping else None)
            label = ", ".join(labels.get((source, target), ()))
            style: Literal["plain", "choice"] = "plain" if kind == "edge" else "choice"
            for way in parts[source].exits:
                self.diagram.arrows += [Arrow(way.box, box, label, when, style) for box in parts[target].entries]
        return _Part([start], [_Exit(end)], first)

    def add(self, box: Box) -> Box:
        self.diagram.boxes.append(box)
        return box

    def link(self, exits: list[_Exit], entries: list[Box]) -> None:
        if len(entries) > 1 and (len(exits) > 1 or exits[0].when):
            junction = self.add(Box("junction"))
            self.link(exits, [junction])
            exits = [_Exit(junction)]
        for source, label, when in exits:
            self.diagram.arrows += [Arrow(source, box, label, when, "choice" if when else "plain") for box in entries]

    def drop_idle_junctions(self) -> None:
        """A junction with one plain arrow on one side is no more than the box at that arrow's other end."""
        into, out_of = self.by_box()
        same: dict[Box, Box] = {}
        dropped: set[Arrow] = set()
        for box in self.diagram.boxes:
            for arrows in (into[box], out_of[box]) if box.kind == "junction" else ():
                other = arrows and (arrows[0].source if arrows[0].target is box else arrows[0].target)
                if other and len(arrows) == 1 and arrows[0].kind == "plain" and other.kind != "junction":
                    same[box] = other
                    dropped.add(arrows[0])
                    break
        self.diagram.boxes = [box for box in self.diagram.boxes if box not in same]
        self.diagram.arrows = [
            attrs.evolve(
                arrow, source=same.get(arrow.source, arrow.source), target=same.get(arrow.target, arrow.target)
            )
            for arrow in self.diagram.arrows
            if arrow not in dropped
        ]

    def drop_plain_ends(self) -> None:
        """Inside a frame, the start and the end are drawn only where a choice leads from or to them."""
        into, out_of = self.by_box()
        ends = [box for box in self.diagram.boxes if box.kind in ("start", "end")]
        idle = {box for box in ends if all(arrow.kind == "plain" for arrow in (*into[box], *out_of[box]))}
        self.diagram.boxes = [box for box in self.diagram.boxes if box not in idle]
        self.diagram.arrows = [a for a in self.diagram.arrows if idle.isdisjoint((a.source, a.target))]

    def by_box(self) -> tuple[dict[Box, list[Arrow]], dict[Box, list[Arrow]]]:
        into: dict[Box, list[Arrow]] = {box: [] for box in self.diagram.boxes}
        out_of: dict[Box, list[Arrow]] = {box: [] for box in self.diagram.boxes}
        for arrow in self.diagram.arrows:
            into[arrow.target].append(arrow)
            out_of[arrow.source].append(arrow)
        return into, out_of
