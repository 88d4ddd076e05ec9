"""Words with their places on a page, to paragraphs and tables."""

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from statistics import median_high
from typing import TypeAlias

import attrs

from flowcore.retrieval.documents.document import Allowance, Block
from flowcore.retrieval.documents.formats.notation import Span, written
from flowcore.retrieval.documents.tables import Cell, table

Box: TypeAlias = tuple[float, float, float, float]
"""Left, top, right and bottom."""

_BROKEN_WORD = re.compile(r"(?<=[^\W\d_])-\n(?=[a-zß-ÿа-я])")
_LIST_MARKER = re.compile(r"\W|\(?\w{1,3}[.)]|\d+(?:\.\d+)+\.?")
# These are in heights of the text.
_SPACE, _COLUMN_GAP, _PARAGRAPH_GAP, _ROW_GAP, _OTHER_SIZE = 0.12, 1.0, 0.6, 2.0, 1.3


@attrs.frozen
class Word:
    """The box of a word that OCR found is not exact, so it tells nothing of spaces or superscripts."""

    text: str
    left: float
    top: float
    right: float
    bottom: float
    struck: bool = False
    is_exact: bool = True

    @property
    def height(self) -> float:
        return self.bottom - self.top

    def holds(self, other: "Word") -> bool:
        """Whether the middle of `other` is inside this."""
        x, y = (other.left + other.right) / 2, (other.top + other.bottom) / 2
        return self.left <= x < self.right and self.top <= y < self.bottom

    def is_level_with(self, other: "Word") -> bool:
        return min(self.bottom, other.bottom) - max(self.top, other.top) > 0.3 * min(self.height, other.height)


Line: TypeAlias = list[Word]


def laid_out(words: list[Word], fields: list[Word], ruled: list[list[Box]], allowance: Allowance) -> Iterator[Block]:
    """A ruled table comes where its first word does. Each of the form's `fields` joins the line that it is on."""
    grids = [_Grid(cells) for cells in ruled]
    grids = [grid for grid in grids if grid.is_table([*words, *fields])]

    def grid_of(word: Word) -> _Grid | None:
        return next((grid for grid in grids if grid.box.holds(word)), None)

    owned = [(grid_of(word), word) for word in _with_fields(words, fields)]
    done = set()
    for grid, run in groupby(owned, lambda pair: pair[0]):
        if grid is None:
            yield from _flowing(_lines([word for _, word in run]), allowance)
        elif grid not in done:
            done.add(grid)
            yield from table(grid.rows([word for owner, word in owned if owner is grid]), allowance)


def _with_fields(words: list[Word], fields: list[Word]) -> list[Word]:
    """A field goes after the nearest word to its left, or else before the first word that is beside or below it."""
    places = [(float(at), word) for at, word in enumerate(words)]
    for field in sorted(fields, key=lambda field: (field.top, field.left)):
        level = [(at, word) for at, word in enumerate(words) if word.is_level_with(field)]
        if before := [(word.right, at) for at, word in level if word.left < field.left]:
            at, place = max(before)[1], max(before)[1] + 0.4
        elif level:
            at, place = level[0][0], level[0][0] - 0.4
        else:
            above = [(word.bottom, at) for at, word in enumerate(words) if word.top < field.top]
            places.append((max(above, default=(0, -1))[1] + 0.5, field))
            continue
        places.append((place, attrs.evolve(field, top=words[at].top, bottom=words[at].bottom)))
    return [word for _, word in sorted(places, key=lambda pair: pair[0])]


