"""HTML as the text that a reader sees."""

from collections.abc import Iterator, Mapping
from typing import Any
from xml.etree.ElementTree import Element, TreeBuilder

from flowcore.core import EffectError, MissingExtra

_MOST_DEPTH = 1000
_CHUNK = 65_536
_UNREAD = ("script", "style", "noscript", "template", "svg", "iframe", "select", "nav", "footer", "head", "title")
_INLINE = """
    a abbr b bdi bdo cite code data del dfn em font i img ins kbd label mark q s samp small span strong sub sup time
    tt u var wbr
"""
_GAPS = {**dict.fromkeys(_INLINE.split(), ""), "td": " ", "th": " "}  # any other element is a block


def parse(markup: str) -> Element:
    """The page as a tree."""
    try:
        from lxml import etree  # type: ignore[import-untyped, unused-ignore]
    except ImportError:
        raise MissingExtra("Reading a web page", "web") from None
    builder = _Builder()
    parser = etree.HTMLParser(encoding="utf-8", huge_tree=True, target=builder)
    data = markup.encode(errors="replace") + b"\n"
    for at in range(0, len(data), _CHUNK):  # an error from the builder comes out when its chunk ends
        parser.feed(data[at : at + _CHUNK])
    root: Element = parser.close()
    return root


class _Builder:
    """lxml's own tree is quadratic in a tag's attributes, and drops what lies too deep or after `</html>`."""

    def __init__(self) -> None:
        self._tree, self._depth = TreeBuilder(), 0
        self._root = self._tree.start("page", {})
        self.data = self._tree.data

    def start(self, tag: str, attributes: Mapping[str, str]) -> None:
        self._depth += 1
        if self._depth > _MOST_DEPTH:
            raise EffectError(f"The page is nested more than {_MOST_DEPTH} deep, and was not read.", kind="not_text")
        self._tree.start(tag, dict(attributes))

    def end(self, tag: str) -> None:
        self._depth -= 1
        self._tree.end(tag)

    def close(self) -> Element:
        self._tree.end("page")  # which also adds the last text
        return self._root


def words(element: Element | None) -> str:
    """All the text in `element`, on one line."""
    return "" if element is None else " ".join("".join(element.itertext()).split())


def readable(markup: str) -> tuple[str, str]:
    """A page's title, and its text without scripts, menus and footers."""
    root = parse(markup)
    main = root.find(".//main")
    return words(root.find("html/head/title")), "\n".join(filter(None, _blocks(main if words(main) else root)))


def _blocks(top: Any) -> Iterator[str]:
    line: list[str] = []
    stack = [top]  # of elements, text, and None for the edge of a block
    while stack:
        item = stack.pop()
        if isinstance(item, str):
            line.append(item)
        elif item is None or item.tag == "pre":
            yield " ".join("".join(line).split())
            line.clear()
            if item is not None:
                yield "".join(item.itertext()).strip("\n")
        elif item.tag not in _UNREAD and item.get("hidden") is None:
            gap = _GAPS.get(item.tag)
            inside = [part for child in item for part in (child, child.tail or "")]
            stack += reversed([gap, item.text or "", *inside, gap])
