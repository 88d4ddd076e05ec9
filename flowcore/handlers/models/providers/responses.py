"""OpenAI's Responses API, with nothing stored at the provider: each request holds the whole conversation."""

from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import httpx2

from flowcore.effects.chat import Image, Message, ToolCall
from flowcore.handlers.models.content import (
    Part,
    arguments_text,
    given,
    in_order,
    one_try,
    parts_of,
    sdk_arguments,
    sendable,
    url_of,
)
from flowcore.handlers.models.endpoint import Endpoint
from flowcore.handlers.models.exchange import Ask
from flowcore.handlers.models.providers.failures import broke_off
from flowcore.handlers.models.providers.openai import data_of, refused_in_stream
from flowcore.handlers.models.providers.schemas import named_format, tool_parameters
from flowcore.handlers.models.reply import PartialReply, checked, counted

_ENDINGS = ("response.completed", "response.incomplete", "response.failed", "response.done")
_CUT_SHORT = {"max_output_tokens": "length", "max_tokens": "length", "content_filter": "content_filter"}


def send(client: Any, endpoint: Endpoint, ask: Ask) -> Any:
    # Strict mode is the default here, and it would make every optional parameter required.
    tools = [
        given(type="function", name=t.name, description=t.description, parameters=tool_parameters(t.parameters))
        | {"strict": False}
        for t in ask.tools
    ]
    summary = None if ask.effort == "none" or "no_summary" in ask.workarounds else "auto"
    body = given(
        model=endpoint.model,
        input=sendable([item for message in ask.messages for item in _items(message)]),
        tools=tools,
        tool_choice={"type": "function", "name": ask.forced_tool} if ask.forced_tool else ask.tool_choice,
        text=ask.schema and {"format": {"type": "json_schema", **named_format(ask.schema)}},
        temperature=ask.temperature,
        max_output_tokens=ask.max_tokens,
        reasoning=ask.effort and given(effort=ask.effort, summary=summary),
        include=None if "no_encrypted_reasoning" in ask.workarounds else ["reasoning.encrypted_content"],
        store=False,
    )
    return one_try(client).responses.create(**sdk_arguments(body, endpoint, "input", "model"))


def _items(message: Message) -> list[dict[str, Any]]:
    parts = parts_of(message)
    plain = all(isinstance(part, str) for part in parts)
    content = "\n".join(map(str, parts)) if plain else list(map(_part, parts))
    if message.role == "tool":
        return [{"type": "function_call_output", "call_id": message.tool_call_id, "output": content}]
    if message.role != "assistant":
        return [{"role": message.role, "content": content}]
    items: list[dict[str, Any]] = []
    phase: dict[str, Any] = {}
    for item in in_order(message):
        match item:
            case str():
                said = [{"type": "output_text", "text": item, "annotations": []}]
                items.append({"type": "message", "role": "assistant", "content": said, **phase})
            case ToolCall():
                call = {"call_id": item.id, "name": item.name, "arguments": arguments_text(item)}
                items.append({"type": "function_call", **call})
            case dict() if item.get("type") == "reasoning":
                items.append(item)
            case {"phase": name}:
                phase = {"phase": name}
    while items and items[-1]["type"] == "reasoning":  # Reasoning that led to nothing is refused.
        items.pop()
    attached = [_part(part) for part in parts if not isinstance(part, str)]
    return [{"role": "user", "content": attached}, *items] if attached else items


def _part(part: Part) -> dict[str, Any]:
    if isinstance(part, str):
        return {"type": "input_text", "text": part}
    if isinstance(part, Image):
        return {"type": "input_image", "image_url": url_of(part), "detail": "auto"}
    return {"type": "input_file", "filename": part.name or "document.pdf", "file_data": url_of(part)}


def _waits_for_us(item: Mapping[str, Any], items: Sequence[Mapping[str, Any]]) -> bool:
    """A tool that the server runs has no `call_id`, or has its output beside it under the same one."""
    if item.get("call_id"):
        return sum(other.get("call_id") == item["call_id"] for other in items) == 1
    return item.get("type") == "mcp_approval_request"


