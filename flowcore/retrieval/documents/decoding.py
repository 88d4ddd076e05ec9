"""Bytes to text. `as_text` is the one place where flowcore does that for what users and servers give it."""

import codecs
import re
import unicodedata
from typing import Literal

_UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
# With the code page of another alphabet among these, or a Central European one, chardet misreads text such as "£50".
_GUESSED = ("cp1252", "cp1254", "cp932", "euc_jp", "gb18030", "cp950", "cp949")
_AS_IN_A_BROWSER = {"iso8859-1": "cp1252", "ascii": "cp1252"}

_CHARSET = re.compile(rb"""<(?:meta[^>]{0,200}charset|\?xml[^>]{0,80}encoding)\s*=\s*["']?([\w-]+)""", re.IGNORECASE)
CONTROL = re.compile("[\x00-\x08\x0e-\x1f\x7f-\x9f\ufeff]")
COLOUR = re.compile(r"\x1b\[[0-9;]{0,20}m")
_SPACES = re.compile("[\x85\xa0\u2007\u2028\u2029\u202f]")
_LINE_END = re.compile("\r\r?\n|[\r\x0b\x0c]")
_STRETCH = re.compile(r".{1,1000}\S{0,100}[^\w\s]{0,30}", re.DOTALL)  # ends after a word, or else after its accents


def as_text(data: bytes, encoding: str | None = None, *, cut: bool = False) -> str:
    """The text in `data`. If it is not Unicode, it is in `encoding`, or with none named, in chardet's best guess.

    With `cut`, it may end in the middle of a character, which is left out.
    """
    import chardet

    named = known_encoding(encoding)
    candidates = [named] if named and not named.startswith("utf") else _GUESSED
    found = chardet.detect(
        data, include_encodings=[*_UNICODE, *candidates], no_match_encoding=candidates[0], max_bytes=len(data) or 1
    )
    return codecs.getincrementaldecoder(found["encoding"] or "utf-8")("replace").decode(data, not cut)


def known_encoding(label: str | None) -> str | None:
    """The encoding that `label` names, or None if no file is saved in such a one."""
    from chardet.registry import lookup_encoding

    name = lookup_encoding(label) if label and label.isprintable() else None
    return name and _AS_IN_A_BROWSER.get(name, name)


def declared_encoding(data: bytes) -> str | None:
    """The encoding that a page of HTML or XML says it has."""
    declared = _CHARSET.search(data[:4096])
    return declared[1].decode() if declared else None


def tidy(text: str) -> str:
    """`text` with one kind of line end, space and accent, and with nothing that a terminal would obey."""
    text = COLOUR.sub("", text.encode("utf-16", "surrogatepass").decode("utf-16", "replace"))
    return normalized("NFC", CONTROL.sub("", _SPACES.sub(" ", _LINE_END.sub("\n", text))))


def normalized(form: Literal["NFC", "NFKC"], text: str) -> str:
    """A stretch at a time, since Python sorts a run of accents in quadratic time."""
    return "".join([unicodedata.normalize(form, stretch) for stretch in _STRETCH.findall(text)])
