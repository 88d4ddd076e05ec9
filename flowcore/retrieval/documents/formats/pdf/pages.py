"""PDF, page by page.

pypdf opens the file and checks a page's size before anything parses it. pdfplumber gives each word and line with its
place. PDFium draws the page, which shows what is hidden, and is what OCR reads.
"""

import logging
import re
from collections.abc import Iterator
from contextlib import closing
from io import BytesIO
from threading import Lock
from typing import Any

import pdfplumber
import pypdfium2  # type: ignore[import-untyped, unused-ignore]
from pypdf import PasswordType, PdfReader
from pypdf.errors import LimitReachedError

from flowcore.retrieval.documents.document import Allowance, Block, Document, Section, Source, Unreadable, label, some
from flowcore.retrieval.documents.formats.pdf.layout import Word, laid_out
from flowcore.retrieval.documents.formats.pdf.words import printed_words, ruled_tables
from flowcore.retrieval.documents.tables import continued

MAX_PAGE_BYTES = 5_000_000
"""Of drawing instructions. A parser needs seconds and a hundred times the memory for each megabyte."""

_PLACEHOLDER = re.compile(r"untitled|Microsoft Word - .*|.*\.(docx?|dvi|indd|pdf|tex)", re.IGNORECASE)
_PIXELS, _OCR_PIXELS = 1400, 2400  # On the longer side of a page.
_PDFIUM = Lock()  # It is not safe in threads.
_MOST_NOTES = 2000
_HIDDEN_FLAGS = 0b100010

# Their remarks on sloppy files would otherwise be printed by logging's last resort.
for _library in ("pypdf", "pdfminer", "pdfplumber"):
    logging.getLogger(_library).addHandler(logging.NullHandler())


def read_pdf(source: Source) -> Document:
    pdf = PdfReader(BytesIO(source.data))
    if pdf.is_encrypted and pdf.decrypt("") == PasswordType.NOT_DECRYPTED:
        raise Unreadable("it is locked with a password; save a copy without one")
    allowance, sizes = Allowance(), []
    for stored in pdf.pages:
        sizes.append(_size(stored))
        allowance.spend(sizes[-1])
    sections: list[Section] = []
    previous: list[Block] = []
    missed: dict[str, list[int]] = {}
    with _PDFIUM, pdfplumber.open(BytesIO(source.data)) as parsed, closing(pypdfium2.PdfDocument(source.data)) as drawn:
        for at, size in enumerate(sizes):
            gaps: list[str] = []
            try:
                if size > MAX_PAGE_BYTES:
                    gaps.append(f"more than {MAX_PAGE_BYTES // 10**6} MB of drawing")
                    continue
                with closing(parsed.pages[at]) as page, closing(drawn[at]) as canvas:
                    blocks = _blocks(page, canvas, pdf.pages[at], source, gaps, allowance)
                if (above := _table_at(previous[::-1])) and (below := _table_at(blocks)):
                    blocks[blocks.index(below)] = continued(above, below)
                previous = blocks
                sections.append(Section(blocks, {"page": at + 1}))
            except Unreadable:
                raise
            except Exception:  # One bad page need not cost the others.
                gaps.append("damage")
            finally:
                for gap in dict.fromkeys(gaps):
                    missed.setdefault(gap, []).append(at + 1)
    title = label(str(pdf.metadata.title or "")) if pdf.metadata else ""
    clauses = [f"there is {what} on {some('page', numbers)}" for what, numbers in missed.items()]
    return Document(sections, "" if _PLACEHOLDER.fullmatch(title) else title, clauses)


def _table_at(blocks: list[Block]) -> Block | None:
    """The table that `blocks` begin with, but for a page's running head or number."""
    return next((block for block in blocks[: 2 if blocks and len(blocks[0].text) < 80 else 1] if block.header), None)


