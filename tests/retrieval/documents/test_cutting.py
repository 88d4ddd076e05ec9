from hypothesis import example, given, settings
from hypothesis import strategies as st

from flowcore.retrieval.documents import cutting
from flowcore.retrieval.documents.cutting import PASSAGE_BYTES
from flowcore.retrieval.documents.document import Block

PIECES = ["a", "word ", "It ends. ", "。", "中文", "ไทย", "\n", " ", ", ", "😀", "- ", "1. ", "Mr. ", "x" * 799]
stretches = st.builds(str.__mul__, st.sampled_from(PIECES) | st.text(max_size=5), st.sampled_from([1, 2, 40, 400]))


def cut(paragraphs):
    return [passage.text for passage in cutting.cut(map(Block, paragraphs))]


@settings(derandomize=True, deadline=None, max_examples=25, database=None)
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


def test_each_part_of_a_paragraph_knows_its_line():
    parts = list(cutting.cut([Block("\n".join(f"This is line {n}." for n in range(5, 60)), line=5)], 100))
    assert len(parts) > 5
    assert all(part.text.startswith(f"This is line {part.line}.") for part in parts)


def test_each_part_of_a_table_has_the_header_and_a_row_too_long_for_it_has_the_names():
    rows = ["| tea | hot |", f"| cake | {'sweet ' * 13}|", "| jam | red |"]
    table = Block("\n".join(rows), line=1, header="| item | note |\n|---|---|")
    assert [(part.line, part.text) for part in cutting.cut([table], 100)] == [
        (1, f"{table.header}\n| tea | hot |"),
        (4, "item: cake\nnote:" + " sweet" * 13),
        (5, f"{table.header}\n| jam | red |"),
    ]
