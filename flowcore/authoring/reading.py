"""An item as the type that its place declares, or an error on its line."""

import operator
import re
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import Any

from flowcore.authoring.document import Item
from flowcore.core import did_you_mean
from flowcore.core.values import Field, fields_of, form_of, json_schema, parse

TRUTHS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}

_BOUNDS: dict[str, tuple[Callable[[Any, Any], Any], str]] = {
    "minimum": (operator.ge, "be at least {}"),
    "maximum": (operator.le, "be at most {}"),
    "exclusiveMinimum": (operator.gt, "be over {}"),
    "minItems": (lambda items, least: len(items) >= least, "list at least {}"),
    "maxItems": (lambda items, most: len(items) <= most, "list at most {}"),
    "minProperties": (lambda items, least: len(items) >= least, "name at least {}"),
    "maxProperties": (lambda items, most: len(items) <= most, "name at most {}"),
    "minLength": (lambda text, least: len(text.strip()) >= least, "not be blank"),
    "pattern": (lambda text, pattern: re.fullmatch(pattern, text), "match {}"),
}


def read(tp: Any, item: Item, what: str) -> Any:
    """`item` as a `tp`. `what` is how an error speaks of it."""
    value = _value(tp, item, what)
    for keyword, bound in _bounds(tp) if value is not None else ():
        holds, wording = _BOUNDS[keyword]
        if not holds(value, bound):
            given = f", and {item.value!r:.80} does not" if keyword == "pattern" else ""
            raise item.mistake(f"{_capital(what)} must {wording.format(bound)}{given}.")
    return value


def options(fields: Iterable[Field], item: Item, what: str) -> dict[str, Any]:
    """The mapping `item` as keyword arguments. A key with no value counts as left out."""
    known, given = {field.name: field for field in fields}, _entries(item, what)
    for key in given:
        if key not in known:
            raise item.keys[key].mistake(f"{_capital(what)} takes no key {key!r:.80}. {nearest(key, known)}")
    for key, field in known.items():
        if field.required and item[key].is_null:
            raise item[key].mistake(f"{_capital(what)} needs {key!r}.")
    return {key: read(known[key].type, entry, repr(key)) for key, entry in given.items() if not entry.is_null}


def nearest(word: str, known: Iterable[str]) -> str:
    return did_you_mean(word[:80], [name[:80] for name in known])


def _value(tp: Any, item: Item, what: str) -> Any:
    form = form_of(tp)
    if form.kind == "any":
        return item.data()
    if form.kind == "union" and len(members := [arg for arg in form.args if arg is not type(None)]) == 1:
        return None if item.is_null else read(members[0], item, what)
    if form.kind == "record":
        return form.cls(**options(fields_of(form), item, what))
    if form.kind == "sequence":
        if not isinstance(item.value, list):
            raise _not(item, what, "a list, such as [a, b]")
        return form.cls(read(form.args[0], member, f"an item of {what}") for member in item.value)
    if form.kind == "mapping":
        return {
            read(form.args[0], item.keys[key], f"a name in {what}"): read(form.args[1], entry, f"{key!r:.80}")
            for key, entry in _entries(item, what).items()
        }
    if form.kind == "literal" and all(isinstance(choice, str) for choice in form.args):
        if (word := _scalar(str, item, what)) not in form.args:
            raise item.mistake(f"{_capital(what)} cannot be {word!r:.80}. {nearest(word, form.args)}")
        return word
    if form.cls in (str, int, float, bool):
        return _scalar(form.cls, item, what)
    with item.blamed():
        return parse(tp, item.data())


def _scalar(cls: type, item: Item, what: str) -> Any:
    if isinstance(text := item.value, str) and (text or not item.plain):
        if cls is str:
            return text
        if cls is bool and text.lower() in TRUTHS:
            return TRUTHS[text.lower()]
        number = Item(text, item.path, item.line, plain=True).data()
        if cls is not bool and type(number) in (int, cls):
            return cls(number)
    raise _not(item, what, {str: "text", int: "a whole number", float: "a number", bool: "true or false"}[cls])


def _entries(item: Item, what: str) -> Mapping[str, Item]:
    if not (isinstance(item.value, dict) or item.is_null):
        raise _not(item, what, "a mapping, with lines such as `key: value`")
    return item.entries


def _not(item: Item, what: str, wanted: str) -> Exception:
    given = {list: "a list", dict: "a mapping"}.get(type(item.value)) or (
        f"{item.value!r:.80}" if item.value else "empty"
    )
    quotes = " Put quotes round text that starts with { or [." if wanted == "text" and item.value else ""
    return item.mistake(f"{_capital(what)} must be {wanted}, not {given}.{quotes}")


def _capital(what: str) -> str:
    return what[:1].upper() + what[1:]


@cache
def _bounds(tp: Any) -> list[tuple[str, Any]]:
    return [(keyword, bound) for keyword, bound in json_schema(tp).items() if keyword in _BOUNDS]
