"""What a declared type is made of: the one reading of annotations that the codec, schemas and simulation share."""

import dataclasses
import sys
import typing
from collections import abc
from collections.abc import Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from functools import cache
from pathlib import PurePath
from types import NoneType, UnionType
from typing import (
    Annotated,
    Any,
    Final,
    Literal,
    NotRequired,
    Required,
    TypeAlias,
    TypeVar,
    Union,
    get_args,
    get_origin,
)
from uuid import UUID

import attrs
from typing_extensions import ReadOnly, get_type_hints, is_typeddict

from flowcore.core.errors import CodecError

FormKind = Literal[
    "any", "scalar", "literal", "enum", "union", "tuple", "sequence", "set", "mapping",
    "record", "typeddict", "model", "type", "json", "unknown",
]  # fmt: skip

PRIMITIVES = (str, int, float, bool, NoneType)
SCALARS = (*PRIMITIVES, bytes, Decimal, Fraction, datetime, date, time, timedelta, UUID)
MISSING: Any = object()

_WRITTEN = object()
Json: TypeAlias = Annotated[Any, _WRITTEN]
"""Data that the codec has written already, and so passes through it untouched."""

_CONTAINERS: dict[Any, tuple[FormKind, type]] = {
    list: ("sequence", list),
    abc.MutableSequence: ("sequence", list),
    abc.Sequence: ("sequence", tuple),
    abc.Collection: ("sequence", tuple),
    set: ("set", set),
    abc.MutableSet: ("set", set),
    frozenset: ("set", frozenset),
    abc.Set: ("set", frozenset),
    dict: ("mapping", dict),
    abc.MutableMapping: ("mapping", dict),
    abc.Mapping: ("mapping", abc.Mapping),
}


@attrs.frozen
class Form:
    """A type with its aliases and annotations peeled off. `args` are its parts, or a literal's values."""

    kind: FormKind
    cls: Any = None
    args: tuple[Any, ...] = ()


@attrs.frozen
class Field:
    """A field of a record, TypedDict or model. `default` is `MISSING` if it has none, or has a factory."""

    name: str
    alias: str
    type: Any
    required: bool
    default: Any = MISSING
    metadata: Mapping[str, Any] = attrs.field(factory=dict)

    @property
    def recorded(self) -> bool:
        return bool(self.metadata.get("recorded", True))

    @property
    def added(self) -> bool:
        """Whether one of flowcore's own classes gained it after a release.

        Such a field is in no schema, and is not stored at its default, so that what was recorded still compares equal.
        """
        return bool(self.metadata.get("flowcore.added"))


def form_of(tp: Any) -> Form:
    origin, args = get_origin(tp) or tp, get_args(tp)
    if origin is Annotated and args[-1] is _WRITTEN:
        return Form("json")
    if origin in (Annotated, Final, Required, NotRequired, ReadOnly) and args:
        return form_of(args[0])
    if type(origin).__name__ == "TypeAliasType":
        return form_of(_substitute(origin.__value__, dict(zip(origin.__type_params__, args, strict=False))))
    if isinstance(tp, typing.NewType):
        return form_of(tp.__supertype__)
    if tp is Any or tp is object or isinstance(tp, TypeVar):
        return Form("any")
    if tp is None:
        return Form("scalar", NoneType)
    if origin is Literal:
        return Form("literal", None, args)
    if origin is Union or origin is UnionType:
        return Form("union", None, args)
    if origin is tuple:
        if tp is tuple or tp is typing.Tuple or args[1:] == (...,):  # noqa: UP006
            return Form("sequence", tuple, args[:1] or (Any,))
        return Form("tuple", tuple, args)
    if not isinstance(origin, type):
        return Form("unknown", tp)
    if origin in _CONTAINERS:
        kind, cls = _CONTAINERS[origin]
        return Form(kind, cls, args or (Any,) * (2 if kind == "mapping" else 1))
    return Form(_class_kind(origin), origin, args)


def _class_kind(cls: type) -> FormKind:
    if cls in SCALARS or issubclass(cls, PurePath):
        return "scalar"
    if cls is type:
        return "type"
    if issubclass(cls, Enum):
        return "enum"
    if is_typeddict(cls):
        return "typeddict"
    if attrs.has(cls) or dataclasses.is_dataclass(cls) or (issubclass(cls, tuple) and hasattr(cls, "_fields")):
        return "record"
    pydantic = sys.modules.get("pydantic.main")
    return "model" if pydantic and issubclass(cls, pydantic.BaseModel) else "unknown"


