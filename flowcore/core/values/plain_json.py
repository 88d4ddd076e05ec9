"""Plain JSON, for models, servers and people. It has none of the tags by which stored data is read back."""

from collections.abc import Mapping
from contextlib import suppress
from enum import Enum
from pathlib import PurePath
from typing import Any

from flowcore.core.errors import CodecError
from flowcore.core.values.declared import Form, fields_of, form_of
from flowcore.core.values.models import dump, dumped_fields
from flowcore.core.values.records import alike
from flowcore.core.values.scalars import HOOKS, Hook, Mismatch, expected
from flowcore.core.values.schema import choice_data, json_schema
from flowcore.core.values.tags import canonical, json_object, untagged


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
        try:
            return dump(form.cls, value, round_trip=False)
        except Mismatch:  # It holds something that pydantic does not know, such as an Image.
            if form.kind != "model":
                raise
            return {name: walk(part) for name, part in dumped_fields(value).items()}

    try:
        return walk(value)
    except Mismatch as error:
        raise CodecError(str(error)) from None
    except RecursionError:
        raise CodecError("the value is nested too deep, or contains itself. Flatten it.") from None
