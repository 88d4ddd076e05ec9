"""What every source must do."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from flowcore import perform
from flowcore.effects import Hit, Search
from flowcore.handlers import Index, Postgres, StoreError, sources
from tests.handlers.stores import filled
from tests.postgres import postgres_url  # noqa: F401
from tests.retrieval.index.meanings import by_topic

ODD = """it's "x" \\ %s ') OR ("""


def page(name, domain, text, kind, **metadata):
    url = f"https://{domain}/{name}"
    return Hit(url, text, 0.0, f"Page {name}", url, kind, {"domain": domain, **metadata})


A = page("a", "one.example", "Otters eat fish.", "book", year=2020, categories=["river", "food"], free=True)
B = page("b", "two.example", "Some say that otters sleep all day long.", "video", year=2021, categories=["river"])
C = page("c", "two.example", "Beavers build dams.", "book", year=2020, categories=["river"])
D = page("d", "two.example", "Now and then one sees otters out at sea.", "qa", categories=[ODD], free=False)
CROWD = [page(f"n{number:02}", "one.example", "Herons.", "book", categories=["bird"]) for number in range(60)]
RARE = page("rare", "two.example", "Herons " + "and so on " * 30, "qa", categories=["rare"])
HITS = [A, B, C, D, *CROWD, RARE]

# A feed and a web search have their own few fields. All other stores keep any.
FIELDS = {"feed": {"categories"}, "google": {"domain"}}
POSTGRES = [pytest.param(name, marks=pytest.mark.services) for name in ("postgres", "postgres hybrid")]


@pytest.fixture(params=["index", "index hybrid", "sqlite_doc", "lancedb", "vertex", "google", "feed", *POSTGRES])
def kind(request):
    return request.param


@pytest.fixture
def store(kind, request, tmp_path):
    def added(store):
        store.add(HITS)
        return store

    fixture, embed = request.getfixturevalue, by_topic if "hybrid" in kind else None
    return {
        "index": lambda: added(Index.open(tmp_path, embed)),
        "postgres": lambda: added(Postgres(fixture("postgres_url"), embed=embed)),
        "sqlite_doc": lambda: filled.sqlite_doc(tmp_path / "docs.db", HITS),
        "lancedb": lambda: filled.lance(tmp_path, HITS),
        "vertex": lambda: filled.vertex(fixture("engine"), HITS),
        "google": lambda: filled.google(fixture("custom_search"), HITS, ["one.example", "two.example"]),
        "feed": lambda: filled.feed(fixture("site"), HITS),
    }[kind.split()[0]]()


def ids(hits):
    return [hit.id for hit in hits]


def test_the_best_k_come_first_whole_and_in_the_same_order_every_time(store):
    hits = perform(Search("otters eat fish"), sources(only=store))
    assert (hits[0].id, hits[0].text, hits[0].title, hits[0].url) == (A.id, A.text, A.title, A.url)
    assert sorted(ids(hits)) == [A.id, B.id, D.id]
    assert [hit.score for hit in hits] == sorted((hit.score for hit in hits), reverse=True)
    assert ids(store.search("otters eat fish", 1)) == [A.id]
    assert len(store.search("herons", 10**12)) == len(CROWD) + 1
    assert store.search("unicorns") == ()
    with ThreadPoolExecutor(4) as pool:
        [order] = set(pool.map(lambda _: tuple(ids(store.search("herons", 12))), range(4)))
    assert [id for id in order if id != RARE.id][:11] == ids(CROWD[:11])


def test_a_query_is_plain_words(store):
    for query in (
        '"otters',
        "title:otters",
        "{otters}",
        "otters AND",
        "-otters",
        "otters' \\ & | !(*",
        "\0otters\ud800",
    ):
        assert A.id in ids(store.search(query)), query
    for query in ("", " ", "-", '"', ":", "{}", "\\", "\0", "😀", "x" * 3000):
        assert store.search(query) == (), query
    assert store.search("otters", 0) == store.search("otters", -1) == ()


def test_where_is_honoured(store, kind):
    cases = [
        ({}, [A, B, D]),
        ({"unknown": "x"}, []),
        ({"unknown": None}, [A, B, D]),
        ({"source_type": []}, []),
        ({ODD: ODD}, []),
        ({"domain": "two.example"}, [B, D]),
        ({"domain": ["one.example", "three.example"]}, [A]),
        ({"categories": "river"}, [A, B]),
        ({"categories": ("food", ODD)}, [A, D]),
        ({"categories": "River"}, []),
        ({"source_type": "book"}, [A]),
        ({"source_type": ["video", "qa"], "categories": "river"}, [B]),
        ({"year": 2020.0}, [A]),
        ({"year": "2020"}, []),
        ({"year": [2021, None]}, [B, D]),
        ({"free": False}, [D]),
    ]
    unheld = {"domain", "categories", "source_type", "year", "free"} - FIELDS[kind] if kind in FIELDS else set()
    for where, expected in cases:
        if not unheld & where.keys():
            assert sorted(ids(store.search("otters", where=where))) == ids(expected), where
    if kind in FIELDS:
        assert [len(store.search("otters", where={"source_type": name})) for name in ("web", "book")] == [3, 0]


def test_where_applies_before_k_and_is_checked(store, kind):
    where = {"domain": "two.example"} if kind == "google" else {"categories": "rare"}
    assert ids(store.search("herons", 1, where=where)) == [RARE.id]
    for bad in ("year > 2020", {"year": {"$gt": 2020}}, {"year": float("nan")}, {1: 2}):
        with pytest.raises(StoreError, match="`where`"):
            store.search("otters", where=bad)
