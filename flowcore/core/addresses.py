"""Addresses: the names of a run's entries.

An address is a path of segments, such as `round:2/attempt:2/answer/arm:0.1/Chat#0`. A segment is a node's name
(`answer`, or `answer~2` for the second of that name), or `kind:value`. An effect's address ends in its kind
and its count within that kind. Nothing in an address depends on timing.
"""

import re
from collections.abc import Iterator

_RESERVED = re.compile(r"[%/#:~=\x00-\x20\x7f-\x9f\ud800-\udfff]")
_ATTEMPT = re.compile(r"(?:^|(?<=/))attempt:[^/]*/")


def segment(text: str) -> str:
    """`text` with the characters that addresses use for themselves escaped."""
    return _RESERVED.sub(lambda found: f"%{ord(found[0]):02X}", text)


def without_attempts(address: str) -> str:
    """The address that this entry would have had on first attempts."""
    return _ATTEMPT.sub("", address)


def in_order(address: str) -> str:
    """A sort key that puts `item:2` before `item:10`."""
    return re.sub(r"\d+", lambda number: number[0].zfill(12), address)


def enclosing(address: str) -> Iterator[str]:
    """The addresses that `address` lies under, outermost first."""
    end = address.find("/")
    while end != -1:
        yield address[:end]
        end = address.find("/", end + 1)
