"""Comparing texts by their words, in any language."""

import re
import unicodedata
from itertools import pairwise

# Thai, Lao, Burmese, Khmer, kana and Han put no space between words.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_INDIC = "\u0900-\u0963\u0966-\u0dff"  # their vowel signs are not `\w`
_TOKEN = re.compile(rf"([{_UNSPACED}]+)|((?:[^\W{_UNSPACED}]|[{_INDIC}])+)")
_STEM = 5
_COMMON = frozenset(
    """a about all also an and any are as at be been but by can could did do does for from had has have he her his how i
    if in into is it its me my no not of on or our s she should so t than that the their them then there these they this
    to was we were what when where which who why will with would yes you your
    explain long many much please tell""".split()  # noqa: SIM905
)


def words(text: str) -> list[str]:
    """The words in order, in lower case. In a script with no spaces, each character is one."""
    return [word for run, spaced in _tokens(text) for word in run or [spaced]]


def vocabulary(text: str) -> frozenset[str]:
    """The words of three or more characters. In a script with no spaces, each pair of characters is one."""
    return frozenset(word for run, spaced in _tokens(text) for word in _pairs(run) or [spaced] if run or word[2:])


def terms(text: str) -> frozenset[str]:
    """What a text is about: its numbers, and the first letters of its uncommon words, which inflections share."""
    return frozenset(
        term for run, spaced in _tokens(text) if spaced not in _COMMON for term in _pairs(run) or [_stem(spaced)]
    )


def clipped(text: str, limit: int) -> str:
    """At most `limit` characters, of which an ellipsis is the last if any were cut."""
    return text if len(text) <= limit else f"{text[: limit - 1].rstrip()}…"


def one_line(text: str, limit: int) -> str:
    return clipped(" ".join(text.split()), limit)


def _tokens(text: str) -> list[tuple[str, str]]:
    return _TOKEN.findall(unicodedata.normalize("NFKC", text).casefold())


def _pairs(run: str) -> list[str]:
    return [run] if len(run) == 1 else [first + second for first, second in pairwise(run)]


def _stem(word: str) -> str:
    return word if word.isdecimal() else word.removesuffix("s")[:_STEM]
