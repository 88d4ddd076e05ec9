"""Storing repeated content once.

A long string, list or object becomes a blob, named by its hash, and `{"$": name}` stands in its place. A long list is a
chain: `{"$+": [start, item, ...]}` is the list `start` and then these items, so lists that begin alike share their
beginning. `{"$=": [key, value, ...]}` is an object as such a list, which it is if it has many keys, or one of these
marks as its only key. `{"$+": [text, ...]}` is a string that JSON would misread if it were in one piece.
"""

import json
import re
from base64 import urlsafe_b64encode
from collections.abc import Callable, Container, Iterator
from hashlib import blake2b
from itertools import chain
from operator import is_
from typing import Any, NamedTuple

from flowcore.core import CodecError, JournalError

MAX_EXPANDED = 1 << 30
"""The most characters that one entry may stand for."""

_WORTH_SHARING = 200
_LISTS_REMEMBERED = 16
_MANY_KEYS = 64
_MARKS = ("$", "$+", "$=")

_dumps = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), check_circular=False).encode


class Blob(NamedTuple):
    name: str
    text: str
    uses: "list[Blob]"
    size: int  # It stands for no more characters than this.


class TooLarge(JournalError):
    """The entry at `index` could not be read back."""

    index = 0


def storable(text: str) -> str:
    """JSON `text` with its lone surrogates escaped, so that it can be encoded."""
    return text if text.isascii() else text.encode("utf-8", "backslashreplace").decode()


class Packer:
    """It remembers the last few long lists, so that packing one again costs only what was added to it."""

    def __init__(self) -> None:
        self._lists: dict[int, tuple[list[Any], Blob]] = {}

    def pack(self, entries: list[dict[str, Any]]) -> tuple[str, list[Blob]]:
        """The JSON text of a list of entries, and the blobs that it names."""
        uses: list[Blob] = []
        texts = []
        for entry in entries:
            before = len(uses)
            texts.append(self._entry(entry, uses))
            if (size := _size(texts[-1], uses[before:])) > MAX_EXPANDED:
                what = repr(entry["address"]) if "address" in entry else "The run's state"
                error = TooLarge(
                    f"{what} takes {size:,} characters to store, and the limit is {MAX_EXPANDED:,}. "
                    "Keep large content in a file or a store, and only its name in the run."
                )
                error.index = len(texts) - 1
                raise error
        return storable(f"[{','.join(texts)}]"), uses

    def _entry(self, entry: dict[str, Any], uses: list[Blob]) -> str:
        if not _may_be_long(entry):
            text = _dumps(entry)
            if len(text) < 2 * _WORTH_SHARING and '"$' not in text and _is_unicode(text):
                return text
        return self._object(entry, uses)

    def _value(self, data: Any, uses: list[Blob]) -> str:
        inner: list[Blob] = []
        if isinstance(data, list):
            return self._list(data, uses)
        text = self._object(data, inner) if isinstance(data, dict) else _scalar(data)
        if len(text) < _WORTH_SHARING:
            uses += inner
            return text
        uses.append(_blob(text, inner))
        return _reference(uses[-1])

    def _object(self, data: dict[str, Any], uses: list[Blob]) -> str:
        if len(data) >= _MANY_KEYS or (len(data) == 1 and next(iter(data)) in _MARKS):
            return f'{{"$=":{self._list(list(chain.from_iterable(data.items())), uses)}}}'
        return f"{{{','.join([f'{_dumps(key)}:{self._value(value, uses)}' for key, value in data.items()])}}}"

    def _list(self, items: list[Any], uses: list[Blob]) -> str:
        if not items:
            return "[]"
        known, start = self._lists.get(id(items[0]), ((), None))
        if len(known) > len(items) or not all(map(is_, known, items)):
            known, start = (), None
        done = len(known)
        parts: list[str] = []
        inner: list[Blob] = []
        size = 0
        for item in items[done:]:
            parts.append(self._value(item, inner))
            size += len(parts[-1]) + 1
            if size >= _WORTH_SHARING:
                start = _blob(_link(start, parts, inner), inner)
                done, parts, inner, size = done + len(parts), [], [], 0
        if start is not None and done > len(known):
            self._lists.pop(id(items[0]), None)
            self._lists[id(items[0])] = (items[:done], start)
            if len(self._lists) > _LISTS_REMEMBERED:
                del self._lists[next(iter(self._lists))]
        text = _link(start, parts, inner)
        uses += inner
        return text


def _may_be_long(entry: dict[str, Any]) -> bool:
    """Such an entry may hold a whole conversation, which must not be written out just to see how long it is."""
    return "state" in entry or "input" in entry or list in map(type, entry.get("request", {}).values())


def _is_unicode(text: str) -> bool:
    return text.isascii() or storable(text) == text


