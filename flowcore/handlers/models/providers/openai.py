"""OpenAI's SDK, which carries the two formats in `chat` and `responses`, and embeddings."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import httpx2
import openai

from flowcore.core import Usage
from flowcore.handlers.models.content import one_try
from flowcore.handlers.models.providers.failures import Refusal, Refused, detail_of
from flowcore.handlers.models.reply import checked

CLIENTS = (openai.OpenAI, openai.AsyncOpenAI)
MAX_EVENT_BYTES = 64 << 20  # The last event of a Responses stream repeats the whole reply.

_STREAM_STATUSES = {"rate_limit_exceeded": 429, "invalid_request_error": 400, "invalid_prompt": 400}


def connect(url: str, key: str, http: httpx2.Client | httpx2.AsyncClient) -> Any:
    if isinstance(http, httpx2.Client):
        return openai.OpenAI(base_url=url, api_key=key, http_client=http, max_retries=0)
    return openai.AsyncOpenAI(base_url=url, api_key=key, http_client=http, max_retries=0)


def identify(client: Any) -> tuple[str, list[Any]]:
    """The client's address, and its secrets."""
    return str(client.base_url), [client.api_key]


def events(stream: Any) -> httpx2.EventSource:
    """The events as they were sent. The SDK would hide the closing one, which tells a whole reply from a cut one."""
    stream.response.headers["content-type"] = "text/event-stream; charset=utf-8-sig"  # Not every server says so.
    return httpx2.EventSource(stream.response, MAX_EVENT_BYTES)


def data_of(event: httpx2.ServerSentEvent) -> dict[str, Any] | None:
    """An event's object, or None for the event that closes the stream."""
    return None if event.data.startswith("[DONE]") else checked(json.loads(event.data.strip() or "{}"), dict)


def refused_in_stream(error: Any) -> Refused:
    fields = error if isinstance(error, Mapping) else {}
    code, kind = str(fields.get("code") or fields.get("type") or ""), str(fields.get("type"))
    status = int(code) if code.isdecimal() else _STREAM_STATUSES.get(code) or _STREAM_STATUSES.get(kind, 500)
    return Refused(Refusal(status, detail_of(error), code))


def refusal(error: Exception) -> Refusal | None:
    if not isinstance(error, openai.APIStatusError):
        return None
    return Refusal(
        error.status_code, detail_of(error.body), str(error.code or error.type or ""), error.response.headers
    )


def embed(client: Any, model: str, texts: Sequence[str]) -> tuple[list[list[float]], Usage]:
    response = one_try(client).embeddings.create(model=model, input=list(texts), encoding_format="float")
    vectors = [list(map(float, item.embedding)) for item in sorted(response.data, key=lambda item: item.index or 0)]
    return vectors, Usage((response.usage and response.usage.prompt_tokens) or 0)
