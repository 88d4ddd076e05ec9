import json

import pytest

from flowcore import EffectError, perform
from flowcore.core.editions import RUNNING
from flowcore.effects import Reasoning, Reply
from flowcore.steps.rag_chat import PromptSize, detect_intent, generate, suggest
from tests.handlers.models.server import KEY, KEY_VARIABLE, Say, serving
from tests.steps.rag_chat.spying import WARRANTY, talk

QUESTION = "How long is the warranty?"
CUT_BY_REASONING = {
    "no text": Say(thoughts=("Hm.",), finish="length", usage=(7, 300)),
    "counted": Say("{" * 400, finish="length", reasoning_tokens=2),
    "not counted": Say('{"a', finish="length", usage=(7, 300)),
    "in the text": Say("<think>" + "Hm. " * 200, finish="length"),
}


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv(KEY_VARIABLE, KEY)
    with serving("openai") as started:
        yield started


def limits(server):
    return [received.body.get("max_tokens") for received in server.received]


@pytest.mark.parametrize("cut", CUT_BY_REASONING.values(), ids=CUT_BY_REASONING)
def test_a_model_whose_reasoning_used_up_a_default_limit_is_asked_again_with_none(server, cut):
    reading = Say(json.dumps({"message": QUESTION, "search": [], "kind": "question"}))
    handlers = server.will(cut, reading, cut, Say("Three years."), cut, Say('{"questions": ["Who repairs it?"]}'))
    assert perform(detect_intent(QUESTION), handlers).name == "rag_search"
    assert perform(generate(talk(QUESTION), [WARRANTY]), handlers).text == "Three years."
    assert perform(suggest(talk(QUESTION), [WARRANTY]), handlers) == ("Who repairs it?",)
    assert limits(server) == [256, None, 300, None, 256, None]


def test_a_model_that_rambles_and_a_limit_of_your_own_stay_cut(server):
    handlers = server.will(Say("And so on. " * 90, finish="length", usage=(7, 300)))
    assert perform(generate(talk(QUESTION), [WARRANTY]), handlers).text.startswith("And so on.")
    with pytest.raises(EffectError, match="ran out of tokens"):
        perform(detect_intent(QUESTION), handlers)
    perform(generate(talk(QUESTION), size=PromptSize(answer_tokens=50)), server.will(CUT_BY_REASONING["no text"]))
    assert limits(server) == [300, 256, 50]


def test_a_run_of_the_first_edition_asks_once():
    token = RUNNING.set(1)
    try:
        step = iter(generate(talk(QUESTION), [WARRANTY]))
        assert next(step).max_tokens == 300
        with pytest.raises(StopIteration):
            step.send(Reply(finish_reason="length", reasoning=Reasoning("Hm.")))
    finally:
        RUNNING.reset(token)
