import json
import os
from pathlib import Path
from typing import Annotated

import anyio
import attrs
import pytest

from flowcore import EffectError, FlowError, Journal, Patch, append, arun, events, node, nodes, replay, resume, run
from flowcore.effects import AgentReply, CallAgent, Chat, Injected, Message, Reply, ToolCall, Usage, tool
from flowcore.handlers import a2a_agents, llm, toolbox
from flowcore.testing import check_flow, fake
from tests.nodes.scripts import calls, requests, state


@attrs.frozen
class Talk:
    messages: Annotated[tuple[Message, ...], append] = ()
    route: str = ""


def talk(*messages):
    return Talk(tuple(Message("user", said) if isinstance(said, str) else said for said in messages))


def asking(*made):
    return Message("assistant", "", tuple(ToolCall(str(id), *call) for id, call in enumerate(made)))


def results(done):
    return [(said.tool_call_id, said.text) for said in done.last_state.messages if said.role == "tool"]


@tool(safe_to_repeat=True)
def stock(item: str) -> int:
    """Count an item in the warehouse."""
    return {"bolt": 12}[item]


@pytest.fixture
def ran():
    return []


@pytest.fixture
def ship(ran):
    @tool
    def ship(order: int) -> str:
        ran.append(order)
        return "shipped"

    return ship


def test_the_conversation_nodes_keep_their_golden_prompts_and_defaults(recorded):
    flow = nodes.intent_classifier(["stock", "other"]) >> nodes.agent([stock], "Be brief.") >> nodes.llm_call()
    model = fake(Chat, "stock", calls("stock", item="bolt"), "Twelve.", "Anything else?")
    done = recorded.run(flow, talk("How many bolts?"), model | toolbox(stock))
    assert [said.text for said in done.state.messages] == ["How many bolts?", "", "12", "Twelve.", "Anything else?"]
    settings = [(request.get("temperature"), request.get("max_tokens")) for request in requests(done, "Chat")]
    assert settings == [(0, 20), (None, None), (None, None), (0.7, None)]


@pytest.mark.parametrize("first", [(), (Message("system", "Be rude."),)])
def test_instructions_replace_or_add_the_system_message_for_the_model_alone(first):
    seen = []
    model = fake(Chat, lambda chat: seen.append(chat.messages) or Reply("Hello.", usage=Usage(5, 2)))
    heard = []
    done = run(nodes.llm_call(instructions="Be kind."), talk(*first, "Hi"), model, observers=[heard.append])
    assert seen == [(Message("system", "Be kind."), Message("user", "Hi"))]
    assert done.state.messages == (*first, Message("user", "Hi"), Message("assistant", "Hello."))
    assert (done.usage.total_tokens, [e.text for e in heard if isinstance(e, events.Token)]) == (7, ["Hello."])


def test_a_field_with_no_reducer_keeps_its_history_too():
    @attrs.frozen
    class Plain:
        history: list[Message]

    model = fake(Chat, calls("stock", item="bolt"), "Twelve.")
    done = run(nodes.agent([stock], messages="history"), Plain([Message("user", "Bolts?")]), model | toolbox(stock))
    assert [said.role for said in done.state.history] == ["user", "assistant", "tool", "assistant"]


def test_messages_of_another_type_are_refused_with_the_fix():
    with pytest.raises(FlowError, match=r"needs Message objects in 'messages'"):
        run(nodes.llm_call(), state(messages=[{"role": "user"}]), fake(Chat))


def test_calls_run_at_once_and_their_results_come_in_call_order():
    async def main():
        second_ran = anyio.Event()

        @tool
        async def wait(first: bool) -> str:
            await second_ran.wait() if first else second_ran.set()
            return str(first)

        both = asking(("wait", {"first": True}), ("wait", {"first": False}))
        return await arun(nodes.tool_dispatch([wait]).timeout(20), talk(both), toolbox(wait))

    assert results(anyio.run(main)) == [("0", "True"), ("1", "False")]


def test_a_bad_call_is_told_to_the_model_and_does_not_run(ship, ran):
    bad = [("ship", "{not json"), ("ship", {"order": "seven"}), ("shipp", {}), ("std_shell", {"command": "true"})]
    dispatch = nodes.tool_dispatch([ship, stock, "std.shell"])
    done = run(dispatch, talk(asking(*bad, ("stock", {"item": "nut"}))), toolbox(ship, stock))
    errors = [json.loads(text)["error"] for _, text in results(done)]
    wanted = ["not valid JSON", "Argument 'order'", "Did you mean 'ship'", "tools:std:shell", "nut"]
    assert [part in error for part, error in zip(wanted, errors, strict=True)] == [True] * 5
    assert ran == []


