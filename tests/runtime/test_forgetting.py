"""A failed flow leaves no writes. What it did is remembered all the same, and only what it did."""

from typing import Annotated

import attrs
import pytest

from flowcore import (
    EffectError,
    Journal,
    Limits,
    Patch,
    RunAgain,
    append,
    attempt,
    fork,
    loop,
    node,
    parallel,
    redact,
    replay,
    resume,
    run,
    subflow,
)
from flowcore.effects import AskHuman, Chat, Message, Reply, ToolCall, tool
from flowcore.handlers import toolbox
from flowcore.nodes import agent
from flowcore.runtime import recorder
from flowcore.testing import fake
from tests.stories import Charge, Desk, Story, asks, fails, flaky


@attrs.frozen
class Talk:
    messages: Annotated[tuple[Message, ...], append] = ()


class Hotel:
    """Its model books what the user last said, and then is `down` or says so."""

    def __init__(self, approve=False):
        self.booked, self.down, self.journal, self.told = [], True, Journal(), []

        @tool(approve=approve)
        def book(room: str) -> str:
            self.booked.append(room)
            return "booked"

        self.agent, self.handlers = agent([book]), fake(Chat, self.model) | toolbox(book)

    def model(self, chat):
        self.told = [said.text for said in chat.prompt if said.role == "tool"]
        last = chat.prompt[-1]
        if last.role == "user" and last.text != "hello":
            return Reply(tool_calls=(ToolCall("", "book", {"room": last.text}),))
        if self.down:
            raise EffectError("The model is down.")
        return "Very well."

    def turn(self, flow, text):
        patch = Patch(Talk, messages=(Message("user", text),))
        done = run(flow, patch, self.handlers, journal=self.journal, thread="t", raises=False)
        assert replay(flow, done.recording, raises=False).last_state == done.last_state
        return done


def sorry(s, error):
    return Patch()


FORGETFUL = {
    "recover": lambda flow: flow.recover(sorry),
    "subflow": subflow,
    "both": lambda flow: subflow(subflow(flow).recover(sorry)),
    "retry": lambda flow: flow.retry(delay=0).recover(sorry),
    "called": lambda flow: node(lambda s: (yield from attempt(flow(s))).value_or(Patch())),
}


@pytest.mark.parametrize("in_a_new_process", [False, True])
@pytest.mark.parametrize("room", ["12", "room 12"])
@pytest.mark.parametrize("name", FORGETFUL)
def test_the_next_turn_asks_before_it_repeats_a_call_that_was_dropped(name, room, in_a_new_process):
    flow = FORGETFUL[name]((hotel := Hotel()).agent)
    assert len(hotel.turn(flow, "12").last_state.messages) == 1
    hotel.down = False
    if in_a_new_process:
        recorder.turns.clear()
    paused = hotel.turn(flow, room)
    [pending] = paused.pending
    assert (hotel.booked, "may repeat it" in pending.request.question) == (["12"], True)
    assert fork(flow, paused.recording).pending == paused.pending
    assert (
        "13"
        in replay(flow, redact(flow, paused.recording, lambda text: text.replace("12", "13")))
        .pending[0]
        .request.question
    )
    assert resume(flow, hotel.journal, paused.id, hotel.handlers, answers={pending.id: True}).status == "done"
    assert hotel.booked == ["12", room]


def test_once_a_turn_has_gone_well_only_the_same_call_is_asked_about():
    flow = (hotel := Hotel()).agent.recover(sorry)
    hotel.turn(flow, "12")
    hotel.turn(flow, "hello")  # The model is still down, so nobody has been told anything.
    paused = hotel.turn(flow, "14")
    hotel.down = False
    resume(flow, hotel.journal, paused.id, hotel.handlers, answers={paused.pending[0].id: False})
    assert [hotel.turn(flow, room).status for room in ("14", "14", "12")] == ["done", "done", "paused"]


def test_a_turn_that_is_stopped_between_attempts_is_remembered():
    desk, thread = Desk(b=[flaky()]), {"journal": Journal(), "thread": "t", "raises": False}
    flow = (asks("pay", Charge) >> asks("b")).retry(delay=60)
    assert run(flow, Patch(Story), desk.handlers, limits=Limits(seconds=0.2), **thread).last_state.log == ()
    assert run(flow, Patch(Story), desk.handlers, **thread).status == "paused"


