"""Inventing a tool call's arguments. All that a `Chat` knows of a tool is its JSON Schema."""

import json
from collections.abc import Mapping
from datetime import date, datetime, time
from functools import lru_cache, partial
from typing import Any
from uuid import UUID

from flowcore.core.values import encode
from flowcore.testing.generation.dice import Dice, Inventor
from flowcore.testing.generation.scalars import Unfit, scalar
from flowcore.testing.generation.values import DEEPEST, deeper, json_data, one_of, several

_SCALARS = {"string": str, "integer": int, "number": float, "boolean": bool, "null": type(None)}
_FORMATS = {"date-time": datetime, "date": date, "time": time, "uuid": UUID, "base64": bytes}
_EXAMPLES = {"uri": "https://example.org/page", "email": "someone@example.org"}


def arguments_for(schema: Mapping[str, Any]) -> Inventor:
    return _from_text(json.dumps({"type": "object", **schema}))


@lru_cache(1024)
def _from_text(text: str) -> Inventor:
    root = json.loads(text)

    @lru_cache(None)
    def referred(pointer: str) -> Inventor:
        found = root
        for step in pointer.split("/")[1:]:
            if not isinstance(found, dict) or step not in found:
                raise Unfit(f"its schema refers to {pointer!r}, which it does not hold")
            found = found[step]
        return make(found)

    def make(schema: Any) -> Inventor:
        if not isinstance(schema, dict):
            return json_data
        if "$ref" in schema:
            return lambda dice: referred(schema["$ref"])(dice)
        if cases := [schema["const"]] if "const" in schema else schema.get("enum"):
            return lambda dice: dice.among(cases)
        if "allOf" in schema:
            return make({key: part for whole in (schema, *schema.pop("allOf")) for key, part in whole.items()})
        kind = schema.get("type") or ("object" if "properties" in schema else None)
        arms = schema.get("anyOf") or schema.get("oneOf") or (isinstance(kind, list) and [{"type": k} for k in kind])
        if arms:
            shared = {key: part for key, part in schema.items() if key not in ("anyOf", "oneOf")}
            return one_of([make(shared | arm) for arm in sorted(arms, key=lambda arm: arm.get("type") != "null")])
        if kind == "array" and "prefixItems" in schema:
            parts = list(map(make, schema["prefixItems"]))
            return lambda dice: [part(dice) for part in parts]
        if kind == "array":
            return several(make(schema.get("items")), schema, _distinct if schema.get("uniqueItems") else list)
        if kind == "object" and isinstance(values := schema.get("additionalProperties"), dict):
            key, item = scalar(str, {}), make(values)
            if not schema.get("properties"):
                return several(lambda dice: (key(dice), item(dice)), schema, dict)
        if kind == "object":
            fields = {name: make(part) for name, part in schema.get("properties", {}).items()}
            return partial(deeper, partial(_object, fields, schema.get("required", ())))
        return _scalar(_SCALARS[kind], schema) if kind in _SCALARS else json_data

    return make(root)


def _object(fields: Mapping[str, Inventor], required: Any, dice: Dice) -> dict[str, Any]:
    return {name: make(dice) for name, make in fields.items() if name in required or _is_given(dice)}


def _is_given(dice: Dice) -> bool:
    return dice.depth <= DEEPEST and dice.vary(2) == 1


def _scalar(cls: type, schema: Mapping[str, Any]) -> Inventor:
    form = schema.get("format", "")
    if cls is str and form in _FORMATS:
        make = scalar(_FORMATS[form], {})
        return lambda dice: encode(_FORMATS[form], make(dice))
    return (lambda dice: _EXAMPLES[form]) if cls is str and form in _EXAMPLES else scalar(cls, schema)


def _distinct(items: list[Any]) -> list[Any]:
    return [item for place, item in enumerate(items) if item not in items[:place]]
