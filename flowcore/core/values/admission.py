"""Admitting a value: check it against its declared type, and make it safe to keep.

What is deeply immutable is kept by reference. Lists, dicts and sets become read-only, and other mutable values are
copied. What comes out is what the codec would give back, so a node sees live what it will see replayed.
"""

import copy
from collections.abc import Callable, Mapping
from collections.abc import Set as AbstractSet
from enum import Enum
from operator import is_
from typing import Any, TypeAlias

from flowcore.core.errors import CodecError
from flowcore.core.request import Request
from flowcore.core.values.caching import Accumulated, late, per_type, recall, remember
from flowcore.core.values.declared import PRIMITIVES, Form, fields_of, form_of, is_frozen, name_of
from flowcore.core.values.models import declared_type, repair, take_apart
from flowcore.core.values.readonly import READ_ONLY, ReadOnlyDict, ReadOnlyList, ReadOnlySet
from flowcore.core.values.records import (
    FIELDS_SET,
    Check,
    Kept,
    attributes,
    copies,
    holds_more_than_fields,
    other_attributes,
    restore,
)
from flowcore.core.values.scalars import HOOKS, Mismatch, expected, hooks_of, never_run
from flowcore.core.values.tags import TAGS

MAX_DEPTH = 100

Admit: TypeAlias = Callable[[Any, int], Any]
"""`admit(value, depth)` gives the value to keep, or raises `Mismatch`."""

_KEPT_AS: dict[type, Callable[[Any], Any]] = {list: ReadOnlyList, tuple: tuple, set: ReadOnlySet, frozenset: frozenset}


def admit(tp: Any, value: Any, *, loose: bool = False) -> Any:
    """`value`, safe to keep as a `tp`. With `loose`, it need not be read back, so `Any` may hold any record."""
    try:
        return admitter(tp, loose)(value, 0)
    except Mismatch as error:
        raise CodecError(str(error)) from None


@per_type
def admitter(tp: Any, loose: bool = False) -> Admit:
    form = form_of(tp)
    match form.kind:
        case "any":
            return _any(loose)
        case "scalar":
            return _scalar(form.cls)
        case "literal" | "enum":
            return _choice(form, name_of(tp))
        case "union":
            return _union(form, loose)
        case "sequence" | "set":
            return _collection(form, name_of(tp), loose)
        case "tuple":
            return _tuple(form, name_of(tp), loose)
        case "mapping":
            return _mapping(form, name_of(tp), loose)
        case "typeddict":
            return _typeddict(form, loose)
        case "record":
            return _record(form, loose)
        case "model" | "adapted":
            return _model(form)
        case "json":
            return lambda value, depth: value
        case "type" if loose:
            return _type
    return lambda value, depth: _refuse(value)


def _refuse(value: Any) -> Any:
    raise never_run(value) or Mismatch(
        f"a {type(value).__name__} cannot be recorded here. Use plain data, or declare the type: "
        "an attrs class, dataclass, pydantic model, TypedDict or enum"
    )


def _deeper(depth: int) -> int:
    if depth >= MAX_DEPTH:
        raise Mismatch(f"the value is nested more than {MAX_DEPTH} deep, or contains itself. Flatten it")
    return depth + 1


def _scalar(cls: type) -> Admit:
    write, read = hooks_of(cls)
    by_reference = cls in PRIMITIVES or cls is bytes

    def admit(value: Any, depth: int) -> Any:
        if type(value) is cls:
            return value if by_reference else read(write(value))
        if cls is str and isinstance(value, str):
            return str.__str__(value)
        if cls in (int, float) and isinstance(value, int | cls) and not isinstance(value, bool):
            return read(int(value) if isinstance(value, int) else float(value))
        if cls not in HOOKS and isinstance(value, cls):
            return read(write(value))
        raise expected(name_of(cls), value)

    return admit


def _choice(form: Form, name: str) -> Admit:
    def admit(value: Any, depth: int) -> Any:
        if type(value) is form.cls:
            return value
        plain = str.__str__(value) if isinstance(value, str) else value
        for choice in form.args:
            if choice is value or (type(choice) is type(plain) and choice == plain):
                return choice
        raise expected(name, value)

    return admit


def member_finder(members: tuple[Any, ...], loose: bool = False) -> Callable[[Any, int], tuple[Any, Any]]:
    """The function that gives the member of a union that a value belongs to, and the value admitted."""
    choices = [(form_of(member).cls, member, admitter(member, loose)) for member in members]
    own_first = {own: sorted(choices, key=lambda choice: choice[0] is not own) for own, _, _ in choices}
    own_first |= {kept_as: own_first[cls] for cls, kept_as in READ_ONLY.items() if cls in own_first}

    def find(value: Any, depth: int) -> tuple[Any, Any]:
        deepest: Mismatch | None = None
        for cls, member, admit in own_first.get(type(value), choices):
            try:
                return member, admit(value, depth)
            except Mismatch as error:
                deepest = deepest or (error if error.path or cls is type(value) else None)
        raise deepest or expected(" | ".join(map(name_of, members)), value)

    return find


