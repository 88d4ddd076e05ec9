"""A YAML file as a tree that knows its lines.

Scalars stay text until their place says what they are, so `no`, `on` and `1.10` are never changed behind their author's
back. The limits are checked as the parser goes, and count what an alias stands for.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import attrs
import yaml

from flowcore.core import CodecError, FlowError
from flowcore.retrieval.documents.decoding import as_text

MAX_BYTES = 1_000_000
MAX_DEPTH = 32
MAX_VALUES = 50_000
MAX_CHARACTERS = 4_000_000

_TOO_DEEP = f"This is nested over {MAX_DEPTH} deep. Flatten it."
_LOADER: Any = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_TAGS = {None, "!", *(f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool", "null", "seq", "map"))}
_UNPRINTABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f\ufffe\uffff]")
_WORDS = {"true": True, "false": False, "null": None, "~": None, "": None}
_INTEGER = re.compile(r"[-+]?[0-9]+(_[0-9]+)*")
_DECIMAL = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")


class YamlError(FlowError):
    """A mistake in a YAML flow. The message starts with `path` and `line`."""

    def __init__(self, path: str, line: int, problem: str) -> None:
        super().__init__(f"{path}, line {line}: {problem}")
        self.path, self.line, self.problem = path, line, problem

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.path, self.line, self.problem)


@attrs.frozen(eq=False)
class Item:
    """A text, a list or a mapping, and where it was written. A `plain` text had no quotes."""

    value: "str | list[Item] | dict[str, Item]"
    path: str
    line: int
    plain: bool = False
    keys: "dict[str, Item]" = attrs.field(factory=dict)

    def __getitem__(self, key: str) -> "Item":
        """The value under `key`, or else an empty one here, so that an error about it still has a line."""
        found = self.entries.get(key)
        return Item("", self.path, self.line, plain=True) if found is None else found

    @property
    def entries(self) -> "dict[str, Item]":
        return self.value if isinstance(self.value, dict) else {}

    @property
    def members(self) -> "list[Item]":
        return self.value if isinstance(self.value, list) else []

    @property
    def is_null(self) -> bool:
        return isinstance(self.value, str) and self.data() is None

    def data(self) -> Any:
        """The plain value, for a place that takes any."""
        if isinstance(self.value, list):
            return [member.data() for member in self.value]
        if isinstance(self.value, dict):
            return {key: entry.data() for key, entry in self.value.items()}
        if not self.plain or len(self.value) > 100:
            return self.value
        if _INTEGER.fullmatch(self.value):
            return int(self.value)
        return float(self.value) if _DECIMAL.fullmatch(self.value) else _WORDS.get(self.value.lower(), self.value)

    def mistake(self, problem: str) -> YamlError:
        return YamlError(self.path, self.line, problem)

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Give this line to an error that has none."""
        try:
            yield
        except YamlError:
            raise
        except (FlowError, CodecError) as error:
            raise self.mistake(str(error)) from None


def text_of(path: str) -> str:
    """A file's text, however it was saved."""
    try:
        if Path(path).exists() and not Path(path).is_file():
            raise FlowError(f"{path} is not a file. Name the YAML file itself.")
        with open(path, "rb") as file:
            data = file.read(MAX_BYTES + 1)
    except (OSError, ValueError) as error:
        raise FlowError(f"Cannot read {path}: {getattr(error, 'strerror', error)}. Check the path.") from None
    if len(data) > MAX_BYTES:
        raise YamlError(path, 1, f"The file is over {MAX_BYTES:,} bytes. Split the flow, or move text out of it.")
    return re.sub("\r\r?\n|\r", "\n", as_text(data))


def parse(text: str, path: str) -> Item:
    """The one document in `text`."""
    if found := _UNPRINTABLE.search(text):
        problem = f"YAML cannot hold the character {found[0]!r}. Remove it, or save the file as UTF-8 text."
        raise YamlError(path, text.count("\n", 0, found.start()) + 1, problem)
    try:
        return _Composer(path, yaml.parse(text, _LOADER)).document()
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, text, path) from None
    except (yaml.YAMLError, UnicodeError) as error:
        raise YamlError(path, 1, f"This is not valid YAML: {error}") from None


