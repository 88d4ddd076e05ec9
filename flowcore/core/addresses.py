"""Addresses: the names of a run's entries.

An address is a path of segments, such as `round:2/attempt:2/answer/arm:0.1/Chat#0`. A segment is a node's name
(`answer`, or `answer~2` for the second of that name), or `kind:value`. An effect's address ends in its kind
and its count within that kind. Nothing in an address depends on timing.
"""

import re
from collections.abc import Iterator

_RESERVED = frozenset("%/#:~= ")
_ATTEMPT = re.compile(r"(?:^|(?<=/))attempt:[^/]*/")


def segment(text: str) -> str:
    """`text` with the characters that addresses use for themselves escaped."""
    if _RESERVED.isdisjoint(text) and text.isprintable():
        return text
    return "".join(_escaped(char) if char in _RESERVED or _is_control(char) else char for char in text)


def _is_control(char: str) -> bool:
    """Not `isprintable`, whose answer changes with Python's version."""
    return char < " " or "\x7f" <= char <= "\x9f" or "\ud800" <= char <= "\udfff"


def _escaped(char: str) -> str:
    return "".join(f"%{byte:02X}" for byte in char.encode("utf-8", "surrogatepass"))


def without_attempts(address: str) -> str:
    """The address that this entry would have had on first attempts."""
    return _ATTEMPT.sub("", address)


def visit_of(address: str) -> str:
    """The visit that made the effect at `address`, whatever the attempt."""
    return re.sub(r"(/arm:[^/]*)*/[^/]*$", "", without_attempts(address))


def in_order(address: str) -> str:
    """A sort key that puts `item:2` before `item:10`."""
    return re.sub(r"\d+", lambda number: number[0].zfill(12), address)


def enclosing(address: str) -> Iterator[str]:
    """The addresses that `address` lies under, outermost first."""
    end = address.find("/")
    while end != -1:
        yield address[:end]
        end = address.find("/", end + 1)
