"""How edition 1 judged a tool's arguments. A model was told the verdict, so a run of that edition must get the same."""

import operator
import re
from collections.abc import Callable, Iterator
from typing import Any

from flowcore.core import CodecError
from flowcore.core.values import json_schema, parse

_BOUNDS: dict[str, tuple[Any, Callable[[Any, Any], Any], str]] = {
    "minimum": (int | float, operator.ge, "be at least {}"),
    "maximum": (int | float, operator.le, "be at most {}"),
    "exclusiveMinimum": (int | float, operator.gt, "be over {}"),
    "exclusiveMaximum": (int | float, operator.lt, "be under {}"),
    "minLength": (str, lambda text, least: len(text) >= least, "have a length of at least {}"),
    "maxLength": (str, lambda text, most: len(text) <= most, "have a length of at most {}"),
    "minItems": (list, lambda items, least: len(items) >= least, "have a length of at least {}"),
    "maxItems": (list, lambda items, most: len(items) <= most, "have a length of at most {}"),
    "pattern": (str, lambda text, pattern: re.search(pattern, text), "match {}"),
}


def former_argument(tp: Any, data: Any) -> Any:
    value = parse(tp, data, source="edition 1")
    if fault := next(_breaches(json_schema(tp), data), None):
        raise CodecError(fault)
    return value


def _breaches(schema: Any, data: Any) -> Iterator[str]:
    if not isinstance(schema, dict):
        return
    for keyword, (kinds, holds, wording) in _BOUNDS.items():
        if keyword in schema and isinstance(data, kinds) and not holds(data, schema[keyword]):
            yield f"it must {wording.format(schema[keyword])}"
    if isinstance(data, list):
        for item in data:
            yield from _breaches(schema.get("items"), item)
    elif isinstance(data, dict):
        for key, item in data.items():
            yield from _breaches(schema.get("properties", {}).get(key, schema.get("additionalProperties")), item)
    arms = [next(_breaches(arm, data), "") for arm in schema.get("anyOf", ()) if arm != {"type": "null"}]
    if all(arms):
        yield from arms