def _size(page: Any) -> int:
    """What the page's instructions unpack to, with those of the drawings that it places."""
    try:
        placed = (found.get_object() for found in page.get("/Resources", {}).get("/XObject", {}).values())
        streams = [page.get_contents(), *(found for found in placed if found.get("/Subtype") == "/Form")]
        return sum(len(stream.get_data()) for stream in streams if stream is not None)
    except LimitReachedError:
        return MAX_PAGE_BYTES + 1
    except Exception:  # The damage is met again, and reported, when the page is read.
        return 0


def _blocks(page: Any, canvas: Any, stored: Any, source: Source, gaps: list[str], allowance: Allowance) -> list[Block]:
    canvas.set_cropbox(*map(float, stored.mediabox))  # pdfplumber measures from the whole sheet.
    words = printed_words(page, _picture(canvas, _PIXELS).convert("L"), gaps) if page.chars else []
    pictures = _unread_pictures(page, words)
    if pictures and source.ocr:
        from flowcore.retrieval.documents.formats.pdf.ocr import recognised

        seen = recognised(_picture(canvas, _OCR_PIXELS).convert("RGB"), page.bbox)
        new = [word for word in seen if not any(word.holds(printed) for printed in words)]
        gaps += [] if new else ["a picture in which OCR found no text"]
        words = new + words
    elif pictures:
        gaps.append(f"{'a' if words else 'only a'} scan or picture, which needs OCR,")
    return list(laid_out(words, list(_filled_in(page, stored, gaps)), ruled_tables(page), allowance))


def _picture(canvas: Any, pixels: int) -> Any:
    return canvas.render(scale=pixels / max(canvas.get_size()), draw_annots=False).to_pil()


def _unread_pictures(page: Any, words: list[Word]) -> bool:
    """Whether a fifth of the page is pictures with hardly a word over them, or it has no words and is not blank.

    A scan that has been through OCR has its words over it, and one with only a stamp has a few.
    """
    if not words:
        return bool(page.images) or len(page.curves) > 50
    large = sorted(page.images, key=lambda image: -image["width"] * image["height"])[:100]
    covered = sum(image["width"] * image["height"] for image in large)
    boxes = [Word("", image["x0"], image["top"], image["x1"], image["bottom"]) for image in large]
    over = sum(len(word.text) for word in words if any(box.holds(word) for box in boxes))
    return bool(covered > page.width * page.height / 5 and over < 200)


def _filled_in(page: Any, stored: Any, gaps: list[str]) -> Iterator[Word]:
    """What was typed into the page's form fields and text boxes, each at its place."""
    notes = stored.annotations or ()
    if len(notes) > _MOST_NOTES:
        gaps.append(f"a form of more than {_MOST_NOTES:,} fields")
    for note in (found.get_object() for found in notes[:_MOST_NOTES]):
        if not isinstance(note, dict) or "/Rect" not in note or int(note.get("/F", 0)) & _HIDDEN_FLAGS:
            continue
        kind, comment = note.get("/Subtype"), str(note["/Contents"]) if "/Contents" in note else ""
        text = _value(note) if kind == "/Widget" else comment if kind == "/FreeText" else ""
        if text.strip():
            xs, ys = (sorted(map(float, note["/Rect"][start::2])) for start in (0, 1))
            top = float(stored.mediabox.top) + page.bbox[1]
            yield Word(" ".join(text.split()), xs[0], top - ys[1], xs[1], top - ys[0], is_exact=False)
        elif kind == "/StrikeOut" or (comment and kind not in ("/Link", "/Widget")):
            gaps.append("a comment, which was left out,")


def _value(field: Any) -> str:
    kind, value = field.get_inherited("/FT"), field.get_inherited("/V")
    flags = int(field.get_inherited("/Ff", 0))
    if kind == "/Btn":
        is_push_button = flags & 1 << 16
        return "" if is_push_button else "[ ]" if field.get("/AS", value) in (None, "/Off") else "[x]"
    is_password = kind == "/Tx" and flags & 1 << 13
    if value is None or kind == "/Sig" or is_password:
        return ""
    shown = {str(option[0]): str(option[-1]) for option in field.get_inherited("/Opt", ()) if isinstance(option, list)}
    return ", ".join(shown.get(str(item), str(item)) for item in (value if isinstance(value, list) else [value]))