def _syntax_error(error: yaml.MarkedYAMLError, text: str, path: str) -> YamlError:
    lines = text.removesuffix("\n").split("\n")
    line = min(error.problem_mark.line + 1 if error.problem_mark else 1, len(lines))
    if "nesting depth" in str(error.problem):  # the scanner reads ahead, and may meet its own limit first
        return YamlError(path, line, _TOO_DEEP)
    start = error.context_mark.line + 1 if error.context_mark else line
    within = f", {error.context} from line {start}" if start < line else ""
    tabbed = "\t" in lines[line - 1].removesuffix(lines[line - 1].lstrip())
    fix = "Indent with spaces, not tabs." if tabbed else "Check the indent, and quote text that holds : # { or [."
    return YamlError(path, line, f"This is not valid YAML: {error.problem}{within}. {fix}")


@attrs.define
class _Composer:
    path: str
    events: Iterator[Any]
    anchors: dict[str, tuple[Item, int, int, int]] = attrs.field(factory=dict)  # with its values, characters and height
    values: int = 0
    characters: int = 0
    deepest: int = 0

    def document(self) -> Item:
        root = None
        for event in self.events:
            if isinstance(event, yaml.DocumentStartEvent):
                item = self._item(next(self.events), 0)
                if item.is_null:
                    continue
                if root is not None:
                    raise item.mistake("A second YAML document starts here. Keep one flow in each file.")
                root = item
        if root is None:
            raise YamlError(self.path, 1, "The file is empty. A flow needs at least `nodes`.")
        return root

    def _item(self, event: Any, depth: int) -> Item:
        here = Item("", self.path, event.start_mark.line + 1)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                raise here.mistake(
                    f"No anchor &{event.anchor:.80} is complete before here. Quote text that starts with *."
                )
            item, values, characters, height = self.anchors[event.anchor]
            self._count(here, values, characters, depth + height)
            return item
        if event.tag not in _TAGS:
            raise here.mistake(f"The tag {event.tag!r:.80} is not supported. Quote text that starts with !.")
        values, characters, deepest, self.deepest = self.values, self.characters, self.deepest, 0
        self._count(here, 1, len(getattr(event, "value", "")), depth)
        if isinstance(event, yaml.ScalarEvent):
            plain = not event.style if event.tag is None else not event.tag.endswith(("!", "str"))
            item = attrs.evolve(here, value=event.value, plain=plain)
        elif isinstance(event, yaml.SequenceStartEvent):
            item = attrs.evolve(here, value=list(self._children(depth)))
        else:
            item = self._mapping(here, self._children(depth))
        if event.anchor:
            self.anchors[event.anchor] = (
                item,
                self.values - values,
                self.characters - characters,
                self.deepest - depth,
            )
        self.deepest = max(self.deepest, deepest)
        return item

    def _children(self, depth: int) -> Iterator[Item]:
        while not isinstance(event := next(self.events), yaml.CollectionEndEvent):
            yield self._item(event, depth + 1)

    def _mapping(self, here: Item, children: Iterator[Item]) -> Item:
        entries: dict[str, Item] = {}
        keys: dict[str, Item] = {}
        for key, value in zip(children, children, strict=True):
            if not isinstance(key.value, str):
                raise key.mistake("A key must be a word. If this is text with braces, put quotes round it.")
            if key.value in keys:
                first = keys[key.value].line
                raise key.mistake(f"The key {key.value!r:.80} is given twice, first on line {first}. Keep one.")
            keys[key.value], entries[key.value] = key, value
        if "<<" in keys and keys["<<"].plain:
            merge, merged = keys.pop("<<"), entries.pop("<<")
            sources = merged.members or [merged]
            if not all(isinstance(source.value, dict) for source in sources):
                raise merge.mistake("<< takes a mapping, or a list of them, as in `<<: *defaults`.")
            inherited = {key: source for source in reversed(sources) for key in source.entries}
            entries = {key: source.entries[key] for key, source in inherited.items()} | entries
            keys = {key: source.keys[key] for key, source in inherited.items()} | keys
        return attrs.evolve(here, value=entries, keys=keys)

    def _count(self, here: Item, values: int, characters: int, depth: int) -> None:
        self.values, self.characters = self.values + values, self.characters + characters
        self.deepest = max(self.deepest, depth)
        if depth > MAX_DEPTH:
            raise here.mistake(_TOO_DEEP)
        if self.values > MAX_VALUES or self.characters > MAX_CHARACTERS:
            raise here.mistake(
                f"With its aliases written out, the file is over {MAX_VALUES:,} values or {MAX_CHARACTERS:,} "
                "characters. Make it smaller."
            )
