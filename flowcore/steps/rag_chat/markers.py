"""The markers, such as [1] and [2, 3], by which an answer names its passages."""

import re

# Code is matched too, so that the subscript in `items[1]` is passed over.
_MARKER = re.compile(r"`[^`]*`| ?\[\^?(\d{1,3}(?:, ?\d{1,3})*)\](?!\()")
# A marker after the full stop belongs to the sentence before it.
_SENTENCE = re.compile(r"(?:`[^`]*`|[^\n.!?。！？]|[.!?](?=\w))+[.!?。！？]*(?: ?\[\^?[\d, ]{1,40}\])*")


def marked(text: str) -> list[int]:
    return [int(number) for numbers in _MARKER.findall(text) if numbers for number in numbers.split(",")]


def unmarked(text: str) -> str:
    return _MARKER.sub(lambda found: "" if found[1] else found[0], text)


def sentences(text: str) -> list[str]:
    """Each sentence or line, with its markers."""
    return _SENTENCE.findall(text)
