"""A request as data from which another worker makes the same request.

A recording's form will not do: it has a schema where the request has a class, and leaves unrecorded fields out. Here a
class goes by its name, which is looked up only among the modules that the worker has loaded. A request that cannot go
so, such as one with a class that a node made, is made again from the flow's code.
"""

import operator
import sys
import types
import typing
from functools import reduce
from typing import Any

from flowcore.core import FlowcoreError, Request
from flowcore.core.values import Field, decode, encode, fields_of, form_of

_SPECIAL: dict[str, Any] = {"Any": Any, "None": type(None), "...": ..., "Literal": typing.Literal}
_NOT_PORTABLE = (FlowcoreError, AttributeError, LookupError, TypeError, ValueError)


def pack(request: Request[Any]) -> Any:
    """Data for `unpack`, or None."""
    fields = [field for field in fields_of(form_of(type(request))) if field.metadata.get("for_handlers", True)]
    try:
        values = {field.alias: _value(field, getattr(request, field.name)) for field in fields}
        data = {"class": _name(type(request)), "fields": values}
    except _NOT_PORTABLE:
        return None
    twin = unpack(data)
    if twin is None or any(getattr(twin, field.name) != getattr(request, field.name) for field in fields):
        return None
    return data


def unpack(data: Any) -> Request[Any] | None:
    """The request, unless this process lacks something that it names."""
    try:
        cls = _named(data["class"])
        if not issubclass(cls, Request):
            return None
        declared = {field.alias: field.type for field in fields_of(form_of(cls))}
        request: Request[Any] = cls(
            **{
                alias: _named(value["type"]) if "type" in value else decode(declared[alias], value["value"])
                for alias, value in data["fields"].items()
            }
        )
    except _NOT_PORTABLE:
        return None
    return request


def _value(field: Field, value: Any) -> dict[str, Any]:
    if isinstance(value, type) or typing.get_origin(value) is not None:
        return {"type": _name(value)}
    if not (field.metadata.get("recorded", True) or value is None or isinstance(value, bool) or value is field.default):
        raise ValueError("It may be a secret, and Temporal keeps what it is sent.")
    return {"value": encode(field.type, value)}


def _name(tp: Any) -> Any:
    """A class is "module:name", and a generic type a list of its origin and its arguments."""
    origin, arguments = typing.get_origin(tp), typing.get_args(tp)
    if origin is typing.Literal:
        return ["Literal", *({"value": encode(Any, choice)} for choice in arguments)]
    if origin is not None:
        return ["|" if origin in (typing.Union, types.UnionType) else _name(origin), *map(_name, arguments)]
    if special := [name for name, value in _SPECIAL.items() if value is tp]:
        return special[0]
    if not isinstance(tp, type):
        raise TypeError(tp)
    return f"{tp.__module__}:{tp.__qualname__}"


def _named(name: Any) -> Any:
    if isinstance(name, dict):
        return decode(Any, name["value"])
    if isinstance(name, list):
        arguments = tuple(map(_named, name[1:]))
        return reduce(operator.or_, arguments) if name[0] == "|" else _named(name[0])[arguments]
    if name in _SPECIAL:
        return _SPECIAL[name]
    module, _, path = name.rpartition(":")
    found: Any = sys.modules[module]
    for part in path.split("."):
        found = vars(found)[part]
    if not isinstance(found, type):
        raise TypeError(name)
    return found
