"""Word documents. Pandoc reads them, once the file holds as plain text what pandoc would get wrong or lose."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from lxml import etree  # type: ignore[import-untyped, unused-ignore]

from flowcore.retrieval.documents.document import Document, Source, left_out, outlined
from flowcore.retrieval.documents.formats.notation import numeral, whole
from flowcore.retrieval.documents.formats.office.archive import Archive, converted, drop, with_margins

_NAMESPACE = "http://schemas.openxmlformats.org/wordprocessingml/2006/main"
W = f"{{{_NAMESPACE}}}"
_IN = {"w": _NAMESPACE}
_OFF = ("0", "false", "off")
_LEVELS = 9
_NUDGE, _LONGEST_RAISED = 3, 8  # Text that is raised by fewer half points, or has more letters, is only being aligned.
_BACKDROP = "w:background | .//*[@behindDoc='1'] | .//w:pict"
_FIRST = {"lowerLetter": "a", "upperLetter": "A", "lowerRoman": "i", "upperRoman": "I", "decimalZero": "01"}
_UNREAD = {"pic": "picture", "chart": "chart", "relIds": "diagram", "OLEObject": "embedded object"}
_UNREAD |= {"altChunk": "embedded file", "commentReference": "comment"}


def read_word(source: Source) -> Document:
    archive = Archive(source.data)
    main = archive.main_part()

    def parts(*kinds: str) -> list[Any]:
        return [archive.tree(name) for kind in kinds for name in archive.parts(kind, main)]

    body, margins = archive.tree(main), parts("header", "footer")
    styles = _Styles(parts("styles"))
    numbering = _Numbering(parts("numbering"), styles)
    missed: Counter[str] = Counter()
    is_on_white = not any(part.xpath(_BACKDROP, namespaces=_IN) for part in (body, *margins))
    for part in (body, *parts("footnotes", "endnotes"), *margins):
        missed["hidden passage"] += _show_as_printed(part, styles, is_on_white=is_on_white)
        for paragraph in list(part.iter(W + "p")):
            numbering.write(paragraph)
            if _style_of(paragraph) == "Compact":  # Pandoc would run such paragraphs together.
                drop(paragraph.find("w:pPr/w:pStyle", _IN))
    missed.update(_UNREAD[etree.QName(found).localname] for found in body.iter(*(f"{{*}}{tag}" for tag in _UNREAD)))
    # The title on the page comes first: the one in the properties is often left over from a template.
    stated = archive.tree("docProps/core.xml").findtext("{*}title") or ""
    title = _title(body, styles) or ("" if stated == "Word Document" else stated)
    blocks, lost = converted(archive, "docx", _text(body))
    document = outlined(blocks, title, lost + left_out(missed))
    return with_margins(document, [line for part in margins for line in _margin_lines(part)])


class _Styles:
    def __init__(self, parts: list[Any]) -> None:
        self._by_id = {style.get(W + "styleId"): style for part in parts for style in part.iter(W + "style")}
        self._found: dict[tuple[str | None, str], str | None] = {}

    def value(self, element: Any, path: str) -> str | None:
        """A property of a paragraph or a run: its own, or else its style's."""
        own = _value(element, path)
        return own if own is not None else self.of_style(_style_of(element), path)

    def of_style(self, id: str | None, path: str) -> str | None:
        if (id, path) not in self._found:
            values = (_value(style, path) for style in self._line(id))
            self._found[id, path] = next((value for value in values if value is not None), None)
        return self._found[id, path]

    def _line(self, id: str | None) -> Iterator[Any]:
        """A style and those that it is based on, which a damaged file may make a loop of."""
        for _ in range(20):
            if (style := self._by_id.get(id)) is None:
                return
            yield style
            id = _value(style, "w:basedOn")

    def of_run(self, run: Any, paragraph: Any, name: str) -> str | None:
        return self.value(run, f"w:rPr/w:{name}") or self.of_style(_style_of(paragraph), f"w:rPr/w:{name}")

    def is_on(self, run: Any, paragraph: Any, name: str) -> bool:
        return self.of_run(run, paragraph, name) not in (None, *_OFF)


