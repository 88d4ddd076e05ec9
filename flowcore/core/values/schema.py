"""A type as JSON Schema."""

import inspect
from collections.abc import Callable, Sequence
from datetime import date, datetime, time
from enum import Enum
from operator import attrgetter
from types import NoneType
from typing import Annotated, Any, get_args, get_origin
from uuid import UUID

import attrs

from flowcore.core.values.declared import (
    MISSING,
    PRIMITIVES,
    Field,
    Form,
    fields_of,
    form_of,
    init_only_fields,
    inside,
    is_alias,
)
from flowcore.core.values.models import adapter_for, schema_by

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
    """The schema by which recordings know `tp`. It depends on no other library's version, and must never change."""
    return _whole(tp, False)


def input_schema(tp: Any) -> dict[str, Any]:
    """The schema of what `parse(tp, ...)` takes, which is for a model. pydantic describes its own types in it."""
    return _whole(tp, True)


@attrs.frozen
class _Walk:
    """Only a class that contains itself goes into `definitions`. `within` has the classes around the current one."""

    by_pydantic: bool
    definitions: dict[str, Any]
    within: tuple[Any, ...] = ()

    def into(self, cls: Any) -> "_Walk":
        return attrs.evolve(self, within=(*self.within, cls))


def _whole(tp: Any, by_pydantic: bool) -> dict[str, Any]:
    schema = _schema(tp, walk := _Walk(by_pydantic, {}))
    return {**schema, "$defs": walk.definitions} if walk.definitions else schema


def _schema(tp: Any, walk: _Walk) -> dict[str, Any]:
    if walk.by_pydantic and (adapter := adapter_for(tp)) and (made := schema_by(adapter)) is not None:
        described = {key: text for key, text in _constraints(tp, None).items() if key == "description"}
        return {**_inlined(made, made.pop("$defs", {}), walk), **described}
    form = form_of(tp)
    if form.kind == "adapted" and is_alias(form.cls) and form.cls not in walk.within:
        form, walk = form_of(form.cls.__value__), walk.into(form.cls)
    if form.kind in ("record", "typeddict", "model"):
        return _object(form, walk) | _constraints(tp, "object")
    parts = [] if form.kind == "literal" else [_schema(arg, walk) for arg in form.args]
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
        case "any" if walk.by_pydantic or form.cls is None:
            schema = {}
        case _:
            schema = {"title": getattr(form.cls, "__name__", "value")}
    notes = _constraints(tp, schema.get("type"))
    while walk.by_pydantic and (tp := inside(tp)) is not MISSING:
        notes = _constraints(tp, schema.get("type")) | notes
    return schema | notes


def _map_parts(change: Callable[[Any], Any], schema: dict[str, Any]) -> dict[str, Any]:
    """`schema` with each schema directly inside it changed. A default or a property's name is no schema."""
    changed = dict(schema)
    for keyword, part in schema.items():
        if keyword in ("properties", "patternProperties", "$defs"):
            changed[keyword] = {name: change(inner) for name, inner in part.items()}
        elif keyword in ("anyOf", "oneOf", "allOf", "prefixItems"):
            changed[keyword] = list(map(change, part))
        elif keyword in ("items", "additionalProperties", "propertyNames", "contentSchema", "not"):
            changed[keyword] = change(part)
    return changed


def without_descriptions(schema: Any) -> Any:
    if not isinstance(schema, dict):
        return schema
    return {key: part for key, part in _map_parts(without_descriptions, schema).items() if key != "description"}


def _inlined(schema: Any, known: dict[str, Any], walk: _Walk) -> Any:
    """pydantic's schema with its references filled in, and closed to the keys that it would ignore.

    Providers hold a model to a schema only in that form.
    """
    if not isinstance(schema, dict):
        return schema
    made = _map_parts(lambda part: _inlined(part, known, walk), schema)
    name = made.get("$ref", "").removeprefix("#/$defs/")
    if name in walk.within:
        walk.definitions.setdefault(name, None)
    elif name in known:
        whole = _inlined(known[name], known, walk.into(name))
        if name in walk.definitions:
            walk.definitions[name] = whole
        made = whole | {key: part for key, part in made.items() if key != "$ref"}
    if "properties" in made:
        made |= {"required": made.get("required", []), "additionalProperties": made.get("additionalProperties", False)}
    return made


def _choices(values: Sequence[Any]) -> dict[str, Any]:
    plain = [choice_data(value) for value in values]
    kinds = {_TYPES.get(type(value), "string") for value in plain}
    return {"type": kinds.pop(), "enum": plain} if len(kinds) == 1 else {"enum": plain}


def choice_data(value: Any) -> Any:
    """How a literal or an enum's member is written: as its value, or by name where that is not plain JSON."""
    if isinstance(value, Enum):
        return value.value if type(value.value) in PRIMITIVES else value.name
    return value if type(value) in PRIMITIVES else repr(value)


def _object(form: Form, walk: _Walk) -> dict[str, Any]:
    name, definitions = form.cls.__name__, walk.definitions
    if form.cls in walk.within:
        definitions.setdefault(name, None)
        return {"$ref": f"#/$defs/{name}"}
    fields = [field for field in fields_of(form) if not field.added]
    fields += init_only_fields(form) if walk.by_pydantic else ()
    schema: dict[str, Any] = {"type": "object", "title": name}
    doc = form.cls.__dict__.get("__doc__")
    if doc and not doc.startswith(f"{name}("):  # A dataclass makes one up from its signature.
        schema["description"] = inspect.cleandoc(doc)
    key = attrgetter("alias" if form.kind == "model" else "name")
    schema["properties"] = {key(f): _schema(f.type, walk.into(form.cls)) | _notes(f) for f in fields}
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
