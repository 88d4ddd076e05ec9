"""Agents that hand a conversation to one another."""

import pytest

from flowcore import Budget, FlowError, Journal, Patch, replay, run
from flowcore.effects import Chat, Message
from flowcore.handlers import toolbox
from flowcore.nodes import agent, compact, team
from flowcore.testing import check_flow, fake
from tests.nodes.agents.talks import Talk, calls, insatiable, model, offered, user

DESK = agent(system="desk", handoffs={"flights": "Changes flights.", "hotels": "Books hotels."}, max_turns=4)
FLIGHTS = agent(["std.calculator"], system="flights", handoffs=["desk"], max_turns=4, context=compact(2000))
HOTELS = agent(system="hotels", handoffs="desk", max_turns=4).timeout(60)
AGENCY = team({"desk": DESK, "flights": FLIGHTS, "hotels": HOTELS})


def obedient(request):
    """It hands off to whom the user names, and otherwise says who it is."""
    last = request.messages[-1]
    return calls(f"transfer_to_{last.text[3:]}") if last.text.startswith("to ") else request.system


def test_the_agent_that_was_handed_the_conversation_keeps_it_until_it_hands_it_on(tmp_path):
    handlers, answers = model(obedient) | toolbox(), []
    for text in ["hi", "to flights", "hi", "hi", "to desk", "hi", "to hotels", "hi"]:
        with Journal(tmp_path / "runs.db") as journal:
            done = run(AGENCY, Patch(Talk, messages=user(text)), handlers, journal=journal, thread="t")
        assert replay(AGENCY, done.recording).state == done.state
        answers.append((done.state.messages[-1].text, done.state.messages[-1].agent))
    assert answers == [(name, name) for name in ["desk", *["flights"] * 3, "desk", "desk", "hotels", "hotels"]]


def answers_to(flow, *texts):
    state = Talk()
    for text in texts:
        state = run(flow, Talk((*state.messages, *user(text))), model(obedient)).state
        yield state.messages[-1].text, state.messages[-1].agent


def test_an_agent_that_hands_off_to_nobody_is_named_on_its_answers_too():
    flow = team({"desk": agent(system="desk", handoffs=["boss"]), "boss": agent(system="boss")})
    assert list(answers_to(flow, "to boss", "hi")) == [("boss", "boss")] * 2


def test_a_team_inside_a_team_keeps_the_conversation():
    inner = team({"trains": agent([], "trains", handoffs=["buses"]), "buses": agent([], "buses", handoffs=["trains"])})
    flow = team({"desk": agent(system="desk", handoffs=["land"]), "land": inner})
    assert [text for text, _ in answers_to(flow, "to land", "hi", "to buses", "hi")] == ["trains"] * 2 + ["buses"] * 2


def test_a_set_of_hand_offs_is_offered_in_one_order():
    seen, names = [], "abcdefgh"
    flow = team({"desk": agent(handoffs=set(names))} | dict.fromkeys(names, agent()))
    run(flow, Talk(user("hi")), model(lambda _: "Hello.", seen=seen))
    assert offered(seen[0]) == [f"transfer_to_{name}" for name in names]


def test_the_model_is_told_what_each_agent_is_for():
    seen = []
    run(AGENCY, Talk(user("hi")), model(obedient, seen=seen) | toolbox())
    assert [(spec.name, spec.description) for spec in seen[0].tools] == [
        ("transfer_to_flights", "Hand the conversation over to flights. Changes flights."),
        ("transfer_to_hotels", "Hand the conversation over to hotels. Books hotels."),
    ]


def test_of_two_hand_offs_at_once_the_first_counts():
    handlers = fake(Chat, calls("transfer_to_hotels", "transfer_to_flights"), "A room?") | toolbox()
    *_, refused, answer = run(AGENCY, Talk(user("Both.")), handlers).state.messages
    assert ("only one agent" in refused.text, answer.agent) == (True, "hotels")


def test_a_hand_off_to_nobody_is_told_to_the_model_which_keeps_the_conversation():
    *_, told, answer = run(AGENCY, Talk(user("to cars")), model(obedient) | toolbox()).state.messages
    assert ("There is no tool 'transfer_to_cars'" in told.text, answer.agent) == (True, "desk")


def test_a_gate_can_forbid_a_hand_off():
    flow = team({"desk": agent(system="desk", handoffs=["boss"], gate=lambda *_: "deny"), "boss": agent([], "boss")})
    assert run(flow, Talk(user("to boss")), model(obedient)).state.messages[-1].text == "desk"


@pytest.mark.parametrize(
    ("mistake", "says"),
    [
        (lambda: team({"desk": DESK, "flights": FLIGHTS, "hotel": HOTELS}), "'hotels'.*Did you mean 'hotel'"),
        (lambda: team({"desk": HOTELS}), "no other member"),
        (lambda: run(DESK, Talk(user("hi")), fake(Chat)), "in no team"),
        (lambda: team([DESK]), "a dict from each name"),
    ],
)
def test_a_team_that_lacks_somebody_is_refused_before_it_runs(mistake, says):
    with pytest.raises(FlowError, match=says):
        mistake()


def test_agents_that_hand_off_for_ever_must_answer_after_max_turns_between_them():
    seen, flow = [], team({"a": agent(handoffs=["b"], max_turns=6), "b": agent(handoffs=["a"], max_turns=6)})
    done = run(flow, Talk(user("hi")), model(insatiable, seen=seen))
    assert (len(seen), done.state.messages[-1].text) == (6, "That is all I found.")


def test_a_team_that_spends_its_budget_on_a_hand_off_still_answers():
    done = run(AGENCY.within(Budget(tokens=1)), Talk(user("to flights")), model(obedient, tokens=5) | toolbox())
    assert done.state.messages[-1].text == "flights"


def test_the_first_agent_takes_over_from_one_that_has_left_the_team():
    earlier = (*user("hi"), Message("assistant", "Which car?", agent="cars"), *user("hi"))
    assert run(AGENCY, Talk(earlier), model(obedient) | toolbox()).state.messages[-1].text == "desk"


def test_a_team_keeps_the_laws_of_every_flow():
    check_flow(AGENCY, Talk(user("hi")), bad_calls=True, examples=6)
