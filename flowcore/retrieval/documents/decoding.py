"""Bytes to text, however the file was saved."""

import re
import unicodedata
from typing import Literal

from flowcore.retrieval.documents import charsets
from flowcore.retrieval.documents.document import Unreadable

_LATIN = ["cp1252", "cp1250", "cp1254", "cp1257", "mac_roman"]
_OTHER = ["cp1251", "koi8_r", "cp1253", "cp1255", "cp1256", "cp874", "cp932", "euc_jp", "gb18030", "cp950", "cp949"]
_SAMPLE = 100_000
_CONTROL = re.compile("[\x00-\x08\x0e-\x1f\x7f-\x9f\ufeff]")
_COLOUR = re.compile(r"\x1b\[[0-9;]{0,20}m")
_SPACES = re.compile("[\x85\xa0\u2007\u2028\u2029\u202f]")
_LINE_END = re.compile("\r\r?\n|[\r\x0b\x0c]")
_STRETCH = re.compile(r".{1,1000}\S{0,100}[^\w\s]{0,30}", re.DOTALL)  # ends after a word, or else after its accents


def decode(data: bytes, declared: str | None = None) -> str:
    """The text in `data`. `declared` is the encoding that the file names, believed only if it is not Unicode."""
    text = _COLOUR.sub("", _decoded(data, declared)).rstrip("\0\x1a")
    sample = text[:_SAMPLE]
    if len(_CONTROL.findall(sample)) + sample.count("\ufffd") > max(len(sample) // 50, 1):
        raise Unreadable("it is binary, not text")
    return tidy(text)


def tidy(text: str) -> str:
    """`text` with one kind of line end, space and accent, and with nothing that a terminal would obey."""
    text = _COLOUR.sub("", text.encode("utf-16", "surrogatepass").decode("utf-16", "replace"))
    return normalized("NFC", _CONTROL.sub("", _SPACES.sub(" ", _LINE_END.sub("\n", text))))


def normalized(form: Literal["NFC", "NFKC"], text: str) -> str:
    """A stretch at a time, since Python sorts a run of accents in quadratic time."""
    return "".join([unicodedata.normalize(form, stretch) for stretch in _STRETCH.findall(text)])


def _decoded(data: bytes, declared: str | None) -> str:
    if encoding := charsets.marked(data) or _unmarked_utf16(data[:_SAMPLE]):
        return data.decode(encoding, "replace")
    text = data.decode("utf-8", "replace")
    # Other encodings seldom make valid UTF-8 by chance, so a few bad bytes among good ones are only damage.
    damaged = text.count("\ufffd")
    if damaged * 2 <= len(text) - len(text.encode("ascii", "ignore")) - damaged:
        return text
    encoding = charsets.named(declared)
    return data.decode(encoding if encoding and not encoding.startswith("utf") else _guess(data), "replace")


def _unmarked_utf16(data: bytes) -> str | None:
    """Spaces, digits and line ends put a zero in every other byte, whatever the script."""
    even, odd = data[0::2].count(0), data[1::2].count(0)
    if max(even, odd) <= max(4 * min(even, odd), len(data) // 100, 1):
        return None
    return "utf-16-le" if odd > even else "utf-16-be"


def _guess(data: bytes) -> str:
    from charset_normalizer import from_bytes

    first = re.search(rb"[\x80-\xff]", data)
    sample = data[max((first.start() if first else 0) - 1000, 0) :][:_SAMPLE]
    sample = sample[: sample.rfind(b"\n") + 1] if len(sample) == _SAMPLE and b"\n" in sample else sample
    runs = re.findall(rb"[\x80-\xff]+", sample)
    # In a Latin script, the letters outside ASCII stand alone or in pairs.
    if sum(len(run) for run in runs if len(run) > 3) * 4 > sum(map(len, runs)):
        found = from_bytes(sample, cp_isolation=_OTHER).best()
        return found.encoding if found else "cp1252"
    return min(_LATIN, key=lambda encoding: _oddness(sample.decode(encoding, "replace")))


_ALPHABETS = (
    "àâæçéèêëîïôœùûüÿ",  # French
    "äöüßé",  # German
    "áéíñóúüºª",  # Spanish
    "áàâãçéêíóôõúºª",  # Portuguese
    "àèéìíòóùúçï",  # Italian, Catalan
    "åäöæøéšž",  # Nordic
    "áðéíóúýþæö",  # Icelandic
    "ąćęłńóśźż",  # Polish
    "áäčďéěíľňóôřšťúůýž",  # Czech, Slovak
    "áéíóöőúüű",  # Hungarian
    "çğıöşüâ",  # Turkish
    "ăâîşţ",  # Romanian
    "čćđšž",  # Croatian, Slovene
    "ąčęėįšųūž",  # Lithuanian
    "āčēģīķļņšūž",  # Latvian
)
_MISPLACED = re.compile(r"\ufffd|(?<=[a-z])(?:[À-ÖØ-ÞŠŽŒŸ]|[^\x00-\x7f\w’‘´–—…·\xa0\xad”“](?=[a-z])|[¹³¼¾](?=[a-z]))")


def _oddness(text: str) -> int:
    """How much speaks against `text` being rightly decoded: signs inside words, and letters of no one language."""
    letters = [char for char in re.findall(r"[^\x00-\x7f]", text.lower()) if char.isalpha()]
    foreign = min(sum(char not in alphabet for char in letters) for alphabet in _ALPHABETS)
    # A few borrowed words and names are no evidence.
    return len(_MISPLACED.findall(text)) + (foreign if foreign > max(len(letters) // 5, 5) else 0)
