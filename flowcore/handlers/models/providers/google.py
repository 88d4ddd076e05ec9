"""Google's Gemini API."""

import json
import re
from base64 import urlsafe_b64decode
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

import httpx2
from google import genai
from google.genai import errors, types

from flowcore.core import EffectError, Usage
from flowcore.effects.chat import File, Image, Message
from flowcore.handlers.models.endpoint import Endpoint
from flowcore.handlers.models.exchange import Ask, DraftCall, PartialReply, arguments_of, given, parts_of, sendable
from flowcore.handlers.models.providers.failures import Refusal, detail_of
from flowcore.handlers.models.providers.remote import TIMEOUT, tls

CLIENTS = (genai.Client, genai.client.AsyncClient)

_ONE_TRY = {"retry_options": {"attempts": 1}}
# Gemini wants each past call back with its thought signature, or with this in its place. The SDK encodes it again.
_UNSIGNED = urlsafe_b64decode("skip_thought_signature_validator")
_FILTERED = re.compile("SAFETY|RECITATION|BLOCKLIST|PROHIBITED|SPII|ARMOR")


def connect(url: str, key: str, http: httpx2.Client | httpx2.AsyncClient) -> Any:
    plain = isinstance(http, httpx2.Client)
    options: dict[str, Any] = {
        "base_url": url,
        "timeout": int((TIMEOUT.read or 0) * 1000),
        "httpx_client" if plain else "httpx_async_client": http,
        "client_args": {"verify": tls()},
        "async_client_args": {"verify": tls(), "ssl": tls()},
    }
    client = genai.Client(vertexai=False, api_key=key, http_options=types.HttpOptions(**options))
    return client if plain else client.aio


def identify(client: Any) -> tuple[str, list[Any]]:
    """The client's address, and its secrets. The SDK has no public name for either."""
    return client._api_client.get_read_only_http_options()["base_url"], [client._api_client.api_key]


def send(client: Any, endpoint: Endpoint, ask: Ask) -> Any:
    names = {call.id: call.name for message in ask.messages for call in message.tool_calls}
    sides = groupby(ask.turns, lambda message: "model" if message.role == "assistant" else "user")
    turns = [{"role": role, "parts": [p for m in messages for p in _parts(m, names)]} for role, messages in sides]
    tools = [given(name=t.name, description=t.description, parameters_json_schema=t.parameters) for t in ask.tools]
    config = given(
        system_instruction=ask.system,
        tools=tools and [{"function_declarations": tools}],
        temperature=ask.temperature,
        max_output_tokens=ask.max_tokens,
        automatic_function_calling={"disable": True},
        http_options=_ONE_TRY,
    )
    if ask.schema is not None:
        config |= {"response_mime_type": "application/json", "response_json_schema": ask.schema}
    contents = [types.Content(**sendable(turn)) for turn in turns if turn["parts"]]
    return client.models.generate_content_stream(model=endpoint.model, contents=contents, config=sendable(config))


def read(chunk: Any, draft: PartialReply) -> None:
    draft.model = chunk.model_version or draft.model
    if counts := chunk.usage_metadata:
        written = (counts.candidates_token_count or 0) + (counts.thoughts_token_count or 0)
        draft.usage = Usage(counts.prompt_token_count or draft.usage.input_tokens, written)
    if chunk.prompt_feedback and chunk.prompt_feedback.block_reason:
        draft.finish_reason = "content_filter"
    for candidate in chunk.candidates or ():
        for part in (candidate.content and candidate.content.parts) or ():
            if call := part.function_call:
                draft.calls.append(DraftCall(call.id or "", call.name or "", [json.dumps(call.args or {})]))
            elif not part.thought:
                draft.write(part.text)
        if candidate.finish_reason:
            draft.finish_reason = _finish_reason(candidate.finish_reason.value, draft)


def refusal(error: Exception) -> Refusal | None:
    if not isinstance(error, errors.APIError):
        return None
    body = error.details.get("error") if isinstance(error.details, Mapping) else None
    notes = body.get("details", ()) if isinstance(body, Mapping) else ()
    facts = {key: value for note in notes if isinstance(note, Mapping) for key, value in note.items()}
    delay = re.fullmatch(r"(\d+(?:\.\d+)?)s", str(facts.get("retryDelay")))
    headers = getattr(error.response, "headers", {})
    status = error.code if isinstance(error.code, int) else 500
    return Refusal(
        status, detail_of(error.details), facts.get("reason", ""), headers, float(delay[1]) if delay else None
    )


def embed(client: Any, model: str, texts: Sequence[str]) -> tuple[list[list[float]], Usage]:
    # As bare strings, the SDK would join them into one content for a multimodal model.
    contents = [types.Content(parts=[types.Part(text=text)]) for text in texts]
    response = client.models.embed_content(model=model, contents=contents, config={"http_options": _ONE_TRY})
    return [embedding.values for embedding in response.embeddings], Usage()


def _finish_reason(reason: str, draft: PartialReply) -> str:
    if reason in ("STOP", "MAX_TOKENS"):
        return "stop" if reason == "STOP" else "length"
    if _FILTERED.search(reason):
        return "content_filter"
    raise EffectError(
        f"{draft.model} gave up on its reply ({reason}). Try again, or use another model.",
        kind="invalid_reply",
        transient=reason.startswith("MALFORMED") or reason == "OTHER",
    )


def _parts(message: Message, names: Mapping[str, str]) -> list[dict[str, Any]]:
    if message.role == "tool":
        call_id = message.tool_call_id
        result = {"id": call_id, "name": names.get(call_id, "tool"), "response": {"output": message.text}}
        attached = () if isinstance(message.content, str) else message.content
        return [{"function_response": result}, *(_part(part) for part in attached if not isinstance(part, str))]
    calls: list[dict[str, Any]] = [
        {"function_call": {"id": call.id, "name": call.name, "args": arguments_of(call)}} for call in message.tool_calls
    ]
    if calls:
        calls[0]["thought_signature"] = _UNSIGNED
    return [*map(_part, parts_of(message)), *calls]


def _part(part: str | Image | File) -> dict[str, Any]:
    if isinstance(part, str):
        return {"text": part}
    if isinstance(part, Image) and part.url:
        return {"file_data": {"file_uri": part.url, "mime_type": part.media_type}}
    return {"inline_data": {"data": part.data, "mime_type": part.media_type}}
