"""Tools: functions that a node or a model may ask to have run."""

import inspect
import json
import re
import zlib
from collections.abc import Callable, Generator, Iterable, Mapping
from functools import cached_property
from typing import Any, Generic, Self, SupportsIndex, TypeAlias

import attrs
from typing_extensions import ParamSpec, TypeVar

from flowcore.core import (
    Allow,
    AskHuman,
    CodecError,
    Deny,
    Effect,
    EffectError,
    FlowcoreError,
    FlowError,
    Request,
    Work,
    did_you_mean,
    edition,
    unrecorded,
)
from flowcore.core.values import Json, admit, describe, encode, in_format_1, plain
from flowcore.effects.chat import File, Image, ToolCall, ToolSpec, spec_of
from flowcore.effects.failures import as_effect_error
from flowcore.effects.foreign import SchemaSignature, checked_schema, giving_json
from flowcore.effects.signature import Arguments as Arguments
from flowcore.effects.signature import Signature, TypedSignature
from flowcore.effects.trail import trail

P = ParamSpec("P", default=...)
T = TypeVar("T", default=Any)
A_co = TypeVar("A_co", covariant=True, default=Any)

Safety: TypeAlias = bool | Callable[[Arguments], bool]
Capability: TypeAlias = str | Callable[[Arguments], str | None] | None

_DEEPEST = 32  # No flow needs more groups of work inside one another, and Python cannot unwind many more.
_FOR_THE_RUN = {"recorded": False, "for_handlers": False}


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
    may_repeat: bool = unrecorded(False)  # A person approved it after a warning that it may have been done before.
    # These are the arguments with the tool's defaults. No handler needs them, so they are not sent to a worker.
    in_full: Arguments | None = attrs.field(default=None, kw_only=True, eq=False, repr=False, metadata=_FOR_THE_RUN)
    # This has each argument of a Python call that plain JSON would not bring to the function as it was given.
    stored: Json = attrs.field(default=None, kw_only=True, hash=False, repr=False, metadata={"flowcore.added": True})
    all_stored: bool = unrecorded(False)  # In edition 1, the `arguments` of a Python call were themselves in that form.
    # These are the tool that built it, and the id of the model's call, so that a person can be shown it and change it.
    tool: Any = attrs.field(default=None, kw_only=True, eq=False, repr=False, metadata=_FOR_THE_RUN)
    call_id: str = attrs.field(default="", kw_only=True, eq=False, repr=False, metadata=_FOR_THE_RUN)

    def reply_type(self) -> Any:
        return self.returns

    def is_safe(self) -> bool:
        return self.safe

    def __iter__(self) -> Generator[Self, Any, T]:
        return _run_inside(self) if self.tool is not None and self.tool.is_effect else super().__iter__()

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        """A handler may send a call to another process, and the function of its tool cannot go there."""
        is_plain = self.tool is not None and not self.tool.is_effect
        return object.__reduce_ex__(attrs.evolve(self, tool=None) if is_plain else self, protocol)

    def _in_edition_1(self) -> Self:
        if self.stored is None:
            return self
        return attrs.evolve(
            self, arguments=in_format_1({**self.arguments, **self.stored}), stored=None, all_stored=True
        )

    def approval(self, warning: str = "") -> Effect[Self, AskHuman[bool]]:
        """This call, ready to make: a person is asked if it needs that. A no is the `EffectError` `"refused"`.

        The person may give other arguments, so make the call that this returns.
        """
        if self.approved or not self.approve:
            return self
        shown = json.dumps(dict(arguments_to_judge(self)), ensure_ascii=False, sort_keys=True)
        answer = yield from AskHuman(
            f"{warning} Run {self.name} with {shown}?".lstrip(), bool, proposal=_Proposal(self)
        )
        if not answer:
            reason = f" Their reason: {answer.reason}" if isinstance(answer, Deny) and answer.reason else ""
            raise EffectError(f"A person refused this call of {self.name}, so it did not run.{reason}", kind="refused")
        is_changed = isinstance(answer, Allow) and answer.arguments is not None
        request = self._with(answer.arguments) if is_changed else self
        return attrs.evolve(request, approved=True, may_repeat=bool(warning))

    def _with(self, arguments: Arguments) -> Self:
        """This call with other arguments. One that was built by hand is checked only by the toolbox."""
        if self.tool is None:
            return attrs.evolve(self, arguments=arguments, stored=None, in_full=None)
        changed: Self = self.tool.bind(plain(arguments))
        return attrs.evolve(changed, call_id=self.call_id)

    def observation(self, result: T) -> str:
        """`result` as a model is told it: a string as it is, and anything else as JSON. An image is only named."""
        content = self.content(result)
        return content if isinstance(content, str) else str(content[0])

    def content(self, result: T) -> str | tuple[str | Image | File, ...]:
        """`result` as the content of a tool message: its `observation`, and then each image and file in it."""
        attached: list[Image | File] = []

        def attach(part: Image | File) -> str:
            attached.append(part)
            return f"[{type(part).__name__.lower()} {len(attached)}: {getattr(part, 'name', '') or part.media_type}]"

        # In edition 1, a result of no declared type could hold no image.
        if edition() > 1 or self.returns is Any:
            data = plain(result, by_class={Image: attach, File: attach})
        if edition() < 2 and not attached:
            data = in_format_1(describe(result) if self.returns is Any else encode(self.returns, result))
        text = data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)
        return (text, *attached) if attached else text


