"""Conversations that outgrow the model."""

import json
from collections import Counter
from itertools import count

import attrs
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flowcore import EffectError, FlowError, Journal, Patch, perform, replay, run, steps
from flowcore.effects import Chat, Image, Message, Reasoning, Reply, ToolCall, tool
from flowcore.handlers import toolbox
from flowcore.nodes import agent, compact
from flowcore.steps.conversation.sizes import estimate
from flowcore.testing import check_flow, fake
from tests.nodes.agents.talks import Talk, calls, model, user


@tool(safe_to_repeat=True)
def page() -> str:
    """Read a page."""
    return "word " * 300


def words(text):
    return len(text.split())


def size(request, count=words):
    """What the request holds, counted here and not by the code under test."""
    texts = [json.dumps([spec.name, spec.description, dict(spec.parameters)]) for spec in request.tools]
    for message in request.messages:
        texts += [message.text, *(json.dumps(dict(call.arguments)) for call in message.tool_calls)]
    return sum(map(count, texts))


def is_summary(request):
    return (request.system or "").startswith("Summarise")


def is_paired(messages):
    waiting = []
    for message in messages:
        if message.role == "tool" and message.tool_call_id in waiting:
            waiting.remove(message.tool_call_id)
        elif message.role == "tool" or waiting:
            return False
        waiting += [call.id for call in message.tool_calls]
    return not waiting


def reader(request):
    """It reads a page when it is asked to."""
    if is_summary(request):
        return "They talked."
    last = request.messages[-1]
    return calls("page") if request.tools and last.role == "user" and last.text.endswith("read") else "I see."


def talk(flow, handlers, texts):
    state = Talk()
    for text in texts:
        state = run(flow, Talk((*state.messages, *user(text))), handlers).state
    return state.messages


def test_a_conversation_that_fits_is_sent_as_it_is():
    plain, compacted = [], []
    talk(agent([page], "Be brief."), model(reader, seen=plain) | toolbox(page), ["hi", "bye"])
    talk(
        agent([page], "Be brief.", context=compact(4000)), model(reader, seen=compacted) | toolbox(page), ["hi", "bye"]
    )
    assert plain == compacted


def test_old_results_are_shortened_before_anything_is_summarised_and_the_state_keeps_them():
    seen = []
    kept = talk(
        agent([page], context=compact(800, count=words)), model(reader, seen=seen) | toolbox(page), ["read"] * 3
    )
    assert not any(map(is_summary, seen))
    assert ["shortened" in said.text for said in seen[-1].messages if said.role == "tool"] == [True, False, False]
    assert [said.text for said in kept if said.role == "tool"] == [page.fn()] * 3


