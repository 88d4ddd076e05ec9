"""Which addresses the web tools may connect to."""

import socket
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

import anyio

from flowcore.core import EffectError
from flowcore.handlers.tools.settings import Settings

_GLOBAL_UNICAST = ip_network("2000::/3")
_NAT64 = ip_network("64:ff9b::/96")
# Some versions of Python count these as global. The second is Azure's service for its own machines.
_ALSO_PRIVATE = (ip_network("192.0.0.0/24"), ip_network("168.63.129.16/32"))


def is_public(address: str) -> bool:
    """Whether `address` is one host on the internet. An IPv6 address that wraps an IPv4 one counts as that."""
    ip = ip_address(address)
    if isinstance(ip, IPv6Address):
        wrapped = IPv4Address(ip.packed[-4:]) if ip in _NAT64 else ip.ipv4_mapped or ip.sixtofour
        return is_public(str(wrapped)) if wrapped else ip in _GLOBAL_UNICAST and ip.is_global and not ip.teredo
    return ip.is_global and not ip.is_multicast and not any(ip in network for network in _ALSO_PRIVATE)


def is_allowed(settings: Settings, host: str, address: str, port: int) -> bool:
    """Whether `host`, found at `address`, is public or has a `net:` grant."""
    # A grant of "net:10.0.*" is about addresses, and must not match the name 10.0.example.com.
    names = [address] if host.partition(".")[0].isdigit() else [address, host]
    return is_public(address) or any(settings.grants(f"net:{name}{end}") for name in names for end in ("", f":{port}"))


async def allowed_addresses(settings: Settings, host: str, port: int) -> list[str]:
    """The addresses to connect to. Connecting by name would ask again, and might get a private one."""
    try:
        found = await anyio.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        passing = getattr(error, "errno", None) == socket.EAI_AGAIN
        raise EffectError(
            f"The host {host!r:.200} was not found.", kind="connection", transient=passing, in_doubt=False
        ) from None
    addresses = dict.fromkeys(str(info[4][0]) for info in sorted(found, key=lambda info: info[0] != socket.AF_INET))
    if allowed := [address for address in addresses if is_allowed(settings, host, address, port)]:
        return allowed
    raise settings.denial(f"{host} is a private or loopback address, so reaching it", f"net:{host}:{port}")
