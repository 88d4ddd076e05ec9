"""HTML."""

import re
from collections.abc import Mapping

from lxml import etree  # type: ignore[import-untyped, unused-ignore]

from flowcore.retrieval.documents.decoding import decode, tidy
from flowcore.retrieval.documents.document import Block, Document, outlined

_CHARSET = re.compile(rb"""(?:charset|<\?xml[^>]{0,80}encoding)\s*=\s*["']?([\w-]+)""", re.IGNORECASE)
_UNSEEN = {"script", "style", "template", "noscript", "nav", "svg", "select", "iframe"}
_LEVELS = {f"h{level}": level for level in range(1, 7)}
_BLOCKS = {
    *_LEVELS,
    *("address", "article", "aside", "blockquote", "body", "caption", "dd", "details", "div", "dt", "figcaption"),
    *("footer", "form", "header", "hr", "li", "main", "ol", "p", "pre", "section", "summary", "title", "tr", "ul"),
}


def read_html(data: bytes) -> Document:
    declared = _CHARSET.search(data[:2048])
    page = _parsed(decode(data, declared[1].decode() if declared else None))
    return outlined(page.blocks, page.title)


def html_text(markup: str) -> str:
    """What a reader would see of a piece of HTML."""
    return tidy("\n\n".join(block.text for block in _parsed(tidy(markup)).blocks))


def _parsed(markup: str) -> "_Page":
    page = _Page()
    parser = etree.HTMLParser(target=page, encoding="utf-8", huge_tree=True)
    etree.fromstring(markup.encode() or b" ", parser)
    return page


class _Page:
    """Takes the parser's events. With no tree, no depth of nesting is too great."""

    def __init__(self) -> None:
        self.blocks: list[Block] = []
        self.title = ""
        self._text: list[str] = []
        self._unseen = 0  # how deep we are in an element that is not shown
        self._within = ""  # the open heading, title, row or `pre`, which is one block whatever it holds

    def start(self, tag: str, attributes: Mapping[str, str]) -> None:
        hidden = attributes.get("hidden", "until-found") != "until-found"  # that value only folds a section away
        if self._unseen or tag in _UNSEEN or hidden or attributes.get("class") == "headerlink":
            self._unseen += 1
        elif tag == "br":
            self._text.append("\n" if self._within == "pre" else " ")
        elif tag in ("td", "th") and self._text:
            self._text.append(" | ")
        elif tag in _BLOCKS:
            if self._within and not (self._within == "tr" and (tag in _LEVELS or tag in ("pre", "tr"))):
                self._text.append(" " * bool(self._text))
            else:
                self.close()
                self._within = tag if tag in _LEVELS or tag in ("pre", "title", "tr") else ""

    def end(self, tag: str) -> None:
        if self._unseen:
            self._unseen -= 1
        elif tag == self._within or (tag in _BLOCKS and not self._within):
            self.close()
        elif tag in _BLOCKS:
            self._text.append(" ")

    def data(self, text: str) -> None:
        if not self._unseen and (self._text or text.strip() or self._within == "pre"):
            self._text.append(text)

    def close(self) -> None:
        text = "".join(self._text)
        if self._within == "title":
            self.title = self.title or text
        elif text.strip(" \n|"):
            self.blocks.append(
                Block(text if self._within == "pre" else " ".join(text.split()), _LEVELS.get(self._within, 0))
            )
        self._text, self._within = [], ""
