"""Making a record again as it was, whatever its constructor does to its arguments."""

import copy
import dataclasses
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from enum import Enum
from functools import cached_property
from operator import is_
from typing import Any, NamedTuple, TypeAlias

import attrs

from flowcore.core.errors import FlowcoreError
from flowcore.core.values.caching import per_type
from flowcore.core.values.declared import MISSING, PRIMITIVES, Form, fields_of, form_of, is_frozen
from flowcore.core.values.readonly import class_of
from flowcore.core.values.scalars import HOOKS, Mismatch

FIELDS_SET = "model_fields_set"

Check: TypeAlias = Callable[[Any, Any], Any]
"""`check(tp, value)` gives the value admitted, or raises `Mismatch`."""


class Kept(NamedTuple):
    """An attribute to store beside a value's fields: as `Any` where that will do, and else as its declared type."""

    type: Any
    value: Any


def keep(declared: Any, value: Any, check: Check) -> Kept:
    with suppress(Mismatch):
        if alike(value, admitted := check(Any, value)):
            return Kept(Any, admitted)
    if not alike(value, admitted := check(declared, value)):
        raise Mismatch(f"a {type(value).__name__} would come back as a {class_of(admitted).__name__}")
    return Kept(declared, admitted)


def attributes(value: Any) -> dict[str, Any]:
    """All that a record or a pydantic model holds, but for what Python and its libraries cache on it."""
    cls = type(value)
    if hasattr(cls, "__pydantic_fields_set__"):
        return {
            **public_attributes(value),
            **(value.__pydantic_private__ or {}),
            FIELDS_SET: sorted(value.model_fields_set),
        }
    form = form_of(cls)
    fields = {f.name: f.recorded for f in (*fields_of(form), *fields_of(form, init=False))}
    names = [name for name in {**fields, **getattr(value, "__dict__", {})} if fields.get(name, True)]
    return {
        name: part
        for name in names
        if name in fields or not (name.startswith(("__", "_attrs_")) or _is_cached(cls, name))
        if (part := getattr(value, name, MISSING)) is not MISSING
    }


def public_attributes(model: Any) -> dict[str, Any]:
    """A pydantic model's fields, extra ones included. Its class may iterate over something else."""
    fields = (cls := type(model)).model_fields
    own = {
        name: part
        for name, part in vars(model).items()
        if name in fields or not (name[0] == "_" or _is_cached(cls, name))
    }
    return own | (model.model_extra or {})


def _is_cached(cls: type, name: str) -> bool:
    return any(isinstance(vars(base).get(name), cached_property) for base in cls.__mro__)


def alike(value: Any, twin: Any, seen: frozenset[int] = frozenset()) -> bool:
    """Whether `twin` can stand in for `value`. Unlike `==`, this minds classes, time zones and every attribute."""
    cls = class_of(value)
    if value is twin or id(value) in seen:
        return True
    if cls is not class_of(twin) or isinstance(value, Enum):
        return cls is int and type(twin) is float and value == twin
    if cls in HOOKS:
        return bool(HOOKS[cls][0](value) == HOOKS[cls][0](twin))
    seen |= {id(value)}
    if isinstance(value, dict):
        return alike([*value, *value.values()], [*twin, *twin.values()], seen)
    if isinstance(value, list | tuple):
        pairs = zip(value, twin, strict=True)
        return len(value) == len(twin) and (all(map(is_, value, twin)) or all(alike(*pair, seen) for pair in pairs))
    if isinstance(value, set | frozenset):
        equal = {item: item for item in twin}
        return bool(value == twin) and all(alike(item, equal[item], seen) for item in value)
    if form_of(cls).kind in ("record", "model"):
        return not unlike(attributes(value), attributes(twin), seen)
    if hasattr(value, "__qualname__") or not any("__eq__" in vars(base) for base in cls.__mro__[:-1]):
        return _settings(value) == _settings(twin)
    try:
        return bool(value == twin)
    except (TypeError, ValueError):  # An array compares item by item.
        return repr(value) == repr(twin)


def _settings(thing: Any) -> tuple[Any, ...]:
    """What can be compared of something that has no equality, such as a function, a lock or a client."""
    simple = {name: part for name, part in getattr(thing, "__dict__", {}).items() if type(part) in PRIMITIVES}
    return getattr(thing, "__qualname__", None), simple


def unlike(ours: Mapping[str, Any], theirs: Mapping[str, Any], seen: frozenset[int] = frozenset()) -> set[str]:
    """The names of the attributes that differ."""
    return {n for n in {**ours, **theirs} if not alike(ours.get(n, MISSING), theirs.get(n, MISSING), seen)}