@attrs.define
class Reader:
    """Text and reasoning stream from the deltas. All else is read from the finished items, when the reply ends."""

    ask: Ask
    reply: PartialReply
    _done: list[Any] = attrs.field(factory=list)

    def __call__(self, sent: httpx2.ServerSentEvent) -> None:
        reply, event = self.reply, data_of(sent) or {}
        response = checked(event.get("response"), dict)
        reply.answered_by(response.get("model"))
        if response.get("usage"):
            self._read_usage(checked(response["usage"], dict))
        if error := event.get("error") or response.get("error") or (event.get("type") == "error" and event):
            raise refused_in_stream(error)
        match checked(event.get("type"), str) or sent.event:
            case "response.output_text.delta" | "response.refusal.delta":
                reply.write(event["delta"])
            case "response.reasoning_summary_text.delta" | "response.reasoning_text.delta":
                reply.think(event["delta"])
            case "response.reasoning_summary_part.added":
                reply.begin_thought()
            case "response.output_item.done":
                self._done.append(event["item"])
            case kind if kind in _ENDINGS and not reply.finish_reason:
                output = checked(response.get("output"), list)
                self._read_items([checked(item, dict) for item in max(self._done, output, key=len)])
                self._finish(response.get("status") or kind.removeprefix("response."), response)
            case kind if event and not kind.startswith(("response.", "ping", "keepalive")):
                reply.unknown = "events in another format"

    def _read_usage(self, usage: Mapping[str, Any]) -> None:
        read, written = (checked(usage.get(f"{side}_tokens_details"), dict) for side in ("input", "output"))
        self.reply.usage = counted(
            usage.get("input_tokens"),
            usage.get("output_tokens"),
            cached=read.get("cached_tokens"),
            cache_written=read.get("cache_write_tokens"),
            reasoning=written.get("reasoning_tokens"),
        )

    def _read_items(self, items: Sequence[Mapping[str, Any]]) -> None:
        reply, text = self.reply, ""
        thoughts: list[str] = []
        for item in items:
            place = (len(text), len(reply.calls))
            match item.get("type"):
                case "message":
                    if item.get("phase"):  # Without it, the model may take its own preamble for an answer.
                        reply.keep({"phase": item["phase"]}, after=place)
                    text += "".join(map(self._text_of, checked(item.get("content"), list)))
                case "function_call":
                    reply.call(item.get("call_id"), item.get("name"), item.get("arguments"))
                case "reasoning":
                    shown = checked(item.get("summary") or item.get("content"), list)
                    thoughts += (checked(checked(part, dict).get("text"), str) for part in shown)
                    # An id alone is no use, since nothing is stored under it.
                    if item.get("encrypted_content") or item.get("content"):
                        kept = {key: value for key, value in item.items() if key != "status" and value is not None}
                        reply.keep({"summary": [], **kept}, after=place)
                case kind if _waits_for_us(item, items):
                    raise ValueError(f"the reply waits for an answer to an item of the type {kind!r:.60}")
                case kind:
                    reply.unknown = f"an item of the type {kind!r:.60}"
        # Some servers send part of the reply, or all of it, only in the items.
        if text.startswith(reply.text):
            reply.write(text.removeprefix(reply.text))
        if not reply.thoughts:
            reply.think("\n\n".join(thoughts))

    def _text_of(self, part: object) -> str:
        match part:
            case {"type": "output_text" | "text", "text": text}:
                return checked(text, str)
            case {"type": "refusal", "refusal": text}:
                self.reply.declined = True
                return checked(text, str)
        raise ValueError(f"the reply held the part {part!r:.80}")

    def _finish(self, status: object, response: Mapping[str, Any]) -> None:
        reason = checked(response.get("incomplete_details"), dict).get("reason")
        if status == "completed":
            # llama.cpp says so of a reply that it cut off, too.
            self.reply.finish_reason = "length" if self.reply.usage.output_tokens == self.ask.max_tokens else "stop"
            if "output" not in response:
                self.reply.unknown = self.reply.unknown or "an ending with no output"
        elif status == "incomplete" and reason in _CUT_SHORT:
            self.reply.finish_reason = _CUT_SHORT[reason]
        elif status in ("incomplete", "failed", "cancelled"):
            raise broke_off(str(reason or status))
        else:
            raise ValueError(f"the reply ended with {status!r:.60}")
