from hypothesis import example, given, settings
from hypothesis import strategies as st

from flowcore.retrieval.documents.cutting import PASSAGE_BYTES, cut

PIECES = ["a", "word ", "It ends. ", "。", "中文", "ไทย", "\n", " ", ", ", "😀", "- ", "1. ", "Mr. ", "x" * 799]
stretches = st.builds(str.__mul__, st.sampled_from(PIECES) | st.text(max_size=5), st.sampled_from([1, 2, 40, 400]))


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(st.lists(st.lists(stretches, max_size=6).map("".join), max_size=3))
@example(["a" + " " * 2000 + "b"])
def test_passages_fit_and_hold_all_the_text_in_order(paragraphs):
    passages = list(cut(paragraphs))
    assert all(passage.strip() and len(passage.encode()) <= PASSAGE_BYTES for passage in passages)
    assert "".join("".join(passages).split()) == "".join("".join(paragraphs).split())


def test_short_paragraphs_share_a_passage_and_are_never_split():
    first, second, third = (letter * 300 for letter in "abc")
    assert list(cut([first, "", second, third])) == [f"{first}\n\n{second}", third]


def test_a_long_paragraph_is_cut_between_sentences_into_even_parts():
    sentence = "Dr. Lee met J. Smith, e.g. at St. Ives, for 3.5 hours."
    first, second = cut([" ".join([sentence] * 16)])
    assert first == second == " ".join([sentence] * 8)


def test_chinese_is_cut_at_its_own_full_stops():
    assert list(cut(["北京是首都，也是文化中心。" * 30])) == ["北京是首都，也是文化中心。" * 15] * 2


def test_a_list_is_cut_between_items():
    items = [f"- item {number} has\n  two lines" for number in range(60)]
    passages = list(cut(["\n".join(items)]))
    assert len(passages) > 1
    assert all(passage.startswith("- item") and passage.endswith("two lines") for passage in passages)
