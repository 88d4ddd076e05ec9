"""One HTTP exchange with a remote source, and its failures as `EffectError`s."""

import json
from contextlib import suppress
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl, unquote, urlsplit

import anyio

from flowcore.core import EffectError
from flowcore.handlers.http import loop
from flowcore.handlers.http.statuses import is_transient, kind_of, retry_after, shown
from flowcore.retrieval.store import StoreError

if TYPE_CHECKING:
    from flowcore.handlers.http.clients import Answer

MAX_REPLY_BYTES = 20_000_000
TIMEOUT_SECONDS = 30.0


def web_address(url: str, what: str) -> str:
    """`url`, checked. It is never shown, as it may hold a token."""
    with suppress(ValueError):
        if isinstance(url, str) and url.lower().startswith(("http://", "https://")):
            parts = urlsplit(url)
            if parts.hostname and parts.port != 0:
                return url
    raise StoreError(
        f"{what} must be a URL that starts with http:// or https://, "
        "with any special character in a password percent-encoded."
    )


def fetch(service: str, method: str, url: str, *, secret: str = "", **options: Any) -> "Answer":
    """A successful reply. No error or log holds `url` or `secret`."""
    import httpx2

    from flowcore.handlers.http.clients import pooled, request

    def failure(problem: str, kind: str, transient: bool, wait: float | None = None) -> EffectError:
        parts = urlsplit(url)
        secrets = [secret, unquote(parts.password or ""), *(value for _, value in parse_qsl(parts.query))]
        return EffectError(f"{service} {shown(problem, secrets)}.", kind=kind, transient=transient, retry_after=wait)

    if not (secret.isascii() and secret.isprintable()):
        raise EffectError(f"The key for {service} holds a character that no key has. Set it again.", kind="auth")

    async def ask() -> "Answer":
        with anyio.fail_after(TIMEOUT_SECONDS):
            return await request(pooled(), method, url, MAX_REPLY_BYTES, timeout=None, **options)

    try:
        reply = loop.run_blocking(ask)
    except TimeoutError:
        raise failure(f"did not answer within {TIMEOUT_SECONDS:g} s.", "timeout", True) from None
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        transient = isinstance(error, httpx2.NetworkError | httpx2.RemoteProtocolError)
        raise failure(f"cannot be reached: {error}", "connection", transient) from None
    if reply.cut:
        raise failure(f"sent more than {MAX_REPLY_BYTES // 10**6} MB.", "too_large", False)
    if httpx2.codes.is_success(status := reply.status):
        return reply

    detail = httpx2.codes.get_reason_phrase(status)
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        detail = str(json.loads(reply.body)["error"]["message"])  # This is where all of Google's APIs put it.
    kind = "auth" if "API key not valid" in detail else kind_of(status)  # Google answers a wrong key with a 400.
    raise failure(f"answered {status}: {detail}", kind, is_transient(status), retry_after(reply.headers))


def fetch_json(service: str, method: str, url: str, **options: Any) -> dict[str, Any]:
    body = fetch(service, method, url, **options).body
    with suppress(ValueError, RecursionError):
        if isinstance(reply := json.loads(body), dict):
            return reply
    raise EffectError(f"{service} did not answer with a JSON object. Check its base_url.", kind="bad_reply")
