"""Which JSON Schemas a provider can hold a model to."""

from collections.abc import Iterator, Mapping
from typing import Any

_STRICT_KEYWORDS = {
    *("type", "title", "description", "enum", "anyOf", "$ref", "$defs"),
    *("properties", "required", "additionalProperties", "items", "minItems", "maxItems"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
}


def is_closed(schema: Mapping[str, Any]) -> bool:
    """Whether every value has a stated type and every object a fixed set of keys, with no tuple or recursion."""
    return all(
        part.keys() & {"type", "anyOf", "enum"}
        and part.get("additionalProperties", False) is False
        and "prefixItems" not in part
        for part in _parts(schema)
    )


def is_strict(schema: Mapping[str, Any]) -> bool:
    """Whether OpenAI's strict mode takes it as it is: closed, with plain keywords and no optional field."""
    return is_closed(schema) and all(
        part.keys() <= _STRICT_KEYWORDS and len(part.get("required", ())) == len(part.get("properties", ()))
        for part in _parts(schema)
    )


def _parts(schema: Any) -> Iterator[Mapping[str, Any]]:
    if isinstance(schema, Mapping):
        yield schema
        for part in (*schema.get("properties", {}).values(), *schema.get("anyOf", ()), schema.get("items")):
            yield from _parts(part)
