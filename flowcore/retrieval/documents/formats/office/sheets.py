"""Excel workbooks. A row is a passage, as in a CSV file."""

import datetime
import re
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache
from io import BytesIO
from itertools import chain, pairwise, product
from typing import Any

import attrs
from lxml import etree  # type: ignore[import-untyped, unused-ignore]
from openpyxl import load_workbook
from openpyxl.utils import range_boundaries

from flowcore.retrieval.documents.document import Allowance, Document, Section, Source, label, left_out
from flowcore.retrieval.documents.formats.notation import Span, whole, written
from flowcore.retrieval.documents.formats.office.archive import Archive
from flowcore.retrieval.documents.tables import header_at, record, stacked

_ID = "{http://schemas.openxmlformats.org/officeDocument/2006/relationships}id"
_ON = ("1", "true")
_SAMPLE_ROWS = 50
_COLUMNS = 16_384
_SECTION = re.compile(r'(?:"[^"]*"|\\.|[^;])*')
_LITERAL = re.compile(
    r'"([^"]*)"|\\(.)|\[\$([^\]-]*)[^\]]*\]|([$€£¥%()+-])|\[[^\]]*\]|[_*].|( )|([0#?][0#?,.]*|General)'
)
_FORMATTED = re.compile(rb"[<:](?:vertAlign|strike)\b")
_SHIFTS = {"superscript": 1, "subscript": -1}


@attrs.frozen
class _Row:
    """`filled` counts a merged cell once. `merges` says that one of its cells covers several columns."""

    number: int
    cells: list[str]
    filled: int
    merges: bool
    is_bold_text: bool
    has_number: bool

    @property
    def values(self) -> list[str]:
        cells = filter(None, self.cells)
        return list(dict.fromkeys(cells) if self.merges else cells)


@attrs.define
class _Layout:
    """What openpyxl does not give when it reads a sheet row by row."""

    hidden_rows: set[int] = attrs.field(factory=set)
    hidden_columns: set[int] = attrs.field(factory=set)
    merged: dict[int, dict[int, tuple[int, int]]] = attrs.field(factory=dict)  # The cell that covers a row and column.


def read_sheets(source: Source) -> Document:
    archive, allowance = Archive(source.data), Allowance()
    main = archive.main_part()
    related = archive.related(main)
    parts = {sheet.get("name"): related[sheet.get(_ID)][1] for sheet in archive.tree(main).iter("{*}sheet")}
    for name in (*archive.parts("sharedStrings", main), *parts.values()):
        if _FORMATTED.search(archive.read(name)):
            _write_formatting(archive.tree(name).iter("{*}si", "{*}is"))
    sections: list[Section] = []
    missed: Counter[str] = Counter()
    with warnings.catch_warnings(action="ignore"):  # They are about what it could not write back.
        for sheet in load_workbook(BytesIO(archive.saved()), read_only=True, data_only=True).worksheets:
            if sheet.sheet_state != "visible":
                missed["hidden sheet"] += 1
                continue
            part = parts[sheet.title]
            missed["drawing"] += sum(len(archive.tree(name)) for name in archive.parts("drawing", part))
            missed["comment"] += sum(
                len(archive.tree(n).findall("*/{*}comment")) for n in archive.parts("comments", part)
            )
            for rows in _tables(_rows(sheet, _layout(archive.read(part), missed, allowance), missed, allowance)):
                sections += _sections(sheet.title, rows, allowance)
    unsaved = missed.pop("formula", 0)
    gaps = [f"{unsaved:,} of its formulas have no stored result; open it in a spreadsheet and save it"] * bool(unsaved)
    return Document(sections, gaps=gaps + left_out(missed))


def _write_formatting(strings: Any) -> None:
    """Give each string that is formatted in parts its raised and struck text in plain notation."""

    def span(run: Any) -> Span:
        shift, strike = run.find("{*}rPr/{*}vertAlign"), run.find("{*}rPr/{*}strike")
        is_struck = strike is not None and strike.get("val", "1") in _ON
        return Span(run.findtext("{*}t", ""), 0 if shift is None else _SHIFTS.get(shift.get("val"), 0), is_struck)

    for string in strings:
        if texts := string.findall("{*}r/{*}t"):
            joined = written(map(span, string.findall("{*}r")))
            for text in texts:
                text.text, joined = joined, ""


