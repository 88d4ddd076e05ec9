"""Markdown and plain text."""

import re
from collections.abc import Iterator

from markdown_it import MarkdownIt

from flowcore.retrieval.documents.decoding import decode
from flowcore.retrieval.documents.document import Block, Document, Section, label, outlined

_BLANK_LINES = re.compile(r"\n{2,}")
_FRONT_MATTER = re.compile(r"(---|\+\+\+)\n([\w-]+ ?[:=].{0,20000}?)\n(?:\1|\.\.\.)(?:\n|\Z)", re.DOTALL)
_TITLE = re.compile(r"^title ?[:=] *[\"']?(.*?)[\"']?$", re.MULTILINE | re.IGNORECASE)

_BLOCKS = MarkdownIt().disable(["inline", "reference"])
_INLINE = MarkdownIt()


def read_text(data: bytes) -> Document:
    return Document([Section(_BLANK_LINES.split(_trimmed(data)))])


def read_markdown(data: bytes) -> Document:
    text, title = _trimmed(data), ""
    if front := _FRONT_MATTER.match(text):
        named = _TITLE.search(front[2])
        text, title = text[front.end() :], named[1] if named else ""
    return outlined(_blocks(text), title)


def _trimmed(data: bytes) -> str:
    return "\n".join(line.rstrip() for line in decode(data).split("\n")).strip("\n")


def _blocks(text: str) -> Iterator[Block]:
    """The top-level blocks, as they were written: a model reads Markdown well."""
    lines = text.split("\n")
    tokens = _BLOCKS.parse(text)
    for at, token in enumerate(tokens):
        if token.level or not token.map or token.type == "hr":
            continue
        if token.type == "heading_open":
            yield Block(_plain(tokens[at + 1].content), int(token.tag[1]))
        elif not _is_comment(source := "\n".join(lines[token.map[0] : token.map[1]]).rstrip()):
            yield Block(source)


def _is_comment(source: str) -> bool:
    return source.startswith("<!--") and source.find("-->") == len(source) - 3


def _plain(heading: str) -> str:
    if len(heading) > len(label(heading)) + 200:
        return heading
    parts = _INLINE.parseInline(heading)[0].children or ()
    return "".join(" " if part.type == "softbreak" else part.content for part in parts if part.type != "html_inline")
