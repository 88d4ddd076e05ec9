from collections import Counter

import attrs
import pytest

from flowcore import EffectError, perform
from flowcore.effects import Fact, Hit, Neighbours, Rerank, Search
from flowcore.handlers import graph_facts, reranker, sources
from flowcore.steps.rag_chat import Retrieval, retrieve
from flowcore.testing import fake
from tests.steps.rag_chat.spying import DESCALING, WARRANTY, World


def many(kind, count, **metadata):
    return [Hit(f"{kind}{n}", f"{kind}{n}{metadata}", source_type=kind, metadata=metadata) for n in range(count)]


def kept(hits, options=None, **more):
    found = perform(retrieve(["q"], options or Retrieval(), **more), World(hits).handlers)
    return Counter(hit.source_type for hit in found.hits)


def ids(found):
    return [hit.id for hit in found.hits]


class Shelf:
    def __init__(self, *hits):
        self.hits = hits

    def search(self, query, k=5, *, where=None):
        return self.hits if where is None and query != "nothing" else ()


class Down:
    def search(self, query, k=5, *, where=None):
        raise ConnectionError("it is offline")


def test_each_type_has_its_limit_and_none_is_crowded_out():
    hits = many("book", 40) + many("video", 12) + many("qa", 3) + many("knowledge", 9)
    assert kept(hits) == {"book": 10, "video": 10, "qa": 3, "knowledge": 5}


def test_the_best_of_a_type_does_not_outrank_a_better_match():
    hits = [WARRANTY, DESCALING, *many("video", 1), *many("memo", 30), *many("book", 1)]
    ranked = ids(perform(retrieve(["q"], Retrieval(mmr=1)), World(hits).handlers))
    assert (ranked[:4], ranked[-1]) == (["k#2", "k#3", "video0", "memo0"], "book0")


def test_web_and_unlisted_types_are_kept_beside_listed_ones():
    assert kept(many("book", 2) + many("memo", 12) + many("web", 2)) == {"book": 2, "memo": 10, "web": 2}


def test_max_by_type_overrides_the_limits():
    hits = many("book", 40) + many("video", 5) + many("memo", 5)
    assert kept(hits, Retrieval(max_by_type={"book": 35, "video": 0, "memo": 2})) == {"book": 35, "memo": 2}


def test_general_mode_fetches_30_and_keeps_15_of_any_type():
    world = World(many("book", 40))
    assert len(perform(retrieve(["q"], Retrieval(general=True)), world.handlers).hits) == 15
    assert world.requests == [Search("q", k=30)]


def test_the_web_is_asked_once_for_each_domain():
    world = World(many("web", 5, domain="a.org") + many("web", 5, domain="b.org"))
    effect = retrieve(["q", "r"], documents=False, web_domains=["a.org", "b.org"], max_web_results=3)
    assert Counter(hit.metadata["domain"] for hit in perform(effect, world.handlers).hits) == {"a.org": 3, "b.org": 3}
    assert world.requests == [Search("q", k=3, source="web", where={"domain": d}) for d in ("a.org", "b.org")]


def test_the_first_of_equal_passages_stays_and_what_two_queries_found_leads():
    copy, elsewhere = attrs.evolve(DESCALING, id="copy"), attrs.evolve(DESCALING, id="other", url="other.pdf")
    searches = fake(Search, lambda search: (WARRANTY, DESCALING) if search.query == "a" else (copy, elsewhere))
    found = perform(retrieve(["a", "b"], Retrieval(general=True, mmr=1)), searches)
    assert (ids(found), found.hits[0].score) == (["k#3", "k#2", "other"], 1)


def test_mmr_moves_a_near_copy_down():
    hits = [Hit("a", "otters eat fish in rivers"), Hit("b", "Otters eat fish in rivers!"), Hit("c", "beavers build")]
    assert ids(perform(retrieve(["q"]), World(hits).handlers)) == ["a", "c", "b"]
    assert ids(perform(retrieve(["q"], Retrieval(mmr=1)), World(hits).handlers)) == ["a", "b", "c"]


def test_a_rerankers_scores_become_the_relevance():
    found = perform(retrieve(["q"], rerank=True), World().handlers | reranker(lambda query, hits: [0.1, 0.9]))
    assert [(hit.id, hit.score) for hit in found.hits] == [("k#3", 0.9), ("k#2", 0.1)]


@pytest.mark.parametrize("reply", [EffectError("no quota"), (1.0,), (float("nan"), 1.0)])
def test_a_failed_rerank_keeps_the_order_and_says_so(reply):
    found = perform(retrieve(["q"], rerank=True), World().handlers | fake(Rerank, reply))
    assert ids(found) == ["k#2", "k#3"]
    assert "reranker failed" in found.warnings[0]


def test_facts_come_from_the_concepts_and_the_allowed_relations():
    graph = graph_facts([Fact("Otter", "eats", "Fish"), Fact("Otter", "fears", "Wolf")])
    found = perform(retrieve(["q"], Retrieval(relations=("eats",)), concepts=["otter"]), World().handlers | graph)
    assert found.facts == (Fact("Otter", "eats", "Fish"),)


def test_a_graph_that_is_down_is_named():
    found = perform(retrieve(["q"], concepts=["otter"]), World().handlers | fake(Neighbours, EffectError("gone")))
    assert (len(found.hits), "graph failed" in found.warnings[0]) == (2, True)


def test_categories_filter_and_are_dropped_if_they_find_nothing_but_the_callers_filter_never_is():
    hits = [
        Hit("a", "a", metadata={"taxonomy": ["art"], "team": 1}),
        Hit("b", "b", metadata={"team": 1}),
        Hit("c", "c"),
    ]
    options = Retrieval(filter_by_taxonomy=True, where={"team": 1})
    assert ids(perform(retrieve(["q"], options, categories=["art"]), World(hits).handlers)) == ["a"]
    assert ids(perform(retrieve(["q"], options, categories=["law"]), World(hits).handlers)) == ["a", "b"]


def test_searches_by_type_stay_within_the_callers_filter():
    assert kept(many("book", 2) + many("qa", 2), Retrieval(where={"source_type": "qa"})) == {"qa": 2}


@pytest.mark.parametrize("named", [(), ("a", "b", "archive")])
def test_one_of_three_sources_down_is_named(named):
    handlers = sources(a=Shelf(WARRANTY), b=Shelf(DESCALING), archive=Down())
    found = perform(retrieve(["q", "nothing"], Retrieval(sources=named)), handlers)
    assert sorted(ids(found)) == ["k#2", "k#3"]
    assert list(found.failed_sources) == ["archive"]
    assert "offline" in found.failed_sources["archive"]
    assert all("failed_sources" not in hit.metadata for hit in found.hits)


@pytest.mark.parametrize("named", [(), ("a", "archive")])
def test_a_failing_source_never_looks_like_no_results(named):
    with pytest.raises(EffectError, match="'archive' failed") as raised:
        perform(retrieve(["q"], Retrieval(sources=named)), sources(a=Shelf(), archive=Down()))
    assert (raised.value.transient, raised.value.message.count("offline")) == (True, 1)


@pytest.mark.parametrize("bad", [{"mmr": 2}, {"max_by_type": {"book": -1}}, {"sources": "docs"}])
def test_bad_options_are_refused(bad):
    with pytest.raises((ValueError, TypeError), match=next(iter(bad))):
        Retrieval(**bad)