def _layout(data: bytes, missed: Counter[str], allowance: Allowance) -> _Layout:
    layout, number = _Layout(), 0
    tags = ("{*}row", "{*}col", "{*}mergeCell")
    for _, element in etree.iterparse(BytesIO(data), tag=tags, resolve_entities=False):
        is_hidden = element.get("hidden") in _ON
        if element.tag.endswith("row"):
            number = whole(element.get("r"), number + 1)
            layout.hidden_rows.update([number] * is_hidden)
            missed["hidden row"] += is_hidden and len(element) > 0
            for cell in (formula.getparent() for formula in element.iter("{*}f")):
                missed["formula"] += not cell.findtext("{*}v") and cell.get("t") != "str"
        elif element.tag.endswith("mergeCell"):
            left, top, right, bottom = (bound or 1 for bound in range_boundaries(element.get("ref")))
            allowance.spend(50 * (right - left + 1) * (bottom - top + 1))
            for row, column in product(range(top, bottom + 1), range(left, right + 1)):
                layout.merged.setdefault(row, {})[column] = (top, left)
        elif is_hidden:
            columns = range(max(whole(element.get("min"), 1), 1), min(whole(element.get("max"), 0), _COLUMNS) + 1)
            allowance.spend(len(columns))
            layout.hidden_columns.update(columns)
            missed["hidden column"] += len(columns) * (_COLUMNS not in columns)
        element.clear()
    return layout


def _rows(sheet: Any, layout: _Layout, missed: Counter[str], allowance: Allowance) -> Iterator[_Row]:
    sheet.reset_dimensions()  # The size that a file states is often wrong.
    corners: dict[tuple[int, int], str] = {}
    for number, row in enumerate(sheet.iter_rows(), 1):
        allowance.spend(4 * (len(row) + 1))
        cells = {at: cell for at, cell in enumerate(row, 1) if cell.value is not None}
        blanked = [cells.pop(at) for at in list(cells) if cells[at].number_format == ";;;"]
        missed["hidden cell"] += len(blanked)
        texts = {at: text for at, cell in cells.items() if (text := _shown(cell))}
        filled, merged = len(texts), layout.merged.get(number, {})
        for at, corner in merged.items():
            texts[at] = corners.setdefault(corner, texts.get(at, ""))
        texts = {at: text for at, text in texts.items() if text and at not in layout.hidden_columns}
        if texts and number not in layout.hidden_rows:
            allowance.spend(4 * max(texts))
            merges = any(at != left and at in texts for at, (_, left) in merged.items())
            is_bold_text = all(isinstance(cell.value, str) and cell.font.b for cell in cells.values())
            has_number = any(not isinstance(cell.value, str) for cell in cells.values())
            shown = [texts.get(at, "") for at in range(1, max(texts) + 1)]
            yield _Row(number, shown, filled, merges, is_bold_text, has_number)


def _tables(rows: Iterator[_Row]) -> Iterator[list[_Row]]:
    """After an empty row, a row of names begins another table: one that is bold, or is all text above numbers."""
    held: list[_Row] = []
    for row, below in pairwise(chain(rows, [_Row(0, [], 0, False, False, False)])):
        is_above_numbers = below.has_number and not row.has_number and row.filled >= below.filled
        if held and (row.is_bold_text or is_above_numbers) and row.filled > 1:
            start = len(held) - (held[-1].filled == 1 and held[-1].is_bold_text)  # It may have a caption.
            if start and (held[start] if start < len(held) else row).number > held[start - 1].number + 1:
                yield held[:start]
                held = held[start:]
        held.append(row)
    yield held


