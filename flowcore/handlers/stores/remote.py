"""One HTTP exchange with a remote source, and its failures as `EffectError`s."""

import json
import time
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Any

from flowcore.core.errors import EffectError
from flowcore.handlers.search import StoreError

if TYPE_CHECKING:
    import httpx

MAX_REPLY_BYTES = 20_000_000
TIMEOUT_SECONDS = 30.0


def web_address(url: str, what: str) -> str:
    """`url`, checked. It is never shown, as it may hold a token."""
    if not (isinstance(url, str) and url.lower().startswith(("http://", "https://"))):
        raise StoreError(f"{what} must be a URL that starts with http:// or https://.")
    return url


def fetch(service: str, method: str, url: str, *, secret: str = "", **options: Any) -> tuple[bytes, "httpx.Response"]:
    """The body of a successful reply, and the reply. No error holds `url` or `secret`."""
    import httpx

    def failure(problem: str, kind: str, transient: bool, retry_after: float | None = None) -> EffectError:
        message = f"{service} {problem.replace(secret, '***') if secret else problem}"
        return EffectError(message, kind=kind, transient=transient, retry_after=retry_after)

    if not (secret.isascii() and secret.isprintable()):
        raise EffectError(f"The key for {service} holds a character that no key has. Set it again.", kind="auth")
    body, deadline = bytearray(), time.monotonic() + TIMEOUT_SECONDS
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
    if reply.is_success:
        return bytes(body), reply

    status, detail, wait = reply.status_code, reply.reason_phrase, reply.headers.get("retry-after", "")
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        detail = str(json.loads(body)["error"]["message"])  # as all of Google's APIs put it
    kind = {401: "auth", 403: "auth", 429: "rate_limit"}.get(status, "server" if status >= 500 else "bad_request")
    transient = status in (408, 429) or status >= 500
    raise failure(f"answered {status}: {detail}", kind, transient, float(wait) if wait.isdecimal() else None)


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

    return httpx.Client(cookies=CookieJar(DefaultCookiePolicy(allowed_domains=())), headers={"user-agent": "flowcore"})
