"""Bytes as text, by the encoding that a file or a page says it has."""

import codecs
from contextlib import suppress

_MARKS = {  # UTF-32's begins with UTF-16's, so it comes first
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
_NOT_FOR_FILES = {"charmap", "idna", "punycode", "raw-unicode-escape", "unicode-escape"}


def marked(data: bytes) -> str | None:
    """The encoding of the byte order mark that `data` begins with."""
    return next((encoding for mark, encoding in _MARKS.items() if data.startswith(mark)), None)


def named(label: str | None) -> str | None:
    """The encoding that `label` means, or None if no file is saved in such a one."""
    try:
        name = codecs.lookup(label or "").name
        b"\0".decode(name, "replace")  # refuses the codecs that do not give text
    except (LookupError, ValueError):
        return None
    # As in a browser, Latin-1 and ASCII mean Windows-1252.
    return None if name in _NOT_FOR_FILES else {"iso8859-1": "cp1252", "ascii": "cp1252"}.get(name, name)


def as_text(data: bytes, declared: str | None = None, *, cut: bool = False) -> str:
    """`data` by its byte order mark, else as `declared`, as UTF-8 or as Windows-1252.

    With `cut`, it may end in the middle of a character, which is left out.
    """
    if encoding := marked(data) or named(declared):
        with suppress(UnicodeError):  # UTF-16 with no mark to give its byte order
            return codecs.getincrementaldecoder(encoding)("replace").decode(data, not cut)
    try:
        return codecs.getincrementaldecoder("utf-8")().decode(data, not cut)
    except UnicodeDecodeError:
        return data.decode("cp1252", "replace")
