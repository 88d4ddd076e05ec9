"""HTML for the tools: a page's text, and a tree to pick a search's results from."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from xml.etree.ElementTree import Element, TreeBuilder

from flowcore.core import EffectError, MissingExtra
from flowcore.retrieval.documents.document import Unreadable

_MOST_DEPTH = 1000


def readable(markup: str) -> tuple[str, str]:
    """A page's title, and its text without scripts, menus and footers."""
    with _explained():
        from flowcore.retrieval.documents.formats import html

        page = html.parse(markup, without=["footer"], most_depth=_MOST_DEPTH)
    return page.title, "\n".join(map(html.text_of, page.main or page.blocks))


def parse(markup: str) -> Element:
    """The page as a tree."""
    with _explained():
        from flowcore.retrieval.documents.formats import html

        root: Element = html.feed(markup, _Builder())
    return root


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except ImportError:
        raise MissingExtra("Reading a web page", "web") from None
    except Unreadable as error:
        raise EffectError(f"The page was not read: {error}.", kind="not_text") from None


class _Builder:
    """lxml's own tree is quadratic in a tag's attributes, and drops what lies too deep or after `</html>`."""

    def __init__(self) -> None:
        self._tree, self._depth = TreeBuilder(), 0
        self._root = self._tree.start("page", {})
        self.data = self._tree.data

    def start(self, tag: str, attributes: Mapping[str, str]) -> None:
        self._depth += 1
        if self._depth > _MOST_DEPTH:
            raise Unreadable(f"it is nested more than {_MOST_DEPTH} deep")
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
