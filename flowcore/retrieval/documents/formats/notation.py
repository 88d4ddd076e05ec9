"""How plain text writes what a page shows by position or decoration: `10^6`, `~~30~~`, and the numbers of a list."""

import re
from collections.abc import Iterable
from itertools import groupby
from typing import NamedTuple

# Raised text that reads right on the line: the ending of an ordinal, a mark, or a reference in brackets.
_READS_LEVEL = re.compile(r"st|nd|rd|th|e|er|re|ème|[^\w+−-]+|\[.*\]", re.DOTALL)
_ROMAN = {"m": 1000, "cm": 900, "d": 500, "cd": 400, "c": 100, "xc": 90, "l": 50, "xl": 40}
_ROMAN |= {"x": 10, "ix": 9, "v": 5, "iv": 4, "i": 1}


class Span(NamedTuple):
    """`shift` is 1 for a superscript and -1 for a subscript."""

    text: str
    shift: int = 0
    struck: bool = False


def written(spans: Iterable[Span]) -> str:
    """The text of `spans`, in which no raised, lowered or struck number joins its neighbour."""
    parts = []
    for struck, run in groupby(spans, lambda span: span.struck):
        text = _shifted(run)
        parts.append(text.replace(words, f"~~{words}~~", 1) if struck and (words := text.strip()) else text)
    return "".join(parts)


def _shifted(spans: Iterable[Span]) -> str:
    runs = [(shift, "".join(span.text for span in run)) for shift, run in groupby(spans, lambda span: span.shift)]
    parts = []
    for at, (shift, text) in enumerate(runs):
        before, after = runs[at - 1][1][-1:] if at else "", runs[at + 1][1][:1] if at + 1 < len(runs) else ""
        words, touches = text.strip(), after.isdigit() and not text[-1:].isspace()
        # A subscript after a letter is left as it is typed in a search: H2O.
        if words and (not _READS_LEVEL.fullmatch(words) if shift > 0 else shift and (before.isdigit() or touches)):
            inner = f"({words})" if touches or re.search(r".[ +−/-]", words) else words
            text = text.replace(words, f"{'^' if shift > 0 else '_'}{inner}", 1)
        parts.append(text)
    return "".join(parts)


def numeral(number: int, style: str) -> str:
    """`number` in the style of a list that begins with `style`: "1", "01", "a", "A", "i" or "I"."""
    if style not in ("a", "A", "i", "I") or not 0 < number < 4000:
        return str(number).zfill(2 if style == "01" else 1)
    if style in "aA":
        return chr(ord(style) + (number - 1) % 26) * ((number + 25) // 26)
    text = ""
    for letters, value in _ROMAN.items():
        times, number = divmod(number, value)
        text += letters * times
    return text if style == "i" else text.upper()


def whole(text: str | None, default: int) -> int:
    """The number in an attribute."""
    return int(text) if text and re.fullmatch(r"\s*-?[0-9]{1,9}\s*", text) else default
