"""A file to hits."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from hashlib import sha256
from importlib import import_module
from pathlib import Path, PurePosixPath
from typing import Any

import attrs

from flowcore.core import FlowcoreError, MissingExtra
from flowcore.effects.search import Hit
from flowcore.retrieval.documents.cutting import PASSAGE_BYTES, cut
from flowcore.retrieval.documents.decoding import known_encoding, tidy
from flowcore.retrieval.documents.document import (
    MAX_FILE_BYTES,
    MAX_UNPACKED_BYTES,
    Block,
    Document,
    Source,
    Unreadable,
    outlined,
)
from flowcore.retrieval.store import StoreError

VERSION = 4
"""Raise this when a file would give other passages: the next sync then reads every file again."""

INCLUDED = "included "
"""Begins the stamp of a file that is read only because `include` asks for it."""

WRONG_ENCODING = "its letters look wrong, so it may be in an encoding that has to be named, such as cp1251"

_TEXT, _PICTURE = "text.read_text", "pdf.ocr.read_picture"
_READERS = {
    **dict.fromkeys((".md", ".markdown", ".mdx"), "markdown.read_markdown"),
    **dict.fromkeys(("", ".txt", ".text"), _TEXT),
    ".rst": "text.read_rst",
    **dict.fromkeys((".adoc", ".asciidoc"), "text.read_asciidoc"),
    ".org": "text.read_org",
    **dict.fromkeys((".html", ".htm", ".xhtml"), "html.read_html"),
    **dict.fromkeys((".csv", ".tsv"), "records.read_csv"),
    **dict.fromkeys((".jsonl", ".ndjson"), "records.read_json_lines"),
    **dict.fromkeys((".srt", ".vtt"), "subtitles.read_subtitles"),
    ".ipynb": "notebook.read_notebook",
    ".eml": "mail.read_mail",
    ".pdf": "pdf.pages.read_pdf",
    ".docx": "office.word.read_word",
    ".odt": "office.opendocument.read_opendocument",
    ".pptx": "office.slides.read_slides",
    **dict.fromkeys((".xlsx", ".xlsm"), "office.sheets.read_sheets"),
    ".epub": "office.epub.read_epub",
    **dict.fromkeys((".png", ".jpg", ".jpeg", ".tif", ".tiff"), _PICTURE),
}
_SAVE_AS = {".doc": ".docx", ".rtf": ".docx", ".xls": ".xlsx", ".ods": ".xlsx", ".ppt": ".pptx", ".odp": ".pptx"}
# A file's own fields may not say where a passage is, or what it is filed under.
_PLACES = {"path", "folder", "heading", "headings", "line", "page", "page_start", "slide", "sheet", "row", "cell"}
_PLACES |= {"timestamp", "source_type", "url", "failed_sources"}
_LEAST_PASSAGE_BYTES = 100
# What another encoding's letters look like in Windows-1252: "Ìîñêâà", "Za¿ó³æ", "cafÃ©", "itâ€™s".
_GARBLED = re.compile("[À-ÿ]{5}|[a-z][¿³¹][a-zà-ÿ]|Ã[¡-¿]|â€")


class NoReader(FlowcoreError):
    """Nothing here reads this kind of file, though something did or may elsewhere."""


def _patterns(given: Any) -> tuple[str, ...]:
    patterns = tuple(given) if isinstance(given, list | tuple | set | frozenset) else (given,)
    if not all(isinstance(pattern, str) for pattern in patterns):
        raise StoreError(f"`include` takes a list of patterns, as in ['*.py'], not {given!r}.")
    return patterns


def _by_suffix(given: Any) -> dict[str, Callable[[bytes], str]]:
    given = {} if given is None else given
    if not (isinstance(given, Mapping) and all(isinstance(key, str) and callable(given[key]) for key in given)):
        raise StoreError("`readers` maps a suffix to a function from bytes to Markdown, as in {'.log': bytes.decode}.")
    return {f".{suffix.lower().lstrip('*.')}": reader for suffix, reader in given.items()}


@attrs.frozen(kw_only=True)
class Options:
    """How a sync reads. `Index.sync` says what each option means."""

    include: Sequence[str] = attrs.field(default=(), converter=_patterns)
    readers: Mapping[str, Callable[[bytes], str]] = attrs.field(default=None, converter=_by_suffix)
    passage_bytes: int = PASSAGE_BYTES
    encoding: str | None = None
    ocr: bool = False

    def __attrs_post_init__(self) -> None:
        if not isinstance(self.passage_bytes, int) or self.passage_bytes < _LEAST_PASSAGE_BYTES:
            raise StoreError(
                f"A passage's size is a number of bytes from {_LEAST_PASSAGE_BYTES}, not {self.passage_bytes!r}."
            )
        if self.encoding is not None and not (isinstance(self.encoding, str) and known_encoding(self.encoding)):
            raise StoreError(f"There is no encoding {self.encoding!r}. Name one such as 'cp1250' or 'shift_jis'.")
        if self.ocr:
            try:
                import_module(f"{__package__}.formats.pdf.ocr")
            except ImportError:
                raise MissingExtra("OCR", "ocr") from None

    def stamp(self, name: str) -> str:
        """Differs whenever these options may give the file `name` other passages."""
        own = self.readers.get(_suffix(name))
        reader = None if own is None else getattr(own, "__qualname__", type(own).__qualname__)
        options = (self.passage_bytes, self.encoding, self.ocr, reader)
        is_included = self.includes(name) and not own and _suffix(name) not in _READERS
        return f"{INCLUDED * is_included}{VERSION} {sha256(ascii(options).encode()).hexdigest()[:12]}"

    def includes(self, name: str) -> bool:
        return bool(self.include) and bool(self._included.match_file(name.lower()))

    @cached_property
    def _included(self) -> Any:
        from pathspec import GitIgnoreSpec

        try:
            return GitIgnoreSpec.from_lines(pattern.lower() for pattern in self.include)
        except ValueError as error:
            raise StoreError(f"`include` takes patterns as a .gitignore has them, such as '*.py': {error}.") from None


def read(file: Path, name: str, options: Options = Options()) -> tuple[list[Hit], str]:
    """The passages of `file`, which they call `name`, and which parts of it were left out.

    Raises `Unreadable` for what lies in the file, and `OSError`, `NoReader` or `MissingExtra` for what may pass.
    """
    suffix = _suffix(name)
    try:
        reader = _reader(name, options)
        if file.stat().st_size > MAX_FILE_BYTES:
            raise Unreadable(f"it is larger than {MAX_FILE_BYTES // 10**6} MB; split it")
        with file.open("rb") as opened:
            data = opened.read(MAX_FILE_BYTES)
        if not data:
            raise Unreadable("it is empty")
        hits, gaps = _passages(reader, Source(data, options.passage_bytes, options.encoding, options.ocr), name)
    except ImportError:
        raise MissingExtra(f"Reading {suffix} files", "documents") from None
    if not hits:
        raise Unreadable("; ".join(gaps) or "it holds no text")
    if any("\ufffd" in hit.text for hit in hits):
        gaps.append("some of its characters are damaged, or in an encoding that has to be named")
    elif options.encoding is None and any(_GARBLED.search(hit.text) for hit in hits):
        gaps.append(WRONG_ENCODING)
    return hits, "; ".join([*gaps, "the rest was read"]) if gaps else ""


def passage_id(name: str, number: int) -> str:
    return f"{name}#{number}"


def _suffix(name: str) -> str:
    return PurePosixPath(name).suffix.lower()


def _reader(name: str, options: Options) -> Callable[[Source], Document]:
    suffix = _suffix(name)
    if own := options.readers.get(suffix):
        return lambda source: _converted(own, source)
    known = _READERS.get(suffix) or (_TEXT if options.includes(name) else None)
    if known is None and suffix in _SAVE_AS:
        raise NoReader(f"flowcore does not read {suffix} files; save it as {_SAVE_AS[suffix]}")
    if known is None:
        raise NoReader(f"flowcore does not read {suffix} files unless asked; if it is text, include '*{suffix}'")
    if known == _PICTURE and not options.ocr:
        raise NoReader(f"flowcore does not read {suffix} files without OCR")
    module, _, function = known.rpartition(".")
    reader: Callable[[Source], Document] = getattr(import_module(f"{__package__}.formats.{module}"), function)
    return reader


def _converted(reader: Callable[[bytes], str], source: Source) -> Document:
    from flowcore.retrieval.documents.formats.markdown import unnumbered_blocks

    try:
        text = reader(source.data)
    except Exception as error:
        raise NoReader(f"its reader raised {type(error).__name__} ({_detail(error)})") from error
    if not isinstance(text, str):
        raise NoReader(f"its reader must give a string, and gave a {type(text).__name__}")
    return outlined(unnumbered_blocks(text))


def _passages(reader: Callable[[Source], Document], source: Source, name: str) -> tuple[list[Hit], list[str]]:
    try:
        document = reader(source)
        return _hits(document, PurePosixPath(name), source.passage_bytes), list(map(tidy, document.gaps))
    except (Unreadable, NoReader, ImportError):
        raise
    except Exception as error:  # A parser may raise anything at a damaged file.
        raise Unreadable(f"it is damaged, or not a {_suffix(name) or 'text'} file ({_detail(error)})") from error


def _detail(error: Exception) -> str:
    return " ".join(tidy(str(error)).split())[:200] or type(error).__name__


def _hits(document: Document, path: PurePosixPath, limit: int) -> list[Hit]:
    hits: list[Hit] = []
    name, size = str(path), 0
    cover: list[Hit] = []
    own = {key: value for key, value in document.metadata.items() if key not in _PLACES}
    folders = [str(folder) for folder in reversed(path.parents[:-1])]
    shared = {**own, "folder": folders} if folders else own
    for section in document.sections:
        title = tidy(section.title or document.title or path.stem)
        metadata = {**shared, **section.place, "path": name}
        labels = len(title) + len(repr(own)) + len(repr(section.place))
        for passage in cut(map(_tidied, section.paragraphs), limit):
            text, place = passage.text, {"line": passage.line} if passage.line else {}
            hit = Hit(passage_id(name, len(hits) + 1), text, 0.0, title, name, "document", metadata | place)
            # Every passage is found by the title. One that is only the title would outrank them, and say nothing.
            (cover if text.casefold().split() == document.title.casefold().split() else hits).append(hit)
            if (size := size + len(text) + labels) > MAX_UNPACKED_BYTES:
                raise Unreadable(f"its passages come to more than {MAX_UNPACKED_BYTES // 10**6} MB; split it")
    return hits or cover[:1]


def _tidied(paragraph: Block | str) -> Block:
    if isinstance(paragraph, str):
        return Block(tidy(paragraph))
    return Block(tidy(paragraph.text), line=paragraph.line, header=paragraph.header and tidy(paragraph.header))
