"""The OpenAI path against a real llama.cpp server."""

from typing import Literal

import attrs
import pytest

from flowcore import perform
from flowcore.effects import Chat, Embed, Extract, Message, ToolCall, ToolSpec
from flowcore.handlers import embeddings, llm
from tests.handlers.models.flows import failure
from tests.handlers.models.llama_cpp import llama_server
from tests.handlers.models.server import KEY, KEY_VARIABLE

pytestmark = pytest.mark.services


@pytest.fixture(scope="module")
def url():
    with llama_server("--api-key", KEY, "--embeddings", "--pooling", "mean") as started:
        yield started


@pytest.fixture
def model(url):
    return llm("smollm", base_url=url, api_key_env=KEY_VARIABLE)


def test_it_answers_and_counts(model):
    reply = perform(Chat("What is the capital of France?", temperature=0.0, max_tokens=9), model)
    assert "Paris" in reply.text
    assert reply.usage.input_tokens > 9 >= reply.usage.output_tokens > 0


def test_extract_is_held_to_the_schema(model):
    @attrs.frozen
    class Verdict:
        colour: Literal["ultramarine", "vermilion"]
        sure: bool

    request = Extract(Verdict, "Pick a colour.", temperature=0.0, max_tokens=60)
    assert perform(request, model).colour in ("ultramarine", "vermilion")
    assert failure(attrs.evolve(request, max_tokens=3), model).kind == "truncated"


def test_it_takes_tools_and_their_results(model):
    call = ToolCall("a", "weather", {"city": "Oslo"})
    history = [Message("user", "Weather?"), Message("assistant", "", (call,)), Message("tool", "rain", (), "a")]
    reply = perform(Chat(history, tools=[ToolSpec("weather")], temperature=0.0, max_tokens=8), model)
    assert reply.usage.output_tokens > 0


def test_its_refusals_are_understood(url, model):
    assert failure(Chat("word " * 2000), model).kind == "too_long"
    assert failure(Chat("Hi"), llm("smollm", base_url=url)).kind == "auth"


def test_it_embeds(url):
    cat, again, tax = perform(
        Embed(("cat", "cat", "tax")), embeddings("smollm", base_url=url, api_key_env=KEY_VARIABLE)
    )
    assert cat == pytest.approx(again, abs=1e-3)
    assert cat != pytest.approx(tax, abs=1e-3)
