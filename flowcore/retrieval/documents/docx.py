"""Word documents."""

import re
from collections.abc import Iterator, Mapping
from io import BytesIO
from itertools import groupby
from typing import Any
from zipfile import ZipFile

import docx
from docx.oxml.ns import qn

from flowcore.retrieval.documents.document import MAX_UNPACKED_BYTES, Block, Document, Unreadable, outlined

_OLD_OR_LOCKED = b"\xd0\xcf\x11\xe0"
_HEADING = re.compile(r"heading ([1-9])|title", re.IGNORECASE)
_TITLE = -1  # the level of a paragraph in the style Title
_PARAGRAPH, _ROW, _CELL, _RUN = map(qn, ("w:p", "w:tr", "w:tc", "w:r"))
_NOT_SHOWN = (qn("w:del"), qn("w:moveFrom"), "{http://schemas.openxmlformats.org/markup-compatibility/2006}Fallback")


def read_docx(data: bytes) -> Document:
    if data.startswith(_OLD_OR_LOCKED):
        raise Unreadable("it is locked with a password, or in Word's old format; save it as a plain .docx")
    with ZipFile(BytesIO(data)) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
            raise Unreadable(f"it unpacks to more than {MAX_UNPACKED_BYTES // 10**6} MB; split it")
    document = docx.Document(BytesIO(data))
    body = document.element.body
    for unseen in list(body.iter(*_NOT_SHOWN)):
        unseen.getparent().remove(unseen)
    levels = {style.style_id: _level(style) for style in document.styles}
    blocks: list[Block] = []
    titles = []
    for is_title, run in groupby(_blocks(body, levels), lambda block: block.level == _TITLE):
        if is_title:  # it may take several paragraphs
            titles.append(" ".join(block.text for block in run).strip())
            blocks.append(Block(titles[-1], 1))
        else:
            blocks += run
    # The title on the page comes first: the one in the properties is often left over from a template.
    stated = document.core_properties.title
    return outlined(blocks, next(filter(None, titles), "" if stated == "Word Document" else stated))


def _level(style: Any) -> int:
    """The built-in styles have English names in the file, whatever the language of Word."""
    for _ in range(10):
        if style is None or style.name == "TOC Heading":
            break
        if found := _HEADING.fullmatch(style.name or ""):
            return int(found[1] or _TITLE)
        style = getattr(style, "base_style", None)
    return 0


def _blocks(parent: Any, levels: Mapping[str, int]) -> Iterator[Block]:
    """By the XML, since python-docx's own lists leave out content controls, text boxes and tracked insertions."""
    for element in parent:
        if element.tag == _PARAGRAPH:
            yield Block(_text(element), levels.get(element.style, 0))
        elif element.tag == _ROW:
            cells = [" ".join(_text(cell).split()) for cell in element.iter(_CELL) if _is_directly_in(cell, element)]
            yield Block(" | ".join(cells) if any(cells) else "")
        else:
            yield from _blocks(element, levels)


def _is_directly_in(cell: Any, row: Any) -> bool:
    return next(cell.iterancestors(_ROW)) is row


def _text(element: Any) -> str:
    return "".join(part.text if part.tag == _RUN else "\n" for part in element.iter(_RUN, _PARAGRAPH)).strip()
