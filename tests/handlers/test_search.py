import threading

import attrs
import pytest

from flowcore import Patch, node, perform, replay, run
from flowcore.core import EffectError, FlowError
from flowcore.effects import Hit, Search
from flowcore.handlers import Index, sources
from flowcore.handlers.search import matches
from tests.retrieval.documents.samples import write


class Shelf:
    """Finds the same ids for any query."""

    def __init__(self, *ids, first=lambda: None):
        self.ids, self.first = ids, first

    def search(self, query, k=5, *, where=None):
        self.first()
        return tuple(hit for hit in (Hit(id, f"Text {id}", 9.0) for id in self.ids) if matches(hit, where))[:k]


def down(error):
    def fail():
        raise error

    return Shelf(first=fail)


def test_all_sources_are_asked_at_once_and_fused_by_rank_with_ties_by_id():
    meet = threading.Barrier(2, timeout=10).wait
    hits = perform(
        Search("q", k=3), sources(one=Shelf("z", "both", "c", first=meet), two=Shelf("a", "both", first=meet))
    )
    assert [(hit.id, hit.score) for hit in hits] == [("both", 2 / 62), ("a", 1 / 61), ("z", 1 / 61)]


def test_two_stores_that_use_one_id_for_different_texts_keep_both():
    class Other:
        def search(self, query, k=5, *, where=None):
            return (Hit("1", "Another text"),)

    assert len(perform(Search("q"), sources(one=Shelf("1"), two=Other()))) == 2


def test_a_named_source_is_asked_alone_and_keeps_its_scores():
    handlers = sources(docs=Shelf("a"), web=down(ConnectionError()))
    assert perform(Search("q", source="docs"), handlers) == (Hit("a", "Text a", 9.0),)
    assert perform(Search("q", source="docs", where={"year": 2020}), handlers) == ()
    with pytest.raises(EffectError, match="Did you mean 'docs'"):
        perform(Search("q", source="doc"), handlers)


def test_one_of_three_sources_being_down_is_said_in_every_hit():
    hits = perform(Search("q"), sources(one=Shelf("a"), two=down(ConnectionError("refused")), three=Shelf("b")))
    note = {"two": "The source 'two' failed: ConnectionError: refused"}
    assert [(hit.id, hit.metadata["failed_sources"]) for hit in hits] == [("a", note), ("b", note)]


@attrs.frozen
class Found:
    hits: tuple[Hit, ...] = ()


def test_passages_and_the_note_of_a_failed_source_replay_with_no_store(tmp_path):
    @node
    def retrieve(state: Found):
        return Patch(Found, hits=(yield from Search("otters", where={"headings": ("Food",)})))

    index = Index.open(tmp_path / "index")
    index.sync(write(tmp_path / "notes", {"a.md": "# Food\nOtters eat fish."}))
    done = run(retrieve, Found(), sources(docs=index, web=down(TimeoutError())), journal=tmp_path / "runs.db")
    [hit] = replay(retrieve, done.recording).state.hits
    assert (hit.text, list(hit.metadata["failed_sources"])) == ("Otters eat fish.", ["web"])
    assert done.state.hits == (hit,)


def test_a_source_that_is_down_never_looks_like_no_results():
    busy = EffectError("Too many requests.", kind="rate_limit", transient=True, retry_after=7)
    with pytest.raises(EffectError, match="The source 'two' failed: Too many requests") as caught:
        perform(Search("q"), sources(one=Shelf(), two=down(busy), three=Shelf()))
    assert (caught.value.kind, caught.value.transient, caught.value.retry_after) == ("rate_limit", True, 7)
    assert perform(Search("q"), sources(one=Shelf(), three=Shelf())) == ()


@pytest.mark.parametrize(("stores", "problem"), [({}, "at least one store"), ({"docs": "index"}, "Pass a store")])
def test_what_is_not_a_store_is_refused_at_once(stores, problem):
    with pytest.raises(FlowError, match=problem):
        sources(**stores)


def test_values_are_equal_as_they_are_in_json():
    hit = Hit("a", "Text", metadata={"n": 1, "null": None})
    assert [matches(hit, {"n": value}) for value in (1, 1.0, True, "1", None)] == [True, True, False, False, False]
    assert matches(hit, {"null": None})
