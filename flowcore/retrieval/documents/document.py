"""What every reader gives, and the limits that they share."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

import attrs

from flowcore.core import FlowcoreError
from flowcore.retrieval.documents.decoding import COLOUR, CONTROL, as_text, tidy

MAX_FILE_BYTES = 50_000_000
MAX_UNPACKED_BYTES = 100_000_000
"""What a compressed file, or a table with its column names repeated, may grow to."""

_LONGEST_LABEL = 200
_SAMPLE = 100_000


class Unreadable(FlowcoreError):
    """A file gives no passages. The message says why, in words that follow the file's name."""


@attrs.frozen
class Source:
    """A file as a reader gets it, with the options of the sync."""

    data: bytes
    passage_bytes: int
    encoding: str | None = None
    ocr: bool = False

    def text(self, declared: str | None = None) -> str:
        """The file as tidy text. `declared` is the encoding that it names, and gives way to the user's."""
        text = COLOUR.sub("", as_text(self.data, self.encoding or declared)).rstrip("\0\x1a")
        sample = text[:_SAMPLE]
        if len(CONTROL.findall(sample)) + sample.count("\ufffd") > max(len(sample) // 50, 1):
            raise Unreadable("it is binary, not text")
        return tidy(text)


@attrs.frozen
class Block:
    """A paragraph, or with a `level` from 1, a heading. `line` is where it begins in a file that has lines.

    With a `header`, it is a table: each line of `text` is a row, and the header goes above them in every passage.
    """

    text: str
    level: int = 0
    line: int = 0
    header: str = ""


@attrs.frozen
class Section:
    """Paragraphs that may share a passage. `place` says where in the file they are, and becomes metadata."""

    paragraphs: Sequence[Block | str]
    place: Mapping[str, Any] = attrs.field(factory=dict)
    title: str = ""


@attrs.frozen
class Document:
    """`gaps` says which parts were left out, each in a clause. `metadata` goes with every passage."""

    sections: Iterable[Section]
    title: str = ""
    gaps: Sequence[str] = ()
    metadata: Mapping[str, Any] = attrs.field(factory=dict)


class Allowance:
    """What a file may still grow by as it is read."""

    def __init__(self) -> None:
        self._left = MAX_UNPACKED_BYTES

    def spend(self, size: int) -> None:
        self._left -= size
        if self._left < 0:
            raise Unreadable(f"it unpacks to more than {MAX_UNPACKED_BYTES // 10**6} MB; split it")


def outlined(
    blocks: Iterable[Block], title: str = "", gaps: Sequence[str] = (), metadata: Mapping[str, Any] | None = None
) -> Document:
    """A section for each heading. With no `title`, the first top heading, or one that opens the file, is the title."""
    kept = [block for block in blocks if block.text.strip()]
    candidates = (block.text for at, block in enumerate(kept) if block.level == 1 or (block.level and not at))
    return Document(_sections(kept), label(title) or label(next(candidates, "")), gaps, metadata or {})


def _sections(blocks: Sequence[Block]) -> Iterator[Section]:
    starts = [at for at, block in enumerate(blocks) if block.level] + [len(blocks)]
    yield Section(blocks[: starts[0]])
    trail: list[Block] = []
    for start, end in pairwise(starts):
        heading = blocks[start]
        trail = [*(above for above in trail if above.level < heading.level), heading]
        names = [label(above.text) for above in trail]
        paragraphs = list(blocks[start + 1 : end])
        # A heading is the only trace of its words if nothing is under it, or if it is too long to be a label.
        has_children = end < len(blocks) and blocks[end].level > heading.level
        if not (paragraphs or has_children) or len(heading.text) > _LONGEST_LABEL:
            paragraphs.insert(0, heading)
        yield Section(paragraphs, {"heading": names[-1], "headings": names})


def left_out(counts: Mapping[str, int]) -> list[str]:
    """The gap for things counted by their noun, as in "left out: 2 pictures, 1 comment"."""
    things = [f"{count:,} {noun}{'s' * (count > 1)}" for noun, count in counts.items() if count]
    return [f"left out: {', '.join(things)}"] if things else []


def is_short(value: Any) -> bool:
    """Whether `value` is fit for metadata: a short string, number or bool, or a list of those."""
    items = value if isinstance(value, list) else [value]
    plain = all(isinstance(item, str | int) or (isinstance(item, float) and item - item == 0) for item in items)
    return plain and len(str(value)) <= _LONGEST_LABEL


def label(text: str) -> str:
    """`text` as one short line."""
    return " ".join(text[: 10 * _LONGEST_LABEL].split())[:_LONGEST_LABEL]


def some(noun: str, numbers: Sequence[int]) -> str:
    """As in "page 3" or "pages 3, 4, 5, 6, 7 and 2 more"."""
    more = f" and {len(numbers) - 5} more" if len(numbers) > 5 else ""
    return f"{noun}{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers[:5]))}{more}"
