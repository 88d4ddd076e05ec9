"""One HTTP exchange with a remote source, and its failures as `EffectError`s."""

import json
import logging
import time
from contextlib import suppress
from contextvars import ContextVar
from functools import cache
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl, unquote, urlsplit

from flowcore.core import EffectError
from flowcore.handlers.refusals import retry_after, shown
from flowcore.retrieval.store import StoreError

if TYPE_CHECKING:
    import httpx

MAX_REPLY_BYTES = 20_000_000
TIMEOUT_SECONDS = 30.0

_fetching = ContextVar("flowcore.fetching", default=False)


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


def fetch(service: str, method: str, url: str, *, secret: str = "", **options: Any) -> tuple[bytes, "httpx.Response"]:
    """The body of a successful reply, and the reply. No error or log holds `url` or `secret`."""
    import httpx

    def failure(problem: str, kind: str, transient: bool, wait: float | None = None) -> EffectError:
        parts = urlsplit(url)
        secrets = [secret, unquote(parts.password or ""), *(value for _, value in parse_qsl(parts.query))]
        return EffectError(f"{service} {shown(problem, secrets)}.", kind=kind, transient=transient, retry_after=wait)

    if not (secret.isascii() and secret.isprintable()):
        raise EffectError(f"The key for {service} holds a character that no key has. Set it again.", kind="auth")
    body, deadline = bytearray(), time.monotonic() + TIMEOUT_SECONDS
    fetching = _fetching.set(True)
    try:
        with _client().stream(method, url, timeout=TIMEOUT_SECONDS, **options) as reply:
            for chunk in reply.iter_bytes():
                body += chunk
                if len(body) > MAX_REPLY_BYTES:
                    raise failure(f"sent more than {MAX_REPLY_BYTES // 10**6} MB.", "too_large", False)
                if time.monotonic() > deadline:
                    raise httpx.ReadTimeout("")
    except httpx.TimeoutException:
        raise failure(f"did not answer within {TIMEOUT_SECONDS:g} s.", "timeout", True) from None
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        transient = isinstance(error, httpx.NetworkError | httpx.RemoteProtocolError)
        raise failure(f"cannot be reached: {error}", "connection", transient) from None
    finally:
        _fetching.reset(fetching)
    if reply.is_success:
        return bytes(body), reply

    status, detail = reply.status_code, reply.reason_phrase
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        detail = str(json.loads(body)["error"]["message"])  # as all of Google's APIs put it
    kind = {401: "auth", 403: "auth", 429: "rate_limit"}.get(status, "server" if status >= 500 else "bad_request")
    if "API key not valid" in detail:  # Google answers a wrong key with a 400
        kind = "auth"
    transient = status in (408, 429) or status >= 500
    raise failure(f"answered {status}: {detail}", kind, transient, retry_after(reply.headers))


def fetch_json(service: str, method: str, url: str, **options: Any) -> dict[str, Any]:
    body, _ = fetch(service, method, url, **options)
    with suppress(ValueError, RecursionError):
        if isinstance(reply := json.loads(body), dict):
            return reply
    raise EffectError(f"{service} did not answer with a JSON object. Check its base_url.", kind="bad_reply")


@cache
def _client() -> "httpx.Client":
    """One for all sources, to keep connections. It keeps no cookies, which would pass from one source to another."""
    from http.cookiejar import CookieJar, DefaultCookiePolicy

    import httpx

    # httpx logs each whole URL, and httpcore each redirect's. A private feed has its token there.
    for name in ("httpx", "httpcore.http11"):
        logging.getLogger(name).addFilter(lambda _: not _fetching.get())
    return httpx.Client(cookies=CookieJar(DefaultCookiePolicy(allowed_domains=())), headers={"user-agent": "flowcore"})
