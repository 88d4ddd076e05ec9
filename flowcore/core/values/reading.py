"""Values from JSON data, by their declared types. The data may be anything, and nothing that it names is imported.

`decode` reads what `encode` stored, and gives the value back as it was. `parse` reads plain JSON from outside: it
knows no tags, checks bounds, and lets constructors and validators do their work.
"""

import json
import math
import operator
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from fractions import Fraction
from functools import partial
from typing import Annotated, Any, Literal, TypeAlias, get_args, get_origin

import attrs

from flowcore.core.errors import CodecError
from flowcore.core.values import models
from flowcore.core.values.admission import admit
from flowcore.core.values.caching import late, per_type
from flowcore.core.values.codec import describe, encode
from flowcore.core.values.declared import (
    MISSING,
    PRIMITIVES,
    Form,
    Json,
    fields_of,
    form_of,
    former_fields,
    init_only_fields,
    inside,
    member_names,
    name_of,
)
from flowcore.core.values.records import restore
from flowcore.core.values.scalars import Hook, Mismatch, brief, expected, hooks_of, same
from flowcore.core.values.schema import choice_data
from flowcore.core.values.tags import ATTRIBUTES, CLASS, MEMBER, MODEL, TAGGED, TAGS, dump_in

Source: TypeAlias = Literal["stored", "stored, to check", "outside", "edition 1"]
"""Edition 1 read a tool's arguments with tags, with no bounds, and in pydantic's strict mode."""


def decode(tp: Any, data: Any, *, bounds: bool = False) -> Any:
    """The `tp` that was stored as `data`."""
    return _read(_reader(tp, "stored, to check" if bounds else "stored"), data)


def parse(tp: Any, data: Any, *, source: Source = "outside") -> Any:
    """The `tp` that a model, a server or a person means by the plain JSON `data`."""
    return _read(_reader(tp, source), admit(Any, data))


@attrs.frozen
class Sent:
    """A value on its way to a process that knows its declared type. `cls` names its class, if it is a record."""

    data: Json
    cls: str | None = None

    @staticmethod
    def of(value: Any) -> "Sent":
        cls = type(value)
        if form_of(cls).kind in ("record", "model") and not getattr(cls, "__parameters__", ()):
            return Sent(encode(cls, value), cls.__qualname__)
        return Sent(describe(value))


def accepted(tp: Any, answer: Any) -> Any:
    """A person's answer as an admitted `tp`. It may be a value of that type, one that was `Sent`, or plain JSON."""
    if isinstance(answer, Sent):
        members = form_of(tp).args if form_of(tp).kind == "union" else ()
        own = (member for member in members if getattr(form_of(member).cls, "__qualname__", "") == answer.cls)
        return admit(tp, decode(next(own, tp), answer.data))
    try:
        return admit(tp, answer)
    except CodecError as error:
        try:
            return admit(tp, parse(tp, answer))
        except CodecError as problem:
            raise (problem if isinstance(answer, dict) else error) from None


def stored_now(cls: type, types: Mapping[str, Any], data: Mapping[str, Any]) -> dict[str, Any]:
    """Stored fields of `cls` as it would store them today, by its `__former__`. Its fields have these `types` now."""
    former, found, sources = former_fields(cls), dict[str, Any](), dict[str, str]()
    for old, part in data.items():
        key: str | None = old
        value = MISSING
        while key is not None and key in former and key not in types:
            convert, key = former[key].convert, former[key].name
            if convert is not None:
                value = _converted(cls, old, convert, decode(Any, part) if value is MISSING else value)
        if key is None:
            continue
        # Nothing says which release stored a value, so one under a name that is still in use is old if it does not fit.
        if value is MISSING and key in former and not _fits(types[key], part):
            value = _converted(cls, old, former[key].convert, decode(Any, part))
        if key in found:
            raise CodecError(f"both {sources[key]!r} and {old!r} are stored for {cls.__name__}.{key}; drop one")
        try:
            found[key], sources[key] = part if value is MISSING else encode(types[key], value), old
        except CodecError as error:
            raise CodecError(f"{cls.__name__}.__former__[{old!r}] gave what does not fit {key!r}: {error}") from None
    return found


