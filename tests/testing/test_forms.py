import json
import re
from contextlib import suppress
from random import Random
from typing import Any

import pytest

from flowcore import Patch, node, run
from flowcore.effects import Chat, Extract, Search, tool
from flowcore.testing import fake, worlds
from flowcore.testing.generation.flaws import flawed_text
from flowcore.testing.generation.sampling import Samples
from flowcore.testing.generation.tape import Tape
from tests.testing.planted import Job, Topic
from tests.testing.searching import collect

JOB = Job(question="Why?")


def said_to(prompt, examples=200):
    return collect(lambda world: world.perform(Chat(prompt)).text, worlds(), examples=examples)


def answers(flow, examples=200, **options):
    return collect(lambda world: world.run(flow, JOB).state.answer, worlds(**options), examples=examples)


def objects_in(texts):
    found = []
    for text in texts:
        with suppress(ValueError):
            found.append(json.loads(text))
    return [data for data in found if isinstance(data, dict)]


@pytest.mark.parametrize(
    "shown",
    [
        '{"label": "good", "score": 7}',
        "{'label': 'good' | 'bad', 'score': <0-10>}",
        '{\n  "label": "good/bad",  // pick one\n  "score": int,\n  ...\n}',
        '{"properties": {"label": {"enum": ["good"]}, "score": {"type": "integer"}}, "required": ["label", "score"]}',
    ],
)
def test_replies_are_often_in_the_json_that_the_prompt_shows(shown):
    found = objects_in(said_to(f"Grade it [1]. Reply as {shown}", 100))
    assert sum(data.get("label") in ("good", "bad") and type(data.get("score")) is int for data in found) > 15


def test_they_are_sometimes_slightly_wrong():
    texts = said_to('Reply as {"id": "0", "score": 7}', 600)
    found = objects_in(texts)
    assert any(data.keys() == {"id"} for data in found)
    assert any(isinstance(data.get("score"), float) for data in found)
    assert any(data.get("id") == "99" for data in found)
    assert any(text.count('"score"') == 2 for text in texts)


def test_markers_tags_and_fences_are_given_as_shown():
    assert "Action: search\nInput: text" in said_to("Write 'Action: search', then 'Input: <words>'.")
    assert "<answer>text</answer>" in said_to("Put it in <answer></answer>.")
    assert "```sql\ntext\n```" in said_to("Reply in a ```sql block.")


def test_text_matches_the_codes_regular_expressions():
    @node
    def read(s: Job):
        found = re.search(r"Ticket #\d{3} is (open|shut)", (yield from Chat(s.question)).text)
        return Patch(answer=found[1] if found else "")

    assert set(answers(read)) == {"", "open", "shut"}


def test_a_keyword_comes_alone_in_a_sentence_and_in_its_negation():
    @node
    def review(s: Job):
        text = (yield from Chat(s.question)).text
        return Patch(answer=text if "approved" in text else "")

    assert {"approved", "It is not approved.", "approved is one answer, of several."} <= set(answers(review, 300))


def test_a_dict_has_the_keys_that_the_code_looks_up():
    @tool
    def status() -> dict[str, Any]: ...

    @node
    def poll(s: Job):
        return Patch(answer=str((yield from status()).get("state") == "ready"))

    assert set(answers(poll, 300)) == {"True", "False"}


def test_a_structured_reply_may_name_an_id_that_the_prompt_shows():
    picks = collect(lambda world: world.perform(Extract(Job, "[doc-7] Tides")).question, worlds())
    assert "doc-7" in picks
    assert collect(lambda world: world.perform(Extract(Topic, "[doc-7]")).label, worlds()).count("doc-7") == 0


def test_a_missing_key_is_the_commonest_flaw_in_an_object():
    tape = Tape({}, Random(0), Samples(1, 0))
    flawed = [flawed_text('{"a": "x", "b": "y"}', tape) for _ in range(400)]
    assert flawed.count('{"a": "x"}') > 50


def test_a_real_reply_is_changed_in_the_same_ways():
    @node
    def ask(s: Job):
        return Patch(answer=(yield from Chat(s.question)).text)

    real = run(ask, JOB, fake(Chat, '{"city": "Oslo", "days": 3}'))
    texts = answers(ask, 1500, like=real.recording)
    assert {"city": "Oslo"} in objects_in(texts)
    assert {"city": "Oslo", "days": 3.5} in objects_in(texts)


def test_in_some_worlds_all_results_are_long():
    def both(world):
        return [len(hit.text) for query in "ab" for hit in world.perform(Search(query, k=4))]

    assert [10_400] * 4 in collect(both, worlds())


def test_a_world_keeps_its_defaults():
    def kinds(world):
        done = world.run(node(lambda s: (yield from Chat("x" * 50_000)) and Patch()), JOB)
        return done.error and done.error.kind

    assert set(collect(kinds, worlds())) == {None}
    assert "too_long" not in collect(kinds, worlds(faults=True))


def test_a_hundred_worlds_are_mostly_different_stories():
    def story(world):
        return repr([world.perform(Search("a", k=2)), world.perform(Search("b", k=2))])

    assert len(set(collect(story, worlds()))) > 60
