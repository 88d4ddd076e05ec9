"""Pydantic AI's real models, each against the stand-in for its provider."""

import json

import anyio
import attrs
import pytest
from pydantic_ai.messages import ModelResponse, TextPart, ThinkingPart
from pydantic_ai.models import Model
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.google import GoogleModel
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.google import GoogleProvider
from pydantic_ai.providers.openai import OpenAIProvider

from flowcore import Usage, aperform, perform, run
from flowcore.effects import Chat, Extract, Image, Message, ToolCall, ToolSpec
from flowcore.handlers import llm
from tests.handlers.models.flows import Talk, ask, failure
from tests.handlers.models.server import KEY, KEY_VARIABLE, SERVED_MODEL, SIGNATURE, Refuse, Say, refusing_url, serving

MODELS = {
    "openai": (OpenAIChatModel, OpenAIProvider, "gpt-5.2"),
    "anthropic": (AnthropicModel, AnthropicProvider, "claude-sonnet-5-5"),
    "google": (GoogleModel, GoogleProvider, "gemini-3.8-flash"),
}


@pytest.fixture(params=MODELS)
def server(request):
    with serving(request.param) as started:
        yield started


def adapted(server, *replies, url=None, **options):
    server.will(*replies)
    model, provider, name = MODELS[server.wire]
    return llm(client=model(name, provider=provider(api_key=KEY, base_url=url or server.url)), **options)


def test_a_reply_streams_and_is_counted(server):
    seen = []
    done = run(ask, Talk(), adapted(server, Say(["Bon", "jour"], cached=2)), observers=[seen.append])
    assert [event.text for event in seen if event.type == "token"] == ["Bon", "jour"]
    assert done.usage.by("model") == {SERVED_MODEL: Usage(7, 3, cached_tokens=2)}


def test_a_tool_loop_carries_its_reasoning_and_an_image(server):
    handlers = adapted(server, Say(calls=[("a", "tide", '{"at": 1}')], thoughts=("H", "m.")), Say("High."))
    asked = Chat("Tide?", system="Be brief.", tools=[ToolSpec("tide")], reasoning="low")
    reply = perform(asked, handlers)
    assert (reply.tool_calls, reply.reasoning.text) == ((ToolCall("a", "tide", {"at": 1}),), "Hm.")
    history = [Message("user", "Tide?"), reply.message, Message("tool", ["high", Image(b"map")], (), "a")]
    assert perform(attrs.evolve(asked, prompt=history), handlers).text == "High."
    wanted = ("Be brief.", "bWFw", '"reasoning_content": "Hm."' if server.wire == "openai" else SIGNATURE)
    assert [text for text in wanted if text not in json.dumps(server.body)] == []


def test_extract_is_held_to_the_schema(server):
    @attrs.frozen
    class Port:
        harbour: str

    assert perform(Extract(Port, "?"), adapted(server, Say('{"harbour": "Oban"}'))) == Port("Oban")
    assert json.dumps(server.body).count("harbour") >= 4


def test_a_choice_of_tool_and_options_are_passed_on(openai_server):
    handlers = adapted(openai_server, Say("ok"), options={"seed": 7})
    perform(Chat("Hi", tools=[ToolSpec("tide"), ToolSpec("wind")], tool_choice="wind"), handlers)
    assert (openai_server.body["tool_choice"]["function"], openai_server.body["seed"]) == ({"name": "wind"}, 7)


@pytest.mark.parametrize("finish", ["length", "content_filter"])
def test_a_reply_that_is_not_whole_says_so(server, finish):
    assert perform(Chat("Hi"), adapted(server, Say("a", finish=finish))).finish_reason == finish


@pytest.mark.parametrize(
    ("status", "kind"), [(429, "rate_limit"), (401, "auth"), (400, "bad_request"), (500, "server")]
)
def test_a_refusal_has_its_kind_after_one_try_and_no_key(server, status, kind, monkeypatch):
    monkeypatch.delenv(KEY_VARIABLE)
    error = failure(Chat("Hi"), adapted(server, Refuse(status, f"No, {KEY}.")))
    assert (error.kind, len(server.received), KEY in error.message) == (kind, 1, False)


def test_a_reply_that_breaks_off_is_worth_another_try(server):
    error = failure(Chat("Hi"), adapted(server, Say("a", then="drop")))
    assert (error.transient, error.partial) == (True, "a")


def test_a_server_that_is_down_is_worth_another_try(server):
    with refusing_url() as url:
        error = failure(Chat("Hi"), adapted(server, url=url))
    assert (error.kind, error.transient) == ("connection", True)


def test_one_connection_serves_every_loop(server):
    handlers = adapted(server, Say("ok"))
    for backend in ("asyncio", "trio", "asyncio"):
        assert anyio.run(aperform, Chat("Hi"), handlers, backend=backend).text == "ok"
    assert server.connections_used == 1


def test_a_model_that_cannot_stream_answers_whole():
    class Whole(Model):
        model_name = system = "whole"

        async def request(self, messages, model_settings, model_request_parameters):
            return ModelResponse([ThinkingPart("Hm."), TextPart("High.")])

    reply = perform(Chat("Tide?"), llm(client=Whole()))
    assert (reply.text, reply.reasoning.text) == ("High.", "Hm.")