def _sections(name: str, rows: Sequence[_Row], allowance: Allowance) -> Iterator[Section]:
    start = header_at([row.filled if row.filled == 1 else sum(map(bool, row.cells)) for row in rows[:_SAMPLE_ROWS]])
    end = start + 1
    while end < min(len(rows) - 1, start + 3) and rows[end - 1].merges and rows[end - 1].filled > 1:
        end += 1
    head, body = rows[start:end], rows[end:]
    # Labels with their values beside them have no header, and a header has no number in it unless it is bold.
    columns = {at for row in rows for at, cell in enumerate(row.cells) if cell}
    is_form = len(columns) <= 2 and not any(row.is_bold_text for row in head)
    if not body or (is_form and any(re.search(r"\d", cell) or cell.endswith(":") for cell in head[0].cells)):
        start, head, body = len(rows), [], []
    if above := [" | ".join(row.values) for row in rows[:start]]:
        yield Section(above, {"sheet": name, "row": rows[0].number})
    names = list(map(label, stacked([row.cells for row in head])))
    for row in body:
        text = row.values[0] if row.merges and len(row.values) == 1 else record(names, row.cells)
        allowance.spend(len(text))
        yield Section([text], {"sheet": name, "row": row.number})


def _shown(cell: Any) -> str:
    value = cell.value
    if isinstance(value, datetime.datetime):
        text = value.isoformat(" ", "seconds").removesuffix(" 00:00:00")
    elif isinstance(value, datetime.timedelta):
        minutes, seconds = divmod(abs(round(value.total_seconds())), 60)
        text = f"{'-' * (value.days < 0)}{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    elif isinstance(value, bool):
        text = str(value).upper()
    else:
        text = _number(value, cell.number_format) if isinstance(value, int | float) else str(value).strip()
    return f"~~{text}~~" if text and cell.font.strike and not text.startswith("~~") else text


def _number(value: float, style: str) -> str:
    """The number with its format's unit, scale, sign and leading zeros. It is not rounded as the format would."""
    positive = _SECTION.findall(style)[0]
    negative = _SECTION.findall(style[len(positive) + 1 :])[0]
    # Brackets or a colour say less plainly than a minus that a number is negative. A word, as in "5 CR", is kept.
    has_word = value < 0 and _parts(negative)[2].strip("() -") not in ("", _parts(positive)[2].strip("() -"))
    before, pattern, after = _parts(negative if has_word else positive)
    if "[<" in style or "[>" in style or re.search(r"[Ee][+-]|\?/", style):  # Such a format is left out.
        pattern = after = ""
    elif "-" in pattern:  # A mask, as a telephone number has.
        digits = str(value).zfill(pattern.count("0"))
        if digits.isdigit() and len(digits) == len(re.findall("[0#?]", pattern)):
            return (before + re.sub("[0#?]", "{}", re.sub("[{}]", "", pattern)).format(*digits) + after).strip()
        return str(value)
    size = abs(value) * (100 if "%" in re.sub(r'"[^"]*"|\\.', "", positive) else 1)
    if thousands := len(pattern) - len(pattern.rstrip(",")):
        size /= 1000**thousands
    digits = f"{size:.15g}" if isinstance(size, float) else str(size)
    if re.fullmatch("0+", pattern):
        digits = digits.zfill(len(pattern))
    elif (places := re.search(r"0\.(0+)", pattern)) and round(size, len(places[1])) == float(digits):
        digits = f"{size:.{len(places[1])}f}"
    is_minus = value < 0 and (not has_word or "-" in before)
    return f"{'-' * is_minus}{before.strip(' -') + ' ' * before.endswith(' ')}{digits}{after}".strip()


@lru_cache
def _parts(section: str) -> tuple[str, str, str]:
    """What a section of a number format writes before the digits, its pattern for them, and what it writes after."""
    found = list(_LITERAL.finditer(section))
    texts = ["".join(filter(None, part.groups())) for part in found]
    digits = [at for at, part in enumerate(found) if part[6]] or [len(found)]
    return "".join(texts[: digits[0]]), "".join(texts[digits[0] : digits[-1] + 1]), "".join(texts[digits[-1] + 1 :])