def test_a_call_that_is_in_doubt_is_not_told_as_a_plain_failure():
    @tool
    def pay() -> None:
        raise EffectError("The line dropped.", transient=True)

    [(_, told)] = results(run(nodes.tool_dispatch([pay]), talk(asking(("pay", {}))), toolbox(pay)))
    assert "may have taken effect" in told


@pytest.fixture
def pay(ran):
    @tool
    def pay(note: str) -> str:
        ran.append(note)
        if len(ran) == 1:
            raise TimeoutError("The bank did not answer.")
        return "paid"

    return pay


@pytest.mark.parametrize("kind", ["agent", "react"])
@pytest.mark.parametrize(("answer", "paid"), [(False, ["rent"]), (True, ["rent", "the rent"])])
def test_a_call_in_doubt_runs_again_only_if_a_person_says_so(pay, ran, kind, answer, paid):
    flow = getattr(nodes, kind)([pay, stock]).retry(delay=0)
    first = talk("Pay.") if kind == "agent" else state(question="Pay.", answer="", tool_trace=[])
    script = [calls("pay", note="rent"), EffectError("busy", transient=True), calls("stock", item="bolt")]
    handlers = fake(Chat, *script, calls("pay", note="the rent"), "Done.") | toolbox(pay, stock)
    paused = run(flow, first, handlers)
    [question] = paused.pending
    assert (ran, "may repeat it" in question.request.question) == (["rent"], True)
    done = resume(flow, paused.journal, paused.id, handlers, answers={question.id: answer})
    assert (ran, replay(flow, done.recording).state) == (paid, done.state)


@pytest.mark.parametrize(
    ("since", "note", "status"), [(1, "the rent", "paused"), (2, "rent", "paused"), (2, "gas", "done")]
)
def test_an_interrupted_call_stays_in_doubt_in_later_turns(pay, ran, since, note, status):
    interrupted = talk("Pay.", asking(("pay", {"note": "rent"})), *["Well?"] * since)
    done = run(nodes.agent([pay]), interrupted, fake(Chat, calls("pay", note=note), "Done.") | toolbox(pay))
    assert (done.status, ran) == (status, [note] if status == "done" else [])


def test_an_answered_or_overtaken_call_does_not_run(ship, ran):
    dispatch, two = nodes.tool_dispatch([ship]), asking(("ship", {"order": 1}), ("ship", {"order": 2}))
    run(dispatch >> dispatch, talk(two, Message("tool", "shipped", tool_call_id="0")), toolbox(ship))
    for idle in (talk(), talk(two, "Never mind."), talk(Message("assistant", "Done."))):
        assert run(dispatch, idle, toolbox(ship)).recording.visits[0].writes == ()
    assert ran == [2]


@pytest.mark.parametrize(("answer", "shipped"), [(True, [1, 3]), (False, [1])])
def test_a_gate_allows_denies_or_asks_before_any_call_runs(ship, ran, answer, shipped):
    dispatch = nodes.tool_dispatch([ship], gate=lambda s, call: ["allow", "deny", "ask"][call.arguments["order"] - 1])
    three = asking(("ship", {"order": 1}), ("ship", {"order": 2}), ("ship", '{"order": 3}'))
    paused = run(dispatch, talk(three), toolbox(ship))
    assert (paused.status, ran) == ("paused", [])
    done = resume(dispatch, paused.journal, paused.id, toolbox(ship), answers={paused.pending[0].id: answer})
    assert sorted(ran) == shipped
    assert ["error" in text for _, text in results(done)] == [False, True, not answer]


def test_a_gate_that_gives_no_ruling_runs_nothing(ship, ran):
    with pytest.raises(FlowError, match="'allow', 'deny' or 'ask', not None"):
        run(nodes.tool_dispatch([ship], gate=lambda s, c: None), talk(asking(("ship", {"order": 1}))), toolbox(ship))
    assert ran == []


def test_calls_with_empty_ids_get_distinct_ones_and_the_same_on_replay():
    twice = Reply(tool_calls=(ToolCall("", "stock", {"item": "bolt"}),) * 2)
    done = run(flow := nodes.agent([stock]), talk("Bolts?"), fake(Chat, twice, twice, "Twelve.") | toolbox(stock))
    assert len({id for id, _ in results(done)} - {""}) == 4
    assert replay(flow, done.recording).state == done.state