class _Numbering:
    """Word stores no clause's number, and pandoc gives 4.2 as 2 and a heading none. So they are counted here."""

    def __init__(self, parts: list[Any], styles: _Styles) -> None:
        self._styles = styles
        self._lists = {found.get(W + "numId"): found for part in parts for found in part.iter(W + "num")}
        self._kinds = {kind.get(W + "abstractNumId"): kind for part in parts for kind in part.iter(W + "abstractNum")}
        self._counts: dict[Any, dict[int, int]] = {}
        self._begun: set[tuple[Any, int]] = set()

    def write(self, paragraph: Any) -> None:
        """Put the paragraph's number before its text."""
        listed = self._lists.get(self._styles.value(paragraph, "w:pPr/w:numPr/w:numId"))
        if listed is None or (kind := self._kind(listed)) is None:
            return
        levels = {whole(level.get(W + "ilvl"), 0): level for part in (kind, listed) for level in part.iter(W + "lvl")}
        styled = (at for at, level in levels.items() if _value(level, "w:pStyle") == (_style_of(paragraph) or ""))
        depth = whole(self._styles.value(paragraph, "w:pPr/w:numPr/w:ilvl"), next(styled, 0))
        if depth not in levels or not 0 <= depth < _LEVELS:
            return
        counts = self._count(listed, kind, levels, depth)
        is_legal = _value(levels[depth], "w:isLgl") not in (None, *_OFF)

        def number(found: re.Match[str]) -> str:
            at = int(found[1]) - 1
            style = "1" if is_legal or at not in levels else _FIRST.get(_value(levels[at], "w:numFmt") or "", "1")
            return numeral(counts.get(at, 1), style)

        is_bullet = _value(levels[depth], "w:numFmt") == "bullet"
        text = "-" if is_bullet else re.sub(r"%([1-9])", number, (_value(levels[depth], "w:lvlText") or "")[:100])
        properties = paragraph.find(W + "pPr")
        for old in properties.findall(W + "numPr"):
            drop(old)
        etree.SubElement(etree.SubElement(properties, W + "numPr"), W + "numId", {W + "val": "0"})
        if _text(paragraph).strip():
            properties.addnext(_run(f"{text} "))

    def _kind(self, listed: Any) -> Any:
        kind = self._kinds.get(_value(listed, "w:abstractNumId"))
        if kind is not None and (link := _value(kind, "w:numStyleLink")):
            linked = self._lists.get(self._styles.of_style(link, "w:pPr/w:numPr/w:numId"))
            return None if linked is None else self._kinds.get(_value(linked, "w:abstractNumId"))
        return kind

    def _count(self, listed: Any, kind: Any, levels: dict[int, Any], depth: int) -> dict[int, int]:
        """Lists of one kind count on from each other, unless one says where it starts."""
        counts = {at: count for at, count in self._counts.get(kind, {}).items() if at <= depth}
        start = _value(listed, f"w:lvlOverride[@w:ilvl='{depth}']/w:startOverride")
        if start is not None and (listed, depth) not in self._begun:
            counts[depth] = whole(start, 1)
        elif depth in counts:
            counts[depth] += 1
        for at in levels:
            if at <= depth:
                counts.setdefault(at, whole(_value(levels[at], "w:start"), 1))
        self._begun.add((listed, depth))
        self._counts[kind] = counts
        return counts


