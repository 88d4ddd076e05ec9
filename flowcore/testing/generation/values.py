"""Inventing a value of a declared type."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from flowcore.core import CodecError
from flowcore.core.values import Field, Form, admit, fields_of, form_of, json_schema, name_of, per_type
from flowcore.effects import File, Image, Message
from flowcore.testing.generation.dice import Dice, Inventor, Restless
from flowcore.testing.generation.scalars import Bounds, Unfit, any_text, number, scalar, sizes

DEEPEST = 4  # below this, values are as small as their types allow
_TRIES, _MOST_ITEMS = 300, 6


@per_type
def inventor(tp: Any) -> Inventor:
    """The function that invents a `tp`. Raises `Unfit`."""
    return _make(tp, (), {})


def _make(tp: Any, within: tuple[Form, ...], outer: Bounds) -> Inventor:
    form = form_of(tp)
    if form.cls in _SPECIAL:
        return _SPECIAL[form.cls]
    if form.kind in ("record", "typeddict", "model"):
        if form in within:
            return lambda dice: inventor(tp)(dice)
        return _record(form, [(field, make) for field in fields_of(form) if (make := _field(field, (*within, form)))])
    if form.kind == "adapted" and form not in within and (alias := getattr(form.cls, "__value__", None)):
        return _make(alias, (*within, form), outer)  # It names itself, so only its other members are invented.
    bounds = {**outer, **json_schema(tp)}
    match form.kind:
        case "any" | "json":
            return json_data
        case "scalar":
            return scalar(form.cls, bounds)
        case "literal" | "enum" if cases := form.args or tuple(form.cls):
            return lambda dice: dice.among(cases)
        case "union":
            return _union(form, within, bounds)
        case "tuple":
            parts = [_make(arg, within, {}) for arg in form.args]
            return lambda dice: tuple(part(dice) for part in parts)
        case "sequence" if form_of(form.args[0]).cls is Message and sizes(bounds)[0] == 0:
            return lambda dice: form.cls(_conversation(dice))
        case "sequence":
            return several(_make(form.args[0], within, {}), bounds, form.cls)
        case "set":
            return several(_key(form.args[0], within), bounds, form.cls)
        case "mapping":
            key, item = _key(form.args[0], within), _make(form.args[1], within, {})
            anything = several(lambda dice: (key(dice), item(dice)), bounds, dict)
            is_open = form.args[0] is str and sizes(bounds) == (0, math.inf)
            return partial(_with_known_keys, item, anything) if is_open else anything
    raise Unfit(f"flowcore does not know what a {name_of(tp)} is made of")


def _with_known_keys(item: Inventor, otherwise: Inventor, dice: Dice) -> Any:
    """A dict that often has the keys which the code looks up."""
    if dice.hints.keys and dice.depth <= 2 and dice.vary(2):
        return deeper(lambda dice: {key: item(dice) for key in dice.hints.keys}, dice)
    return otherwise(dice)


def _field(field: Field, within: tuple[Form, ...]) -> Inventor | None:
    """None leaves the field to its default."""
    try:
        return _make(field.type, within, {}) if field.metadata.get("recorded", True) else None
    except Unfit as error:
        if field.required:
            raise error.under(field.name) from None
        return None


def _key(tp: Any, within: tuple[Form, ...]) -> Inventor:
    return any_text if form_of(tp).kind == "any" else _make(tp, within, {})


def _union(form: Form, within: tuple[Form, ...], bounds: Bounds) -> Inventor:
    def plainness(member: Any) -> int:
        return 0 if member is type(None) else 2 if form_of(member) in within else 1

    members, unfit = [], None
    for member in sorted(form.args, key=plainness):
        try:
            members.append(_make(member, within, bounds))
        except Unfit as error:
            unfit = error
    if unfit and not members:
        raise unfit
    return one_of(members)


def one_of(members: Sequence[Inventor]) -> Inventor:
    return lambda dice: (members[0] if dice.depth > DEEPEST else dice.among(members))(dice)


def several(item: Inventor, bounds: Bounds, collect: Callable[[list[Any]], Any]) -> Inventor:
    """A collection: as short as it may be, or with one item more, or with a few."""
    least, most = sizes(bounds)
    most = min(most, least + _MOST_ITEMS)

    def invent(dice: Dice) -> Any:
        items = [item(dice) for _ in range(least)]
        more = least < most and dice.depth <= DEEPEST and dice.maybe(70)
        while more:
            items.append(item(dice))
            more = len(items) < most and dice.vary(2) == 1
        again = None
        for _ in range(_TRIES):  # a set or a dict drops what is repeated
            if len(made := collect(items)) >= least:
                return made
            again = again or Restless(dice, 0)
            items.append(item(again.at("")))
        raise Unfit(f"no {least} different items were found")

    return partial(deeper, invent)


def deeper(invent: Inventor, dice: Dice) -> Any:
    if dice.depth > 10 * DEEPEST:
        raise Unfit("it must contain itself")
    dice.depth += 1
    try:
        return invent(dice)
    finally:
        dice.depth -= 1


def _record(form: Form, fields: Sequence[tuple[Field, Inventor]]) -> Inventor:
    """An instance. Its class's validators have the last word: what they refuse is invented again."""
    parts = [(field.name if form.kind == "model" else field.alias, field.required, make) for field, make in fields]

    def attempt(dice: Dice) -> Any:
        values = {
            key: make(dice) for key, needed, make in parts if needed or (dice.depth <= DEEPEST and dice.vary(4) < 3)
        }
        return build(form, values)

    return partial(deeper, persistent(attempt, form.cls.__name__))


