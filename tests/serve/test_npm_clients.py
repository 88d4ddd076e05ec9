"""`ai` and `@ag-ui/client`, which both check what they are sent, talk to the server."""

import json
import subprocess
from pathlib import Path
from typing import Literal

import pytest

from flowcore import EffectError, Patch, gather, node, race
from flowcore.effects import AskHuman, Emit, Message, Sleep
from tests.serve import documents, shop
from tests.serve.servers import ROOT, Client, Process, serving, until
from tests.serve.shop import State, noted

pytestmark = pytest.mark.services

CLIENTS = Path(__file__).parent / "clients"
SHOP = str(ROOT / "tests/serve/shop.py")


@pytest.fixture(scope="module")
def js():
    assert (CLIENTS / "node_modules").exists(), "`make test-services` installs the npm clients."
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["node", "remote.js"], cwd=CLIENTS, encoding="utf-8", **pipes) as node:

        def run(code, **names):
            print(json.dumps({"code": code, "names": names}), file=node.stdin, flush=True)
            outcome = json.loads(node.stdout.readline())
            assert "error" not in outcome, outcome["error"]
            assert outcome["warnings"] == []
            return outcome.get("value")

        yield run


class AiSdk:
    """A page with `useChat`. Both kinds of page have the same methods, so that one test covers both."""

    def __init__(self, js, url, thread="t"):
        self.js, self.thread = js, thread
        js("it.chat = new Chat({url, id})", url=url, id=thread)

    def _do(self, code, **names):
        self.error = self.js(f"const chat = it.chat; {code}; return chat.error?.message", **names)

    def say(self, text):
        self._do("await chat.sendMessage({text})", text=text)

    def begin(self, text, shown):
        self._do("it.reply = chat.sendMessage({text}); await until(() => chat.text == shown)", text=text, shown=shown)

    def finish(self):
        self._do("await it.reply")

    def answer(self, approved, reason=None):
        self._do("await chat.answer(approved, reason ?? undefined)", approved=approved, reason=reason)

    def regenerate(self):
        self._do("await chat.regenerate()")

    def edit(self, text, place=-1):
        code = "await chat.sendMessage({text, messageId: chat.messages.filter(m => m.role == 'user').at(place).id})"
        self._do(code, text=text, place=place)

    def reload(self, url):
        code = "const messages = await (await fetch(`${url}/api/chat/${id}/messages`)).json();"
        code += "if (messages.length) await ai.validateUIMessages({messages});"
        self.js(code + "it.chat = new Chat({url, id, messages}); await it.chat.resumeStream()", url=url, id=self.thread)

    @property
    def parts(self):
        return self.js("return it.chat.messages.flatMap(message => message.parts)")

    @property
    def texts(self):
        return [part["text"] for part in self.parts if part["type"] == "text"]

    @property
    def thoughts(self):
        return [part["text"] for part in self.parts if part["type"] == "reasoning"]

    @property
    def asked(self):
        return [part["approval"]["requestReason"] for part in self.parts if part.get("state") == "approval-requested"]


class AgUi:
    def __init__(self, js, url, thread="t"):
        self.js, self.thread = js, thread
        js("it.agent = new Agent({url, threadId})", url=url, threadId=thread)

    def _do(self, code, **names):
        code = f"const agent = it.agent; try {{ {code} }} catch (error) {{ return error.message }}"
        self.error = self.js(code + "return agent.events.at(-1).message", **names)

    def say(self, text):
        self._do("await agent.say(text)", text=text)

    def begin(self, text, shown):
        code = "it.reply = agent.say(text); await until(() => agent.messages.at(-1).content == shown)"
        self._do(code, text=text, shown=shown)

    def finish(self):
        self._do("await it.reply")

    def answer(self, approved, reason=None):
        payload = {"approved": approved, "reason": reason}
        self._do("it.resume = agent.answers(payload); await agent.runAgent({resume: it.resume})", payload=payload)

    def regenerate(self):
        self.edit(None)

    def edit(self, text, place=-1):
        code = """const asked = agent.messages.filter(m => m.role == 'user').at(place);
            const before = agent.messages.slice(0, agent.messages.indexOf(asked));
            agent.setMessages([...before, {...asked, content: text ?? asked.content}]); await agent.runAgent()"""
        self._do(code, text=text, place=place)

    def reload(self, url):
        self.js("it.agent = new Agent({url, threadId}); await it.agent.runAgent()", url=url, threadId=self.thread)

    def _contents(self, *roles):
        return [
            one["content"] for one in self.js("return it.agent.messages") if one["role"] in roles and one.get("content")
        ]

    @property
    def texts(self):
        return self._contents("user", "assistant")

    @property
    def thoughts(self):
        return self._contents("reasoning")

    @property
    def asked(self):
        return self.js("return it.agent.pendingInterrupts.map(one => one.message)")


