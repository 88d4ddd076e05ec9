"""Records as JSON objects and back. cattrs generates the code; its stock hooks coerce, so each field is given ours."""

from collections.abc import Callable, Mapping
from typing import Any

import attrs
import cattrs
from cattrs.errors import AttributeValidationNote, ForbiddenExtraKeysError
from cattrs.gen import make_dict_structure_fn_from_attrs, make_dict_unstructure_fn_from_attrs, override

from flowcore.core.values.declared import Form, fields_of
from flowcore.core.values.scalars import Hook, Mismatch, expected

_converter = cattrs.Converter(forbid_extra_keys=True)


def record_writer(form: Form, fields: Mapping[str, Hook]) -> Hook:
    hooks: dict[str, Any] = {name: override(unstruct_hook=write) for name, write in fields.items()}
    return make_dict_unstructure_fn_from_attrs(_attributes(form), form.cls, _converter, **hooks)


def record_reader(form: Form, fields: Mapping[str, Hook]) -> Hook:
    def taking_type(read: Hook) -> Callable[[Any, Any], Any]:
        return lambda data, _: read(data)

    name = form.cls.__name__
    hooks: dict[str, Any] = {field: override(struct_hook=taking_type(read)) for field, read in fields.items()}
    variables = {variable.__name__: Any for variable in getattr(form.cls, "__parameters__", ())}  # the hooks know them
    structure = make_dict_structure_fn_from_attrs(_attributes(form), form.cls, _converter, variables, **hooks)

    def read(data: Any) -> Any:
        if not isinstance(data, dict):
            raise expected(f"an object for {name}", data)
        try:
            return structure(data, form.cls)
        except cattrs.ClassValidationError as group:
            error = group.exceptions[0]
            notes = reversed(getattr(error, "__notes__", ()))  # each record that it rose through added one
            field = next((note.name for note in notes if isinstance(note, AttributeValidationNote)), "")
            if isinstance(error, RecursionError):
                raise error from None
            if isinstance(error, Mismatch):
                raise error.under(f".{field}") from None
            if isinstance(error, ForbiddenExtraKeysError):
                raise Mismatch(f"{name} has no field {min(error.extra_fields)!r}") from None
            missing = field and field not in data
            raise Mismatch(f"{name} needs the field {field!r}" if missing else f"{name} refused it: {error}") from None

    return read


def _attributes(form: Form) -> list[Any]:
    """A record's fields as attrs attributes, which is how cattrs' generators take them."""
    recorded = [f for f in fields_of(form) if f.metadata.get("recorded", True)]
    template = attrs.fields(Form).kind
    return [
        template.evolve(
            name=f.name, alias=f.alias, type=Any, kw_only=True, default=attrs.NOTHING if f.required else None
        )
        for f in recorded
    ]
