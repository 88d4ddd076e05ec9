from typing import Annotated

import attrs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flowcore import EffectError, FlowError, Journal, MissingHandler, Patch, append, replay, run
from flowcore.effects import Chat, Extract, Fact, Hit, Message, Reply, Search
from flowcore.handlers import graph_facts, reranker
from flowcore.nodes.rag_chat import (
    LARGE_PROMPTS,
    SMALL_PROMPTS,
    Category,
    RagChat,
    Retrieval,
    detect_intent,
    extract_query,
    generate,
    rag_chat,
    rag_chat_with,
    retrieve,
    retriever,
    suggest,
    user_turn,
)
from flowcore.nodes.registry import registered_flow
from flowcore.steps.rag_chat import Reading
from flowcore.testing import check_flow, fake, states, worlds
from tests.steps.rag_chat.spying import DESCALING, WARRANTY, World, talk, text_of

ASKED = "How long is the warranty?"
EVERYTHING = rag_chat_with(retrieve=retriever(rerank=True, facts=True))
CHATS = states(
    RagChat,
    messages=st.sampled_from([talk(ASKED), talk(ASKED, "Three years [1].", "And the lid?"), talk("Thanks")]),
    enable_rag=st.sampled_from([True, True, False]),
    web_allowed_domains=st.sampled_from([(), ("example.org",)]),
    retrieval=st.sampled_from([Retrieval(general=True), Retrieval(filter_by_taxonomy=True)]),
    taxonomy=(Category("kettle", ("lid",)),),
)


def test_a_turn_answers_cites_and_suggests():
    done = run(rag_chat, user_turn(f" {ASKED} "), World(suggestions=["Which vinegar?"]).handlers)
    state = done.state
    assert (state.user_query, state.intent, state.user_language) == (ASKED, "rag_search", "en")
    assert state.messages[-1] == Message("assistant", "Three years [1].")
    assert ([hit.id for hit in state.retrieved_docs], [cited.id for cited in state.citations]) == (
        ["k#2", "k#3"],
        ["k#2"],
    )
    assert state.search_suggestions == ("Which vinegar?",)
    assert replay(registered_flow("rag_chat"), done.recording).state == state


def test_the_next_turn_keeps_the_messages_and_settings_and_clears_the_results():
    thread = {"journal": Journal(), "thread": "t"}
    run(rag_chat, user_turn(ASKED, style_prompt="Rhyme."), World(suggestions=["Which vinegar?"]).handlers, **thread)
    world = World(answer="Gladly [1].")
    state = run(rag_chat, user_turn("Thanks!"), world.handlers, **thread).state
    assert (len(state.messages), state.retrieved_docs, state.citations, state.search_suggestions) == (4, (), (), ())
    [request] = world.requests
    assert "Rhyme." in request.system


@pytest.mark.parametrize("size", [SMALL_PROMPTS, LARGE_PROMPTS])
@pytest.mark.parametrize(("kind", "hits"), [("question", [WARRANTY]), ("question", []), ("chat", [])])
def test_a_long_thread_does_not_grow_the_prompts(size, kind, hits):
    def prompts(turns):
        world = World(hits, kind=kind)
        run(rag_chat, RagChat(messages=talk(*["words " * 999] * 2 * turns, ASKED), prompt_size=size), world.handlers)
        return [text_of(request) for request in world.asked(Chat | Extract)]

    assert prompts(6) == prompts(200)


def test_long_and_many_passages_do_not_grow_the_prompts():
    world = World([Hit(str(n), f"{n} " + "word " * 999, title="title " * 999) for n in range(30)])
    run(rag_chat, user_turn(ASKED), world.handlers)
    assert max(len(text_of(request)) for request in world.asked(Chat | Extract)) < 3500


@pytest.mark.parametrize(
    ("options", "searched"),
    [
        ({"enable_rag": False}, set()),
        ({"enable_rag": False, "web_allowed_domains": ("a.org",)}, {"web"}),
        ({"web_allowed_domains": ("a.org",)}, {None, "web"}),
        ({"web_allowed_domains": ("a.org",), "enable_web_search": False}, {None}),
    ],
)
def test_only_what_is_enabled_is_searched(options, searched):
    world = World(kind="web")
    state = run(rag_chat, user_turn(ASKED, enable_suggestions=False, **options), world.handlers).state
    assert ({search.source for search in world.asked(Search)}, state.searched) == (searched, bool(searched))
    assert len(world.asked(Extract)) == 1


def test_a_model_error_is_no_apology():
    done = run(rag_chat, user_turn(ASKED), World().handlers | fake(Chat, EffectError("no key")), raises=False)
    assert (done.status, done.last_state.messages) == ("failed", talk(ASKED))


def test_a_transient_error_is_tried_again():
    flaky = fake(Chat, EffectError("busy", transient=True), "Three years.")
    assert run(rag_chat, user_turn(ASKED), World().handlers | flaky).state.messages == talk(ASKED, "Three years.")


