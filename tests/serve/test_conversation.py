"""What of a flow appears in a chat, for flows of many shapes."""

import asyncio
import threading
from typing import Annotated

import attrs
import pytest
from fastapi import FastAPI

from flowcore import (
    Budget,
    Engine,
    FlowError,
    Handlers,
    Journal,
    Patch,
    append,
    branch,
    current_call,
    loop,
    node,
    parallel,
    steps,
    subflow,
)
from flowcore.effects import Chat, Message, Reply, ToolCall, tool
from flowcore.nodes import agent, intent_classifier, llm_call
from flowcore.serve import app, bodies
from flowcore.testing import fake
from tests.serve import documents, shop
from tests.serve.bodies import ag_ui, ai_sdk, completions, in_each, on_threads, resuming, text_in, ticket_in
from tests.serve.servers import data_of, serving
from tests.serve.shop import noted


@attrs.frozen
class Talk:
    messages: Annotated[tuple[Message, ...], append] = ()
    route: str = ""
    scratch: Annotated[tuple[Message, ...], append] = (Message("user", "private"),)


def echo(request):
    """Reply with the instructions, or else with the last message, in two pieces."""
    text = request.system or request.messages[-1].text
    for piece in (text[:2], text[2:]):
        current_call().token(piece)
    return Reply(text)


ECHO = Handlers().on(Chat, echo)


@node
def reply(s: Talk):
    return Patch(Talk, messages=((yield from Chat(s.messages, system="Hello.")).message,))


@node
def screen(s: Talk):
    return Patch(Talk, route=(yield from Chat(s.messages, system="private")).text)


@node
def whisper(s: Talk):
    return Patch(Talk, messages=(Message("system", "private"), Message("user", "private")))


def deltas(events):
    return [one["delta"] for one in events if one["type"] == "text-delta"]


def test_a_node_that_writes_messages_is_streamed_as_its_model_speaks(client, folder):
    with client.stream("POST", "/api/chat", json=ai_sdk("slowly")[1]) as response:
        events = data_of(response.iter_lines())
        assert next(one["delta"] for one in events if "delta" in one) == "Once upon "
        (folder / "go").touch()
        assert deltas(events) == ["a time."]


@in_each
@pytest.mark.parametrize(
    "private",
    [
        screen,
        whisper,
        intent_classifier(["private"], default="private"),
        llm_call(messages="scratch"),
        subflow(llm_call(instructions="private"), leave=lambda child: Patch()),
    ],
    ids=lambda flow: flow.name,
)
def test_nothing_but_the_conversation_is_shown(protocol, private):
    with serving((private >> reply >> screen).named("talk"), ECHO) as client:
        events = client.events(*protocol("hi"))
        assert (text_in(events), "private" in str(events)) == ("Hello.", False)


def test_a_subflows_reply_is_shown_once():
    with serving(subflow(reply).named("talk"), ECHO, state_type=Talk) as client:
        assert text_in(client.events(*ai_sdk("hi"))) == "Hello."


def test_a_sub_agents_text_is_not_shown_but_its_approval_is_asked(folder):
    @tool
    def clerk(order: str):
        """Have a clerk do it."""
        return (yield from steps.agent(order, [shop.refund], system="clerk"))

    async def model(request):
        if request.system == "clerk":
            return await shop.model(request)
        return Reply("Done.") if len(request.prompt) > 1 else Reply("", (ToolCall("", "clerk", {"order": "refund"}),))

    with serving(agent([clerk]).named("boss"), shop.handlers | Handlers().on(Chat, model), state_type=Talk) as client:
        events = client.events(*ag_ui("hi"))
        assert "toolCallId" not in events[-1]["outcome"]["interrupts"][0]
        assert (text_in(events), text_in(client.events(*resuming(ticket_in(events))))) == ("", "Done.")
    assert noted(folder) == ["refund 500"]


@node
def shout(s: Talk):
    return Patch(Talk, messages=(Message("assistant", (yield from Chat("secret")).text.replace("secret", "***")),))