class Refused(Exception):
    """A class would not take the values that were invented for it."""


def build(form: Form, values: dict[str, Any]) -> Any:
    """An instance of a record, TypedDict or model. Raises `Refused`."""
    try:
        if form.kind != "model":
            return form.cls(**values)
        data = values["root"] if form.cls.__pydantic_root_model__ else values
        return admit(form.cls, form.cls.model_validate(data, by_name=True))
    except (ValueError, TypeError, AssertionError, LookupError, CodecError) as error:
        text = error.args[0] if error.args and isinstance(error.args[0], str) else str(error)
        raise Refused(" ".join(text.split())[:300]) from None


def persistent(attempt: Inventor, name: str) -> Inventor:
    def invent(dice: Dice) -> Any:
        try:
            return attempt(dice)
        except Refused:
            again = Restless(dice, dice.vary(256))
            again.depth = dice.depth
        for _ in range(_TRIES):
            try:
                return attempt(again.at(""))
            except Refused as error:
                last = error
        raise Unfit(f"{name} refused {_TRIES} tries, the last with: {last}")

    return invent


def json_data(dice: Dice) -> Any:
    return _JSON[0 if dice.depth > 2 else dice.vary(len(_JSON))](dice)


_JSON: tuple[Inventor, ...] = (
    any_text,
    scalar(type(None), {}),
    scalar(bool, {}),
    number(int, {}),
    number(float, {}),
    several(json_data, {}, list),
    partial(_with_known_keys, json_data, several(lambda dice: (any_text(dice), json_data(dice)), {}, dict)),
)


def _message(dice: Dice, role: Any = None) -> Message:
    role = role or dice.flavour(("user", "assistant"))
    return Message(role, any_text(dice))


def _conversation(dice: Dice) -> list[Message]:
    """Turn and turn about, ending with the user's. Tool calls with no results would make it one that no model takes."""
    turns = dice.flavour((1, 0, 1, 3, 5))
    return [_message(dice, "assistant" if turn % 2 else "user") for turn in range(turns)]


_SPECIAL: dict[Any, Inventor] = {
    Message: _message,
    Image: lambda dice: Image(b"\x89PNG\r\n\x1a\n"),
    File: lambda dice: File(b"%PDF-1.7", name="file.pdf"),
}