either = pytest.mark.parametrize("kind", [AiSdk, AgUi])
REFUND = 'Run refund with {"cents": 500}?'
REFUNDED = ["refund", "Let me see.", 'It said: {"refunded": 500}']


@either
def test_a_conversation_with_reasoning_and_a_tool(js, client, kind):
    page = kind(js, client.url)
    for text in ("think", "count", "Grüße 👋\n\ndata: x"):
        page.say(text)
    assert page.error is None
    assert page.texts[:5] == ["think", "You said: think", "count", "Let me see.", "It said: 3"]
    assert (page.texts[-1], page.thoughts) == ("You said: think / count / Grüße 👋\n\ndata: x", ["Hmm, well."])
    before = page.texts
    page.reload(client.url)
    assert page.texts == before


def test_after_a_kill_a_tool_is_approved_and_a_call_in_doubt_waits_for_the_user(js, tmp_path):
    kinds = (AiSdk, AgUi)
    with Process(tmp_path, SHOP) as server, Client(server.url) as client:
        pages = [kind(js, server.url, f"refund-{kind.__name__}") for kind in kinds]
        for kind, page in zip(kinds, pages, strict=True):
            page.say("refund")
            assert page.asked == [REFUND]
            client.start(message="ship slowly", thread=f"ship-{kind.__name__}")
        until(lambda: noted(tmp_path) == ["ship", "ship"])
        server.kill()
        (tmp_path / "shipped").touch()
        server.start()
        for count, page in enumerate(pages, 1):
            page.answer(True)
            assert (page.error, page.texts, page.asked) == (None, REFUNDED, [])
            assert noted(tmp_path).count("refund 500") == count
        for count, kind in enumerate(kinds, 2):
            page = kind(js, server.url, f"ship-{kind.__name__}")
            page.reload(server.url)
            assert page.asked == ["ship was interrupted, and may or may not have happened. Do it again?"]
            assert noted(tmp_path).count("ship") == count
            page.answer(True)
            assert (page.texts[-1], noted(tmp_path).count("ship")) == ("It said: On its way.", count + 1)


def test_ai_rejoins_a_reply_in_the_middle_on_another_process(js, tmp_path):
    with Process(tmp_path, SHOP) as first:
        page = AiSdk(js, first.url)
        page.begin("slowly", "Once upon ")
        js("await it.chat.stop()")
        with Process(tmp_path, SHOP) as second:
            code = "it.chat = new Chat({url, id: 't', messages: it.chat.messages.slice(0, 1)});"
            js(
                code + "it.reply = it.chat.resumeStream(); await until(() => it.chat.text == 'Once upon ')",
                url=second.url,
            )
            (tmp_path / "go").touch()
            page.finish()
            assert (page.error, page.texts) == (None, ["slowly", "Once upon a time."])
            js("await it.chat.resumeStream()")
            assert page.texts == ["slowly", "Once upon a time."]


@either
def test_a_refusal_and_its_reason_reach_the_model(js, client, folder, kind):
    page = kind(js, client.url)
    page.say("refund")
    page.answer(False, "Too much.")
    assert ("Their reason: Too much." in page.texts[-1], noted(folder)) == (True, [])


@either
@pytest.mark.parametrize(
    ("order", "done"), [("refund twice", ["refund 1", "refund 2"]), ("refund and count", ["refund 500"])]
)
def test_calls_that_come_together_are_approved_together(js, client, folder, kind, order, done):
    page = kind(js, client.url)
    page.say(order)
    page.answer(True)
    assert (page.error, page.asked, sorted(noted(folder)), page.texts[:2]) == (None, [], done, [order, "Let me see."])
    assert len(page.texts) == 3


