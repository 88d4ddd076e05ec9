"""The tags in stored data, which say what JSON alone cannot, and how to take them out again."""

import json
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from flowcore.core.values.scalars import HOOKS

C = TypeVar("C", bound=type)

TAGS = {cls: f"${cls.__name__.lower()}" for cls in (*HOOKS, tuple, set, frozenset, dict)}
"""Under `Any`, a value that is not plain JSON is an object with its class's tag as the only key."""

TAGGED = {tag: cls for cls, tag in TAGS.items()}

MEMBER = "$as"  # Beside "value", this names the member of a union.
CLASS = "$class"  # Beside those two, this tells apart members that have one name.
ATTRIBUTES = "$attributes"  # Among a record's fields, this holds what its constructor does not take.
MODEL = "$model"  # In a dump by pydantic, this holds what the dump lost.
DUMP = "$dump"  # Beside that, this holds a dump which is no object, or which has keys like these.
MARKS = frozenset({MEMBER, ATTRIBUTES, MODEL})

canonical: Callable[[Any], str] = json.JSONEncoder(sort_keys=True, separators=(",", ":")).encode


def storable_anywhere(cls: C) -> C:
    """Let `Any` hold this record of flowcore's own."""
    TAGS[cls] = f"$flowcore.{cls.__name__}"
    TAGGED[TAGS[cls]] = cls
    return cls


def untagged(data: Any, *, attributes: bool = True) -> Any:
    """Stored data as plain JSON, for a reader that does not have its types.

    With `attributes`, a record shows the public ones that its constructor does not take.
    """

    def walk(data: Any) -> Any:
        if isinstance(data, list | tuple):
            return list(map(walk, data))
        if not isinstance(data, dict):
            return data
        if isinstance(notes := data.get(MODEL), dict):  # A model that pydantic could not dump has only its fields.
            return named(notes.get("fields")) if dump_in(data) == {} else dump_in(data)
        if MEMBER in data and data.keys() - {CLASS} == {MEMBER, "value"}:
            return walk(data["value"])
        if len(data) == 1 and (tag := next(iter(data))) in TAGGED:
            if tag != TAGS[dict]:
                return walk(data[tag])
            if isinstance(data[tag], list) and all(isinstance(pair, list) and len(pair) == 2 for pair in data[tag]):
                return json_object(walk(data[tag]))
        fields = {key: walk(part) for key, part in data.items() if key != ATTRIBUTES}
        return fields | named(data.get(ATTRIBUTES)) if attributes else fields

    def named(entries: Any) -> dict[str, Any]:
        found = {}
        for entry in entries if isinstance(entries, list) else ():
            match entry:
                case [str(name), _, data] if not name.startswith("_"):
                    found[name] = walk(data)
        return found

    return walk(data)


def json_object(pairs: Iterable[Any]) -> Any:
    """An object, whose other keys are written as JSON text. It stays a list of pairs if two keys would then be one."""
    pairs = list(map(list, pairs))
    made = {key if isinstance(key, str) else json.dumps(key, ensure_ascii=False): item for key, item in pairs}
    return made if len(made) == len(pairs) else pairs


def in_format_1(data: Any) -> Any:
    """Stored data without what format 1 did not keep, so that it can be compared with what that stored."""
    if isinstance(data, list):
        return list(map(in_format_1, data))
    if not isinstance(data, dict):
        return data
    if MODEL in data:
        return dump_in(data)
    return {
        key: in_format_1(part)
        for key, part in data.items()
        if key != ATTRIBUTES and (key != CLASS or MEMBER not in data)
    }


def same_data(recorded: Any, now: Any, edition: int) -> bool:
    """Whether two pieces of stored data agree, as far as a run of that edition can tell."""
    if canonical(recorded) == canonical(now):
        return True
    return edition < 2 and canonical(in_format_1(recorded)) == canonical(in_format_1(now))


def dump_in(data: dict[str, Any]) -> Any:
    return data[DUMP] if DUMP in data else {key: part for key, part in data.items() if key != MODEL}