def test_text_that_a_node_changes_is_taken_back_and_with_no_speakers_never_sent():
    with serving(shout, ECHO) as client:
        told = [one.get("delta", one["type"]) for one in client.events(*ai_sdk("hi"))]
        assert told[told.index("reset-step") :].count("***") == 1
    with serving(shout, ECHO, speakers=[]) as client:
        assert deltas(client.events(*ai_sdk("hi"))) == ["***"]


def test_a_message_that_a_recover_drops_is_taken_back():
    def apologise(s: Talk, error):
        return Patch(Talk, messages=(Message("assistant", "Sorry."),))

    flow = (reply >> node(lambda s: 1 / 0, name="check")).recover(apologise).named("talk")
    with serving(flow, ECHO) as client:
        snapshots = [one["messages"] for one in client.events(*ag_ui("hi")) if "messages" in one]
        assert [message["content"] for message in snapshots[-1]] == ["hi", "Sorry."]
        path, body = completions("hi", stream=False)
        assert client.post(path, json=body).json()["choices"][0]["message"]["content"] == "Sorry."


def test_nodes_that_speak_at_once_each_get_a_message():
    with serving(parallel(reply, llm_call(instructions="Goodbye.")).named("talk"), ECHO) as client:
        path, body = completions("hi", stream=False)
        said = client.post(path, json=body).json()["choices"][0]["message"]["content"]
        assert sorted(said.split()) == ["Goodbye.", "Hello."]


@attrs.frozen
class Bare:
    messages: tuple[Message, ...] = ()


@on_threads
def test_messages_with_no_reducer_keep_their_history(folder, protocol):
    with serving(shop.flow, shop.handlers, state_type=Bare) as client:
        client.events(*protocol("one"))
        client.events(*protocol("two", id="2"))
        assert text_in(client.events(*protocol("dos", id="2", messageId="2"))) == "You said: one / dos"
        assert client.said("t") == ["one", "You said: one", "dos", "You said: one / dos"]


@attrs.frozen
class QA:
    question: str = ""
    answer: str = ""


@node
def respond(s: QA):
    return Patch(QA, answer=(yield from Chat(f"Yes, {s.question}")).text)


def asking(message):
    return Patch(QA, question=message.text)


def test_another_flow_is_a_chat_with_a_function_from_a_message_to_a_patch():
    with serving(respond, ECHO, turn=asking) as client:
        sent = [ai_sdk("one"), ag_ui("two", id="2"), ag_ui("dos", id="2"), completions("three")]
        assert [text_in(client.events(*one)) for one in sent] == ["Yes, one", "Yes, two", "Yes, dos", "Yes, three"]
        assert client.said("t") == ["one", "Yes, one", "dos", "Yes, dos"]
    with serving(respond, ECHO) as client:
        assert "no chat" in client.post("/agui", json=ag_ui("hi")[1]).json()["error"]["message"]


@on_threads
def test_a_request_that_is_sent_twice_is_taken_once(client, folder, protocol):
    request = protocol("ship")
    assert text_in(client.events(*request)) == text_in(client.events(*request)) == "Let me see.It said: On its way."
    assert (noted(folder), len(client.journal.runs())) == (["ship"], 1)


@on_threads
def test_a_new_id_after_the_same_earlier_message_is_an_edit(client, protocol):
    path, first = protocol("one")
    client.events(path, first)
    for text in ("two", "dos"):
        _, body = protocol(text)
        client.events(path, body | {"messages": first["messages"] + body["messages"]})
    assert client.said("t")[::2] == ["one", "dos"]


@in_each
def test_a_dropped_connection_cancels_nothing(client, folder, protocol):
    path, body = protocol("slowly")
    with client.stream("POST", path, json=body) as response:
        next(line for line in response.iter_lines() if "Once upon" in line)
    [run] = client.get("/runs").json()["runs"]
    (folder / "go").touch()
    assert client.settled(run["id"])["messages"] == [{"role": "assistant", "content": "Once upon a time."}]


