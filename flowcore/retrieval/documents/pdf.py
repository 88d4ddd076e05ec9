"""PDF, page by page."""

import logging
import re
from io import BytesIO

from pypdf import PasswordType, PdfReader

from flowcore.retrieval.documents.document import MAX_UNPACKED_BYTES, Document, Section, Unreadable, label, some

MAX_PAGE_BYTES = 5_000_000
"""Of drawing instructions. pypdf needs seconds and a hundred times the memory for each megabyte."""

_BROKEN_WORD = re.compile(r"(?<=[^\W\d_])-\n(?=[a-zß-ÿа-я])")
_LIGATURES = str.maketrans({"ﬀ": "ff", "ﬁ": "fi", "ﬂ": "fl", "ﬃ": "ffi", "ﬄ": "ffl"})
_PLACEHOLDER = re.compile(r"untitled|Microsoft Word - .*|.*\.(docx?|dvi|indd|pdf|tex)", re.IGNORECASE)

# Its remarks on sloppy files would otherwise be printed by logging's last resort.
logging.getLogger("pypdf").addHandler(logging.NullHandler())


def read_pdf(data: bytes) -> Document:
    pdf = PdfReader(BytesIO(data))
    if pdf.is_encrypted and pdf.decrypt("") == PasswordType.NOT_DECRYPTED:
        raise Unreadable("it is locked with a password; save a copy without one")
    sections, unpacked = [], 0
    missed: dict[str, list[int]] = {}
    for number, page in enumerate(pdf.pages, 1):
        try:
            contents = page.get_contents()
            unpacked += (size := len(contents.get_data()) if contents is not None else 0)
            text = page.extract_text() if size <= MAX_PAGE_BYTES else None
            if text is None:
                missed.setdefault(f"more than {MAX_PAGE_BYTES // 10**6} MB of drawing", []).append(number)
            elif text.strip():
                sections.append(Section(_paragraphs(text), {"page": number}))
            elif len(page.images):
                missed.setdefault("only a scan or picture, which needs OCR,", []).append(number)
        except Exception:  # one bad page need not cost the others
            missed.setdefault("damage", []).append(number)
        if unpacked > MAX_UNPACKED_BYTES:
            raise Unreadable(f"it unpacks to more than {MAX_UNPACKED_BYTES // 10**6} MB; split it")
    title = label(str(pdf.metadata.title or "")) if pdf.metadata else ""
    gaps = "; ".join(f"there is {what} on {some('page', numbers)}" for what, numbers in missed.items())
    return Document(sections, "" if _PLACEHOLDER.fullmatch(title) else title, gaps)


def _paragraphs(text: str) -> list[str]:
    text = _BROKEN_WORD.sub("", "\n".join(line.strip() for line in text.translate(_LIGATURES).splitlines()))
    return [" ".join(paragraph.split()) for paragraph in text.split("\n\n")]
