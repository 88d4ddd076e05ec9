import dataclasses
import enum
import json
from datetime import date
from typing import Annotated

import attrs
import pydantic
import pytest
from annotated_types import Interval

from flowcore import Patch, Usage, node, perform, run
from flowcore.effects import Extract
from flowcore.handlers.models.json_search import json_in
from tests.handlers.models.flows import Talk, failure
from tests.handlers.models.server import Refuse, Say


@attrs.frozen
class Person:
    name: str
    age: Annotated[int, "in whole years"] = attrs.field(validator=attrs.validators.ge(0))


class Mood(enum.Enum):
    GLAD = "glad"


@dataclasses.dataclass(frozen=True)
class Party:
    day: date
    guests: tuple[Person, ...]
    mood: Mood
    scores: dict[str, float]
    note: str = "none"


class Item(pydantic.BaseModel):
    count: int = pydantic.Field(gt=0)


ADA = '{"name": "Ada", "age": 36}'
WHO = Extract(Person, "Who? {{ not_a_template }}")


@node
def identify(_: Talk):
    return Patch(Talk, answer=(yield from WHO).name)


def test_each_provider_is_held_to_the_schema_and_shown_it(server):
    assert perform(WHO, server.will(Say([ADA[:9], ADA[9:]]))) == Person("Ada", 36)
    body = server.body
    schema = {
        "openai": lambda: body["response_format"]["json_schema"]["schema"],
        "responses": lambda: body["text"]["format"]["schema"],
        "anthropic": lambda: body["output_config"]["format"]["schema"],
        "google": lambda: body["generationConfig"]["responseJsonSchema"],
    }[server.wire]()
    assert schema["required"] == ["name", "age"]
    assert json.dumps(body).count("in whole years") == 2
    assert "{{ not_a_template }}" in json.dumps(body)


def test_a_schema_that_a_strict_mode_would_narrow_is_not_sent_to_it(server):
    text = f'{{"day": "2024-02-29", "guests": [{ADA}], "mood": "glad", "scores": {{"cake": 9}}}}'
    party = perform(Extract(Party, "?"), server.will(Say(text)))
    assert party == Party(date(2024, 2, 29), (Person("Ada", 36),), Mood.GLAD, {"cake": 9.0})
    assert "output_config" not in server.body
    assert '"strict": true' not in json.dumps(server.body)


def test_openai_is_strict_where_it_can_be(openai_server):
    perform(WHO, openai_server.will(Say(ADA)))
    assert openai_server.body["response_format"]["json_schema"]["strict"] is True


def test_a_pydantic_model_comes_back_as_itself_and_its_rules_hold(openai_server):
    item = perform(Extract(Item, "?"), openai_server.will(Say('{"count": 0}'), Say('{"count": 2}')))
    assert (type(item), item) == (Item, Item(count=2))


@pytest.mark.parametrize(("schema", "text", "value"), [(bool, "false", False), (Mood, '"glad"', Mood.GLAD)])
def test_a_type_that_is_no_object_is_asked_for_inside_one(openai_server, schema, text, value):
    assert perform(Extract(schema, "?"), openai_server.will(Say(f'{{"value": {text}}}'))) is value