def _fields_now(form: Form, data: Mapping[str, Any]) -> dict[str, Any]:
    try:
        return stored_now(form.cls, {field.name: field.type for field in fields_of(form)}, data)
    except CodecError as error:
        raise Mismatch(str(error)) from None


def _converted(cls: type, field: str, convert: Any, value: Any) -> Any:
    try:
        return convert(value)
    except Exception as error:
        raise CodecError(f"{cls.__name__}.__former__[{field!r}] raised {type(error).__name__}: {error}") from error


def _fits(tp: Any, data: Any) -> bool:
    with suppress(CodecError):
        admit(tp, decode(tp, data))
        return True
    return False


def how_to_declare(cls: type, field: str, fate: str) -> str:
    """The line that says what became of a stored field."""
    if former_fields(cls):
        return f'add "{field}": {fate} to {cls.__name__}.__former__'
    return f'add this line to {cls.__name__}: __former__ = {{"{field}": {fate}}}'


def if_it_is_gone(cls: type, field: str, unstored: Iterable[str]) -> str:
    """The end of the error for a stored field that `cls` lacks. It may have become one of those that are `unstored`."""
    from difflib import get_close_matches

    if cls.__module__.startswith("flowcore."):
        return ""
    [new] = get_close_matches(field, list(unstored), n=1, cutoff=0) or ["new_name"]
    return f'. If it was dropped, {how_to_declare(cls, field, "None")}. If it was renamed, put "{new}" for None'


def _read(read: Hook, data: Any) -> Any:
    try:
        return read(data)
    except Mismatch as error:
        raise CodecError(str(error)) from None
    except RecursionError:
        raise CodecError("the data is nested too deep to be read.") from None


@per_type
def _reader(tp: Any, source: Source) -> Hook:
    if source == "outside" and models.adapter_for(tp):
        return partial(models.validate, tp)
    read = _unbounded_reader(tp, source)
    bounds = [] if source in ("stored", "edition 1") else _bounds_on(tp)
    return (lambda data: _within(bounds, read(data))) if bounds else read


def _unbounded_reader(tp: Any, source: Source) -> Hook:
    form, outside = form_of(tp), source == "outside"
    match form.kind:
        case "any":
            return _copy if outside else _read_any
        case "json":
            return same
        case "scalar":
            return partial(_read_untagged, form.cls) if outside else hooks_of(form.cls)[1]
        case "literal" | "enum":
            return _choice_reader(form)
        case "union":
            return _union_reader(form, source)
        case "record" | "typeddict":
            return _record_reader(form, source)
        case "model" if source == "edition 1":
            return partial(models.validate, form.cls, problems=1, strict=True, by_name=True)
        case "model" | "adapted":
            return partial(models.validate if outside else _read_model, form.cls)
        case "tuple" | "sequence" | "set":
            return _list_reader(form, name_of(tp), source)
        case "mapping":
            return _mapping_reader(form, name_of(tp), source)

    def refuse(data: Any) -> Any:
        raise Mismatch(f"{name_of(tp)} cannot be read from JSON. Use plain data, or declare a record type")

    return refuse


def _read_untagged(cls: type, data: Any) -> Any:
    if isinstance(data, dict):
        raise expected(name_of(cls), data)
    return hooks_of(cls)[1](data)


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


def _union_reader(form: Form, source: Source) -> Hook:
    """Literals are tried first, and then numbers, whose tags a mapping would take for its keys."""
    plain = {member for member in PRIMITIVES if member in form.args}
    named = zip(form.args, member_names(form.args), strict=True)
    ordered = sorted(named, key=lambda m: (form_of(m[0]).kind != "literal", form_of(m[0]).cls not in (int, float)))
    readers = [(names, _reader(member, source)) for member, names in ordered]

    def read(data: Any) -> Any:
        if type(data) in plain:
            return data
        members, partly = readers, []
        if source != "outside" and isinstance(data, dict) and data.keys() - {CLASS} == {MEMBER, "value"}:
            if CLASS in data:
                members = [member for member in readers if data[CLASS] in member[0]]
            else:  # If no member has the name, its class may have been renamed.
                members = [member for member in readers if data[MEMBER] == member[0][0]] or readers
            data = data["value"]
        errors = []
        for _, read_member in members:
            try:
                value = read_member(data)
            except Mismatch as error:
                errors.append(error)
                continue
            if source != "outside" or not _ignored(data, value):
                return value
            partly.append(value)
        if partly:
            return min(partly, key=partial(_ignored, data))
        worded = source != "edition 1"
        specific = (error for error in errors if error.path or (worded and not error.problem.startswith("expected")))
        raise next(specific, None) or expected(" | ".join(map(name_of, form.args)), data)

    return read


