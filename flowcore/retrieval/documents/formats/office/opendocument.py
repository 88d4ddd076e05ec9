"""OpenDocument text. Pandoc reads it, once the file holds as plain text what pandoc would get wrong or lose."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from lxml import etree  # type: ignore[import-untyped, unused-ignore]

from flowcore.retrieval.documents.document import Document, Source, Unreadable, left_out, outlined
from flowcore.retrieval.documents.formats.notation import numeral, whole
from flowcore.retrieval.documents.formats.office.archive import Archive, beside, converted, drop, with_margins

TEXT, STYLE, DRAW = (f"{{urn:oasis:names:tc:opendocument:xmlns:{name}:1.0}}" for name in ("text", "style", "drawing"))
_PARAGRAPHS = (TEXT + "p", TEXT + "h")
_UNSEEN = (TEXT + "tracked-changes", TEXT + "table-of-content", TEXT + "number", "{*}annotation", "{*}desc", "{*}title")
_LINK = "{http://www.w3.org/1999/xlink}href"
_ID = "{http://www.w3.org/XML/1998/namespace}id"


def read_opendocument(source: Source) -> Document:
    archive = Archive(source.data)
    if archive.tree("META-INF/manifest.xml").find(".//{*}encryption-data") is not None:
        raise Unreadable("it is locked with a password; save a copy without one")
    content, common = archive.tree("content.xml"), archive.tree("styles.xml")
    styles, list_styles = (
        {style.get(STYLE + "name"): style for part in (common, content) for style in part.iter(tag)}
        for tag in (STYLE + "style", TEXT + "list-style")
    )
    missed = _show_as_printed(archive, content, styles)
    _number_headings(content, common.find(f".//{TEXT}outline-style"))
    _number_lists(content, styles, list_styles)
    titles = (_text(found) for found in content.iter(TEXT + "p") if _is_title(found, styles))
    title = next(titles, "") or archive.tree("meta.xml").findtext(".//{*}title") or ""
    margins = [found for part in common.iter(STYLE + "header", STYLE + "footer") for found in part.iter(TEXT + "p")]
    lines = [_text(line) for line in margins if line.find(f".//{TEXT}page-number") is None or len(_text(line)) > 15]
    own = (found for found in content.iter(*_PARAGRAPHS) if next(found.iterancestors(*_PARAGRAPHS), None) is None)
    blocks, lost = converted(archive, "odt", "".join(map(_text, own)))
    return with_margins(outlined(blocks, title, lost + left_out(missed)), lines)


def _show_as_printed(archive: Archive, content: Any, styles: Mapping[str, Any]) -> Counter[str]:
    missed: Counter[str] = Counter()
    for unseen in list(content.iter(*_UNSEEN)):
        missed["comment"] += unseen.tag.endswith("annotation")
        drop(unseen)
    for element in list(content.iter(*_PARAGRAPHS, TEXT + "span", TEXT + "section")):
        looks = (found for style in _line(element, styles) for found in style.iter(STYLE + "text-properties"))
        if next(filter(None, (found.get(TEXT + "display") for found in (element, *looks))), "") == "none":
            missed["hidden passage"] += 1
            drop(element)
    for formula in content.iter(DRAW + "object"):  # Pandoc finds it only by a path in this form.
        folder = beside("", formula.get(_LINK, ""))
        formula.set(_LINK, f"./{folder}")
        missed["embedded object"] += not archive.tree(f"{folder}/content.xml").tag.endswith("math")
    for frame in reversed(list(content.iter(DRAW + "frame", DRAW + "custom-shape"))):
        missed["picture"] += frame.find(DRAW + "image") is not None and frame.find(DRAW + "object") is None
        box = frame if frame.tag == DRAW + "custom-shape" else frame.find(DRAW + "text-box")
        if box is not None:  # Pandoc loses its paragraphs, unless they are among the others.
            paragraph = next(frame.iterancestors(*_PARAGRAPHS), frame)
            for block in reversed([block for block in box if not str(block.tag).startswith(DRAW)]):
                paragraph.addnext(block)
            drop(frame)
    return missed


def _number_headings(content: Any, outline: Any) -> None:
    counts: dict[int, int] = {}
    for heading in content.iter(TEXT + "h") if outline is not None else ():
        if heading.getparent().tag != TEXT + "list-item" and heading.get(TEXT + "is-list-header") != "true":
            _number(heading, outline, whole(heading.get(TEXT + "outline-level"), 1), counts)


def _number_lists(content: Any, styles: Mapping[str, Any], list_styles: Mapping[str, Any]) -> None:
    """Write each item's number, and undo the lists, which pandoc would number in a way of its own."""
    counted: dict[str | None, dict[int, int]] = {}  # By a list's id, and by its style for the last list in that.
    lists: dict[Any, tuple[Any, int, dict[int, int]]] = {}
    for element in content.iter(TEXT + "list", TEXT + "list-item"):
        name = element.get(TEXT + "style-name")
        if element.tag == TEXT + "list-item":
            style, depth, counts = lists[element.getparent()]
            if style is not None and len(element) and element[0].tag in _PARAGRAPHS:
                _number(element[0], style, depth, counts, element.get(TEXT + "start-value"))
        elif outer := lists.get(element.getparent().getparent()):
            lists[element] = (list_styles.get(name, outer[0]), outer[1] + 1, outer[2])
        else:
            goes_on = name if element.get(TEXT + "continue-numbering") == "true" else ""
            counts = counted.get(element.get(TEXT + "continue-list", goes_on), {})
            counted[name] = counted[element.get(_ID)] = counts
            named = (
                style.get(STYLE + "list-style-name") for p in element.iter(*_PARAGRAPHS) for style in _line(p, styles)
            )
            lists[element] = (list_styles.get(name or next(filter(None, named), "")), 1, counts)
    etree.strip_tags(content, TEXT + "list", TEXT + "list-item", TEXT + "list-header")


def _number(paragraph: Any, style: Any, depth: int, counts: dict[int, int], start: str | None = None) -> None:
    levels = {whole(level.get(TEXT + "level"), 0): level for level in style}
    if (level := levels.get(depth)) is None:
        return
    for deeper in [at for at in counts if at > depth]:
        del counts[deeper]
    counts[depth] = whole(start, counts[depth] + 1 if depth in counts else whole(level.get(TEXT + "start-value"), 1))
    shown = range(max(depth - min(whole(level.get(TEXT + "display-levels"), 1), 10), 0) + 1, depth + 1)
    formats = {at: levels[at].get(STYLE + "num-format") for at in shown if at in levels}
    number = ".".join(numeral(counts.get(at, 1), first) for at, first in formats.items() if first)
    text = level.get(STYLE + "num-prefix", "")[:100] + number + level.get(STYLE + "num-suffix", "")[:100]
    if _text(paragraph) and (number or level.tag.endswith("bullet")):
        paragraph.text = f"{text if number else '-'} {paragraph.text or ''}"


def _line(element: Any, styles: Mapping[str, Any]) -> list[Any]:
    """The element's style and those that it is based on, which a damaged file may make a loop of."""
    line: list[Any] = []
    name = element.get(TEXT + "style-name")
    while name in styles and len(line) < 20:
        line.append(styles[name])
        name = styles[name].get(STYLE + "parent-style-name")
    return line


def _is_title(paragraph: Any, styles: Mapping[str, Any]) -> bool:
    return any(style.get(STYLE + "name") == "Title" for style in _line(paragraph, styles)[:2])


def _text(element: Any) -> str:
    return " ".join("".join(element.itertext()).split())
