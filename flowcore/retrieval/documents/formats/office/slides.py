"""PowerPoint presentations, slide by slide."""

from collections import Counter
from collections.abc import Iterable, Iterator
from io import BytesIO
from typing import Any

from pptx import Presentation
from pptx.shapes.group import GroupShape

from flowcore.retrieval.documents.document import Allowance, Block, Document, Section, Source, label, left_out
from flowcore.retrieval.documents.formats.notation import Span, numeral, whole, written
from flowcore.retrieval.documents.formats.office.archive import Archive, drop
from flowcore.retrieval.documents.tables import Cell, table

_FIRST = {"alphaLc": "a", "alphaUc": "A", "romanLc": "i", "romanUc": "I"}


def read_slides(source: Source) -> Document:
    archive = Archive(source.data)
    missed: Counter[str] = Counter()
    for name in archive.parts("slide", archive.main_part()):
        missed["comment"] += sum(len(archive.tree(part)) for part in archive.parts("comments", name))
        # python-pptx passes over a shape that comes in two forms, as one with an equation does.
        for forms in list(archive.tree(name).iter("{*}AlternateContent")):
            for shape in forms.findall("{*}Choice/{*}sp"):
                forms.addprevious(shape)
                missed["equation"] += len(shape.findall(".//{*}oMath"))
            drop(forms)
    sections, allowance = [], Allowance()
    for number, slide in enumerate(Presentation(BytesIO(archive.saved())).slides, 1):
        if slide.element.get("show") in ("0", "false"):
            missed["hidden slide"] += 1
            continue
        top = slide.shapes.title
        title = "" if top is None else " ".join(_paragraphs(top.element))
        blocks = list(_blocks((shape for shape in slide.shapes if shape != top), missed, allowance))
        if slide.has_notes_slide and (notes := slide.notes_slide.notes_placeholder) is not None:
            blocks += (Block(f"Notes: {text}") for text in _paragraphs(notes.element))
        if not blocks or title != label(title):
            blocks.insert(0, Block(title))
        sections.append(Section(blocks, {"slide": number, **({"heading": label(title)} if title else {})}))
    return Document(sections, sections[0].place.get("heading", "") if sections else "", left_out(missed))


def _blocks(shapes: Iterable[Any], missed: Counter[str], allowance: Allowance) -> Iterator[Block]:
    for shape in shapes:
        if shape.element.find("*/{*}cNvPr").get("hidden") in ("1", "true"):
            missed["hidden shape"] += 1
        elif isinstance(shape, GroupShape):
            yield from _blocks(shape.shapes, missed, allowance)
        elif shape.has_text_frame:
            yield Block("\n".join(_paragraphs(shape.element)))
        elif getattr(shape, "has_table", False):
            yield from table([list(_cells(row)) for row in shape.element.iter("{*}tr")], allowance)
        elif getattr(shape, "has_chart", False):
            yield from _chart(shape.chart, missed, allowance)
        elif not shape.element.tag.endswith("cxnSp"):  # A line between shapes says nothing.
            missed["picture" if shape.element.tag.endswith("pic") else "diagram"] += 1


def _cells(row: Any) -> Iterator[Cell]:
    for cell in row.iter("{*}tc"):
        if not {cell.get("hMerge"), cell.get("vMerge")} & {"1", "true"}:
            across, down = (max(whole(cell.get(name), 1), 1) for name in ("gridSpan", "rowSpan"))
            yield Cell(" ".join(_paragraphs(cell)), across, down)


def _chart(chart: Any, missed: Counter[str], allowance: Allowance) -> Iterator[Block]:
    """The numbers that a chart draws, as a table."""
    if chart.has_title and chart.chart_title.has_text_frame:
        yield Block(chart.chart_title.text_frame.text)
    for plot in chart.plots:
        allowance.spend(20 * sum(whole(count.get("val"), 0) for count in chart.element.iter("{*}ptCount")))
        columns = [["", *plot.categories], *([series.name, *series.values] for series in plot.series)]
        missed["chart"] += not len(plot.categories)
        rows = [
            ["" if cell is None else str(cell).removesuffix(".0") for cell in row]
            for row in zip(*columns, strict=False)
        ]
        yield from table([list(map(Cell, row)) for row in rows], allowance)


def _paragraphs(element: Any) -> Iterator[str]:
    counts: dict[int, int] = {}
    for paragraph in element.iterfind("{*}txBody/{*}p"):
        text = " ".join(written(map(_span, paragraph.iterchildren("{*}r", "{*}br", "{*}fld"))).split())
        if not text:
            continue
        properties, numbered = paragraph.find("{*}pPr"), paragraph.find("{*}pPr/{*}buAutoNum")
        depth = 0 if properties is None else whole(properties.get("lvl"), 0)
        counts = {at: count for at, count in counts.items() if at < depth or (at == depth and numbered is not None)}
        if numbered is not None:
            counts[depth] = counts.get(depth, whole(numbered.get("startAt"), 1) - 1) + 1
            text = f"{numeral(counts[depth], _FIRST.get(numbered.get('type', '')[:7], '1'))}. {text}"
        yield text


def _span(run: Any) -> Span:
    look = next(run.iterchildren("{*}rPr"), run)
    height = whole(look.get("baseline", "").removesuffix("%"), 0)
    return Span(run.findtext("{*}t", " "), (height > 0) - (height < 0), look.get("strike", "noStrike") != "noStrike")
