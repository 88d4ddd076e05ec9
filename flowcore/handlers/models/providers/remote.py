"""A model behind a provider's SDK.

A connection belongs to the event loop that opened it, and nothing says when a loop will end. So each call opens its
own and closes it, and handlers hold nothing that a loop, a thread or a fork could strand.
"""

import ssl
from collections.abc import Callable, Sequence
from functools import cache
from importlib import import_module
from typing import Any, Protocol, cast
from urllib.parse import urlsplit

import anyio
import attrs
import httpx2

from flowcore.core import EffectError, FlowError, MissingExtra, Usage
from flowcore.handlers.models.endpoint import Endpoint
from flowcore.handlers.models.exchange import Ask, PartialReply, drain_on_thread
from flowcore.handlers.models.providers.failures import Refusal, broken, refused

TIMEOUT = httpx2.Timeout(600, connect=10)
NO_KEY = "no-key"  # given none, an SDK would refuse to start, or look for credentials of its own


class Wire(Protocol):
    """A provider's module. `client` is its SDK's, plain or async, and what `send` gives is the same."""

    CLIENTS: tuple[type, ...]

    def connect(self, url: str, key: str, http: httpx2.Client | httpx2.AsyncClient) -> Any: ...
    def identify(self, client: Any) -> tuple[str, list[Any]]: ...
    def send(self, client: Any, endpoint: Endpoint, ask: Ask) -> Any: ...
    def read(self, chunk: Any, draft: PartialReply) -> None: ...
    def refusal(self, error: Exception) -> Refusal | None: ...
    def embed(self, client: Any, model: str, texts: Sequence[str]) -> tuple[list[list[float]], Usage]: ...


@cache
def tls() -> ssl.SSLContext:
    """Shared, since loading the certificates costs more than the rest of a call."""
    return httpx2.create_ssl_context()


@cache
def _wire(name: str) -> Wire:
    try:
        return cast(Wire, import_module(f"{__package__}.{name}"))
    except ImportError:
        raise MissingExtra(f"A model from {name}", name) from None


@attrs.frozen
class Remote:
    """Making one imports the SDK, which takes a while."""

    endpoint: Endpoint
    wire: Wire

    @classmethod
    def at(cls, endpoint: Endpoint) -> "Remote":
        wire = _wire(endpoint.provider.wire)
        if endpoint.client is not None and not isinstance(endpoint.client, wire.CLIENTS):
            wanted = " or ".join(kind.__name__ for kind in wire.CLIENTS)
            raise FlowError(
                f"The client for {endpoint.name} must be the {endpoint.provider.wire} SDK's {wanted},"
                f" not {type(endpoint.client).__name__}."
            )
        tls()
        return cls(endpoint, wire)

    @property
    def model(self) -> str:
        return self.endpoint.model

    async def answer(self, ask: Ask, draft: PartialReply) -> None:
        if self.endpoint.client is not None:
            return await self._answer(self.endpoint.client, ask, draft)
        url, key = self.endpoint.url(), self.endpoint.key()
        http = httpx2.AsyncClient(verify=tls(), timeout=TIMEOUT)
        try:
            await self._answer(self.wire.connect(url, key or NO_KEY, http), ask, draft)
        finally:
            await _closed(http.aclose)

    def embed(self, batches: Sequence[Sequence[str]], spent: Callable[[Usage], None]) -> list[list[float]]:
        if self.endpoint.client is not None:
            return self._embed(self.endpoint.client, batches, spent)
        url, key = self.endpoint.url(), self.endpoint.key()
        with httpx2.Client(verify=tls(), timeout=TIMEOUT) as http:
            return self._embed(self.wire.connect(url, key or NO_KEY, http), batches, spent)

    async def _answer(self, client: Any, ask: Ask, draft: PartialReply) -> None:
        heard = False

        def take(chunk: Any) -> None:
            nonlocal heard
            heard = True
            self.wire.read(chunk, draft)

        try:
            if is_async(client):
                stream = await self.wire.send(client, self.endpoint, ask)
                try:
                    async for chunk in stream:
                        take(chunk)
                finally:
                    await _closed(getattr(stream, "aclose", None) or stream.close)
            else:
                await drain_on_thread(lambda: self.wire.send(client, self.endpoint, ask), take)
            if draft.finish_reason:
                return
            if heard:
                raise httpx2.ReadError("the reply ended early")
            raise ValueError("the reply was not a stream of events")
        except Exception as error:
            failure = self._failure(error, client)
        raise failure  # out here it has no __context__, which would hold the request and its key

    def _embed(
        self, client: Any, batches: Sequence[Sequence[str]], spent: Callable[[Usage], None]
    ) -> list[list[float]]:
        vectors: list[list[float]] = []
        try:
            for batch in batches:
                found, usage = self.wire.embed(client, self.endpoint.model, batch)
                spent(usage)
                if len(found) != len(batch):
                    raise ValueError(f"{len(found)} vectors came for {len(batch)} texts")
                vectors += found
            return vectors
        except Exception as error:
            failure = self._failure(error, client)
        raise failure

    def _failure(self, error: Exception, client: Any) -> EffectError:
        if isinstance(error, EffectError):
            return error
        url, credentials = self.wire.identify(client)
        parts = urlsplit(url)
        server = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}"
        secrets = [secret for secret in (*credentials, parts.password) if isinstance(secret, str)]
        if refusal := self.wire.refusal(error):
            return refused(refusal, self.endpoint, server, secrets)
        return broken(error, self.endpoint, server, secrets)


def is_async(client: Any) -> bool:
    return hasattr(client, "__aenter__")


async def _closed(close: Callable[[], Any]) -> None:
    with anyio.CancelScope(shield=True):
        await close()
