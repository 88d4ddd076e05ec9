"""Files with agents, and with questions for a person."""

import jsonschema
import pytest
import yaml

from flowcore import AnswerError, EffectError, Patch, Usage, node, replay, resume, run
from flowcore.authoring import YamlError, json_schema, load
from flowcore.effects import Allow, Chat, Message
from flowcore.nodes import registry
from flowcore.testing import check_flow, fake
from tests.nodes.agents.talks import calls, model
from tests.nodes.scripts import extracts

QUOTE = """
state: {question: str, customer: str, verdict: {route: true}}
nodes:
  draft:
    kind: agent
    system: Quote a price for {customer}.
    tools: [std.calculator]
    approve: [std.calculator]
    max_turns: 3
    output: {dollars: int}
    context_tokens: 2000
    budget: {tokens: 20000}
  review: {kind: ask_human, question: "Send {dollars}?", choices: [send, redo]}
  why: {kind: ask_human, question: "What should change?", out: question}
routes:
  review: {send: done, redo: why}
  why: draft
"""


@pytest.fixture
def loaded(tmp_path):
    def written(text):
        (tmp_path / "flow.yaml").write_text(text)
        return load(tmp_path / "flow.yaml")

    return written


def test_an_agent_drafts_until_a_person_accepts(loaded, tmp_path):
    file, seen, journal = loaded(QUOTE), [], tmp_path / "runs.db"
    script = iter([calls("std_calculator", expression="10*4"), "It is 50.", "It is 45."])
    handlers = file.handlers(model(lambda _: next(script), seen=seen) | extracts({"dollars": 50}, {"dollars": 45}))
    done = run(file.flow, file.State(question="Ten bolts?", customer="Ann"), handlers, journal=journal)
    done = resume(file.flow, journal, done.id, handlers, answers={done.pending[0].id: Allow({"expression": "10*5"})})
    assert done.pending[0].request.question == "Send 50?"
    with pytest.raises(AnswerError):
        resume(file.flow, journal, done.id, handlers, answers={"review": "maybe"})
    for answers in [{"review": "redo"}, {"why": "Cheaper."}, {"review": "send"}]:
        done = resume(file.flow, journal, done.id, handlers, answers=answers)
    assert (done.state.answer, done.state.dollars) == ("It is 45.", 45)
    assert [said.text for said in seen[-1].messages if said.role in ("system", "user")] == [
        "Quote a price for Ann.",
        "Ten bolts?",
        "Cheaper.",
    ]
    assert replay(file.flow, done.recording).state == done.state


def test_such_a_file_fits_the_schema_and_keeps_the_laws(loaded):
    jsonschema.validate(yaml.safe_load(QUOTE), json_schema())
    file = loaded(QUOTE)
    check_flow(file.flow, file.State(question="Ten bolts?"), examples=5)


def test_an_agent_with_no_input_answers_the_conversation_on_a_thread(loaded, tmp_path):
    file = loaded("nodes: {chat: {kind: agent}}")
    handlers = file.handlers(model(lambda chat: f"{len(chat.messages)} so far."))
    for _ in range(2):
        said = Patch(file.State, messages=(Message("user", "Hi"),))
        done = run(file.flow, said, handlers, journal=tmp_path / "runs.db", thread="t")
    assert done.state.answer == "3 so far."
    with pytest.raises(EffectError, match="nothing to answer"):
        run(file.flow, file.State(), handlers)


def test_an_agents_budget_ends_its_calls(loaded):
    file = loaded("state: {question: str}\nnodes: {a: {kind: agent, tools: [std.calculator], budget: {tokens: 10}}}")
    busy = model(lambda chat: calls("std_calculator", expression="1") if chat.tools else "One.", tokens=10)
    done = run(file.flow, file.State(question="?"), file.handlers(busy))
    assert (done.state.answer, done.usage) == ("One.", Usage(20, 0))


def test_a_persons_reply_has_its_type(loaded, tmp_path):
    file = loaded("nodes: {age: {kind: ask_human, question: 'Age?', type: int}}")
    paused = run(file.flow, file.State(), file.handlers(), journal=tmp_path / "runs.db")
    assert resume(file.flow, tmp_path / "runs.db", paused.id, answers={"age": 7}).state.reply == 7


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("nodes: {a: {kind: agent, input: text}}", "reads 'text'"),
        ("nodes: {a: {kind: agent, system: 'For {name}.'}}", "reads 'name'"),
        ("nodes: {a: {kind: agent, system: A, instructions: B}}", "not both"),
        ("nodes: {a: {kind: agent, approve: [std.shell]}}", "not among this agent's"),
        ("nodes: {a: {kind: agent, budget: {}}}", "needs an amount"),
        ("nodes: {a: {kind: agent, out: messages}}", "Rename the other field"),
        ("nodes: {a: {kind: agent, out: 'a b'}}", "cannot name a field"),
        ("nodes: {a: {kind: ask_human}}", "question"),
        ("nodes: {a: {kind: ask_human, question: Q, type: int, choices: [a]}}", "not both"),
        (QUOTE.replace("send: done", "sent: done"), "Did you mean 'send'"),
    ],
)
def test_a_mistake_is_named_with_its_line(loaded, text, says):
    with pytest.raises(YamlError, match=says):
        loaded(text)


def test_a_kind_that_a_user_has_named_agent_stays_theirs(loaded, monkeypatch):
    monkeypatch.setitem(registry.kinds._registered, "agent", lambda word: node(lambda _: Patch(text=word)))
    file = loaded("state: {text: str}\nnodes: {a: {kind: agent, word: mine}}")
    assert run(file.flow, file.State(), fake(Chat)).state.text == "mine"
