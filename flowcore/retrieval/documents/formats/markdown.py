"""Markdown, and its front matter."""

import datetime
import json
import re
import tomllib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import count, takewhile
from typing import Any

import attrs
import yaml
from markdown_it import MarkdownIt
from markdown_it.token import Token

from flowcore.retrieval.documents.decoding import tidy
from flowcore.retrieval.documents.document import Block, Document, Source, is_short, label, outlined
from flowcore.retrieval.documents.formats.text import trimmed

_FRONT_MATTER = re.compile(
    r"\n*(---|\+\+\+)\n((?:#[^\n]*\n|\n){0,20}[\w\"' -]{1,80}[:=].{0,20000}?)\n(?:\1|\.\.\.)(?:\n|\Z)", re.DOTALL
)
_TITLE = re.compile(r"^title ?[:=] *[\"']?(.*?)[\"']?$", re.MULTILINE | re.IGNORECASE)
_ANCHOR = re.compile(r" ?\{(?:#[^{}]*|/\*[^{}]*\*/)\}$")
_CODE = re.compile(r"`[^`]*`")
_CODE_OR_COMMENT = re.compile(r"(`[^`]*`)|<!--(?:(?!<!--).)*?-->", re.DOTALL)
_MISLEADING_HTML = re.compile(r"<table\b|<\w+ [^<>]{0,300}(?:\bhidden\b|style=)|\A<(?:script|style)\b", re.IGNORECASE)
_NOTE = re.compile(r"^ {0,3}\[[^\]^\n]{0,80}\]: *(?:#|<>)(?: .*)?$\n?", re.MULTILINE)  # A comment: [//]: # (Check.)
_EMBEDDED = re.compile(r"data:[\w/+.-]{1,80};base64,[\w+/=]+")

_BLOCKS = MarkdownIt().enable("table").disable(["inline", "reference"])
_INLINE = MarkdownIt()


def read_markdown(source: Source) -> Document:
    text = trimmed(source.text())
    if not (front := _FRONT_MATTER.match(text)):
        return outlined(_blocks(text))
    blocks = list(_blocks("\n" * front[0].count("\n") + text[front.end() :]))
    try:
        fields = _fields(front[2], is_toml=front[1] == "+++")
    except (yaml.YAMLError, ValueError, RecursionError):
        named = _TITLE.search(front[2])
        return outlined(blocks, named[1] if named else "", ["its front matter is not valid, so it gave no metadata"])
    title = next((str(value) for key, value in fields.items() if key.lower() == "title"), "")
    return outlined(blocks, title, metadata={key: value for key, value in fields.items() if is_short(value)})


def unnumbered_blocks(text: str) -> list[Block]:
    """The blocks of Markdown whose lines are not those of a file."""
    return [attrs.evolve(block, line=0) for block in _blocks(trimmed(tidy(text)))]


class _Loader(yaml.SafeLoader):
    """A value stays text unless it reads back as it was written: `NO`, `01234`, `1.10` and `12:30` do not."""

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        """Merging is left undone, since a few lines of merges can come to gigabytes."""
        node.value = [pair for pair in node.value if not pair[0].tag.endswith(":merge")]


def _as_written(loader: _Loader, node: yaml.Node) -> Any:
    with suppress(ValueError):
        if json.dumps(value := json.loads(node.value.lower())) == node.value.lower():
            return value
    return node.value


for _kind in ("bool", "int", "float"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_kind}", _as_written)


def _fields(text: str, *, is_toml: bool) -> dict[str, Any]:
    """The fields that hold a value or a list of values. A date is written as in 2024-03-01."""

    def plain(value: Any) -> Any:
        if isinstance(value, list | dict):
            return None
        return value.isoformat() if isinstance(value, datetime.date) else value

    fields = tomllib.loads(text) if is_toml else yaml.load(text, _Loader)
    if not isinstance(fields, dict):
        raise ValueError("no fields")
    flat = {key: list(map(plain, value)) if isinstance(value, list) else plain(value) for key, value in fields.items()}
    return {label(str(key)): value for key, value in flat.items() if value is not None}


def _blocks(text: str) -> Iterator[Block]:
    """The top-level blocks, as they were written: a model reads Markdown well."""
    lines = text.split("\n")
    tokens = _BLOCKS.parse(text)
    for at, token in enumerate(tokens):
        if token.level or not token.map or token.type == "hr":
            continue
        own, line = lines[token.map[0] : token.map[1]], token.map[0] + 1
        if token.type == "heading_open":
            yield Block(_plain(tokens[at + 1].content), int(token.tag[1]), line)
        elif token.type == "table_open" and len(own) > 2:
            rows = (_uncommented(re.sub(" {2,}", " ", row)) for row in own)
            header = f"{next(rows)}\n{re.sub('-{4,}', '---', next(rows))}"
            yield Block("\n".join(rows), line=line, header=header)
        elif token.type in ("fence", "code_block"):
            yield Block("\n".join(own), line=line)
        else:
            if token.type == "ordered_list_open":
                _renumber(own, takewhile(lambda inner: inner.level, (tokens[n] for n in count(at + 1))), token.map[0])
            written = _EMBEDDED.sub("", _NOTE.sub("", "\n".join(own)))
            yield from _shown(written, line, is_html=token.type in ("html_block", "paragraph_open"))


def _renumber(lines: list[str], inside: Iterable[Token], first_line: int) -> None:
    """Count the items of a list that is written with the same number for each."""
    items = [(token.map[0] - first_line, token.info) for token in inside if token.level == 1 and token.map]
    if len({number for _, number in items}) == 1:
        for before, (at, number) in enumerate(items):
            lines[at] = lines[at].replace(number, str(int(number) + before), 1)


def _shown(text: str, line: int, *, is_html: bool) -> list[Block]:
    """HTML that would mislead as it is written, a table or hidden text, is read as HTML where lxml is installed."""
    if is_html and _MISLEADING_HTML.search(_CODE.sub("", text)):
        with suppress(ImportError):
            from flowcore.retrieval.documents.formats.html import parse

            blocks = parse(_INLINE.renderInline(text) if "`" in text else text).blocks
            return [block if block.header else attrs.evolve(block, line=line) for block in blocks]
    return [Block(text if "```" in text else _uncommented(text), line=line)]


def _uncommented(text: str) -> str:
    return _CODE_OR_COMMENT.sub(lambda found: found[1] or "", text) if "<!--" in text else text


def _plain(heading: str) -> str:
    if len(heading) > len(label(heading)) + 200:
        return heading
    parts = _INLINE.parseInline(_ANCHOR.sub("", heading))[0].children or ()
    marks = {"<sup>": "^", "<s>": "~~", "</s>": "~~", "<del>": "~~", "</del>": "~~"}
    return "".join(
        " " if part.type == "softbreak" else marks.get(part.content, "") if part.type == "html_inline" else part.content
        for part in parts
    )