def _ignored(data: Any, value: Any) -> int:
    """How many keys of `data` were dropped to make `value`. Only a pydantic model drops those that it does not know."""
    if isinstance(data, list) and isinstance(value, list | tuple):
        return sum(map(_ignored, data, value))
    if isinstance(data, dict) and isinstance(value, dict):
        return sum(map(_ignored, data.values(), value.values()))
    return max(0, len(data) - len(value.model_fields_set)) if isinstance(data, dict) and models.is_model(value) else 0


def _list_reader(form: Form, name: str, source: Source) -> Hook:
    parts = [_reader(arg, source) for arg in form.args]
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


def _mapping_reader(form: Form, name: str, source: Source) -> Hook:
    read_key, read_item = (_reader(arg, source) for arg in form.args)
    read_pairs = _list_reader(Form("sequence", dict, (tuple[form.args[0], form.args[1]],)), name, source)  # type: ignore[name-defined]

    def key_from(text: Any) -> Any:
        """JSON has only text for keys, so that may spell a number or any other value."""
        try:
            return read_key(text)
        except Mismatch:
            with suppress(ValueError, TypeError):
                if source != "edition 1":
                    return read_key(json.loads(text))
                if form_of(form.args[0]).cls is int and text.removeprefix("-").isdecimal() and len(text) < 100:
                    return int(text)
            raise

    def read(data: Any) -> Any:
        if not isinstance(data, dict):
            raise expected(name, data)
        if source != "outside" and data.keys() == {TAGS[dict]}:
            return read_pairs(data[TAGS[dict]])
        found = {}
        for key, item in data.items():
            try:
                found[key_from(key)] = read_item(item)
            except Mismatch as error:
                raise error.under(f"[{key!r}]") from None
            except TypeError:  # The key is unhashable.
                raise expected(name, data) from None
        return found

    return read


def _copy(data: Any) -> Any:
    if isinstance(data, dict):
        return {key: _copy(item) for key, item in data.items()}
    return list(map(_copy, data)) if isinstance(data, list) else data


def _read_any(data: Any) -> Any:
    if isinstance(data, list):
        return list(map(_read_any, data))
    if not isinstance(data, dict):
        return data
    cls = TAGGED.get(next(iter(data))) if len(data) == 1 else None
    if cls is None:
        return {key: _read_any(item) for key, item in data.items()}
    return _reader(cls, "stored")(data if cls in (int, float, dict) else next(iter(data.values())))


def _record_reader(form: Form, source: Source) -> Hook:
    name, fields = form.cls.__name__, [f for f in fields_of(form) if f.recorded]
    fields += init_only_fields(form) if source == "outside" else ()
    readers = late(lambda: [(field, _reader(field.type, source)) for field in fields])
    others = {field.name: field.type for field in fields_of(form, init=False)}
    types = {field.name: field.type for field in fields}
    has_changed = source.startswith("stored") and bool(former_fields(form.cls))

    def read(data: Any) -> Any:
        if not isinstance(data, dict):
            raise expected(f"an object for {name}", data)
        if source != "outside" and data.keys() == {TAGS[dict]}:
            data = _reader(dict[str, Json], source)(data)
        if has_changed:
            data = _fields_now(form, data)
        stored = source.startswith("stored") and form.kind == "record"
        values = {}
        for field, read_part in readers():
            if field.name in data:
                try:
                    values[field.name] = read_part(data[field.name])
                except Mismatch as error:
                    raise error.under(f".{field.name}") from None
            elif field.required and not (stored and data.keys() - types.keys() - {ATTRIBUTES}):
                raise Mismatch(f"{name} needs the field {field.name!r}")
        if len(values) < len(data) and (unknown := data.keys() - values.keys() - ({ATTRIBUTES} if stored else set())):
            gone = min(unknown, key=str)
            advice = if_it_is_gone(form.cls, gone, sorted(types.keys() - data.keys())) if stored else ""
            raise Mismatch(f"{name} has no field {gone!r}{advice}")
        if form.kind == "typeddict":
            return {key: values[key] for key in data}
        if stored:
            if ATTRIBUTES in data:
                values |= _read_kept(data[ATTRIBUTES], lambda name: others.get(name, Any))
            return restore(form, values)
        try:
            return form.cls(**{field.alias: values[field.name] for field in fields if field.name in values})
        except Exception as error:
            raise Mismatch(f"{name} refused it: {error}") from None

    return read


