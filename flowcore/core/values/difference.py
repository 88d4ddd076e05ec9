"""How two pieces of JSON data differ, in words, and what they are known to share."""

import json
from collections.abc import Iterator
from itertools import compress, count, islice, zip_longest
from operator import is_not
from typing import Any

from flowcore.core.errors import CodecError
from flowcore.core.values.codec import describe
from flowcore.core.values.declared import MISSING, fields_of, form_of, former_fields
from flowcore.core.values.reading import stored_now
from flowcore.core.values.tags import canonical

_CONTEXT, _SHOWN = 40, 200
_LONG_LIST, _LISTS_REMEMBERED = 8, 64


def differences(old: Any, new: Any, path: str = "") -> Iterator[tuple[str, str, str]]:
    """Each place where they differ: its path, and the old and new value, cut down to the part that changed."""
    if old is new:
        return
    if isinstance(old, dict) and isinstance(new, dict):
        for key in {**old, **new}:
            yield from differences(old.get(key, MISSING), new.get(key, MISSING), f"{path}.{key}" if path else key)
    elif isinstance(old, list) and isinstance(new, list):
        for index, (a, b) in enumerate(zip_longest(old, new, fillvalue=MISSING)):
            yield from differences(a, b, f"{path}[{index}]")
    elif isinstance(old, str) and isinstance(new, str):
        if old != new:
            start = max(0, _in_common(old, new) - _CONTEXT)
            same_end = max(0, _in_common(old[start:][::-1], new[start:][::-1]) - _CONTEXT)
            yield path, _excerpt(old, start, same_end), _excerpt(new, start, same_end)
    elif type(old) is not type(new) or old != new:
        yield path, show(old), show(new)


def explain(old: Any, new: Any) -> str:
    """The first few differences, as lines to end a message with."""
    found = list(islice(differences(old, new), 6))
    lines = [f"\n  {path or 'value'}\n    recorded: {was}\n    now:      {now}" for path, was, now in found[:5]]
    return "".join(lines) + ("\n  and more" if len(found) > 5 else "")


def show(data: Any) -> str:
    """`data` on one short line, with control characters escaped."""
    if data is MISSING:
        return "(nothing)"
    text = json.dumps(data, ensure_ascii=False)
    text = text if len(text) <= _SHOWN else f"{text[: _SHOWN - 60]} ... {text[-55:]}"
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


class Matches:
    """The latest long lists that were found to match. A pair that goes on from those is compared by what it adds."""

    def __init__(self) -> None:
        self._pairs: dict[int, tuple[list[Any], list[Any]]] = {}

    def add(self, old: dict[str, Any], new: dict[str, Any]) -> None:
        for name in _long_lists(old, new):
            self._pairs[id(new[name][0])] = (old[name], new[name])
            if len(self._pairs) > _LISTS_REMEMBERED:
                del self._pairs[next(iter(self._pairs))]

    def trimmed(self, old: dict[str, Any], new: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """Two objects, without the beginnings of their lists that are known to match."""
        for name in _long_lists(old, new):
            if pair := self._pairs.pop(id(new[name][0]), None):
                known = min(map(_very_same, pair, (old[name], new[name])))
                old, new = old | {name: old[name][known:]}, new | {name: new[name][known:]}
        return old, new


def _long_lists(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    long = (name for name, part in new.items() if type(part) is list and len(part) >= _LONG_LIST)
    return [name for name in long if type(old.get(name)) is list]


def _very_same(a: list[Any], b: list[Any]) -> int:
    """How many items they begin with that are the same objects."""
    return next(compress(count(), map(is_not, a, b)), min(len(a), len(b)))


def _in_common(a: str, b: str) -> int:
    return next((index for index, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))


def _excerpt(text: str, start: int, same_end: int) -> str:
    return ("..." if start else "") + show(text[start : len(text) - same_end]) + ("..." if same_end else "")


def is_former_self(was: Any, value: Any, now: Any) -> bool:
    """Whether `value`, which `describe` gives as `now`, is what it gave as `was` before the value's classes changed.

    Fields are followed through `__former__`. One that a class has gained may hold whatever its factory made.
    """
    if isinstance(was, list) and isinstance(now, list) and isinstance(value, list | tuple):
        return len(was) == len(value) == len(now) and all(map(is_former_self, was, value, now))
    if isinstance(was, dict) and isinstance(now, dict):
        if isinstance(value, dict) and was.keys() == now.keys() == value.keys():
            return all(is_former_self(was[key], value[key], now[key]) for key in now)
        if form_of(type(value)).kind in ("record", "model"):
            try:
                return _is_former_record(was, value, now)
            except CodecError:
                return False
    return canonical(was) == canonical(now)


def _is_former_record(was: dict[str, Any], value: Any, now: dict[str, Any]) -> bool:
    form = form_of(cls := type(value))
    fields = {field.name: field for field in fields_of(form) if field.recorded}
    if former_fields(cls):
        was = stored_now(cls, {name: field.type for name, field in fields.items()}, was)

    def agrees(name: str) -> bool:
        if (field := fields.get(name)) is None:
            return name in was and name in now and canonical(was[name]) == canonical(now[name])
        if name not in was:  # A record always describes such a field, so it is new. A model may leave it out.
            return form.kind == "record" and not field.required and field.usual is MISSING
        part = getattr(value, name)
        return is_former_self(was[name], part, now[name] if name in now else describe(part, field.type))

    return all(map(agrees, was | now))
