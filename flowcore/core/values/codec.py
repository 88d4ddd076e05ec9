"""Values as JSON data and back, by their declared types. There is no pickle, and nothing named in data is imported."""

import json
from collections.abc import Callable
from functools import cache
from typing import Any

import attrs

from flowcore.core.builtins import AskHuman
from flowcore.core.errors import CodecError
from flowcore.core.request import Request
from flowcore.core.values.admission import admit, member_finder, read_model, write_model
from flowcore.core.values.declared import MISSING, PRIMITIVES, Field, Form, fields_of, form_of, name_of
from flowcore.core.values.scalars import HOOKS, Hook, Mismatch, expected, hooks_of, same
from flowcore.core.values.schema import choice_data, json_schema

_TAGS = {f"${cls.__name__.lower()}": cls for cls in (*HOOKS, tuple, set, frozenset, dict)}


def encode(tp: Any, value: Any) -> Any:
    """`value` as JSON data, from which `decode(tp, ...)` gives it back."""
    return writer(tp)(admit(tp, value))


def describe(value: Any, tp: Any = Any) -> Any:
    """`value` as JSON data to compare and to show. Defaults are left out, and `Any` may hold any record."""
    return writer(tp, True)(admit(tp, value, loose=True))


def decode(tp: Any, data: Any) -> Any:
    """The `tp` that JSON `data` stands for."""
    try:
        return _reader(tp)(data)
    except Mismatch as error:
        raise CodecError(str(error)) from None
    except RecursionError:
        raise CodecError("the data is nested too deep to be read.") from None


def identity(request: Request[Any]) -> str:
    """Text that is equal for two requests exactly when they are the same."""
    return identity_of(request.request_tag, describe(request, type(request)))


def identity_of(tag: str, fields: dict[str, Any]) -> str:
    if tag == AskHuman.request_tag and fields.get("key") is not None:
        fields = {name: value for name, value in fields.items() if name != "question"}
    return canonical([tag, fields])


canonical: Callable[[Any], str] = json.JSONEncoder(sort_keys=True, separators=(",", ":")).encode


def _memoised(make: Callable[..., Hook]) -> Callable[..., Hook]:
    remembered = cache(make)

    def get(*key: Any) -> Hook:
        try:
            hash(key)
        except TypeError:  # The type is annotated with something unhashable.
            return make(*key)
        return remembered(*key)

    return get


def _late(get: Callable[..., Hook], *key: Any) -> Hook:
    """A field's hook, made on first use where its type may contain the class that it is in."""
    if form_of(key[0]).kind in ("scalar", "literal", "enum"):
        return get(*key)
    hook = cache(lambda: get(*key))
    return lambda value: hook()(value)


# Writing. The value has been admitted, so nothing here checks it.


@_memoised
def writer(tp: Any, loose: bool = False) -> Hook:
    """The function that writes an admitted `tp`."""
    form = form_of(tp)
    match form.kind:
        case "any":
            return lambda value: _write_any(value, loose)
        case "scalar":
            return hooks_of(form.cls)[0]
        case "literal" | "enum":
            return choice_data
        case "union":
            return _union_writer(form, loose)
        case "record":
            return _record_writer(form, loose)
        case "typeddict":
            hooks = {f.name: _late(writer, f.type, loose) for f in fields_of(form)}
            return lambda value: {key: hooks[key](part) for key, part in value.items()}
        case "model":
            return write_model
        case "type":
            return json_schema
        case "json" | "unknown":
            return same
    parts = [writer(arg, loose) for arg in form.args]
    match form.kind:
        case "tuple":
            return lambda value: [write(part) for write, part in zip(parts, value, strict=True)]
        case "sequence":
            return list if parts[0] is same else lambda value: list(map(parts[0], value))
        case "set":
            return lambda value: sorted(map(parts[0], value), key=canonical)
    return lambda value: _write_pairs([(parts[0](k), parts[1](v)) for k, v in value.items()])


def _write_pairs(pairs: list[tuple[Any, Any]]) -> Any:
    plain = all(type(key) is str for key, _ in pairs) and not (len(pairs) == 1 and pairs[0][0] in _TAGS)
    return dict(pairs) if plain else {"$dict": list(map(list, pairs))}