class _Grid:
    """A table that is drawn with lines."""

    def __init__(self, cells: Sequence[Box]) -> None:
        self._cells = sorted(cells, key=lambda cell: (cell[1], cell[0]))
        self._xs, self._ys = (sorted({cell[side] for cell in cells for side in sides}) for sides in ((0, 2), (1, 3)))
        self.box = Word("", self._xs[0], self._ys[0], self._xs[-1], self._ys[-1])

    def is_table(self, words: Sequence[Word]) -> bool:
        """A frame around some text is none, and nor are the lines of a chart, which run through its words."""
        inside = [word for word in words if self.box.holds(word)]
        places = {self._place(word) for word in inside}
        crossed = sum(bisect_right(self._xs, w.left + 1) != bisect_right(self._xs, w.right - 1) for w in inside)
        rows, columns = ({place[side] for place in places} for side in (0, 1))
        return len(rows) > 1 and len(columns) > 1 and 2 * crossed < len(inside)

    def rows(self, words: Sequence[Word]) -> list[list[Cell]]:
        """A place that no cell covers, as a corner with no border is, counts as a cell."""
        corners = {
            (row, column): (row, column) for row in range(len(self._ys) - 1) for column in range(len(self._xs) - 1)
        }
        spans = {}
        for left, top, right, bottom in self._cells:
            columns = range(self._xs.index(left), self._xs.index(right))
            rows = range(self._ys.index(top), self._ys.index(bottom))
            corners.update({(row, column): (rows[0], columns[0]) for row in rows for column in columns})
            spans[rows[0], columns[0]] = (len(columns), len(rows))
        held: dict[tuple[int, int], list[Word]] = {corner: [] for corner in sorted(set(corners.values()))}
        for word in words:
            held[corners[self._place(word)]].append(word)
        found: list[list[Cell]] = [[] for _ in self._ys[1:]]
        for corner, inside in held.items():
            found[corner[0]].append(Cell(_text(_lines(inside)), *spans.get(corner, (1, 1))))
        return found

    def _place(self, word: Word) -> tuple[int, int]:
        x, y = (word.left + word.right) / 2, (word.top + word.bottom) / 2
        return bisect_right(self._ys, y) - 1, bisect_right(self._xs, x) - 1


def _lines(words: Sequence[Word]) -> list[Line]:
    lines: list[Line] = []
    tallest = None
    for word in words:
        if tallest is None or not word.is_level_with(tallest):
            lines.append([])
            tallest = word
        lines[-1].append(word)
        tallest = max(tallest, word, key=lambda word: word.height)
    return lines


def _flowing(lines: Sequence[Line], allowance: Allowance) -> Iterator[Block]:
    """Lines with wide gaps in the same places are a table with no rules. The rest are paragraphs."""
    split = [_stretches(line) for line in lines]
    start = at = 0
    while at < len(lines):
        end = _table_end(lines, split, at)
        if end - at > 1 and (rows := _aligned(_divided(split[at:end]))):
            yield from _paragraphs(lines[start:at])
            yield from table(rows, allowance)
            start = end
        at = max(end, at + 1)
    yield from _paragraphs(lines[start:])


def _table_end(lines: Sequence[Line], split: Sequence[list[Line]], start: int) -> int:
    """A table's rows follow each other closely. One between two others may have only a short first cell."""
    if len(split[start]) < 2:
        return start
    first, second = split[start][0][-1], split[start][1][0]
    end = start + 1
    for at in range(start + 1, len(lines)):
        word, is_single = split[at][0][0], len(split[at]) < 2
        if not 0 < word.top - split[at - 1][0][0].top < (1 + _ROW_GAP) * word.height:
            break
        if not is_single or word.left > first.right:
            end = at + 1
        elif at > end or split[at][0][-1].right > second.left:
            break
    return end


def _stretches(line: Line) -> list[Line]:
    """The line, cut at its wide gaps. The gap after a list's marker is not one."""
    ordered = sorted(line, key=lambda word: word.left)
    stretches = [ordered[:1]]
    for before, word in pairwise(ordered):
        is_marker = before is ordered[0] and _LIST_MARKER.fullmatch(before.text)
        if word.left - before.right > (4 if is_marker else 1) * _COLUMN_GAP * max(before.height, word.height):
            stretches.append([])
        stretches[-1].append(word)
    return stretches