def member_for(members: tuple[Any, ...], value: Any) -> tuple[Any, Any]:
    return member_finder(members)(value, 0)


def _union(form: Form, loose: bool) -> Admit:
    plain, find = {member for member in PRIMITIVES if member in form.args}, member_finder(form.args, loose)
    return lambda value, depth: value if type(value) in plain else find(value, depth)[1]


def _each(admit: Admit, values: Any, depth: int, first: int = 0) -> list[Any]:
    depth = _deeper(depth)
    kept: list[Any] = []
    try:
        for value in values:
            kept.append(admit(value, depth))
    except Mismatch as error:
        raise error.under(f"[{first + len(kept)}]") from None
    return kept


def _collection(form: Form, name: str, loose: bool) -> Admit:
    item, kept_as = admitter(form.args[0], loose), _KEPT_AS[form.cls]
    takes: Any = (set, frozenset, AbstractSet) if form.kind == "set" else (tuple, list, range)
    plain = {form.args[0]} if form.args[0] in PRIMITIVES else set()
    grows = accumulates(form)

    def admit(value: Any, depth: int) -> Any:
        if not isinstance(value, takes):
            raise expected(name, value)
        if not value or (plain and plain.issuperset(map(type, value))):
            return value if type(value) is kept_as else kept_as(value)
        done = recall(value, (admit, depth))[0] if grows else 0
        new = value[done:] if done else value
        items = _each(item, new, depth, done)
        if not all(map(is_, items, new)):
            return kept_as([*value[:done], *items] if done else items)
        if grows:  # Nothing had to be frozen or copied, so nothing in it can change.
            remember(value, (admit, depth), None)
        return value if type(value) is kept_as else kept_as(value)

    return admit


def accumulates(form: Form) -> bool:
    """Whether it is a sequence for which the work on its earlier items is remembered."""
    if form.kind != "sequence" or (item := form_of(form.args[0])).kind != "record":
        return False
    return issubclass(item.cls, Accumulated) and not can_change(form.args[0])


def _tuple(form: Form, name: str, loose: bool) -> Admit:
    parts = [admitter(arg, loose) for arg in form.args]

    def admit(value: Any, depth: int) -> Any:
        if not isinstance(value, tuple | list) or len(value) != len(parts):
            raise expected(name, value)
        items = _each(lambda pair, d: pair[0](pair[1], d), zip(parts, value, strict=True), depth)
        return value if type(value) is tuple and all(map(is_, items, value)) else tuple(items)

    return admit


def _entries(value: Mapping[Any, Any], key: Admit, item_for: Callable[[Any], Admit], depth: int) -> Any:
    depth = _deeper(depth)
    kept = {}
    for k, v in value.items():
        try:
            kept[key(k, depth)] = item_for(k)(v, depth)
        except Mismatch as error:
            raise error.under(f"[{k!r}]") from None
    unchanged = type(value) is ReadOnlyDict and all(map(is_, kept.values(), value.values()))
    return value if unchanged and all(map(is_, kept, value)) else ReadOnlyDict(kept)


def _mapping(form: Form, name: str, loose: bool) -> Admit:
    key, item = (admitter(arg, loose) for arg in form.args)

    def admit(value: Any, depth: int) -> Any:
        if type(value) is ReadOnlyDict and not value:
            return value
        if not isinstance(value, dict | Mapping):
            raise expected(name, value)
        return _entries(value, key, lambda _: item, depth)

    return admit


def _typeddict(form: Form, loose: bool) -> Admit:
    fields = {f.name: f for f in fields_of(form)}
    needed = {name for name, f in fields.items() if f.required}

    def admit(value: Any, depth: int) -> Any:
        if not isinstance(value, Mapping):
            raise expected(form.cls.__name__, value)
        if odd := (needed - value.keys()) or (value.keys() - fields.keys()):
            key = min(odd, key=str)
            raise Mismatch(f"{form.cls.__name__} {'needs the' if key in needed else 'has no'} key {key!r}")
        return _entries(value, admitter(str), lambda k: admitter(fields[k].type, loose), depth)

    return admit


