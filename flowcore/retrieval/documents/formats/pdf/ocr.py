"""Text in pictures, by RapidOCR, whose models come with it."""

from functools import cache
from io import BytesIO
from typing import Any

from PIL import Image, ImageOps, ImageSequence
from rapidocr import RapidOCR  # type: ignore[import-untyped, unused-ignore]

from flowcore.retrieval.documents.document import Allowance, Document, Section, Source
from flowcore.retrieval.documents.formats.pdf.layout import Box, Word, laid_out


def read_picture(source: Source) -> Document:
    sections, allowance = [], Allowance()
    with Image.open(BytesIO(source.data)) as file:
        for number, page in enumerate(ImageSequence.Iterator(file), 1):
            Allowance().spend(page.width * page.height)
            picture = ImageOps.exif_transpose(page).convert("RGBA")
            picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture).convert("RGB")
            words = recognised(picture, (0, 0, *picture.size))
            sections.append(Section(list(laid_out(words, [], [], allowance)), {"page": number}))
    return Document(sections)


def recognised(picture: Any, page: Box) -> list[Word]:
    """Each stretch of text in `picture`, placed as on the `page` that the picture shows."""
    found, scale = _engine()(picture), (page[2] - page[0]) / picture.width
    words = []
    for text, corners in zip(found.txts or (), () if found.txts is None else found.boxes, strict=True):
        xs, ys = ([page[side] + float(corner[side]) * scale for corner in corners] for side in (0, 1))
        words += [Word(text, min(xs), min(ys), max(xs), max(ys), is_exact=False)] * bool(text)
    return words


@cache
def _engine() -> Any:
    return RapidOCR(params={"Global.log_level": "critical"})
