"""One HTTP exchange for a web tool: every hop's address is checked, and time and size are limited."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import anyio
import attrs
import httpx2

from flowcore.core import EffectError
from flowcore.handlers.http import loop
from flowcore.handlers.http.clients import Answer, direct, request
from flowcore.handlers.tools.settings import Settings
from flowcore.handlers.tools.standard.addresses import allowed_addresses

_MOST_REDIRECTS = 10


def web_url(url: str, base: httpx2.URL | None = None) -> httpx2.URL:
    """`url`, if it is one that the web tools can ask for."""
    try:
        parsed = base.join(url) if base else httpx2.URL(url.strip())
        if (
            parsed.scheme in ("http", "https")
            and parsed.host
            and "%" not in parsed.host
            and 0 < port_of(parsed) < 65536
        ):
            return parsed
    except (httpx2.InvalidURL, ValueError):
        pass
    what = "The server's redirect to " if base else ""
    raise EffectError(f"{what}{url!r:.200} is not an http:// or https:// URL.", kind="invalid_arguments")


def port_of(url: httpx2.URL) -> int:
    return url.port if url.port is not None else 443 if url.scheme == "https" else 80


async def exchange(
    settings: Settings,
    url: httpx2.URL,
    seconds: float,
    most_bytes: int,
    method: str = "GET",
    headers: Mapping[str, str] | None = None,
    content: bytes | None = None,
) -> Answer:
    """Make the request, and follow its redirects."""
    given = {name.lower(): value for name, value in (headers or {}).items()}
    unsafe = method not in ("GET", "HEAD")
    with anyio.move_on_after(seconds):
        for hop in range(_MOST_REDIRECTS + 1):
            try:
                answer = await loop.run(partial(_hop, settings, method, url, given, content, most_bytes))
                if not _redirects(answer.status, answer.headers):
                    return answer
                target = web_url(answer.headers["location"], url)
            except EffectError as error:
                if hop and unsafe:  # the first server did get the request
                    raise EffectError(error.message, kind=error.kind, in_doubt=True) from None
                raise
            if (target.scheme, target.netloc) != (url.scheme, url.netloc):  # any other header may hold a key
                given = {name: value for name, value in given.items() if name == "content-type"}
            if (answer.status == 303 and method != "HEAD") or (answer.status in (301, 302) and method == "POST"):
                method, content = "GET", None
            url = target
        raise EffectError(f"{url.host} redirected more than {_MOST_REDIRECTS} times.", kind="http", in_doubt=unsafe)
    raise EffectError(f"{url.host} did not answer in {seconds:g} s.", kind="timeout", transient=True)


def _redirects(status: int, headers: httpx2.Headers) -> bool:
    return status in (301, 302, 303, 307, 308) and "location" in headers


async def _hop(
    settings: Settings, method: str, url: httpx2.URL, given: Mapping[str, str], content: bytes | None, most_bytes: int
) -> Answer:
    host = url.raw_host.decode()
    addresses = await allowed_addresses(settings, host, port_of(url))
    options: dict[str, Any] = {
        "headers": {"host": url.netloc.decode(), **given},
        "content": content,
        "extensions": {"sni_hostname": host},  # the certificate is checked against this name
    }
    async with direct(host) as client:
        for address in addresses:
            wait = httpx2.Timeout(None, connect=None if address == addresses[-1] else 5)
            try:
                answer = await request(client, method, url.copy_with(host=address), most_bytes, timeout=wait, **options)
                return attrs.evolve(answer, url=url.copy_with(userinfo=b""))
            except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
                fault = str(error)
            except (httpx2.LocalProtocolError, UnicodeEncodeError):
                message = "A header cannot be sent. Use ASCII with no line breaks, and leave out Content-Length."
                raise EffectError(message, kind="invalid_arguments") from None
            except (httpx2.HTTPError, httpx2.InvalidURL) as error:
                message = f"The answer from {host} was broken: {str(error) or type(error).__name__}"
                raise EffectError(message, kind="connection", transient=True) from None
    passing = "CERTIFICATE" not in fault
    raise EffectError(f"Cannot connect to {host}: {fault}", kind="connection", transient=passing, in_doubt=False)
