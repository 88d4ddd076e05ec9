"""Anthropic's Messages API."""

import re
from base64 import b64encode
from io import StringIO
from itertools import groupby
from typing import Any

import anthropic
import attrs
import httpx2

from flowcore.core import EffectError
from flowcore.effects.chat import Image, Message, ToolCall
from flowcore.handlers.models.content import (
    Part,
    arguments_of,
    given,
    in_order,
    media_type_of,
    one_try,
    parts_of,
    sdk_arguments,
    sendable,
)
from flowcore.handlers.models.endpoint import Endpoint
from flowcore.handlers.models.exchange import Ask
from flowcore.handlers.models.providers.failures import Refusal, broke_off, detail_of
from flowcore.handlers.models.providers.schemas import is_closed, tool_parameters
from flowcore.handlers.models.reply import PartialCall, PartialReply, checked, counted

CLIENTS = tuple(
    getattr(anthropic, f"{manner}Anthropic{cloud}")
    for manner in ("", "Async")
    for cloud in ("", "Bedrock", "BedrockMantle", "Vertex")
)
MAX_TOKENS = 8192  # The API has no default.
MAX_TOKENS_WHEN_THINKING = 32_000

# Models up to 4.5 take a number of tokens to think for. All later ones take an effort.
_TAKES_A_BUDGET = re.compile(r"claude-(3|(opus|sonnet|haiku)-4(-[015]|\.[015])?(?![-.]?\d(\D|$)))")
_BUDGETS = {"minimal": 1024, "low": 2048, "medium": 8192, "high": 16_384, "xhigh": 24_576, "max": 24_576}
_THOUGHTS = ("thinking", "redacted_thinking")
_FINISH_REASONS = {
    **dict.fromkeys(("end_turn", "stop_sequence", "tool_use"), "stop"),
    **dict.fromkeys(("max_tokens", "model_context_window_exceeded", "pause_turn", "compaction"), "length"),
    "refusal": "content_filter",
}
_STREAM_STATUSES = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "timeout_error": 504,
    "overloaded_error": 529,
}


def connect(url: str, key: str, http: httpx2.AsyncClient) -> Any:
    return anthropic.AsyncAnthropic(base_url=url, api_key=key, http_client=http, max_retries=0)


def identify(client: Any) -> tuple[str, list[Any]]:
    """The client's address, and its secrets."""
    secrets = ("api_key", "auth_token", "access_token", "aws_secret_key", "aws_session_token")
    return str(client.base_url), [getattr(client, name, None) for name in secrets]


def events(stream: Any) -> Any:
    return stream


def send(client: Any, endpoint: Endpoint, ask: Ask) -> Any:
    # The results of parallel tool calls must all be in one turn.
    said = [(message.role == "assistant", blocks) for message in ask.turns if (blocks := _blocks(message))]
    turns: list[dict[str, Any]] = [
        {"role": "assistant" if own else "user", "content": [block for _, blocks in run for block in blocks]}
        for own, run in groupby(said, lambda turn: turn[0])
    ]
    # A mark on the last block works on every cloud, which the field for the whole request does not.
    if turns and ask.worth_caching and "cache_control" not in endpoint.options:
        turns[-1]["content"][-1]["cache_control"] = {"type": "ephemeral"}
    body = given(
        model=endpoint.model,
        max_tokens=ask.max_tokens or (MAX_TOKENS if ask.effort in (None, "none") else MAX_TOKENS_WHEN_THINKING),
        system=ask.system,
        messages=sendable(turns),
        tools=[
            given(name=t.name, description=t.description, input_schema=tool_parameters(t.parameters)) for t in ask.tools
        ],
        tool_choice=_tool_choice(ask),
        temperature=ask.temperature,
    )
    body |= _thinking(ask, endpoint.model, body["max_tokens"])
    if ask.schema is not None and is_closed(ask.schema):  # Any other would be narrowed, and lose data.
        schema = anthropic.transform_schema(sendable(ask.schema))
        body.setdefault("output_config", {})["format"] = {"type": "json_schema", "schema": schema}
    return one_try(client).messages.create(**sdk_arguments(body, endpoint, "messages", "model", "max_tokens"))


def _tool_choice(ask: Ask) -> dict[str, str] | None:
    if ask.forced_tool:
        return {"type": "tool", "name": ask.forced_tool}
    return {"type": "any" if ask.tool_choice == "required" else ask.tool_choice} if ask.tool_choice else None


