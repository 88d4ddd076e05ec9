import threading
from typing import Annotated, Literal

import attrs
import pytest
from annotated_types import Interval
from hypothesis import strategies as st

from flowcore import (
    EffectError,
    FlowError,
    LimitExceeded,
    Patch,
    Request,
    attempt,
    each,
    gather,
    loop,
    node,
    replay,
    run,
    timeout,
)
from flowcore.effects import (
    AskHuman,
    Chat,
    Embed,
    Emit,
    Extract,
    Hit,
    Neighbours,
    Now,
    Random,
    Rerank,
    Search,
    Sleep,
    bind_call,
    std,
    tool,
)
from flowcore.testing import fake, states, worlds
from tests.testing.planted import PLANTED, Job, refund, retrieve, stock
from tests.testing.searching import collect, recordings_in, search, told

JOB = Job(question="Why?")


def results(make, examples=100, **options):
    return collect(lambda world: world.perform(make()), worlds(**options), examples=examples)


def runs(flow, examples=100, **options):
    return collect(lambda world: world.run(flow, JOB), worlds(**options), examples=examples)


@attrs.frozen
class Receipt:
    status: Literal["paid", "declined"]
    cents: Annotated[int, Interval(ge=0, le=5000)]


@attrs.frozen
class Charge(Request[Receipt]):
    cents: int


def test_text_is_sometimes_empty_very_long_or_cut_short():
    replies = results(lambda: Chat("Why?"))
    assert {0, 10_400} <= {len(reply.text) for reply in replies}
    assert "length" in {reply.finish_reason for reply in replies}
    assert not any(reply.tool_calls for reply in replies)


def test_a_model_says_what_its_prompt_asks_for():
    said = {reply.text for reply in results(lambda: Chat("Say DONE, or one of: red, green or blue"))}
    assert {"DONE", "red", "green", "blue"} <= said


def test_tool_calls_are_none_or_several_and_all_valid():
    tools = [stock, refund, std.http_request, std.sql_query]
    replies = results(lambda: Chat("Why?", tools=tools))
    assert {len(reply.tool_calls) for reply in replies} == {0, 1, 2, 3}
    assert all(len({call.id for call in reply.tool_calls}) == len(reply.tool_calls) for reply in replies)
    assert {bind_call(call, tools).name for reply in replies for call in reply.tool_calls} == {t.name for t in tools}


@pytest.mark.parametrize(
    ("choice", "called"), [("none", set()), ("stock", {"stock"}), ("required", {"stock", "refund"})]
)
def test_a_model_keeps_to_the_choice_of_tool(choice, called):
    replies = results(lambda: Chat("Why?", tools=[stock, refund], tool_choice=choice))
    assert {call.name for reply in replies for call in reply.tool_calls} == called
    assert {bool(reply.tool_calls) for reply in replies} == {bool(called)}


def test_with_bad_calls_a_model_gets_some_wrong():
    kinds = set()
    for reply in results(lambda: Chat("Why?", tools=[stock]), bad_calls=True):
        try:
            kinds |= {bind_call(call, [stock]).name for call in reply.tool_calls}
        except EffectError as error:
            kinds.add(error.kind)
    assert kinds == {"stock", "unknown_tool", "invalid_arguments"}


def test_hits_are_none_or_repeated_but_at_most_k_best_first_and_within_the_filter():
    found = results(lambda: Search("why", k=3, where={"lang": "sv", "source_type": ["book"]}))
    assert {len(hits) for hits in found} == {0, 1, 2, 3}
    assert any(len({hit.id for hit in hits}) < len(hits) for hits in found)
    assert all([hit.score for hit in hits] == sorted((hit.score for hit in hits), reverse=True) for hits in found)
    assert {(hit.metadata["lang"], hit.source_type) for hits in found for hit in hits} == {("sv", "book")}
    assert set(results(lambda: Search("why", k=0))) == {()}


def test_vectors_scores_and_facts_match_their_requests():
    def asked():
        hits = (Hit("a", "A"), Hit("b", "B"))
        return gather(Embed(("a", "b", "a")), Rerank("q", hits), Neighbours(("tea",), k=2, relations=("is",)))

    found = results(asked, 30)
    for vectors, scores, facts in found:
        assert vectors[0] == vectors[2] != vectors[1]
        assert len(scores) == 2
        assert len(set(facts)) == len(facts) <= 2
        assert all(fact.relation == "is" and "tea" in (fact.source, fact.target) for fact in facts)
    assert any(facts for *_, facts in found)


