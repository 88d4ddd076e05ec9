import pytest

from flowcore.effects import Chat, Hit
from flowcore.steps.ask import answer_from, source_of


def test_the_prompt_stays_as_it_is_so_that_recorded_runs_still_replay():
    hits = [Hit("a", "Opens at 8.", title="Office", metadata={"heading": "Hours"}), Hit("b", "Soup on Fridays.")]
    assert next(answer_from("When?", hits)) == Chat(
        "[Office: Hours]\nOpens at 8.\n\nSoup on Fridays.\n\nQuestion: When?",
        system="Answer the question from the passages, in a sentence or two. If they do not hold the answer, say so.",
        temperature=0.0,
    )


@pytest.mark.parametrize(
    ("hit", "source"),
    [
        (Hit("a#1", "", title="Office", url="a", metadata={"headings": ["Office", "Hours"]}), "a: Office > Hours"),
        (Hit("d.srt#1", "", url="d.srt", metadata={"timestamp": "00:01:05"}), "d.srt: at 00:01:05"),
        (Hit("b.pdf#4", "", url="b.pdf", metadata={"page": 3}), "b.pdf: page 3"),
        (Hit("c.txt#1", "", url="c.txt"), "c.txt"),
        (Hit("row-7", "", metadata={"headings": 3}), "row-7"),
    ],
)
def test_a_source_names_the_file_and_the_place_in_it(hit, source):
    assert source_of(hit) == source
