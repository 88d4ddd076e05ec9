"""Language models as handlers."""

from collections.abc import Callable, Mapping
from functools import partial
from importlib import import_module
from typing import Any, Generic, Literal, TypeVar, get_args

import anyio.to_thread
import attrs

from flowcore.core import Builtin, EffectError, FlowError, Handlers, current_call, did_you_mean
from flowcore.effects.chat import Chat, Effort, Extract, Reply
from flowcore.handlers.models.endpoint import Endpoint, endpoint_of
from flowcore.handlers.models.exchange import TOOL_MODES, Ask, Model, revised
from flowcore.handlers.models.reply import PartialReply
from flowcore.handlers.models.workarounds import Workarounds, worked_around

T = TypeVar("T")
N = TypeVar("N")


def llm(
    spec: str | None = None,
    *,
    base_url: str | None = None,
    api_key_env: str | None = None,
    client: Any = None,
    api: Literal["responses", "chat"] | None = None,
    options: Mapping[str, Any] | None = None,
) -> Handlers[Builtin | Chat | Extract[Any]]:
    """Handlers that answer `Chat` and `Extract` with one model. Nothing is loaded or read until the first call.

    `spec` is `"openai/<model>"`, `"anthropic/..."`, `"google/..."`, `"ollama/..."`, `"local"` or
    `"local/<hub id or folder>"`. With `base_url`, any other name is a model on that OpenAI-style server.
    `api_key_env` names the variable that holds the key. `client` is an SDK client of your own, plain or async, or a
    Pydantic AI model, which needs no `spec`. `api` chooses between OpenAI's two formats, and `options` are further
    fields for every request, by the provider's own names.
    """
    endpoint = endpoint_of(spec, base_url, api_key_env, client).configured(api, options)
    # The SDK of a client is loaded already, so a wrong one can be refused now.
    model = _Lazy(partial(_model, endpoint), None if client is None else _model(endpoint))
    workarounds = Workarounds()

    async def exchange(ask: Ask, on_text: Callable[[str], None] | None = None) -> Reply:
        return await _exchange(await model.get(), workarounds, ask, on_text)

    async def chat(request: Chat) -> Reply:
        ask = attrs.evolve(_ask(request), tools=request.tools, tool_choice=_tool_choice(request))
        return await exchange(ask, current_call().token)

    async def extract(request: Extract[Any]) -> Any:
        return await (await _extraction.get()).extract(request.schema, _ask(request), exchange, endpoint.name)

    return Handlers().on(Chat, chat).on(Extract, extract)


def models(**named: Handlers[N]) -> Handlers[N]:
    """Several models, picked by a request's `model`. The default is the first that answers that kind of request."""
    if not named:
        raise FlowError("models() needs at least one model, as in models(cheap=llm(...), strong=llm(...)).")
    for name, handlers in named.items():
        if not isinstance(handlers, Handlers):
            raise FlowError(f"models() takes handlers, as in {name}=llm(...), not a {type(handlers).__name__}.")

    async def route(request: Any) -> Any:
        able = [name for name, handlers in named.items() if handlers.find(type(request))]
        name = getattr(request, "model", None) or able[0]
        if name not in able:
            problem = f"There is no model named {name!r} for {type(request).__name__}."
            raise EffectError(f"{problem} {did_you_mean(name, able)}", kind="unknown_model")
        return await current_call().invoke(named[name], request)

    routed: Handlers[Any] = Handlers()
    for kind in dict.fromkeys(kind for handlers in named.values() for kind in handlers.table):
        routed = routed.on(kind, route)
    return routed


@attrs.define
class _Lazy(Generic[T]):
    """A value that is made at its first use, off the event loop: importing an SDK takes a second."""

    make: Callable[[], T]
    made: T | None = None

    async def get(self) -> T:
        if self.made is None:
            self.made = await anyio.to_thread.run_sync(self.make)
        return self.made


def _model(endpoint: Endpoint) -> Model:
    if endpoint.provider.wire == "local":
        from flowcore.handlers.models.local.engine import Local

        return Local(endpoint)
    if endpoint.provider.wire == "pydantic_ai":
        from flowcore.handlers.models.providers.pydantic_ai import Adapted

        return Adapted(endpoint)

    from flowcore.handlers.models.providers.remote import Remote

    return Remote.at(endpoint)


_extraction = _Lazy(partial(import_module, "flowcore.handlers.models.extraction"))


def _ask(request: Chat | Extract[Any]) -> Ask:
    if not request.messages:
        raise EffectError(f"{type(request).__name__} was given no messages. Give it a prompt.", kind="bad_request")
    if request.max_tokens is not None and request.max_tokens < 1:
        raise EffectError(f"max_tokens must be at least 1, not {request.max_tokens}.", kind="bad_request")
    if request.reasoning not in (None, *get_args(Effort)):
        problem = f"reasoning is one of {', '.join(get_args(Effort))}, not {request.reasoning!r}."
        raise EffectError(problem, kind="bad_request")
    return Ask(request.messages, (), None, request.temperature, request.max_tokens, request.reasoning)


def _tool_choice(request: Chat) -> str | None:
    """Providers refuse any choice among no tools."""
    choice, names = request.tool_choice, [tool.name for tool in request.tools]
    if choice in (None, "auto", "none"):
        return choice if names else None
    if not names:
        raise EffectError(f"tool_choice={choice!r} needs a tool to call. Give Chat its tools=.", kind="bad_request")
    if choice not in (choices := (*TOOL_MODES, *names)):
        problem = f"tool_choice={choice!r} names none of the tools. {did_you_mean(str(choice), choices)}"
        raise EffectError(problem, kind="bad_request")
    return choice


async def _exchange(model: Model, workarounds: Workarounds, ask: Ask, on_text: Callable[[str], None] | None) -> Reply:
    """Get one reply, and account for it however it ends. A refusal that has a workaround is not yet a failure."""
    call, attempt = current_call(), workarounds.known(ask)
    while True:
        reply = PartialReply(model.model, on_text, partial(call.token, reasoning=True))
        try:
            await model.answer(attempt, reply)
            workarounds.learn(ask, attempt)
            return reply.finished(ask.messages)
        except EffectError as error:
            failure = revised(error, usage=reply.usage, partial=reply.text)
        finally:
            call.report(reply.usage, model=reply.model)
        if reply.text or reply.thoughts or not (changed := worked_around(attempt, reply.complaint)):
            raise failure
        attempt = changed
