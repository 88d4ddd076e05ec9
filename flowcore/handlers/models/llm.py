"""Language models as handlers."""

import re
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any, Generic, TypeVar

import anyio.to_thread
import attrs

from flowcore.core import Builtin, EffectError, FlowError, Handlers, current_call, did_you_mean
from flowcore.effects.chat import Chat, Extract, Reply
from flowcore.handlers.models.endpoint import Endpoint, endpoint_of
from flowcore.handlers.models.exchange import Ask, Model, PartialReply, revised

T = TypeVar("T")
N = TypeVar("N")

_UNSUPPORTED = r"unsupported|not support|deprecated|unavailable|not enabled|not permitted|invalid schema"
_OPTIONAL_SETTINGS = {"temperature": r"temperature", "schema": r"response_format|output_config|json.schema|json mode"}


def llm(
    spec: str, *, base_url: str | None = None, api_key_env: str | None = None, client: Any = None
) -> Handlers[Builtin | Chat | Extract[Any]]:
    """Handlers that answer `Chat` and `Extract` with one model. Nothing is loaded or read until the first call.

    `spec` is `"openai/<model>"`, `"anthropic/..."`, `"google/..."`, `"ollama/..."`, `"local"` or
    `"local/<hub id or folder>"`. With `base_url`, any other name is a model on that OpenAI-style server.
    `api_key_env` names the variable that holds the key. `client` is an SDK client of your own, plain or async.
    """
    endpoint = endpoint_of(spec, base_url, api_key_env, client)
    # The SDK of a client is loaded already, so a wrong one can be refused now.
    model = _Lazy(partial(_model, endpoint), None if client is None else _model(endpoint))

    async def chat(request: Chat) -> Reply:
        _check(request)
        ask = Ask(request.messages, request.tools, None, request.temperature, request.max_tokens)
        return await _exchange(await model.get(), ask, current_call().token)

    async def extract(request: Extract[Any]) -> Any:
        _check(request)
        return await (await _extraction.get()).extract(request, partial(_exchange, await model.get()), endpoint.name)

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

    from flowcore.handlers.models.providers.remote import Remote

    return Remote.at(endpoint)


_extraction = _Lazy(partial(import_module, "flowcore.handlers.models.extraction"))


def _check(request: Chat | Extract[Any]) -> None:
    if not request.messages:
        raise EffectError(f"{type(request).__name__} was given no messages. Give it a prompt.", kind="bad_request")
    if request.max_tokens is not None and request.max_tokens < 1:
        raise EffectError(f"max_tokens must be at least 1, not {request.max_tokens}.", kind="bad_request")


async def _exchange(model: Model, ask: Ask, on_text: Callable[[str], None] | None = None) -> Reply:
    """Ask once, and account for it however it ends. A setting that the model turns out not to have is left out."""
    call, draft = current_call(), PartialReply(model.model, on_text)
    try:
        await model.answer(ask, draft)
        return draft.reply(ask)
    except EffectError as error:
        failure = revised(error, usage=draft.usage, partial=draft.text)
    finally:
        call.report(draft.usage, model=draft.model)
    if failure.kind == "bad_request" and not draft.pieces and re.search(_UNSUPPORTED, failure.message, re.IGNORECASE):
        for setting, mention in _OPTIONAL_SETTINGS.items():
            if getattr(ask, setting) is not None and re.search(mention, failure.message, re.IGNORECASE):
                return await _exchange(model, attrs.evolve(ask, **{setting: None}), on_text)  # type: ignore[arg-type]
    raise failure
