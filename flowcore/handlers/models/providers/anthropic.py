"""Anthropic's Messages API."""

import re
from base64 import b64encode
from itertools import groupby
from typing import Any

import anthropic
import httpx2

from flowcore.core import Usage
from flowcore.effects.chat import File, Image, Message
from flowcore.handlers.models.endpoint import Endpoint
from flowcore.handlers.models.exchange import Ask, DraftCall, PartialReply, arguments_of, given, parts_of, sendable
from flowcore.handlers.models.providers.failures import Refusal, detail_of
from flowcore.handlers.models.providers.schemas import is_closed

CLIENTS = (
    *(anthropic.Anthropic, anthropic.AnthropicBedrock, anthropic.AnthropicVertex),
    *(anthropic.AsyncAnthropic, anthropic.AsyncAnthropicBedrock, anthropic.AsyncAnthropicVertex),
)
MAX_TOKENS = 8192  # the API has no default

_FINISH_REASONS = {"max_tokens": "length", "model_context_window_exceeded": "length", "refusal": "content_filter"}
_STREAM_STATUSES = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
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


def send(client: Any, endpoint: Endpoint, ask: Ask) -> Any:
    # The results of parallel tool calls must all be in one turn.
    sides = groupby(ask.turns, lambda message: "assistant" if message.role == "assistant" else "user")
    turns = [{"role": role, "content": [block for m in messages for block in _blocks(m)]} for role, messages in sides]
    body = given(
        model=endpoint.model,
        max_tokens=ask.max_tokens or MAX_TOKENS,
        system=ask.system,
        messages=[turn for turn in turns if turn["content"]],
        tools=[given(name=tool.name, description=tool.description, input_schema=tool.parameters) for tool in ask.tools],
        extra_body=given(temperature=ask.temperature),  # the SDK has dropped the parameter; older models take it
    )
    if ask.schema is not None and is_closed(ask.schema):  # any other would be narrowed, and lose data
        schema = anthropic.transform_schema(sendable(ask.schema))
        body["output_config"] = {"format": {"type": "json_schema", "schema": schema}}
    client = client.with_options(max_retries=0) if client.max_retries else client
    return client.messages.create(**sendable(body), stream=True)


def read(event: Any, draft: PartialReply) -> None:
    match event.type:
        case "message_start":
            draft.model = event.message.model or draft.model
            _read_usage(event.message.usage, draft)
        case "content_block_start" if event.content_block.type == "tool_use":
            draft.calls.append(DraftCall(event.content_block.id or "", event.content_block.name, index=event.index))
        case "content_block_delta" if event.delta.type == "text_delta":
            draft.write(event.delta.text)
        case "content_block_delta" if event.delta.type == "input_json_delta":
            for call in draft.calls:
                if call.index == event.index:
                    call.arguments.append(event.delta.partial_json)
        case "message_delta":
            _read_usage(event.usage, draft)
            if event.delta.stop_reason:
                draft.finish_reason = _FINISH_REASONS.get(event.delta.stop_reason, "stop")


def refusal(error: Exception) -> Refusal | None:
    if not isinstance(error, anthropic.APIStatusError):
        return None
    in_stream = error.status_code == 200
    status = _STREAM_STATUSES.get(error.type or "", 500) if in_stream else error.status_code
    return Refusal(status, detail_of(error.body), error.error_code or "", error.response.headers)


def _read_usage(usage: Any, draft: PartialReply) -> None:
    """The counts are running totals, and `input_tokens` leaves out what the prompt cache read or wrote."""
    if usage:
        read = sum(
            n or 0 for n in (usage.input_tokens, usage.cache_read_input_tokens, usage.cache_creation_input_tokens)
        )
        draft.usage = Usage(max(read, draft.usage.input_tokens), usage.output_tokens or 0)


def _blocks(message: Message) -> list[dict[str, Any]]:
    blocks = list(map(_block, parts_of(message)))
    if message.role == "tool":
        return [given(type="tool_result", tool_use_id=_call_id(message.tool_call_id), content=blocks)]
    return blocks + [
        {"type": "tool_use", "id": _call_id(call.id), "name": call.name, "input": arguments_of(call)}
        for call in message.tool_calls
    ]


def _call_id(call_id: str) -> str:
    """An id that another provider made may hold characters that this one refuses."""
    return re.sub(r"[^\w-]", lambda found: f"_{ord(found[0]):x}", call_id, flags=re.ASCII)


def _block(part: str | Image | File) -> dict[str, Any]:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    source = {"type": "base64", "media_type": part.media_type, "data": b64encode(part.data).decode()}
    if isinstance(part, Image):
        return {"type": "image", "source": {"type": "url", "url": part.url} if part.url else source}
    return given(type="document", source=source, title=part.name)
