"""Work on a conversation's earlier messages is not done again, and that never shows in a result."""

import copy
import gc
import pickle
import sys
import weakref
from typing import Any

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowcore import CodecError, Divergence, Journal, Patch, node, replay, run, steps
from flowcore.core.values import admit, encode, identity
from flowcore.effects import Chat, Message, ToolCall, tool
from flowcore.handlers import toolbox
from flowcore.nodes import agent
from flowcore.steps.conversation.outline import outline
from flowcore.testing import fake
from tests.nodes.agents.talks import Talk, calls, model, user

MESSAGES = tuple[Message, ...]


def calling(value: Any):
    return admit(Message, Message("assistant", "", (ToolCall("c", "f", {"n": value}),)))


def chatter(size):
    return tuple(Message("user", f"Message {number}.") for number in range(size))


def pool():
    results = [Message("tool", "ok", tool_call_id=name) for name in ("c", "d")]
    return [*chatter(2), *results, calling(1), Message("assistant", "", (ToolCall("d", "f"),))]


EDITS = st.tuples(st.sampled_from(["add", "add", "replace", "drop"]), st.integers(0, 30), st.integers(0, 5))


@given(st.lists(EDITS, max_size=12))
def test_a_conversation_that_is_edited_in_any_way_reads_as_a_fresh_copy_of_it_does(edits):
    messages = list(chatter(9))
    for edit, position, which in edits:
        at = len(messages) if edit == "add" else position % len(messages)
        messages[at : at + 1] = [] if edit == "drop" and len(messages) > 1 else [admit(Message, pool()[which])]
        fresh = copy.deepcopy(messages)
        assert outline(messages) == outline(fresh)
        assert identity(Chat(messages)) == identity(Chat(fresh))
        assert encode(MESSAGES, messages) == encode(MESSAGES, fresh)


def test_an_earlier_message_that_is_swapped_for_an_equal_one_is_encoded_again():
    rest = chatter(10)
    for value in (1, True, 1.0):
        [call] = encode(MESSAGES, (calling(value), *rest))[0]["tool_calls"]
        assert type(call["arguments"]["n"]) is type(value)


def test_an_earlier_message_that_can_change_is_read_again():
    arguments = {"n": 1}
    messages = (Message("assistant", "", (ToolCall("c", "f", arguments),)), *chatter(10))
    before = identity(Chat(messages))
    arguments["n"] = 2
    assert identity(Chat(messages)) == before.replace('"n":1', '"n":2') != before


def test_a_bad_message_is_named_by_its_place_in_the_whole_conversation():
    messages = admit(MESSAGES, chatter(10))
    with pytest.raises(CodecError, match=r"\[11\]"):
        admit(MESSAGES, (*messages, *user("Fine."), "no message"))


def test_what_is_noted_of_a_conversation_neither_keeps_it_alive_nor_travels_with_a_message():
    messages = chatter(10)
    plain = pickle.dumps(messages[-1])
    encode(MESSAGES, messages), outline(messages)
    assert pickle.dumps(messages[-1]) == plain
    ends = [weakref.ref(messages[0]), weakref.ref(messages[-1])]
    gc.disable()
    try:
        del messages
        assert [end() for end in ends] == [None, None]
    finally:
        gc.enable()


@pytest.mark.parametrize("place", [0, 5, 20])
def test_a_replay_notices_a_change_anywhere_in_a_later_request(place):
    def twice(value):
        def talk(state):
            first = (calling(1),) * 3 + tuple(calling(1) for _ in range(15))
            yield from Chat(first)
            second = [*first, *(calling(1) for _ in range(4))]
            second[place] = second[place] if value is None else calling(value)
            yield from Chat(second)
            return Patch()

        return node(talk)

    journal = Journal()
    recording = journal.recording(run(twice(None), Talk(), fake(Chat, "Yes.", "Yes."), journal=journal).id)
    assert replay(twice(1), recording).status == "done"
    with pytest.raises(Divergence, match=rf"prompt\[{place}\]"):
        replay(twice(True), recording)


@tool(safe_to_repeat=True)
async def read() -> str:
    """Read on."""
    return "page " * 50


def lines_run(call):
    """How many lines of Python `call` runs in this thread, which unlike its time is the same on any machine."""
    lines, outer = 0, sys.gettrace()

    def trace(*_):
        nonlocal lines
        lines += 1
        return trace

    sys.settrace(trace)
    try:
        call()
    finally:
        sys.settrace(outer)
    return lines


@node
def in_one_step(state):
    return Patch(messages=user((yield from steps.agent("Read.", [read], max_turns=1000))))


@pytest.mark.parametrize("flow", [agent([read], max_turns=1000), in_one_step], ids=["node", "step"])
def test_running_and_replaying_an_agent_take_work_in_proportion_to_its_calls(flow):
    def work(size):
        handlers = model(lambda chat: calls("read") if len(chat.messages) < 2 * size else "Done.") | toolbox(read)
        journal = Journal()
        running = lines_run(lambda: run(flow, Talk(user("Read.")), handlers, journal=journal, run_id="r"))
        return running, lines_run(lambda: replay(flow, journal.recording("r")))

    _, short, long = work(5), work(20), work(80)
    assert [large / small for large, small in zip(long, short, strict=True)] == [pytest.approx(3.8, abs=0.5)] * 2
