"""Who may talk to a server of flowcore's. These checks know no web framework, so every such server shares them."""

import hmac
import ipaddress
import re
from collections.abc import Collection

_HOST = re.compile(r"(?:\[(?P<v6>[0-9a-f:.]+)\]|(?P<name>[\w.-]+))(?::\d{1,5})?", re.ASCII)


def is_loopback(name: str) -> bool:
    """Whether a name or an address, without a port, can only mean this machine. Nothing is looked up."""
    try:
        return ipaddress.ip_address(name).is_loopback
    except ValueError:
        return name.lower() == "localhost"


def host_name(header: str | None) -> str | None:
    """The name in a `Host` header, in lower case and without its port, or None if it is malformed."""
    found = _HOST.fullmatch((header or "").lower())
    return found["v6"] or found["name"] if found else None


def host_allowed(header: str | None, hosts: Collection[str] = ()) -> bool:
    """Whether a `Host` header names this machine or one of `hosts`, among which "*" stands for any.

    A web page can point a name of its own at 127.0.0.1. Its requests then arrive, but they carry that name.
    """
    name = host_name(header)
    return name is not None and (is_loopback(name) or name in hosts or "*" in hosts)


def origin_allowed(origin: str | None, host: str | None, origins: Collection[str] = ()) -> bool:
    """Whether a request comes from no web page, from a page of the server at `host`, or from one of `origins`."""
    if origin is None:
        return True
    own = (f"{scheme}://{host}".lower() for scheme in ("http", "https") if host)
    return origin.lower() in (*own, *origins)


def bearer(authorization: str | None) -> str | None:
    """The token in an `Authorization` header, if it has one."""
    scheme, _, token = (authorization or "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else None


def same_token(given: str | None, token: str) -> bool:
    """Whether `given` is the token. The time that this takes does not tell how much of it was right."""
    return bool(given) and hmac.compare_digest(*(str(one).encode(errors="surrogatepass") for one in (given, token)))