def _write_any(value: Any, loose: bool) -> Any:
    cls = type(value)
    if cls in PRIMITIVES:
        return HOOKS[cls][0](value)
    if isinstance(value, dict):
        return _write_pairs([(_write_any(k, loose), _write_any(v, loose)) for k, v in value.items()])
    if isinstance(value, list):
        return [_write_any(item, loose) for item in value]
    cls = set if isinstance(value, set) else cls
    data = writer(cls, loose)(value)
    return data if loose else {f"${cls.__name__.lower()}": data}


def _union_writer(form: Form, loose: bool) -> Hook:
    """A member is named in the data only where the data could be read as another."""
    shapes, find = [_json_shape(member) for member in form.args], member_finder(form.args, loose)

    def write(value: Any) -> Any:
        if type(value) in PRIMITIVES and type(value) in form.args:
            return HOOKS[type(value)][0](value)
        member = find(value, 0)[0]
        data, shape = writer(member, loose)(value), shapes[form.args.index(member)]
        alone = sum(bool(other & shape) for other in shapes) == 1
        if form_of(member).kind == "literal" and type(value) in PRIMITIVES:
            return data
        tagged = type(data) is dict and "$as" in data
        return data if alone and not tagged else {"$as": name_of(member), "value": data}

    return write


def _json_shape(tp: Any) -> set[type]:
    form = form_of(tp)
    match form.kind:
        case "sequence" | "set" | "tuple":
            return {list}
        case "mapping" | "record" | "typeddict":
            return {dict}
        case "scalar":
            return {int, float} if form.cls is float else {form.cls if form.cls in PRIMITIVES else str}
        case "literal" | "enum":
            return {type(choice_data(choice)) for choice in form.args or form.cls}
    return {list, dict, str, int, float, bool}


def _record_writer(form: Form, loose: bool) -> Hook:
    if loose:
        return _writer_without_defaults(form)
    hooks = {f.name: _late(writer, f.type, loose) for f in fields_of(form) if f.recorded}
    unsaid = {f.name: f.default for f in fields_of(form) if f.added}
    return lambda value: {
        name: write(getattr(value, name))
        for name, write in hooks.items()
        if name not in unsaid or getattr(value, name) != unsaid[name]
    }


def _writer_without_defaults(form: Form) -> Hook:
    @cache  # These are found on first use, since a class may contain itself.
    def parts() -> list[tuple[str, Any, Any, Hook]]:
        recorded = [f for f in fields_of(form) if f.recorded]
        return [(f.name, f.default, _written_default(form.cls, f), writer(f.type, True)) for f in recorded]

    def write(value: Any) -> Any:
        data = {}
        for name, default, usual, write_part in parts():
            part = getattr(value, name)
            if part is not default:
                written = part if write_part is same else write_part(part)
                if type(written) is not type(usual) or written != usual:
                    data[name] = written
        return data

    return write


def _written_default(cls: Any, field: Field) -> Any:
    try:
        return MISSING if field.required else describe(_default(cls, field.name, field.default), field.type)
    except CodecError:
        return MISSING


def _default(cls: Any, name: str, default: Any) -> Any:
    """A field's default. A factory's counts only if it is an empty container: any other may change between calls."""
    if default is MISSING:
        if attrs.has(cls):
            made: Any = attrs.fields_dict(cls)[name].default
            factory = made.factory
        else:
            factory = cls.__dataclass_fields__[name].default_factory
        return factory() if factory in (list, dict, set, tuple, frozenset) else object()
    return default


# Reading. The data may be anything.


@_memoised
def _reader(tp: Any) -> Hook:
    form = form_of(tp)
    match form.kind:
        case "any":
            return _read_any
        case "json":
            return same
        case "scalar":
            return hooks_of(form.cls)[1]
        case "literal" | "enum":
            return _choice_reader(form)
        case "union":
            return lambda data: _read_union(form, data)
        case "record" | "typeddict":
            return _record_reader(form)
        case "model":
            return lambda data: read_model(form.cls, data)
        case "tuple" | "sequence" | "set":
            return _list_reader(form, name_of(tp))
        case "mapping":
            return _mapping_reader(form, name_of(tp))
    raise CodecError(f"{name_of(tp)} cannot be read from a recording. Use plain data, or declare a record type.")


