"""Values as JSON data to store, and requests as data to compare, by their declared types. There is no pickle."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from types import NoneType
from typing import Any

from flowcore.core.builtins import AskHuman
from flowcore.core.errors import CodecError
from flowcore.core.request import Request
from flowcore.core.values.admission import accumulates, admit, checker, member_finder
from flowcore.core.values.caching import late, per_type, recall, remember
from flowcore.core.values.declared import MISSING, PRIMITIVES, Field, Form, fields_of, form_of, member_names
from flowcore.core.values.models import dump, take_apart
from flowcore.core.values.records import Kept, holds_more_than_fields, other_attributes
from flowcore.core.values.scalars import HOOKS, Hook, Mismatch, hooks_of, same
from flowcore.core.values.schema import choice_data, json_schema, without_descriptions
from flowcore.core.values.tags import ATTRIBUTES, CLASS, DUMP, MARKS, MEMBER, MODEL, TAGGED, TAGS, canonical

_SURROGATE_PAIR = re.compile("[\ud800-\udbff][\udc00-\udfff]")
_DOLLAR_KEY = re.compile(r'"(\$[\w.]+)": ')


def encode(tp: Any, value: Any) -> Any:
    """`value` as JSON data, from which `decode(tp, ...)` gives it back."""
    return writer(tp)(admit(tp, value))


def describe(value: Any, tp: Any = Any) -> Any:
    """`value` as JSON data to compare. Defaults are left out, and `Any` may hold any record."""
    return writer(tp, True)(admit(tp, value, loose=True))


def identity(request: Request[Any]) -> str:
    """Text that is equal for two requests exactly when they are the same."""
    return identity_of(request.request_tag, describe(request, type(request)))


def identity_of(tag: str, fields: dict[str, Any]) -> str:
    if tag == AskHuman.request_tag and fields.get("key") is not None:
        fields = {name: value for name, value in fields.items() if name != "question"}
        fields |= {"reply": without_descriptions(fields["reply"])} if "reply" in fields else {}
    return canonical([tag, fields])


# The value that a writer gets has been admitted, so nothing here checks it.


@per_type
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
            return _typeddict_writer(form, loose)
        case "model" | "adapted":
            return lambda value: _write_model(form.cls, value, loose)
        case "type":
            return json_schema
        case "json" | "unknown":
            return same
    parts = [writer(arg, loose) for arg in form.args]
    match form.kind:
        case "tuple":
            return lambda value: [write(part) for write, part in zip(parts, value, strict=True)]
        case "sequence" if accumulates(form):
            return partial(_write_added, parts[0])
        case "sequence":
            return list if parts[0] is same else lambda value: list(map(parts[0], value))
        case "set":
            return lambda value: sorted(map(parts[0], value), key=canonical)
    return lambda value: _write_pairs([(parts[0](k), parts[1](v)) for k, v in value.items()], loose)


def _write_added(write: Hook, items: Sequence[Any]) -> list[Any]:
    """Items that were written before give the very same data, which a journal and a replay can then pass over."""
    done, earlier = recall(items, write)
    data = [*(earlier or ()), *map(write, items[done:])]
    remember(items, write, tuple(data))
    return data


def _write_pairs(pairs: list[tuple[Any, Any]], loose: bool) -> Any:
    """An object, unless its keys are no text, or would not come back as they are."""
    plain = all(type(key) is str for key, _ in pairs) and not (len(pairs) == 1 and pairs[0][0] in TAGGED)
    if plain and not loose:
        plain = not any(key in MARKS or (not key.isascii() and _SURROGATE_PAIR.search(key)) for key, _ in pairs)
    return dict(pairs) if plain else {TAGS[dict]: list(map(list, pairs))}


def _typeddict_writer(form: Form, loose: bool) -> Hook:
    hooks = late(lambda: {f.name: writer(f.type, loose) for f in fields_of(form)})

    def write(value: Any) -> Any:
        pairs = [(key, hooks()[key](part)) for key, part in value.items()]
        return dict(pairs) if loose else _write_pairs(pairs, loose)

    return write


def _write_model(tp: Any, value: Any, loose: bool) -> Any:
    if loose:
        with suppress(Mismatch):
            return dump(tp, value)
    data, fields, repairs, _ = take_apart(tp, value, checker(0))
    notes = {} if fields is None else {"fields": _write_kept(fields)}
    notes |= {"repairs": _write_kept(repairs)} if repairs else {}
    like_tags = any(key in TAGGED or key in MARKS or key == DUMP for key in _DOLLAR_KEY.findall(json.dumps(data)))
    if like_tags or (notes and not isinstance(data, dict)):
        return {MODEL: notes, DUMP: data}
    return {**data, MODEL: notes} if notes else data


def _write_kept(attributes: Mapping[Any, Kept]) -> list[Any]:
    """For each attribute: its name or path, whether it is written as its declared type, and its data."""
    return [
        [where if isinstance(where, str) else list(where), kept.type is not Any, writer(kept.type)(kept.value)]
        for where, kept in attributes.items()
    ]


def _write_any(value: Any, loose: bool) -> Any:
    cls = type(value)
    if cls in PRIMITIVES:
        return HOOKS[cls][0](value)
    if isinstance(value, dict):
        return _write_pairs([(_write_any(k, loose), _write_any(v, loose)) for k, v in value.items()], loose)
    if isinstance(value, list):
        return [_write_any(item, loose) for item in value]
    cls = set if isinstance(value, set) else cls
    data = writer(cls, loose)(value)
    return data if loose else {TAGS[cls]: data}


def _union_writer(form: Form, loose: bool) -> Hook:
    """A member is named in the data only where the data could be read as another."""
    shapes, find = [_json_shape(member) for member in form.args], member_finder(form.args, loose)
    names, some = member_names(form.args), [member for member in form.args if member is not NoneType]
    some = some if len(some) == 1 else [member for member in some if member not in PRIMITIVES]
    writers = [writer(member, loose) for member in form.args]
    is_literal = [form_of(member).kind == "literal" for member in form.args]
    is_alone = [sum(bool(other & shape) for other in shapes) == 1 for shape in shapes]

    def write(value: Any) -> Any:
        if type(value) in PRIMITIVES and type(value) in form.args:
            return HOOKS[type(value)][0](value)
        member = some[0] if len(some) == 1 and value is not None else find(value, 0)[0]
        data = writers[position := form.args.index(member)](value)
        if is_literal[position] and type(value) in PRIMITIVES:
            return data
        if is_alone[position] and not (type(data) is dict and MEMBER in data):
            return data
        own = names[position]
        unique = next(name for level, name in enumerate(own) if sum(other[level] == name for other in names) == 1)
        return {MEMBER: own[0], "value": data} | ({} if unique == own[0] else {CLASS: unique})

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
    parts = late(lambda: [(f.name, f, writer(f.type)) for f in fields_of(form) if f.recorded])
    holds_more = holds_more_than_fields(form)

    def write(value: Any) -> Any:
        data = {}
        for name, field, write_part in parts():
            part = getattr(value, name)
            if not field.added or part != field.usual:
                data[name] = write_part(part)
        if holds_more(value) and (others := other_attributes(form, value, checker(0))):
            data[ATTRIBUTES] = _write_kept(others)
        return data

    return write


def _writer_without_defaults(form: Form) -> Hook:
    fields = [f for f in fields_of(form) if f.recorded]
    parts = late(lambda: [(f.name, f.default, _written_default(f), writer(f.type, True)) for f in fields])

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


def _written_default(field: Field) -> Any:
    try:
        return MISSING if field.usual is MISSING else describe(field.usual, field.type)
    except CodecError:
        return MISSING
