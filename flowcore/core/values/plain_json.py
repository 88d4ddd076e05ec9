"""Plain JSON, for models, servers and people. It has none of the tags by which stored data is read back."""

from collections.abc import Mapping
from contextlib import suppress
from enum import Enum
from functools import partial
from pathlib import PurePath
from typing import Any, TypeVar

from flowcore.core.errors import CodecError
from flowcore.core.values.declared import Form, fields_of, form_of
from flowcore.core.values.models import dump, dumped_fields, is_masked, leaves
from flowcore.core.values.reading import parse
from flowcore.core.values.records import alike
from flowcore.core.values.scalars import HOOKS, Hook, Mismatch, expected
from flowcore.core.values.schema import choice_data, input_schema, json_schema
from flowcore.core.values.tags import canonical, json_object, untagged

C = TypeVar("C", bound=type)


def plain(value: Any, *, defaults: bool = True, by_class: Mapping[type, Hook] | None = None) -> Any:
    """`value` as JSON data. A part whose class is in `by_class` becomes what that function gives.

    Without `defaults`, a record's fields that have their default are left out.
    """

    def walk(value: Any) -> Any:
        cls = type(value)
        if by_class and cls in by_class:
            return by_class[cls](value)
        if cls in HOOKS:
            return untagged(HOOKS[cls][0](value))
        if isinstance(value, Enum):
            return choice_data(value)
        form = form_of(cls)
        if form.kind == "record":
            return record(form, value)
        if form.kind in ("model", "adapted"):
            return model(form, value)
        if isinstance(value, Mapping):
            return json_object((walk(key), walk(item)) for key, item in value.items())
        if isinstance(value, list | tuple | range):
            return list(map(walk, value))
        if isinstance(value, set | frozenset):
            return sorted(map(walk, value), key=canonical)
        if isinstance(value, PurePath | str):
            return str.__str__(value) if isinstance(value, str) else str(value)
        if isinstance(value, int | float):
            return walk(int(value) if isinstance(value, int) else float(value))
        raise expected("data that JSON can carry", value)

    def record(form: Form, value: Any) -> dict[str, Any]:
        data = {}
        for field in fields_of(form):
            part, kind = getattr(value, field.name), form_of(field.type).kind
            if field.recorded and kind != "json" and ((defaults and not field.added) or not alike(part, field.usual)):
                data[field.name] = json_schema(part) if kind == "type" else walk(part)
        for field in fields_of(form, init=False):
            with suppress(Mismatch, AttributeError):
                data |= {field.name: walk(getattr(value, field.name))} if field.shown and field.recorded else {}
        return data

    def model(form: Form, value: Any) -> Any:
        if form.kind == "adapted":
            return dump(form.cls, value, round_trip=False)
        if not (by_class and any(type(leaf) in by_class for leaf in leaves(value, by_class))):
            with suppress(Mismatch):  # It may hold something that pydantic does not know.
                return dump(form.cls, value, round_trip=False)
        fields = dumped_fields(value)
        for name, part in fields.items():
            if is_masked(form.cls, value, name, part):
                fields[name] = value.model_dump(mode="json", include={name}, warnings=False, fallback=walk).get(name)
        return walk(fields["root"] if value.__pydantic_root_model__ else fields)

    try:
        return walk(value)
    except Mismatch as error:
        raise CodecError(str(error)) from None
    except RecursionError:
        raise CodecError("the value is nested too deep, or contains itself. Flatten it.") from None


def known_to_pydantic(cls: C) -> C:
    """Let a pydantic model have this record of flowcore's own in a field. Its JSON there is the plain one."""

    def validated(own: type, given: Any) -> Any:
        try:
            return given if isinstance(given, own) else parse(own, given)
        except CodecError as error:
            raise ValueError(str(error)) from None

    def core_schema(own: type, *_: Any) -> Any:
        from pydantic_core import PydanticSerializationUnexpectedValue
        from pydantic_core import core_schema as schemas

        def dumped(value: Any) -> Any:
            if not isinstance(value, own):  # In a union, pydantic offers it the values of the other members too.
                raise PydanticSerializationUnexpectedValue(f"expected {own.__name__}")
            return plain(value)

        writes = schemas.plain_serializer_function_ser_schema(dumped, when_used="json")
        return schemas.no_info_plain_validator_function(partial(validated, own), serialization=writes)

    cls.__get_pydantic_core_schema__ = classmethod(core_schema)  # type: ignore[attr-defined]
    cls.__get_pydantic_json_schema__ = classmethod(lambda own, *_: input_schema(own))  # type: ignore[attr-defined]
    return cls
