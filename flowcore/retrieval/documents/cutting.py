"""Paragraphs to passages."""

import re
from collections.abc import Iterable, Iterator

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


def cut(paragraphs: Iterable[str]) -> Iterator[str]:
    """Passages that hold as many whole paragraphs as fit. A longer one is cut between sentences, into even parts."""
    held: list[str] = []
    size = 0
    for paragraph in paragraphs:
        for part in _parts(paragraph.strip("\n").rstrip()):
            if held and size + _size(part) > PASSAGE_BYTES:
                yield "\n\n".join(held)
                held, size = [], 0
            held.append(part)
            size += _size(part) + 2
    if held:
        yield "\n\n".join(held)


def _parts(paragraph: str) -> list[str]:
    left = _size(paragraph)
    if left <= PASSAGE_BYTES:
        return [paragraph] if paragraph else []
    parts, size, share = [""], 0, _share(left)
    for piece in _pieces(paragraph):
        if size and (size + _size(piece) > PASSAGE_BYTES or size + _size(piece) / 2 > share):
            left -= size
            parts.append("")
            size, share = 0, _share(left)
        parts[-1] += piece
        size += _size(piece)
    return [part.strip() for part in parts if part.strip()]


def _share(size: int) -> float:
    return size / -(-size // PASSAGE_BYTES)


def _pieces(text: str, level: int = 0) -> Iterator[str]:
    """Pieces that each fit a passage, and that join to give `text`."""
    if _size(text) <= PASSAGE_BYTES:
        yield text
    elif level == len(_BREAKS):
        step = PASSAGE_BYTES // 4
        yield from (text[start : start + step] for start in range(0, len(text), step))
    else:
        start = 0
        for found in _BREAKS[level].finditer(text):
            yield from _pieces(text[start : found.end()], level + 1)
            start = found.end()
        yield from _pieces(text[start:], level + 1)


def _size(text: str) -> int:
    return len(text.encode())
