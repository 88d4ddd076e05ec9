"""One exchange with a model, in no provider's terms: what is asked, and the reply as it arrives."""

import json
import re
import threading
import uuid
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Protocol

import anyio.to_thread
import attrs

from flowcore.core import EffectError, Usage
from flowcore.effects.chat import File, Image, Message, Reply, ToolCall, ToolSpec
from flowcore.retrieval.documents.charsets import as_text as text_of

_TEXT_TYPE = re.compile(r"text/|application/(json|xml|yaml)\b", re.IGNORECASE)


@attrs.frozen
class Ask:
    """`schema` is the JSON Schema to hold the reply's text to, as far as the provider can."""

    messages: tuple[Message, ...]
    tools: tuple[ToolSpec, ...] = ()
    schema: Mapping[str, Any] | None = None
    temperature: float | None = None
    max_tokens: int | None = None

    @property
    def system(self) -> str:
        return "\n\n".join(message.text for message in self.messages if message.role == "system")

    @property
    def turns(self) -> list[Message]:
        return [message for message in self.messages if message.role != "system"]


@attrs.define
class DraftCall:
    """A tool call as it arrives. `arguments` holds pieces of JSON text; `index` is its place in the stream."""

    id: str = ""
    name: str = ""
    arguments: list[str] = attrs.field(factory=list)
    index: int | None = None


@attrs.define
class PartialReply:
    """A reply as it arrives. `finish_reason` is empty until the model has said that it is done."""

    model: str
    on_text: Callable[[str], None] | None = None
    pieces: list[str] = attrs.field(factory=list)
    calls: list[DraftCall] = attrs.field(factory=list)
    usage: Usage = attrs.field(factory=Usage)
    finish_reason: str = ""
    declined: bool = False

    @property
    def text(self) -> str:
        return "".join(self.pieces)

    def write(self, text: str | None) -> None:
        if text:
            if self.on_text:
                self.on_text(text)
            self.pieces.append(text)

    def reply(self, ask: Ask) -> Reply:
        """The finished reply. Each tool call has an id that nothing else in the conversation has."""
        taken = {"", *(call.id for message in ask.messages for call in message.tool_calls)}
        calls = []
        for call in self.calls:
            call_id = f"call_{uuid.uuid4().hex[:24]}" if call.id in taken else call.id
            taken.add(call_id)
            calls.append(ToolCall(call_id, call.name, _arguments("".join(call.arguments))))
        finish_reason = "tool_calls" if calls and self.finish_reason == "stop" else self.finish_reason
        return Reply(self.text, tuple(calls), self.usage, "content_filter" if self.declined else finish_reason)


class Model(Protocol):
    """A remote or a local model. `model` is its name, until the reply gives a more exact one."""

    @property
    def model(self) -> str: ...

    async def answer(self, ask: Ask, draft: PartialReply) -> None:
        """Make one try, writing to `draft`. Whatever goes wrong is an `EffectError`."""


def _arguments(text: str) -> Mapping[str, Any] | str:
    try:
        parsed = json.loads(text.strip() or "{}")
    except (ValueError, RecursionError):
        return text
    return parsed if isinstance(parsed, dict) else text


def arguments_of(call: ToolCall) -> Mapping[str, Any]:
    """A call's arguments for a provider that takes only an object."""
    return {"invalid_json": call.arguments} if isinstance(call.arguments, str) else call.arguments


def parts_of(message: Message) -> list[str | Image | File]:
    """A message's parts, without the blank text that some providers refuse."""
    parts = [message.content] if isinstance(message.content, str) else map(as_text, message.content)
    return [part for part in parts if not isinstance(part, str) or part.strip()]


def as_text(part: str | Image | File) -> str | Image | File:
    """A text file as text, which every model reads; any other part as it is."""
    if not (isinstance(part, File) and _TEXT_TYPE.match(part.media_type)):
        return part
    text = text_of(part.data).replace("\r\n", "\n")
    return f"{part.name}:\n{text}" if part.name else text


def sendable(value: Any) -> Any:
    """`value` as plain dicts and lists, with no lone surrogate, which UTF-8 cannot carry."""
    if isinstance(value, str):
        return value if value.isascii() else value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if isinstance(value, Mapping):
        return {sendable(key): sendable(item) for key, item in value.items()}
    return list(map(sendable, value)) if isinstance(value, list | tuple) else value


def given(**settings: Any) -> dict[str, Any]:
    """The settings that have a value."""
    return {name: value for name, value in settings.items() if value not in (None, "", [])}


def revised(error: EffectError, **changes: Any) -> EffectError:
    """A copy of `error` with some fields changed."""
    kept = ("message", "kind", "transient", "retry_after", "usage", "partial")
    fields: dict[str, Any] = {name: getattr(error, name) for name in kept}
    fields["in_doubt"] = error.in_doubt if error.doubt_stated else None
    return EffectError(**fields | changes)


async def drain_on_thread(start: Callable[[], Iterable[Any]], take: Callable[[Any], None]) -> None:
    """Pass each item of a blocking stream to `take`. Cancelling returns at once; the stream ends at its next item."""
    abandoned = threading.Event()

    def drain() -> None:
        stream = start()
        try:
            for item in stream:
                if abandoned.is_set():
                    return
                take(item)
        finally:
            if close := getattr(stream, "close", None):
                close()

    try:
        # A limiter of its own: long streams must not use up the few threads that the whole loop shares.
        await anyio.to_thread.run_sync(drain, abandon_on_cancel=True, limiter=anyio.CapacityLimiter(1))
    finally:
        abandoned.set()
