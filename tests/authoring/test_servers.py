"""Only the test's own loopback server is ever called. Files that name other hosts get handlers, and no run."""

import pytest

from flowcore import EffectError, run
from flowcore.authoring import YamlError
from flowcore.effects import Chat
from flowcore.testing import fake
from tests.handlers.models.server import KEY, KEY_VARIABLE, Say, refusing_url


def summary(options="", lm=""):
    return f"state: {{text: {{default: Long.}}}}\nnodes:\n  a: {{kind: summarize, {options}}}\nlm: {lm}"


def summarized(file, *args, **options):
    return run(file.flow, file.State(), file.handlers(*args, **options)).state.summary


@pytest.fixture
def providers_keys(monkeypatch):
    for variable in ("OPENAI_API_KEY", "GOOGLE_API_KEY", "ANTHROPIC_API_KEY"):
        monkeypatch.setenv(variable, KEY)


@pytest.mark.parametrize("name", ["Qwen/Qwen3", "google/gemma", "openai/gpt-oss", "local"])
def test_the_files_server_gets_its_models_name_and_no_providers_key(loaded, model, providers_keys, name):
    model.will(Say("Short."))
    file = loaded(summary(lm=f"{{model: {name}, port: {model.server_port}, args: [--tp, 2]}}"))
    assert summarized(file, default_model=fake(Chat)) == "Short."
    [got] = model.received
    assert (got.body["model"], KEY in str(got.headers)) == (name, False)


@pytest.mark.parametrize(("spec", "name"), [("openai/tiny", "tiny"), ("anthropic/x", "anthropic/x"), ("tiny", "tiny")])
def test_a_nodes_own_server_gets_no_providers_key_either(loaded, model, providers_keys, spec, name):
    model.will(Say("Short."))
    assert summarized(loaded(summary(f"model: {spec}, api_base: '{model.url}'"))) == "Short."
    [got] = model.received
    assert (got.body["model"], KEY in str(got.headers)) == (name, False)


def test_each_node_asks_its_own_model_or_else_the_runs(loaded, model):
    model.will(Say("1"), Say("2"))
    nodes = "state: {text: str}\nnodes: {a: {kind: summarize, model: big}, b: {kind: summarize}}\n"
    summarized(loaded(f"{nodes}lm: {{model: small, port: {model.server_port}}}"))
    assert [got.body["model"] for got in model.received] == ["big", "small"]
    with pytest.raises(YamlError, match="line 2: 'big' is not 'provider/model'"):
        loaded(nodes).handlers(default_model=fake(Chat))
    with pytest.raises(YamlError, match="line 2: This node has no model"):
        loaded(nodes.replace("big", "local")).handlers()


def test_a_key_goes_to_a_files_server_only_if_that_key_and_host_are_allowed(loaded, model, monkeypatch):
    model.will(Say("Short."))
    file = loaded(summary(f"model: tiny, api_base: '{model.url}', api_key_env: {KEY_VARIABLE}"))
    grant = f"key:{KEY_VARIABLE}@127.0.0.1"
    for allow in ((), ["net:*", "tools:*"], ["key:OTHER@127.0.0.1"], [f"key:{KEY_VARIABLE}@shop.example"]):
        with pytest.raises(YamlError, match=f"line 3: .* --allow {grant}"):
            file.handlers(allow=allow)
    assert summarized(file, allow=[grant]) == "Short."
    assert KEY in str(model.received[0].headers)

    monkeypatch.delenv(KEY_VARIABLE)
    with pytest.raises(EffectError, match=f"Set the environment variable {KEY_VARIABLE}"):
        summarized(file, allow=[grant])
    assert len(model.received) == 1


@pytest.mark.parametrize(
    "text", [summary(lm="{model: m, host: GPU.example}"), summary("model: m, api_base: 'https://gpu.example/v1'")]
)
def test_a_host_that_is_not_this_machine_needs_the_operators_consent(loaded, text):
    file = loaded(text)
    with pytest.raises(YamlError, match="--allow net:gpu.example"):
        file.handlers()
    assert file.handlers(allow=file.grants).find(Chat)


def test_the_operators_model_overrides_every_one_in_the_file(loaded):
    file = loaded(summary(f"model: big, api_key_env: {KEY_VARIABLE}", lm="{model: m, host: gpu.example}"))
    assert summarized(file, fake(Chat, "Mine.")) == "Mine."


def test_a_server_that_is_not_there_is_named_and_not_started(loaded):
    with refusing_url() as url, pytest.raises(EffectError, match=r"line 3: No model server answers .* starts none"):
        summarized(loaded(summary(f"model: m, api_base: '{url}'")))


def test_a_provider_gets_its_own_key_freely_and_any_other_only_if_that_is_allowed(loaded):
    assert loaded(summary("model: anthropic/x, api_key_env: ANTHROPIC_API_KEY")).grants == ()
    file = loaded(summary("model: anthropic/x, api_key_env: OPENAI_API_KEY"))
    with pytest.raises(YamlError, match="line 3: .* --allow key:OPENAI_API_KEY@api.anthropic.com"):
        file.handlers()
    assert file.handlers(allow=file.grants).find(Chat)


@pytest.mark.parametrize("end", ["?", "#"])
def test_a_servers_address_cannot_cut_off_the_path_that_is_added_to_it(loaded, end):
    with pytest.raises(YamlError, match="line 3: The server's address"):
        loaded(summary(f"model: m, api_base: 'https://gpu.example/v1{end}'"))


def test_a_misspelt_provider_is_a_warning_before_any_run(loaded):
    [warning] = loaded(summary("model: opnai/gpt")).warnings()
    assert warning.startswith("flow.yaml, line 3: There is no model provider 'opnai'. Did you mean 'openai'?")
