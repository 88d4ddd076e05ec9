"""Runs as OpenTelemetry traces, by version 1.41 of the semantic conventions for generative AI.

A span's parent is found by address, never from what is current, so parallel branches cannot be mixed up.
"""

import json
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any, TypeAlias

from flowcore.core import (
    Cancelled,
    EffectError,
    MissingExtra,
    Next,
    Now,
    Random,
    Request,
    RunInfo,
    current_call,
    enclosing,
    text_of,
)
from flowcore.core.machine import (
    EffectFinished,
    EffectStarted,
    Event,
    NodeFinished,
    NodeStarted,
    Retrying,
    Routed,
    RunEnded,
)
from flowcore.core.values import plain
from flowcore.effects import CallAgent, CallTool, Chat, Embed, Extract, Image, Message, Reply, Search

if TYPE_CHECKING:
    from opentelemetry.trace import Span, TracerProvider

Attributes: TypeAlias = Mapping[str, Any]

_SCHEMA = "https://opentelemetry.io/schemas/1.41.0"
_RUN = ""  # the address of a run's own span


class Tracing:
    """An observer that makes a span for each run, node and effect. Concurrent runs and threads can share one.

    `name` is the flow's, and `provider` the models' maker, as in "openai". Prompts, replies, queries, tools' arguments
    and results, and errors' messages are left out, unless `content` is true.
    """

    def __init__(
        self,
        tracer_provider: "TracerProvider | None" = None,
        *,
        name: str | None = None,
        provider: str | None = None,
        content: bool = False,
    ) -> None:
        try:
            from opentelemetry import trace
        except ImportError:
            raise MissingExtra("Tracing", "otel") from None
        self._trace, self._name, self._provider, self._content = trace, name, provider, content
        self._tracer = trace.get_tracer("flowcore", tracer_provider=tracer_provider, schema_url=_SCHEMA)
        self._runs: dict[str, dict[str, Span]] = {}  # the open spans of each run, by address

    def __call__(self, event: Event) -> None:
        spans = self._runs.get(event.run_id) or self._begin(event.run_id)
        match event:
            case NodeStarted():
                self._open(spans, event, event.node, {})
            case EffectStarted(request=request) if not isinstance(request, Now | Random | RunInfo):
                self._open_effect(spans, event)
            case NodeFinished() if event.address in spans:
                self._close(spans.pop(event.address), event.error)
            case EffectFinished() if event.address in spans:
                self._close_effect(spans.pop(event.address), event)
            case Retrying():
                details = {"attempt": event.attempt, "delay": event.delay, "error.type": _type_of(event.error)}
                _around(spans, f"{event.address}/").add_event("flowcore.retry", _clean({"node": event.node, **details}))
            case Routed():
                chosen = {"node": event.node, "targets": event.targets}
                _around(spans, event.address).add_event("flowcore.route", _clean(chosen))
            case RunEnded():
                self._end(event)

    async def middleware(self, request: Request[Any], call_next: Next) -> Any:
        """For `handlers.wrap`: the spans that a handler makes, as for its HTTP calls, then lie under its effect's."""
        call = current_call()
        span = self._runs.get(call.run_id, {}).get(call.address)
        quietly = {"record_exception": False, "set_status_on_exception": False}
        with nullcontext() if span is None else self._trace.use_span(span, **quietly):
            return await call_next(request)

    def _begin(self, run_id: str) -> "dict[str, Span]":
        attributes = {"gen_ai.operation.name": "invoke_workflow", "gen_ai.workflow.name": self._name}
        name = _span_name("invoke_workflow", self._name)
        span = self._tracer.start_span(name, attributes=_clean(attributes | {"flowcore.run.id": run_id}))
        self._runs[run_id] = {_RUN: span}
        return self._runs[run_id]

    def _end(self, event: RunEnded) -> None:
        spans = self._runs.pop(event.run_id)
        run = spans.pop(_RUN)
        for span in reversed(spans.values()):
            span.set_attribute("flowcore.status", "paused" if event.status == "paused" else "cancelled")
            span.end()
        run.set_attribute("flowcore.status", event.status)
        self._close(run, event.error)

    def _open(
        self,
        spans: "dict[str, Span]",
        event: NodeStarted | EffectStarted,
        name: str,
        attributes: Attributes,
        remote: bool = False,
    ) -> "Span":
        where = {"flowcore.run.id": event.run_id, "flowcore.node": event.node, "flowcore.address": event.address}
        spans[event.address] = self._tracer.start_span(
            _encodable(name),
            self._trace.set_span_in_context(_around(spans, event.address)),
            self._trace.SpanKind.CLIENT if remote else self._trace.SpanKind.INTERNAL,
            _clean({**where, **attributes}),
        )
        return spans[event.address]

    def _open_effect(self, spans: "dict[str, Span]", event: EffectStarted) -> None:
        request = event.request
        operation, target, attributes = _operation(request)
        attributes |= {"gen_ai.operation.name": operation, "flowcore.effect": request.request_tag}
        if isinstance(request, Chat | Extract | Embed):
            attributes["gen_ai.provider.name"] = self._provider
        name, remote = _span_name(operation or request.request_tag, target), operation not in (None, "execute_tool")
        span = self._open(spans, event, name, attributes, remote)
        if self._content and span.is_recording():
            span.set_attributes(_clean(_request_content(request)))

    def _close_effect(self, span: "Span", event: EffectFinished) -> None:
        request, usage = event.request, event.usage
        attributes: dict[str, Any] = {"gen_ai.response.model": event.model, "flowcore.reused": event.reused or None}
        if usage.total_tokens:
            attributes["gen_ai.usage.input_tokens"] = usage.input_tokens
            attributes["gen_ai.usage.output_tokens"] = usage.output_tokens
            attributes["gen_ai.usage.cache_read.input_tokens"] = usage.cached_tokens or None
            attributes["gen_ai.usage.cache_creation.input_tokens"] = usage.cache_write_tokens or None
            attributes["gen_ai.usage.reasoning.output_tokens"] = usage.reasoning_tokens or None
        if isinstance(event.reply, Reply):
            attributes["gen_ai.response.finish_reasons"] = (event.reply.finish_reason,)
        # A request's `model` is a name among the handlers. Only the handler knows which model that stands for.
        if event.model and isinstance(request, Chat | Extract | Embed):
            attributes["gen_ai.request.model"] = event.model
            attributes["flowcore.model"] = request.model
            span.update_name(_span_name(str(_operation(request)[0]), event.model))
        if self._content and event.error is None and span.is_recording():
            attributes |= _reply_content(request, event.reply)
        span.set_attributes(_clean(attributes))
        self._close(span, event.error)

    def _close(self, span: "Span", error: BaseException | None) -> None:
        if isinstance(error, Cancelled) or (isinstance(error, EffectError) and error.kind == "cancelled"):
            span.set_attribute("flowcore.status", "cancelled")
        elif error is not None:
            span.set_attribute("error.type", _encodable(_type_of(error)))
            span.set_status(self._trace.StatusCode.ERROR, _encodable(text_of(error)) if self._content else None)
        span.end()


