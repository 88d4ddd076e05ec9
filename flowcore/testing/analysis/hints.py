"""The words and numbers that a flow's code looks for. No blind guess would hit on `"DONE"` or on `amount > 4999`."""

import dis
import math
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache, partial
from itertools import groupby
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import attrs

from flowcore.core import Node

_LONGEST_WORD, _MOST_WORDS, _MOST_OBJECTS = 40, 24, 20_000
_TESTS = {"COMPARE_OP", "CONTAINS_OP"}
_LOADS_A_NAME = {"LOAD_GLOBAL", "LOAD_DEREF", "LOAD_ATTR"}
_TEXT_TESTS = {"startswith", "endswith", "find", "split", "partition", "removeprefix", "search", "match", "fullmatch"}
_NOT_THE_FLOWS = sys.stdlib_module_names | {"attr", "attrs", "hypothesis", "pydantic", "returns"}


@attrs.frozen
class Hints:
    words: tuple[str, ...] = ()
    numbers: tuple[float, ...] = ()


def hints_in(flow: Node[Any, Any], labels: Iterable[str]) -> Hints:
    """The constants on those lines of `flow`'s functions, and of all that they call, which test something.

    Of many words, those are kept that are in the user's own code, and nearest to the top of the flow.
    """
    found: list[Any] = list(labels)
    for fn in sorted(_functions(flow), key=lambda fn: fn.__module__.startswith("flowcore.")):
        if not fn.__module__.startswith("flowcore.core"):
            known = _named_by(fn)
            for constant, name in _tested(fn.__code__):
                found += _flattened(known.get(name, constant))
    words = (word for word in found if isinstance(word, str) and word.strip() and len(word) <= _LONGEST_WORD)
    numbers = (number for number in found if type(number) in (int, float) and abs(number) < math.inf)
    return Hints(tuple(dict.fromkeys(map(str.__str__, words)))[:_MOST_WORDS], tuple(dict.fromkeys(numbers)))


def _functions(flow: Node[Any, Any]) -> Iterator[FunctionType]:
    """A flow keeps its functions in closures, so those are what there is to walk."""
    seen: dict[int, object] = {}
    todo: deque[Any] = deque([flow, *(part for cls in flow.compiled.states for part in vars(cls).values())])
    while todo and len(seen) < _MOST_OBJECTS:
        thing = todo.popleft()
        if id(thing) in seen:
            continue
        seen[id(thing)] = thing
        if isinstance(thing, Node):
            todo.append(thing.build)
        elif isinstance(thing, partial):
            todo += (thing.func, *thing.args, *thing.keywords.values())
        elif isinstance(thing, MethodType | property):
            todo.append(thing.fget if isinstance(thing, property) else thing.__func__)
        elif type(thing) in (list, tuple, dict):
            todo += thing.values() if isinstance(thing, dict) else thing
        elif isinstance(thing, FunctionType):
            if (thing.__module__ or "builtins").partition(".")[0] not in _NOT_THE_FLOWS:
                yield thing
                own = thing.__module__.startswith("flowcore.core")
                todo += (_enclosed(thing) if own else _named_by(thing)).values()
        elif attrs.has(type(thing)) and type(thing).__module__.startswith("flowcore.core"):
            todo += attrs.astuple(thing, recurse=False)


def _enclosed(fn: FunctionType) -> dict[str, Any]:
    found = {}
    for name, cell in zip(fn.__code__.co_freevars, fn.__closure__ or (), strict=True):
        with suppress(ValueError):  # not assigned yet
            found[name] = cell.cell_contents
    return found


def _named_by(fn: FunctionType) -> dict[str, Any]:
    """What the names in `fn` stand for, those that follow a module's too."""
    names = [name for code in _codes(fn.__code__) for name in code.co_names]
    modules = [vars(found) for name in names if type(found := fn.__globals__.get(name)) is ModuleType]
    spaces = [space for space in modules if space["__name__"].partition(".")[0] not in _NOT_THE_FLOWS]
    return {name: space[name] for space in (*spaces, fn.__globals__) for name in names if name in space} | _enclosed(fn)


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _codes(inner)


@cache
def _tested(function: CodeType) -> list[tuple[Any, str]]:
    """What the lines that test something load: a constant and no name, or a name."""
    found = []
    for code in _codes(function):
        for _, group in groupby(dis.get_instructions(code), lambda step: step.positions and step.positions.lineno):
            line = list(group)
            if any(step.opname in _TESTS or _tests_text(step) for step in line):
                found += [(step.argval, "") for step in line if step.opname in ("LOAD_CONST", "LOAD_SMALL_INT")]
                found += [(None, step.argval) for step in line if step.opname in _LOADS_A_NAME]
    return found


def _flattened(value: Any) -> list[Any]:
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)[:20]
    return list(value)[:20] if isinstance(value, tuple | list | dict) else [value]


def _tests_text(step: dis.Instruction) -> bool:
    return step.opname in ("LOAD_METHOD", "LOAD_ATTR") and step.argval in _TEXT_TESTS