def _show_as_printed(part: Any, styles: _Styles, *, is_on_white: bool) -> int:
    """Leave only what is seen once changes are accepted, and give the number of paragraphs that had hidden text."""
    deleted = ".//w:tr[w:trPr/w:del] | .//w:p[w:pPr/w:rPr/w:del][not(.//w:t)] | .//w:moveFrom[w:r] | .//w:del[w:r]"
    for unseen in [*part.iter("{*}Fallback"), *part.xpath(deleted, namespaces=_IN)]:
        drop(unseen)
    etree.strip_tags(part, W + "ins", W + "moveTo", W + "customXml")
    hidden = set()
    for run in list(part.iter(W + "r")):
        paragraph = next(run.iterancestors(W + "p"), run)
        if styles.is_on(run, paragraph, "vanish") or (is_on_white and _is_white(run, paragraph, styles)):
            hidden |= {paragraph} if _text(run).strip() else set()
            drop(run)
        else:
            _spell_out(run, paragraph, styles)
    # Pandoc loses a paragraph that has a text box in it, so the box's own paragraphs are put after it.
    for box in reversed(list(part.iter(W + "txbxContent"))):
        holder, paragraph = next(box.iterancestors(W + "r"), None), next(box.iterancestors(W + "p"), None)
        if holder is not None and paragraph is not None:
            for block in reversed(box):
                paragraph.addnext(block)
            drop(box)
    for box in part.xpath(".//w:checkBox[ancestor::w:r]", namespaces=_IN):
        ticked = _value(box, "w:checked") or _value(box, "w:default") or "0"
        next(box.iterancestors(W + "r")).addprevious(_run("[ ] " if ticked in _OFF else "[x] "))
    return len(hidden)


def _is_white(run: Any, paragraph: Any, styles: _Styles) -> bool:
    """Whether it is white with no shade behind it. A cell or a box may get a shade in too many ways to tell."""
    if (styles.of_run(run, paragraph, "color") or "").upper() != "FFFFFF":
        return False
    shades = (styles.of_run(run, paragraph, name) for name in ("shd", "highlight"))
    is_boxed = next(run.iterancestors(W + "tc", W + "txbxContent"), None) is not None
    return not (is_boxed or any(shades) or styles.value(paragraph, "w:pPr/w:shd"))


def _spell_out(run: Any, paragraph: Any, styles: _Styles) -> None:
    """Mark a run that is struck or raised in the one way that pandoc knows. It knows no offset, or paragraph style."""
    marks = {}
    if styles.is_on(run, paragraph, "strike") or styles.is_on(run, paragraph, "dstrike"):
        marks["strike"] = "1"
    offset = whole(styles.value(run, "w:rPr/w:position"), 0)
    if (offset > _NUDGE or offset < -1) and 0 < len(_text(run)) <= _LONGEST_RAISED:
        marks["vertAlign"] = "superscript" if offset > 0 else "subscript"
    for name, value in marks.items():
        if run.find(W + "rPr") is None:
            run.insert(0, etree.Element(W + "rPr"))
        run.find(W + "rPr").insert(0, etree.Element(W + name, {W + "val": value}))


def _title(body: Any, styles: _Styles) -> str:
    """The text of the first paragraphs in the style Title, which are made one. Pandoc would keep only one of them."""
    title: list[Any] = []
    for paragraph in list(body.iter(W + "p")):
        if (styles.of_style(_style_of(paragraph), "w:name") or "").lower() == "title":
            if not title or paragraph.getprevious() is title[-1]:
                title.append(paragraph)
            drop(paragraph.find("w:pPr/w:pStyle", _IN))
    text = " ".join(map(_text, title)).strip()
    for paragraph in title[1:]:
        title[0].append(_run(" "))
        title[0].extend(child for child in list(paragraph) if child.tag != W + "pPr")
    return text


def _margin_lines(part: Any) -> Iterator[str]:
    """The lines of a header or a footer, but for one that only numbers the page."""
    for paragraph in part.iter(W + "p"):
        fields = "".join(paragraph.xpath(".//w:instrText/text() | .//w:fldSimple/@w:instr", namespaces=_IN))
        text = " ".join(_text(paragraph).split())
        if "PAGE" not in fields or len(re.findall(r"[^\W\d]+", text)) > 2:
            yield text


def _value(element: Any, path: str) -> str | None:
    found = element.find(path, _IN)
    return None if found is None else str(found.get(W + "val", "1"))


def _style_of(element: Any) -> str | None:
    return _value(element, "w:pPr/w:pStyle" if element.tag == W + "p" else "w:rPr/w:rStyle")


def _text(element: Any) -> str:
    return "".join(part.text or " " * (part.tag != W + "t") for part in element.iter(W + "t", W + "tab", W + "br"))


def _run(text: str) -> Any:
    run = etree.Element(W + "r")
    etree.SubElement(run, W + "t", {"{http://www.w3.org/XML/1998/namespace}space": "preserve"}).text = text
    return run