def test_a_users_own_effect_is_answered_from_its_types_with_their_edges():
    receipts = results(lambda: Charge(1))
    assert {receipt.status for receipt in receipts} == {"paid", "declined"}
    assert {0, 5000} <= {receipt.cents for receipt in receipts}


def test_a_number_that_the_code_tests_for_comes_up():
    @node
    def count(s: Job):
        return Patch(label="jackpot" if (yield from stock("bolt")) == 7_654_321 else "")

    assert "jackpot" in {done.state.label for done in runs(count)}


def test_faults_are_transient_permanent_or_in_doubt_and_only_unsafe_calls_are_ever_in_doubt():
    def faults(request):
        found = (
            result.failure() for result in results(lambda: attempt(request), 200, faults=True) if not result.value_or(0)
        )
        return {(error.transient, error.in_doubt) for error in found}

    assert faults(Charge(1)) == {(True, False), (False, False), (True, True)}
    assert faults(Chat("Why?")) == {(True, False), (False, False)}


def test_a_call_outlasts_its_timeout_only_with_faults():
    @node
    def pay(s: Job):
        return Patch(label=(yield from timeout(0.001, Charge(1))).status)

    assert {done.status for done in runs(pay, 40)} == {"done"}
    late = [done.error for done in runs(pay, faults=True) if done.error and done.error.kind == "timeout"]
    assert {error.in_doubt for error in late} == {True, False}


def test_the_clock_is_virtual_and_chance_varies():
    def nap():
        before = yield from Now()
        yield from Sleep(86_400)
        return (yield from Now()) - before, (yield from Random())

    slept, chances = zip(*results(nap, 30), strict=True)
    assert set(slept) == {86_400}
    assert 0 <= min(chances) < 0.2 < 0.8 < max(chances) < 1


def test_every_finishing_order_comes_up():
    @node
    def three(s: Job):
        yield from gather(Embed(("a",)), Embed(("b",)), Sleep(5))
        return Patch()

    assert len({tuple(effect.address for effect in done.recording.effects) for done in runs(three)}) == 6


def test_a_person_is_answered_for_and_a_refusal_that_no_fault_caused_raises():
    @tool(approve=True)
    def wipe() -> None: ...

    @node
    def clean(s: Job):
        yield from wipe()
        return Patch()

    ends = collect(lambda world: (world.run(clean, JOB, raises=False).status, len(world.requests)), worlds())
    assert set(ends) == {("done", 2), ("failed", 1)}
    with pytest.raises(EffectError, match="refused"):
        runs(clean)


@attrs.frozen
class Verdict:
    finished: bool
    mark: Literal["a", "b", "c", "d"]


def judged(s: Job):
    verdict = yield from Extract(Verdict, s.question)
    return Patch(label=verdict.mark if verdict.finished else "")


def chatted(s: Job):
    return Patch(label=(yield from Chat(s.question)).text)


def asked(s: Job):
    return Patch(label="d" * (yield from AskHuman("Enough?", bool)))


STOP = "that is all"


@pytest.mark.parametrize(
    ("body", "until", "replies"),
    [
        (judged, lambda s: s.label == "d", None),
        (judged, lambda s: s.label == "d", {Extract: st.builds(Verdict)}),
        (chatted, lambda s: STOP in s.label.lower(), None),
        (chatted, lambda s: s.label.startswith("Final answer:"), None),
        (asked, lambda s: s.label, None),
    ],
)
def test_a_loop_that_goes_on_until_it_is_told_to_stop_ends(body, until, replies):
    done = runs(loop(node(body), until=until), 25, replies=replies)
    assert {ended.status for ended in done} == {"done"}
    assert max(len(ended.recording.visits) for ended in done) > 4


def test_a_loop_with_no_exit_raises():
    with pytest.raises(LimitExceeded):
        runs(loop(node(chatted), until=lambda s: False), 1)


def test_a_wide_run_does_not_use_up_hypothesis():
    def note(s: Job, item):
        return Patch(notes=((yield from Chat(str(item))).text[:1],))

    assert {len(done.state.notes) for done in runs(each(lambda s: range(600), note), 3)} == {600}


@pytest.mark.parametrize(
    ("given", "texts"),
    [
        ("yes", {"yes"}),
        (["yes", "no"], {"yes", "no"}),
        (st.sampled_from(["yes", "no"]), {"yes", "no"}),
        (lambda chat: chat.prompt.upper(), {"WHY?"}),
        (lambda chat: st.sampled_from(chat.prompt), set("Why?")),
    ],
)
def test_replies_can_be_given(given, texts):
    assert {done.state.label for done in runs(node(chatted), replies={Chat: given})} == texts


