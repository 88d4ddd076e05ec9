"""Who may talk to a server: the checks of a request's host, origin and token."""

import hmac
import re
from collections.abc import Collection
from contextlib import suppress
from ipaddress import ip_address

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Receive, Scope, Send

from flowcore.serve.bodies import refusal

_HOST = re.compile(r"(?:\[(?P<v6>[0-9a-f:.]+)\]|(?P<name>[\w.-]+))(?::\d{1,5})?", re.ASCII)


class Guard:
    """Middleware that refuses a request for a host that is not this one, or from a page that is not its own.

    Any web page can send requests to 127.0.0.1, and they carry its `Origin`. It can also point a name of its own at
    that address, and then they carry that name as their `Host`. Among `hosts`, "*" stands for any.
    """

    def __init__(self, app: ASGIApp, hosts: Collection[str] = (), origins: Collection[str] = ()) -> None:
        self.app, self.hosts, self.origins = app, hosts, origins

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        error = self._error(scope) if scope["type"] == "http" else None
        await (self.app if error is None else refusal(error))(scope, receive, send)

    def _error(self, scope: Scope) -> HTTPException | None:
        headers = Headers(scope=scope)
        host, origin = headers.get("host", "").lower(), headers.get("origin")
        name = host_name(host)
        if name is None or not (is_loopback(name) or name in (own_address(scope), *self.hosts) or "*" in self.hosts):
            return HTTPException(403, f"The Host {host[:100]!r} is not among the hosts that this server allows.")
        if origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}", *self.origins):
            return HTTPException(403, f"The Origin {origin[:100]!r} is not among the origins that this server allows.")
        return None


def is_loopback(name: str) -> bool:
    """Whether a name or an address, without a port, can only mean this machine. Nothing is looked up."""
    with suppress(ValueError):
        return ip_address(name.removeprefix("::ffff:")).is_loopback
    return name.lower() == "localhost"


def host_name(header: str) -> str | None:
    """The name in a `Host` header, in lower case and without its port, or None if it is malformed."""
    found = _HOST.fullmatch(header.lower())
    return found["v6"] or found["name"] if found else None


def own_address(scope: Scope) -> str:
    """The address at which a request arrived."""
    return str((scope.get("server") or [""])[0])


def came_over_a_network(scope: Scope) -> bool:
    """A request that came through a Unix socket, or from a test client, has no IP address and did not."""
    with suppress(ValueError):
        return not ip_address(own_address(scope).removeprefix("::ffff:")).is_loopback
    return False


def same_token(given: str | None, token: str) -> bool:
    """Whether `given` is the token. The time that this takes does not tell how much of it was right."""
    return bool(given) and hmac.compare_digest(*(str(one).encode(errors="surrogatepass") for one in (given, token)))