def _around(spans: "Mapping[str, Span]", address: str) -> "Span":
    """The innermost open span that `address` lies under."""
    return next(spans[outer] for outer in reversed([_RUN, *enclosing(address)]) if outer in spans)


def _span_name(operation: str, target: str | None) -> str:
    return str(_encodable(f"{operation} {target}" if target else operation))


def _type_of(error: BaseException) -> str:
    return error.kind if isinstance(error, EffectError) else type(error).__qualname__


def _operation(request: Request[Any]) -> tuple[str | None, str | None, dict[str, Any]]:
    """The conventions' name for a request, if they have one; what it is aimed at; and its settings."""
    match request:
        case Chat() | Extract():
            settings = {
                "gen_ai.request.model": request.model,
                "gen_ai.request.temperature": request.temperature,
                "gen_ai.request.max_tokens": request.max_tokens,
                "gen_ai.request.stream": True,
                "gen_ai.output.type": "json" if isinstance(request, Extract) else "text",
            }
            return "chat", request.model, settings
        case Embed():
            return "embeddings", request.model, {"gen_ai.request.model": request.model}
        case Search():
            settings = {"gen_ai.data_source.id": request.source, "gen_ai.request.top_k": float(request.k)}
            return "retrieval", request.source, settings
        case CallTool():
            return "execute_tool", request.name, {"gen_ai.tool.name": request.name, "gen_ai.tool.type": "function"}
        case CallAgent():
            return "invoke_agent", None, {}
    return None, None, {}


def _request_content(request: Request[Any]) -> Attributes:
    match request:
        case Chat() | Extract():
            turns = request.messages[1:] if request.system else request.messages
            return {
                "gen_ai.system_instructions": _json([_text(request.system)]) if request.system else None,
                "gen_ai.input.messages": _json([_message(turn) for turn in turns]),
            }
        case CallAgent():
            return {"gen_ai.input.messages": _json([_message(Message("user", request.message))])}
        case Search():
            return {"gen_ai.retrieval.query.text": request.query}
        case CallTool():
            return {"gen_ai.tool.call.arguments": _json(plain(request.arguments))}
    return {}


def _reply_content(request: Request[Any], reply: Any) -> Attributes:
    match request:
        case Chat():
            said = reply
        case Extract():
            said = Reply(_json(plain(reply, defaults=False)))
        case CallAgent():
            said = Reply(reply.text)
        case Search():
            return {"gen_ai.retrieval.documents": _json([{"id": hit.id, "score": hit.score} for hit in reply])}
        case CallTool():
            return {"gen_ai.tool.call.result": request.observation(reply)}
        case _:
            return {}
    reason = "tool_call" if said.finish_reason == "tool_calls" else said.finish_reason
    return {"gen_ai.output.messages": _json([_message(said.message) | {"finish_reason": reason}])}


def _message(message: Message) -> dict[str, Any]:
    return {"role": message.role, "parts": list(_parts(message))}


def _parts(message: Message) -> Iterator[dict[str, Any]]:
    """An attachment is named, and its bytes are left out."""
    if message.role == "tool":
        yield {"type": "tool_call_response", "id": message.tool_call_id, "response": message.text}
        return
    if message.reasoning and message.reasoning.text:
        yield {"type": "reasoning", "content": message.reasoning.text}
    for part in (message.content,) if isinstance(message.content, str) else message.content:
        if not isinstance(part, str):
            yield {"type": "image" if isinstance(part, Image) else "document", "mime_type": part.media_type}
        elif part:
            yield _text(part)
    for call in message.tool_calls:
        yield {"type": "tool_call", "id": call.id, "name": call.name, "arguments": plain(call.arguments)}


def _text(content: str) -> dict[str, str]:
    return {"type": "text", "content": content}


def _json(data: Any) -> str:
    return json.dumps(data, ensure_ascii=False)


def _clean(attributes: Attributes) -> Attributes:
    return {key: _encodable(value) for key, value in attributes.items() if value is not None}


def _encodable(value: Any) -> Any:
    """A lone surrogate would make an exporter drop its whole batch."""
    if isinstance(value, tuple):
        return tuple(map(_encodable, value))
    return value.encode("utf-8", "backslashreplace").decode() if isinstance(value, str) else value