def test_after_a_cancelled_tool_a_new_message_finds_every_call_with_one_result():
    async def main():
        @tool(safe_to_repeat=True)
        async def hang() -> None:
            scope.cancel()
            await anyio.sleep_forever()

        flow, options = nodes.agent([hang]), {"journal": Journal(), "thread": "t"}
        handlers = fake(Chat, calls("hang", id="a"), "Very well.") | toolbox(hang)
        with anyio.CancelScope() as scope:
            await arun(flow, Patch(Talk, messages=talk("Go.").messages), handlers, **options)
        return await arun(flow, Patch(Talk, messages=talk("Never mind.").messages), handlers, **options)

    done = anyio.run(main)
    roles = ["user", "assistant", "tool", "user"]
    assert [said["role"] for said in requests(done, "Chat")[0]["prompt"]] == roles
    assert [said.role for said in done.state.messages] == [*roles, "assistant"]
    assert [(id, "interrupted" in text) for id, text in results(done)] == [("a", True)]


def test_the_last_turn_must_answer_and_the_count_starts_again_after_it():
    agent = nodes.agent([stock], max_turns=3)
    model = fake(Chat, lambda chat: calls("stock", item="bolt") if chat.tools else "Twelve.")
    done = run(agent >> agent, talk("Bolts?"), model | toolbox(stock))
    assert ["tools" in request for request in requests(done, "Chat")] == [True, True, False] * 2
    assert requests(done, "Chat")[2]["prompt"][-1]["content"].count("stock gave: 12") == 2
    assert [said.role for said in done.state.messages[:6]] == ["user", *["assistant", "tool"] * 2, "assistant"]


def test_an_agent_retries_its_model_and_not_its_tools(ship, ran):
    model = fake(Chat, calls("ship", order=1), EffectError("busy", transient=True), "Shipped.")
    assert run(nodes.agent([ship]), talk("Ship 1."), model | toolbox(ship)).state.messages[-1].text == "Shipped."
    assert ran == [1]


def test_an_agent_with_no_tools_needs_no_toolbox():
    assert run(nodes.agent([]), talk("Hi"), fake(Chat, "Hello.")).state.messages[-1].text == "Hello."


def test_the_conversation_nodes_keep_the_laws_of_every_flow(ship):
    flow = nodes.intent_classifier(["a", "b"], default="b") >> nodes.agent(
        [stock, ship], max_turns=3, gate=lambda s, call: "ask" if call.name == "ship" else "allow"
    )
    check_flow(flow, talk("Hi"), bad_calls=True, examples=20)


@pytest.mark.parametrize("said", ["no_refund", " No_Refund.\n", '"no_refund".', "**no_refund**"])
def test_an_intent_is_a_whole_route_for_the_last_user_message(said):
    conversation = talk("Refund me.", "No, keep it.", Message("assistant", "Well."))
    done = run(nodes.intent_classifier(["refund", "no_refund"]), conversation, fake(Chat, said))
    assert (done.state.route, requests(done, "Chat")[0]["prompt"]) == ("no_refund", "No, keep it.")


def test_an_intent_that_is_no_route_fails_unless_there_is_a_default():
    with pytest.raises(EffectError, match="none of the routes"):
        run(nodes.intent_classifier(["refund", "chat"]), talk("Hi"), fake(Chat, "not a refund"))
    assert run(nodes.intent_classifier(["refund"], default="chat"), talk("Hi"), fake(Chat, "?")).state.route == "chat"
    with pytest.raises(EffectError, match="needs a user message"):
        run(nodes.intent_classifier(["refund"]), talk(), fake(Chat))


def test_a_subflow_maps_fields_and_returns_only_the_childs_writes():
    child, inner = nodes.summarize(), type(state(text="", summary=""))
    mapped = nodes.subflow(child, {"body": "text"}, {"summary": "gist", "text": "title"}, state=inner)
    done = run(mapped, state(body="Long.", gist="", title="Kept"), fake(Chat, Reply("Short.", usage=Usage(3, 1))))
    assert (done.state.gist, done.state.title, done.usage.total_tokens) == ("Short.", "Kept", 4)