class _Proposal:
    """A call as the person who must approve it sees it."""

    def __init__(self, request: CallTool[Any]) -> None:
        self._request = request
        name = _for_models(request.name) if request.call_id else request.name
        self.call = ToolCall(request.call_id, name, dict(arguments_to_judge(request)))

    def check(self, arguments: Arguments, /) -> None:
        try:
            self._request._with(arguments)
        except EffectError as error:
            raise CodecError(error.message.rstrip(".")) from None


class Tool(Generic[P, T, A_co]):
    """A function that a toolbox runs. Calling it runs nothing: it gives the effect to `yield from`.

    One that `is_effect` is a generator, which runs inside the run as a step does, and needs no toolbox.
    """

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
        self.is_effect = inspect.isgeneratorfunction(fn) and isinstance(signature, TypedSignature)
        self.signature = signature
        self.safe_to_repeat = safe_to_repeat
        self.approve = approve
        self.capability = capability
        self.__doc__ = description or fn.__doc__
        self._description = description

    @cached_property
    def spec(self) -> ToolSpec:
        """This tool as a model is told of it."""
        name, (description, schema) = _for_models(self.name), self.signature.former
        former = ToolSpec(name, self._description or description, schema)
        spec = ToolSpec(name, self._description or self.signature.description, self.signature.schema)
        return spec if spec == former else attrs.evolve(spec, former=former)

    @staticmethod
    def from_schema(
        name: str,
        description: str,
        parameters: Mapping[str, Any],
        fn: Callable[..., Any],
        *,
        safe_to_repeat: Safety = False,
        approve: bool = False,
        capability: Capability = None,
    ) -> "Tool":
        """Make a tool of any function, plain or async. `parameters` is the JSON Schema of its keyword arguments."""
        if not (isinstance(name, str) and name and isinstance(description, str) and callable(fn)):
            raise FlowError(
                "Tool.from_schema takes a name, a description, a JSON Schema and a function, in that order."
            )
        signature = SchemaSignature(description, checked_schema(name, parameters), fills_in=True)
        options: dict[str, Any] = {"safe_to_repeat": safe_to_repeat, "approve": approve, "capability": capability}
        return Tool(giving_json(fn), name, signature, description=description, **options)

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> Work[T, CallTool[T] | A_co]:
        request = self.request(*args, **kwargs)
        return _once_approved(request) if self.approve else request

    def request(self, /, *args: P.args, **kwargs: P.kwargs) -> CallTool[T]:
        """The bare request. Before making it, do `request = yield from request.approval()`."""
        try:
            return self._request(*self.signature.to_json(args, kwargs))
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

    def check(self, arguments: object, stored: Arguments | None = None) -> dict[str, Any]:
        """The function's keyword arguments, or an `EffectError` of the kind `"invalid_arguments"`."""
        if not isinstance(arguments, Mapping):
            raise self._invalid("The arguments must be one JSON object, with each under its name.")
        try:
            return self.signature.from_json(arguments, stored)
        except CodecError as error:
            raise self._invalid(str(error)) from None

    def _request(self, arguments: Arguments, stored: Arguments | None = None) -> CallTool[T]:
        try:
            in_full = self.signature.in_full(arguments, stored)
        except CodecError:  # The toolbox will refuse these arguments.
            in_full = arguments
        safe = self.safe_to_repeat(in_full) if callable(self.safe_to_repeat) else self.safe_to_repeat
        returns, added = self.signature.returns, None if in_full == arguments else in_full
        kept: dict[str, Any] = {"all_stored": True} if stored is arguments else {"stored": stored}
        return CallTool(
            self.name, arguments, returns=returns, safe=safe, approve=self.approve, in_full=added, tool=self, **kept
        )

    def _invalid(self, fault: str) -> EffectError:
        return EffectError(f"{_for_models(self.name)} did not run. {fault}", kind="invalid_arguments")

    def __repr__(self) -> str:
        return f"Tool({self.name!r})"


