"""A diagram as Mermaid."""

import re
from collections.abc import Iterator, Mapping

from flowcore.viewer.diagram import Box, Diagram, diagram_of
from flowcore.viewer.subjects import Drawable, shape_of
from flowcore.viewer.wording import visible

_SHAPES = {
    "start": '(["start"])',
    "end": '(["end"])',
    "junction": '((" "))',
    "node": '["{}"]',
    "each": '[["{}"]]',
    "decision": '{{{{"{}"}}}}',
}
_SPECIAL = re.compile(r"[^\w ,.()\-\x80-\U0010ffff]|(?<![^\W_])_|_(?![^\W_])|^ | $|^-|(?<=\d)[.)](?= )|(?<=direction) ")


def as_mermaid(flow: Drawable) -> str:
    """A Mermaid flowchart of a flow, or of the flow that made a run."""
    diagram = diagram_of(shape_of(flow))
    names = {box: f"n{number}" for number, box in enumerate(diagram.all_boxes())}
    return "\n".join(["flowchart TD", *_lines(diagram, names, "  ")])


def _lines(diagram: Diagram, names: Mapping[Box, str], indent: str) -> Iterator[str]:
    for box in diagram.boxes:
        notes = ", ".join(("each item",) * (box.kind == "each") + box.notes)
        label = _quoted(f"{box.label} ({notes})" if box.label and notes else box.label or notes)
        if box.inside:
            yield f'{indent}subgraph {names[box]} ["{label or " "}"]'
            yield f"{indent}  direction TB"
            yield from _lines(box.inside, names, f"{indent}  ")
            yield f"{indent}end"
        else:
            yield f"{indent}{names[box]}{_SHAPES[box.kind].format(label)}"
    order = {box: number for number, box in enumerate(diagram.boxes)}
    for arrow in sorted(diagram.arrows, key=lambda arrow: order[arrow.source]):
        line = "-->" if arrow.kind == "plain" else "-.->"
        label = f'|"{_quoted(arrow.label)}"|' if arrow.label else ""
        yield f"{indent}{names[arrow.source]} {line}{label} {names[arrow.target]}"


def _quoted(text: str) -> str:
    """`text` with an entity for all that Mermaid would take for syntax, HTML or Markdown."""
    return _SPECIAL.sub(lambda found: f"#{ord(found[0])};", visible(text))
