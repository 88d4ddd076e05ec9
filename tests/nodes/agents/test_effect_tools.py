"""Tools that make requests, and so sub-agents."""

import json

import attrs
import pytest

from flowcore import (
    Budget,
    Effect,
    EffectError,
    FlowError,
    Journal,
    LimitExceeded,
    Limits,
    Patch,
    perform,
    replay,
    resume,
    run,
    steps,
)
from flowcore.effects import INJECTED, AskHuman, CallTool, Chat, Extract, Injected, Now, Reply, tool
from flowcore.handlers import toolbox
from flowcore.nodes import agent, react
from flowcore.testing import check_flow, fake
from tests.nodes.agents.talks import Talk, calls, insatiable, model, offered, user
from tests.nodes.scripts import state


@tool(safe_to_repeat=True)
def look() -> str:
    return "a clue"


@tool(approve=True)
def pay(paid: Injected[list[int]] = INJECTED) -> str:
    paid.append(1)
    return "paid"


@tool
def research(topic: str = "tea") -> Effect[str]:
    """Find out about a topic."""
    return (yield from steps.agent(topic, [look], system="Research.", max_turns=50))


def once(request):
    """It calls its first tool, and then repeats the result."""
    last = request.messages[-1]
    return last.text if last.role == "tool" else calls(request.tools[0].name)


def test_a_sub_agents_requests_are_the_runs_own():
    flow = agent([research])
    done = run(flow, Talk(user("Tea?")), model(once, tokens=10) | toolbox(look))
    assert done.state.messages[-1].text == "a clue"
    assert [effect.kind for effect in done.recording.effects] == ["Chat", "Chat", "CallTool", "Chat", "Chat"]
    assert done.usage.total_tokens == 40
    assert replay(flow, done.recording).state == done.state


def test_a_sub_agent_is_stopped_by_the_runs_limit():
    handlers = model(insatiable, tokens=400) | toolbox(look)
    done = run(agent([research]), Talk(user("Tea?")), handlers, limits=Limits(tokens=1000), raises=False)
    assert (type(done.error), done.usage.total_tokens) == (LimitExceeded, 1200)


def test_an_approval_inside_a_sub_agent_pauses_the_run_and_nothing_is_asked_twice(tmp_path):
    @tool
    def buy():
        return (yield from steps.agent("Buy it.", [pay]))

    flow, paid, seen = agent([buy]), [], []
    handlers = model(once, seen=seen) | toolbox(pay, deps={"paid": paid})
    paused = run(flow, Talk(user("Buy.")), handlers, journal=tmp_path / "runs.db")
    assert (paused.pending[0].call.name, paid) == ("pay", [])
    done = resume(flow, tmp_path / "runs.db", paused.id, handlers, answers={paused.pending[0].id: True})
    assert (done.state.messages[-1].text, paid, len(seen)) == ("paid", [1], 4)


def test_it_is_offered_checked_and_called_like_any_tool_but_needs_no_toolbox():
    @tool
    def later(hours: int) -> Effect[float, Now]:
        """The time some hours from now."""
        return (yield from Now()) + 3600 * hours

    assert (later.spec.description, list(later.spec.parameters["properties"])) == (later.__doc__, ["hours"])
    assert perform(later(2), fake(Now, 0.0)) == 7200
    handlers = fake(Now, 0.0) | fake(Chat, calls("later", hours="x"), calls("later", hours=1), "In an hour.")
    done = run(react([later]), state(question="When?", answer="", tool_trace=()), handlers)
    assert "Argument 'hours'" in done.state.tool_trace[0]["observation"]
    assert done.state.tool_trace[1]["observation"] == "3600.0"


def test_its_own_approval_cannot_be_skipped():
    @tool(approve=True)
    def spend():
        return (yield from Chat("Spend."))

    assert run(agent([spend]), Talk(user("Go.")), model(once)).pending[0].call.name == "spend"
    with pytest.raises(EffectError, match="needs a person's approval"):
        perform(spend.request(), fake(Chat, "Spent."))


def test_its_exception_and_its_wrong_result_are_told_to_the_model():
    @tool
    def fails():
        yield from Now()
        raise ValueError("No such order.")

    @tool
    def lies() -> Effect[int]:
        return str((yield from Now()))

    done = run(agent([fails, lies]), Talk(user("Go.")), fake(Chat, calls("fails", "lies"), "Sorry."))
    first, second = (json.loads(message.text) for message in done.state.messages[2:4])
    assert first == {"error": "ValueError: No such order."}
    assert "does not fit its return annotation" in second["error"]