@on_threads
def test_a_new_message_interrupts_the_reply_that_is_under_way(client, protocol):
    path, body = protocol("slowly")
    with client.stream("POST", path, json=body) as response:
        lines = response.iter_lines()
        next(line for line in lines if "Once upon" in line)
        assert text_in(client.events(*protocol("hi"))) == "You said: slowly / hi"
        last = list(data_of(lines))[-1]
    assert last == {"type": "abort"} or last["outcome"] == {"type": "cancelled"}
    assert client.said("t") == ["slowly", "Once upon ", "hi", "You said: slowly / hi"]


def test_a_threads_messages_include_those_that_wait_but_not_those_that_were_withdrawn(client):
    client.settled(client.start(message="refund", thread="t"))
    queued = [client.start(message=text, thread="t", if_busy="queue") for text in ("one", "two", "three")]
    assert client.said("t") == ["refund", "Let me see.", "one", "two", "three"]
    for run in queued[::2]:
        client.post(f"/runs/{run}/cancel")
        assert client.get(f"/runs/{run}").json()["messages"] == []
    assert client.said("t") == ["refund", "Let me see.", "two"]


@pytest.mark.parametrize("is_shown", [True, False])
def test_an_interrupted_turn_keeps_just_the_text_that_was_shown(is_shown):
    began = threading.Event()

    async def model(request):
        if began.is_set():
            return Reply("Yes.")
        current_call().token("Half")
        began.set()
        await asyncio.Event().wait()

    flow, handlers = (documents.flow, documents.handlers) if is_shown else ((screen >> reply).named("talk"), ECHO)
    with serving(flow, handlers | Handlers().on(Chat, model)) as client:
        client.start(message="one", thread="t")
        assert began.wait(60)
        client.events(*ai_sdk("two"))
        assert client.said("t") == ["one", *["Half"] * is_shown, "two", "Yes."]


@in_each
def test_half_of_a_surrogate_pair_breaks_no_stream(protocol):
    with serving(reply, fake(Chat, lambda _: "a\ud83d")) as client:
        assert text_in(client.events(*protocol("hi"))) == "a\ud83d"


def test_a_silent_stream_is_kept_alive(client, monkeypatch):
    monkeypatch.setattr(bodies, "KEEP_ALIVE", 0.01)
    with client.stream("POST", "/api/chat", json=ai_sdk("slowly")[1]) as response:
        assert ":" in response.iter_lines()


@pytest.mark.parametrize(
    "flow",
    [
        reply.retry().timeout(9),
        reply.recover(lambda s, error: Patch()),
        (reply >> screen).retry(),
        reply.within(Budget(tokens=99)),
        branch(lambda s: "a", {"a": reply}),
        loop(reply, lambda s: True),
    ],
    ids=lambda flow: flow.compiled.shape["type"],
)
def test_a_flow_of_any_shape_finds_its_own_runs(flow):
    with serving(flow.named("talk"), ECHO) as client:
        assert [deltas(client.events(*ai_sdk(text)))[-1][-4:] for text in ("one", "two")] == ["llo."] * 2


def test_it_mounts_in_fastapi():
    def mounted(served):
        outer = FastAPI()
        outer.mount("/shop", served)
        return outer

    with serving(reply, ECHO, around=mounted) as client:
        assert text_in(client.events("/shop/agui", ag_ui("hi")[1])) == "Hello."


@pytest.mark.parametrize(
    ("flow", "options", "message"),
    [
        (agent([]).named("talk"), {}, "state_type="),
        (agent([]), {"state_type": Talk}, "a name of your own"),
        (reply, {"fields": ["rout"]}, "Did you mean 'route'"),
        (reply, {"steps": ["replay"]}, "Did you mean 'reply'"),
        (reply, {"inputs": ["messages"]}, "forge"),
        (respond, {"reply": "answer"}, "turn="),
    ],
)
def test_a_mistake_in_the_settings_is_told_at_once(flow, options, message):
    with pytest.raises(FlowError, match=message):
        app(Engine(Journal()), flow, **options)
