import pytest

from flowcore import EffectError, perform
from flowcore.effects import Extract
from flowcore.steps.rag_chat import Category, detect_intent
from flowcore.testing import fake
from tests.handlers.models.server import KEY, KEY_VARIABLE, Say, serving
from tests.steps.rag_chat.spying import World, talk

KETTLE = talk("How long is the kettle's warranty?", "Three years [1].")
SCIENCE = (Category("science", children=(Category("biology", ("life science", "生物")), Category("art"))),)


def detected(query, history=(), taxonomy=(), **reading):
    return perform(detect_intent(query, history, taxonomy=taxonomy), World(**reading).handlers)


def test_one_short_cold_call_reads_the_message():
    world = World(language="de", confidence=7.0)
    found = perform(detect_intent("Wie lange?", KETTLE), world.handlers)
    [request] = world.requests
    assert (request.temperature, request.max_tokens) == (0, 256)
    assert request.prompt[-1].text.endswith("Assistant: Three years.\nLast message: Wie lange?")
    assert (found.name, found.language, found.confidence) == ("rag_search", "de", 1)


@pytest.mark.parametrize(
    ("kind", "name"),
    [("web", "web_search"), ("translate", "translation"), ("who are you", "identity"), ("chat", "direct")],
)
def test_the_model_picks_the_intent(kind, name):
    assert detected("Und sonst?", kind=kind).name == name


@pytest.mark.parametrize(
    ("query", "name"),
    [
        ("", "direct"),
        ("Thanks!", "direct"),
        ("Could you make that shorter, please?", "direct"),
        ("Translate that to German.", "translation"),
        ("WHO ARE YOU", "identity"),
    ],
)
def test_an_empty_message_or_a_stock_phrase_costs_no_call(query, name):
    assert perform(detect_intent(query), fake(Extract)).name == name


@pytest.mark.parametrize(
    "query", ["Thanks, and who approves it?", "Summarize this policy", "Who are you hiring?", "谁"]
)
def test_a_question_that_begins_like_a_stock_phrase_is_a_question(query):
    assert detected(query).name == "rag_search"


@pytest.mark.parametrize("reply", ["no JSON", '{"message": "x", "search": [], "kind": "shopping"}'])
def test_bad_json_or_an_unknown_intent_is_an_error_and_no_search(reply, monkeypatch):
    monkeypatch.setenv(KEY_VARIABLE, KEY)
    with serving("openai") as server, pytest.raises(EffectError) as raised:
        perform(detect_intent("What now?"), server.will(Say(reply)))
    assert raised.value.kind == "invalid_reply"


@pytest.mark.parametrize(
    ("query", "name"),
    [
        ("What is the capital of Peru?", "rag_search"),
        ("What did I ask first?", "direct"),
        ("What's up?", "direct"),
        ("What is CRISPR?", "rag_search"),
        ("What else?", "direct"),
    ],
)
def test_a_plain_question_is_searched_even_if_the_model_takes_it_for_small_talk(query, name):
    assert detected(query, kind="chat").name == name


def test_a_follow_up_is_searched_as_rewritten():
    found = detected("How do I descale it?", KETTLE, message="How do I descale the kettle?", search=("limescale",))
    assert found.queries == ("How do I descale the kettle?", "limescale")


@pytest.mark.parametrize("rewritten", ["How long is the kettle's warranty?", " "])
def test_a_rewrite_that_lost_the_question_is_dropped(rewritten):
    assert detected("How do I descale it?", KETTLE, message=rewritten).queries == ("How do I descale it?",)


def test_history_is_ignored_only_if_the_queries_took_nothing_from_it():
    assert detected("Where do bicycles go?", KETTLE, new_topic=True).ignore_history
    assert not detected("And descaling?", KETTLE, new_topic=True, search=("descale kettle",)).ignore_history


def test_there_are_three_distinct_queries_of_200_characters_at_most():
    long = "otters " * 100
    assert [len(query) for query in detected(long, search=("a", "b"), concepts=("c",)).queries] == [200, 1, 1]
    assert detected("Otters?", search=("otters", " "), concepts=tuple("wxyz")).queries == ("Otters?", "w x y")


def test_synonyms_give_concepts_before_the_models_and_their_categories():
    found = detected("Does Life-Science start soon?", taxonomy=SCIENCE, concepts=("cells", "Biology"))
    assert found.concepts == ("science", "biology", "cells")
    assert found.categories == ("science", "science.biology")
    assert detected("什么是生物学", taxonomy=SCIENCE).categories == ("science.biology",)


def test_there_are_ten_concepts_and_five_categories_at_most():
    names = [f"topic{number}" for number in range(12)]
    found = detected(" ".join(names), taxonomy=[Category(name) for name in names])
    assert (found.concepts, found.categories) == (tuple(names[:10]), tuple(names[:5]))
