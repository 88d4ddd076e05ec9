"""Tools: functions that a node or a model may ask to have run."""

import inspect
import json
import re
import zlib
from collections.abc import Callable, Coroutine, Iterable, Mapping
from functools import cached_property
from typing import Any, Generic, Literal, Never, Protocol, Self, TypeAlias, overload

import attrs
from typing_extensions import ParamSpec, TypeVar

from flowcore.core import (
    AskHuman,
    CodecError,
    Effect,
    EffectError,
    FlowError,
    Request,
    Work,
    did_you_mean,
    edition,
    unrecorded,
)
from flowcore.core.values import describe, encode
from flowcore.effects.chat import ToolCall, ToolSpec
from flowcore.effects.signature import Signature, TypedSignature

P = ParamSpec("P", default=...)
T = TypeVar("T", default=Any)
A_co = TypeVar("A_co", covariant=True, default=Any)

Arguments: TypeAlias = Mapping[str, Any]
Safety: TypeAlias = bool | Callable[[Arguments], bool]
Capability: TypeAlias = str | Callable[[Arguments], str | None] | None


@attrs.frozen
class CallTool(Request[T]):
    """Run the tool `name` with `arguments`, which are JSON data. Calling a `@tool` function builds one.

    One that is built by hand is unsafe, asks nobody and gives JSON data, unless it sets these keywords.
    """

    name: str
    arguments: Arguments = attrs.field(factory=dict, hash=False)
    returns: Any = unrecorded(Any)  # noqa: RUF009
    safe: bool = unrecorded(False)
    approve: bool = unrecorded(False)
    approved: bool = unrecorded(False)
    # These are the arguments with the tool's defaults. No handler needs them, so they are not sent to a worker.
    in_full: Arguments | None = attrs.field(
        default=None, kw_only=True, eq=False, repr=False, metadata={"recorded": False, "for_handlers": False}
    )

    def reply_type(self) -> Any:
        return self.returns

    def is_safe(self) -> bool:
        return self.safe

    def approval(self, warning: str = "") -> Effect[Self, AskHuman[bool]]:
        """This call, ready to make: a person is asked if it needs that. A no is the `EffectError` `"refused"`."""
        if self.approved or not self.approve:
            return self
        shown = json.dumps(dict(arguments_to_judge(self)), ensure_ascii=False, sort_keys=True)
        if not (yield from AskHuman(f"{warning} Run {self.name} with {shown}?".lstrip(), bool)):
            raise EffectError(f"A person refused this call of {self.name}, so it did not run.", kind="refused")
        return attrs.evolve(self, approved=True)

    def observation(self, result: T) -> str:
        """`result` as a model is told it: a string as it is, and anything else as JSON."""
        data = describe(result) if self.returns is Any else encode(self.returns, result)
        return data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)


class Tool(Generic[P, T, A_co]):
    """A function that a toolbox runs. Calling it runs nothing: it gives the effect to `yield from`."""

    def __init__(
        self,
        fn: Callable[..., Any],
        name: str,
        signature: Signature,
        *,
        description: str | None = None,
        safe_to_repeat: Safety = False,
        approve: bool = False,
        capability: Capability = None,
    ) -> None:
        self.fn = fn
        self.name = name
        self.signature = signature
        self.safe_to_repeat = safe_to_repeat
        self.approve = approve
        self.capability = capability
        self.__doc__ = description or fn.__doc__
        self._description = description

    @cached_property
    def spec(self) -> ToolSpec:
        """This tool as a model is told of it."""
        return ToolSpec(_for_models(self.name), self._description or self.signature.description, self.signature.schema)

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> Work[T, CallTool[T] | A_co]:
        request = self.request(*args, **kwargs)
        return _once_approved(request) if self.approve else request

    def request(self, /, *args: P.args, **kwargs: P.kwargs) -> CallTool[T]:
        """The bare request. Before making it, do `request = yield from request.approval()`."""
        try:
            return self._request(self.signature.to_json(args, kwargs))
        except CodecError as error:
            raise FlowError(f"Tool {self.name!r} was called wrongly. {error}") from None

    def bind(self, arguments: Arguments | str) -> CallTool[T]:
        """The bare request for arguments that a model wrote, once they pass `check`."""
        if isinstance(arguments, str):
            try:
                arguments = json.loads(arguments.strip() or "{}")
            except (ValueError, RecursionError) as error:
                raise self._invalid(f"The arguments are not valid JSON: {error}.") from None
        self.check(arguments)
        return self._request(arguments)

    def check(self, arguments: object) -> dict[str, Any]:
        """The function's keyword arguments, or an `EffectError` of the kind `"invalid_arguments"`."""
        if not isinstance(arguments, Mapping):
            raise self._invalid("The arguments must be one JSON object, with each under its name.")
        try:
            return self.signature.from_json(arguments)
        except CodecError as error:
            raise self._invalid(str(error)) from None

    def _request(self, arguments: Arguments) -> CallTool[T]:
        try:
            in_full = self.signature.in_full(arguments)
        except CodecError:  # The toolbox will refuse these arguments.
            in_full = arguments
        safe = self.safe_to_repeat(in_full) if callable(self.safe_to_repeat) else self.safe_to_repeat
        returns, added = self.signature.returns, None if in_full == arguments else in_full
        return CallTool(self.name, arguments, returns=returns, safe=safe, approve=self.approve, in_full=added)

    def _invalid(self, fault: str) -> EffectError:
        return EffectError(f"{_for_models(self.name)} did not run. {fault}", kind="invalid_arguments")

    def __repr__(self) -> str:
        return f"Tool({self.name!r})"


