"""The two applications on a real llama.cpp server.

Its model is too small to choose among tools, so the tests say which to call. The model writes the arguments, the
answers, the summaries and the report, and the server judges every conversation that it is sent.
"""

from pathlib import Path

import attrs
import pytest

from examples import researcher, travel_desk
from flowcore import Handlers, Journal, current_call, replay, resume, run
from flowcore.effects import Allow, Extract, Message
from flowcore.handlers import llm
from flowcore.nodes import agent, compact
from tests.handlers.models.llama_cpp import llama_server
from tests.nodes.agents.talks import Talk, user

pytestmark = [pytest.mark.services, pytest.mark.usefixtures("in_a_new_folder")]

TEMPLATE = Path(__file__).with_name("steered.jinja")


@pytest.fixture(scope="module")
def url():
    with llama_server("--chat-template-file", TEMPLATE, "-c", "768") as started:
        yield started


def calling(url, *names):
    """The model, made to call each of these tools once, as soon as it is offered, and otherwise to answer."""
    left = list(names)

    async def steer(request, call_next):
        tools = [spec for spec in request.tools if left and spec.name == left[0]]
        del left[: len(tools)]
        choice = {"tool_choice": "required", "max_tokens": 60} if tools else {"max_tokens": 10}
        return await call_next(attrs.evolve(request, tools=tools, **choice))

    # It would fill a report to its limits, unless it is nudged to close the list.
    reporter = llm("smollm", base_url=url, options={"temperature": 0, "logit_bias": {"]": 10}})
    talker = llm("smollm", base_url=url, options={"temperature": 0}).wrap(steer)
    return talker | Handlers().on(Extract, lambda request: current_call().invoke(reporter, request), inline=True)


def test_the_travel_desk_hands_off_and_books_what_a_person_approves(url):
    flow, state = travel_desk.flow, travel_desk.State(user("Book flight 2."))
    handlers = calling(url, "transfer_to_flights", "book_flight") | travel_desk.handlers()
    with Journal() as journal:
        done = run(flow, state, handlers, journal=journal)
        assert done.pending[0].call.name == "book_flight"
        done = resume(flow, journal, done.id, handlers, answers={done.pending[0].id: Allow({"offer": 3})})
    assert travel_desk.Database(Path("travel.db")).rows("SELECT offer FROM bookings") == [{"offer": 3}]
    assert (done.state.messages[-1].agent, bool(done.state.messages[-1].text)) == ("flights", True)
    assert replay(flow, done.recording).state == done.state


def test_the_researcher_sends_out_a_sub_agent_and_writes_a_report(url):
    handlers = calling(url, "research", "search") | researcher.handlers(Path("notes"))
    done = run(researcher.flow, researcher.State(user("What do otters eat?")), handlers, meta={"user": "ann"})
    assert isinstance(done.state.report, researcher.Report)
    assert {"Recall", "Search", "Extract"} <= {effect.kind for effect in done.recording.effects}
    assert replay(researcher.flow, done.recording).state == done.state


def test_a_conversation_that_the_server_finds_too_long_is_compacted(url):
    lines = (f"Order {number} holds {number * 37} brass bolts, and goes to Leeds." for number in range(35))
    history = tuple(Message("assistant" if at % 2 else "user", line) for at, line in enumerate(lines))
    done = run(agent(context=compact(100_000)), Talk(history), calling(url))
    assert done.recording.effects[0].error.kind == "too_long"
    assert done.state.messages[-1].summary.text
    assert done.state.messages[-1].text
