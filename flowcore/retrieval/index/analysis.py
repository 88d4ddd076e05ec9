"""Text to terms, in any language and with none named.

A text gives two kinds of term. *Words* are whole words, which tantivy stems as English; in a script written without
spaces, short runs of characters stand in for them. *Grams* are the 4-letter pieces of each word, without accents. They
do for every language what a stemmer and a compound splitter do for one, and they forgive a slip in spelling.
"""

import re
import unicodedata
from collections.abc import Callable
from functools import lru_cache

import attrs

from flowcore.retrieval.documents.decoding import normalized

VERSION = 1
"""Raise this with any change to the terms of a stored text: an index then rebuilds itself."""

_GRAM = 4
_LONGEST_WORD = 64

_IDEOGRAPHS = "\u3005-\u3007\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U000323af"  # Han and kana
_HANGUL = "\uac00-\ud7a3"
_UNSPACED_ALPHABETS = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"  # Thai, Lao, Myanmar, Khmer
_RUNS = re.compile(
    f"(?P<syllables>[{_IDEOGRAPHS}{_HANGUL}]+)|(?P<letters>[{_UNSPACED_ALPHABETS}]+)"
    f"|[^{_IDEOGRAPHS}{_HANGUL}{_UNSPACED_ALPHABETS}]+"
)
_RUN_SIZES = {"syllables": (1, 2), "letters": (2, 3)}

# Written or left out at will: Hebrew and Arabic vowel points, tatweel, stress marks, variation selectors.
_OPTIONAL = re.compile("[\u0300-\u036f\u0591-\u05c7\u0610-\u061a\u0640\u064b-\u065f\u0670\ufe00-\ufe0f]")
_SAME_LETTER = dict(zip("أإآٱىیکةё", "ااااييكهе", strict=True))
_UNACCENTED = {"ı": "i", "ł": "l", "ø": "o", "đ": "d", "æ": "ae", "œ": "oe"}

# A question is mostly these, and a passage that shares nothing else with it is no answer.
_FUNCTION_WORDS = frozenset(
    re.findall(
        r"\w+",
        "a an and are as at be been but by can did do does for from had has have how i if in into is it its me my of"
        " on or s that the their there these they this to was we were what when where which who whom why will with"
        " you your",
    )
)


@attrs.frozen
class Word:
    word: str
    grams: tuple[str, ...] = ()


def document_terms(text: str) -> tuple[str, str]:
    """The words and the grams of `text`, each joined by spaces."""
    terms = [_token_terms(token) for token in _tokens(text)]
    return " ".join([words for words, _ in terms]), " ".join([grams for _, grams in terms])


def query_words(query: str) -> list[Word]:
    """The distinct words of `query`, but for English function words where it has others."""
    found = list(dict.fromkeys(word for token in _tokens(query) for word in _words(token)))
    acronyms = set() if query.isupper() else {word.lower() for word in re.findall(r"\b[A-Z]{2,}\b", query)}
    return [w for w in found if w.word not in _FUNCTION_WORDS or w.word in acronyms] or found


def _tokens(text: str) -> list[str]:
    return normalized("NFKC", text).casefold().translate(_FOLDED).split()


@lru_cache(maxsize=1 << 16)
def _token_terms(token: str) -> tuple[str, str]:
    words = _words(token)
    return " ".join([w.word for w in words]), " ".join([gram for w in words for gram in w.grams])


def _words(token: str) -> list[Word]:
    words: list[Word] = []
    for run in _RUNS.finditer(token):
        if run.lastgroup:
            pieces = [piece for size in _RUN_SIZES[run.lastgroup] for piece in _pieces(run[0], size)]
            words += map(Word, pieces or [run[0]])
        else:
            word = run[0][:_LONGEST_WORD]
            marked = f"_{word.translate(_PLAIN)}_"
            words.append(Word(word, () if word.isdigit() else tuple(_pieces(marked, _GRAM))))
    return words


def _pieces(text: str, size: int) -> list[str]:
    return [text[start : start + size] for start in range(len(text) - size + 1)]


class _Table(dict[int, str]):
    """A table for `str.translate` that works out each character when it first meets it."""

    def __init__(self, convert: Callable[[str], str]) -> None:
        self._convert = convert

    def __missing__(self, code: int) -> str:
        converted = self[code] = self._convert(chr(code))
        return converted


def _fold(char: str) -> str:
    category = unicodedata.category(char)
    if category == "Nd":
        return str(unicodedata.digit(char))
    if category[0] in "LMN":
        return "" if _OPTIONAL.match(char) else _SAME_LETTER.get(char, char)
    # Soft hyphens and joiners stand inside a word; a zero-width space stands between two.
    return "" if category == "Cf" and char != "\u200b" else " "


def _unaccent(char: str) -> str:
    return _UNACCENTED.get(char) or _OPTIONAL.sub("", unicodedata.normalize("NFD", char))


_FOLDED = _Table(_fold)
_PLAIN = _Table(_unaccent)
