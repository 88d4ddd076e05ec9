"""Paragraphs to passages."""

import re
from collections.abc import Iterable, Iterator

from flowcore.retrieval.documents.document import Block
from flowcore.retrieval.documents.tables import cells_of, record

PASSAGE_BYTES = 800
"""In UTF-8, since bytes follow a model's tokens across scripts better than characters do: about 180 tokens."""

_ABBREVIATION = r"(?<!\b[A-Z]\.)(?<!\b(?:Mr|Ms|Dr|St|No|Nr|vs|al|ca)\.)(?<!\b(?:Mrs|Fig|e\.g|i\.e|z\.B)\.)(?<!\n\d\.)"

# From the best place for a cut to the worst. Each matches what a piece ends with.
_BREAKS = (
    re.compile(
        rf"[.!?؟।॥۔։።]{_ABBREVIATION}[\"'”’»)\]]{{0,3}}\s++(?![a-z])"  # the end of a sentence
        r"|[。！？][」』”）]{0,3}\s*"
        r"|\n(?= {0,8}(?:[-*+|•]|\d{1,3}[.)]) )"  # or of a list item or a table row
    ),
    re.compile(r"\n"),
    re.compile(r"[,;:،]\s|[，、；]"),
    re.compile(r"\s"),
)


def cut(paragraphs: Iterable[Block], limit: int = PASSAGE_BYTES) -> Iterator[Block]:
    """Passages that hold as many whole paragraphs as fit. A longer one is cut between sentences, into even parts."""
    held: list[Block] = []
    size = 0
    for paragraph in paragraphs:
        for part in (_table_parts if paragraph.header else _parts)(paragraph, limit):
            if held and size + _size(part.text) > limit:
                yield _joined(held)
                held, size = [], 0
            held.append(part)
            size += _size(part.text) + 2
    if held:
        yield _joined(held)


def _joined(parts: list[Block]) -> Block:
    return Block("\n\n".join(part.text for part in parts), line=parts[0].line)


def _table_parts(table: Block, limit: int) -> Iterator[Block]:
    """Whole rows under the header. A row that is too long for that has a column's name before each of its cells."""
    room, names = limit - _size(table.header), cells_of(table.header.partition("\n")[0])
    rows: list[str] = []
    size, start = 0, table.line
    for at, row in enumerate(table.text.split("\n"), table.header.count("\n") + 1):
        line = table.line and table.line + at
        if rows and size + _size(row) >= room:
            yield Block("\n".join([table.header, *rows]), line=start)
            rows, size, start = [], 0, line
        if _size(row) < room:
            rows.append(row)
            size += _size(row) + 1
        else:
            yield from (Block(part.text, line=line) for part in _parts(Block(record(names, cells_of(row))), limit))
            start = line and line + 1
    if rows:
        yield Block("\n".join([table.header, *rows]), line=start)


def _parts(paragraph: Block, limit: int) -> Iterator[Block]:
    text = paragraph.text.strip("\n").rstrip()
    left = _size(text)
    if left <= limit:
        yield from [Block(text, line=paragraph.line)] if text else []
        return
    parts, size, share = [""], 0, _share(left, limit)
    for piece in _pieces(text, limit):
        if size and (size + _size(piece) > limit or size + _size(piece) / 2 > share):
            left -= size
            parts.append("")
            size, share = 0, _share(left, limit)
        parts[-1] += piece
        size += _size(piece)
    lines = 0
    for part in parts:
        if part.strip():
            blank = part.count("\n", 0, len(part) - len(part.lstrip()))
            yield Block(part.strip(), line=paragraph.line and paragraph.line + lines + blank)
        lines += part.count("\n")


def _share(size: int, limit: int) -> float:
    return size / -(-size // limit)


def _pieces(text: str, limit: int, level: int = 0) -> Iterator[str]:
    """Pieces that each fit a passage, and that join to give `text`."""
    if _size(text) <= limit:
        yield text
    elif level == len(_BREAKS):
        step = limit // 4
        yield from (text[start : start + step] for start in range(0, len(text), step))
    else:
        start = 0
        for found in _BREAKS[level].finditer(text):
            yield from _pieces(text[start : found.end()], limit, level + 1)
            start = found.end()
        yield from _pieces(text[start:], limit, level + 1)


def _size(text: str) -> int:
    return len(text.encode())
