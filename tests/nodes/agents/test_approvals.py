"""What a person may say to a tool call, besides yes and no."""

import asyncio
import json
import pickle
from typing import Annotated

import pytest
from annotated_types import Le

from flowcore import AnswerError, Journal, Patch, node, parallel, perform, replay, resume, run
from flowcore.core.values import Sent
from flowcore.effects import Allow, AskHuman, Chat, Deny, Sleep, ToolCall, tool
from flowcore.events import RunPaused
from flowcore.handlers import toolbox
from flowcore.nodes import agent
from flowcore.runtime import Engine
from flowcore.testing import fake
from tests.nodes.agents.talks import Talk, calls, model, user


class Shop:
    def __init__(self, journal, gate=None):
        self.paid, self.journal = [], journal
        self.flow = agent([self.refund], gate=gate)
        asks = model(lambda chat: "Done." if chat.messages[-1].role == "tool" else calls("refund", dollars=90))
        self.handlers = asks | toolbox(self.refund)
        self.paused = run(self.flow, Talk(user("Refund me.")), self.handlers, journal=journal)

    @tool(approve=True)
    def refund(self, dollars: Annotated[int, Le(100)], by: str = "card") -> str:
        self.paid.append((dollars, by))
        if by == "post":
            raise TimeoutError
        return "paid"

    def answer(self, answer):
        [pending] = resume(self.flow, self.journal, self.paused.id, self.handlers).pending
        return resume(self.flow, self.journal, self.paused.id, self.handlers, answers={pending.id: answer})


@pytest.fixture
def journal(tmp_path):
    with Journal(tmp_path / "runs.db") as journal:
        yield journal


def told(done):
    return json.loads(done.state.messages[2].text)


def test_what_is_pending_has_the_call_with_its_defaults_and_its_id_in_the_conversation(journal):
    paused = Shop(journal).paused
    [pending], [asked] = paused.pending, paused.last_state.messages[-1].tool_calls
    assert pending.call == ToolCall(asked.id, "refund", {"dollars": 90, "by": "card"})
    assert pending.request == AskHuman('Run refund with {"by": "card", "dollars": 90}?', bool)


def test_the_journal_alone_and_the_event_have_the_call_too(journal):
    paused = Shop(journal).paused
    call = {"id": paused.pending[0].call.id, "name": "refund", "arguments": {"dollars": 90, "by": "card"}}
    assert journal.recording(paused.id).ended.pending[0].call == call
    assert json.loads(RunPaused(paused.id, paused.pending, None).to_json())["pending"][0]["call"] == call


def test_a_summary_has_the_arguments_as_the_model_wrote_them(journal):
    @tool(approve=True)
    def store(data: dict[str, str]) -> str:
        return "Stored."

    handlers = fake(Chat, calls("store", data={"$bytes": "YQ=="})) | toolbox(store)
    paused = run(agent([store]), Talk(user("Go.")), handlers, journal=journal)
    assert journal.summary(paused.id).pending[0].call == paused.pending[0].call


def test_an_approval_is_still_a_yes_or_no_to_code_that_goes_by_its_reply_type(journal):
    shop = Shop(journal)
    assert shop.paused.pending[0].request.reply_type() is bool
    run(shop.flow, Talk(user("Refund me.")), shop.handlers | fake(AskHuman, lambda asked: asked.reply_type()("y")))
    assert shop.paid == [(90, "card")]


def test_an_engine_has_the_call_while_another_branch_sleeps(journal):
    shop, engine = Shop(journal), Engine(journal)
    flow = parallel(shop.flow, node(lambda talk: (yield from Sleep(3600)) or Patch(), name="nap")).named("both")

    async def main():
        async with engine.worker(flow, shop.handlers, state_type=Talk):
            run_id = await engine.start(flow, Talk(user("Refund me.")))
            while not (pending := await engine.pending(run_id)):
                await asyncio.sleep(0.005)
            return pending

    assert asyncio.run(main())[0].call == shop.paused.pending[0].call


