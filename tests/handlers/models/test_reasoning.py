"""Reasoning is a value: recorded, sent back to the provider that made it, and to no other."""

import json
from typing import Annotated

import attrs
import pytest

from flowcore import EffectError, Journal, append, perform, replay, resume, run
from flowcore.effects import Chat, Message, Reasoning, tool
from flowcore.handlers import toolbox
from flowcore.nodes import agent
from flowcore.steps import intent_classifier
from tests.handlers.models.server import SIGNATURE, WIRES, Say, serving

THINKING = Say(calls=[("a", "tide", "{}")], thoughts=("Ada wants ", "the tide."))


@attrs.frozen
class Thread:
    messages: Annotated[tuple[Message, ...], append] = (Message("user", "Tide?"),)


@tool(approve=True)
def tide() -> str:
    """The tide."""
    return "high"


def holds_reasoning(body):
    return any(mark in json.dumps(body) for mark in (SIGNATURE, "Ada wants"))


def test_an_agent_sends_its_reasoning_back_after_a_pause(server, tmp_path):
    flow, journal = agent([tide]), Journal(tmp_path / "runs.db")
    paused = run(flow, Thread(), server.will(THINKING) | toolbox([tide]), journal=journal)
    answers = {paused.pending[0].id: True}
    done = resume(flow, journal, paused.id, server.will(Say("High.")) | toolbox([tide]), answers=answers)
    assert (done.state.messages[1].reasoning.text, done.state.messages[-1].text) == ("Ada wants the tide.", "High.")
    assert ("Ada wants the tide." if server.wire == "openai" else SIGNATURE) in json.dumps(server.body)
    assert replay(flow, done.recording).state == done.state


@pytest.mark.parametrize("other", WIRES)
def test_no_other_provider_is_sent_it(server, other):
    thought = perform(Chat("Tide?"), server.will(THINKING)).message
    with serving(other) as elsewhere:
        perform(Chat([*Thread().messages, thought, Message("tool", "high", (), "a")]), elsewhere.will(Say("ok")))
    assert not holds_reasoning(elsewhere.body)


def test_another_makers_model_at_one_gateway_is_another_provider(openai_server):
    thought = perform(Chat("Tide?"), openai_server.will(THINKING, model="one/small")).message
    for model in ("one/large", "two/small"):
        perform(Chat([thought, Message("tool", "high", (), "a")]), openai_server.will(Say("ok"), model=model))
    assert [holds_reasoning(sent.body) for sent in openai_server.received[1:]] == [True, False]


@pytest.mark.parametrize("signatures", ["", "{", "[1]", '[[0, 0, "x"]]'])
def test_signatures_that_were_altered_count_as_none(server, signatures):
    thought = perform(Chat("Tide?"), server.will(THINKING)).message
    altered = attrs.evolve(thought, reasoning=Reasoning("", thought.reasoning.provider, signatures))
    assert perform(Chat([altered, Message("tool", "high", (), "a")]), server.will(Say("ok"))).text == "ok"


def test_a_reply_that_was_all_thought_does_not_spoil_the_next_turn(server):
    cut = perform(Chat("Tide?"), server.will(Say(thoughts=("Hm.",), finish="length"))).message
    perform(Chat([*Thread().messages, cut, Message("user", "Well?")]), server.will(Say("ok")))
    turns = next(server.body[key] for key in ("messages", "input", "contents") if key in server.body)
    own = [turn.get("content") for turn in turns if turn.get("role") != "user"]
    assert own == (["(no reply)"] if server.wire == "openai" else [])


def test_the_intent_classifier_leaves_a_model_room_to_think(openai_server):
    def classified(said):
        return perform(intent_classifier("My money!", ["refund", "other"], default="other"), openai_server.will(said))

    assert classified(Say("<think>Not other.</think>\nrefund")) == "refund"
    assert "max_tokens" not in openai_server.body
    with pytest.raises(EffectError, match="ran out of tokens"):
        classified(Say(thoughts=("Hm.",), finish="length"))