def _thinking(ask: Ask, model: str, max_tokens: int) -> dict[str, Any]:
    if ask.effort is None:
        return {}
    if ask.effort == "none":
        return {"thinking": {"type": "disabled"}}
    if not _TAKES_A_BUDGET.search(model):
        effort = "low" if ask.effort == "minimal" else ask.effort
        return {"thinking": {"type": "adaptive", "display": "summarized"}, "output_config": {"effort": effort}}
    # These models cannot think under a limit below the least budget, or when they are made to call a tool.
    least = _BUDGETS["minimal"]
    if max_tokens <= least or ask.forced_tool or ask.tool_choice == "required":
        return {}
    return {
        "thinking": {"type": "enabled", "budget_tokens": max(least, min(_BUDGETS[ask.effort], max_tokens * 3 // 4))}
    }


@attrs.define
class Reader:
    ask: Ask
    reply: PartialReply
    _calls: dict[int, PartialCall] = attrs.field(factory=dict)
    _thoughts: dict[int, dict[str, Any]] = attrs.field(factory=dict)
    _counts: dict[str, Any] = attrs.field(factory=dict)

    def __call__(self, event: Any) -> None:
        match event.type:
            case "message_start":
                self.reply.answered_by(event.message.model)
                self._read_usage(event.message.usage)
            case "content_block_start":
                self._begin(event.index, event.content_block)
            case "content_block_delta":
                self._extend(event.index, event.delta)
            case "message_delta":
                self._read_usage(event.usage)
                if event.delta.stop_reason:
                    self._finish(event.delta.stop_reason)
            case "message_stop" if not self.reply.finish_reason:
                self.reply.finish_reason, self.reply.unknown = "stop", self.reply.unknown or "events with no text"

    def _begin(self, index: int, block: Any) -> None:
        match block.type:
            case "text":
                self.reply.write(block.text)
            case "tool_use":
                self._calls[index] = self.reply.call(block.id, block.name, block.input or None)
            case "thinking":
                self._thoughts[index] = kept = {"type": "thinking", "thinking": StringIO(), "signature": StringIO()}
                self.reply.keep(kept)
                self.reply.begin_thought()
                self._think(index, block.thinking, block.signature)
            case "redacted_thinking":
                self.reply.keep({"type": block.type, "data": checked(block.data, str)})
            case kind:
                self.reply.unknown = f"a block of the type {kind!r:.60}"

    def _extend(self, index: int, delta: Any) -> None:
        match delta.type:
            case "text_delta":
                self.reply.write(delta.text)
            case "input_json_delta" if index in self._calls:
                self._calls[index].arguments.append(checked(delta.partial_json, str))
            case "thinking_delta":
                self._think(index, delta.thinking, None)
            case "signature_delta":
                self._think(index, None, delta.signature)
            case kind:
                self.reply.unknown = self.reply.unknown or f"a delta of the type {kind!r:.60}"

    def _think(self, index: int, text: object, signature: object) -> None:
        self.reply.think(text)
        self._thoughts[index]["thinking"].write(checked(text, str))
        self._thoughts[index]["signature"].write(checked(signature, str))

    def _finish(self, reason: str) -> None:
        if reason == "schema_enforcement_failed":
            problem = f"{self.reply.model} could not keep its reply to the schema. Try again."
            raise EffectError(problem, kind="invalid_reply", transient=True)
        if reason == "server_timeout":
            raise broke_off(reason)
        if reason not in _FINISH_REASONS:
            raise ValueError(f"the reply ended with {reason!r:.60}")
        if reason == "tool_use":
            self.reply.unknown = self.reply.unknown or "a promise of tool calls"
        self.reply.finish_reason = _FINISH_REASONS[reason]

    def _read_usage(self, usage: Any) -> None:
        """The counts are running totals, and `input_tokens` leaves out what the prompt cache read or wrote."""
        if usage:
            self._counts |= {name: count for name, count in usage.to_dict(warnings=False).items() if count}
            counts = self._counts
            rest = counted(
                counts.get("input_tokens"),
                counts.get("output_tokens"),
                cached=counts.get("cache_read_input_tokens"),
                cache_written=counts.get("cache_creation_input_tokens"),
                reasoning=counts.get("output_tokens_details", {}).get("thinking_tokens"),
            )
            self.reply.usage = rest + counted(rest.cached_tokens + rest.cache_write_tokens, 0)


def refusal(error: Exception) -> Refusal | None:
    if not isinstance(error, anthropic.APIStatusError):
        return None
    in_stream = error.status_code == 200
    status = _STREAM_STATUSES.get(error.type or "", 500) if in_stream else error.status_code
    return Refusal(status, detail_of(error.body), error.error_code or "", error.response.headers)


def _blocks(message: Message) -> list[dict[str, Any]]:
    if message.role == "tool":
        blocks = list(map(_block, parts_of(message)))
        return [given(type="tool_result", tool_use_id=_call_id(message.tool_call_id), content=blocks)]
    blocks = []
    for item in in_order(message):
        if isinstance(item, ToolCall):
            blocks.append({"type": "tool_use", "id": _call_id(item.id), "name": item.name, "input": arguments_of(item)})
        else:
            blocks.append(item if isinstance(item, dict) else _block(item))
    # A turn may not end in thought, as one that was cut off does.
    while blocks and blocks[-1].get("type") in _THOUGHTS:
        blocks.pop()
    return blocks


def _call_id(call_id: str) -> str:
    """An id that another provider made may hold characters that this one refuses."""
    return re.sub(r"[^\w-]", lambda found: f"_{ord(found[0]):x}", call_id, flags=re.ASCII)


def _block(part: Part) -> dict[str, Any]:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    source = {"type": "base64", "media_type": media_type_of(part), "data": b64encode(part.data).decode()}
    if isinstance(part, Image):
        return {"type": "image", "source": {"type": "url", "url": part.url} if part.url else source}
    return given(type="document", source=source, title=part.name)
