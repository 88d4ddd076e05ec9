"""`std.web_search`, `std.wikipedia` and `std.arxiv`. A service that fails never looks like one that found nothing."""

import glob
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from urllib.parse import parse_qs, quote, urlsplit
from xml.etree.ElementTree import Element, ParseError, fromstring

import attrs

from flowcore.core import EffectError
from flowcore.effects.std import Article, Articles, Paper, Papers, WebResult, WebResults
from flowcore.handlers.http.statuses import is_transient, retry_after
from flowcore.handlers.tools.settings import ENDPOINTS, Settings
from flowcore.handlers.tools.standard.exchange import exchange, port_of, web_url
from flowcore.handlers.tools.standard.pages import parse, words
from flowcore.retrieval.documents.decoding import as_text

_MOST_BYTES = 2 << 20
_ATOM = {"": "http://www.w3.org/2005/Atom"}
_ARXIV_FIELD = re.compile(r"\b(ti|au|abs|co|jr|cat|rn|id|all):\S")


async def web_search(settings: Settings, query: str, max_results: int) -> WebResults:
    page = parse(await _ask(settings, "web_search", _endpoint(settings, "web_search"), {"q": query}, 30))
    with _understood("web_search"):
        blocks = _of_class(page, "result")
        if not blocks and not _of_class(page, "no-results"):
            raise ValueError("it is no page of results")
        found = [result for block in blocks if (result := _web_result(block))]
    return {"query": query, "results": found[:max_results]}


def _of_class(element: Element, name: str) -> list[Element]:
    return [found for found in element.iter() if name in found.get("class", "").split()]


def _web_result(block: Element) -> WebResult | None:
    links = _of_class(block, "result__a")
    if not links or _of_class(block, "result--ad"):
        return None
    link = links[0].get("href", "")
    target = parse_qs(urlsplit(link).query).get("uddg", [link])[0]  # links may go through DuckDuckGo's redirector
    return {
        "title": words(links[0]),
        "url": target,
        "snippet": " ".join(map(words, _of_class(block, "result__snippet"))),
    }


async def wikipedia(settings: Settings, query: str, lang: str, limit: int, timeout_s: float) -> Articles:
    if not re.fullmatch(r"[A-Za-z]{2,12}(-[A-Za-z]{1,12}){0,2}", lang):  # it becomes part of a host's name
        raise EffectError(f"{lang!r:.80} is not a language code, such as 'en' or 'de'.", kind="invalid_arguments")
    site = _endpoint(settings, "wikipedia").replace("{lang}", lang.lower()).rstrip("/")
    url = f"{site}/w/rest.php/v1/search/page"
    text = await _ask(settings, "wikipedia", url, {"q": query, "limit": limit}, timeout_s)
    with _understood("wikipedia"):
        return {"query": query, "results": [_article(site, page) for page in json.loads(text)["pages"][:limit]]}


def _article(site: str, page: Mapping[str, Any]) -> Article:
    return {
        "title": page["title"],
        "description": page.get("description") or "",
        "excerpt": words(parse(page.get("excerpt") or "")),
        "url": f"{site}/wiki/{quote(page['key'], safe='/:(),')}",
    }


async def arxiv(settings: Settings, query: str, max_results: int, timeout_s: float) -> Papers:
    terms = [f"all:{word}" for word in re.findall(r"\w+(?:[-.]\w+)*", query.lower())]
    if not terms:
        return {"query": query, "results": []}
    search = query if _ARXIV_FIELD.search(query) else " OR ".join(terms)
    asked = {"search_query": search, "max_results": max_results, "sortBy": "relevance"}
    text = await _ask(settings, "arxiv", _endpoint(settings, "arxiv"), asked, timeout_s)
    with _understood("arxiv"):
        if "<!DOCTYPE" in text or not (feed := fromstring(text)).tag.endswith("}feed"):
            raise ValueError("it is no Atom feed")
        papers = [_paper(entry) for entry in feed.findall("entry", _ATOM)[:max_results]]
    if papers and "/api/errors" in papers[0]["url"]:
        raise EffectError(f"arXiv refused the query: {papers[0]['summary']:.500}", kind="invalid_arguments")
    return {"query": query, "results": papers}


def _paper(entry: Element) -> Paper:
    pdf = entry.find("link[@title='pdf']", _ATOM)
    return {
        "title": words(entry.find("title", _ATOM)),
        "summary": words(entry.find("summary", _ATOM)),
        "authors": list(map(words, entry.findall("author/name", _ATOM))),
        "published": words(entry.find("published", _ATOM)),
        "url": words(entry.find("id", _ATOM)),
        "pdf_url": "" if pdf is None else pdf.get("href", ""),
    }


def _endpoint(settings: Settings, service: str) -> str:
    return settings.endpoints.get(service, ENDPOINTS[service])


async def _ask(settings: Settings, service: str, url: str, params: Mapping[str, object], seconds: float) -> str:
    target = web_url(url).copy_merge_params({k: str(v).encode(errors="replace").decode() for k, v in params.items()})
    if service in settings.endpoints:  # the operator named this host
        grant = glob.escape(f"net:{target.raw_host.decode()}:{port_of(target)}")
        settings = attrs.evolve(settings, allow=settings.allow | {grant})
    answer = await exchange(settings, target, seconds, _MOST_BYTES)
    if answer.status != 200:
        limited = answer.status in (202, 429)  # DuckDuckGo sends its test for robots as a 202
        raise EffectError(
            f"{service} failed: {target.host} answered HTTP {answer.status}.",
            kind="rate_limit" if limited else "http",
            transient=limited or is_transient(answer.status),
            retry_after=retry_after(answer.headers),
        )
    return as_text(answer.body, answer.charset, cut=answer.cut)


@contextmanager
def _understood(service: str) -> Iterator[None]:
    try:
        yield
    except (AttributeError, ParseError, KeyError, RecursionError, TypeError, ValueError) as error:
        raise EffectError(f"{service} got an answer that it cannot read: {error}", kind="invalid_reply") from None
