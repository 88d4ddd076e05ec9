import pytest

from flowcore.effects import Hit
from flowcore.steps.rag_chat import cite
from tests.steps.rag_chat.spying import DESCALING, WARRANTY

PASSAGES = (WARRANTY, DESCALING)


@pytest.mark.parametrize(
    ("answer", "pages"),
    [
        ("Use vinegar [2].", [3]),
        ("Use vinegar.[2] It lasts three years. [1]", [3, 2]),
        ("Vinegar, for three years [1, 2].", [2, 3]),
        ("Vinegar, for three years [1][2].", [2, 3]),
        ("Nimm Essig [2].", [3]),
        ("Use vinegar [2]. It lasts three years, I think.", [3]),
        ("Descale it with white vinegar [1].", [3]),
        ("Descale it with white vinegar [7].", []),
        ("You need some white vinegar.", []),
        ("Vinegar, for three years [1-2].", [2, 3]),
        ("Vinegar, for three years [1–2].", [2, 3]),
        ("用白醋。【2】三年【1†L3-L4】。", [3, 2]),
        ("Vinegar, for three years［1，2］.", [2, 3]),
        ("Try `kettles[1]` or [2](https://example.org).", []),
        ("I found nothing about the kettle's warranty.", []),
        ("", []),
    ],
)
def test_only_what_the_answer_used_is_cited(answer, pages):
    assert [cited.metadata["page"] for cited in cite(answer, PASSAGES, "What is the kettle's warranty?")] == pages


@pytest.mark.parametrize(("days", "cited"), [(26, ["a"]), (30, [])])
def test_wording_is_no_match_if_the_numbers_differ(days, cited):
    passages = [Hit("a", "Staff get 26 days of paid leave a year.")]
    found = cite(f"Staff get {days} days of paid leave a year.", passages, "How long?", numbered=False)
    assert [citation.id for citation in found] == cited


def test_an_unmarked_answer_is_traced_in_a_script_with_no_spaces():
    passages = [Hit("a", "水壶的保修期是三年。"), Hit("b", "用白醋给水壶除垢。")]
    assert [cited.id for cited in cite("可以用白醋。", passages, "怎么除垢?", numbered=False)] == ["b"]


def test_a_citation_says_where_to_look():
    [cited] = cite("Three years [1].", PASSAGES)
    assert (cited.numbers, cited.title, cited.url, cited.place) == ((1,), "Kettle", "kettle.pdf", "page 2")
    assert (cited.content, cited.snippet, cited.relevance) == (WARRANTY.text, WARRANTY.text, 2)


@pytest.mark.parametrize(
    ("kind", "same", "other"),
    [
        ("book", {"book_title": "B", "page_start": 4}, {"book_title": "B", "page_start": 5}),
        ("video", {"video_id": "v", "timestamp": "1:00"}, {"video_id": "v", "timestamp": "2:00"}),
        ("qa", {"question": "Why?"}, {"question": "How?"}),
        ("document", {"heading": "One"}, {"heading": "Two"}),
    ],
)
def test_passages_of_one_identity_are_one_citation(kind, same, other):
    hits = [
        Hit(str(n), "x", url="u", source_type=kind, metadata=fields) for n, fields in enumerate([same, other, same])
    ]
    assert [cited.numbers for cited in cite("So [1, 2, 3].", hits)] == [(1, 3), (2,)]


def test_knowledge_is_never_cited_the_web_three_times_and_only_allowed_types():
    hits = [Hit(str(n), "x", source_type=kind) for n, kind in enumerate(["knowledge", "book", *["web"] * 4])]
    answer = "So [1, 2, 3, 4, 5, 6]."
    assert [cited.source_type for cited in cite(answer, hits)] == ["book", "web", "web", "web"]
    assert [cited.title for cited in cite(answer, hits, allowed_types=["book"])] == ["1"]


def test_sections_with_one_name_under_different_headings_are_cited_apart():
    trails = (["Install", "Linux"], ["Remove", "Linux"])
    hits = [Hit(trail[0], "Run it.", url="a.md", metadata={"heading": "Linux", "headings": trail}) for trail in trails]
    assert [cited.place for cited in cite("Run it [1][2].", hits)] == ["Install > Linux", "Remove > Linux"]
