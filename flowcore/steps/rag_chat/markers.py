"""The markers, such as [1], [2, 3], [1-3] and 【1】, by which an answer names its passages."""

import re

from flowcore.core import edition

_NUMBERS = r"\d{1,3}(?: ?[-–—~,;，、] ?\d{1,3}){0,40}"
_RANGE = re.compile(r"(\d+)(?: ?[-–—~] ?(\d+))?")
# Code is matched too, so that the subscript in `items[1]` is passed over. Some models add a place, as in 【1†L3】.
_MARKER = re.compile(rf"`[^`]*`| ?[\[【［]\^?({_NUMBERS})(?:†[^\]】\n]{{0,80}})?[\]】］](?!\()")
_FIRST_MARKER = re.compile(r"`[^`]*`| ?\[\^?(\d{1,3}(?:, ?\d{1,3})*)\](?!\()")
# A marker after the full stop belongs to the sentence before it.
_WORDS = r"(?:`[^`]*`|[^\n.!?。！？]|[.!?](?=\w))+[.!?。！？]*"
_SENTENCE = re.compile(rf"{_WORDS}(?: ?[\[【［]\^?\d[^\]】］\n]{{0,80}}[\]】］])*")
_FIRST_SENTENCE = re.compile(rf"{_WORDS}(?: ?\[\^?[\d, ]{{1,40}}\])*")


def marked(text: str) -> list[int]:
    ranges = (found for numbers in _marker().findall(text) for found in _RANGE.findall(numbers))
    return [number for first, last in ranges for number in range(int(first), int(last or first) + 1)]


def unmarked(text: str) -> str:
    return _marker().sub(lambda found: "" if found[1] else found[0], text)


def sentences(text: str) -> list[str]:
    """Each sentence or line, with its markers."""
    return (_FIRST_SENTENCE if edition() < 2 else _SENTENCE).findall(text)


def _marker() -> re.Pattern[str]:
    return _FIRST_MARKER if edition() < 2 else _MARKER