def test_one_that_fails_after_an_unsafe_call_is_not_repeated_unasked():
    charged = []

    @tool
    def charge() -> None:
        charged.append(1)

    @tool
    def book():
        yield from charge()
        raise EffectError("The hotel is full.")

    paused = run(agent([book]), Talk(user("Book.")), model(insatiable) | toolbox(charge))
    assert "may repeat it" in paused.pending[0].request.question
    assert charged == [1]


def test_a_sub_agent_whose_own_call_is_in_doubt_is_not_sent_out_again_unasked():
    charged = []

    @tool
    def charge() -> None:
        charged.append(1)
        raise TimeoutError

    @tool
    def book():
        return (yield from steps.agent("Pay.", [charge], max_turns=2))

    paused = run(agent([book]), Talk(user("Book.")), model(insatiable) | toolbox(charge))
    assert json.loads(paused.last_state.messages[2].text) == {"result": "That is all I found.", "in_doubt": True}
    assert (paused.pending[0].call.name, charged) == ("book", [1])


def test_a_sub_agent_that_a_cancelled_turn_cut_off_after_it_acted_is_not_repeated_unasked():
    charged = []

    @tool
    def charge() -> None:
        charged.append(1)

    @tool
    def book():
        yield from charge()
        yield from AskHuman("Which room?")

    flow, handlers = agent([book]), model(insatiable) | toolbox(charge)
    with Journal() as journal:
        journal.cancel(run(flow, Patch(Talk, messages=user("Book.")), handlers, journal=journal, thread="t").id)
        paused = run(flow, Patch(Talk, messages=user("Well?")), handlers, journal=journal, thread="t")
    assert json.loads(paused.last_state.messages[2].text)["in_doubt"] is True
    assert ("may repeat it" in paused.pending[0].request.question, charged) == (True, [1])


def test_an_agent_that_delegates_to_itself_for_ever_comes_to_an_answer():
    @tool
    def deeper():
        return (yield from steps.agent("Deeper.", [deeper]))

    assert "too many levels deep" in perform(deeper(), model(once))


def test_what_only_a_toolbox_can_do_is_refused():
    @tool
    def greedy(db: Injected[str] = INJECTED):
        yield from Now()

    with pytest.raises(FlowError, match="Inject that into a plain tool"):
        perform(greedy(), toolbox())
    with pytest.raises(EffectError, match="Call the tool itself"):
        perform(CallTool("research"), toolbox(research))


def test_an_agent_whose_budget_is_spent_answers_from_what_it_has():
    seen, flow = [], agent([look], budget=Budget(tokens=1000))
    done = run(flow, Talk(user("Tea?")), model(insatiable, tokens=400, seen=seen) | toolbox(look))
    assert [offered(request) for request in seen] == [["look"]] * 3 + [[]]
    assert seen[-1].messages[-1].text.count("look gave: a clue") == 3
    assert done.state.messages[-1].text == "That is all I found."


def test_parallel_sub_agents_share_the_budget_around_them_and_all_answer():
    def chat(request):
        return calls("research", "research") if offered(request) == ["research"] else insatiable(request)

    flow = agent([research]).within(Budget(tokens=2000))
    done = run(flow, Talk(user("Tea?")), model(chat, tokens=100) | toolbox(look))
    assert [message.text for message in done.state.messages[2:]] == ["That is all I found."] * 3
    assert 2000 < done.usage.total_tokens <= 2000 + 100 + 3 * 100
    assert replay(flow, done.recording).state == done.state


def test_a_sub_agent_can_give_a_typed_value():
    @attrs.frozen
    class Finding:
        fact: str

    handlers = model(once) | toolbox(look) | fake(Extract, lambda request: Finding(request.messages[1].text))
    found = perform(steps.agent("Tea?", [look], output=Finding), handlers)
    assert found == Finding("look was called with: {}\nlook gave: a clue\na clue")


def test_a_sub_agent_that_says_nothing_fails():
    with pytest.raises(EffectError, match="answer is empty"):
        perform(steps.agent("Tea?"), fake(Chat, Reply(" ")))


def test_sub_agents_with_a_budget_keep_the_laws_of_every_flow():
    @tool
    def buy():
        return (yield from steps.agent("Buy it.", [look, pay], max_turns=3, budget=Budget(tokens=20)))

    check_flow(agent([buy], max_turns=3, budget=Budget(tokens=60)), Talk(user("Go.")), bad_calls=True, examples=6)
