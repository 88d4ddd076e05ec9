"""A file to hits."""

from collections.abc import Callable
from importlib import import_module
from pathlib import Path, PurePosixPath

from flowcore.core import MissingExtra
from flowcore.effects.search import Hit
from flowcore.retrieval.documents.cutting import cut
from flowcore.retrieval.documents.decoding import tidy
from flowcore.retrieval.documents.document import MAX_FILE_BYTES, MAX_UNPACKED_BYTES, Document, Unreadable

VERSION = 2
"""Raise this when a file would give other passages: the next sync then reads every file again."""

_READERS = {
    **dict.fromkeys((".md", ".markdown", ".mdx"), "markdown.read_markdown"),
    **dict.fromkeys(("", ".txt", ".text", ".rst", ".adoc", ".org"), "markdown.read_text"),
    **dict.fromkeys((".html", ".htm", ".xhtml"), "html.read_html"),
    **dict.fromkeys((".csv", ".tsv"), "records.read_csv"),
    **dict.fromkeys((".jsonl", ".ndjson"), "records.read_json_lines"),
    **dict.fromkeys((".srt", ".vtt"), "subtitles.read_subtitles"),
    ".pdf": "pdf.read_pdf",
    ".docx": "docx.read_docx",
}


def read(file: Path, name: str) -> tuple[list[Hit], str]:
    """The passages of `file`, which they call `name`, and which parts of it could not be read.

    Raises `Unreadable` for what lies in the file, and `OSError` or `MissingExtra` for what may pass.
    """
    path = PurePosixPath(name)
    reader = _reader(path.suffix.lower())
    if file.stat().st_size > MAX_FILE_BYTES:
        raise Unreadable(f"it is larger than {MAX_FILE_BYTES // 10**6} MB; split it")
    with file.open("rb") as opened:
        data = opened.read(MAX_FILE_BYTES)
    if not data:
        raise Unreadable("it is empty")
    try:
        document = reader(data)
        hits = _hits(document, path)
    except Unreadable:
        raise
    except Exception as error:  # a parser may raise anything at a damaged file
        detail = " ".join(tidy(str(error)).split())[:200] or type(error).__name__
        raise Unreadable(f"it is damaged, or not a {path.suffix or 'text'} file ({detail})") from error
    if not hits:
        raise Unreadable(document.gaps or "it holds no text")
    return hits, document.gaps and f"{document.gaps}; the rest was read"


def passage_id(name: str, number: int) -> str:
    return f"{name}#{number}"


def _reader(suffix: str) -> Callable[[bytes], Document]:
    if suffix not in _READERS:
        raise Unreadable(f"flowcore does not read {suffix} files")
    module, function = _READERS[suffix].split(".")
    try:
        reader: Callable[[bytes], Document] = getattr(import_module(f"{__package__}.{module}"), function)
    except ImportError:
        raise MissingExtra(f"Reading {suffix} files", "documents") from None
    return reader


def _hits(document: Document, path: PurePosixPath) -> list[Hit]:
    hits: list[Hit] = []
    name, size = str(path), 0
    cover: list[Hit] = []
    for section in document.sections:
        title = tidy(section.title or document.title or path.stem)
        metadata = {**section.place, "path": name}
        labels = len(title) + len(repr(section.place))
        for text in cut(map(tidy, section.paragraphs)):
            hit = Hit(passage_id(name, len(hits) + 1), text, 0.0, title, name, "document", metadata)
            # Every passage is found by the title. One that is only the title would outrank them, and say nothing.
            (cover if text.casefold().split() == document.title.casefold().split() else hits).append(hit)
            if (size := size + len(text) + labels) > MAX_UNPACKED_BYTES:
                raise Unreadable(f"its passages come to more than {MAX_UNPACKED_BYTES // 10**6} MB; split it")
    return hits or cover[:1]
