"""What a declared type is made of: the one reading of annotations that the codec, schemas and simulation share."""

import dataclasses
import sys
import typing
from collections import abc
from collections.abc import Callable, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from pathlib import PurePath
from types import NoneType, UnionType
from typing import (
    Annotated,
    Any,
    Final,
    ForwardRef,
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

from flowcore.core.errors import CodecError, FlowError, did_you_mean
from flowcore.core.values.caching import per_type

FormKind = Literal[
    "any", "scalar", "literal", "enum", "union", "tuple", "sequence", "set", "mapping",
    "record", "typeddict", "model", "adapted", "type", "json", "unknown",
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
    """A type with its aliases and annotations peeled off. `args` are its parts, or a literal's values.

    A `"model"` is a pydantic model. An `"adapted"` type is any other that is left to pydantic, such as its `HttpUrl`,
    or an alias that contains itself, such as its `JsonValue`.
    """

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
    factory: Callable[[], Any] | None = None  # This is left out if it takes the instance.
    shown: bool = True  # Whether the class's repr has it.
    compared: bool = True  # Whether the class's == looks at it.

    def new_default(self) -> Any:
        return self.factory() if self.factory else self.default

    @property
    def usual(self) -> Any:
        """Its default. A factory's counts only if it is an empty container: any other may change between calls."""
        return self.new_default() if self.factory in (list, dict, set, tuple, frozenset) else self.default

    @property
    def recorded(self) -> bool:
        return bool(self.metadata.get("recorded", True))

    @property
    def added(self) -> bool:
        """Whether one of flowcore's own classes gained it after a release.

        Such a field is in no schema, and is not stored at its default, so that what was recorded still compares equal.
        """
        return bool(self.metadata.get("flowcore.added"))


def inside(tp: Any) -> Any:
    """The type under an annotation, a marker or an alias, or else `MISSING`."""
    origin, args = get_origin(tp) or tp, get_args(tp)
    if origin in (Annotated, Final, Required, NotRequired, ReadOnly) and args:
        return args[0]
    if is_alias(origin) and not _refers_back(origin):
        return _substitute(origin.__value__, dict(zip(origin.__type_params__, args, strict=False)))
    return tp.__supertype__ if isinstance(tp, typing.NewType) else MISSING


def is_alias(tp: Any) -> bool:
    return type(tp).__name__ == "TypeAliasType"


def _refers_back(tp: Any, within: tuple[Any, ...] = ()) -> bool:
    """Whether an alias contains itself, or a name in quotes, which may be its own."""
    origin = get_origin(tp) or tp
    if is_alias(origin):
        return origin in within or _refers_back(origin.__value__, (*within, origin))
    parts = () if origin is Literal else get_args(tp)[: 1 if origin is Annotated else None]
    return isinstance(tp, str | ForwardRef) or any(_refers_back(part, within) for part in parts)


def form_of(tp: Any) -> Form:
    return _form_of_class(tp) if isinstance(tp, type) else _form_of(tp)


def _form_of(tp: Any) -> Form:
    origin, args = get_origin(tp) or tp, get_args(tp)
    if origin is Annotated and args[-1] is _WRITTEN:
        return Form("json")
    if (inner := inside(tp)) is not MISSING:
        return form_of(inner)
    if is_alias(origin):
        return Form("adapted", tp)
    if isinstance(tp, ForwardRef):  # This is left where a plain alias, such as one for JSON, names itself.
        return Form("any", tp)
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


_form_of_class = per_type(_form_of)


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
    if pydantic and issubclass(cls, pydantic.BaseModel):
        return "model"
    return "adapted" if hasattr(cls, "__get_pydantic_core_schema__") else "unknown"


def is_frozen(cls: Any) -> bool:
    """Whether instances of a record class or a model refuse assignment."""
    if dataclasses.is_dataclass(cls):
        return bool(cls.__dataclass_params__.frozen)  # type: ignore[union-attr]
    if _class_kind(cls) == "model":
        return bool(cls.model_config.get("frozen"))
    return issubclass(cls, tuple) or cls.__setattr__ is Form.__setattr__


def fields_of(form: Form, *, init: bool = True) -> tuple[Field, ...]:
    """The fields that the constructor takes, or else those that it does not, with type variables filled in."""
    fields = _class_fields(form.cls, init)
    filled = dict(zip(getattr(form.cls, "__parameters__", ()), form.args, strict=False))
    return tuple(attrs.evolve(f, type=_substitute(f.type, filled)) for f in fields) if filled else fields


@attrs.frozen
class Former:
    """What became of a field. It has the `name` now, or None if it was dropped, and old values may need `convert`."""

    name: str | None
    convert: Callable[[Any], Any] | None = None


@per_type
def former_fields(cls: type) -> dict[str, Former]:
    """What a class and its bases declare in `__former__`, by the name that each field was stored under."""
    found: dict[str, Former] = {}
    for declared in (vars(base)["__former__"] for base in reversed(cls.__mro__) if "__former__" in vars(base)):
        if not isinstance(declared, Mapping):
            raise FlowError(f"{cls.__name__}.__former__ must be a dict, such as {{'old': 'new', 'dropped': None}}.")
        found |= {old: _former(cls, old, fate) for old, fate in declared.items()}
    present = {name for f in _class_fields(cls, True) for name in (f.name, f.alias)} if found else set()
    for old, former in found.items():
        where, path = f"{cls.__name__}.__former__[{old!r}]", [old]
        if old in present and former.name != old:
            raise FlowError(f"{where} is about a field that the class still has. A name cannot be used again.")
        while (name := found[path[-1]].name) in found.keys() - present - {*path}:
            path.append(str(name))
        if name is not None and name not in present:
            raise FlowError(f"{where} leads to {name!r}, which is no field. {did_you_mean(name, sorted(present))}")
    return found


def _former(cls: type, old: str, fate: Any) -> Former:
    match fate:
        case None | str():
            return Former(fate)
        case (str(name), convert) if callable(convert):
            return Former(name, convert)
        case convert if callable(convert):
            return Former(old, convert)
    raise FlowError(
        f"{cls.__name__}.__former__[{old!r}] is {fate!r}. Give the field's new name, a function of its old value, "
        "a pair of the two, or None if it was dropped."
    )


def init_only_fields(form: Form) -> list[Field]:
    """A dataclass's `InitVar`s, which its constructor takes and an instance does not keep."""
    declared = getattr(form.cls, "__dataclass_fields__", {})
    hints = _hints(form.cls) if declared and len(declared) > len(dataclasses.fields(form.cls)) else {}
    return [
        _dataclass_field(declared[name], getattr(hint, "type", Any))
        for name, hint in hints.items()
        if name in declared and (hint is dataclasses.InitVar or isinstance(hint, dataclasses.InitVar))
    ]


@per_type
def _class_fields(cls: Any, init: bool) -> tuple[Field, ...]:
    if _class_kind(cls) == "model":
        return _model_fields(cls) if init else _private_attributes(cls)
    hints = _hints(cls)
    if attrs.has(cls):
        return tuple(_attrs_field(a, hints.get(a.name, a.type or Any)) for a in attrs.fields(cls) if a.init == init)
    if dataclasses.is_dataclass(cls):
        return tuple(_dataclass_field(f, hints[f.name]) for f in dataclasses.fields(cls) if f.init == init)
    if not init:
        return ()
    if is_typeddict(cls):
        # `__required_keys__` misses the markers inside string annotations.
        needed = {n for n, t in hints.items() if get_origin(t) is Required} | cls.__required_keys__
        return tuple(Field(n, n, t, n in needed and get_origin(t) is not NotRequired) for n, t in hints.items())
    defaults = cls._field_defaults
    return tuple(Field(n, n, hints.get(n, Any), n not in defaults, defaults.get(n, MISSING)) for n in cls._fields)


def _attrs_field(a: Any, tp: Any) -> Field:
    made = isinstance(a.default, attrs.Factory)  # type: ignore[arg-type]
    required = a.default is attrs.NOTHING
    factory = a.default.factory if made and not a.default.takes_self else None
    default = MISSING if required or made else a.default
    return Field(a.name, a.alias, tp, required, default, a.metadata, factory, bool(a.repr), a.eq)


def _dataclass_field(f: Any, tp: Any) -> Field:
    default = MISSING if f.default is dataclasses.MISSING else f.default
    factory = None if f.default_factory is dataclasses.MISSING else f.default_factory
    required = default is MISSING and not factory
    return Field(f.name, f.name, tp, required, default, f.metadata, factory, f.repr, f.compare)


def _model_fields(cls: Any) -> tuple[Field, ...]:
    cls.model_rebuild(raise_errors=False)  # It may have named a class that came after it.
    return tuple(
        Field(
            name,
            f.alias or name,
            Annotated[f.annotation, *f.metadata] if f.metadata else f.annotation,
            f.is_required() or type(f.default) is type(attrs.field()),  # The second is from `required()`.
            MISSING if f.is_required() or f.default_factory else f.default,
            {"description": f.description} if f.description else {},
        )
        for name, f in cls.model_fields.items()
    )


def _private_attributes(cls: Any) -> tuple[Field, ...]:
    try:
        hints = _hints(cls)
    except CodecError:
        hints = {}
    return tuple(Field(name, name, hints.get(name, Any), False) for name in cls.__private_attributes__)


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


def member_names(members: tuple[Any, ...]) -> list[tuple[str, ...]]:
    """Ever fuller names for each member of a union. The last is its position, which no other has."""
    return [
        (name_of(member), _full_name(member, "{1}"), _full_name(member, "{0}:{1}"), str(position))
        for position, member in enumerate(members)
    ]


def _full_name(tp: Any, pattern: str) -> str:
    form = form_of(tp)
    if form.kind == "literal":
        return " ".join(f"{_full_name(type(choice), pattern)} {choice!r}" for choice in form.args)
    own = pattern.format(getattr(form.cls, "__module__", ""), getattr(form.cls, "__qualname__", ""))
    return " ".join([own, *(_full_name(arg, pattern) for arg in form.args)])
