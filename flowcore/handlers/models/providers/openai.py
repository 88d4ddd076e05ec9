"""OpenAI's chat completions and embeddings, which Ollama, llama.cpp, vLLM and many others also speak."""

import json
import re
from base64 import b64encode
from collections.abc import Sequence
from typing import Any

import httpx2
import openai

from flowcore.core import Usage
from flowcore.effects.chat import File, Image, Message, ToolCall
from flowcore.handlers.models.endpoint import PROVIDERS, Endpoint
from flowcore.handlers.models.exchange import Ask, DraftCall, PartialReply, arguments_of, as_text, given, sendable
from flowcore.handlers.models.providers.failures import Refusal, detail_of
from flowcore.handlers.models.providers.schemas import is_strict

CLIENTS = (openai.OpenAI, openai.AsyncOpenAI)

_REASONING_MODEL = re.compile(r"o\d|gpt-([5-9]|\d\d(?!-turbo))")
_STREAM_STATUSES = {"rate_limit_exceeded": 429, "invalid_request_error": 400}


def connect(url: str, key: str, http: httpx2.Client | httpx2.AsyncClient) -> Any:
    if isinstance(http, httpx2.Client):
        return openai.OpenAI(base_url=url, api_key=key, http_client=http, max_retries=0)
    return openai.AsyncOpenAI(base_url=url, api_key=key, http_client=http, max_retries=0)


def identify(client: Any) -> tuple[str, list[Any]]:
    """The client's address, and its secrets."""
    return str(client.base_url), [client.api_key]


def send(client: Any, endpoint: Endpoint, ask: Ask) -> Any:
    # OpenAI has replaced max_tokens, and its reasoning models refuse it; other servers may know nothing else.
    at_openai = endpoint.provider is PROVIDERS["openai"] and not endpoint.base_url and endpoint.client is None
    limit = "max_completion_tokens" if at_openai or _REASONING_MODEL.match(endpoint.model) else "max_tokens"
    tools = [given(name=tool.name, description=tool.description, parameters=tool.parameters) for tool in ask.tools]
    body = given(
        model=endpoint.model,
        messages=_messages(ask.messages),
        tools=[{"type": "function", "function": tool} for tool in tools],
        response_format=_response_format(ask),
        temperature=ask.temperature,
        **{limit: ask.max_tokens},
    )
    return _one_try(client).chat.completions.create(
        **sendable(body), stream=True, stream_options={"include_usage": True}
    )


def read(chunk: Any, draft: PartialReply) -> None:
    draft.model = chunk.model or draft.model
    if chunk.usage:
        draft.usage = Usage(chunk.usage.prompt_tokens or 0, chunk.usage.completion_tokens or 0)
    for choice in chunk.choices or ():
        if delta := choice.delta:
            draft.write(delta.content or delta.refusal)
            draft.declined |= bool(delta.refusal)
            for piece in delta.tool_calls or ():
                _read_call(piece, draft)
        if reason := choice.finish_reason:
            if reason == "error":
                raise httpx2.ReadError("the server gave up on the reply")
            draft.finish_reason = reason if reason in ("length", "content_filter") else "stop"


def refusal(error: Exception) -> Refusal | None:
    if not isinstance(error, openai.APIError) or isinstance(error, openai.APIConnectionError):
        return None
    detail, code = detail_of(error.body), str(error.code or error.type or "")
    if isinstance(error, openai.APIStatusError):
        return Refusal(error.status_code, detail, code, error.response.headers)
    status = int(code) if code.isdecimal() else _STREAM_STATUSES.get(code) or _STREAM_STATUSES.get(str(error.type), 500)
    return Refusal(status, detail, code)


def embed(client: Any, model: str, texts: Sequence[str]) -> tuple[list[list[float]], Usage]:
    response = _one_try(client).embeddings.create(model=model, input=list(texts), encoding_format="float")
    vectors = [list(map(float, item.embedding)) for item in sorted(response.data, key=lambda item: item.index or 0)]
    return vectors, Usage((response.usage and response.usage.prompt_tokens) or 0)


def _one_try(client: Any) -> Any:
    return client.with_options(max_retries=0) if client.max_retries else client


def _read_call(piece: Any, draft: PartialReply) -> None:
    """Some servers number every call 0, or not at all: there, a new id or a second name starts the next call."""
    name, arguments = (piece.function.name, piece.function.arguments) if piece.function else (None, None)
    call = next((call for call in reversed(draft.calls) if call.index == piece.index), None)
    if call is None or (name and call.name and (piece.id != call.id if piece.id else _is_whole(call))):
        draft.calls.append(call := DraftCall(index=piece.index))
    call.id, call.name = call.id or piece.id or "", call.name or name or ""
    if arguments:
        call.arguments.append(arguments if isinstance(arguments, str) else json.dumps(arguments))


def _is_whole(call: DraftCall) -> bool:
    try:
        json.loads("".join(call.arguments))
    except ValueError:
        return False
    return True


def _response_format(ask: Ask) -> dict[str, Any] | None:
    if ask.schema is None:
        return None
    name = re.sub(r"[^\w-]", "_", ask.schema.get("title", "reply"), flags=re.ASCII)[:64]
    return {"type": "json_schema", "json_schema": {"name": name, "schema": ask.schema, "strict": is_strict(ask.schema)}}


def _messages(messages: Sequence[Message]) -> list[dict[str, Any]]:
    """Only a user's turn may hold attachments, so those of tool results follow the last result in one."""
    written: list[dict[str, Any]] = []
    held: list[dict[str, Any]] = []
    for message, following in zip(messages, (*messages[1:], None), strict=True):
        turn: dict[str, Any] = {"role": message.role, "content": message.text}
        if not isinstance(message.content, str):
            if message.role == "user":
                turn["content"] = list(map(_part, message.content))
            else:
                held += [_part(part) for part in message.content if not isinstance(part, str)]
        written.append(turn | given(tool_calls=list(map(_call, message.tool_calls)), tool_call_id=message.tool_call_id))
        if held and not (following and following.role == "tool"):
            written.append({"role": "user", "content": held})
            held = []
    return written


def _call(call: ToolCall) -> dict[str, Any]:
    arguments = json.dumps(sendable(arguments_of(call)), ensure_ascii=False)
    return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": arguments}}


def _part(part: str | Image | File) -> dict[str, Any]:
    part = as_text(part)
    if isinstance(part, str):
        return {"type": "text", "text": part}
    data = f"data:{part.media_type};base64,{b64encode(part.data).decode()}"
    if isinstance(part, Image):
        return {"type": "image_url", "image_url": {"url": part.url or data}}
    return {"type": "file", "file": {"filename": part.name or "document.pdf", "file_data": data}}