def test_an_approval_that_gave_no_warning_does_not_stand_for_one():
    @tool(approve=True)
    def book(room: str, nights: int = 1) -> str:
        return "booked"

    flow, thread = node(lambda s: (yield from book("12")) and 1 / 0), {"journal": Journal(), "thread": "t"}
    handlers = toolbox(book) | fake(AskHuman, lambda _: True)
    run(flow, Patch(Story), handlers, raises=False, **thread)
    assert [one.kind for one in run(flow, Patch(Story), handlers, **thread).pending] == ["unsafe"]


def test_a_call_is_the_same_with_its_default_spelt_out():
    @tool
    def book(room: str, nights: int = 1) -> str:
        return "booked"

    def turn(*script):
        patch, handlers = Patch(Talk, messages=(Message("user", "Go on."),)), fake(Chat, *script) | toolbox(book)
        return run(agent([book]).recover(sorry), patch, handlers, journal=journal, thread="t").status

    journal, calls = Journal(), [ToolCall("", "book", {"room": "12", **more}) for more in ({}, {"nights": 1})]
    statuses = turn(Reply(tool_calls=calls[:1]), EffectError("down")), turn("Hello."), turn(Reply(tool_calls=calls[1:]))
    assert statuses == ("done", "done", "paused")


def test_a_loop_within_one_run_asks_too_and_resumes():
    hotel = Hotel()
    flow = loop(subflow(hotel.agent.recover(sorry)), until=lambda s: len(s.messages) > 1)
    paused = hotel.turn(flow, "12")
    hotel.down = False
    done = resume(flow, hotel.journal, paused.id, hotel.handlers, answers={paused.pending[0].id: False})
    assert (hotel.booked, replay(flow, done.recording).state) == (["12"], done.state)


@pytest.mark.parametrize(
    "failing",
    [
        (asks("pay", Charge) >> fails("b", ValueError())).recover(sorry),
        node(lambda s: (yield from Charge("pay")) and 1 / 0),
        parallel(subflow(asks("pay", Charge) >> fails("b", ValueError())), asks("c")),
        parallel(node(lambda s: Patch(text=(yield from Charge("pay")))), node(lambda s: Patch(text="conflict"))),
    ],
)
def test_any_node_is_held_before_the_same_unsafe_request_and_only_until_it_is_answered(failing):
    desk, thread = Desk(), {"journal": Journal(), "thread": "t"}
    run(failing, Patch(Story), desk.handlers, raises=False, **thread)
    assert run(asks("other", Charge), Patch(Story), desk.handlers, **thread).status == "done"
    paused = run(pay := asks("pay", Charge), Patch(Story), desk.handlers, **thread)
    assert ([one.kind for one in paused.pending], desk.calls.count("pay")) == (["unsafe"], 1)
    assert replay(pay, paused.recording).pending == paused.pending
    resume(pay, thread["journal"], paused.id, desk.handlers, answers={paused.pending[0].id: RunAgain()})
    assert (run(pay, Patch(Story), desk.handlers, **thread).status, desk.calls.count("pay")) == ("done", 3)


@pytest.mark.parametrize(("fault", "first"), [([], "done"), ([EffectError("declined")], "failed")])
def test_what_the_state_shows_or_never_happened_may_be_done_again(fault, first):
    desk, thread = Desk(pay=fault), {"journal": Journal(), "thread": "t", "raises": False}
    assert [run(asks("pay", Charge), Patch(Story), desk.handlers, **thread).status for _ in "ab"] == [first, "done"]


def test_a_call_that_only_awaited_approval_is_not_in_doubt():
    hotel = Hotel(approve=True)
    hotel.down = False
    hotel.journal.cancel(hotel.turn(hotel.agent, "12").id)
    again = hotel.turn(hotel.agent, "12")
    assert hotel.told == ['{"error": "The call was interrupted before it had any effect."}']
    assert again.pending[0].request.question == 'Run book with {"room": "12"}?'


def test_a_call_that_a_crash_cut_off_is_in_doubt_in_the_next_turn():
    hotel = Hotel()
    hotel.booked, hotel.down = None, False

    @tool
    def book(room: str) -> str:
        raise SystemExit

    with pytest.raises(SystemExit):
        hotel.handlers |= toolbox(book)
        hotel.turn(hotel.agent, "12")
    hotel.journal.cancel(hotel.journal.runs()[0].id)
    assert hotel.turn(hotel.agent, "12").status == "paused"
    assert '"in_doubt": true' in hotel.told[0]


def test_with_no_thread_nobody_knows_so_an_open_call_is_in_doubt():
    hotel = Hotel()
    hotel.down = False
    left = (Message("assistant", "", (ToolCall("1", "book", {"room": "12"}),)), Message("user", "hello"))
    run(hotel.agent, Talk(left), hotel.handlers)
    assert '"in_doubt": true' in hotel.told[0]
