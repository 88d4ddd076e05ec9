"""Which JSON Schemas a provider can hold a model to, and a tool's schema in a form that all of them take."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

_BRANCHES = ("anyOf", "oneOf", "allOf")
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


def named_format(schema: Mapping[str, Any]) -> dict[str, Any]:
    """A schema as OpenAI's structured output takes it."""
    name = re.sub(r"[^\w-]", "_", schema.get("title", "reply"), flags=re.ASCII)[:64]
    return {"name": name, "schema": schema, "strict": is_strict(schema)}


def tool_parameters(schema: Mapping[str, Any]) -> dict[str, Any]:
    """Providers want a plain object with `properties` at the root, and `items` in every array.

    The result allows all that `schema` does. A call is still checked against the tool's own schema.
    """
    root = {key: value for key, value in schema.items() if key not in _BRANCHES}
    branches = [branch for key in _BRANCHES for branch in schema.get(key, ()) if isinstance(branch, Mapping)]
    forms: dict[str, list[Any]] = {}
    for branch in branches:
        for name, form in branch.get("properties", {}).items():
            if form not in forms.setdefault(name, []):
                forms[name].append(form)
    properties = {name: found[0] if len(found) == 1 else {"anyOf": found} for name, found in forms.items()}
    repaired: dict[str, Any] = _with_items(
        root | {"type": "object", "properties": properties | dict(schema.get("properties") or {})}
    )
    return repaired


def _with_items(schema: Any) -> Any:
    if isinstance(schema, list | tuple):
        return list(map(_with_items, schema))
    if not isinstance(schema, Mapping):
        return schema
    repaired = dict(schema)
    for key, part in schema.items():
        if key in ("properties", "$defs", "definitions") and isinstance(part, Mapping):
            repaired[key] = {name: _with_items(field) for name, field in part.items()}
        elif key in (*_BRANCHES, "items", "prefixItems", "additionalProperties"):
            repaired[key] = _with_items(part)
    kind = schema.get("type")
    if "array" in (kind if isinstance(kind, list | tuple) else [kind]):
        if isinstance(repaired.get("items"), list):  # This is how older drafts wrote a tuple.
            repaired["prefixItems"] = repaired.pop("items")
        if not isinstance(repaired.get("items"), Mapping):
            forms = repaired.get("prefixItems") or [{}]
            repaired["items"] = forms[0] if forms.count(forms[0]) == len(forms) else {"anyOf": forms}
    return repaired


def _parts(schema: Any) -> Iterator[Mapping[str, Any]]:
    if isinstance(schema, Mapping):
        yield schema
        for part in (*schema.get("properties", {}).values(), *schema.get("anyOf", ()), schema.get("items")):
            yield from _parts(part)
