"""Finding the functions that a flow is made of, and the values that they name."""

import dis
import inspect
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import attrs

from flowcore.core import Node
from flowcore.testing.analysis.files import is_users

_MOST_OBJECTS = 20_000
_NOT_THE_FLOWS = sys.stdlib_module_names | {"attr", "attrs", "hypothesis", "pydantic", "returns"}


def functions_in(flow: Node[Any, Any]) -> dict[FunctionType, str]:
    """The functions of `flow`, and all that they name, nearest to the top first. Each has the name of its node.

    A flow keeps its functions in closures, so those are what there is to walk. The core's own are left out.
    """
    found: dict[FunctionType, str] = {}
    seen: dict[int, object] = {}
    todo: deque[tuple[Any, str]] = deque([(flow, "")])
    for cls in flow.compiled.states:  # Its special methods are generated, and say nothing of the flow.
        todo += ((part, "") for name, part in vars(cls).items() if name[:2] != "__" or name.endswith("post_init__"))
    while todo and len(seen) < _MOST_OBJECTS:
        thing, node = todo.popleft()
        if id(thing) not in seen:
            seen[id(thing)] = thing
            if isinstance(thing, FunctionType) and _is_the_flows(thing) and not _is_cores(thing):
                found[thing] = node
            todo += ((part, thing.name if isinstance(thing, Node) else node) for part in _parts(thing))
    return found


def _parts(thing: Any) -> list[Any]:
    if isinstance(thing, Node):
        return [thing.build]
    if isinstance(thing, partial):
        return [thing.func, *thing.args, *thing.keywords.values()]
    if isinstance(thing, MethodType):
        return [thing.__func__, *_members(thing.__self__, _names_in(thing.__func__)).values()]
    if isinstance(thing, property):
        return [thing.fget]
    if type(thing) in (list, tuple, dict):
        return list(thing.values() if isinstance(thing, dict) else thing)
    if isinstance(thing, FunctionType) and _is_the_flows(thing):
        return list((_enclosed(thing) if _is_cores(thing) else named_by(thing)).values())
    if attrs.has(type(thing)) and _is_cores(type(thing)):
        return list(attrs.astuple(thing, recurse=False))
    return []


def _is_the_flows(fn: FunctionType) -> bool:
    return (fn.__module__ or "builtins").partition(".")[0] not in _NOT_THE_FLOWS


def _is_cores(thing: FunctionType | type) -> bool:
    return thing.__module__.startswith("flowcore.core")


def _enclosed(fn: FunctionType) -> dict[str, Any]:
    found = {}
    for name, cell in zip(fn.__code__.co_freevars, fn.__closure__ or (), strict=True):
        with suppress(ValueError):  # It is not assigned yet.
            found[name] = cell.cell_contents
    return found


def named_by(fn: FunctionType) -> dict[str, Any]:
    """What the names in `fn` stand for, those that follow a module's, or that of a user's object, too."""
    used = [step.argval for step in instructions(fn.__code__) if step.opname == "LOAD_GLOBAL"]
    own = {name: fn.__globals__[name] for name in used if name in fn.__globals__}
    modules = [vars(found) for found in own.values() if type(found) is ModuleType]
    spaces = [space for space in modules if space["__name__"].partition(".")[0] not in _NOT_THE_FLOWS]
    names = _names_in(fn)
    own |= _enclosed(fn)
    members = {name: member for owner in own.values() for name, member in _members(owner, names).items()}
    return members | {name: space[name] for space in spaces for name in names if name in space} | own


def _members(owner: Any, names: list[str]) -> dict[str, Any]:
    """What a user's class or its instance has by these names, and by those in its methods. None of its code is run."""
    cls = owner if issubclass(type(owner), type) else type(owner)
    if not is_users(getattr(sys.modules.get(cls.__module__), "__file__", None) or "<frozen"):
        return {}
    found: dict[str, Any] = {}
    todo = deque(names)
    while todo:
        if (name := todo.popleft()) not in found:
            member = inspect.getattr_static(owner, name, None)
            found[name] = member.__func__ if type(member) in (staticmethod, classmethod) else member
            todo += _names_in(found[name])
    return {name: member for name, member in found.items() if member is not None}


def _names_in(fn: Any) -> list[str]:
    if type(fn) is not FunctionType or not _is_the_flows(fn):
        return []
    return [name for code in codes(fn.__code__) for name in code.co_names]


def codes(code: CodeType) -> Iterator[CodeType]:
    """`code`, and that of the functions and comprehensions inside it."""
    yield code
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from codes(inner)


@cache
def instructions(function: CodeType) -> tuple[dis.Instruction, ...]:
    return tuple(step for code in codes(function) for step in dis.get_instructions(code))
