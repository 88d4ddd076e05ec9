"""HTML as a reader sees it. The index, `fetch_page`, feeds, mail, and the formats that pandoc converts all use this."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

import attrs
from lxml import etree  # type: ignore[import-untyped, unused-ignore]

from flowcore.retrieval.documents.decoding import declared_encoding, tidy
from flowcore.retrieval.documents.document import Allowance, Block, Document, Source, Unreadable, outlined
from flowcore.retrieval.documents.formats.notation import Span, numeral, whole, written
from flowcore.retrieval.documents.formats.styles import Styles, hides, is_zero, shift_of
from flowcore.retrieval.documents.tables import Cell, table

_CHUNK = 65_536
_LINE_BREAK = "\u2028"  # For a `br`, since a line end in the markup is only a space.
_UNSEEN = {"script", "template", "noscript", "nav", "svg", "iframe", "datalist", "annotation", "annotation-xml", "rp"}
_LEVELS = {f"h{level}": level for level in range(1, 7)}
_ONE_BLOCK = {*_LEVELS, "pre", "title", "style"}  # Each is one block, whatever it holds.
_BLOCKS = {
    *_ONE_BLOCK,
    *("address", "article", "aside", "blockquote", "body", "caption", "center", "dd", "details", "dialog", "div"),
    *("dl", "dt", "fieldset", "figcaption", "figure", "footer", "form", "header", "hr", "legend", "li", "main"),
    *("ol", "p", "section", "summary", "table", "td", "th", "tr", "ul"),
}
# By the parent, and the place in it.
_SCRIPTS = {("msup", 1): 1, ("msub", 1): -1, ("msubsup", 1): -1, ("msubsup", 2): 1}
_SCRIPTS |= {("munder", 1): -1, ("munderover", 1): -1, ("munderover", 2): 1}
_PAIRS = {"mfrac": ("(", "/("), "mroot": ("(", "^(1/")}  # What opens each of its two parts.
_COUNTERS = {"lower-alpha": "a", "lower-latin": "a", "upper-alpha": "A", "upper-latin": "A"}
_COUNTERS |= {"lower-roman": "i", "upper-roman": "I"}
_AROUND = {"msqrt": ("√(", ")"), "rt": ("(", ")"), "mtd": (" ", " "), "button": (" ", " "), "textarea": (" ", " ")}
_TYPED_IN = {"text", "number", "date", "time", "email", "tel", "url"}


@attrs.frozen
class Page:
    """`main` is the blocks of the `<main>` element."""

    title: str
    blocks: list[Block]
    main: list[Block]


def read_html(source: Source) -> Document:
    page = parse(source.text(declared_encoding(source.data)))
    return outlined(page.blocks, page.title)


def html_text(markup: str) -> str:
    """What a reader would see of a piece of HTML."""
    return tidy("\n\n".join(map(text_of, parse(tidy(markup)).blocks)))


def text_of(block: Block) -> str:
    return f"{block.header}\n{block.text}" if block.header else block.text


def parse(
    markup: str, *, without: Collection[str] = (), most_depth: int = 10_000, styles: Styles | None = None
) -> Page:
    """The page, but for the elements named in `without`."""
    reader = _Reader({*_UNSEEN, *without}, most_depth, styles or Styles())
    feed(markup, reader)
    return Page(reader.title, reader.blocks, reader.main)


def feed(markup: str, target: object) -> Any:
    """Give the parser's events to `target`. lxml's own tree drops what lies too deep or after `</html>`."""
    parser = etree.HTMLParser(target=target, encoding="utf-8", huge_tree=True)
    data = markup.encode(errors="replace") + b"\n"
    for at in range(0, len(data), _CHUNK):  # An error from the target comes out when its chunk ends.
        parser.feed(data[at : at + _CHUNK])
    return parser.close()


@attrs.define
class _Table:
    rows: list[list[tuple[Cell, list[Block]]]] = attrs.field(factory=list)
    group: int = 0  # The first row of the open `thead` or `tbody`.
    is_layout: bool = False

    def end_group(self) -> None:
        """A cell spans no further than its group of rows, and `rowspan=0` spans that far."""
        for left, row in enumerate(reversed(self.rows[self.group :]), 1):
            row[:] = [(attrs.evolve(cell, down=min(cell.down or left, left)), held) for cell, held in row]
        self.group = len(self.rows)

    def blocks(self, allowance: Allowance) -> Iterator[Block]:
        """A table that only lays out a page, as one with headings or tables in it does, gives what it holds."""
        self.end_group()
        cells = [cell for row in self.rows for cell in row]
        inside = [block for _, held in cells for block in held]
        has_header = any(cell.is_header for cell, _ in cells)
        is_nested = not has_header and any(block.level or block.header for block in inside)
        if self.is_layout or is_nested or all(len(row) < 2 for row in self.rows):
            allowance.spend(len(inside))
            return iter(inside)
        rows = [[attrs.evolve(cell, text=" ".join(map(text_of, held))) for cell, held in row] for row in self.rows]
        return table(rows, allowance)


@attrs.define
class _Element:
    """An element that is open, with what it inherits."""

    tag: str
    blocks: list[Block]  # Where its blocks go: to the page, or to a cell.
    table: _Table | None = None
    within: str = ""  # The tag of _ONE_BLOCK that it is in.
    is_gone: bool = False
    is_invisible: bool = False
    is_tiny: bool = False
    is_blank: bool = False  # It has the colour of the page.
    shift: int = 0
    struck: bool = False
    closing: str = ""
    children: int = 0
    number: int = 0  # Of a list's next item, or of the first block of `main`.
    attributes: Mapping[str, str] = attrs.field(factory=dict)
    style: Mapping[str, str] = attrs.field(factory=dict)


class _Reader:
    """Takes the parser's events."""

    def __init__(self, unseen: Collection[str], most_depth: int, styles: Styles) -> None:
        self.title = ""
        self.blocks: list[Block] = []
        self.main: list[Block] = []
        self._unseen, self._most_depth = unseen, most_depth
        self._open = [_Element("", self.blocks)]
        self._spans: list[Span] = []
        self._marker = ""  # Of a list item whose text is yet to come.
        self._styles, self._allowance = styles, Allowance()

    def start(self, tag: str, attributes: Mapping[str, str]) -> None:
        if len(self._open) > self._most_depth:
            raise Unreadable(f"it is nested more than {self._most_depth} deep")
        parent = self._open[-1]
        element = self._styled(tag, attributes, parent)
        parent.children += 1
        if not element.is_gone:
            if tag in _BLOCKS:
                self._break(parent)
            self._begin(element, parent)
        self._open.append(element)

    def end(self, tag: str) -> None:
        if len(self._open) == 1:
            return
        element, parent = self._open.pop(), self._open[-1]
        if element.is_gone:
            return
        if element.closing:
            self._spans.append(Span(element.closing, element.shift, element.struck))
        if tag in _BLOCKS and parent.within:
            self._break(parent)
        elif tag in _BLOCKS:
            self._flush(element)
        if tag == "li":
            self._marker = ""
        elif tag == "main" and not self.main:
            self.main = element.blocks[element.number :]
        elif element.table and element.table is not parent.table:
            element.blocks += element.table.blocks(self._allowance)
        elif element.table and tag in ("thead", "tbody", "tfoot"):
            element.table.end_group()

    def data(self, text: str) -> None:
        element = self._open[-1]
        if not (element.is_gone or element.is_invisible or element.is_tiny or element.is_blank):
            self._spans.append(Span(text, element.shift, element.struck))

    def close(self) -> None:
        while len(self._open) > 1:
            self.end(self._open[-1].tag)
        self._flush(self._open[0])

    def _styled(self, tag: str, attributes: Mapping[str, str], parent: _Element) -> _Element:
        if parent.is_gone:
            return _Element(tag, parent.blocks, is_gone=True)
        # A page that hides its whole body does so only until a script has run.
        style = self._styles.of(tag, attributes)
        style = {} if tag in ("html", "body") else style
        is_gone = (
            tag in self._unseen
            or attributes.get("hidden", "until-found") != "until-found"  # That value only folds a section away.
            or attributes.get("class") in ("headerlink", "katex-html")  # KaTeX gives each formula as MathML too.
            or (tag == "dialog" and "open" not in attributes)
            or attributes.get("role") == "doc-backlink"
            or (tag == "option" and "selected" not in attributes)
            or (bool(style) and hides(style))
        )
        colour = style.get("color") or attributes.get("color", "").lower()
        is_blank = self._styles.is_unreadable(colour) if colour else parent.is_blank and self._styles.is_white
        shift = shift_of(tag, style) or _SCRIPTS.get((parent.tag, parent.children))
        return _Element(
            tag,
            parent.blocks,
            parent.table,
            parent.within or (tag if tag in _ONE_BLOCK else ""),
            is_gone,
            style["visibility"] in ("hidden", "collapse") if "visibility" in style else parent.is_invisible,
            is_zero(style["font-size"]) if "font-size" in style else parent.is_tiny,
            is_blank,
            shift if shift and tag not in _BLOCKS else parent.shift,
            parent.struck or tag in ("s", "del", "strike") or "line-through" in style.get("text-decoration", ""),
            attributes=attributes,
            style=style,
        )

    def _begin(self, element: _Element, parent: _Element) -> None:
        tag, attributes = element.tag, element.attributes
        opening, element.closing = _AROUND.get(tag, ("", ""))
        if element.style.get("display", "inline") in ("block", "flex", "table-cell") and not parent.within:
            opening, element.closing = opening or " ", element.closing or " "
        if parent.tag in _PAIRS:
            opening, element.closing = _PAIRS[parent.tag][parent.children > 1], ")"
        elif tag == "img" and element.table:  # As a tick is, it may be all that a cell says.
            opening = f" {attributes.get('alt', '')} "
        elif tag == "br":
            opening = _LINE_BREAK
        elif tag == "input":
            opening = _filled_in(attributes)
        elif tag == "main":
            element.number = len(element.blocks)
        elif tag == "ol":
            element.number = whole(attributes.get("start"), 1)
        elif tag == "li" and parent.tag == "ol":
            number = whole(attributes.get("value"), parent.number)
            style = _COUNTERS.get(parent.style.get("list-style", "")) or parent.attributes.get("type", "1")
            marker = numeral(number, style)
            is_note = self._open[-2].attributes.get("role") in ("doc-footnote", "doc-endnotes")
            self._marker += f"^{marker} " if is_note else f"{marker}. "
            parent.number = number + (-1 if "reversed" in parent.attributes and "start" in parent.attributes else 1)
        elif not element.within:
            self._begin_in_table(element)
        if opening and not element.is_invisible:
            self._spans.append(Span(opening, element.shift, element.struck))

    def _begin_in_table(self, element: _Element) -> None:
        tag, attributes = element.tag, element.attributes
        if tag == "table":
            element.table = _Table(is_layout=attributes.get("role") == "presentation")
        elif element.table and tag in ("tr", "td", "th"):
            if tag == "tr" or not element.table.rows:
                element.table.rows.append([])
            if tag != "tr":
                across, down = whole(attributes.get("colspan"), 1), whole(attributes.get("rowspan"), 1)
                element.blocks = []
                cell = Cell("", min(max(across, 1), 1000), abs(down), tag == "th")
                element.table.rows[-1].append((cell, element.blocks))

    def _break(self, element: _Element) -> None:
        """The edge of a block inside `element`."""
        if element.within:
            self._spans.append(Span("" if element.within == "pre" else " "))
        else:
            self._flush(element)

    def _flush(self, element: _Element) -> None:
        if not self._spans:
            return
        text, self._spans = written(self._spans), []
        if element.within == "style":
            self._styles.add(text)
        elif element.within == "title":
            self.title = self.title or " ".join(text.split())
        elif text.strip():
            lines = text.split(_LINE_BREAK)
            lines = lines if element.within == "pre" else [" ".join(line.split()) for line in lines]
            text = "\n".join(lines).strip("\n")
            element.blocks.append(Block(self._marker + text, _LEVELS.get(element.within, 0)))
            self._marker = ""


def _filled_in(attributes: Mapping[str, str]) -> str:
    kind = attributes.get("type", "text").lower()
    if kind in ("checkbox", "radio"):
        return " [x] " if "checked" in attributes else " [ ] "
    return f" {attributes.get('value', '')} " if kind in _TYPED_IN else ""
