"""The class of a file's state: the fields that it declares, and those that its nodes write."""

import dataclasses
import importlib
import json
import os
import sys
from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from pkgutil import resolve_name
from typing import Any, get_args

import attrs

from flowcore.authoring.document import Item
from flowcore.authoring.grammar import StateField, StateType
from flowcore.authoring.reading import read
from flowcore.core import CodecError
from flowcore.core.values import admit
from flowcore.steps.writing import field_name

TYPES: Mapping[str, type] = {cls.__name__: cls for cls in (str, int, float, bool, list, dict, bytes)}


@attrs.frozen
class Field:
    """`default` makes the first value. A field with none must be given."""

    type: Any
    default: Callable[[], Any] | None
    route: bool = False

    @property
    def starts_empty(self) -> bool:
        """Whether the file gives it no first value of its own."""
        return isinstance(self.default, type)


@attrs.frozen
class _Constant:
    """A default that is equal from one load of a file to the next, so that both get the same class."""

    text: str

    def __call__(self) -> Any:
        return json.loads(self.text)


def declared(state: Item) -> dict[str, Field]:
    """The fields of `state` or `state_schema`."""
    return {checked_name(state.keys[name]): _field(name, entry) for name, entry in state.entries.items()}


def checked_name(item: Item) -> str:
    with item.blamed():
        return field_name(read(str, item, "a field's name"))


def _field(name: str, item: Item) -> Field:
    what = f"the field {name!r:.80}"
    if isinstance(item.value, str) and not item.is_null:
        return Field(cls := TYPES[item.value], cls)
    field: StateField = read(StateField, item, what)
    cls = TYPES[field.type]
    if field.required and field.default is not None:
        raise item["required"].mistake(f"Give {what} `required` or a `default`, not both.")
    if field.required:
        return Field(cls, None, field.route)
    if field.default is None:
        return Field(cls, cls, field.route)
    return Field(cls, _Constant(json.dumps(read(cls, item["default"], f"the default of {what}"))), field.route)


def check_type_names(state: Item) -> None:
    """The authoring form has other types than the IR form."""
    for name, entry in state.entries.items():
        if isinstance(entry.value, str) and not entry.is_null:
            read(StateType, entry, f"the type of {name!r:.80}")


def imported(item: Item, allowed: bool) -> dict[str, Field]:
    """The fields of the pydantic model that `state_class` names."""
    if not allowed:
        raise item.mistake(
            f"state_class would import {item.value!r:.80}, which runs its code. If you trust the file, "
            "allow that with --allow-import or load(..., allow_import=True). Or use state_schema."
        )
    from pydantic import BaseModel

    folders = [os.path.dirname(os.path.abspath(item.path)), os.getcwd()]
    sys.path[:0] = folders
    importlib.invalidate_caches()
    try:
        cls = resolve_name(str(item.value))
    except Exception as error:
        raise item.mistake(f"{item.value!r:.80} cannot be imported: {type(error).__name__}: {error}") from error
    finally:
        for folder in folders:
            sys.path.remove(folder)
    if not (isinstance(cls, type) and issubclass(cls, BaseModel)):
        raise item.mistake(f"{item.value!r:.80} is not a pydantic model. state_class takes `module:Class`.")
    with item.blamed():
        return {field_name(name): _of_model(name, info) for name, info in cls.model_fields.items()}


def _of_model(name: str, info: Any) -> Field:
    """pydantic never checks a default against its type, so models have `word: str = None`, and worse."""
    field = Field(info.annotation, None if info.is_required() else partial(info.get_default, call_default_factory=True))
    if info.is_required() or info.default_factory:
        return field
    if info.default is None:
        return holding(field, type(None))
    try:
        admit(field.type, info.default)
    except CodecError as error:
        raise CodecError(f"The default of the field {name!r} does not fit its type: {error}.") from None
    return field


def holding(field: Field | None, written: type) -> Field:
    """`field`, able to hold what a node writes. In Stargraph, that need not be of the declared type."""
    if field is None:
        return Field(written, written)
    try:
        admit(field.type, written())
    except CodecError:
        return attrs.evolve(field, type=field.type | written)
    return field


def score_type(field: Field | None) -> type:
    return float if field and float in (field.type, *get_args(field.type)) else str


def state_class(fields: Mapping[str, Field]) -> type[Any]:
    return _made(tuple(fields.items()))


@lru_cache(256)
def _made(fields: tuple[tuple[str, Field], ...]) -> type[Any]:
    declarations = [
        (name, field.type, dataclasses.field(default_factory=field.default) if field.default else dataclasses.field())
        for name, field in fields
    ]
    made = dataclasses.make_dataclass("State", declarations, frozen=True, kw_only=True)
    made.__module__ = "flowcore.authoring"  # a run records it, and each Python would choose another
    return made
