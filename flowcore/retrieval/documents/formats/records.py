"""CSV and JSON Lines. A record is a passage, or several if it is long."""

import csv
import json
import re
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import suppress
from io import StringIO
from itertools import islice
from typing import Any

from flowcore.retrieval.documents.document import (
    MAX_FILE_BYTES,
    Document,
    Section,
    Source,
    Unreadable,
    is_short,
    label,
    some,
)
from flowcore.retrieval.documents.tables import header_at, record, usual

_SEPARATORS = "\t;,|"
_STATED = re.compile(r'"?sep=([^"\n])"?\n', re.IGNORECASE)
_SAMPLE_ROWS = 50
_TEXT_KEYS = ("text", "content", "body")
_JSON = json.JSONDecoder(strict=False, parse_constant=str)


def read_csv(source: Source) -> Document:
    text = source.text()
    csv.field_size_limit(max(csv.field_size_limit(), MAX_FILE_BYTES))
    if stated := _STATED.match(text):
        return Document(_table(text[stated.end() :], stated[1]))
    return Document(_table(text, max(_SEPARATORS, key=lambda separator: _fit(text[:1_000_000], separator))))


def _rows(text: str, separator: str) -> Iterator[list[str]]:
    """The rows that hold anything, without the empty cells at their end."""
    quoting: Any = csv.QUOTE_NONE if separator == "\t" and not _is_quoted_well(text) else csv.QUOTE_MINIMAL
    for row in csv.reader(StringIO(text), delimiter=separator, skipinitialspace=True, quoting=quoting):
        cells = [cell.strip() for cell in row]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield cells


def _is_quoted_well(text: str) -> bool:
    """Many programs write tabs with no quoting. There, a cell that opens with a quote would swallow the rows below."""
    try:
        deque(csv.reader(StringIO(text), delimiter="\t", skipinitialspace=True, strict=True), maxlen=0)
    except csv.Error:
        return False
    return True


def _fit(text: str, separator: str) -> tuple[int, int]:
    """How many of the first rows `separator` cuts into the same number of columns, and that number."""
    rows = islice(filter(None, csv.reader(StringIO(text), delimiter=separator, skipinitialspace=True)), _SAMPLE_ROWS)
    widths = Counter(len(row) for row in rows if len(row) > 1 and not any(cell.count('"') % 2 for cell in row[:1]))
    return max(((count, width) for width, count in widths.items()), default=(0, 0))


def _table(text: str, separator: str) -> Iterator[Section]:
    """Any rows above the header are a caption."""
    filled = [sum(map(bool, row)) for row in islice(_rows(text, separator), _SAMPLE_ROWS)]
    if usual(filled) > 1 or _fit(text[:1_000_000], separator)[0] * 2 > len(filled):
        above = header_at(filled)
    else:  # one column, whose cells may hold any separator
        above, separator = 0, "\0"
    rows = _rows(text, separator)
    yield Section([" ".join(filter(None, row)) for row in islice(rows, above)])
    header, number = [label(name) for name in next(rows, [])], 0
    for number, row in enumerate(rows, 1):
        yield Section([record(header, row)], {"row": number})
    if not number:
        yield Section([", ".join(header)])


def read_json_lines(source: Source) -> Document:
    text = source.text()
    with suppress(ValueError, RecursionError):  # one array of records, saved under the wrong name
        if text.lstrip().startswith("["):
            return Document([_record(given, {"row": row}) for row, given in enumerate(_JSON.decode(text), 1)])
    sections, bad = [], []
    for number, line in enumerate(text.split("\n"), 1):
        try:
            if line.strip():
                sections.append(_record(_JSON.decode(line.rstrip(", \t")), {"line": number}))
        except (ValueError, RecursionError):
            bad.append(number)
    if bad and not sections:
        raise Unreadable("it is not JSON Lines: each line must be a whole JSON value")
    return Document(sections, gaps=[f"there is no valid JSON on {some('line', bad)}"] if bad else [])


def _record(given: Any, place: dict[str, int]) -> Section:
    """A record with a text field is that text, and its short fields are metadata. Any other is all its fields."""
    if not isinstance(given, dict):
        return Section([_shown(given)], place)
    keys = {key.strip().casefold(): key for key, value in given.items() if isinstance(value, str) and value.strip()}
    title = label(given[keys["title"]]) if "title" in keys else ""
    body = next((keys[key] for key in _TEXT_KEYS if key in keys), None)
    short = {key: value for key, value in given.items() if key != body and is_short(value)}
    shown = {key: value for key, value in given.items() if body is None or (key != body and key not in short)}
    fields = "\n".join(f"{key}: {_shown(value)}" for key, value in shown.items() if value not in (None, "", [], {}))
    return Section([*(given[body].split("\n\n") if body else ()), fields], short | place, title)


def _shown(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