def _record(form: Form, loose: bool) -> Admit:
    cls, frozen, fields = form.cls, is_frozen(form.cls), [f for f in fields_of(form) if f.recorded]
    parts = late(lambda: [(f.name, f.type if f.type in PRIMITIVES else None, admitter(f.type, loose)) for f in fields])
    holds_more = holds_more_than_fields(form)

    def admit(value: Any, depth: int) -> Any:
        if type(value) is not cls:
            error = expected(cls.__name__, value)
            if isinstance(value, cls):
                error.problem += f". It would come back as a {cls.__name__}: declare a union of the subclasses"
            raise error
        changed = {}
        for name, plain, admit_part in parts():
            part = getattr(value, name)
            if type(part) is not plain:
                try:
                    kept = admit_part(part, depth + 1 if depth < MAX_DEPTH else _deeper(depth))
                except Mismatch as error:
                    raise error.under(f".{name}") from None
                if kept is not part:
                    changed[name] = kept
        if not loose and holds_more(value):
            others = {name: kept.value for name, kept in other_attributes(form, value, checker(depth)).items()}
            changed |= {name: own for name, own in copies(others).items() if own is not getattr(value, name)}
        if frozen and not changed:
            return value
        if isinstance(value, tuple):
            return value._replace(**changed)  # type: ignore[attr-defined]
        value = copy.copy(value)
        for name, kept in changed.items():
            object.__setattr__(value, name, kept)
        return value

    return admit


def checker(depth: int) -> Check:
    return lambda tp, value: admitter(tp)(value, _deeper(depth))


def with_parts_changed(form: Form, value: Any, change: Callable[[Any, Any], Any]) -> Any:
    """A record or a model with `change(declared type, part)` in place of each part of it that is stored."""
    if form.kind == "model":
        parts = {name: part for name, part in attributes(value).items() if name != FIELDS_SET}
        changed = [((name,), change(declared_type(form.cls, name), part)) for name, part in parts.items()]
        return repair(copy.copy(value), changed)
    fields = {f.name: Kept(f.type, getattr(value, f.name)) for f in fields_of(form)}
    others = other_attributes(form, value, checker(0))
    return restore(form, {name: change(*kept) for name, kept in (fields | others).items()})


def _model(form: Form) -> Admit:
    def admit(value: Any, depth: int) -> Any:
        if form.kind == "model" and type(value) is not form.cls:
            if isinstance(value, form.cls):  # It is not quoted, since a dump leaves out what a subclass adds.
                name = form.cls.__name__
                raise Mismatch(f"expected {name}, got a {type(value).__name__}. Declare a union of the subclasses")
            raise expected(form.cls.__name__, value)
        return take_apart(form.cls, value, checker(depth)).twin

    return admit


def _type(value: Any, depth: int) -> Any:
    if form_of(value).kind in ("unknown", "type"):
        raise Mismatch(f"{value!r} is not a type that can be recorded. Use an attrs class, dataclass or pydantic model")
    return value


def _any(loose: bool) -> Admit:
    def admit(value: Any, depth: int) -> Any:
        cls = type(value)
        if cls in PRIMITIVES:
            return value
        if isinstance(value, dict):
            return _entries(value, admit, lambda _: admit, depth)
        for container, kept_as in _KEPT_AS.items():
            if cls is container or cls is kept_as:
                items = _each(admit, value, depth)
                return value if cls is kept_as and all(map(is_, items, value)) else kept_as(items)
        if cls in TAGS or (loose and not isinstance(value, Request) and form_of(cls).kind not in ("unknown", "any")):
            return admitter(cls, loose)(value, depth)
        if isinstance(value, Enum):
            raise Mismatch(f"{value!r} would come back as a plain value. Declare the type as {cls.__name__}")
        return _refuse(value)

    return admit


def can_change(tp: Any, *, containers: bool = False) -> bool:
    """Whether an admitted `tp` may hold something mutable. With `containers`, whether a decoded one may."""

    def walk(tp: Any, within: tuple[type, ...], free: bool) -> bool:
        form = form_of(tp)
        if form.kind in ("model", "adapted") or (form.kind == "record" and not is_frozen(form.cls)):
            return True
        if free and (form.kind in ("any", "typeddict") or form.cls in (list, set, dict)):
            return True
        if form.kind in ("record", "typeddict"):
            # What a constructor does not take is never made read-only, since it is often a cache.
            parts = [(f, free) for f in fields_of(form)] + [(f, True) for f in fields_of(form, init=False)]
            return form.cls not in within and any(walk(f.type, (*within, form.cls), loose) for f, loose in parts)
        return form.kind not in ("literal", "type") and any(
            walk(arg, within, free and form.kind != "mapping") for arg in form.args
        )

    return walk(tp, (), containers)