def _scalar(data: Any) -> str:
    """JSON reads two lone surrogates in a row as one character."""
    if type(data) is not str or _is_unicode(data):
        return _dumps(data)
    pieces = re.split("(?<=[\ud800-\udbff])(?=[\udc00-\udfff])", data)
    return _dumps(data if len(pieces) == 1 else {"$+": pieces})


def _link(start: Blob | None, parts: list[str], uses: list[Blob]) -> str:
    if start is None:
        return f"[{','.join(parts)}]"
    uses.append(start)
    return f'{{"$+":[{_reference(start)},{",".join(parts)}]}}' if parts else _reference(start)


def _blob(text: str, uses: list[Blob]) -> Blob:
    text = storable(text)
    return Blob(hash_of(text), text, uses, _size(text, uses))


def hash_of(text: str) -> str:
    """What content is named and checked by."""
    return urlsafe_b64encode(blake2b(text.encode(), digest_size=18).digest()).decode()


def _size(text: str, uses: list[Blob]) -> int:
    return len(text) + sum(blob.size for blob in uses) if uses else len(text)


def _reference(blob: Blob) -> str:
    return f'{{"$":"{blob.name}"}}'


def names_in(data: Any) -> Iterator[str]:
    """The blobs that packed `data` names, once for each time that it does."""
    todo = [data]
    while todo:
        part = todo.pop()
        if isinstance(part, list):
            todo += part
        elif (name := _marked(part, "$")) is not None:
            yield name
        elif isinstance(part, dict):
            todo += part.values()


def _marked(data: Any, mark: str) -> Any:
    return data.get(mark) if type(data) is dict and len(data) == 1 else None


def _list_link(data: Any) -> list[Any]:
    link = _marked(data, "$+")
    return link if type(link) is list and link and type(link[0]) is not str else []


class Unpacker:
    """`blob(name)` gives a blob's parsed text. With `leave`, those blobs stay named, and the result is still packed."""

    def __init__(self, blob: Callable[[str], Any], leave: Container[str] | None = None) -> None:
        self._blob, self._leave = blob, leave
        self._made: dict[str, tuple[Any, int]] = {}
        self._size = 0

    def unpack(self, data: Any) -> Any:
        """Raises `CodecError` for data that is damaged or too large."""
        self._size = 0
        try:
            return self._value(data)
        except RecursionError:
            raise CodecError("its content is nested too deep, or contains itself") from None

    def _value(self, data: Any) -> Any:
        cls = type(data)
        self._size += len(data) + 1 if cls is str else 1
        if cls is list:
            return [self._value(item) for item in data]
        if cls is not dict:
            return data
        if len(data) != 1 or (mark := next(iter(data))) not in _MARKS:
            return {key: self._value(value) for key, value in data.items()}
        inside = data[mark]
        if mark == "$" and type(inside) is str:
            return data if self._leave is not None and inside in self._leave else self._named(inside)
        if mark == "$+" and type(inside) is list and inside:
            if all(type(piece) is str for piece in inside):
                return self._value("".join(inside)) if self._leave is None else data
            return self._chain(inside)
        if mark == "$=":
            return self._pairs(self._value(inside))
        raise CodecError(f"a {mark!r} mark is malformed")

    def _pairs(self, flat: Any) -> Any:
        if type(flat) is list and len(flat) % 2 == 0 and all(type(key) is str for key in flat[::2]):
            if self._leave is None or len(flat) > 2:
                return dict(zip(flat[::2], flat[1::2], strict=True))
        elif self._leave is None:
            raise CodecError("an object is malformed")
        return {"$=": flat}

    def _named(self, name: str) -> Any:
        if name in self._made:
            self._size += self._made[name][1]
        else:
            before = self._size
            self._made[name] = (self._value(self._joined(self._blob(name))), self._size - before)
        if self._size > MAX_EXPANDED:
            raise CodecError(f"an entry stands for more than {MAX_EXPANDED:,} characters")
        return self._made[name][0]

    def _joined(self, content: Any) -> Any:
        """A chain as one link, back to what has been made already. A long one is too deep for recursion."""
        link, tails, seen = _list_link(content), [], set()
        while link and type(name := _marked(link[0], "$")) is str and name not in seen:
            if name in self._made or name in (self._leave or ()) or not (earlier := _list_link(self._blob(name))):
                break
            seen.add(name)
            tails.append(link[1:])
            link = earlier
        return {"$+": [*link, *chain.from_iterable(reversed(tails))]} if tails else content

    def _chain(self, link: list[Any]) -> Any:
        start, *items = map(self._value, link)
        if type(start) is list:
            return start + items
        if self._leave is None:
            raise CodecError("a list goes on from what is no list")
        return {"$+": [start, *items]}
