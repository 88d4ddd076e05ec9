"""Google's Gemini API."""

import re
from base64 import b64decode, b64encode, urlsafe_b64decode
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

import attrs
import httpx2
import pydantic
from google import genai
from google.genai import errors, types

from flowcore.core import EffectError, Usage
from flowcore.effects.chat import Image, Message, ToolCall
from flowcore.handlers.http.clients import tls
from flowcore.handlers.models.content import (
    Part,
    arguments_of,
    given,
    in_order,
    media_type_of,
    merged,
    parts_of,
    sendable,
)
from flowcore.handlers.models.endpoint import PROVIDERS, Endpoint
from flowcore.handlers.models.exchange import Ask
from flowcore.handlers.models.providers.failures import Refusal, detail_of, keys_in
from flowcore.handlers.models.reply import PartialReply, counted

CLIENTS = (genai.Client, genai.client.AsyncClient)

_VERTEX = "https://aiplatform.googleapis.com"
_ONE_TRY = {"retry_options": {"attempts": 1}}
# Gemini wants each past call back with its thought signature, or with this in its place. The SDK encodes it again.
_UNSIGNED = urlsafe_b64decode("skip_thought_signature_validator")
_FILTERED = re.compile("SAFETY|RECITATION|BLOCKLIST|PROHIBITED|SPII|ARMOR|LANGUAGE|ESCALATION|PUP_")
_TOOL_MODES = {"auto": "AUTO", "none": "NONE"}
# Gemini 2 takes a number of tokens to think for. All later models take a level.
_BUDGETS = {"none": 0, "minimal": 512, "low": 2048, "medium": 8192, "high": 24_576, "xhigh": 24_576, "max": 24_576}
_LEVELS = {"none": "minimal", "max": "xhigh"}


def connect(url: str, key: str, http: httpx2.Client | httpx2.AsyncClient) -> Any:
    plain = isinstance(http, httpx2.Client)
    options: dict[str, Any] = {
        "base_url": url,
        "timeout": int((http.timeout.read or 0) * 1000),
        "httpx_client" if plain else "httpx_async_client": http,
        "client_args": {"verify": tls()},
        "async_client_args": {"verify": tls(), "ssl": tls()},
    }
    client = genai.Client(vertexai=False, api_key=key, http_options=types.HttpOptions(**options))
    return client if plain else client.aio


def identify(client: Any) -> tuple[str, list[Any]]:
    """The client's service, and its secrets. The SDK does not tell a client's own address."""
    return _VERTEX if client.models.vertexai else PROVIDERS["google"].url, keys_in(client, depth=2)


def events(stream: Any) -> Any:
    return stream


def send(client: Any, endpoint: Endpoint, ask: Ask) -> Any:
    tools = [given(name=t.name, description=t.description, parameters_json_schema=t.parameters) for t in ask.tools]
    config = given(
        system_instruction=ask.system,
        tools=tools and [{"function_declarations": tools}],
        temperature=ask.temperature,
        max_output_tokens=ask.max_tokens,
        thinking_config=_thinking(ask, endpoint.model),
        automatic_function_calling={"disable": True},
        http_options=_ONE_TRY,
    )
    if ask.tool_choice:
        mode, only = _TOOL_MODES.get(ask.tool_choice, "ANY"), ask.forced_tool and [ask.forced_tool]
        config["tool_config"] = {"function_calling_config": given(mode=mode, allowed_function_names=only)}
    if ask.schema is not None:
        config |= {"response_mime_type": "application/json", "response_json_schema": ask.schema}
    try:
        settings = types.GenerateContentConfig(**sendable(merged(config, endpoint.options)))
    except pydantic.ValidationError as error:
        wrong = ".".join(map(str, error.errors()[0]["loc"]))
        problem = f"{endpoint.name} cannot take the option {wrong} ({error.errors()[0]['msg']})."
        raise EffectError(f"{problem} Options are fields of GenerateContentConfig.", kind="bad_request") from None
    return client.models.generate_content_stream(model=endpoint.model, contents=_contents(ask), config=settings)


def _thinking(ask: Ask, model: str) -> dict[str, Any] | None:
    if ask.effort is None:
        return None
    shown = {"include_thoughts": ask.effort != "none"}
    if "gemini-2" in model:
        return shown | {"thinking_budget": _BUDGETS[ask.effort]}
    return shown | {"thinking_level": _LEVELS.get(ask.effort, ask.effort).upper()}


