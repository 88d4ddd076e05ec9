"""OpenAI's Chat Completions, which Ollama, llama.cpp, vLLM and many hosts also speak, each in its own dialect."""

import json
import re
from collections.abc import Mapping
from functools import partial
from io import StringIO
from typing import Any

import attrs
import httpx2

from flowcore.core.values import noted
from flowcore.effects.chat import Image, Message, ToolCall
from flowcore.handlers.models.content import (
    Part,
    arguments_text,
    as_text,
    given,
    in_order,
    one_try,
    sdk_arguments,
    sendable,
    url_of,
)
from flowcore.handlers.models.endpoint import Endpoint
from flowcore.handlers.models.exchange import Ask
from flowcore.handlers.models.providers.failures import broke_off
from flowcore.handlers.models.providers.openai import data_of, refused_in_stream
from flowcore.handlers.models.providers.schemas import named_format, tool_parameters
from flowcore.handlers.models.reply import PartialCall, PartialReply, checked, counted

# Strict servers refuse an empty turn, and strict templates refuse two turns of the user's in a row.
NO_REPLY = "(no reply)"

_REASONING_MODEL = re.compile(r"o\d|gpt-([5-9]|\d\d(?!-turbo))")
_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}
_FINISH_REASONS = {
    **dict.fromkeys(("stop", "stop_sequence", "end_turn", "end", "eos", "eos_token", "complete", "completed"), "stop"),
    **dict.fromkeys(("tool_calls", "tool_call", "tool_use", "function_call"), "stop"),
    **dict.fromkeys(("length", "model_length", "max_tokens", "model_context_window_exceeded"), "length"),
    **dict.fromkeys(("content_filter", "refusal", "safety", "sensitive", "recitation"), "content_filter"),
}
_DELTA_FIELDS = re.compile(r"role|name|channel|content|refusal|reasoning.*|tool_calls|function_call|extra_content")
_GAVE_UP = re.compile("error|abort|cancel|insufficient|timeout")


def send(client: Any, endpoint: Endpoint, ask: Ask) -> Any:
    # OpenAI has replaced max_tokens, and its reasoning models refuse it. Other servers may know nothing else.
    newer = bool(endpoint.at_openai or _REASONING_MODEL.match(endpoint.model))
    limit = "max_completion_tokens" if newer != ("other_limit_name" in ask.workarounds) else "max_tokens"
    tools = [given(name=t.name, description=t.description, parameters=tool_parameters(t.parameters)) for t in ask.tools]
    body = given(
        model=endpoint.model,
        messages=_messages(ask),
        tools=[{"type": "function", "function": tool} for tool in tools],
        tool_choice={"type": "function", "function": {"name": ask.forced_tool}} if ask.forced_tool else ask.tool_choice,
        response_format=ask.schema and {"type": "json_schema", "json_schema": named_format(ask.schema)},
        temperature=ask.temperature,
        reasoning_effort=ask.effort,
        stream_options=None if "no_stream_options" in ask.workarounds else {"include_usage": True},
        **{limit: ask.max_tokens},
    )
    if ask.worth_caching and endpoint.model.startswith("anthropic/"):  # Claude needs it asked for at a gateway too.
        body["cache_control"] = {"type": "ephemeral"}
    return one_try(client).chat.completions.create(**sdk_arguments(body, endpoint, "messages", "model"))


def _messages(ask: Ask) -> list[dict[str, Any]]:
    """Only a user's turn may hold attachments, so those of tool results follow the last result in one."""
    written: list[dict[str, Any]] = []
    held: list[dict[str, Any]] = []
    for message, following in zip(ask.messages, (*ask.messages[1:], None), strict=True):
        turn, attached = noted(message, (_turn, ask.workarounds), partial(_turn, message, ask.workarounds))
        held += attached
        written.append(turn)
        if held and not (following and following.role == "tool"):
            written.append({"role": "user", "content": held})
            held = []
    return written


def _turn(message: Message, workarounds: frozenset[str]) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """A message as it is sent, and the attachments that it may not hold itself."""
    turn = {"role": message.role, "content": message.text} | given(tool_call_id=message.tool_call_id)
    attached: list[dict[str, Any]] = []
    if message.role == "assistant":
        turn |= _own_turn(message, workarounds)
    if not isinstance(message.content, str):
        if message.role == "user":
            turn["content"] = list(map(_part, message.content))
        elif attached := [_part(part) for part in message.content if not isinstance(part, str)]:
            turn["content"] = turn["content"] or "(attached below)"
    return sendable(turn), sendable(attached)


