"""A diagram as SVG, with a run's trail on it if there is one. Its look is in assets/graph.css."""

from collections.abc import Iterator
from html import escape
from itertools import pairwise
from math import copysign

from rich.cells import cell_len

from flowcore.viewer.diagram import Arrow, Box, Diagram, diagram_of
from flowcore.viewer.layout import Point, Route, Spot, lay_out
from flowcore.viewer.subjects import Drawable, asset, shape_of
from flowcore.viewer.trail import Mark, Trail
from flowcore.viewer.wording import cut, visible

_COLUMN, _SMALL_COLUMN = 7.25, 6.1  # the width of a character in graph.css's two sizes of type
_LONGEST, _LONGEST_NOTE = 28, 48
_MARGIN, _PADDING, _HEADING = 14.0, 12.0, 26.0


def as_svg(flow: Drawable) -> str:
    """A picture of a flow, or of the flow that made a run. It is ASCII, so it can be saved in any encoding."""
    picture = svg_of(diagram_of(shape_of(flow)), style=asset("graph.css"))
    return picture.encode("ascii", "xmlcharrefreplace").decode()


def svg_of(diagram: Diagram, trail: Trail | None = None, style: str = "") -> str:
    body, (width, height) = _draw(diagram, trail)
    width, height = width + 2 * _MARGIN, height + 2 * _MARGIN
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" class="flowcore-graph" width="{width:.0f}" height="{height:.0f}" '
        f'viewBox="{-_MARGIN:.0f} {-_MARGIN:.0f} {width:.0f} {height:.0f}" role="img" aria-label="The flow\'s graph">'
        f"{style and f'<style>{style}</style>'}{body}</svg>"
    )


def _draw(diagram: Diagram, trail: Trail | None) -> tuple[str, Point]:
    marks = {box: trail.marks[box] if trail else None for box in diagram.boxes}
    insides = {box: _draw(box.inside, trail) for box in diagram.boxes if box.inside}
    sizes = {box: _size(box, marks[box], insides[box][1] if box in insides else None) for box in diagram.boxes}
    layout = lay_out(diagram, sizes, lambda text: (_width(text, _SMALL_COLUMN) + 8, 14) if text else (0, 0))
    taken = trail.taken if trail else set()
    arrows = sorted(diagram.arrows, key=taken.__contains__)  # what was taken is drawn on top
    parts = [_arrow(a, layout.routes[a], "taken" if a in taken else "skipped" if trail else "") for a in arrows]
    parts += ["".join(_box(box, layout.spots[box], marks[box], insides.get(box))) for box in diagram.boxes]
    return "".join(parts), (layout.width, layout.height)


def _shown(text: str, longest: int = _LONGEST) -> str:
    return cut(visible(text), longest)


def _width(text: str, column: float, longest: int = _LONGEST) -> float:
    return cell_len(_shown(text, longest)) * column


def _note(box: Box, mark: Mark | None) -> str:
    """The small print of a box: what happened there, or else how it is wrapped.

    Beside a run, the number of tries that are allowed would read as the number that were made.
    """
    happened = []
    if mark and box.kind != "decision":
        happened += [f"×{mark.times:,}"] * (mark.times > 1)
        for word, count in (("retried", mark.retried), (mark.status, mark.alike)):
            if count and word not in ("done", "skipped"):
                happened.append(f"{count:,} {word}" if mark.times > 1 else word)
    return ", ".join(happened or (*["each item"] * (box.kind == "each"), *(box.timeouts if mark else box.notes)))


def _size(box: Box, mark: Mark | None, inside: Point | None) -> Point:
    label, note = _width(box.label, _COLUMN), _width(_note(box, mark), _SMALL_COLUMN, _LONGEST_NOTE)
    if inside:
        return max(inside[0], label + note + 10) + 2 * _PADDING, inside[1] + _PADDING + _HEADING
    if box.kind in ("start", "end", "junction"):
        return (7, 7) if box.kind == "junction" else (13, 13)
    return max(label, note, 28) + 2 * _PADDING, 40 if note else 28


def _box(box: Box, spot: Spot, mark: Mark | None, inside: tuple[str, Point] | None) -> Iterator[str]:
    width, height, note = spot.width, spot.height, _note(box, mark)
    classes = ["box", box.kind, *([mark.status, *["retried"] * bool(mark.retried)] if mark else ())]
    place = "" if box.place is None else f' data-place="{escape(visible(box.place))}"'
    corner = f"{spot.x - width / 2:.1f} {spot.y - height / 2:.1f}"
    yield f'<g class="{" ".join(classes)}"{place} transform="translate({corner})">'
    if box.label:
        yield f"<title>{escape(visible(', '.join(filter(None, (box.label, note)))))}</title>"
    if box.kind == "each":
        yield f'<rect x="5" y="4" width="{width:.1f}" height="{height - 8:.0f}" rx="7"/>'
    rounded = 7 if box.kind in ("node", "each", "frame") else height / 2
    yield f'<rect width="{width:.1f}" height="{height:.0f}" rx="{rounded}"/>'
    if inside:
        yield _text("name", _PADDING, 14, box.label) + _text("note", width - _PADDING, 14, note)
        yield f'<g transform="translate({(width - inside[1][0]) / 2:.1f} {_HEADING})">{inside[0]}</g>'
    else:
        yield _text("name", width / 2, 14, box.label) + _text("note", width / 2, 29, note)
    yield "</g>"


def _text(kind: str, x: float, y: float, text: str) -> str:
    shown = _shown(text, _LONGEST_NOTE if kind == "note" else _LONGEST)
    return text and f'<text class="{kind}" x="{x:.1f}" y="{y:.1f}">{escape(shown)}</text>'


def _arrow(arrow: Arrow, route: Route, status: str) -> str:
    points = route.points
    (x, y), (_, before) = points[-1], points[-2]
    if route.detour:
        line, head = " L".join(f"{x:.1f} {y:.1f}" for x, y in points), "l6 -3.5 v7"
    else:
        back = copysign(6, before - y)
        bends = (
            f" C{x1:.1f} {(y1 + y2) / 2:.1f} {x2:.1f} {(y1 + y2) / 2:.1f} {x2:.1f} {y2:.1f}"
            for (x1, y1), (x2, y2) in pairwise([*points[:-1], (x, y + back)])
        )
        line, head = f"{points[0][0]:.1f} {points[0][1]:.1f}{''.join(bends)} V{y:.1f}", f"l-3.5 {back:.0f} h7"
    tip = "" if arrow.target.kind == "junction" else f'<path class="head" d="M{x:.1f} {y:.1f} {head}z"/>'
    label = _text("label", *route.label, arrow.label)
    return f'<g class="arrow {arrow.kind} {status}"><path d="M{line}"/>{tip}{label}</g>'
