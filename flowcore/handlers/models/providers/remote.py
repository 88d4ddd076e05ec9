"""A model behind a provider's SDK. Its requests go out over the process's pooled connections."""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial
from importlib import import_module
from typing import Any, Protocol, cast
from urllib.parse import urlsplit

import anyio
import attrs
import httpx2

from flowcore.core import EffectError, FlowError, MissingExtra, Usage
from flowcore.handlers.http import clients, loop
from flowcore.handlers.models.endpoint import Endpoint
from flowcore.handlers.models.exchange import Ask, drain_on_thread
from flowcore.handlers.models.providers.failures import Refusal, Refused, address_of, broken, complaint_of, refused
from flowcore.handlers.models.reply import PartialReply

NO_KEY = "no-key"  # Given none, an SDK would refuse to start, or look for credentials of its own.


class Sdk(Protocol):
    """A provider's module. `client` is its SDK's, plain or async."""

    CLIENTS: tuple[type, ...]

    def connect(self, url: str, key: str, http: httpx2.Client | httpx2.AsyncClient) -> Any: ...
    def identify(self, client: Any) -> tuple[str, list[Any]]: ...
    def events(self, stream: Any) -> Any: ...
    def refusal(self, error: Exception) -> Refusal | None: ...
    def embed(self, client: Any, model: str, texts: Sequence[str]) -> tuple[list[list[float]], Usage]: ...


class Format(Protocol):
    """The module of a wire format. `send` gives a stream that is plain or async, as `client` is."""

    def send(self, client: Any, endpoint: Endpoint, ask: Ask) -> Any: ...
    def Reader(self, ask: Ask, reply: PartialReply) -> Callable[[Any], None]: ...


@cache
def _module(name: str) -> Any:
    try:
        return import_module(f"{__package__}.{name}")
    except ImportError:
        raise MissingExtra(f"A model from {name}", name) from None


@attrs.frozen
class Remote:
    """Making one imports the SDK, which takes a while."""

    endpoint: Endpoint
    sdk: Sdk
    connect: Callable[..., Any]  # It keeps its latest clients, since a new one's first request starts a thread.

    @classmethod
    def at(cls, endpoint: Endpoint) -> "Remote":
        sdk = cast(Sdk, _module(endpoint.provider.wire))
        if endpoint.client is not None and not isinstance(endpoint.client, sdk.CLIENTS):
            wanted = " or ".join(kind.__name__ for kind in sdk.CLIENTS)
            raise FlowError(
                f"The client for {endpoint.name} must be the {endpoint.provider.wire} SDK's {wanted},"
                f" or a Pydantic AI model, not {type(endpoint.client).__name__}."
            )
        clients.tls()
        return cls(endpoint, sdk, lru_cache(2)(sdk.connect))

    @property
    def model(self) -> str:
        return self.endpoint.model

    async def answer(self, ask: Ask, reply: PartialReply) -> None:
        client, wire = self._client(clients.pooled), cast(Format, _module(self.endpoint.format))
        reply.provider = self._provider(client)
        send = partial(wire.send, client, self.endpoint, ask.addressed_to(reply.provider))
        read, heard = wire.Reader(ask, reply), False

        def take(event: Any) -> None:
            nonlocal heard
            heard = True
            read(event)

        try:
            await self._stream(client, send, take)
            if reply.finish_reason:
                return reply.check()
            if not heard or reply.unknown:
                raise ValueError(f"the reply held {reply.unknown}" if heard else "the reply was not a stream of events")
            raise httpx2.ReadError("the reply ended early")
        except Exception as error:
            failure, reply.complaint = self._failure(error, client)
        raise failure  # Out here it has no __context__, which would hold the request and its key.

    def embed(self, batches: Sequence[Sequence[str]], spent: Callable[[Usage], None]) -> list[list[float]]:
        client = self._client(clients.pooled_blocking)
        vectors: list[list[float]] = []
        try:
            for batch in batches:
                found, usage = self.sdk.embed(client, self.endpoint.model, batch)
                spent(usage)
                if len(found) != len(batch):
                    raise ValueError(f"{len(found)} vectors came for {len(batch)} texts")
                vectors += found
            return vectors
        except Exception as error:
            failure, _ = self._failure(error, client, attrs.evolve(self.endpoint, api="embeddings"))
        raise failure

    def _client(self, http: Callable[[], httpx2.Client | httpx2.AsyncClient]) -> Any:
        if self.endpoint.client is not None:
            return self.endpoint.client
        return self.connect(self.endpoint.url(), self.endpoint.key() or NO_KEY, http())

    def _identify(self, client: Any) -> tuple[str, list[Any]]:
        url, credentials = self.sdk.identify(client)
        return self.endpoint.url() if self.endpoint.client is None else url, credentials

    def _provider(self, client: Any) -> str:
        """Who can read this model's signatures. A gateway's "maker/model" names say whose they are."""
        maker = self.endpoint.model.rpartition("/")[0]
        return f"{self.endpoint.format} {address_of(self._identify(client)[0])} {maker}".rstrip()

    async def _stream(self, client: Any, send: Callable[[], Any], take: Callable[[Any], None]) -> None:
        """A client of the user's own stays on the user's loop, or on a thread if it blocks."""

        async def pump(emit: Callable[[Any], None]) -> None:
            stream = await send()
            events = aiter(self.sdk.events(stream))
            try:
                async for event in events:
                    emit(event)
            finally:
                with anyio.CancelScope(shield=True):
                    await events.aclose()
                    await (getattr(stream, "aclose", None) or stream.close)()

        def drain() -> Any:
            stream = send()
            try:
                yield from self.sdk.events(stream)
            finally:
                stream.close()

        if self.endpoint.client is None:
            await loop.relay(pump, take)
        elif hasattr(client, "__aenter__"):
            await pump(take)
        else:
            await drain_on_thread(drain, take)

    def _failure(self, error: Exception, client: Any, endpoint: Endpoint | None = None) -> tuple[EffectError, str]:
        """The error to raise, and the server's complaint if it has one."""
        if isinstance(error, EffectError):
            return error, ""
        endpoint = endpoint or self.endpoint
        url, credentials = self._identify(client)
        secrets = [
            found for found in (*credentials, urlsplit(url).password, *endpoint.possible_keys) if isinstance(found, str)
        ]
        if refusal := error.refusal if isinstance(error, Refused) else self.sdk.refusal(error):
            return refused(refusal, endpoint, address_of(url), secrets), complaint_of(refusal, endpoint)
        return broken(error, endpoint, address_of(url), secrets), ""