def test_a_thread_of_a_thousand_turns_stays_under_its_limit_and_no_turn_is_summarised_twice():
    seen, counted = [], Counter()

    def counting(text):
        counted[len(seen) // 200] += 1
        return words(text)

    texts = [f"Turn #{turn}# of ours: {'read' if turn % 10 == 0 else 'think'}" for turn in range(1000)]
    flow = agent([page], "Be brief.", context=compact(500, count=counting))
    kept = talk(flow, model(reader, seen=seen) | toolbox(page), texts)
    assert max(map(size, seen)) <= 500
    assert all(is_paired(request.messages) for request in seen)
    assert [said.text for said in kept if said.role == "user"] == texts
    summarised = [word for request in filter(is_summary, seen) for word in request.prompt.split() if word[0] == "#"]
    still_sent = [word for said in seen[-1].messages for word in said.text.split() if word[0] == "#"]
    assert summarised + still_sent == [f"#{turn}#" for turn in range(1000)]
    assert counted[4] < 1.2 * counted[0]  # The work for a call does not grow with the thread.


def test_a_summary_lasts_in_a_journal_and_each_turn_replays(tmp_path):
    seen, flow = [], agent(context=compact(200, count=words))
    for turn in range(12):
        with Journal(tmp_path / "runs.db") as journal:
            said = Patch(Talk, messages=user(f"#{turn} " + "word " * 20))
            done = run(flow, said, model(reader, seen=seen), journal=journal, thread="t")
        assert replay(flow, done.recording).state == done.state
    assert sum("#0 " in request.prompt for request in filter(is_summary, seen)) == 1
    assert seen[-1].messages[0].text.startswith("Summary of the conversation so far:\nThey talked.\n\n#")


def test_a_pydantic_state_keeps_a_summary_through_its_json():
    class Thread(pydantic.BaseModel, frozen=True):
        messages: list[Message]

    history = [Message(role, "word " * 30) for role in ["user", "assistant"] * 4 + ["user"]]
    done = run(agent(context=compact(240, count=words)), Thread(messages=history), model(reader))
    assert Thread.model_validate_json(done.state.model_dump_json()).messages[-1].summary.text == "They talked."


def test_a_call_that_was_left_open_gets_its_result_after_a_summary_too():
    flow, seen = agent([page], context=compact(300, count=words)), []
    handlers = model(reader, seen=seen) | toolbox(page)
    kept = talk(flow, handlers, ["word " * 60] * 6)
    cut_off = Message("assistant", "", (ToolCall("open", "page"),))
    done = run(flow, Talk((*kept, *user("read"), cut_off, *user("Hello?"))), handlers)
    assert any(said.summary for said in kept)
    assert done.state.messages[: len(kept)] == kept
    assert is_paired(seen[-1].messages)
    assert is_paired(done.state.messages)


def test_a_failure_of_the_model_does_not_repeat_the_summary():
    history = Talk(tuple(Message(role, "word " * 30) for role in ["user", "assistant"] * 3 + ["user"]))
    seen, failures = [], [EffectError("Busy.", transient=True)]

    def flaky(request):
        if failures and not is_summary(request):
            raise failures.pop()
        return reader(request)

    run(agent(context=compact(240, count=words)), history, model(flaky, seen=seen))
    *summaries, failed, answered = seen
    assert (failed, set(map(is_summary, summaries))) == (answered, {True})
    assert sum("Summary of" not in request.prompt for request in summaries) == 1


def test_the_question_stays_in_view_while_its_own_tool_calls_are_summarised():
    seen, flow = [], agent([page], max_turns=30, context=compact(400, count=words))
    busy = model(lambda request: calls("page") if request.tools else "Done.", seen=seen)
    run(flow, Talk(user("Where is Atlantis?")), busy | toolbox(page))
    assert any(map(is_summary, seen))
    assert all("Where is Atlantis?" in request.messages[0].text for request in seen if not is_summary(request))
    assert max(map(size, seen)) <= 400


def strict(limit):
    def answer(request):
        if size(request) > limit:
            raise EffectError("The prompt is too long.", kind="too_long")
        return reader(request)

    return answer


def test_when_the_provider_finds_it_too_long_less_is_sent_and_the_thread_goes_on():
    texts = ["word " * 40] * 20 + ["word " * 5000, "hi", "read", "hi"]
    kept = talk(agent([page], context=compact(100_000)), model(strict(300)) | toolbox(page), texts)
    assert sum(said.text == "I see." for said in kept) == len(texts)


def test_a_provider_that_finds_everything_too_long_gives_its_own_error_soon():
    seen = []
    with pytest.raises(EffectError, match="The prompt is too long"):
        talk(agent(context=compact(100_000)), model(strict(0), seen=seen), ["word " * 50_000])
    assert len(seen) < 15


@pytest.mark.parametrize("middle", ["word ", "語", "7", "\ud800"])
def test_one_message_that_is_larger_than_the_context_is_sent_without_its_middle(middle):
    seen, text = [], f"Dear desk, {middle * 200_000} what now?"
    kept = talk(agent(context=compact(300)), model(reader, seen=seen), [text, "Well?"])
    [sent] = seen[0].messages
    assert sent.text.startswith("Dear desk,")
    assert sent.text.endswith("what now?")
    assert max(size(request, estimate) for request in seen) <= 300
    assert (kept[0].text, kept[-1].text) == (text, "I see.")


@pytest.mark.parametrize("turn", [calls(*["page"] * 60), attrs.evolve(calls("page"), reasoning=Reasoning("so " * 900))])
def test_a_turn_whose_calls_or_reasoning_alone_outgrow_the_context_is_told_in_prose(turn):
    seen = []
    handlers = model(lambda request: "Done." if seen[1:] else turn, seen=seen) | toolbox(page)
    kept = talk(agent([page], context=compact(400, count=words)), handlers, ["Where is Atlantis?"])
    assert (kept[-1].text, len(kept)) == ("Done.", 3 + len(turn.tool_calls))
    assert "Where is Atlantis?" in seen[-1].messages[0].text
    assert "word word" in seen[-1].messages[-1].text
    assert all(is_paired(request.messages) and size(request) <= 400 for request in seen)


def test_instructions_that_leave_no_room_are_named():
    with pytest.raises(EffectError, match=r"leaves no room.*compact\(tokens=200\)"):
        talk(agent(system="word " * 200, context=compact(200)), fake(Chat), ["hi"])


def test_a_model_that_writes_no_summary_leaves_the_text_shortened_in_its_place():
    history = [Message(role, f"#{at} " + "word " * 30) for at, role in enumerate(["user", "assistant"] * 4)]
    assert "#0" in perform(steps.compacted(history, compact(200, count=words)), model(lambda _: "")).summary.text


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: compact(50),
        lambda: compact("8k"),
        lambda: compact(800, count=4),
        lambda: compact(800, count=str.split),
        lambda: compact(800, count=lambda text: len(text) / 4),
        lambda: perform(steps.compacted(user("hi"), 800)),
    ],
)
def test_a_wrong_size_is_named(mistake):
    with pytest.raises(FlowError, match=r"compact(ed)? takes"):
        mistake()


