"""Reasoning is a value: recorded, sent back to the provider that made it, and to no other."""

import json
from typing import Annotated

import anyio
import attrs
import pytest

from flowcore import EffectError, Handlers, Journal, append, current_call, perform, redact, replay, resume, run, stream
from flowcore.effects import Chat, Message, Reasoning, Reply, tool
from flowcore.handlers import toolbox
from flowcore.nodes import agent
from flowcore.steps import intent_classifier
from tests.handlers.models.flows import Talk, ask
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


def streamed(events):
    return [(event.type, getattr(event, "text", "")) for event in events if "token" in event.type]


def test_it_streams_as_its_own_event_and_is_taken_back_with_a_failed_try(server):
    seen = []
    handlers = server.will(Say(thoughts=("Low?",), then="drop"), Say("High.", thoughts=("H", "m.")))
    run(ask.retry(attempts=2, delay=0), Talk(), handlers, observers=[seen.append])
    thoughts = [("reasoning_token", text) for text in ("Low?", "H", "m.")]
    assert streamed(seen) == [thoughts[0], ("token_reset", ""), *thoughts[1:], ("token", "High.")]


def test_a_slow_reader_gets_it_joined_and_apart_from_the_text():
    async def answer(request):
        for reasoning in (True, False):
            for _ in range(2000):
                current_call().token("r" if reasoning else "t", reasoning=reasoning)
        return Reply("t" * 2000)

    async def main():
        async with stream(ask, Talk(), Handlers().on(Chat, answer)) as events:
            return streamed([event async for event in events])

    got = anyio.run(main)
    whole = ["".join(text for kind, text in got if kind == wanted) for wanted in ("reasoning_token", "token")]
    assert (whole, len(got) < 300) == (["r" * 2000, "t" * 2000], True)


def test_an_agent_sends_its_reasoning_back_after_a_pause(server, tmp_path):
    flow, journal = agent([tide]), Journal(tmp_path / "runs.db")
    paused = run(flow, Thread(), server.will(THINKING) | toolbox([tide]), journal=journal)
    answers = {paused.pending[0].id: True}
    done = resume(flow, journal, paused.id, server.will(Say("High.")) | toolbox([tide]), answers=answers)
    assert (done.state.messages[1].reasoning.text, done.state.messages[-1].text) == ("Ada wants the tide.", "High.")
    assert ("Ada wants the tide." if server.wire == "openai" else SIGNATURE) in json.dumps(server.body)
    assert replay(flow, done.recording).state == done.state


def test_redaction_leaves_none_of_it_in_the_input_or_the_replies(server, tmp_path):
    flow, handlers = agent([]), server.will(Say("High.", thoughts=THINKING.thoughts))
    first = run(flow, Thread(), handlers)
    done = run(flow, Thread((*first.state.messages, Message("user", "And?"))), handlers)
    done.recording.save(tmp_path / "whole.jsonl")
    (safe := redact(flow, done.recording, lambda text: text)).save(tmp_path / "safe.jsonl")
    assert [holds_reasoning((tmp_path / f"{name}.jsonl").read_text()) for name in ("whole", "safe")] == [True, False]
    assert replay(flow, safe).state.messages[-1].text == "High."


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
