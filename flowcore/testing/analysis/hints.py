"""What a flow's code looks for in a reply. No blind guess would hit on `"DONE"`, `amount > 4999` or `data["query"]`."""

import dataclasses
import dis
import math
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import groupby, pairwise
from types import FunctionType
from typing import Any, TypeVar

import attrs

from flowcore.testing.analysis.functions import instructions, named_by

T = TypeVar("T")

_LONGEST_WORD, _MOST_WORDS, _MOST_FORMS = 40, 24, 12
_TESTS = {"COMPARE_OP", "CONTAINS_OP"}
_LOADS_A_CONSTANT = {"LOAD_CONST", "LOAD_SMALL_INT"}
_LOADS_A_NAME = {"LOAD_GLOBAL", "LOAD_DEREF", "LOAD_ATTR"}
_LOADS_A_METHOD = {"LOAD_METHOD", "LOAD_ATTR"}
_TEXT_TESTS = frozenset(
    "startswith endswith find rfind index split rsplit partition rpartition removeprefix search match fullmatch".split()  # noqa: SIM905
)
_PATTERN_USES = {"search", "match", "fullmatch", "findall", "finditer", "split", "sub", "compile"}
_READS_JSON = {"loads", "raw_decode", "literal_eval", "safe_load", "model_validate_json", "validate_json", "parse_raw"}


@attrs.frozen
class Hints:
    """`words` and `numbers` are what the code compares with, and `patterns` are its regular expressions.

    `keys` are those that it looks up. If it `reads_json`, `schemas` are the pydantic models and records that it names.
    """

    words: tuple[str, ...] = ()
    numbers: tuple[float, ...] = ()
    patterns: tuple[re.Pattern[str], ...] = ()
    reads_json: bool = False
    keys: tuple[str, ...] = ()
    schemas: tuple[type, ...] = ()
    counts: tuple[int, ...] = ()  # what it gives to `range`


def hints_in(functions: Iterable[FunctionType], labels: Iterable[str], states: Iterable[type]) -> Hints:
    """Of many hints, those are kept that are in the user's own code, and nearest to the top of the flow."""
    tested: list[Any] = list(labels)
    named: list[Any] = []
    patterns: list[re.Pattern[str]] = []
    keys: list[str] = []
    counts: list[Any] = []
    reads_json = False
    for fn in sorted(functions, key=_is_flowcores):
        known, steps = named_by(fn), instructions(fn.__code__)
        for _, group in groupby(steps, lambda step: step.positions and step.positions.lineno):
            line = list(group)
            if any(step.opname in _TESTS or _is_method(step, _TEXT_TESTS) for step in line):
                tested += _loaded(line, known)
            if any(step.argval == "range" for step in line):
                counts += _loaded(line, known)
        if not _is_flowcores(fn):
            named += (part for value in known.values() for part in _flattened(value))
            patterns += _written_patterns(steps, known)
            keys += _keys(steps)
            reads_json |= any(step.opname.startswith("LOAD") and _is_one_of(step, _READS_JSON) for step in steps)
    patterns += (value for value in named if isinstance(value, re.Pattern) and isinstance(value.pattern, str))
    words = (word for word in tested if isinstance(word, str) and word.strip() and len(word) <= _LONGEST_WORD)
    schemas = (cls for cls in named if _is_schema(cls) and cls not in states)
    return Hints(
        _distinct(map(str.__str__, words))[:_MOST_WORDS],
        _distinct(number for number in tested if type(number) in (int, float) and abs(number) < math.inf),
        _distinct(patterns)[:_MOST_FORMS],
        reads_json,
        _distinct(keys)[:_MOST_FORMS],
        _distinct(schemas)[:_MOST_FORMS] if reads_json else (),
        _distinct(count for count in counts if type(count) is int),
    )


def _is_flowcores(thing: FunctionType | type) -> bool:
    return thing.__module__.startswith("flowcore.")


def _is_one_of(step: dis.Instruction, names: Iterable[str]) -> bool:
    return isinstance(step.argval, str) and step.argval in names


def _is_method(step: dis.Instruction, names: Iterable[str]) -> bool:
    return step.opname in _LOADS_A_METHOD and _is_one_of(step, names)


def _loaded(steps: Iterable[dis.Instruction], known: dict[str, Any]) -> Iterator[Any]:
    for step in steps:
        if step.opname in _LOADS_A_CONSTANT:
            yield from _flattened(step.argval)
        elif step.opname in _LOADS_A_NAME:
            yield from _flattened(known.get(step.argval))


def _flattened(value: Any) -> list[Any]:
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)[:20]
    return list(value)[:20] if isinstance(value, tuple | list | dict) else [value]


def _written_patterns(steps: Iterable[dis.Instruction], known: dict[str, Any]) -> Iterator[re.Pattern[str]]:
    """The first arguments of calls such as `re.findall(...)`."""
    loads = [step for step in steps if step.opname.startswith("LOAD")]
    for module, method, first in zip(loads, loads[1:], loads[2:], strict=False):
        if module.opname in _LOADS_A_NAME and known.get(module.argval) is re and _is_method(method, _PATTERN_USES):
            for pattern in _loaded([first], known):
                if isinstance(pattern, str):
                    with suppress(re.error):  # It is the start of an f-string.
                        yield re.compile(pattern)


def _keys(steps: Iterable[dis.Instruction]) -> Iterator[str]:
    """The constants in `data["key"]` and `data.get("key")`."""
    for first, second in pairwise(steps):
        if _is_method(first, ("get", "pop")):
            key = second
        elif second.opname == "BINARY_SUBSCR" or second.argrepr == "[]":
            key = first
        else:
            continue
        if key.opname == "LOAD_CONST" and isinstance(key.argval, str):
            yield key.argval


def _is_schema(cls: Any) -> bool:
    if not isinstance(cls, type) or _is_flowcores(cls):
        return False
    return hasattr(cls, "model_fields") or attrs.has(cls) or dataclasses.is_dataclass(cls)


def _distinct(items: Iterable[T]) -> tuple[T, ...]:
    return tuple(dict.fromkeys(items))