@either
def test_a_page_that_is_reloaded_shows_the_approval_again(js, client, folder, kind):
    page = kind(js, client.url)
    page.say("refund")
    page.reload(client.url)
    assert page.asked == [REFUND]
    page.answer(True)
    assert (page.texts, noted(folder)) == (REFUNDED, ["refund 500"])


def test_ag_ui_rejoins_a_reply_with_the_messages_that_it_has(js, client, folder):
    page = AgUi(js, client.url)
    page.say("one")
    page.begin("slowly", "Once upon ")
    js("it.agent.abortRun(); await it.reply.catch(() => {}); it.reply = it.agent.runAgent()")
    (folder / "go").touch()
    page.finish()
    assert page.texts == ["one", "You said: one", "slowly", "Once upon a time."]


def test_a_repeated_resume_approves_no_later_call_and_shows_nothing_twice(js, client, folder):
    page = AgUi(js, client.url)
    page.say("refund for ever")
    page.answer(True)
    before = js("return it.agent.messages")
    js("it.agent.pendingInterrupts = []; await it.agent.runAgent({resume: it.resume})")
    assert (js("return it.agent.messages"), page.asked, noted(folder)) == (before, [REFUND], ["refund 500"])


@either
def test_text_that_is_taken_back_leaves_the_screen(js, client, folder, kind):
    page = kind(js, client.url)
    page.say("think")
    page.begin("stumble", "Once upon ")
    (folder / "go").touch()
    page.finish()
    assert page.texts == ["think", "You said: think", "stumble", "You said: think / stumble"]
    assert page.thoughts == ["Hmm, well."]


@either
def test_stop_keeps_the_text_that_was_seen(js, client, kind):
    page = kind(js, client.url)
    page.begin("slowly", "Once upon ")
    assert client.post("/api/chat/t/stop").status_code == 204
    page.finish()
    assert (page.error, page.texts, client.said("t")) == (None, ["slowly", "Once upon "], ["slowly", "Once upon "])
    page.say("hi")
    assert client.said("t") == page.texts == ["slowly", "Once upon ", "hi", "You said: slowly / hi"]


@either
def test_the_last_message_can_be_edited_and_answered_again_but_no_earlier_one(js, client, kind):
    page = kind(js, client.url)
    page.say("one")
    page.edit("uno")
    page.say("two")
    page.regenerate()
    page.reload(client.url)
    page.edit("dos")
    assert client.said("t") == page.texts == ["uno", "You said: uno", "dos", "You said: uno / dos"]
    page.edit("eins", place=0)
    assert "Only a thread's last message can be edited" in page.error
    assert client.said("t")[0] == "uno"


@either
@pytest.mark.parametrize(("approved", "done"), [(True, ["ship", "ship"]), (False, ["ship"])])
def test_regenerating_asks_before_it_repeats_an_unsafe_call(js, client, folder, kind, approved, done):
    page = kind(js, client.url)
    page.say("ship")
    page.regenerate()
    assert (len(page.asked), noted(folder)) == (1, ["ship"])
    page.answer(approved)
    assert (page.error, page.asked, noted(folder)) == (None, [], done)


@either
def test_a_failure_is_shown_without_its_words_and_the_chat_goes_on(js, client, kind):
    page = kind(js, client.url)
    page.say("fail")
    assert page.error.startswith("The run failed (auth). Its id is ")
    page.say("hi")
    assert (page.error, page.texts[-1]) == (None, "You said: fail / hi")


@node
def interview(s: State):
    name = yield from AskHuman("Your name?")
    size, sure = yield from gather(AskHuman("Which size?", Literal["S", "M"]), AskHuman("Sure?", bool))
    return Patch(State, messages=(Message("assistant", f"{name} {size} {sure}"),))


def test_ai_answers_a_question_in_words_with_a_message_and_others_as_tools(js):
    with serving(interview) as client:
        page = AiSdk(js, client.url)
        page.say("hi")
        page.say("Ada")
        js("await it.chat.resumeStream()")
        assert (page.texts, page.asked) == (["hi", "Your name?", "Ada"], ["Sure?"])
        js("""const {toolCallId} = it.chat.lastMessage.parts.find(part => part.state == 'input-available');
            await it.chat.addToolOutput({tool: 'ask_human', toolCallId, output: 'M'})""")
        page.answer(False)
        assert (page.error, page.texts[-1], js("return it.chat.counts.sent")) == (None, "Ada M False", 4)