def test_a_subflow_with_empty_maps_passes_all_by_name_and_appends_once():
    @node
    def greet(s: Talk):
        return Patch(messages=(Message("assistant", f"{len(s.messages)} so far"),))

    assert [said.text for said in run(nodes.subflow(greet, {}, {}), talk("Hi")).state.messages] == ["Hi", "1 so far"]


def test_an_a2a_caller_keeps_and_resends_its_task_and_context():
    from tests.handlers.asgi_server import serving
    from tests.handlers.tools.test_a2a import application

    with serving(application) as url:
        call, first = (
            nodes.a2a_caller(url),
            state(prompt="book", response="", response_task_id="", response_context_id=""),
        )
        asked = run(call, first, a2a_agents()).state
        booked = run(call, attrs.evolve(asked, prompt="Monday"), a2a_agents()).state
    assert (asked.response, booked.response) == ("Which day?", "Booked Monday")
    assert booked.response_task_id == asked.response_task_id != ""
    assert booked.response_context_id == asked.response_context_id != ""


@pytest.mark.parametrize("url", ["https://me:dummy@agent.example", "https://agent.example/?key=dummy"])
def test_an_agents_url_may_hold_no_secret_since_it_is_recorded(url):
    with pytest.raises(FlowError, match="no password or query") as caught:
        nodes.a2a_caller(url)
    assert "dummy" not in str(caught.value)


def test_an_a2a_caller_sends_what_is_not_text_as_json():
    call = nodes.a2a_caller("https://agent.example", input_key="order", output_key="said")
    first = state(order={"for": "Zoë", "sizes": {3, 1, 2}}, said="")
    done = run(call, first, fake(CallAgent, AgentReply("Noted.", task_id="t")))
    assert (done.state.said, requests(done, "CallAgent")[0]["message"]) == (
        "Noted.",
        '{"for": "Zoë", "sizes": [1, 2, 3]}',
    )
    check_flow(call, first, examples=10)


@pytest.mark.services
@pytest.mark.parametrize("max_turns", [2, 4])
def test_the_local_model_uses_a_tool_and_answers_from_it(max_turns):
    flow = nodes.agent([stock], max_turns=max_turns)
    done = run(flow, talk("How many of the item bolt are in the warehouse?"), llm("local") | toolbox(stock))
    assert [text for _, text in results(done)] == ["12"]
    assert "12" in done.state.messages[-1].text
    assert replay(flow, done.recording).state == done.state


@pytest.mark.parametrize(("reason", "kind"), [("length", "truncated"), ("content_filter", "refused")])
@pytest.mark.parametrize(
    "reply", [calls("ship", order=1), attrs.evolve(calls("ship", order=1), text="On it."), Reply()]
)
def test_a_reply_that_is_not_whole_runs_no_tool_and_is_no_answer(ship, ran, reply, reason, kind):
    handlers = fake(Chat, lambda _: attrs.evolve(reply, finish_reason=reason)) | toolbox(ship)
    asked = state(question="Ship 1.", answer="", tool_trace=[])
    for flow, first in ((nodes.agent([ship]), talk("Ship 1.")), (nodes.react([ship]), asked)):
        assert (run(flow, first, handlers, raises=False).error.kind, ran) == (kind, [])


def test_text_that_was_cut_off_is_still_an_answer():
    model = fake(Chat, Reply("We have", finish_reason="length")) | toolbox(stock)
    assert run(nodes.agent([stock]), talk("Bolts?"), model).state.messages[-1].text == "We have"


@attrs.frozen
class Scope:
    depth: int = 9
    token: str = attrs.field(factory=lambda: os.urandom(4).hex())


def test_a_gate_and_an_approval_see_what_the_tool_will_get_but_nothing_injected():
    @tool
    def purge(
        scope: Scope, folder: Path = Path("/"), keep: tuple[str, ...] | None = None, key: Injected[str] = "k"
    ) -> str:
        return "purged"

    seen = []
    flow = nodes.agent([purge], gate=lambda s, call: seen.append(call.arguments) or "ask")
    handlers = fake(Chat, calls("purge", scope={}), "Done.") | toolbox(purge)
    [pending] = (paused := run(flow, talk("Purge."), handlers)).pending
    assert seen == [{"scope": {"depth": 9}, "folder": "/", "keep": None}]
    assert pending.request.question == 'Run purge with {"folder": "/", "keep": null, "scope": {"depth": 9}}?'
    assert resume(flow, paused.journal, paused.id, handlers, answers={pending.id: True}).status == "done"