def test_one_schemas_replies_can_be_given():
    def both():
        return gather(Extract(Verdict, "Why?"), Extract(Receipt, "Why?"))

    verdicts, receipts = zip(*results(both, 10, replies={Verdict: Verdict(True, "b")}), strict=True)
    assert set(verdicts) == {Verdict(True, "b")}
    assert len(set(receipts)) > 1


def test_one_tools_replies_can_be_given_and_a_given_error_is_a_fault():
    assert {counted for counted, _ in results(lambda: gather(stock("a"), refund(1)), 10, replies={stock: 3})} == {3}
    assert {done.status for done in runs(node(chatted), replies={Chat: ["yes", ConnectionError]})} == {"done", "failed"}


@pytest.mark.parametrize(
    ("replies", "said"),
    [
        ({"Chat": "yes"}, "classes of request"),
        ([Chat], "replies is a dict"),
        ({Search: []}, "nothing to choose from"),
        ({Emit: None}, "answers Emit itself"),
        ({Chat: 3}, "gave Chat in node 'chatted' a reply that does not fit"),
    ],
)
def test_replies_that_cannot_be_meant_are_refused(replies, said):
    with pytest.raises(FlowError, match=said):
        runs(node(chatted), replies=replies)


def test_a_reply_that_cannot_be_invented_names_its_field_and_the_way_out():
    @attrs.frozen
    class Handle:
        signal: threading.Event

    @attrs.frozen
    class Open(Request[Handle]):
        pass

    with pytest.raises(FlowError, match=r"Handle\.signal, in the reply to Open .* replies=\{Open: strategy\}"):
        results(Open)


def test_a_world_like_a_real_run_begins_with_that_run_and_then_changes_a_little():
    @node
    def pay(s: Job):
        receipt = yield from Charge(1)
        return Patch(label=receipt.status, rounds=receipt.cents)

    hits = (Hit("x", "X", 2), Hit("y", "Y", 1))
    real = run(retrieve >> pay, JOB, fake(Search, hits) | fake(Charge, Receipt("declined", 1234)))
    first, *others = (done.state for done in runs(retrieve >> pay, like=real.recording))
    assert first == real.state
    assert {hits[:1], hits[1:]} <= {state.hits for state in others}
    assert ("paid", 1234) in {(state.label, state.rounds) for state in others}


def test_a_failure_tells_one_story_whose_recording_reproduces_it():
    flow = PLANTED["citation_out_of_range"].build(False)
    with pytest.raises(IndexError) as caught:
        said = {Chat: ["No.", "See [1].", "See [1] and [99]."]}
        search(lambda state, world: world.run(flow, state), states(Job), worlds(faults=True, replies=said))
    assert (
        "The story:\n"
        "  input     Job(question='text')\n"
        "  retrieve  Search('text', k=3) -> (Hit('a', 'A passage.', score=1.0),)\n"
        "  retrieve  writes hits=(Hit('a', 'A passage.', score=1.0),)\n"
        """  answer    Chat("Cite by number: ['A passage.']") -> Reply('See [1] and [99].')\n"""
        "  answer    raises IndexError: tuple index out of range\n"
    ) in told(caught.value)
    [recording] = recordings_in(caught.value)
    with pytest.raises(IndexError):
        replay(flow, recording)
    assert replay(flow, recording, raises=False).status == "failed"


def test_a_story_keeps_text_from_the_terminal_and_is_told_where_nothing_can_be_saved(tmp_path):
    @node
    def shout(s: Job):
        raise ValueError("\x1b[2J")

    (tmp_path / ".flowcore").write_text("in the way")
    with pytest.raises(ValueError) as caught:
        runs(shout)
    [story] = [note for note in caught.value.__notes__ if note.startswith("The story")]
    assert r"raises ValueError: \x1b[2J" in story
    assert "cannot be saved" in story


def test_a_hundred_worlds_are_not_the_same_few():
    @node
    def talk(s: Job):
        for _ in range(3):
            yield from Chat("Go on.")
        return Patch()

    assert len({repr([made.reply for made in done.recording.effects]) for done in runs(talk, 100)}) > 70


def test_passing_examples_leave_no_files(tmp_path):
    runs(retrieve, 10)
    assert not (tmp_path / ".flowcore").exists()


def test_reading_the_state_of_a_run_that_the_world_failed_says_what_to_do():
    [failed] = runs(retrieve, examples=1, replies={Search: EffectError("down")})
    with pytest.raises(EffectError, match=r"Check \.status first"):
        _ = failed.state
