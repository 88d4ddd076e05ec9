"""Bytes as text, however they were saved."""

import codecs
from contextlib import suppress

from flowcore.handlers import charsets


def as_text(data: bytes, declared: str | None = None, *, cut: bool = False) -> str:
    """`data` by its byte order mark, else as `declared`, as UTF-8 or as Windows-1252.

    With `cut`, it may end in the middle of a character, which is left out.
    """
    if encoding := charsets.marked(data) or charsets.named(declared):
        with suppress(UnicodeError):  # UTF-16 with no mark to give its byte order
            return codecs.getincrementaldecoder(encoding)("replace").decode(data, not cut)
    try:
        return codecs.getincrementaldecoder("utf-8")().decode(data, not cut)
    except UnicodeDecodeError:
        return data.decode("cp1252", "replace")
