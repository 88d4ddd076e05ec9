"""One model call each: reason, summarize, extract and plan. `instructions` replaces the wording of the task."""

import dataclasses
import keyword
import unicodedata
from collections.abc import Mapping
from functools import lru_cache
from typing import Annotated, Any

import attrs

from flowcore.core import Effect, FlowError, did_you_mean
from flowcore.effects import Chat, Extract
from flowcore.steps.replies import whole_text

FIELD_TYPES: Mapping[str, type] = {"str": str, "int": int, "float": float, "bool": bool, "list": list}


@attrs.frozen
class Reasoning:
    rationale: Annotated[str, "Your reasoning, in a few sentences."]
    answer: Annotated[str, "The final answer."]


@attrs.frozen
class Plan:
    tasks: Annotated[tuple[str, ...], "The tasks in order, one short sentence each."]


def reason(
    question: str, *, instructions: str | None = None, model: str | None = None
) -> Effect[Reasoning, Extract[Reasoning]]:
    """Think about `question`, and then answer it."""
    system = instructions or "Think the question through step by step, and then answer it."
    return (yield from Extract(Reasoning, question, system=system, model=model))


def summarize(text: str, *, instructions: str | None = None, model: str | None = None) -> Effect[str, Chat]:
    """A summary of `text`."""
    system = instructions or "Summarize the user's text briefly. Add nothing to it, and reply with only the summary."
    reply = yield from Chat(text, system=system, model=model)
    return whole_text(reply, "summary").strip()


def plan(
    goal: str, *, instructions: str | None = None, model: str | None = None
) -> Effect[tuple[str, ...], Extract[Plan]]:
    """The tasks that lead to `goal`, in order."""
    system = instructions or "Break the user's goal into a few concrete tasks."
    made = yield from Extract(Plan, goal, system=system, model=model)
    return tuple(task.strip() for task in made.tasks if task.strip())


def extract(
    text: str, fields: Mapping[str, Any], *, instructions: str | None = None, model: str | None = None
) -> Effect[dict[str, Any], Extract[Any]]:
    """The value that `text` gives each of `fields`, which maps a name to a type or a type's name."""
    system = instructions or "Fill in each field from the user's text."
    found = yield from Extract(record_of(fields), text, system=system, model=model)
    return {name: getattr(found, name) for name in fields}


def record_of(fields: Mapping[str, Any]) -> type:
    """The class that `extract` asks for. A bare `list` holds strings."""
    if not isinstance(fields, Mapping) or not fields:
        raise FlowError(f"extract takes one or more fields, as in fields={{'name': str, 'age': int}}, not {fields!r}.")
    return _record(tuple((field_name(name), _field_type(name, given)) for name, given in fields.items()))


def field_name(name: str) -> str:
    """`name`, if a class can have a field of that name."""
    if (
        not (isinstance(name, str) and name.isidentifier() and unicodedata.is_normalized("NFKC", name))
        or name[0] == "_"
    ):
        raise FlowError(f"{name!r:.80} cannot name a field. Start with a letter, and use only letters, digits and _.")
    if keyword.iskeyword(name):
        raise FlowError(f"{name!r} is a Python keyword, so it cannot name a field. Try {name + '_'!r}.")
    return name


def _field_type(name: str, given: Any) -> Any:
    if isinstance(given, str) and given not in FIELD_TYPES:
        raise FlowError(f"The field {name!r} has the unknown type {given!r}. {did_you_mean(given, FIELD_TYPES)}")
    declared = FIELD_TYPES[given] if isinstance(given, str) else given
    return list[str] if declared is list else declared


@lru_cache(64)
def _record(fields: tuple[tuple[str, Any], ...]) -> type:
    return dataclasses.make_dataclass("Fields", [(*field, dataclasses.field()) for field in fields], frozen=True)