def bind_call(call: ToolCall, tools: Iterable[Tool]) -> CallTool[Any]:
    """The bare request for a model's call to one of the `tools` that it was offered.

    Before making it, do `request = yield from request.approval()`: a toolbox refuses a call that skipped its approval.
    A bad call raises an `EffectError` (`"unknown_tool"` or `"invalid_arguments"`) whose message is for the model.
    """
    offered = {spec_of(offer).name: offer for offer in tools}
    if call.name not in offered:
        hint = did_you_mean(call.name[:80], offered)
        raise EffectError(f"There is no tool {call.name!r:.80}. {hint}", kind="unknown_tool")
    return attrs.evolve(offered[call.name].bind(call.arguments), call_id=call.id)


def arguments_to_judge(request: CallTool[Any]) -> Arguments:
    """What a gate or a person is shown of a call. Edition 1 left out the defaults."""
    if edition() < 2:
        return request._in_edition_1().arguments
    return request.arguments if request.in_full is None else request.in_full


def is_same_tool(one: Tool, other: Tool) -> bool:
    """A method's tool is bound anew each time that it is read."""
    return one.signature is other.signature and one.fn == other.fn


def stored_arguments(request: CallTool[Any]) -> Arguments | None:
    return request.arguments if request.all_stored else request.stored


def unapproved(found: Tool) -> EffectError:
    return EffectError(
        f"{found.name} did not run: it needs a person's approval. "
        "Call the tool itself, or make the request that `yield from request.approval()` returns.",
        kind="denied",
    )


def unfit_result(found: Tool, error: CodecError, *, in_doubt: bool) -> EffectError:
    message = f"{found.name} ran, but its result does not fit its return annotation: {error}"
    return EffectError(message, kind="invalid_result", in_doubt=in_doubt)


def _run_inside(request: CallTool[T]) -> Effect[T]:
    """Run a tool that is an effect, with the checks that a toolbox makes on any other."""
    found: Tool = request.tool
    if found.signature.injected:
        raise FlowError(
            f"Tool {found.name!r} yields, so no toolbox fills its parameter {min(found.signature.injected)!r}. "
            "Inject that into a plain tool, and call that one from here."
        )
    arguments = found.check(request.arguments, stored_arguments(request))
    if found.approve and not request.approved:
        raise unapproved(found)
    done = yield from trail()
    if done.depth > _DEEPEST:
        raise EffectError(f"{found.name} did not run: tools have called tools too many levels deep.", kind="too_deep")
    try:
        result = yield from found.fn(**arguments)
    except Exception as error:
        if isinstance(error, FlowcoreError) and not isinstance(error, EffectError):
            raise
        failed = error if isinstance(error, EffectError) else as_effect_error(error, unsafe=False)
        failed.in_doubt |= done.has_acted  # To call it again would repeat what it did before it failed.
        raise failed from failed.__cause__
    try:
        checked: T = admit(found.signature.returns, result)
    except CodecError as error:
        raise unfit_result(found, error, in_doubt=done.has_acted) from None
    return checked


def _once_approved(request: CallTool[T]) -> Effect[T]:
    approved = yield from request.approval()
    return (yield from approved)


def _for_models(name: str) -> str:
    """`name` in the letters and length that every provider accepts. A checksum stands for what had to go."""
    plain = re.sub(r"[^A-Za-z0-9_-]", "_", name.removesuffix("@1"))
    if not re.match(r"[A-Za-z_]", plain):
        plain = f"_{plain}"
    return plain if name.isascii() and len(plain) <= 64 else f"{plain[:55]}_{zlib.crc32(ascii(name).encode()):08x}"
