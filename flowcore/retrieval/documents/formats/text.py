"""Plain text, and the markups that are read as they were written but for their headings."""

import re
from collections.abc import Iterator

from flowcore.retrieval.documents.document import Block, Document, Section, Source, outlined

_PARAGRAPH = re.compile(r"(?:[^\n]+\n?)+")
_RULE = re.compile(r"([!-/:-@\[-`{-~])\1+")
_FENCE = re.compile(r"-{4,}|\.{4,}|#\+(?:begin|end)_\w+.*", re.IGNORECASE)


def read_text(source: Source) -> Document:
    return Document([Section(list(paragraphs(source.text())))])


def read_rst(source: Source) -> Document:
    return outlined(_rst_blocks(source.text()))


def read_asciidoc(source: Source) -> Document:
    return outlined(_headed(source.text(), re.compile(r"(={1,6}) +(\S.*)")))


def read_org(source: Source) -> Document:
    return outlined(_headed(source.text(), re.compile(r"(\*{1,9}) +(\S.*)")))


def trimmed(text: str) -> str:
    return "\n".join(line.rstrip() for line in text.split("\n"))


def paragraphs(text: str, line: int = 1) -> Iterator[Block]:
    """What lies between blank lines. `line` is the number of the first."""
    text, seen = trimmed(text), 0
    for found in _PARAGRAPH.finditer(text):
        line += text.count("\n", seen, found.start())
        seen = found.start()
        yield Block(found[0].rstrip("\n"), line=line)


def _rst_blocks(text: str) -> Iterator[Block]:
    """A heading is underlined, and may be overlined. Each new style of line is one level deeper than the last."""
    styles: list[tuple[str, int]] = []
    for block in paragraphs(text):
        lines = block.text.split("\n")
        at = 0
        while size := _heading_lines(lines[at : at + 3]):
            if (style := (lines[at + size - 1][0], size)) not in styles:
                styles.append(style)
            yield Block(lines[at + size - 2].strip(), styles.index(style) + 1, block.line + at)
            at += size
        yield Block("\n".join(lines[at:]), line=block.line + at)


def _heading_lines(lines: list[str]) -> int:
    if len(lines) == 3 and lines[0] == lines[2] and _RULE.fullmatch(lines[0]):
        return 3
    is_underlined = len(lines) > 1 and _RULE.fullmatch(lines[1]) and len(lines[1]) >= min(len(lines[0]), 4)
    return 2 if is_underlined and not lines[0].startswith(" ") else 0


def _headed(text: str, heading: re.Pattern[str]) -> Iterator[Block]:
    """For a markup whose headings begin with one mark for each level."""
    lines = trimmed(text).split("\n")
    start, is_code = 0, False
    for at, line in enumerate(lines):
        is_code ^= bool(_FENCE.fullmatch(line))
        if not is_code and (found := heading.fullmatch(line)):
            yield from paragraphs("\n".join(lines[start:at]), start + 1)
            yield Block(found[2], len(found[1]), at + 1)
            start = at + 1
    yield from paragraphs("\n".join(lines[start:]), start + 1)
