"""Typed values from what a person types."""

import json
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, get_args, get_origin

from flowcore.cli.exits import UsageError
from flowcore.core import CodecError, Patch, did_you_mean
from flowcore.core.values import brief, choice_data, form_of, input_schema, name_of, parse, state_type

TRUTHS = {"yes": True, "y": True, "true": True, "no": False, "n": False, "false": False}

_PAIR = re.compile(r"((?:/item=|[^=])++)=(.*)", re.DOTALL)  # the = of an address's `item=key` is part of the name


def pairs(words: Iterable[str], option: str, form: str) -> dict[str, str]:
    """The `NAME=VALUE` words of a repeated option."""
    found: dict[str, str] = {}
    for word in words:
        if (pair := _PAIR.fullmatch(word)) is None:
            raise UsageError(f"{option} takes {form}, not {brief(word)}.")
        name, value = pair.groups()
        if name in found:
            raise UsageError(f"{option} gives {name!r} twice. Give it once.")
        found[name] = value
    return found


def patch_of(cls: type, settings: Iterable[str], file: str | None = None) -> Patch[Any]:
    """The patch that `--input file` and then `--set field=value` options spell, for a state of the class `cls`."""
    fields = {}
    for name, data in ({} if file is None else _object_in(file)).items():
        try:
            fields[name] = parse(_type_of(cls, name, "--input"), data)
        except CodecError as error:
            raise UsageError(f"--input has a value for {name!r} that does not fit: {error}") from None
    for name, text in pairs(settings, "--set", "FIELD=VALUE").items():
        fields[name] = from_text(_type_of(cls, name, "--set"), text, f"--set {name}")
    return Patch(cls, **fields)


def _type_of(cls: type, name: str, option: str) -> Any:
    slots = state_type(cls).slots
    if name not in slots:
        raise UsageError(f"{option} names {name!r}, which {cls.__name__} does not have. {did_you_mean(name, slots)}")
    tp = slots[name].type
    return get_args(tp)[0] if get_origin(tp) is Annotated else tp  # The state's class runs the field's validators.


def _object_in(file: str) -> dict[str, Any]:
    """Read as bytes, so that `json` finds the encoding."""
    try:
        data = json.loads(sys.stdin.buffer.read() if file == "-" else Path(file).expanduser().read_bytes())
    except OSError as error:
        raise UsageError(f"--input {file} cannot be read: {error.strerror}. Check the path.") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"--input takes JSON in UTF-8 or UTF-16, and {file} is not that: {error}") from None
    if not isinstance(data, dict):
        raise UsageError(f'--input takes an object of the state\'s fields. Write {file} as {{"field": ...}}.')
    return data


def from_text(tp: Any, text: str, what: str) -> Any:
    """The `tp` that `text` stands for. Text is itself wherever the type takes text; all else is JSON, or yes and no."""
    problem = ""
    for data in _readings(tp, text):
        try:
            return parse(tp, data)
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
        return f"a JSON object with the keys {', '.join(input_schema(tp).get('properties', ()))}"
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
