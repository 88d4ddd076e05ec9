"""Jupyter notebooks."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from flowcore.retrieval.documents.document import Block, Document, Section, Source, label, left_out
from flowcore.retrieval.documents.formats.markdown import unnumbered_blocks


def read_notebook(source: Source) -> Document:
    """A section for each cell, or for each heading in one, under the headings of the cells before it."""
    sections, title = [], ""
    trail: list[Block] = []
    missed: Counter[str] = Counter()
    for number, cell in enumerate(json.loads(source.text())["cells"], 1):
        held: list[Block] = []
        for block in _blocks(cell, missed):
            if block.level:
                trail, title = [*(above for above in trail if above.level < block.level), block], title or block.text
                held = []
                continue
            if not held:
                names = [label(above.text) for above in trail]
                place = {"heading": names[-1], "headings": names} if names else {}
                sections.append(Section(held, {**place, "cell": number}))
            held.append(block)
    return Document(sections or [Section([title])], label(title), left_out(missed))


def _blocks(cell: Mapping[str, Any], missed: Counter[str]) -> Iterator[Block]:
    text = "".join(cell.get("source", ""))
    if cell.get("cell_type") == "markdown":
        yield from unnumbered_blocks(text)
        return
    yield Block(text)
    for output in cell.get("outputs", ()):
        shown = output.get("data", {})
        if any(kind.startswith("image/") for kind in shown):
            missed["picture"] += 1
        elif output.get("output_type") == "error":
            yield Block(f"{output.get('ename')}: {output.get('evalue')}")
        else:
            yield Block("".join(output.get("text") or shown.get("text/markdown") or shown.get("text/plain", "")))
