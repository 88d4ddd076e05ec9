"""Keeping the values in `deps` out of errors and results."""

import json
import re
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from types import ModuleType
from typing import Any
from urllib.parse import quote, quote_plus

_SECRET_NAME = re.compile(r"token$|secret|passw|credential|authorization|(^|api|access|private)[_-]?key$", re.I)
_URL_PASSWORD = re.compile(r"://[^/\s:@]*:([^/\s]+)@")
_SHORTEST = 4  # anything shorter turns up in ordinary text by chance
_MOST_VALUES = 2000  # a dependency can be a whole database


def strings_in(deps: object) -> Iterator[tuple[str, bool]]:
    """The strings that `deps` holds, nearest first, each with whether its name marks it as a secret."""
    queue: deque[tuple[object, bool]] = deque([(deps, False)])
    room, seen = _MOST_VALUES, set()
    while queue:
        value, secret = queue.popleft()
        if isinstance(value, bytes):
            value = value.decode(errors="replace")
        if isinstance(value, str):
            yield value, secret
            yield from ((password, True) for password in _URL_PASSWORD.findall(value))
            if value.startswith(("Bearer ", "Basic ")):
                yield value.partition(" ")[2], True
        elif id(value) not in seen:
            seen.add(id(value))
            # No one container may use up the room that its siblings need.
            members = list(islice(_members(value), room // 4))
            room -= len(members)
            queue += ((member, secret or bool(_SECRET_NAME.search(name))) for name, member in members)


def _members(value: object) -> Iterable[tuple[str, object]]:
    if isinstance(value, Mapping):
        return ((key if isinstance(key, str) else "", item) for key, item in value.items())
    if isinstance(value, list | tuple | set | frozenset):
        return zip(getattr(value, "_fields", [""] * len(value)), value, strict=True)
    if isinstance(value, type | ModuleType):
        return ()
    slots = [name for cls in type(value).__mro__ for name in getattr(cls, "__slots__", ()) if name[:2] != "__"]
    return [*getattr(value, "__dict__", {}).items(), *((name, getattr(value, name, None)) for name in slots)]


def spellings(secrets: Iterable[str]) -> list[str]:
    """Each secret as it is, and as a URL, JSON or a repr would show it. The longest come first."""
    found = set()
    for secret in secrets:
        if len(secret := secret.strip()) >= _SHORTEST:
            raw = secret.encode(errors="replace")
            found |= {secret, quote(raw), quote(raw, safe=""), quote_plus(raw)}
            found |= {json.dumps(secret)[1:-1], repr(secret)[1:-1]}
    return sorted(found, key=lambda spelling: (-len(spelling), spelling))


def scrub(data: Any, hidden: list[str]) -> Any:
    """Text or JSON data, without the `hidden` spellings."""
    if isinstance(data, str):
        for spelling in hidden:
            data = data.replace(spelling, "***")
    elif isinstance(data, dict):
        return {scrub(key, hidden): scrub(item, hidden) for key, item in data.items()}
    elif isinstance(data, list | tuple):
        return [scrub(item, hidden) for item in data]
    return data