def _read_kept(entries: Any, declared: Callable[[Any], Any], by_path: bool = False) -> Iterator[tuple[Any, Any]]:
    """Attributes that were stored beside a value's fields: where each goes, and its value."""
    try:
        for where, typed, data in entries:
            steps = where if isinstance(where, list) and by_path else [where]
            if not isinstance(steps[-1], str) or any(str(step).startswith("__") for step in steps):
                raise ValueError(f"{brief(where)} is no attribute")
            yield where, _reader(declared(where) if typed else Any, "stored")(data)
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        raise Mismatch(f"its stored attributes no longer fit it: {error}") from None


def _read_model(tp: Any, data: Any) -> Any:
    if isinstance(data, dict) and (form := form_of(tp)).kind == "model" and former_fields(form.cls):
        data = _fields_now(form, data)
    if not (isinstance(data, dict) and isinstance(notes := data.get(MODEL), dict)):
        return models.load(tp, data)
    if "fields" in notes:
        value = models.construct(tp, dict(_read_kept(notes["fields"], partial(models.declared_type, tp))))
    else:
        value = models.load(tp, dump_in(data))

    def declared(path: Any) -> Any:
        return models.declared_type(type(models.owner_at(value, path[:-1])), path[-1])

    try:
        return models.repair(value, _read_kept(notes.get("repairs", ()), declared, by_path=True))
    except (TypeError, LookupError, AttributeError) as error:
        raise Mismatch(f"its stored attributes no longer fit it: {error}") from None


# Bounds, as annotated-types and pydantic name them.


def _is_multiple(value: Any, step: Any) -> bool:
    """A float such as 0.3 is a multiple of 0.1 only to within rounding."""
    if isinstance(value, float):
        return math.isfinite(value) and abs(math.remainder(value, step)) < 1e-9 * step
    return Fraction(value) % Fraction(str(step)) == 0


_BOUNDS: dict[str, tuple[Callable[[Any, Any], Any], str]] = {
    "ge": (operator.ge, "be at least {}"),
    "le": (operator.le, "be at most {}"),
    "gt": (operator.gt, "be over {}"),
    "lt": (operator.lt, "be under {}"),
    "multiple_of": (_is_multiple, "be a multiple of {}"),
    "min_length": (lambda value, least: len(value) >= least, "have a length of at least {}"),
    "max_length": (lambda value, most: len(value) <= most, "have a length of at most {}"),
    "pattern": (lambda text, pattern: re.search(pattern, text), "match {}"),
    "predicate": (lambda value, test: test(value), "pass the test {}"),
}


def _notes_on(tp: Any) -> Iterator[Any]:
    """What is annotated on `tp`, also under an alias or a marker such as `NotRequired`, and inside a `Field(...)`."""
    while tp is not MISSING:
        for note in get_args(tp)[1:] if get_origin(tp) is Annotated else ():
            yield from (note, *getattr(note, "metadata", ()))
        tp = inside(tp)


def _bounds_on(tp: Any) -> list[tuple[str, Any]]:
    found = [(name, getattr(note, name, None)) for note in _notes_on(tp) for name in _BOUNDS]
    tests = [("predicate", note.func) for note in _notes_on(tp) if type(note).__name__ == "Predicate"]
    return [(name, bound) for name, bound in found if bound is not None] + tests


def _within(bounds: list[tuple[str, Any]], value: Any) -> Any:
    for name, bound in bounds:
        holds, wording = _BOUNDS[name]
        try:
            if holds(value, bound):
                continue
        except (TypeError, ValueError):  # The bound is for another member of a union.
            continue
        except ArithmeticError:  # A decimal that is no number is within no bound.
            pass
        raise Mismatch(f"it must {wording.format(getattr(bound, '__qualname__', bound))}")
    return value
