import pytest

from flowcore.core import EffectError
from flowcore.effects import Hit
from flowcore.handlers import GoogleSearch, StoreError
from tests.handlers.stores.filled import google


def pages(*links):
    return [Hit(link, "Otters.", url=link) for link in links]


def test_only_pages_on_the_domain_and_its_subdomains_are_kept(custom_search):
    on = ["https://example.org/a", "http://docs.example.org:8080/b"]
    off = ["https://notexample.org/", "https://example.org.test/", "https://example.org@a.test/", "ftp://example.org/"]
    web = google(custom_search, pages(*off, *on, "https://a.test\\@example.org/"), ["https://Example.org/"])
    assert [hit.url for hit in web.search("otters", 10)] == on


def test_with_no_domains_nothing_is_searched_and_where_can_only_narrow_them(custom_search):
    hits = pages("https://example.org/", "https://docs.example.org/", "https://other.test/")
    anywhere, limited = google(custom_search, hits, None), google(custom_search, hits, ["example.org"])
    assert anywhere.search("otters") == limited.search("otters", where={"domain": "other.test"}) == ()
    assert custom_search.requests == []
    assert [hit.url for hit in anywhere.search("otters", where={"domain": "other.test"})] == [hits[2].url]
    assert [hit.url for hit in limited.search("otters", where={"domain": "docs.example.org"})] == [hits[1].url]


@pytest.mark.parametrize(("held", "k", "found", "requests"), [(150, 10, 10, 1), (25, 50, 25, 3), (150, 500, 99, 10)])
def test_pages_are_fetched_as_far_as_needed_and_allowed(custom_search, held, k, found, requests):
    hits = pages(*(f"https://example.org/{number}" for number in range(held)))
    assert [hit.id for hit in google(custom_search, hits, "example.org").search("otters", k)] == [
        hit.id for hit in hits[:found]
    ]
    assert len(custom_search.requests) == requests


@pytest.mark.parametrize(("key", "problem"), [("", "Set the variable GOOGLE_API_KEY"), ("wrong", "API key not valid")])
def test_a_missing_or_wrong_key_is_explained(custom_search, monkeypatch, key, problem):
    monkeypatch.setenv("GOOGLE_API_KEY", key)
    with pytest.raises(EffectError, match=problem) as caught:
        google(custom_search, [], ["example.org"]).search("otters")
    assert caught.value.kind == "auth"


@pytest.mark.parametrize("domain", ["example.org/docs", "", "a b.org"])
def test_what_is_not_a_domain_is_refused(custom_search, domain):
    with pytest.raises(StoreError, match="is not a domain"):
        GoogleSearch("engine", [domain], base_url=custom_search.url)


def test_a_refusal_says_that_the_service_ends_and_what_to_use(custom_search):
    custom_search.script.append((403, {}, {"error": {"message": "This project has no access."}}))
    with pytest.raises(EffectError, match="has no access.*1 January 2027.*VertexSearch"):
        google(custom_search, [], ["example.org"]).search("otters")
