"""Bytes as text, however they were saved."""

import codecs
from contextlib import suppress

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",  # before UTF-16, whose mark it starts with
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}


def as_text(data: bytes, declared: str | None = None, *, cut: bool = False) -> str:
    """`data` by its byte order mark, else as `declared`, as UTF-8 or as Windows-1252.

    With `cut`, it may end in the middle of a character, which is left out.
    """
    if encoding := next((name for mark, name in _MARKS.items() if data.startswith(mark)), declared):
        with suppress(LookupError, ValueError):
            b"\0".decode(encoding, "replace")  # refuses the codecs that do not give text
            # Pages that say Latin-1 mean its superset, as browsers know.
            encoding = "cp1252" if codecs.lookup(encoding).name == "iso8859-1" else encoding
            return codecs.getincrementaldecoder(encoding)("replace").decode(data, not cut)
    try:
        return codecs.getincrementaldecoder("utf-8")().decode(data, not cut)
    except UnicodeDecodeError:
        return data.decode("cp1252", "replace")
