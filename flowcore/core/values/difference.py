"""How two pieces of JSON data differ, in words."""

import json
from collections.abc import Iterator
from itertools import islice, zip_longest
from typing import Any

from flowcore.core.values.declared import MISSING

_CONTEXT, _SHOWN = 40, 200


def differences(old: Any, new: Any, path: str = "") -> Iterator[tuple[str, str, str]]:
    """Each place where they differ: its path, and the old and new value, cut down to the part that changed."""
    if old is new:
        return
    if isinstance(old, dict) and isinstance(new, dict):
        for key in {**old, **new}:
            yield from differences(old.get(key, MISSING), new.get(key, MISSING), f"{path}.{key}" if path else key)
    elif isinstance(old, list) and isinstance(new, list):
        for index, (a, b) in enumerate(zip_longest(old, new, fillvalue=MISSING)):
            yield from differences(a, b, f"{path}[{index}]")
    elif isinstance(old, str) and isinstance(new, str):
        if old != new:
            start = max(0, _in_common(old, new) - _CONTEXT)
            same_end = max(0, _in_common(old[start:][::-1], new[start:][::-1]) - _CONTEXT)
            yield path, _excerpt(old, start, same_end), _excerpt(new, start, same_end)
    elif type(old) is not type(new) or old != new:
        yield path, show(old), show(new)


def explain(old: Any, new: Any) -> str:
    """The first few differences, as lines to end a message with."""
    found = list(islice(differences(old, new), 6))
    lines = [f"\n  {path or 'value'}\n    recorded: {was}\n    now:      {now}" for path, was, now in found[:5]]
    return "".join(lines) + ("\n  and more" if len(found) > 5 else "")


def show(data: Any) -> str:
    """`data` on one short line, with control characters escaped."""
    if data is MISSING:
        return "(nothing)"
    text = json.dumps(data, ensure_ascii=False)
    text = text if len(text) <= _SHOWN else f"{text[: _SHOWN - 60]} ... {text[-55:]}"
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def _in_common(a: str, b: str) -> int:
    return next((index for index, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))


def _excerpt(text: str, start: int, same_end: int) -> str:
    return ("..." if start else "") + show(text[start : len(text) - same_end]) + ("..." if same_end else "")
