import google.auth
import pytest
from google.auth.exceptions import DefaultCredentialsError
from google.oauth2.credentials import Credentials

from flowcore import perform
from flowcore.core import EffectError
from flowcore.effects import Hit, Rerank
from flowcore.handlers import StoreError, VertexRanker, VertexSearch, reranker
from tests.handlers.stores.filled import vertex
from tests.handlers.stores.servers import TOKEN


def hit_for(engine, **document):
    engine.script.append((200, {}, {"results": [{"id": "a", "document": document}]}))
    [hit] = vertex(engine, []).search("otters")
    return hit


def test_the_request_names_the_store_the_filter_and_the_excerpts(engine):
    assert vertex(engine, []).search("otters", 3, where={"source_type": "book"}) == ()
    [request] = engine.requests
    assert request.path == (
        "/v1/projects/project/locations/global/collections/default_collection"
        "/dataStores/store/servingConfigs/default_search:search"
    )
    assert request.body == {
        "query": "otters",
        "pageSize": 3,
        "filter": 'source_type: ANY("book")',
        "contentSearchSpec": {
            "snippetSpec": {"returnSnippet": True},
            "extractiveContentSpec": {"maxExtractiveAnswerCount": 1, "maxExtractiveSegmentCount": 1},
        },
    }


@pytest.mark.parametrize(("location", "prefix"), [("global", ""), ("eu", "eu-")])
def test_the_location_picks_the_host(location, prefix):
    url = VertexSearch("p", "s", location=location)._api.url
    assert url == f"https://{prefix}discoveryengine.googleapis.com/v1/projects/p/locations/{location}"


def test_a_location_cannot_name_another_host():
    with pytest.raises(StoreError, match="not a location"):
        VertexSearch("p", "s", location="example.org/")


def test_the_text_is_the_first_of_quote_answer_snippet_content_and_text(engine):
    derived = {
        "quote": "quote",
        "extractive_answers": [{"content": "answer", "pageNumber": "3"}],
        "snippets": [{"snippet": "<b>tea</b> &amp; cake", "snippet_status": "SUCCESS"}],
        "content": "content",
    }
    for expected in ("quote", "answer", "tea & cake", "content"):
        hit = hit_for(engine, structData={"content": "laid over", "text": "text"}, derivedStructData=derived)
        assert (hit.text, hit.metadata.get("page")) == (expected, 3 if "extractive_answers" in derived else None)
        del derived[next(iter(derived))]
    none = {
        "snippets": [{"snippet": "No snippet is available for this page.", "snippet_status": "NO_SNIPPET_AVAILABLE"}]
    }
    assert hit_for(engine, jsonData='{"text": "text"}', derivedStructData=none).text == "text"


@pytest.mark.parametrize(
    ("fields", "kind"),
    [
        ({"source_type": "law", "book_title": "B"}, "law"),
        ({"book_title": "B"}, "book"),
        ({"timestamp_seconds": 0}, "video"),
        ({"question": "Why?"}, "qa"),
        ({"link": "https://example.org"}, "web"),
        ({"link": "gs://bucket/a.pdf"}, "knowledge"),
    ],
)
def test_a_missing_type_is_inferred(engine, fields, kind):
    assert hit_for(engine, structData={"text": "Otters.", **fields}).source_type == kind


def test_a_filter_works_on_fields_that_are_not_sent_back(engine):
    store = vertex(engine, [Hit(kind, "Otters.", source_type=kind, metadata={"year": 2020}) for kind in ("book", "qa")])
    engine.unretrievable = ("source_type", "year")
    [hit] = store.search("otters", where={"source_type": "book", "year": [2020, 2021]})
    assert (hit.id, hit.source_type) == ("book", "book")


def test_short_pages_are_followed_until_there_are_k_hits(engine):
    store = vertex(engine, [Hit(str(number), "Otters.") for number in range(200)])
    engine.largest_page = 25
    assert [hit.id for hit in store.search("otters", 60)] == list(map(str, range(60)))
    assert len(engine.requests) == 3


def signing_in(engine):
    user = {"refresh_token": "refresh", "client_id": "id", "client_secret": "secret", "quota_project_id": "payer"}
    credentials = Credentials(None, token_uri=f"{engine.url}/token", **user)
    return VertexSearch("project", "store", credentials=credentials, base_url=engine.url)


def test_a_token_is_fetched_once_and_the_paying_project_is_named(engine):
    store = signing_in(engine)
    assert store.search("otters") == store.search("beavers") == ()
    assert [request.path == "/token" for request in engine.requests] == [True, False, False]
    assert engine.requests[-1].headers["x-goog-user-project"] == "payer"


def test_refused_or_missing_credentials_say_how_to_sign_in(engine, monkeypatch):
    def none_found(**_):
        raise DefaultCredentialsError

    monkeypatch.setattr(google.auth, "default", none_found)
    engine.script.append((400, {}, {"error": "invalid_grant", "error_description": "secret"}))
    for store in (signing_in(engine), VertexSearch("project", "store", base_url=engine.url)):
        with pytest.raises(EffectError, match="gcloud auth") as caught:
            store.search("otters")
        assert (caught.value.kind, caught.value.transient, "secret" in caught.value.message) == ("auth", False, False)


def test_ranking_scores_any_number_of_hits_in_their_own_order(engine):
    ranker = reranker(VertexRanker("project", credentials=Credentials(TOKEN), base_url=engine.url))
    hits = (Hit("a", "x" * 2000, title="t" * 600), Hit("a", ""), *[Hit("b", "Otters.")] * 1000, Hit("c", "Otters eat."))
    assert perform(Rerank("otters eat", hits), ranker) == (1e-5, 0.0, *[0.1] * 1000, 0.2)
    first = engine.requests[0].body
    assert (first["model"], first["topN"]) == ("semantic-ranker-default@latest", 1000)
    assert first["records"][0] == {"id": "0", "title": "t" * 500, "content": "x" * 1500}


@pytest.mark.parametrize(
    "refusal", ["Cannot use enterprise edition features here.", "`extractive_content_spec` must be not defined."]
)
def test_a_store_that_has_no_extracts_is_not_asked_for_them_again(engine, refusal):
    engine.script.append((400, {}, {"error": {"code": 400, "message": refusal}}))
    store = vertex(engine, [])
    assert store.search("otters") == store.search("otters") == ()
    asked = [list(request.body["contentSearchSpec"]) for request in engine.requests]
    assert asked == [["snippetSpec", "extractiveContentSpec"], ["snippetSpec"], ["snippetSpec"]]
