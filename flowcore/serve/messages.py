"""Messages: those that a client sends, and those of a conversation as a client may see them."""

import json
import re
from base64 import b64decode
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any, Literal, Self

import attrs
from starlette.exceptions import HTTPException

from flowcore.core.values import json_schema
from flowcore.effects import File, Image, Message, ToolCall
from flowcore.serve.speakers import parts_of
from flowcore.steps.conversation.doubts import CHANGED_ARGUMENTS

_DATA_URL = re.compile(r"data:([^;,]*)[^,]*?;base64,", re.IGNORECASE)
_MEDIA_TYPE = re.compile(r"[\w.+-]{1,100}/[\w.+-]{1,100}", re.ASCII)
_KEYS_OF_A_FAILURE = {"error", "in_doubt", CHANGED_ARGUMENTS}
_REFUSED = "A person refused this call"


def attachment(encoded: str, media_type: str, name: str = "") -> Image | File:
    """An image or a file, from its bytes in base64."""
    if not _MEDIA_TYPE.fullmatch(kind := media_type.partition(";")[0].strip().lower()):
        raise HTTPException(400, f"An attachment's media type must be like image/png, not {media_type[:100]!r}.")
    try:
        data = b64decode(encoded, validate=True)
    except ValueError:
        raise HTTPException(400, "An attachment's data is not base64.") from None
    return Image(data, kind) if kind.startswith("image/") else File(data, kind, name)


def linked(url: str, media_type: str = "", name: str = "") -> Image | File | str:
    """What a data URL holds. Any other stays text, since a handler or a model's server would fetch an image's URL."""
    found = _DATA_URL.match(url[:500])
    return attachment(url[found.end() :], found[1] or media_type, name) if found else url


def from_user(parts: Iterable[str | Image | File]) -> Message:
    kept = [part for part in parts if not isinstance(part, str) or part.strip()]
    if not kept:
        raise HTTPException(400, "The user's message is empty.")
    texts = [part for part in kept if isinstance(part, str)]
    return Message("user", "\n".join(texts) if len(texts) == len(kept) else kept)


def check_given(data: Any, schema: Callable[[], Any]) -> None:
    """Refuse what a chat's message cannot hold either, where an input or an answer has an `Image` or a `Message`."""

    def may_hold(cls: type) -> bool:
        properties = json_schema(cls)["properties"]
        return any(part.get("properties") == properties for part in parts_of(schema()))

    parts = list(parts_of(data))
    if any(part.get("url") and part.keys() <= {"data", "media_type", "url"} for part in parts) and may_hold(Image):
        raise HTTPException(400, "An image must have its data in base64, and no url, since that would be fetched.")
    if any(part.get("role") in ("system", "tool") for part in parts) and may_hold(Message):
        raise HTTPException(400, "A client cannot give a system message, or a tool's result.")


@attrs.frozen
class Said:
    """A message as a client sees it. The `outcome` is that of the call which a tool's message answers."""

    role: str
    text: str
    calls: tuple[ToolCall, ...] = ()
    call_id: str = ""
    outcome: Literal["done", "failed", "denied"] = "done"
    reasoning: str = attrs.field(default="", eq=False)
    id: str = attrs.field(default="", eq=False)

    @classmethod
    def of(cls, data: Mapping[str, Any]) -> Self:
        """From the JSON of a `Message`."""
        content = data["content"]
        text = content if isinstance(content, str) else "\n".join(part for part in content if isinstance(part, str))
        if data["role"] == "tool":
            outcome, text = _outcome(text)
            return cls("tool", text, call_id=data.get("tool_call_id", ""), outcome=outcome)
        calls = tuple(ToolCall(one["id"], one["name"], one.get("arguments", {})) for one in data.get("tool_calls", ()))
        return cls(data["role"], text, calls, reasoning=(data.get("reasoning") or {}).get("text", ""))


def visible(messages: Iterable[Mapping[str, Any]]) -> list[Said]:
    """A system message is a prompt, so it is left out."""
    return [Said.of(data) for data in messages if data["role"] != "system"]


def _outcome(text: str) -> tuple[Literal["done", "failed", "denied"], str]:
    """The model is told why a call failed. A client is not, since that is an exception's text, which may hold a key."""
    told = None
    if text.startswith('{"error"'):
        with suppress(ValueError, RecursionError):
            told = json.loads(text)
    if not (told and told.keys() <= _KEYS_OF_A_FAILURE and isinstance(told["error"], str)):
        return "done", text
    if told["error"].startswith(_REFUSED):
        return "denied", "The call was refused."
    return "failed", "The call failed, but may have taken effect." if told.get("in_doubt") else "The call failed."
