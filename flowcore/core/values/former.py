"""Recognising a recorded request, or an item of an `each`, after the classes in it have changed."""

from typing import Any

from flowcore.core.errors import CodecError
from flowcore.core.values.codec import describe
from flowcore.core.values.declared import MISSING, fields_of, form_of, former_fields
from flowcore.core.values.reading import stored_now
from flowcore.core.values.tags import canonical


def is_former_self(was: Any, value: Any, now: Any) -> bool:
    """Whether `value`, which `describe` gives as `now`, is what it gave as `was` before the value's classes changed.

    Fields are followed through `__former__`. One that a class has gained may hold whatever its factory made.
    """
    if isinstance(was, list) and isinstance(now, list) and isinstance(value, list | tuple):
        return len(was) == len(value) == len(now) and all(map(is_former_self, was, value, now))
    if isinstance(was, dict) and isinstance(now, dict):
        if isinstance(value, dict) and was.keys() == now.keys() == value.keys():
            return all(is_former_self(was[key], value[key], now[key]) for key in now)
        if form_of(type(value)).kind in ("record", "model"):
            try:
                return _is_former_record(was, value, now)
            except CodecError:
                return False
    return canonical(was) == canonical(now)


def _is_former_record(was: dict[str, Any], value: Any, now: dict[str, Any]) -> bool:
    form = form_of(cls := type(value))
    fields = {field.name: field for field in fields_of(form) if field.recorded}
    if former_fields(cls):
        was = stored_now(cls, {name: field.type for name, field in fields.items()}, was)

    def agrees(name: str) -> bool:
        if (field := fields.get(name)) is None:
            return name in was and name in now and canonical(was[name]) == canonical(now[name])
        if name not in was:  # A record always describes such a field, so it is new. A model may leave it out.
            return form.kind == "record" and not field.required and field.usual is MISSING
        part = getattr(value, name)
        return is_former_self(was[name], part, now[name] if name in now else describe(part, field.type))

    return all(map(agrees, was | now))