def test_ag_ui_gets_each_question_as_an_interrupt_with_its_schema(js):
    with serving(interview) as client:
        page = AgUi(js, client.url)
        page.say("hi")
        js("await it.agent.runAgent({resume: it.agent.answers('Ada')})")
        size, sure = js("return it.agent.pendingInterrupts")
        assert (size["responseSchema"]["enum"], sure["reason"]) == (["S", "M"], "confirmation")
        js("await it.agent.runAgent({resume: [it.agent.answers('M')[0], it.agent.answers(true)[1]]})")
        assert page.texts == ["hi", "Ada M True"]


@node
def offer(s: State):
    yield from race(AskHuman("Take it?", bool), Sleep(3600))
    return Patch(State, messages=(Message("assistant", "Sold."),))


@either
def test_a_question_is_asked_while_another_branch_sleeps(js, kind):
    with serving(offer) as client:
        page = kind(js, client.url)
        page.say("hi")
        assert page.asked == ["Take it?"]
        page.answer(True)
        assert (page.error, page.asked, page.texts) == (None, [], ["hi", "Sold."])


@node
def hurried_refund(s: State):
    try:
        yield from race(shop.refund(500), Sleep(3600))
    except EffectError as error:
        return Patch(State, messages=(Message("assistant", error.message),))


@either
def test_an_approval_beside_a_sleep_takes_a_reason(js, kind):
    with serving(hurried_refund, shop.handlers) as client:
        page = kind(js, client.url)
        page.say("hi")
        page.answer(False, "Too late.")
        assert (page.error, page.asked, page.texts[-1].endswith("Their reason: Too late.")) == (None, [], True)


def test_cancelling_an_interrupt_ends_its_run_and_frees_the_thread(js):
    with serving(interview) as client:
        page = AgUi(js, client.url)
        page.say("hi")
        js("await it.agent.runAgent({resume: [{interruptId: it.agent.pendingInterrupts[0].id, status: 'cancelled'}]})")
        assert (page.asked, js("return it.agent.events.at(-1).outcome")) == ([], {"type": "cancelled"})
        page.say("again")
        assert page.asked == ["Your name?"]


def test_ai_stops_sending_its_approval_if_the_run_was_cancelled_meanwhile(js, client, folder):
    page = AiSdk(js, client.url)
    page.say("refund")
    client.post("/api/chat/t/stop")
    page.answer(True)
    page.say("hi")
    assert (page.texts[-1], js("return it.chat.counts.sent"), noted(folder)) == ("You said: refund / hi", 3, [])


@node
def haggle(s: State):
    yield from Emit({"offer": 5})
    return Patch(State, discount=5)


def test_both_are_shown_the_listed_steps_and_fields(js, folder):
    flow = (haggle >> shop.flow).named("market")
    with serving(flow, shop.handlers, steps=["haggle"], fields=["discount"]) as client:
        AgUi(js, client.url).say("hi")
        assert js("return it.agent.state") == {"discount": 5}
        told = js("return it.agent.events.slice(1, 4).map(event => [event.type, event.stepName ?? event.value])")
        assert told == [["STEP_STARTED", "haggle"], ["CUSTOM", {"offer": 5}], ["STEP_FINISHED", "haggle"]]
        AiSdk(js, client.url).say("hi")
        assert js("return it.chat.lastMessage.metadata") == {"state": {"discount": 5}}
        assert js("return it.chat.notices.map(part => part.type)") == ["data-step", "data-progress", "data-step"]


def test_ai_is_given_a_tools_input_and_output_as_data(js, client):
    page = AiSdk(js, client.url)
    page.say("refund")
    page.answer(True)
    [call] = [part for part in page.parts if part["type"] == "tool-refund"]
    assert (call["state"], call["input"], call["output"]) == ("output-available", {"cents": 500}, {"refunded": 500})


def test_ai_is_given_the_sources_of_rag_chat(js):
    with serving(documents.flow, documents.handlers) as client:
        page = AiSdk(js, client.url)
        page.say("When do the bridges open?")
        assert page.texts[-1] == documents.ANSWER
        sources = [(part["type"], part["title"], part.get("url")) for part in page.parts if "sourceId" in part]
        assert sources == [("source-url", "Tower", "https://example.com/tower"), ("source-document", "Swing", None)]
