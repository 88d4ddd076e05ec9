"""What goes into a request, in the forms that every provider's format needs."""

import json
import mimetypes
import re
from base64 import b64encode
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias
from urllib.parse import urlsplit

from flowcore.effects.chat import File, Image, Message, ToolCall
from flowcore.handlers.models.endpoint import Endpoint
from flowcore.retrieval.documents.decoding import as_text as text_of

Part: TypeAlias = str | Image | File

_TEXT_TYPE = re.compile(r"text/|application/(json|xml|yaml)\b", re.IGNORECASE)
_DEFAULT_IMAGE_TYPE = Image().media_type
_IMAGE_MARKS = {"image/jpeg": rb"\xff\xd8\xff", "image/gif": rb"GIF8[79]a", "image/webp": rb"RIFF....WEBP"}
_NEWER_IMAGE_TYPES = {".webp": "image/webp", ".heic": "image/heic", ".heif": "image/heif"}


def arguments_of(call: ToolCall) -> Mapping[str, Any]:
    """A call's arguments for a provider that takes only an object."""
    return {"invalid_json": call.arguments} if isinstance(call.arguments, str) else call.arguments


def parts_of(message: Message) -> list[Part]:
    """A message's parts, without the blank text that some providers refuse."""
    parts = [message.content] if isinstance(message.content, str) else map(as_text, message.content)
    return [part for part in parts if not isinstance(part, str) or part.strip()]


def as_text(part: Part) -> Part:
    """A text file as text, which every model reads; any other part as it is."""
    if not (isinstance(part, File) and _TEXT_TYPE.match(part.media_type)):
        return part
    text = text_of(part.data).replace("\r\n", "\n")
    return f"{part.name}:\n{text}" if part.name else text


def arguments_text(call: ToolCall) -> str:
    return json.dumps(sendable(arguments_of(call)), ensure_ascii=False)


def media_type_of(part: Image | File) -> str | None:
    """An image that was given no type has the one that its bytes or its URL show. A URL may show none."""
    if isinstance(part, File) or part.media_type != _DEFAULT_IMAGE_TYPE:
        return part.media_type
    if part.url:
        path = part.url if part.url.startswith("data:") else urlsplit(part.url).path.lower()
        guess = _NEWER_IMAGE_TYPES.get(path[-5:]) or mimetypes.guess_type(path)[0] or ""
        return guess if guess.startswith("image/") else None
    return next((kind for kind, mark in _IMAGE_MARKS.items() if re.match(mark, part.data, re.DOTALL)), part.media_type)


def url_of(part: Image | File) -> str:
    """Where an attachment is, or else the attachment itself as a data URL."""
    return getattr(part, "url", "") or f"data:{media_type_of(part)};base64,{b64encode(part.data).decode()}"


def in_order(message: Message) -> Iterator[Part | ToolCall | dict[str, Any]]:
    """A message's parts and calls, with each item that `PartialReply.keep` kept back in the place that it had."""
    kept = _kept(message)
    if not (kept and isinstance(message.content, str)):
        yield from (item for _, _, item in kept)
        yield from (*parts_of(message), *message.tool_calls)
        return
    written = called = 0
    for characters, calls, item in (*kept, (len(message.content), len(message.tool_calls), None)):
        if (text := message.content[written:characters]).strip():
            yield text
        yield from message.tool_calls[called:calls]
        written, called = max(written, characters), max(called, calls)
        if item is not None:
            yield item


def _kept(message: Message) -> list[tuple[int, int, dict[str, Any]]]:
    """Signatures that were erased or altered count as none."""
    try:
        places = json.loads(message.reasoning.signatures) if message.reasoning else ()
        kept = [(int(characters), int(calls), dict(item)) for characters, calls, item in places]
        return sorted(kept, key=lambda place: place[1])
    except (ValueError, TypeError, RecursionError):
        return []


def sendable(value: Any) -> Any:
    """`value` as plain dicts and lists, with no lone surrogate, which UTF-8 cannot carry."""
    if isinstance(value, str):
        return value if value.isascii() else value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if isinstance(value, (list, tuple)):
        return list(map(sendable, value))
    if isinstance(value, (dict, Mapping)):
        return {sendable(key): sendable(item) for key, item in value.items()}
    return value


def given(**settings: Any) -> dict[str, Any]:
    """The settings that have a value."""
    return {name: value for name, value in settings.items() if value not in (None, "", [])}


def one_try(client: Any) -> Any:
    """OpenAI's or Anthropic's client, with no retries of its own."""
    return client.with_options(max_retries=0) if client.max_retries else client


def sdk_arguments(body: Mapping[str, Any], endpoint: Endpoint, conversation: str, *required: str) -> dict[str, Any]:
    """The arguments for OpenAI's or Anthropic's SDK to stream `body` with the user's options.

    The field that `conversation` names must be `sendable` already.

    All but the `required` fields go as `extra_body`, which takes those that the SDK does not know of too. So does the
    `conversation`, since the SDK would go through it by its type hints, which costs more than all the rest of a call.
    A client of the user's own gets a copy as an argument, where a tracer that wraps the client looks for it.
    """
    options = endpoint.options
    for_sdk = {name: options[name] for name in ("extra_headers", "extra_query", "timeout") if name in options}
    fields = {name: value for name, value in options.items() if name not in (*for_sdk, "extra_body", "stream")}
    own = {name: part if name == conversation else sendable(part) for name, part in body.items()}
    whole = merged(merged(own, sendable(fields)), sendable(options.get("extra_body") or {}))
    named = {name: whole.pop(name, None) for name in required}
    named[conversation] = [] if endpoint.client is None else sendable(whole.pop(conversation, None))
    return {**named, "stream": True, "extra_body": whole, **for_sdk}


def merged(body: Mapping[str, Any], options: Mapping[str, Any]) -> dict[str, Any]:
    """`body` with the user's options over it. Objects merge, lists add up, and None takes a field out."""
    result = dict(body)
    for name, option in options.items():
        own = result.pop(name, None)
        if isinstance(own, Mapping) and isinstance(option, Mapping):
            result[name] = merged(own, option)
        elif isinstance(own, list) and isinstance(option, list | tuple):
            result[name] = [*own, *(item for item in option if item not in own)]
        elif option is not None:
            result[name] = option
    return result