class _Decorator(Protocol[A_co]):  # type: ignore[misc]
    @overload
    def __call__(self, fn: Callable[P, Coroutine[Any, Any, T]], /) -> Tool[P, T, A_co]: ...
    @overload
    def __call__(self, fn: Callable[P, T], /) -> Tool[P, T, A_co]: ...


@overload
def tool(fn: Callable[P, Coroutine[Any, Any, T]], /) -> Tool[P, T, Never]: ...
@overload
def tool(fn: Callable[P, T], /) -> Tool[P, T, Never]: ...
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
    """Make a tool of a typed function, plain or async. Its docstring describes it and its parameters to a model.

    `approve` asks a person before each call. A `capability` must be granted by `toolbox(allow=...)`.
    That and `safe_to_repeat` may be functions of the JSON arguments, defaults included.
    """

    def decorate(fn: Callable[..., Any]) -> Tool:
        if not inspect.isroutine(fn):
            raise FlowError(f"@tool goes on a function, not on {fn!r}. Give options by keyword: @tool(name=...).")
        known_as = name or fn.__name__
        if inspect.isgeneratorfunction(fn) or inspect.isasyncgenfunction(fn):
            raise FlowError(f"Tool {known_as!r} yields. A tool returns its result; only nodes and steps yield.")
        return Tool(
            fn,
            known_as,
            TypedSignature(fn, known_as),
            description=description,
            safe_to_repeat=safe_to_repeat,
            approve=approve,
            capability=capability,
        )

    return decorate if fn is None else decorate(fn)


def bind_call(call: ToolCall, tools: Iterable[Tool]) -> CallTool[Any]:
    """The bare request for a model's call to one of the `tools` that it was offered.

    Before making it, do `request = yield from request.approval()`: a toolbox refuses a call that skipped its approval.
    A bad call raises an `EffectError` (`"unknown_tool"` or `"invalid_arguments"`) whose message is for the model.
    """
    offered = {offer.spec.name: offer for offer in tools}
    if call.name not in offered:
        hint = did_you_mean(call.name[:80], offered)
        raise EffectError(f"There is no tool {call.name!r:.80}. {hint}", kind="unknown_tool")
    return offered[call.name].bind(call.arguments)


def arguments_to_judge(request: CallTool[Any]) -> Arguments:
    """What a gate or a person is shown of a call. Edition 1 left out the defaults."""
    return request.arguments if request.in_full is None or edition() < 2 else request.in_full


def _once_approved(request: CallTool[T]) -> Effect[T]:
    approved = yield from request.approval()
    return (yield from approved)


def _for_models(name: str) -> str:
    """`name` in the letters and length that every provider accepts. A checksum stands for what had to go."""
    plain = re.sub(r"[^A-Za-z0-9_-]", "_", name.removesuffix("@1"))
    if not re.match(r"[A-Za-z_]", plain):
        plain = f"_{plain}"
    return plain if name.isascii() and len(plain) <= 64 else f"{plain[:55]}_{zlib.crc32(ascii(name).encode()):08x}"
