"""Tables as text in which every value stays under its column's name."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import zip_longest

import attrs

from flowcore.retrieval.documents.document import Allowance, Block

_BORDER = re.compile(r"(?<!\\)\|")
_CELL_BYTES = 20  # What an empty cell is counted as, since it takes time and memory too.


@attrs.frozen
class Cell:
    """It covers `across` columns and `down` rows."""

    text: str
    across: int = 1
    down: int = 1
    is_header: bool = False


def table(rows: Sequence[Sequence[Cell]], allowance: Allowance) -> Iterator[Block]:
    """A Markdown table, after any rows of one cell that caption it. A merged cell is repeated in all that it covers."""
    grid = [row for row in _grid(rows, allowance) if any(cell.text for cell in row)]
    start = next((at for at, row in enumerate(grid) if not _is_one_cell(row)), len(grid))
    yield from (Block(row[0].text) for row in grid[:start])
    if grid[start:] and all([cell.is_header for cell in row] == [True, False] for row in grid[start:]):
        yield Block("\n".join(f"{name.text.rstrip(':')}: {value.text}" for name, value in grid[start:]))
        return
    head, body = grid[start : start + 1], grid[start + 1 :]
    while len(body) > 1 and len(head) < 4 and _goes_on(head[-1], body[0]):
        head.append(body.pop(0))
    names = stacked([[cell.text for cell in row] for row in head])
    if body:
        lines = (_line([cell.text for cell in (row[:1] if _is_one_cell(row) else row)]) for row in body)
        yield Block("\n".join(lines), header=f"{_line(names)}\n|{'---|' * len(names)}")
    elif head:
        yield Block(" | ".join(" ".join(name.split()) for name in names))


def continued(before: Block, after: Block) -> Block:
    """`after` under the header of `before`, if it is that table going on: its first row has numbers as the rows do."""

    def numbers(line: str) -> list[bool | None]:
        return [any(map(str.isdigit, cell)) if cell else None for cell in cells_of(line)]

    first = after.header.partition("\n")[0]
    names, last, row = map(numbers, (before.header.partition("\n")[0], before.text.rpartition("\n")[2], first))
    if len(names) != len(row) or any({above, cell} == {True, False} for above, cell in zip(last, row, strict=False)):
        return after
    is_data = any(cell and not name for name, cell in zip(names, row, strict=True))
    return Block(f"{first}\n{after.text}", header=before.header) if is_data else after


def stacked(rows: Sequence[Sequence[str]]) -> list[str]:
    """One name for each column of a header of several rows, as in "2024 Q1"."""
    return [" ".join(dict.fromkeys(filter(None, column))) for column in zip_longest(*rows, fillvalue="")]


def record(names: Sequence[str], cells: Sequence[str]) -> str:
    """A row as `name: value` lines."""
    pairs = zip_longest(names[: len(cells)], cells, fillvalue="")
    return "\n".join(f"{name}: {cell}" if name else cell for name, cell in pairs if cell)


def cells_of(line: str) -> list[str]:
    """The cells in a row of a Markdown table."""
    return [cell.strip() for cell in _BORDER.split(line.strip().removeprefix("|").removesuffix("|"))]


def usual(filled: Sequence[int]) -> int:
    """The most common of the counts of filled cells in some rows."""
    return max(Counter(filled).items(), key=lambda seen: (seen[1], seen[0]), default=(0, 0))[0]


def header_at(filled: Sequence[int]) -> int:
    """Which row is the header: the first that is about as full as the rows under it."""
    most = usual(filled)
    return next((at for at, cells in enumerate(filled) if cells * 2 > most), 0)


def _grid(rows: Sequence[Sequence[Cell]], allowance: Allowance) -> Iterator[list[Cell]]:
    placed: list[dict[int, Cell]] = [{} for _ in rows]
    for at, row in enumerate(rows):
        column = 0
        for cell in row:
            while column in placed[at]:
                column += 1
            covered = placed[at : at + cell.down]
            allowance.spend(len(covered) * cell.across * (len(cell.text) + _CELL_BYTES))
            for slots in covered:
                slots.update(dict.fromkeys(range(column, column + cell.across), cell))
        width = max(placed[at], default=-1) + 1
        allowance.spend((width - len(placed[at])) * _CELL_BYTES)
        yield [placed[at].get(column) or Cell("") for column in range(width)]


def _is_one_cell(row: Sequence[Cell]) -> bool:
    return all(cell is row[0] for cell in row)


def _goes_on(header: Sequence[Cell], row: Sequence[Cell]) -> bool:
    """Whether `row` is more of the header: it is marked so, or it divides a merged name among its columns."""
    if _is_one_cell(row):
        return False
    divides = any(above.across > below.across for above, below in zip(header, row, strict=False) if above.text)
    has_corner = not row[0].text or row[0] is header[0]
    is_marked = all(cell.is_header or not cell.text for cell in (*header, *row))
    # Pandoc marks as a header any row that a cell of the first reaches down into.
    return (is_marked or has_corner) if divides else is_marked and all(cell.down == 1 for cell in header)


def _line(cells: Sequence[str]) -> str:
    return "| " + " | ".join(" ".join(cell.split()).replace("|", "\\|") for cell in cells) + " |"