def _own_turn(message: Message, workarounds: frozenset[str]) -> dict[str, Any]:
    """Reasoning goes back in the field in which it came."""
    turn: dict[str, Any] = {} if message.text.strip() or message.tool_calls else {"content": NO_REPLY}
    thoughts = message.reasoning.text if message.reasoning else ""
    calls: list[dict[str, Any]] = []
    signed: dict[str, Any] = {}
    for item in in_order(message):
        match item:
            case ToolCall():
                function = {"name": item.name, "arguments": arguments_text(item)}
                calls.append({"id": item.id, "type": "function", "function": function, **signed})
                signed = {}
            case {"of_next_call": dict(fields)}:
                signed = fields
            case {"of_message": dict(fields)}:
                turn |= fields
            case {"detail": detail}:
                turn.setdefault("reasoning_details", []).append(detail)
            case {"field": "content"}:
                thinking = {"type": "thinking", "thinking": [_part(thoughts)]}
                turn["content"] = [thinking, _part(message.text)] if message.text else [thinking]
            case {"field": str(field)}:
                turn[field] = thoughts
    if calls and "blank_reasoning" in workarounds:
        turn.setdefault("reasoning_content", "")
    if calls and "placeholder_signature" in workarounds:
        calls[0].setdefault("extra_content", _UNSIGNED)
    return turn | given(tool_calls=calls)


def _part(part: Part) -> dict[str, Any]:
    part = as_text(part)
    if isinstance(part, str):
        return {"type": "text", "text": part}
    if isinstance(part, Image):
        return {"type": "image_url", "image_url": {"url": url_of(part)}}
    return {"type": "file", "file": {"filename": part.name or "document.pdf", "file_data": url_of(part)}}


