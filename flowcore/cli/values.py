"""Typed values from what a person types."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from flowcore.cli.exits import UsageError
from flowcore.core import CodecError, Patch, did_you_mean
from flowcore.core.codec import decode
from flowcore.core.declared import form_of, name_of
from flowcore.core.scalars import brief
from flowcore.core.schema import choice_data, json_schema
from flowcore.core.state import state_type

TRUTHS = {"yes": True, "y": True, "true": True, "no": False, "n": False, "false": False}


def pairs(words: Iterable[str], option: str, form: str) -> dict[str, str]:
    """The `NAME=VALUE` words of a repeated option."""
    found: dict[str, str] = {}
    for word in words:
        name, equals, value = word.partition("=")
        if not (name and equals):
            raise UsageError(f"{option} takes {form}, not {brief(word)}.")
        if name in found:
            raise UsageError(f"{option} gives {name!r} twice. Give it once.")
        found[name] = value
    return found


def patch_of(cls: type, settings: Iterable[str]) -> Patch[Any]:
    """The patch that `--set field=value` options spell, for a state of the class `cls`."""
    slots, fields = state_type(cls).slots, {}
    for name, text in pairs(settings, "--set", "FIELD=VALUE").items():
        if name not in slots:
            raise UsageError(f"--set names {name!r}, which {cls.__name__} does not have. {did_you_mean(name, slots)}")
        fields[name] = from_text(slots[name].type, text, f"--set {name}")
    return Patch(cls, **fields)


def from_text(tp: Any, text: str, what: str) -> Any:
    """The `tp` that `text` stands for. Text is itself wherever the type takes text; all else is JSON, or yes and no."""
    problem = ""
    for data in _readings(tp, text):
        try:
            return decode(tp, data)
        except CodecError as error:
            problem = f" ({error})" if isinstance(data, list | dict) else problem
    raise UsageError(f"{what} takes {wanted(tp)}, not {brief(text)}{problem}.")


def wanted(tp: Any) -> str:
    """What to type for a `tp`."""
    form = form_of(tp)
    if form.kind in ("literal", "enum"):
        return "one of " + ", ".join(map(str, _choices(tp)))
    if form.kind == "union":
        return " or ".join(map(wanted, form.args))
    if form.kind in ("record", "typeddict", "model"):
        return f"a JSON object with the keys {', '.join(json_schema(tp).get('properties', ()))}"
    plain = {bool: "yes or no", int: "a whole number", float: "a number", str: "text", type(None): "null"}
    if form.kind == "scalar":
        return plain.get(form.cls, f"a {name_of(tp)}")
    return "text or JSON" if form.kind == "any" else f"JSON for a {name_of(tp)}"


def _readings(tp: Any, text: str) -> Iterator[Any]:
    anything, word = form_of(tp).kind in ("any", "json"), text.strip().casefold()
    if not anything:
        yield text
    with suppress(ValueError, RecursionError):
        yield json.loads(text)
    yield text if anything else text.strip()
    yield from (choice for choice in _choices(tp) if str(choice).casefold() == word)
    if word in TRUTHS:
        yield TRUTHS[word]


def _choices(tp: Any) -> list[Any]:
    form = form_of(tp)
    if form.kind == "union":
        return [choice for member in form.args for choice in _choices(member)]
    return [choice_data(choice) for choice in form.args or form.cls] if form.kind in ("literal", "enum") else []
