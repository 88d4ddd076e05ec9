"""The process's HTTP clients, and a response that is read up to a limit. The async ones are for the shared loop."""

import logging
import os
import ssl
import zlib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import ContextVar
from functools import cache
from http.cookiejar import CookieJar, DefaultCookiePolicy
from typing import Any

import anyio
import attrs
import httpx2

from flowcore.handlers.http.loop import per_process

IDLE_SECONDS = 30.0  # An agent's tools may work for a while between two calls to its model.
MOST_IDLE = 32
OWN_HEADERS = {"user-agent": "flowcore", "accept": "*/*", "accept-encoding": "gzip"}

_PROXY_SETTINGS = [case(f"{name}_proxy") for name in ("http", "https", "all", "no") for case in (str.lower, str.upper)]
_TIMEOUT = httpx2.Timeout(600, connect=10)
_LIMITS = httpx2.Limits(max_connections=None, max_keepalive_connections=MOST_IDLE, keepalive_expiry=IDLE_SECONDS)

# The libraries log each whole URL, and each redirect's. A private feed has its token there.
_unlogged = ContextVar("flowcore.http.unlogged", default=False)
for _logger in ("httpx2", "httpcore2.http11"):
    logging.getLogger(_logger).addFilter(lambda _: not _unlogged.get())


@attrs.frozen
class Answer:
    """A response. `cut` says that its body was longer than `body`."""

    url: httpx2.URL
    status: int
    headers: httpx2.Headers
    charset: str | None
    body: bytes
    cut: bool


@cache
def tls() -> ssl.SSLContext:
    """Loading the certificates takes longer than many a request, so clients share them."""
    return httpx2.create_ssl_context()


def no_cookies() -> CookieJar:
    """A shared client keeps no cookies, which would pass from one user of it to another."""
    return CookieJar(DefaultCookiePolicy(allowed_domains=()))


def pooled() -> httpx2.AsyncClient:
    """The client for servers that the operator chose. It uses the proxies that the environment names now."""
    client: httpx2.AsyncClient = _pooled(httpx2.AsyncClient, tls(), *map(os.environ.get, _PROXY_SETTINGS))
    return client


def pooled_blocking() -> httpx2.Client:
    """The same, for an SDK that is called from plain code."""
    client: httpx2.Client = _pooled(httpx2.Client, tls(), *map(os.environ.get, _PROXY_SETTINGS))
    return client


@per_process
def _pooled(kind: Any, verify: ssl.SSLContext, *proxies: object) -> Any:
    return kind(verify=verify, timeout=_TIMEOUT, limits=_LIMITS, cookies=no_cookies())


@per_process
def _idle(verify: ssl.SSLContext) -> dict[str, httpx2.AsyncClient]:
    return {}


@asynccontextmanager
async def direct(host: str) -> AsyncIterator[httpx2.AsyncClient]:
    """A client for reaching `host` by an address that has been checked. It uses no proxy, which would look again.

    Connections are pooled by address, and a certificate is checked only when one opens. So each host has its own
    client, or two names at one address would share a certificate.
    """
    idle = _idle(tls())
    client = idle.pop(host, None) or httpx2.AsyncClient(
        transport=httpx2.AsyncHTTPTransport(verify=tls(), limits=_LIMITS), cookies=no_cookies()
    )
    try:
        yield client
    finally:
        surplus = idle.pop(host, None) or (idle.pop(next(iter(idle))) if len(idle) >= MOST_IDLE else None)
        idle[host] = client
        if surplus:
            with anyio.CancelScope(shield=True):
                await surplus.aclose()


async def request(
    client: httpx2.AsyncClient, method: str, url: str | httpx2.URL, most_bytes: int, **options: Any
) -> Answer:
    """Make one request, and read at most `most_bytes` of its body. It fails with one of httpx2's errors."""
    options["headers"] = OWN_HEADERS | options.get("headers", {})
    logged = _unlogged.set(True)
    try:
        async with client.stream(method, url, **options) as response:
            body = await _body(response, most_bytes)
    except zlib.error as error:
        raise httpx2.DecodingError(str(error)) from None
    finally:
        _unlogged.reset(logged)
    headers, charset = response.headers, response.charset_encoding
    return Answer(response.url, response.status_code, headers, charset, body[:most_bytes], len(body) > most_bytes)


async def _body(response: httpx2.Response, most_bytes: int) -> bytes:
    """It is inflated here, since the client would inflate a whole chunk, whatever its size then."""
    body = bytearray()
    if not response.has_redirect_location:
        packed = response.headers.get("content-encoding", "").lower() in ("gzip", "x-gzip", "deflate")
        inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)
        async for chunk in response.aiter_raw():
            body += inflater.decompress(chunk, most_bytes + 1 - len(body)) if packed else chunk
            if len(body) > most_bytes or inflater.unused_data:
                break
    return bytes(body)