def _divided(rows: Sequence[list[Line]]) -> list[list[Line]]:
    """The rows, also cut at each narrow gap that has, on both sides, cells of other rows in line with its words."""
    ends: dict[float, float] = {}  # Of the shortest cell that starts at each place.
    starts: dict[float, float] = {}  # Of the shortest that ends at each place.
    for cell in sorted((cell for row in rows for cell in row), key=lambda cell: cell[0].left - cell[-1].right):
        ends[round(cell[0].left, 1)], starts[round(cell[-1].right, 1)] = cell[-1].right, cell[0].left

    def parts(cell: Line) -> Iterator[Line]:
        part = cell[:1]
        for before, word in pairwise(cell):
            is_end = round(before.right, 1) in starts or ends.get(round(part[0].left, 1), word.left) < word.left
            is_start = round(word.left, 1) in ends or starts[round(cell[-1].right, 1)] > before.right
            if is_end and is_start:
                yield part
                part = []
            part.append(word)
        yield part

    return [[part for cell in row for part in parts(cell)] for row in rows]


def _aligned(rows: Sequence[list[Line]]) -> list[list[Cell]]:
    """The rows as cells, if they leave the same gaps open from top to bottom. Those gaps divide the columns."""
    lefts: list[float] = []
    reach = float("-inf")
    for left, right in sorted((cell[0].left, cell[-1].right) for row in rows for cell in row):
        lefts += [left] * (left > reach)
        reach = max(reach, right)
    if len(lefts) < 2 or sum(len(row) > 1 for row in rows) < 2:
        return []
    # A name that is set to the left of its column may not reach the numbers that are set to the right.
    heads = {bisect_right(lefts, cell[0].left) - 1: _text([cell]) for cell in rows[0]}
    filled = {bisect_right(lefts, cell[0].left) - 1 for row in rows[1:] for cell in row}
    stranded = {at for at, name in heads.items() if at not in filled and any(map(str.isalpha, name))}
    lefts = [left for at, left in enumerate(lefts) if at in heads or at - 1 not in stranded]
    found = []
    for row in rows:
        columns: list[Line] = [[] for _ in lefts]
        for cell in row:
            columns[bisect_right(lefts, cell[0].left) - 1] += cell
        found.append([Cell(_text([column])) for column in columns])
    return found


def _paragraphs(lines: Sequence[Line]) -> Iterator[Block]:
    """A paragraph ends at a gap that is wider than the usual one between lines, or where the size of type changes."""
    gaps = [(below[0].top - above[0].bottom) / (above[0].height or 1) for above, below in pairwise(lines)]
    usual = sorted(gaps)[len(gaps) // 3] if gaps else 0
    sizes = [median_high(word.height * word.is_exact for word in line) for line in lines]
    changes = [min(pair) and max(pair) > _OTHER_SIZE * min(pair) for pair in pairwise(sizes)]
    ends = [at for at, gap in enumerate(gaps, 1) if gap > max(usual, 0) + _PARAGRAPH_GAP or changes[at - 1]]
    return (Block(_text(lines[start:end])) for start, end in pairwise([0, *ends, len(lines)]))


def _text(lines: Sequence[Line]) -> str:
    return " ".join(_BROKEN_WORD.sub("", "\n".join(written(_spans(line)) for line in lines if line)).split())


def _spans(line: Line) -> Iterator[Span]:
    """Smaller text that stands above or below the foot of its neighbour is a superscript or a subscript."""
    directions = [unicodedata.bidirectional(word.text[0]) for word in line]
    if directions.count("R") + directions.count("AL") > directions.count("L"):
        line = sorted(line, key=lambda word: -word.left)
    base, struck = line[1] if len(line) > 1 and line[1].height > line[0].height else line[0], False
    for before, word in pairwise([line[0], *line]):
        rise = (base.bottom - word.bottom) / (base.height or 1)
        is_small = word.height < 0.9 * base.height
        gap = max(word.left - before.right, before.left - word.right)
        is_raised = rise > 0.2 if is_small else rise > 0.3 and abs(gap) < _SPACE * word.height
        shift = 1 if is_raised else -1 if is_small and rise < -0.03 else 0
        if not (word.is_exact and before.is_exact):
            shift, gap = 0, word.height
        if word is not before and (gap > _SPACE * min(word.height, before.height) or gap < -0.25 * word.height):
            yield Span(" ", 0, struck and word.struck)
        yield Span(word.text, shift, word.struck)
        base, struck = base if shift else word, word.struck
