"""Which of a flow's nodes speak to the user, so that their models' text may be shown before they have finished."""

import inspect
from collections.abc import Callable, Collection, Iterator
from typing import Any

from flowcore.core import Node

_LLM_CALL, _GENERATE = "flowcore.nodes.turns.llm_call", "flowcore.nodes.rag_chat.nodes.generate"


def speakers_of(flow: Node[Any, Any], fields: Collection[str]) -> frozenset[str]:
    """The names of the nodes that write any of `fields`. The text of one that is missed comes whole."""
    functions = flow.compiled.functions
    silent = {name for name, fn in functions if not any(_writes(fn, field) for field in fields)}
    return frozenset(name for name, _ in functions) - silent


def parts_of(shape: Any) -> Iterator[dict[str, Any]]:
    """Each node, wrapper and subflow in a flow's shape."""
    if isinstance(shape, dict):
        yield shape
    if isinstance(shape, dict | list | tuple):
        for part in shape.values() if isinstance(shape, dict) else shape:
            yield from parts_of(part)


def _writes(fn: Callable[..., Any], field: str) -> bool:
    """A user's node does if its own code has `field` as a keyword, as in `Patch(Talk, messages=...)`."""
    fn = inspect.unwrap(getattr(fn, "func", fn))
    if not inspect.isfunction(fn):
        return False
    name = f"{fn.__module__}.{fn.__name__}"
    if name == _LLM_CALL:
        return field in inspect.getclosurevars(fn).nonlocals.values()
    return name == _GENERATE or any(field in names for names in fn.__code__.co_consts if isinstance(names, tuple))
