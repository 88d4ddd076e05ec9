"""Google's Custom Search JSON API."""

import os
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from urllib.parse import urlsplit

from flowcore.core import EffectError
from flowcore.effects.search import Hit
from flowcore.handlers.stores.remote import fetch_json, web_address
from flowcore.retrieval.store import StoreError, Where, best, conditions, matches, storable

_PAGE, _LAST = 10, 99  # the API's limits
_ENDING = (
    "Google ends this API on 1 January 2027, and has closed it to new customers. To search chosen sites, use"
    " VertexSearch on a website data store. To search the whole web, use the tool std.web_search."
)
_DOMAIN = re.compile(r"[a-z0-9_-]+(\.[a-z0-9_-]+)*")


class GoogleSearch:
    """Web pages from the allowed domains and their subdomains, by the search engine `cx`.

    The domains are `domains`, which `where={"domain": [...]}` can only narrow; without them, those in `where`.
    With neither, nothing is searched.
    """

    def __init__(
        self,
        cx: str,
        domains: Iterable[str] | None = None,
        *,
        api_key_env: str = "GOOGLE_API_KEY",
        base_url: str = "https://customsearch.googleapis.com",
    ) -> None:
        self._cx = cx
        self._domains = None if domains is None else [domains] if isinstance(domains, str) else list(domains)
        self._hosts = [_host(domain) for domain in self._domains or ()]
        self._key_env = api_key_env
        self._url = f"{web_address(base_url, 'base_url').rstrip('/')}/customsearch/v1"

    def search(self, query: str, k: int = 5, *, where: Where | None = None) -> tuple[Hit, ...]:
        """The best `k` pages. Each domain costs a request, and the score is one over the rank within the domain."""
        from concurrent.futures import ThreadPoolExecutor

        allowed = conditions(where)
        domains = [domain for domain in allowed.get("domain", self._domains or ()) if isinstance(domain, str)]
        if self._domains is not None:
            domains = [domain for domain in domains if any(_under(_host(domain), host) for host in self._hosts)]
        # All that `where` can ask about is known before the request, so none is paid for in vain.
        domains = [domain for domain in dict.fromkeys(domains) if matches(_page("", "", "", 0, domain), where)]
        if k <= 0 or not query.strip() or not domains:
            return ()
        with ThreadPoolExecutor(8) as pool:
            found = pool.map(lambda domain: list(islice(self._pages(query, k, domain), min(k, _LAST))), domains)
            by_rank = sorted((hit for hits in found for hit in hits), key=lambda hit: hit.score)
        return best({hit.id: hit for hit in by_rank}.values(), k)

    def _pages(self, query: str, k: int, domain: str) -> Iterator[Hit]:
        key, host = os.environ.get(self._key_env, "").strip(), _host(domain)
        if not key:
            problem = f"Google Custom Search needs a key. Set the variable {self._key_env}."
            raise EffectError(f"{problem} {_ENDING}", kind="auth")
        asked = {"q": storable(query), "cx": self._cx, "siteSearch": host, "siteSearchFilter": "i"}
        # The key goes in a header, because URLs are logged.
        signed = {"headers": {"x-goog-api-key": key}, "secret": key}
        for start in range(1, min(k, _LAST) + 1, _PAGE):
            page = {"start": start, "num": min(_PAGE, _LAST + 1 - start)}
            try:
                reply = fetch_json("Google Custom Search", "GET", self._url, params=asked | page, **signed)
            except EffectError as error:
                message = f"{error.message} {_ENDING}"
                raise EffectError(
                    message, kind=error.kind, transient=error.transient, retry_after=error.retry_after
                ) from None
            for rank, item in enumerate(reply.get("items", ()), start):
                if _is_on(link := item.get("link", ""), host):
                    yield _page(link, item.get("title", ""), item.get("snippet", ""), 1 / rank, domain)
            if not reply.get("queries", {}).get("nextPage"):
                return


def _page(link: str, title: str, snippet: str, score: float, domain: str) -> Hit:
    return Hit(link, " ".join(snippet.split()) or title, score, title, link, "web", {"domain": domain})


def _host(domain: str) -> str:
    """`domain` as DNS spells it. It may be written as a site's address."""
    bare = re.sub(r"^(https?://)?(\*\.)?", "", domain.strip().lower()).rstrip("/.")
    try:
        if _DOMAIN.fullmatch(host := bare.encode("idna").decode()):
            return host
    except UnicodeError:
        pass
    raise StoreError(f"{domain!r} is not a domain. Write it as in 'example.org', with no path.")


def _under(host: str, domain: str) -> bool:
    return f".{host}".endswith(f".{domain}")


def _is_on(link: str, domain: str) -> bool:
    try:
        parts = urlsplit(link.replace("\\", "/"))  # as a browser reads it
        return parts.scheme in ("http", "https") and _under(_host(parts.hostname or ""), domain)
    except (ValueError, StoreError):
        return False