TEXTS = st.sampled_from([0, 1, 5, 20, 60, 700]).map(lambda times: 'a "word" ' * times)
CONTENTS = TEXTS | TEXTS.map(lambda text: (text, Image(b"png")))


@st.composite
def turns(draw):
    """What is added to a conversation between two calls of its model."""
    ids = count()
    kinds = draw(st.lists(st.sampled_from(["user", "answer", 1, 2, 3]), min_size=1, max_size=25))
    for_each = []
    for kind in kinds:
        if kind in ("user", "answer"):
            for_each.append([Message("user" if kind == "user" else "assistant", draw(CONTENTS))])
        else:
            made = tuple(ToolCall(f"c{next(ids)}", "page", {"q": draw(TEXTS)}) for _ in range(kind))
            results = [Message("tool", draw(CONTENTS), tool_call_id=call.id) for call in made]
            for_each.append([Message("assistant", draw(TEXTS), made), *draw(st.permutations(results))])
    return for_each


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(turns(), st.integers(200, 2000), TEXTS, st.integers(1, 4))
def test_compaction_never_parts_a_call_from_its_result_and_always_fits(added, tokens, summary, every):
    history, seen, context = [Message("system", "Be brief.")], [], compact(tokens)
    for number, messages in enumerate(added):
        history += messages
        if number % every == 0:
            fitted = perform(steps.compacted(history, context), model(lambda _: summary, seen=seen))
            assert is_paired(fitted.messages)
            assert fitted.messages[0] == history[0]
            assert (fitted.messages[-1].role, fitted.messages[-1].tool_call_id) == (
                messages[-1].role,
                messages[-1].tool_call_id,
            )
            seen.append(Chat(fitted.messages))
            history.append(attrs.evolve(Reply("ok").message, summary=fitted.summary))
    assert max(size(request, estimate) for request in seen) <= tokens


def test_compaction_keeps_the_laws_of_every_flow():
    history = tuple(Message(role, "word " * 30) for role in ["user", "assistant"] * 3 + ["user"])
    check_flow(agent([page], max_turns=3, context=compact(300)), Talk(history), bad_calls=True, examples=6)
