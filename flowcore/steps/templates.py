"""`str.format` with bare names, so that a template reaches nothing but the values that it is given."""

import re
from collections.abc import Iterator, Mapping
from string import Formatter
from typing import Any

from flowcore.core import EffectError, FlowError

MAX_CHARACTERS = 10_000_000

_LONG_NUMBER = re.compile(r"[1-9]\d{4}")


def template(text: str, values: Mapping[str, Any]) -> str:
    """`text`, with each placeholder filled from `values`."""
    if missing := [name for name in placeholders(text) if name not in values]:
        raise FlowError(f"The template needs a value for {missing[0]!r}.")
    return _Bounded().vformat(text, (), values)


def placeholders(text: str) -> tuple[str, ...]:
    """The names that `text` uses, in order."""
    try:
        return tuple(dict.fromkeys(_names(text)))
    except (TypeError, ValueError) as error:
        raise FlowError(f"The template cannot be read: {error}. For a brace itself, write it twice.") from None


def _names(text: str, nested: bool = False) -> Iterator[str]:
    for _, name, spec, conversion in Formatter().parse(text):
        if name is None:
            continue
        if not name.isidentifier():
            raise FlowError(
                f"The placeholder {'{' + name[:80] + '}'!r} is not a bare field name, such as {{topic}}. "
                "For a brace itself, write it twice."
            )
        if conversion not in (None, "r", "s", "a"):
            raise FlowError(f"The placeholder {name!r} has the conversion {'!' + conversion!r}. Use !r, !s or !a.")
        if nested and "{" in (spec or ""):
            raise FlowError(f"The placeholder {name!r} is nested too deep. A format may hold only plain placeholders.")
        yield name
        yield from _names(spec or "", nested=True)


class _Bounded(Formatter):
    """A wide format, or a field that doubles on each round of a loop, is an error before it fills the memory."""

    written = 0

    def format_field(self, value: Any, format_spec: str) -> str:
        try:
            if _LONG_NUMBER.search(format_spec):
                raise ValueError("a width or precision may be at most 9999")
            text = format(value, format_spec)
        except (TypeError, ValueError, OverflowError) as error:
            problem = f"The template cannot write {value!r:.80} as {format_spec!r:.80}: {error}."
            raise EffectError(problem, kind="template") from None
        self.written += len(text)
        if self.written > MAX_CHARACTERS:
            raise EffectError(f"The template's text would be over {MAX_CHARACTERS:,} characters.", kind="template")
        return text
