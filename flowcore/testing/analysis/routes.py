"""The routes that a flow has, and which of them its runs took."""

import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from flowcore.core import END, START
from flowcore.core.machine import DecisionDraft, VisitDraft

_COUNTED = re.compile(r"(?:^|(?<=/))(?:round|attempt|send):[^/]*/")


class Route(NamedTuple):
    """`where` is a branch's decision, or a graph's node. A `target` of None is a branch's default."""

    where: str
    source: str
    target: str | None
    cases: tuple[str, ...] = ()  # of a branch

    def __str__(self) -> str:
        source, target = ({START: "START", END: "END", None: "(default)"}.get(end, end) for end in self[1:3])
        return f"{self.where[: self.where.rfind('/') + 1]}{source} -> {target}"


def routes_in(shape: dict[str, Any], prefix: str = "") -> Iterator[Route]:
    parts = [*shape.get("parts", ()), *shape.get("cases", {}).values(), *shape.get("nodes", {}).values()]
    if shape["type"] == "branch":
        cases = tuple(shape["cases"])
        for target in (*cases, *[None] * bool(shape["default"])):
            yield Route(prefix + shape["id"], shape["name"], target, cases)
    elif shape["type"] == "graph":
        for source, target, kind in shape["edges"]:
            if kind != "edge":
                own = START if source == START else _first(shape["nodes"][source])
                yield Route(f"{prefix}route:{own}" if kind == "route" else prefix + own, source, target)
    elif shape["type"] in ("group", "subflow") and shape["id"]:
        prefix += shape["id"] + "/"
    for part in filter(None, (*parts, shape.get("default"), shape.get("body"))):
        yield from routes_in(part, prefix)


def labels_in(shape: dict[str, Any]) -> Iterator[str]:
    """What the flow's routers may say."""
    return (route.target for route in routes_in(shape) if route.target not in (None, END))


def _first(shape: dict[str, Any]) -> str:
    if shape.get("id") and shape["type"] not in ("branch", "recover"):
        return shape["id"]  # type: ignore[no-any-return]
    inner = shape.get("parts") or list((shape.get("cases") or shape.get("nodes") or {}).values()) or [shape["body"]]
    return _first(inner[0])


class Coverage:
    """The turns that runs took."""

    def __init__(self) -> None:
        self._turns: set[tuple[str, str]] = set()

    def add(self, log: Iterable[Any]) -> None:
        for item in log:
            if type(item) is DecisionDraft and item.kind == "route":
                self._turns.update((item.address, target) for target in item.value)
            elif type(item) is VisitDraft and item.moves:
                self._turns.update((item.address, target) for target in (*item.moves.goto, *item.moves.sends))

    def untaken(self, shape: dict[str, Any]) -> tuple[str, ...]:
        turns = {(_COUNTED.sub("", address), target) for address, target in self._turns}
        missed = (route for route in routes_in(shape) if not any(_is_turn(route, *turn) for turn in turns))
        return tuple(dict.fromkeys(map(str, missed)))


def _is_turn(route: Route, address: str, target: str) -> bool:
    if route.cases:
        return address == route.where and (
            target not in route.cases if route.target is None else target == route.target
        )
    # A graph's node may have several routers, and a goto may come from a node inside it.
    return target == route.target and f"{address}/".startswith((f"{route.where}/", f"{route.where}~"))
