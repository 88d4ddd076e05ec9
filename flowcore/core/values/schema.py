"""A type as JSON Schema, in a form that depends on no other library's version."""

import inspect
from collections.abc import Sequence
from datetime import date, datetime, time
from enum import Enum
from operator import attrgetter
from types import NoneType
from typing import Annotated, Any, get_args, get_origin
from uuid import UUID

from flowcore.core.values.declared import MISSING, PRIMITIVES, Field, Form, fields_of, form_of

_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean", NoneType: "null"}
_FORMATS = {datetime: "date-time", date: "date", time: "time", UUID: "uuid", bytes: "base64"}
_BOUNDS = {
    "ge": "minimum",
    "gt": "exclusiveMinimum",
    "le": "maximum",
    "lt": "exclusiveMaximum",
    "multiple_of": "multipleOf",
    "pattern": "pattern",
    "description": "description",
}


def json_schema(tp: Any) -> dict[str, Any]:
    """The schema of what `decode(tp, ...)` takes. Only a class that contains itself goes under `$defs`."""
    definitions: dict[str, Any] = {}
    schema = _schema(tp, (), definitions)
    return {**schema, "$defs": definitions} if definitions else schema


def _schema(tp: Any, within: tuple[type, ...], definitions: dict[str, Any]) -> dict[str, Any]:
    form = form_of(tp)
    if form.kind in ("record", "typeddict", "model"):
        return _object(form, within, definitions) | _constraints(tp, "object")
    parts = [] if form.kind == "literal" else [_schema(arg, within, definitions) for arg in form.args]
    schema: dict[str, Any]
    match form.kind:
        case "scalar":
            schema = {"type": _TYPES.get(form.cls, "string")}
            schema |= {"format": _FORMATS[form.cls]} if form.cls in _FORMATS else {}
        case "literal" | "enum":
            schema = _choices(form.args or list(form.cls))
        case "union":
            schema = {"anyOf": parts}
        case "tuple":
            schema = {"type": "array", "prefixItems": parts, "minItems": len(parts), "maxItems": len(parts)}
        case "sequence" | "set":
            schema = {"type": "array", "items": parts[0]} | ({"uniqueItems": True} if form.kind == "set" else {})
        case "mapping":
            schema = {"type": "object", "additionalProperties": parts[1] or True}
        case "any":
            schema = {}
        case _:
            schema = {"title": getattr(form.cls, "__name__", "value")}
    return schema | _constraints(tp, schema.get("type"))


def _choices(values: Sequence[Any]) -> dict[str, Any]:
    plain = [choice_data(value) for value in values]
    kinds = {_TYPES.get(type(value), "string") for value in plain}
    return {"type": kinds.pop(), "enum": plain} if len(kinds) == 1 else {"enum": plain}


def choice_data(value: Any) -> Any:
    """How a literal or an enum's member is written: as its value, or by name where that is not plain JSON."""
    if isinstance(value, Enum):
        return value.value if type(value.value) in PRIMITIVES else value.name
    return value if type(value) in PRIMITIVES else repr(value)


def _object(form: Form, within: tuple[type, ...], definitions: dict[str, Any]) -> dict[str, Any]:
    name = form.cls.__name__
    if form.cls in within:
        definitions.setdefault(name, None)
        return {"$ref": f"#/$defs/{name}"}
    fields = [field for field in fields_of(form) if not field.added]
    schema: dict[str, Any] = {"type": "object", "title": name}
    doc = form.cls.__dict__.get("__doc__")
    if doc and not doc.startswith(f"{name}("):  # A dataclass makes one up from its signature.
        schema["description"] = inspect.cleandoc(doc)
    key = attrgetter("alias" if form.kind == "model" else "name")
    schema["properties"] = {key(f): _schema(f.type, (*within, form.cls), definitions) | _notes(f) for f in fields}
    schema["required"] = [key(f) for f in fields if f.required]
    schema["additionalProperties"] = False
    if name in definitions:
        definitions[name] = schema
    return schema


def _notes(field: Field) -> dict[str, Any]:
    notes = {"description": field.metadata["description"]} if "description" in field.metadata else {}
    if field.default is not MISSING and (type(field.default) in PRIMITIVES or isinstance(field.default, Enum)):
        notes["default"] = choice_data(field.default)
    return notes


def _constraints(tp: Any, json_type: str | None) -> dict[str, Any]:
    """What `Annotated` adds: a bare string describes; bounds are read as annotated-types and pydantic name them."""
    found: dict[str, Any] = {}
    unit = {"array": "Items", "object": "Properties"}.get(json_type or "", "Length")
    names = _BOUNDS | {"min_length": f"min{unit}", "max_length": f"max{unit}"}
    for note in get_args(tp)[1:] if get_origin(tp) is Annotated else ():
        if isinstance(note, str):
            found["description"] = note
            continue
        for part in (note, *getattr(note, "metadata", ())):
            found |= {to: v for name, to in names.items() if type(v := getattr(part, name, None)) in (str, int, float)}
    return found