def constructed(cls: Any, arguments: Mapping[str, Any], converted: Collection[str]) -> Any:
    """`cls(**arguments)`, but those that are `converted` already go past their attrs converters."""
    fields = attrs.fields(cls) if converted and attrs.has(cls) and not hasattr(cls, "__attrs_init__") else ()
    if not (skipped := tuple(field.name for field in fields if field.converter and field.alias in converted)):
        return cls(**arguments)
    _init_without(cls, skipped, False)(made := object.__new__(cls), **arguments)
    try:
        with suppress(TypeError):
            hash(made)
    except AttributeError:  # Only this shows that the class caches its hash, which its constructor must prepare.
        _init_without(cls, skipped, True)(made, **arguments)
    return made


@per_type
def _init_without(cls: Any, converters: tuple[str, ...], cache_hash: bool) -> Any:
    """The `__init__` that attrs would write for `cls` if these fields had no converters."""
    fields = [field.evolve(converter=None) if field.name in converters else field for field in attrs.fields(cls)]
    hooks = {name: getattr(cls, name) for name in ("__attrs_pre_init__", "__attrs_post_init__") if hasattr(cls, name)}
    options: dict[str, Any] = {"frozen": True, "slots": True, "cache_hash": cache_hash, "class_body": hooks}
    twin = attrs.make_class("Twin", {}, field_transformer=lambda *_: fields, **options)
    return twin.__init__  # type: ignore[misc]


@per_type
def runs_code(cls: Any) -> bool:
    """Whether a record's constructor may do more than check its arguments and store them."""
    code = getattr(cls.__init__, "__code__", None)
    generated = code is not None and code.co_qualname in ("__init__", "__create_fn__.<locals>.__init__")
    converts = attrs.has(cls) and any(field.converter for field in attrs.fields(cls))
    takes_more = dataclasses.is_dataclass(cls) and code and code.co_argcount > len(dataclasses.fields(cls)) + 1
    return bool(not generated or converts or takes_more or has_post_init(cls))


def has_post_init(cls: type) -> bool:
    return hasattr(cls, "__post_init__") or hasattr(cls, "__attrs_post_init__")


def copies(values: Mapping[str, Any]) -> dict[str, Any]:
    """Arguments that a class's own code may change. One that cannot be copied, as it holds a lock, is shared."""
    made = dict(values)
    for name, value in values.items():
        with suppress(TypeError):
            made[name] = copy.deepcopy(value)
    return made


def restore(form: Form, values: Mapping[str, Any]) -> Any:
    """The record that has these attributes, by name.

    The constructor runs, since it may make what cannot be stored, such as a lock. But `values` went through it
    already, so they are put back over whatever it makes of them, and it may even fail on them.
    """
    cls, fields = form.cls, fields_of(form)
    if issubclass(cls, tuple):
        return tuple.__new__(cls, [values.get(f.name, f.default) for f in fields])
    arguments = {f.alias: values[f.name] for f in fields if f.name in values}
    try:
        made = cls(**(copies(arguments) if has_post_init(cls) else arguments))
    except Exception as error:
        if isinstance(error, FlowcoreError) or (is_frozen(cls) and not runs_code(cls)):
            raise Mismatch(f"{cls.__name__} refused it: {error}") from None
        made = object.__new__(cls)
        values = {f.name: f.new_default() for f in fields if f.name not in values} | dict(values)
    for name, part in values.items():
        with suppress(AttributeError):  # The class no longer has a place for it.
            object.__setattr__(made, name, part)
    return made


def holds_more_than_fields(form: Form) -> Callable[[Any], bool]:
    """The quick test of whether an instance may have attributes that its constructor does not take."""
    declared, usual = bool(fields_of(form, init=False)), {field.name for field in fields_of(form)}
    return lambda value: declared or not usual.issuperset(getattr(value, "__dict__", ()))


def other_attributes(form: Form, value: Any, check: Check) -> dict[str, Kept]:
    """The attributes of a record that its constructor does not take, and that must be stored for it to come back.

    One that is undeclared or kept out of the repr may be a secret, so it is stored only if it is not made again.
    """
    held, declared = attributes(value), {f.name: f for f in fields_of(form, init=False)}
    values = {f.name: held.pop(f.name) for f in fields_of(form) if f.name in held}
    kept = {}
    for name in [name for name in held if name in declared and declared[name].shown]:
        with suppress(Mismatch):
            kept[name] = keep(declared[name].type, held[name], check)
            values[name] = held.pop(name)
    twin = restore(form, values) if held else None
    for name, part in held.items():
        try:
            if not alike(part, getattr(twin, name, MISSING)):
                kept[name] = keep(declared[name].type if name in declared else Any, part, check)
        except Mismatch as error:
            raise Mismatch(f"{form.cls.__name__}.{name} would not come back as it is: {error}") from None
    return kept
