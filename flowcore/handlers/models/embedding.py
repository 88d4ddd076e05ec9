"""Text to vectors."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from flowcore.core import Builtin, Cancelled, FlowError, Handlers, MissingExtra, Usage, current_call
from flowcore.effects.search import Embed
from flowcore.handlers.models.content import sendable
from flowcore.handlers.models.endpoint import Endpoint, endpoint_of
from flowcore.handlers.models.once import once
from flowcore.retrieval.store import Embedding, StoreError

if TYPE_CHECKING:
    from flowcore.handlers.models.local.onnx import Encoder

DEFAULT_LOCAL = "Xenova/all-MiniLM-L6-v2"
BATCH = 64  # within every provider's limit on texts, and on tokens at the size of a passage

Embedder: TypeAlias = Callable[[Sequence[str]], Sequence[Sequence[float]]]


def embeddings(
    spec: str = "local", *, base_url: str | None = None, api_key_env: str | None = None, client: Any = None
) -> Handlers[Builtin | Embed]:
    """Handlers that answer `Embed`. The model is named as for `llm`."""
    endpoint = _endpoint(spec, base_url, api_key_env, client)

    def embed(request: Embed) -> tuple[tuple[float, ...], ...]:
        call = current_call()
        call.report(model=endpoint.model or DEFAULT_LOCAL)

        def spent(usage: Usage) -> None:
            call.report(usage)
            if call.cancelled:
                raise Cancelled

        return tuple(map(tuple, _vectors(endpoint, request.texts, spent)))

    return Handlers().on(Embed, embed)


def embedder(spec: str, *, base_url: str | None = None, api_key_env: str | None = None, client: Any = None) -> Embedder:
    """A plain function from texts to their vectors. It loads nothing until it is called."""
    endpoint = _endpoint(spec, base_url, api_key_env, client)
    return lambda texts: _vectors(endpoint, texts, lambda usage: None)


def embedding(embed: str | Embedding) -> Embedding:
    """The function that a store's `embed` option means."""
    if isinstance(embed, str):
        return embedder(embed)
    if not callable(embed):
        raise StoreError(f'`embed` takes "local", a "provider/model" or a function of a list of texts, not {embed!r}.')
    return embed


def _endpoint(spec: str, base_url: str | None, api_key_env: str | None, client: Any) -> Endpoint:
    endpoint = endpoint_of(spec, base_url, api_key_env, client)
    if endpoint.provider.wire == "anthropic":
        raise FlowError("Anthropic has no embedding models. Use 'local', or one from openai, google or ollama.")
    if hasattr(client, "__aenter__") or endpoint.provider.wire == "pydantic_ai":
        raise FlowError(f"Embeddings take the SDK's plain client, not {type(client).__name__}.")
    return endpoint


def _vectors(endpoint: Endpoint, texts: Sequence[str], spent: Callable[[Usage], None]) -> list[list[float]]:
    """`spent` is told the cost of each step, and may raise to stop the work."""
    if isinstance(texts, str):
        raise FlowError("An embedding model takes a sequence of texts. For one text, pass [text].")
    if not texts:
        return []
    texts = [sendable(text) or " " for text in texts]  # providers refuse an empty text
    if endpoint.provider.wire == "local":
        return _encoder(endpoint.model or DEFAULT_LOCAL).embed(texts, spent)

    from flowcore.handlers.models.providers.remote import Remote

    return Remote.at(endpoint).embed([texts[at : at + BATCH] for at in range(0, len(texts), BATCH)], spent)


@once
def _encoder(name: str) -> "Encoder":
    try:
        from flowcore.handlers.models.local.onnx import Encoder
    except ImportError:
        raise MissingExtra("A local embedding model", "local") from None
    return Encoder(name)
