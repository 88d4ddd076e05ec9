import json
import shlex
from pathlib import Path

from flowcore.authoring import json_schema
from tests.handlers.models.server import Say

CODE = "state: {task: str}\nnodes:\n  write: {kind: code}\n"


def test_a_file_runs_with_typed_values_and_replays(flowcore):
    Path("ask.YML").write_text(
        "{state: {n: int, on: bool}, nodes: {a: {kind: template, template: '{n:03} {on}', out: x}}}"
    )
    assert flowcore("run", "ask.YML", "--set", "n=7", "--set", "on=no", "--json").json["state"]["x"] == "007 False"
    assert flowcore("replay", "--flow", "ask.YML").code == 0
    flowcore("replay").refused("--flow ask.YML")


def test_a_mistake_is_one_message_and_nothing_runs(flowcore):
    Path("flow.yaml").write_text(CODE + "  next: {kind: sumarize}\n")
    for command in ("run", "check"):
        flowcore(command, "flow.yaml").refused("flow.yaml, line 4", "Did you mean 'summarize'?")
    assert not Path(".flowcore").exists()


def test_check_says_what_a_run_will_need_and_what_is_amiss(flowcore):
    lost = "  lost: {kind: rag, input: task, stores: [{provider: index, path: nowhere}]}\n"
    Path("flow.yaml").write_text(f"{CODE}{lost}routes: {{write: done}}\nlm: {{model: m, host: gpu.example}}")
    checked = flowcore("check", "flow.yaml")
    assert checked.code == 0
    assert "flow.yaml is valid. A run may need: --allow tools:std:exec --allow net:gpu.example\n" in checked.out
    assert "line 4: Nothing leads to 'lost'" in checked.err
    assert "line 4: There is no index" in checked.err
    assert flowcore("check", "flow.yaml", "--json").json["grants"] == ["tools:std:exec", "net:gpu.example"]


def test_a_denied_run_resumes_with_the_grant_and_pays_for_no_second_reply(flowcore, model):
    model.will(Say("print(6 * 7)"))
    Path("flow.yaml").write_text(f"{CODE}lm: {{model: tiny, port: {model.server_port}}}")
    denied = flowcore("run", "flow.yaml", "--allow", "tools:std:file_write")
    assert (denied.code, "--allow tools:std:exec" in denied.err) == (1, True)
    command = shlex.split(denied.err.rpartition("Go on with: flowcore")[2])
    assert command[-2:] == ["--allow", "tools:std:file_write"]
    assert flowcore(*command, "--allow", "tools:std:*", "--json").json["state"]["run_result"]["stdout"] == "42\n"
    assert len(model.received) == 1


def test_the_model_option_overrides_the_files_and_needs_no_consent_for_its_host(flowcore, model):
    model.will(Say("Short."))
    Path("flow.yaml").write_text(
        "{state: {text: str}, nodes: {a: {kind: summarize}}, lm: {model: m, host: gpu.example}}"
    )
    flowcore("run", "flow.yaml").refused("--allow net:gpu.example")
    assert flowcore("run", "flow.yaml", *model.options, "--json").json["state"]["summary"] == "Short."


def test_a_run_says_when_it_falls_back_on_the_local_model(flowcore):
    text = "{state: {text: str}, nodes: {a: {kind: echo}, b: {kind: summarize}}, routes: {a: done}}"
    Path("flow.yaml").write_text(text)
    assert "using local" in flowcore("run", "flow.yaml").err
    Path("flow.yaml").write_text(text.replace("summarize", "echo"))
    assert "local" not in flowcore("run", "flow.yaml").err


def test_a_state_class_needs_allow_import_in_every_command(flowcore):
    Path("states.py").write_text("import pydantic\nclass Word(pydantic.BaseModel):\n    word: str\n")
    Path("flow.yaml").write_text("{ir_version: 1.0.0, id: x, state_class: 'states:Word', nodes: [{id: a, kind: echo}]}")
    for command in (
        ["run", "flow.yaml", "--set", "word=hi"],
        ["check", "flow.yaml"],
        ["replay", "--flow", "flow.yaml"],
    ):
        flowcore(*command).refused("--allow-import")
        assert flowcore(*command, "--allow-import").code == 0


def test_allow_gives_a_python_flow_the_standard_tools(flowcore):
    Path("saving.py").write_text(
        "import attrs, flowcore\nfrom flowcore.effects import std\n"
        "@attrs.frozen\nclass S: pass\n"
        "@flowcore.node\ndef flow(s: S):\n    yield from std.file_write('out.txt', 'hi')\n    return flowcore.Patch()\n"
    )
    assert flowcore("run", "saving.py", "--allow", "tools:std:file_write").code == 0
    assert Path("out.txt").read_text() == "hi"


def test_the_schema_is_printed_for_an_editor(flowcore):
    assert json.loads(flowcore("schema").out) == json_schema()