@attrs.frozen
class Reader:
    ask: Ask
    reply: PartialReply

    def __call__(self, chunk: Any) -> None:
        reply = self.reply
        reply.answered_by(chunk.model_version)
        if counts := chunk.usage_metadata:
            read = (counts.prompt_token_count or 0) + (counts.tool_use_prompt_token_count or 0)
            written = (counts.candidates_token_count or 0) + (counts.thoughts_token_count or 0)
            reply.usage = counted(
                read or reply.usage.input_tokens,
                written or reply.usage.output_tokens,
                cached=counts.cached_content_token_count or reply.usage.cached_tokens,
                reasoning=counts.thoughts_token_count or reply.usage.reasoning_tokens,
            )
        if chunk.prompt_feedback and chunk.prompt_feedback.block_reason:
            reply.finish_reason = "content_filter"
        elif not (chunk.candidates or counts or chunk.prompt_feedback):
            reply.unknown = "events in another format"
        for candidate in (chunk.candidates or ())[:1]:
            for part in (candidate.content and candidate.content.parts) or ():
                self._read_part(part)
            if candidate.finish_reason and candidate.finish_reason != types.FinishReason.FINISH_REASON_UNSPECIFIED:
                reply.finish_reason = _finish_reason(candidate.finish_reason.value, reply.model)

    def _read_part(self, part: Any) -> None:
        if part.thought_signature:
            self.reply.keep({"thought_signature": b64encode(part.thought_signature).decode()})
        if call := part.function_call:
            self.reply.call(call.id, call.name, call.args or {})
        elif part.thought:
            self.reply.think(part.text)
        elif part.text is not None:
            self.reply.write(part.text)
        elif not part.thought_signature:
            self.reply.unknown = "a part that is not text"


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


def _finish_reason(reason: str, model: str) -> str:
    if reason in ("STOP", "MAX_TOKENS", "CONTINUATION"):
        return "stop" if reason == "STOP" else "length"
    if _FILTERED.search(reason):
        return "content_filter"
    if reason not in types.FinishReason.__members__:
        raise ValueError(f"the reply ended with {reason!r:.60}")
    raise EffectError(
        f"{model} gave up on its reply ({reason}). Try again, or use another model.",
        kind="invalid_reply",
        transient=reason.startswith("MALFORMED") or reason == "OTHER",
    )


def _contents(ask: Ask) -> list[Any]:
    names = {call.id: call.name for message in ask.messages for call in message.tool_calls}
    said = [(message.role == "assistant", parts) for message in ask.turns if (parts := _parts(message, names))]
    contents = []
    for own, run in groupby(said, lambda turn: turn[0]):
        # The results of parallel calls must come together, before any attachment.
        parts = sorted((part for _, parts in run for part in parts), key=lambda part: "function_response" not in part)
        contents.append(types.Content(role="model" if own else "user", parts=sendable(parts)))
    return contents


def _parts(message: Message, names: Mapping[str, str]) -> list[dict[str, Any]]:
    if message.role == "tool":
        call_id, parts = message.tool_call_id, parts_of(message)
        output = "\n".join(part for part in parts if isinstance(part, str))
        result = {"id": call_id, "name": names.get(call_id, "tool"), "response": {"output": output}}
        return [{"function_response": result}, *(_part(part) for part in parts if not isinstance(part, str))]
    written: list[dict[str, Any]] = []
    signed: dict[str, bytes] = {}  # A signature belongs to the part that follows it.
    for item in in_order(message):
        if isinstance(item, dict):
            signed = {"thought_signature": b64decode(item["thought_signature"])}
        else:
            written.append(_part(item) | signed)
            signed = {}
    if written:
        written[-1] = signed | written[-1]  # A stream may end with a signature on a part that has no text.
    for first_call in [part for part in written if "function_call" in part][:1]:
        first_call.setdefault("thought_signature", _UNSIGNED)
    return written


def _part(part: Part | ToolCall) -> dict[str, Any]:
    if isinstance(part, str):
        return {"text": part}
    if isinstance(part, ToolCall):
        return {"function_call": {"id": part.id, "name": part.name, "args": arguments_of(part)}}
    if isinstance(part, Image) and part.url:
        return {"file_data": given(file_uri=part.url, mime_type=media_type_of(part))}
    return {"inline_data": {"data": part.data, "mime_type": media_type_of(part)}}