def test_failed_suggestions_cost_no_answer_and_are_reported():
    model = fake(Extract, Reading(ASKED, (), "question"), EffectError("no JSON"))
    state = run(rag_chat, user_turn(ASKED), World().handlers | model).state
    assert (state.answer, state.warnings) == ("Three years [1].", ("There are no suggestions: no JSON",))


def test_a_run_needs_handlers_only_for_what_its_options_ask():
    with pytest.raises(MissingHandler, match="Rerank"):
        run(rag_chat_with(retrieve=retriever(rerank=True)), user_turn(ASKED), World().handlers)
    world = World(concepts=("Kettle",))
    handlers = world.handlers | graph_facts([Fact("kettle", "has", "lid")])
    run(rag_chat_with(retrieve=retriever(facts=True)), user_turn(ASKED), handlers)
    assert "Fact: kettle has lid" in text_of(*world.asked(Chat))


@pytest.mark.parametrize("field", ["intent_prompt", "answer_prompt", "no_results_prompt", "suggestion_prompt"])
def test_any_prompt_can_be_replaced(field):
    world = World([] if field == "no_results_prompt" else [WARRANTY])
    run(rag_chat, user_turn(ASKED, **{field: "My {own} words."}), world.handlers)
    assert sum("My {own} words." in request.system for request in world.asked(Chat | Extract)) == 1


def test_any_node_can_be_replaced_and_the_state_widened():
    @attrs.frozen
    class Desk(RagChat):
        shelf: tuple[Hit, ...] = ()

    def from_shelf(s: Desk):
        return Patch(Desk, retrieved_docs=s.shelf)

    flow = rag_chat_with(
        detect_intent=lambda s: Patch(),
        should_retrieve=lambda s: "retrieve",
        retrieve=from_shelf,
        suggest=lambda s: Patch(),
    )
    state = run(flow, Desk(messages=talk("How?"), shelf=(DESCALING,)), fake(Chat, "Vinegar [1].")).state
    assert state.citations[0].place == "page 3"


@attrs.frozen
class Bare:
    messages: Annotated[tuple[Message, ...], append] = ()
    ticket: int = 7


@attrs.frozen
class Own:
    messages: tuple[Message, ...] = ()
    retrieved_docs: Annotated[tuple[Hit, ...], append] = ()
    search_suggestions: tuple[str, ...] = ()


def test_generate_works_alone():
    assert run(generate, Bare(talk("Hi")), fake(Chat, "Hello.")).state == Bare(talk("Hi", "Hello."))


def test_the_nodes_work_on_a_state_of_ones_own():
    world = World(suggestions=["Which vinegar?"])
    flow = extract_query >> detect_intent >> retrieve >> generate >> suggest
    state = run(flow, Own(talk(ASKED), (Hit("old", "stale"),)), world.handlers).state
    assert (state.messages, state.search_suggestions) == (talk(ASKED, "Three years [1]."), ("Which vinegar?",))
    assert [hit.id for hit in state.retrieved_docs] == ["k#2", "k#3"]
    assert {search.query for search in world.asked(Search)} == {ASKED}


def test_a_state_without_messages_is_told_what_to_add():
    with pytest.raises(FlowError, match="read 'messages', which Hit does not have"):
        run(generate, Hit("a", "b"), fake(Chat))


@pytest.mark.parametrize("flow", [rag_chat, EVERYTHING], ids=["shipped", "everything"])
def test_the_flow_keeps_the_laws(flow):
    check_flow(flow, CHATS, examples=25)


@settings(max_examples=40)
@given(CHATS, worlds(faults=True))
def test_it_cites_only_what_it_found_and_appends_one_answer(state, world):
    done = world.run(EVERYTHING, state)
    if done.status == "done":
        assert {cited.id for cited in done.state.citations} <= {hit.id for hit in done.state.retrieved_docs}
        assert done.state.messages == (*state.messages, Message("assistant", done.state.answer))


CASES = {
    "found": "And how do I descale it?",
    "found_large": "And how do I descale it?",
    "nothing": "Who founded Lima?",
    "translation": "Translate that to German",
    "identity": "Who are you?",
    "direct": "Make it shorter",
}


@pytest.mark.parametrize("case", CASES)
def test_the_prompts_are_as_recorded(recorded, case):
    found, size = case.startswith("found"), LARGE_PROMPTS if case.endswith("large") else SMALL_PROMPTS
    world = World([DESCALING, WARRANTY] * found, Reply("Use vinegar [1]."), ["What is covered?"], concepts=("kettle",))
    handlers = world.handlers | graph_facts([Fact("kettle", "has", "lid")] * found) | reranker(lambda q, hits: [2, 1])
    state = RagChat(messages=talk(ASKED, "Three years [1].", CASES[case]), prompt_size=size)
    assert len(recorded.run(EVERYTHING, state, handlers).state.citations) == found


def test_large_prompts_leave_a_model_room_to_reason():
    world = World(suggestions=["Which vinegar?"])
    run(rag_chat, user_turn(ASKED, prompt_size=LARGE_PROMPTS), world.handlers)
    assert [request.max_tokens for request in world.asked(Chat | Extract)] == [None] * 3
