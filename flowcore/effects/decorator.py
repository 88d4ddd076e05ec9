"""`@tool`: how a function, a method or a LangChain tool becomes a `Tool`."""

import copy
import inspect
from collections.abc import Callable, Coroutine, Generator
from functools import cached_property
from types import MethodType
from typing import Any, Literal, Never, Protocol, TypeVar, overload

from flowcore.core import AskHuman, FlowError
from flowcore.effects.foreign import from_langchain, is_langchain_tool
from flowcore.effects.signature import TypedSignature, local_names, owner_name
from flowcore.effects.tools import A_co, Capability, P, Safety, T, Tool

N = TypeVar("N")


class _Method(Tool[P, T, A_co]):
    """A tool in a class. It is bound when it is read from an instance, and else a toolbox's `deps` give it one."""

    signature: TypedSignature
    of_class = False

    def __set_name__(self, owner: type, name: str) -> None:
        self.signature.names.setdefault(owner.__name__, owner)

    def __get__(self, instance: object, owner: type | None = None) -> Tool[P, T, A_co]:
        instance = owner if self.of_class else instance
        if instance is None or inspect.ismethod(self.fn):
            return self
        bound = copy.copy(self)
        bound.fn, bound.signature = MethodType(self.fn, instance), self._bound_signature
        return bound

    @cached_property
    def _bound_signature(self) -> TypedSignature:
        return TypedSignature(MethodType(self.fn, self), self.name, self.signature.names)


class _LangChainTool(Protocol):
    @property
    def description(self) -> str: ...
    def invoke(self, input: Any, /) -> Any: ...


class _Decorator(Protocol[A_co]):  # type: ignore[misc]
    @overload
    def __call__(self, fn: Callable[P, Coroutine[Any, Any, T]], /) -> Tool[P, T, A_co]: ...
    @overload
    def __call__(self, fn: Callable[P, Generator[N, Any, T]], /) -> Tool[P, T, A_co | N]: ...
    @overload
    def __call__(self, fn: Callable[P, T], /) -> Tool[P, T, A_co]: ...


@overload
def tool(fn: Callable[P, Coroutine[Any, Any, T]], /) -> Tool[P, T, Never]: ...
@overload
def tool(fn: Callable[P, Generator[N, Any, T]], /) -> Tool[P, T, N]: ...  # type: ignore[overload-overlap]
@overload
def tool(fn: Callable[P, T], /) -> Tool[P, T, Never]: ...  # type: ignore[overload-overlap]
@overload
def tool(
    fn: Callable[..., Any] | _LangChainTool,
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    safe_to_repeat: Safety = False,
    approve: bool = False,
    capability: Capability = None,
) -> Tool: ...
@overload
def tool(
    *,
    name: str | None = None,
    description: str | None = None,
    safe_to_repeat: Safety = False,
    approve: Literal[False] = False,
    capability: Capability = None,
) -> _Decorator[Never]: ...
@overload
def tool(
    *,
    name: str | None = None,
    description: str | None = None,
    safe_to_repeat: Safety = False,
    approve: bool,
    capability: Capability = None,
) -> _Decorator[AskHuman[bool]]: ...
def tool(
    fn: Any = None,
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    safe_to_repeat: Safety = False,
    approve: bool = False,
    capability: Capability = None,
) -> Any:
    """Make a tool of a typed function or method, plain or async, or of a LangChain tool.

    A function's docstring describes it and its parameters to a model. A generator makes requests, as a step does.
    `approve` asks a person before each call. A `capability` must be granted by `toolbox(allow=...)`.
    That and `safe_to_repeat` may be functions of the JSON arguments, defaults included.
    """

    options: dict[str, Any] = {"safe_to_repeat": safe_to_repeat, "approve": approve, "capability": capability}

    def decorate(given: Any) -> Tool:
        if is_langchain_tool(given):
            fn, signature = from_langchain(given)
            return Tool(fn, name or given.name, signature, description=description or given.description, **options)
        fn = given.__func__ if isinstance(given, classmethod | staticmethod) else given
        if not inspect.isroutine(fn):
            raise FlowError(
                f"@tool goes on a function, not on {fn!r:.80}. Give options by keyword: @tool(name=...). "
                "For a tool of another library than LangChain, use Tool.from_schema(name, description, parameters, fn)."
            )
        known_as = name or fn.__name__
        if inspect.isasyncgenfunction(fn):
            raise FlowError(f"Tool {known_as!r} is async and yields. A tool awaits, or else yields requests; not both.")
        if inspect.isgeneratorfunction(fn) and capability is not None:
            raise FlowError(
                f"Tool {known_as!r} yields, so no toolbox runs it or grants it a capability. "
                "Put the capability on the tools that it calls."
            )
        typed = TypedSignature(fn, known_as, local_names(fn))
        if not owner_name(fn):
            return Tool(fn, known_as, typed, description=description, **options)
        method: _Method = _Method(fn, known_as, typed, description=description, **options)
        method.of_class = isinstance(given, classmethod)
        return method

    return decorate if fn is None else decorate(fn)