def is_frozen(cls: Any) -> bool:
    """Whether instances of a record class refuse assignment."""
    if dataclasses.is_dataclass(cls):
        return bool(cls.__dataclass_params__.frozen)  # type: ignore[union-attr]
    return issubclass(cls, tuple) or cls.__setattr__ is Form.__setattr__


def fields_of(form: Form) -> tuple[Field, ...]:
    """The fields that the constructor takes, with type variables filled in."""
    fields = _class_fields(form.cls)
    filled = dict(zip(getattr(form.cls, "__parameters__", ()), form.args, strict=False))
    return tuple(attrs.evolve(f, type=_substitute(f.type, filled)) for f in fields) if filled else fields


@cache
def _class_fields(cls: Any) -> tuple[Field, ...]:
    if _class_kind(cls) == "model":
        return tuple(
            Field(
                name,
                f.alias or name,
                Annotated[f.annotation, *f.metadata] if f.metadata else f.annotation,
                f.is_required(),
                MISSING if f.is_required() or f.default_factory else f.default,
                {"description": f.description} if f.description else {},
            )
            for name, f in cls.model_fields.items()
        )
    hints = _hints(cls)
    if attrs.has(cls):
        return tuple(
            Field(
                a.name,
                a.alias,
                hints.get(a.name, a.type or Any),
                a.default is attrs.NOTHING,
                MISSING if a.default is attrs.NOTHING or isinstance(a.default, attrs.Factory) else a.default,  # type: ignore[arg-type]
                a.metadata,
            )
            for a in attrs.fields(cls)
            if a.init
        )
    if dataclasses.is_dataclass(cls):
        unset = dataclasses.MISSING
        return tuple(
            Field(
                f.name,
                f.name,
                hints[f.name],
                f.default is unset and f.default_factory is unset,
                MISSING if f.default is unset else f.default,
                f.metadata,
            )
            for f in dataclasses.fields(cls)
            if f.init
        )
    if is_typeddict(cls):
        # `__required_keys__` misses the markers inside string annotations.
        needed = {n for n, t in hints.items() if get_origin(t) is Required} | cls.__required_keys__
        return tuple(Field(n, n, t, n in needed and get_origin(t) is not NotRequired) for n, t in hints.items())
    defaults = cls._field_defaults
    return tuple(Field(n, n, hints.get(n, Any), n not in defaults, defaults.get(n, MISSING)) for n in cls._fields)


def _hints(cls: type) -> dict[str, Any]:
    names = {cls.__name__: cls} | {p.__name__: p for p in getattr(cls, "__type_params__", ())}
    try:
        hints = get_type_hints(cls, localns=names, include_extras=True)
    except NameError as error:
        raise CodecError(
            f"the annotations of {cls.__name__} cannot be read: {error}. "
            "Define the types that they name at the top of a module, outside `if TYPE_CHECKING`."
        ) from None
    for ancestor in reversed(cls.__mro__):
        for base in ancestor.__dict__.get("__orig_bases__", ()):
            filled = dict(zip(getattr(get_origin(base), "__parameters__", ()), get_args(base), strict=False))
            hints = {name: _substitute(tp, filled) for name, tp in hints.items()}
    return hints


def _substitute(tp: Any, filled: Mapping[Any, Any]) -> Any:
    if isinstance(tp, TypeVar):
        return filled.get(tp, tp)
    variables = getattr(tp, "__parameters__", ()) if get_origin(tp) else ()
    return tp[tuple(filled.get(v, v) for v in variables)] if variables and filled else tp


def name_of(tp: Any) -> str:
    """A type as its author would write it, with no module names."""
    form = form_of(tp)
    parts = ", ".join(map(repr if form.kind == "literal" else name_of, form.args))
    match form.kind:
        case "any":
            return "Any"
        case "union":
            return " | ".join(map(name_of, form.args))
        case "literal":
            return f"Literal[{parts}]"
        case "sequence" if form.cls is tuple:
            return f"tuple[{parts}, ...]"
    name = "None" if form.cls is NoneType else getattr(form.cls, "__name__", repr(form.cls))
    return f"{name}[{parts}]" if parts else name
