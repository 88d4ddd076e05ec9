import subprocess
import sys

import attrs
import pytest

from flowcore import FlowError, perform
from flowcore.effects import Chat
from flowcore.handlers import llm
from flowcore.handlers.models.endpoint import PROVIDERS
from tests.handlers.models.flows import failure
from tests.handlers.models.server import KEY, KEY_VARIABLE, Refuse, Say, refusing_url

URL = "http://127.0.0.1/v1"


@pytest.mark.parametrize(
    ("spec", "options", "advice"),
    [
        ("opnai/gpt-4o", {}, "no model provider 'opnai'. Did you mean 'openai'"),
        ("gpt-4o", {}, "'provider/model'.* Choose from: 'openai', 'anthropic'"),
        ("openai/", {}, "Write 'openai/<model>'"),
        (None, {}, "'provider/model'"),
        ("local", {"base_url": URL}, "name the model that it serves"),
        ("openai/m", {"base_url": "localhost:8080"}, "must be an http"),
        ("openai/m", {"base_url": "http://127.0.0.1:port"}, "must be an http"),
        ("openai/m", {"base_url": f"http://me:{KEY}@127.0.0.1/v1"}, "no password"),
        ("openai/m", {"base_url": URL, "api_key_env": KEY}, "not the key"),
        ("openai/m", {"base_url": URL, "api_key_env": "gsk_dummy0123456789abcdefghij"}, "not the key"),
        ("openai/m", {"base_url": URL, "client": object()}, "not both"),
    ],
)
def test_a_mistake_is_refused_at_once_with_its_fix(spec, options, advice):
    with pytest.raises(FlowError, match=advice) as caught:
        llm(spec, **options)
    assert "dummy" not in str(caught.value)


def test_an_unset_key_is_named_at_the_first_call_and_can_then_be_set(server, monkeypatch):
    provider = attrs.evolve(PROVIDERS[server.provider], url=server.url)
    monkeypatch.setitem(PROVIDERS, server.provider, provider)
    server.will(Say("ok"))
    handlers = llm(f"{server.provider}/tiny", api="chat" if server.wire == "openai" else None)
    error = failure(Chat("Hi"), handlers)
    assert (error.kind, error.transient, server.received) == ("auth", False, [])
    assert f"Set the environment variable {provider.key_variables[0]}" in error.message

    monkeypatch.setenv(provider.key_variables[-1], f" {KEY}\r\n")
    assert perform(Chat("Hi"), handlers).text == "ok"
    assert any(value.endswith(KEY) for value in server.received[0].headers.values())


@pytest.mark.parametrize("key", ["", f"{KEY}\nmore", f"“{KEY}”"])
def test_a_named_key_that_is_unset_or_mangled_is_not_sent(openai_server, monkeypatch, key):
    monkeypatch.setenv(KEY_VARIABLE, key)
    error = failure(Chat("Hi"), openai_server.will(Say("ok")))
    assert (error.kind, KEY_VARIABLE in error.message, KEY in error.message) == ("auth", True, False)
    assert not openai_server.received


@pytest.mark.parametrize(("spec", "model"), [("meta/llama", "meta/llama"), ("ollama/qwen3:4b", "qwen3:4b")])
def test_another_server_is_never_sent_the_openai_key(openai_server, monkeypatch, spec, model):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    openai_server.will(Say("ok"))
    assert perform(Chat("Hi"), llm(spec, base_url=openai_server.url)).text == "ok"
    assert openai_server.body["model"] == model
    assert KEY not in str(openai_server.received)


def test_ollama_is_found_by_its_own_variable_and_its_errors_name_its_commands(openai_server, monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", f"127.0.0.1:{openai_server.server_port}")
    openai_server.will(Refuse(404))
    assert "ollama pull qwen3" in failure(Chat("Hi"), llm("ollama/qwen3")).message
    assert openai_server.received[0].path == "/v1/chat/completions"
    with refusing_url() as url:
        assert "ollama serve" in failure(Chat("Hi"), llm("ollama/qwen3", base_url=url)).message


def test_naming_models_imports_no_sdk():
    program = """
import sys
from flowcore.handlers import embeddings, llm
[llm(spec) for spec in ("openai/m", "anthropic/m", "google/m", "local")], embeddings()
print(*sys.modules)
"""
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert not {"openai", "anthropic", "google.genai", "mistralrs", "httpx2", "numpy"} & set(loaded)


@pytest.mark.parametrize(
    ("spec", "options", "advice"),
    [
        ("openai/m", {"api": "completions"}, '"responses" or "chat"'),
        ("anthropic/m", {"api": "chat"}, "speaks neither"),
        ("openai/m", {"options": ["top_p"]}, "by name"),
        ("openai/m", {"options": {"extra_headers": "x-team: a"}}, "by name"),
        (None, {}, "provider/model"),
    ],
)
def test_a_wrong_format_or_options_are_refused_at_once(spec, options, advice):
    with pytest.raises(FlowError, match=advice):
        llm(spec, **options)
