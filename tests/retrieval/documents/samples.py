"""Files for tests, made by the libraries that people make them with."""

from io import BytesIO

import docx
from fpdf import FPDF
from PIL import Image

SCAN = None
"""A page that is only a picture."""


def pdf(*pages, title="", **passwords):
    document = FPDF()
    document.set_font("Helvetica")
    document.set_title(title)
    for page in pages:
        document.add_page()
        if page is SCAN:
            document.image(Image.new("L", (8, 8)))
        elif page:
            document.multi_cell(0, 8, page)
    if passwords:
        document.set_encryption(**passwords)
    return bytes(document.output())


def word(fill):
    document, saved = docx.Document(), BytesIO()
    fill(document)
    document.save(saved)
    return saved.getvalue()


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder
