"""A refusal over something that the reply can do without is asked around, once."""

import json

import attrs
import pytest

from flowcore import perform
from flowcore.effects import Chat, Extract, Message, ToolCall
from tests.handlers.models.flows import failure
from tests.handlers.models.server import SIGNATURE, Refuse, Say, serving

CALLED = [Message("user", "Go"), Message("assistant", "", (ToolCall("a", "f"),)), Message("tool", "ok", (), "a")]
WARM, SHORT = Chat("Hi", temperature=0.0), Chat("Hi", max_tokens=5)


@attrs.frozen
class Port:
    name: str


def holding(text):
    return lambda body: text in json.dumps(body)


def lacking(text):
    return lambda body: text not in json.dumps(body)


@pytest.mark.parametrize(
    ("wire", "request_", "is_refused", "complaint"),
    [
        ("anthropic", WARM, holding("temperature"), "`temperature` is deprecated for this model."),
        ("anthropic", WARM, holding("temperature"), "`temperature` may only be set to 1 when thinking is enabled."),
        ("openai", WARM, holding("temperature"), "invalid temperature: only 1 is allowed for this model"),
        ("responses", WARM, holding("temperature"), "Unsupported parameter: 'temperature'."),
        ("openai", SHORT, lacking('"max_completion_tokens": 5'), "'max_tokens' is not supported with this model."),
        ("responses", SHORT, lacking('"max_output_tokens": 16'), "Invalid 'max_output_tokens': below minimum value."),
        ("openai", Chat("Hi"), holding("stream_options"), "stream_options: Extra inputs are not permitted"),
        ("anthropic", Chat(CALLED), holding("cache_control"), "cache_control: Extra inputs are not permitted"),
        ("responses", Chat("Hi"), holding("include"), "Encrypted content is not supported with this model."),
        ("responses", Chat("Hi", reasoning="low"), holding("summary"), "Verify to generate reasoning summaries."),
        ("responses", Chat("Hi", reasoning="none"), lacking('"low"'), "'reasoning.effort' does not support 'none'."),
        ("responses", Chat("Hi", reasoning="high"), holding("effort"), "Unsupported parameter: 'reasoning.effort'."),
        ("openai", Chat(CALLED), lacking("reasoning_content"), "The `reasoning_content` must be passed back."),
        ("openai", Chat(CALLED), lacking("skip_thought"), "Function call is missing a thought_signature."),
        ("anthropic", Extract(Port, "?"), holding("output_config"), "Schemas contains too many optional parameters."),
        ("responses", Extract(Port, "?"), holding("json_schema"), "'text.format' of this type is not supported."),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_is_worked_around_and_not_met_again(wire, request_, is_refused, complaint):
    with serving(wire) as server:
        handlers = server.will(lambda body: Refuse(400, complaint) if is_refused(body) else Say('{"name": "Oban"}'))
        assert perform(request_, handlers) == perform(request_, handlers)
    assert [is_refused(sent.body) for sent in server.received] == [True, False, False]


def test_the_older_name_for_the_limit_is_tried_too(openai_server):
    refusal = Refuse(422, {"detail": [{"type": "extra_forbidden", "loc": ["body", "max_completion_tokens"]}]})
    perform(SHORT, openai_server.will(refusal, Say("ok"), model="gpt-6-luna"))
    assert openai_server.body["max_tokens"] == 5


def test_a_temperature_is_still_sent_at_an_effort_that_takes_one(openai_server):
    handlers = openai_server.will(Refuse(400, "Unsupported parameter: 'temperature'."), Say("ok"))
    perform(WARM, handlers)
    perform(attrs.evolve(WARM, reasoning="none"), handlers)
    assert openai_server.body["temperature"] == 0


def test_a_temperature_out_of_range_is_an_error(server):
    handlers = server.will(Refuse(400, "temperature: must be at most 2"), Say("ok"))
    assert failure(Chat("Hi", temperature=9.0), handlers).kind == "bad_request"


def test_a_workaround_that_does_not_help_is_tried_once_and_forgotten(openai_server):
    handlers = openai_server.will(Refuse(400, "Unsupported parameter: 'temperature'."))
    assert failure(WARM, handlers).kind == failure(WARM, handlers).kind == "bad_request"
    assert ["temperature" in sent.body for sent in openai_server.received] == [True, False, True, False]


def test_reasoning_that_no_longer_fits_its_conversation_is_left_out_of_that_request_alone():
    stale = Refuse(400, "Invalid `signature` in `thinking` block. The block is bound to a different conversation.")
    with serving("anthropic") as server:
        handlers = server.will(Say("Hello.", thoughts=("Hm.",)), stale, Say("ok"))
        edited = Chat([Message("user", "Edited"), perform(Chat("Hi"), handlers).message, Message("user", "And?")])
        edited = attrs.evolve(edited, reasoning="max")
        assert perform(edited, handlers).text == perform(edited, handlers).text == "ok"
    assert [holding(SIGNATURE)(sent.body) for sent in server.received[1:]] == [True, False, True]
    assert server.body["output_config"] == {"effort": "max"}


def test_a_server_that_takes_no_reasoning_back_is_sent_none(openai_server):
    refusal = Refuse(400, "messages.1.assistant.reasoning_content: property is unsupported")
    handlers = openai_server.will(Say("Hello.", thoughts=("Hm.",)), refusal, Say("ok"))
    again = Chat([Message("user", "Hi"), perform(Chat("Hi"), handlers).message, Message("user", "And?")])
    assert perform(again, handlers).text == perform(again, handlers).text == "ok"
    assert [holding("Hm.")(sent.body) for sent in openai_server.received[1:]] == [True, False, False]
