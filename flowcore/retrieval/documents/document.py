"""What every reader gives, and the limits that they share."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

import attrs

from flowcore.core import FlowcoreError

MAX_FILE_BYTES = 50_000_000
MAX_UNPACKED_BYTES = 100_000_000
"""What a compressed file, or a table with its column names repeated, may grow to."""

_LONGEST_LABEL = 200


class Unreadable(FlowcoreError):
    """A file gives no passages. The message says why, in words that follow the file's name."""


@attrs.frozen
class Section:
    """Paragraphs that may share a passage. `place` says where in the file they are, and becomes metadata."""

    paragraphs: Sequence[str]
    place: Mapping[str, Any] = attrs.field(factory=dict)
    title: str = ""


@attrs.frozen
class Document:
    """`gaps` says which parts could not be read."""

    sections: Iterable[Section]
    title: str = ""
    gaps: str = ""


@attrs.frozen
class Block:
    """A paragraph, or with a `level` from 1, a heading."""

    text: str
    level: int = 0


def outlined(blocks: Iterable[Block], title: str = "") -> Document:
    """A section for each heading. With no `title`, the first top heading, or one that opens the file, is the title."""
    kept = [block for block in blocks if block.text.strip()]
    candidates = (block.text for at, block in enumerate(kept) if block.level == 1 or (block.level and not at))
    return Document(_sections(kept), label(title) or label(next(candidates, "")))


def _sections(blocks: Sequence[Block]) -> Iterator[Section]:
    starts = [at for at, block in enumerate(blocks) if block.level] + [len(blocks)]
    yield Section([block.text for block in blocks[: starts[0]]])
    trail: list[Block] = []
    for start, end in pairwise(starts):
        heading = blocks[start]
        trail = [*(above for above in trail if above.level < heading.level), heading]
        names = [label(above.text) for above in trail]
        paragraphs = [block.text for block in blocks[start + 1 : end]]
        # A heading is the only trace of its words if nothing is under it, or if it is too long to be a label.
        has_children = end < len(blocks) and blocks[end].level > heading.level
        if not (paragraphs or has_children) or len(heading.text) > _LONGEST_LABEL:
            paragraphs.insert(0, heading.text)
        yield Section(paragraphs, {"heading": names[-1], "headings": names})


def label(text: str) -> str:
    """`text` as one short line."""
    return " ".join(text[: 10 * _LONGEST_LABEL].split())[:_LONGEST_LABEL]


def some(noun: str, numbers: Sequence[int]) -> str:
    """As in "page 3" or "pages 3, 4, 5, 6, 7 and 2 more"."""
    more = f" and {len(numbers) - 5} more" if len(numbers) > 5 else ""
    return f"{noun}{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers[:5]))}{more}"
