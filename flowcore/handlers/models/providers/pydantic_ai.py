"""A Pydantic AI model, and through it every provider that flowcore does not speak to itself."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, cast

import attrs
import httpx2
from pydantic_ai import direct, exceptions, messages
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.output import OutputObjectDefinition
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import ToolDefinition

from flowcore.core import EffectError
from flowcore.effects.chat import Image, Message, ToolCall
from flowcore.handlers.http import loop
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
from flowcore.handlers.models.endpoint import Endpoint
from flowcore.handlers.models.exchange import Ask
from flowcore.handlers.models.providers.failures import (
    Refusal,
    Refused,
    address_of,
    broke_off,
    broken,
    complaint_of,
    detail_of,
    keys_in,
    refused,
)
from flowcore.handlers.models.providers.schemas import is_closed, tool_parameters
from flowcore.handlers.models.reply import PartialReply, counted

# Its kinds of error, most particular first, as the status and the code that say the same.
_REFUSALS: dict[type[Exception], tuple[int, str]] = {
    exceptions.ModelContextWindowExceededError: (400, "context_length_exceeded"),
    exceptions.ModelQuotaExceededError: (402, "insufficient_quota"),
    exceptions.ModelAuthenticationError: (401, ""),
    exceptions.ModelNotFoundError: (404, "model_not_found"),
    exceptions.ModelRateLimitError: (429, ""),
    exceptions.ModelTimeoutError: (408, ""),
    exceptions.ModelRequestTimeout: (408, ""),
    exceptions.ModelUnavailableError: (503, ""),
    exceptions.ModelServerError: (500, ""),
    exceptions.ModelRequestRejectedError: (400, ""),
    exceptions.UserError: (400, ""),
}
_SIGNED_FIELDS = ("id", "provider_name", "provider_details")


@attrs.frozen
class Adapted:
    """The model runs on the shared loop, so that its connections outlive a run, and so that trio can use it."""

    endpoint: Endpoint

    @property
    def model(self) -> str:
        return self.endpoint.model

    @property
    def _server(self) -> str:
        url = self.endpoint.client.base_url
        return address_of(str(url)) if url else str(self.endpoint.client.system)

    async def answer(self, ask: Ask, reply: PartialReply) -> None:
        reply.provider = f"pydantic-ai {self._server} {self.model.rpartition('/')[0]}".rstrip()
        ask = ask.addressed_to(reply.provider)
        try:
            response = await loop.relay(lambda emit: self._request(ask, emit), lambda event: _read_event(event, reply))
            _read_response(response, reply)
            return reply.check()
        except exceptions.ContentFilterError:
            reply.finish_reason = "content_filter"
            return
        except Exception as error:
            failure = self._failure(error, reply)
        raise failure  # Out here it has no __context__, which would hold the request and its key.

    async def _request(self, ask: Ask, emit: Callable[[Any], None]) -> messages.ModelResponse:
        model, history = self.endpoint.client, list(_history(ask))
        options: dict[str, Any] = {
            "model_settings": self._settings(ask),
            "model_request_parameters": self._parameters(ask),
        }
        try:
            async with direct.model_request_stream(model, history, **options) as stream:
                async for event in stream:
                    emit(event)
                return stream.get()
        except NotImplementedError:  # A model need not be able to stream.
            return await direct.model_request(model, history, **options)

    def _settings(self, ask: Ask) -> ModelSettings:
        settings = given(
            temperature=ask.temperature,
            max_tokens=ask.max_tokens,
            thinking=False if ask.effort == "none" else ask.effort,
            tool_choice=[ask.forced_tool] if ask.forced_tool else ask.tool_choice,
        )
        left_alone = {*(self.endpoint.client.settings or ()), *self.endpoint.client.unsupported_settings}
        defaults = given(max_retries=0, cache=ask.worth_caching or None)
        defaults = {name: value for name, value in defaults.items() if name not in left_alone}
        return cast(ModelSettings, merged(defaults | settings, self.endpoint.options))

    def _parameters(self, ask: Ask) -> ModelRequestParameters:
        if ask.schema and is_closed(ask.schema) and self.endpoint.client.profile.get("supports_json_schema_output"):
            output = OutputObjectDefinition(sendable(ask.schema), "reply")
            return ModelRequestParameters(output_mode="native", output_object=output)
        tools = [
            ToolDefinition(
                name=t.name, description=t.description, parameters_json_schema=sendable(tool_parameters(t.parameters))
            )
            for t in ask.tools
        ]
        return ModelRequestParameters(function_tools=tools)

    def _failure(self, error: Exception, reply: PartialReply) -> EffectError:
        secrets = [*keys_in(getattr(self.endpoint.client, "client", None), depth=4), *self.endpoint.possible_keys]
        if refusal := error.refusal if isinstance(error, Refused) else _refusal(error):
            reply.complaint = complaint_of(refusal, self.endpoint)
            return refused(refusal, self.endpoint, self._server, secrets)
        if isinstance(error, exceptions.ModelConnectionError):
            error = httpx2.NetworkError(str(error))
        return broken(error, self.endpoint, self._server, secrets)


def _refusal(error: Exception) -> Refusal | None:
    status, code = next((meaning for kind, meaning in _REFUSALS.items() if isinstance(error, kind)), (0, ""))
    if not (status := status or getattr(error, "status_code", 0)):
        return None
    detail = detail_of(getattr(error, "body", None)) or str(error)
    code = code or getattr(error, "provider_error_code", None) or ""
    return Refusal(status, detail, code, getattr(error, "headers", None) or {}, getattr(error, "retry_after", None))


def _history(ask: Ask) -> Iterator[messages.ModelMessage]:
    names = {call.id: call.name for message in ask.messages for call in message.tool_calls}
    asked: list[Any] = [messages.SystemPromptPart(sendable(ask.system))] if ask.system else []
    for message in ask.turns:
        if message.role == "assistant":
            if (response := _response(message)).parts:
                if asked:
                    yield messages.ModelRequest(asked)
                yield response
                asked = []
            continue
        parts = list(map(_part, parts_of(message)))
        content: Any = "\n".join(parts) if all(isinstance(part, str) for part in parts) else parts
        if message.role == "tool":
            asked.append(
                messages.ToolReturnPart(names.get(message.tool_call_id, "tool"), content, message.tool_call_id)
            )
        else:
            asked.append(messages.UserPromptPart(content))
    if asked:
        yield messages.ModelRequest(asked)


def _part(part: Part) -> Any:
    if isinstance(part, str):
        return sendable(part)
    if isinstance(part, Image) and part.url:
        return messages.ImageUrl(part.url, media_type=media_type_of(part))
    return messages.BinaryContent(part.data, media_type=media_type_of(part) or part.media_type)


def _response(message: Message) -> messages.ModelResponse:
    parts: list[Any] = []
    origin: Mapping[str, Any] = {}
    signed: Mapping[str, Any] = {}
    for item in in_order(message):
        match item:
            case {"origin": dict(fields)}:
                origin = fields
            case {"thinking": dict(fields)}:
                parts.append(messages.ThinkingPart(**fields))
            case {"of_next_part": dict(fields)}:
                signed = fields
            case str():
                parts.append(messages.TextPart(sendable(item), **signed))
                signed = {}
            case ToolCall():
                parts.append(messages.ToolCallPart(item.name, sendable(arguments_of(item)), item.id, **signed))
                signed = {}
    return messages.ModelResponse(parts if message.text.strip() or message.tool_calls else [], **origin)


def _read_event(event: Any, reply: PartialReply) -> None:
    match getattr(event, "delta", None) or (event.part if isinstance(event, messages.PartStartEvent) else None):
        case messages.TextPart(content=text) | messages.TextPartDelta(content_delta=text):
            reply.write(text)
        case messages.ThinkingPart(content=text):
            if text:
                reply.begin_thought()
            reply.think(text)
        case messages.ThinkingPartDelta(content_delta=thought):
            reply.think(thought)


def _read_response(response: messages.ModelResponse, reply: PartialReply) -> None:
    usage, text = response.usage, ""
    reply.answered_by(response.model_name)
    reply.usage = counted(
        usage.input_tokens,
        usage.output_tokens,
        cached=usage.cache_read_tokens,
        cache_written=usage.cache_write_tokens,
        reasoning=next(
            filter(None, map(usage.details.get, ("reasoning_tokens", "thoughts_tokens", "thinking_tokens"))), 0
        ),
    )
    [data] = messages.ModelMessagesTypeAdapter.dump_python([response], mode="json")
    if signed := any(part["part_kind"] == "thinking" or part.get("provider_details") for part in data["parts"]):
        origin = {name: data.get(name) for name in ("model_name", "provider_name", "provider_url")}
        reply.keep({"origin": origin}, after=(0, 0))
    for part in data["parts"]:
        place, fields = (len(text), len(reply.calls)), given(**{name: part.get(name) for name in _SIGNED_FIELDS})
        if part["part_kind"] == "thinking":
            reply.keep({"thinking": fields | {"content": part["content"], "signature": part["signature"]}}, after=place)
        elif part["part_kind"] not in ("text", "tool-call"):
            reply.unknown = f"a part of the kind {part['part_kind']!r}"
        else:
            if signed and fields:
                reply.keep({"of_next_part": fields}, after=place)
            if part["part_kind"] == "text":
                text += part["content"]
            else:
                reply.call(part["tool_call_id"], part["tool_name"], part["args"])
    if not reply.thoughts:  # A model that cannot stream has said nothing so far.
        reply.think(response.thinking)
    if not reply.text:
        reply.write(text)
    if response.finish_reason == "error" or response.state != "complete":
        raise broke_off(response.finish_reason or response.state)
    is_cut_off = response.finish_reason in ("length", "content_filter")
    reply.finish_reason = str(response.finish_reason) if is_cut_off else "stop"