def test_another_question_has_no_call():
    asking = node(lambda talk: (yield from AskHuman("Sure?", bool)) and Patch())
    assert run(asking, Talk()).pending[0].call is None


@pytest.mark.parametrize(
    "answer",
    [
        Allow(arguments={"dollars": 40}),
        {"arguments": {"dollars": 40}},
        Sent.of(Allow({"dollars": 40})),
        Sent.of({"arguments": {"dollars": 40}}),
    ],
)
def test_the_tool_gets_a_persons_arguments_and_the_model_is_told(journal, answer):
    shop = Shop(journal)
    done = shop.answer(answer)
    assert shop.paid == [(40, "card")]
    assert told(done) == {"result": "paid", "arguments_set_by_a_person": {"dollars": 40}}
    assert replay(shop.flow, journal.recording(done.id)).state == done.state


@pytest.mark.parametrize("answer", [True, Allow(), Allow({"dollars": 90, "by": "card"})])
def test_a_yes_that_changes_nothing_gives_the_plain_result(journal, answer):
    shop = Shop(journal)
    assert (shop.answer(answer).state.messages[2].text, shop.paid) == ("paid", [(90, "card")])


@pytest.mark.parametrize("answer", [Deny("Over 30 days."), {"reason": "Over 30 days."}])
def test_the_model_is_told_why_a_call_was_denied(journal, answer):
    shop = Shop(journal)
    assert told(shop.answer(answer))["error"].endswith("did not run. Their reason: Over 30 days.")
    assert shop.paid == []


@pytest.mark.parametrize(
    ("answer", "says"),
    [
        (Allow({"dollars": 500}), "'dollars'"),
        (Allow({"dolars": 5}), "Did you mean 'dollars'"),
        (Allow({}), "missing"),
        ({}, "an approval takes"),
        (Sent.of({}), "an approval takes"),
        (Sent.of({"reasn": "No."}), "an approval takes"),
        ({"reasn": "No."}, "an approval takes"),
        ({"arguments": None}, "an approval takes"),
        ({"arguments": {"dollars": 5}, "reason": "No."}, "an approval takes"),
        ({"reason": 5}, "cannot take"),
        ("no", "cannot take"),
    ],
)
def test_an_answer_that_does_not_fit_is_refused_and_the_run_still_waits(journal, answer, says):
    shop = Shop(journal)
    with pytest.raises(AnswerError, match=says):
        shop.answer(answer)
    assert shop.paid == []
    assert shop.answer(True).status == "done"


def test_the_gate_rules_on_a_persons_arguments_too(journal):
    shop = Shop(journal, gate=lambda state, call: "deny" if call.arguments["by"] == "cash" else "allow")
    assert "not allowed" in told(shop.answer(Allow({"dollars": 5, "by": "cash"})))["error"]
    assert shop.paid == []


def test_a_changed_call_that_is_in_doubt_says_what_it_ran_with(journal):
    changed = {"dollars": 5, "by": "post"}
    failure = told(Shop(journal).answer(Allow(changed)))
    assert (failure["in_doubt"], failure["arguments_set_by_a_person"]) == (True, changed)


def test_wrong_arguments_from_a_handler_are_told_to_the_model(journal):
    shop = Shop(journal)
    handlers = fake(Chat, calls("refund", dollars=9), "Sorry.") | fake(AskHuman, Allow({"dollars": 500}))
    done = run(shop.flow, Talk(user("Refund me.")), shop.handlers | handlers)
    assert "'dollars'" in told(done)["error"]
    assert shop.paid == []


def test_a_call_from_python_can_be_changed_too(journal):
    shop = Shop(journal)
    assert perform(shop.refund(7), shop.handlers | fake(AskHuman, Allow({"dollars": 3}))) == "paid"
    assert shop.paid == [(3, "card")]


def test_a_call_and_its_approval_can_still_be_pickled(journal):
    shop = Shop(journal)
    for request in (shop.refund.request(7), shop.paused.pending[0].request):
        assert pickle.loads(pickle.dumps(request)) == request
