"""Entries as JSON objects, and back. Fields that have their default are left out."""

from collections.abc import Sequence
from typing import Any, TypedDict, get_args

from flowcore.core import CodecError
from flowcore.core.machine import Decision, Entry, Resumed, Started, Visit
from flowcore.core.values import Json, brief, decode, writer

FORMAT = 2
"""The version of journals and of recording files."""

_CLASSES = {cls.__name__.lower(): cls for cls in get_args(Entry)}
_NAMES = {cls: name for name, cls in _CLASSES.items()}


class _Undo(TypedDict):
    visits: list[str]
    effects: list[str]
    kept: list[str]


class _Items(TypedDict):
    items: list[Json]
    keys: list[str] | None


_DECIDED = {"route": list[str], "until": bool, "winner": int, "items": _Items, "undo": _Undo}


def to_data(entry: Entry) -> dict[str, Any]:
    return {"type": _NAMES[type(entry)], **writer(type(entry), True)(entry)}


def from_data(data: Any) -> Entry:
    """Raises `CodecError` for what is no entry."""
    name = data.get("type") if isinstance(data, dict) else None
    if not isinstance(name, str) or name not in _CLASSES:
        raise CodecError(f"{brief(data)} is no entry")
    entry: Entry = decode(_CLASSES[name], {key: value for key, value in data.items() if key != "type"})
    if not _holds_what_it_should(entry):
        raise CodecError(f"a {name} entry is malformed")
    return entry


def _holds_what_it_should(entry: Entry) -> bool:
    """Check the parts that are declared as any JSON, but that flowcore looks into."""
    objects = [getattr(entry, name, {}) for name in ("request", "input", "state", "flow", "meta")]
    if isinstance(entry, Resumed) and entry.flow is None:
        return True
    if isinstance(entry, Visit):
        objects += [entry.values or {}, entry.reducers or {}]
    if isinstance(entry, Decision):
        value = decode(_DECIDED[entry.kind], entry.value)
        return entry.kind != "items" or value["keys"] is None or len(value["keys"]) == len(value["items"])
    return all(isinstance(part, dict) for part in objects)


def check_order(entries: Sequence[Entry]) -> None:
    """Raises `CodecError` unless `entries` can be those of one run."""
    if not entries or [entry for entry in entries if isinstance(entry, Started)] != [entries[0]]:
        raise CodecError("it must have one 'started' entry, before all others")
    visited: set[str] = set()
    for position, entry in enumerate(entries):
        if isinstance(entry, Resumed) and not all(0 < void < position for void in entry.void):
            raise CodecError("a resume names entries that are not before it")
        if isinstance(entry, Resumed) and entry.upgrade:
            visited = {entry.upgrade.moved.get(address, address) for address in visited}
        if isinstance(entry, Visit):
            if missing := [address for address in entry.after if address not in visited]:
                raise CodecError(f"{entry.address!r} follows {missing[0]!r}, which is missing")
            visited.add(entry.address)