def _choice_reader(form: Form) -> Hook:
    choices = [(choice_data(choice), choice) for choice in form.args or form.cls]

    def read(data: Any) -> Any:
        for plain, choice in choices:
            if type(plain) is type(data) and plain == data:
                return choice
        if form.cls and type(data) is int and hasattr(form.cls, "_flag_mask_") and not data & ~form.cls._flag_mask_:
            return form.cls(data)
        raise expected("one of " + ", ".join(repr(plain) for plain, _ in choices), data)

    return read


def _read_union(form: Form, data: Any) -> Any:
    if type(data) in PRIMITIVES and type(data) in form.args:
        return data
    members = sorted(form.args, key=lambda member: form_of(member).kind != "literal")
    if isinstance(data, dict) and data.keys() == {"$as", "value"}:
        members, data = [m for m in members if name_of(m) == data["$as"]] or members, data["value"]
    deepest: Mismatch | None = None
    for member in members:
        try:
            return _reader(member)(data)
        except Mismatch as error:
            deepest = deepest or (error if error.path else None)
    raise deepest or expected(" | ".join(map(name_of, form.args)), data)


def _list_reader(form: Form, name: str) -> Hook:
    parts = [_reader(arg) for arg in form.args]
    fixed = form.kind == "tuple"

    def read(data: Any) -> Any:
        if not isinstance(data, list) or (fixed and len(data) != len(parts)):
            raise expected(name, data)
        items: list[Any] = []
        try:
            for item in data:
                items.append(parts[len(items) if fixed else 0](item))
            return form.cls(items)
        except Mismatch as error:
            raise error.under(f"[{len(items)}]") from None
        except TypeError:  # An item of a set is unhashable.
            raise expected(name, data) from None

    return read


def _mapping_reader(form: Form, name: str) -> Hook:
    read_key, read_item = map(_reader, form.args)
    read_pairs = _list_reader(Form("sequence", dict, (tuple[form.args[0], form.args[1]],)), name)  # type: ignore[name-defined]
    numbered = form_of(form.args[0]).cls is int

    def read(data: Any) -> Any:
        if not isinstance(data, dict):
            raise expected(name, data)
        if data.keys() == {"$dict"}:
            return read_pairs(data["$dict"])
        found = {}
        for key, item in data.items():
            try:
                number = numbered and type(key) is str and key.removeprefix("-").isdecimal() and len(key) < 100
                found[read_key(int(key) if number else key)] = read_item(item)
            except Mismatch as error:
                raise error.under(f"[{key!r}]") from None
        return found

    return read


def _read_any(data: Any) -> Any:
    if isinstance(data, list):
        return list(map(_read_any, data))
    if not isinstance(data, dict):
        return data
    cls = _TAGS.get(next(iter(data))) if len(data) == 1 else None
    if cls is None:
        return {key: _read_any(item) for key, item in data.items()}
    return _reader(cls)(data if cls in (int, float, dict) else next(iter(data.values())))


def _record_reader(form: Form) -> Hook:
    name, fields = form.cls.__name__, [(f, _late(_reader, f.type)) for f in fields_of(form) if f.recorded]

    def read(data: Any) -> Any:
        if not isinstance(data, dict):
            raise expected(f"an object for {name}", data)
        values = {}
        for field, read_part in fields:
            try:
                if field.name in data:
                    values[field.alias] = read_part(data[field.name])
            except Mismatch as error:
                raise error.under(f".{field.name}") from None
            if field.required and field.name not in data:
                raise Mismatch(f"{name} needs the field {field.name!r}")
        if len(values) < len(data):
            raise Mismatch(f"{name} has no field {min(data.keys() - {f.name for f, _ in fields}, key=str)!r}")
        try:
            return form.cls(**values)
        except Exception as error:
            raise Mismatch(f"{name} refused it: {error}") from None

    return read