@attrs.define
class Reader:
    ask: Ask
    reply: PartialReply
    _field: str = ""
    _detail: dict[str, Any] = attrs.field(factory=dict)

    def __call__(self, event: httpx2.ServerSentEvent) -> None:
        reply = self.reply
        if (chunk := data_of(event)) is None:
            # Some servers give no finish reason. A stream that they close is whole, if it said anything.
            if not reply.finish_reason:
                reply.finish_reason, reply.unknown = "stop", reply.unknown or "events with no text"
            return
        reply.answered_by(chunk.get("model"))
        if usage := chunk.get("usage") or checked(chunk.get("x_groq"), dict).get("usage"):
            self._read_usage(checked(usage, dict))
        if error := chunk.get("error") or (chunk if "error" in (event.event, chunk.get("object")) else None):
            raise refused_in_stream(error)
        if chunk and not chunk.keys() & {"choices", "usage"}:
            reply.unknown = "events in another format"
        for choice in checked(chunk.get("choices"), list):
            if not checked(choice, dict).get("index"):
                self._read_choice(choice)

    def _read_usage(self, usage: Mapping[str, Any]) -> None:
        read, written = (checked(usage.get(f"{side}_tokens_details"), dict) for side in ("prompt", "completion"))
        counts = counted(
            usage.get("prompt_tokens"),
            usage.get("completion_tokens"),
            cached=read.get("cached_tokens") or usage.get("prompt_cache_hit_tokens") or usage.get("cached_tokens"),
            cache_written=read.get("cache_write_tokens"),
            reasoning=written.get("reasoning_tokens"),
        )
        # Gemini and xAI count reasoning only in the total.
        hidden = max(0, counted(usage.get("total_tokens"), 0).total_tokens - counts.total_tokens)
        if hidden and counts.input_tokens:
            counts = attrs.evolve(counts, output_tokens=counts.output_tokens + hidden, reasoning_tokens=hidden)
        self.reply.usage = counts

    def _read_choice(self, choice: Mapping[str, Any]) -> None:
        reply, delta = self.reply, checked(choice.get("delta"), dict)
        # Some servers send a whole message in place of deltas, and others repeat in it what the deltas have said.
        if not any(value for key, value in delta.items() if key != "role") and reply.is_empty:
            delta = checked(choice.get("message"), dict) or delta
        if choice.get("error"):
            raise refused_in_stream(choice["error"])
        self._read_reasoning(delta)
        self._read_content(delta.get("content"))
        reply.write(delta.get("refusal"))
        reply.declined |= bool(delta.get("refusal"))
        for piece in checked(delta.get("tool_calls"), list):
            self._read_call(checked(piece, dict))
        if delta.get("function_call"):
            self._read_call({"function": delta["function_call"]})
        unread = [value for key, value in delta.items() if not _DELTA_FIELDS.fullmatch(key)]
        if not choice.keys() & {"delta", "message"}:
            unread = [value for key, value in choice.items() if not key.endswith(("reason", "results", "offsets"))]
        if choice.get("text") or any(value and isinstance(value, str | list | dict) for value in unread):
            reply.unknown = "content that is not chat text"
        if reason := checked(choice.get("finish_reason"), str).lower():
            if reason not in _FINISH_REASONS:
                raise broke_off(reason) if _GAVE_UP.search(reason) else ValueError(f"the reply ended with {reason!r}")
            if reason.startswith(("tool", "function")):
                reply.unknown = reply.unknown or "a promise of tool calls"
            if reply.finish_reason in ("", "stop"):  # A later chunk does not make a cut reply whole.
                reply.finish_reason = _FINISH_REASONS[reason]

    def _read_content(self, content: object) -> None:
        if not isinstance(content, list):
            return self.reply.write(content)
        for part in content:
            match part:
                case str(text) | {"type": "text", "text": text}:
                    self.reply.write(text)
                case {"type": "thinking", "thinking": list(pieces)}:
                    self._think("content", "".join(checked(checked(p, dict).get("text"), str) for p in pieces))
                case {"type": "thinking", "thinking": text}:
                    self._think("content", text)
                case {"type": "reference"}:
                    pass
                case _:
                    raise ValueError(f"the reply held the part {part!r:.80}")

    def _read_reasoning(self, delta: Mapping[str, Any]) -> None:
        """OpenRouter sends the text twice, and wants back the form that has the signatures."""
        field = next((name for name in ("reasoning_content", "reasoning") if delta.get(name)), None)
        details = [checked(detail, dict) for detail in checked(delta.get("reasoning_details"), list)]
        for detail in details:
            self._read_detail(detail)
            if not field:
                self.reply.think(detail.get("text") or detail.get("summary"))
        if field and (details or self._detail):
            self.reply.think(delta[field])
        elif field:
            self._think(field, delta[field])
        if delta.get("extra_content"):
            self.reply.keep({"of_message": {"extra_content": delta["extra_content"]}})

    def _think(self, field: str, text: object) -> None:
        if not self._field:
            self._field = field
            self.reply.keep({"field": field})
        self.reply.think(text)

    def _read_detail(self, piece: Mapping[str, Any]) -> None:
        """The pieces of one block are joined, since its signature is for the whole."""
        same = all(piece.get(key) == self._detail.get(key) for key in ("type", "index"))
        if not (self._detail and same) or "data" in piece or (self._detail.get("signature") and piece.get("text")):
            self._detail = {}
            self.reply.keep({"detail": self._detail})
        for key, value in piece.items():
            if key in ("text", "summary"):
                self._detail.setdefault(key, StringIO()).write(checked(value, str))
            elif value not in (None, ""):
                self._detail[key] = value

    def _read_call(self, piece: Mapping[str, Any]) -> None:
        function, calls = checked(piece.get("function"), dict), self.reply.calls
        id, name, index = checked(piece.get("id"), str), checked(function.get("name"), str), piece.get("index")
        here = [call for call in reversed(calls) if call.index == index]
        call = next((call for call in here if id and call.id == id), here[0] if here else None)
        if call is None or (name and call.name and self._begins_another(call, id, name)):
            call = self.reply.call(id, name, index=index)
        elif name and name != call.name:
            is_whole = name.startswith(call.name) and not self._is_offered(call.name + name)
            call.name = name if is_whole else call.name + name
        call.id = call.id or id
        if (arguments := function.get("arguments")) is not None:
            call.arguments.append(arguments if isinstance(arguments, str) else json.dumps(arguments))
        if piece.get("extra_content"):
            place = next(at for at, known in enumerate(calls) if known is call)
            self.reply.keep({"of_next_call": {"extra_content": piece["extra_content"]}}, after=(0, place))

    def _begins_another(self, call: PartialCall, id: str, name: str) -> bool:
        """Some servers number every call 0, or not at all. Others repeat a name, or send it in two pieces."""
        if id and call.id:
            return id != call.id
        if not any(call.arguments):
            return name != call.name and self._is_offered(call.name) and self._is_offered(name)
        try:
            json.loads("".join(call.arguments))
        except ValueError:
            return False
        return True

    def _is_offered(self, name: str) -> bool:
        return any(tool.name == name for tool in self.ask.tools)