@pytest.mark.parametrize(
    "text",
    [
        f"Here you are: {ADA}",
        f"{ADA}\nSee [1], or {{}} and {{this}}.",
        f"```json\n{ADA}\n```",
        f'<think>{{"name": "Bob", "age": 1}}? No. {{"name": oops</think>{ADA}',
        f'Perhaps [{{"name": "Bob", "age": 1}}, and</think>\n{ADA}',
        f'{ADA}<think>Or {{"name": "Bob", "age": 1}}?</think>',
        f"As [1] and [2, p. 4] say: {ADA}",
        f'{{"name": oops. Sorry, I mean {ADA}',
    ],
)
def test_json_among_prose_needs_no_second_call(openai_server, text):
    assert perform(WHO, openai_server.will(Say(text))) == Person("Ada", 36)
    assert len(openai_server.received) == 1


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ('{"name": "Ada", "age": "36"}', "age"),
        ('{"name": "Ada", "age": 3.9}', "age"),
        ('{"name": "Ada", "age": -1}', "must be >= 0"),
        ('{"name": "Ada"}', "needs the field 'age'"),
        (f'{{"friend": {ADA}, "name": oops}}', "no JSON object"),
        ("", "no JSON object"),
        (f'<think>{ADA}</think>{{"name": "Ada"}}', "needs the field 'age'"),
        (f"<think>Is it {ADA}? I wonder", "no JSON object"),
        (f"Is it {ADA}?</think>I cannot tell.", "no JSON object"),
        (f"[THINK]{ADA}[/THINK]", "no JSON object"),
        (f"[{ADA}, {ADA}]", "is an array"),
        (f"[{ADA} {ADA}]", "no JSON object"),
        (f"[{ADA}, ... {ADA}", "no JSON object"),
        (f'{{"people": oops, "first": {ADA}}}', "no JSON object"),
        pytest.param('{"a":' * 50_000, "no JSON object", id="deep"),
    ],
)
def test_nothing_is_coerced_and_the_model_is_told_what_was_wrong(openai_server, text, told):
    assert perform(WHO, openai_server.will(Say(text), Say(ADA))) == Person("Ada", 36)
    *_, wrong, correction = openai_server.body["messages"]
    assert (wrong["content"], told in correction["content"]) == (text or "(no reply)", True)


def test_a_reply_outside_its_bounds_is_asked_for_again(openai_server):
    review = attrs.make_class("Review", {"stars": attrs.field(type=Annotated[int, Interval(ge=1, le=5)])})
    handlers = openai_server.will(Say(['{"stars": 11}']), Say(['{"stars": 5}']))
    assert perform(Extract(review, "Rate it."), handlers) == review(5)
    assert "it must be at most 5 (at .stars)" in json.dumps(openai_server.body)


def test_half_an_object_is_a_truncation_after_one_call(server):
    error = failure(WHO, server.will(Say(ADA[:12], finish="length")))
    assert (error.kind, error.partial, error.usage, len(server.received)) == ("truncated", ADA[:12], Usage(7, 3), 1)


def test_a_refusal_is_not_asked_again(server):
    assert failure(WHO, server.will(Say("No.", finish="content_filter"))).kind == "refused"
    assert len(server.received) == 1


@pytest.mark.parametrize(("third", "status"), [(ADA, "done"), ("Pardon?", "failed")])
def test_every_attempt_is_paid_for(server, third, status):
    done = run(identify, Talk(), server.will(Say("What?"), Say("{}"), Say(third)), raises=False)
    assert (done.status, done.usage.total_tokens, len(server.received)) == (status, 30, 3)


def test_three_invalid_replies_are_one_quiet_error(openai_server, capfd):
    error = failure(WHO, openai_server.will(Say("{}")))
    assert (error.kind, error.transient, error.usage, error.partial) == ("invalid_reply", False, Usage(21, 9), "{}")
    assert "no valid Person in 3 tries" in error.message
    assert capfd.readouterr() == ("", "")


def test_a_failure_while_asking_again_keeps_its_kind_and_the_cost_so_far(openai_server):
    error = failure(WHO, openai_server.will(Say("{}"), Refuse(429, headers={"retry-after": "3"})))
    assert (error.kind, error.retry_after, error.usage, len(openai_server.received)) == (
        "rate_limit",
        3,
        Usage(7, 3),
        2,
    )


def test_a_server_with_no_structured_output_is_asked_by_the_prompt_alone(openai_server):
    handlers = openai_server.will(Refuse(400, "This response_format type is unavailable now"), Say(ADA))
    assert perform(WHO, handlers) == Person("Ada", 36)
    assert "response_format" not in openai_server.body


def test_a_tag_inside_a_value_is_only_text(openai_server):
    said = Say('{"name": "<think> and </think>", "age": 1}')
    assert perform(WHO, openai_server.will(said)).name == "<think> and </think>"


@pytest.mark.parametrize("comment", ["// Both of them.\n", "/* Both of them. */"])
def test_an_item_of_an_array_that_begins_with_a_comment_is_not_found(comment):
    assert json_in(f'[ {comment} {{"name": "Ada"}}, {{"name": "Bo"}}]') == []
