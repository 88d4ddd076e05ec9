"""The three services are stand-ins on loopback, which answer in the services' formats."""

import json

import pytest

from flowcore.effects import std
from tests.handlers.tools.calling import failure_of, result_of

RESULTS = """<div class="results">
<div class="result results_links result--ad"><a class="result__a" href="https://shop.example/">Buy</a></div>
<div class="result results_links web-result"><div class="links_main result__body">
  <h2 class="result__title"><a class="result__a"
    href="//duckduckgo.com/l/?uddg=https%3A%2F%2Fone.example%2F%3Fa%3D1%26b%3D2&amp;rut=0f">Nuts &amp; bolts</a></h2>
  <a class="result__snippet">All <b>nut</b>s &lt; 5 mm</a></div></div>
<div class="result web-result"><a class="result__a" href="https://two.example/">Two</a></div></div>"""

FEED = '<?xml version="1.0" encoding="UTF-8"?><feed xmlns="http://www.w3.org/2005/Atom">{}</feed>'
ENTRY = """<entry><id>http://arxiv.example/abs/1v1</id><published>2024-01-02T03:04:05Z</published>
<title>Nuts
  &amp; bolts</title><summary>  When n &lt; 5.
</summary><author><name>First Author</name></author><author><name>Second Author</name></author>
<link href="http://arxiv.example/abs/1v1" rel="alternate"/>
<link title="pdf" href="http://arxiv.example/pdf/1v1" rel="related"/></entry>"""

PATHS = {"web_search": "/html/", "wikipedia": "/en/w/rest.php/v1/search/page", "arxiv": "/api/query"}


@pytest.fixture
def endpoints(site):
    return {"web_search": f"{site.url}/html/", "wikipedia": site.url + "/{lang}", "arxiv": f"{site.url}/api/query"}


def test_a_web_search_gives_results_without_adverts_or_html_escaping(site, endpoints):
    site.put("/html/", RESULTS)
    first = {"title": "Nuts & bolts", "url": "https://one.example/?a=1&b=2", "snippet": "All nuts < 5 mm"}
    second = {"title": "Two", "url": "https://two.example/", "snippet": ""}
    assert result_of(std.web_search("a&b"), endpoints=endpoints) == {"query": "a&b", "results": [first, second]}
    assert result_of(std.web_search("a&b", max_results=1), endpoints=endpoints)["results"] == [first]
    assert site.requests[0].query == {"q": "a&b"}


def test_wikipedia_is_asked_in_the_given_language(site, endpoints):
    page = {"key": "Wer?_(Film)", "title": "Wer? (Film)", "description": None}
    page["excerpt"] = 'Ein <span class="searchmatch">Film</span> &amp; mehr'
    site.put("/de/w/rest.php/v1/search/page", json.dumps({"pages": [page]}))
    url = f"{site.url}/de/wiki/Wer%3F_(Film)"
    article = {"title": "Wer? (Film)", "description": "", "excerpt": "Ein Film & mehr", "url": url}
    assert result_of(std.wikipedia("Film", lang="DE"), endpoints=endpoints) == {"query": "Film", "results": [article]}
    assert site.requests[0].query == {"q": "Film", "limit": "3"}


@pytest.mark.parametrize("lang", ["other.example/", "en\n", "", "a@b"])
def test_a_language_cannot_name_another_host(site, endpoints, lang):
    assert "language code" in failure_of(std.wikipedia("nut", lang), endpoints=endpoints).message
    assert site.requests == []


def test_arxiv_gives_papers(site, endpoints):
    site.put("/api/query", FEED.format(ENTRY))
    assert result_of(std.arxiv("nuts"), endpoints=endpoints)["results"] == [
        {
            "title": "Nuts & bolts",
            "summary": "When n < 5.",
            "authors": ["First Author", "Second Author"],
            "published": "2024-01-02T03:04:05Z",
            "url": "http://arxiv.example/abs/1v1",
            "pdf_url": "http://arxiv.example/pdf/1v1",
        }
    ]
    assert site.requests[0].query["max_results"] == "5"


@pytest.mark.parametrize(
    ("query", "sent"), [('"Nuts (AND bolts', "all:nuts OR all:and OR all:bolts"), ("au:x AND ti:y", "au:x AND ti:y")]
)
def test_an_arxiv_query_is_plain_words_unless_it_names_a_field(site, endpoints, query, sent):
    site.put("/api/query", FEED.format(""))
    result_of(std.arxiv(query), endpoints=endpoints)
    assert site.requests[0].query["search_query"] == sent


def test_an_error_that_arxiv_sends_as_an_entry_is_an_error(site, endpoints):
    site.put(
        "/api/query", FEED.format("<entry><id>http://arxiv.example/api/errors#x</id><summary>bad</summary></entry>")
    )
    assert failure_of(std.arxiv("id:x"), endpoints=endpoints).message == "arXiv refused the query: bad"


@pytest.mark.parametrize(
    ("service", "nothing"),
    [("web_search", '<div class="no-results">None</div>'), ("wikipedia", '{"pages": []}'), ("arxiv", FEED.format(""))],
)
def test_a_failing_service_never_looks_like_no_results(site, endpoints, service, nothing):
    call = getattr(std, service)("nut")
    site.put(PATHS[service], nothing)
    assert result_of(call, endpoints=endpoints)["results"] == []
    site.put(PATHS[service], nothing, 429, retry_after="7")
    error = failure_of(call, endpoints=endpoints)
    assert (error.kind, error.transient, error.retry_after) == ("rate_limit", True, 7)
    site.put(PATHS[service], "<html>Sign in to this network</html>")
    assert failure_of(call, endpoints=endpoints).kind == "invalid_reply"


def test_an_endpoint_opens_its_host_to_that_tool_alone(site, endpoints, start_site):
    other = start_site()
    site.put("/html/", status=302, location=other.url)
    assert failure_of(std.web_search("nut"), endpoints=endpoints).kind == "denied"
    assert failure_of(std.fetch_page(site.url), endpoints=endpoints).kind == "denied"
    assert (len(site.requests), other.requests) == (1, [])


def test_the_number_of_results_is_capped(endpoints):
    calls = {25: std.web_search("nut", 26), 20: std.wikipedia("nut", limit=21)}
    for cap, call in [*calls.items(), (25, std.arxiv("nut", 26))]:
        assert f"at most {cap}" in failure_of(call, endpoints=endpoints).message
