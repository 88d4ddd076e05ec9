"""Kinds, flows and tools by name. Nothing is imported until it is asked for, and other packages can add theirs."""

from collections.abc import Callable, Mapping
from functools import cached_property
from pkgutil import resolve_name
from typing import Any, Generic, TypeVar

from flowcore.core import FlowError, MissingExtra, Node, did_you_mean
from flowcore.effects import Tool

T = TypeVar("T")
V = TypeVar("V")


class Registry(Generic[T]):
    """Things of one sort, by name.

    `built_in` maps names to "module:attribute". Installed packages add names through the entry point `group`.
    What `register` was given comes first, then what is built in: installing a package never changes a name's meaning.
    """

    def __init__(self, what: str, group: str, built_in: Mapping[str, str]) -> None:
        self.what, self.group, self._built_in = what, group, built_in
        self._registered: dict[str, Any] = {}

    def register(self, name: str) -> Callable[[V], V]:
        """A decorator that gives its argument this name, in place of whatever had it."""

        def add(value: V) -> V:
            self._registered[name] = value
            return value

        return add

    def find(self, name: str) -> T | None:
        """What has this name, if anything does."""
        found: T | None = self._registered.get(name)
        if found is None and (where := self._built_in.get(name) or self._installed.get(name)):
            try:
                found = resolve_name(where)
            except MissingExtra:
                raise
            except (ImportError, AttributeError, ValueError) as error:
                raise FlowError(f"The {self.what} {name!r} cannot be loaded from {where}: {error}.") from error
        return found

    def get(self, name: str) -> T:
        """What has this name, or a `FlowError` with the nearest one."""
        found = self.find(name)
        if found is None:
            raise FlowError(f"There is no {self.what} {name!r}. {did_you_mean(name, self.names())}")
        return found

    def names(self) -> list[str]:
        return sorted({*self._built_in, *self._installed, *self._registered})

    @cached_property
    def _installed(self) -> dict[str, str]:
        from importlib.metadata import entry_points

        return {point.name: point.value for point in entry_points(group=self.group)}


KINDS = {
    "reason": "flowcore.nodes:reason",
    "summarize": "flowcore.nodes:summarize",
    "classify": "flowcore.nodes:classify",
    "extract": "flowcore.nodes:extract",
    "judge": "flowcore.nodes:judge",
    "plan": "flowcore.nodes:plan",
    "react": "flowcore.nodes:react",
    "code": "flowcore.nodes:code",
    "rag": "flowcore.nodes:rag",
    "template": "flowcore.nodes:template",
}

FLOWS = {
    "ask": "flowcore.nodes.ask:ask",
    "rag_chat": "flowcore.nodes.rag_chat:rag_chat",
}

kinds: Registry[Callable[..., Node[Any, Any]]] = Registry("kind", "flowcore.kinds", KINDS)
"""Functions that make a node of keyword options."""

flows: Registry[Node[Any, Any]] = Registry("flow", "flowcore.flows", FLOWS)
"""Flows that are ready to run."""

tools: Registry[Tool] = Registry("tool", "flowcore.tools", {})
"""Tools that a YAML file may list beside the standard ones, by id."""


def registered_flow(name: str) -> Node[Any, Any] | None:
    """The ready flow of this name, if there is one."""
    flow = flows.find(name)
    if flow is not None and not isinstance(flow, Node):
        raise FlowError(f"What is registered as the flow {name!r} is no flow. Register a node, or a compiled Graph.")
    return flow
