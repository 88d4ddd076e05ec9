"""RSS and Atom."""

import time
from collections.abc import Mapping
from hashlib import sha256
from importlib.util import find_spec
from io import BytesIO
from threading import Lock
from typing import TYPE_CHECKING, Any
from urllib.parse import urljoin

import attrs

from flowcore.core import EffectError, MissingExtra
from flowcore.effects.search import Hit
from flowcore.handlers.stores.remote import fetch, web_address
from flowcore.retrieval.store import Where, best, conditions

if TYPE_CHECKING:
    from flowcore.retrieval.index.terms import Terms


class Feed:
    """The items of an RSS or Atom feed, which is fetched again once it is `max_age` seconds old."""

    def __init__(self, url: str, *, max_age: float = 300) -> None:
        if not (find_spec("feedparser") and find_spec("lxml")):
            raise MissingExtra("A feed", "feeds")
        self._url = web_address(url, "A feed's address")
        self._max_age = max_age
        self._fetching = Lock()
        self._held: tuple[float, tuple[Hit, ...], Terms] | None = None

    def items(self) -> tuple[Hit, ...]:
        """Every item, in the feed's order: `index.add(feed.items())` keeps them."""
        return self._current()[0]

    def search(self, query: str, k: int = 5, *, where: Where | None = None) -> tuple[Hit, ...]:
        """The best `k` items, ranked as by an `Index`."""
        allowed = conditions(where)
        if k <= 0 or not query.strip():
            return ()
        items, terms = self._current()
        return best(
            (attrs.evolve(items[row], score=score) for row, score in terms.search(query, k, allowed).items()), k
        )

    def _current(self) -> tuple[tuple[Hit, ...], "Terms"]:
        from flowcore.retrieval.index.terms import Terms

        with self._fetching:
            if self._held is None or time.monotonic() - self._held[0] >= self._max_age:
                items, terms = _fetch_items(self._url), Terms()
                terms.update((), enumerate(items))
                terms.reload()
                self._held = (time.monotonic(), items, terms)
            return self._held[1:]


def _fetch_items(url: str) -> tuple[Hit, ...]:
    import feedparser  # type: ignore[import-untyped]

    reply = fetch("The feed", "GET", url, follow_redirects=True)
    # A stream, since feedparser would try bytes as the name of a file. Under text/*, it would take ASCII for granted.
    kind = f"application/xml; charset={reply.charset or ''}"
    feed = feedparser.parse(BytesIO(reply.body), response_headers={"content-type": kind})
    if not feed.get("version"):
        raise EffectError("The feed's address gave neither RSS nor Atom. Use the feed's own URL.", kind="bad_reply")
    base = str(reply.url.copy_with(userinfo=b"", query=None))
    items: dict[str, Hit] = {}
    for entry in feed.entries:
        hit = _hit(entry, base, _text(feed.feed.get("title_detail")))
        items.setdefault(hit.id, hit)
    return tuple(hit for hit in items.values() if hit.text)


def _hit(entry: Any, base: str, feed: str) -> Hit:
    title = _text(entry.get("title_detail"))
    text = next(filter(None, map(_text, [*entry.get("content", ()), entry.get("summary_detail")])), title)
    link = entry.get("link", "")
    link = urljoin(base, link) if link and "//" not in link else link
    when = entry.get("published_parsed") or dict.get(entry, "updated_parsed")
    metadata = {
        "feed": feed,
        "author": entry.get("author"),
        "published": when and time.strftime("%Y-%m-%dT%H:%M:%SZ", when),
        "categories": [tag["term"] for tag in entry.get("tags", ()) if tag.get("term")],
    }
    id = entry.get("id") or link or sha256(f"{title}\n{text}".encode()).hexdigest()[:16]
    url = link if link.lower().startswith(("http://", "https://")) else ""
    return Hit(id, text, 0.0, title, url, "web", {key: value for key, value in metadata.items() if value})


def _text(part: Mapping[str, str] | None) -> str:
    from flowcore.retrieval.documents.decoding import tidy
    from flowcore.retrieval.documents.formats.html import html_text

    if not part:
        return ""
    return html_text(part["value"]) if "html" in part.get("type", "") else tidy(part["value"]).strip()
