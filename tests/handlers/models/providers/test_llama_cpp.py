"""Each format that it serves, against a real llama.cpp server."""

from pathlib import Path
from typing import Annotated, Literal

import attrs
import pytest
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from flowcore import append, perform, replay, run
from flowcore.effects import Chat, Embed, Extract, Message, tool
from flowcore.handlers import embeddings, llm, toolbox
from flowcore.nodes import agent
from tests.handlers.models.flows import failure
from tests.handlers.models.llama_cpp import llama_server
from tests.handlers.models.server import KEY, KEY_VARIABLE

pytestmark = pytest.mark.services

TEMPLATE = Path(__file__).with_name("tools.jinja")


@pytest.fixture(scope="module")
def url():
    with llama_server(
        "--api-key", KEY, "--embeddings", "--pooling", "mean", "--chat-template-file", TEMPLATE
    ) as started:
        yield started


@pytest.fixture(params=["chat", "responses", "anthropic", "pydantic-ai"])
def model(url, request):
    greedy = {"temperature": 0}
    if request.param == "pydantic-ai":
        return llm(client=OpenAIChatModel("smollm", provider=OpenAIProvider(url, KEY)), options=greedy)
    if request.param == "anthropic":
        return llm("anthropic/smollm", base_url=url.removesuffix("/v1"), api_key_env=KEY_VARIABLE, options=greedy)
    return llm("smollm", base_url=url, api_key_env=KEY_VARIABLE, api=request.param, options=greedy)


def test_it_answers_and_counts(model):
    reply = perform(Chat("What is the capital of France?", temperature=0.0, max_tokens=9), model)
    assert "Paris" in reply.text
    assert reply.usage.input_tokens > 9 >= reply.usage.output_tokens > 0


def test_a_reply_that_is_cut_off_says_so(model):
    assert perform(Chat("Tell me a long story.", max_tokens=3), model).finish_reason == "length"


@pytest.mark.parametrize("model", ["chat", "pydantic-ai"], indirect=True)  # Its other formats ignore a schema.
def test_extract_is_held_to_the_schema(model):
    @attrs.frozen
    class Verdict:
        colour: Literal["ultramarine", "vermilion"]
        sure: bool

    request = Extract(Verdict, "Pick a colour.", temperature=0.0, max_tokens=60)
    assert perform(request, model).colour in ("ultramarine", "vermilion")
    assert failure(attrs.evolve(request, max_tokens=3), model).kind == "truncated"


def test_an_agent_calls_a_tool_and_answers_from_its_result(model):
    @attrs.frozen
    class Thread:
        messages: Annotated[tuple[Message, ...], append]

    @tool
    def weather(city: str) -> str:
        """The weather in a city."""
        return {"Oslo": "snowy"}[city]

    flow = agent([weather])
    done = run(flow, Thread((Message("user", "Weather in Oslo?"),)), model | toolbox([weather]))
    _, asking, result, answer = done.state.messages
    assert [(call.name, call.arguments) for call in asking.tool_calls] == [("weather", {"city": "Oslo"})]
    assert (result.text, "snowy" in answer.text) == ("snowy", True)
    assert replay(flow, done.recording).state == done.state


def test_its_refusals_are_understood(url, model):
    assert failure(Chat("word " * 2000), model).kind == "too_long"
    assert failure(Chat("Hi"), llm("smollm", base_url=url)).kind == "auth"


def test_it_embeds(url):
    cat, again, tax = perform(
        Embed(("cat", "cat", "tax")), embeddings("smollm", base_url=url, api_key_env=KEY_VARIABLE)
    )
    assert cat == pytest.approx(again, abs=1e-3)
    assert cat != pytest.approx(tax, abs=1e-3)
