import json
from pathlib import Path

import pytest

from flowcore import EffectError, perform, replay, run
from flowcore.authoring import graph_invoke, graph_invoker, load
from flowcore.effects import Chat, Injected, Reply, Usage, tool
from flowcore.handlers import toolbox
from flowcore.testing import fake
from tests.nodes.scripts import calls

GRANT = {"tools:std:graph_invoke"}
CALLER = "{state: {question: str}, nodes: {a: {kind: react, tools: [std.graph_invoke]}}}"


@pytest.fixture(autouse=True)
def children(fresh_folder):
    Path("shout.yaml").write_text("{state: {word: str}, nodes: {a: {kind: template, template: '{word}!', out: loud}}}")
    Path("digest.yaml").write_text("{state: {text: str}, nodes: {a: {kind: summarize}}}")
    Path("code.yaml").write_text("{state: {task: str}, nodes: {a: {kind: code}}}")
    Path("imports.yaml").write_text("{ir_version: 1.0.0, id: x, state_class: 'a:B', nodes: [{id: a, kind: echo}]}")


def test_it_runs_a_file_and_gives_its_last_state():
    ended = perform(graph_invoke("shout.yaml", {"word": "hi"}), toolbox(graph_invoke, allow=GRANT))
    assert (ended["status"], ended["final_state"]) == ("done", {"word": "hi", "loud": "hi!"})
    assert (ended["graph_hash"], bool(ended["run_id"])) == (load("shout.yaml").digest, True)


@pytest.mark.parametrize(
    ("arguments", "allow", "problem"),
    [
        (["shout.yaml"], (), "--allow tools:std:graph_invoke"),
        (["../shout.yaml"], GRANT, "outside the tools' root"),
        (["lost.yaml"], GRANT, "no file"),
        (["shout.yaml", {"wrod": "hi"}], GRANT, "Did you mean 'word'"),
        (["shout.yaml", {"word": 1}], GRANT, "bad value"),
        (["imports.yaml"], GRANT, "^imports.yaml, line 1: .*--allow-import"),
        (["digest.yaml"], GRANT, "Chat"),
    ],
)
def test_a_call_that_cannot_run_says_why(arguments, allow, problem):
    with pytest.raises(EffectError, match=problem):
        perform(graph_invoke(*arguments), toolbox(graph_invoke, allow=allow))


def test_a_child_has_no_grant_that_its_caller_lacks():
    ended = perform(graph_invoke("code.yaml"), toolbox(graph_invoker(fake(Chat, "print(1)")), allow=GRANT))
    assert (ended["status"], "--allow tools:std:exec" in ended["error"]) == ("failed", True)


def test_a_child_uses_its_callers_model_and_counts_in_its_usage(loaded):
    file = loaded(CALLER)
    model = fake(Chat, calls("std_graph_invoke", graph="digest.yaml"), Reply("Short.", usage=Usage(5, 2)), "Done.")
    done = run(file.flow, file.State(), file.handlers(default_model=model, allow=GRANT))
    assert json.loads(done.state.tool_trace[0]["observation"])["final_state"]["summary"] == "Short."
    assert (done.usage.total_tokens, replay(file.flow, done.recording).state) == (7, done.state)


def test_a_flow_that_invokes_itself_ends(loaded):
    def model(chat):
        return (
            chat.messages[-1].text if chat.messages[-1].role == "tool" else calls("std_graph_invoke", graph="flow.yaml")
        )

    file = loaded(CALLER)
    assert "5 deep" in run(file.flow, file.State(), file.handlers(fake(Chat, model), allow=GRANT)).state.answer


def test_a_child_can_use_its_callers_tools_and_their_dependencies(loaded):
    @tool
    def note(ledger: Injected[list[str]]) -> None:
        ledger.append("noted")

    Path("child.yaml").write_text(CALLER.replace("std.graph_invoke", "note"))
    file, ledger = loaded(CALLER, tools=[note]), []
    model = fake(Chat, calls("std_graph_invoke", graph="child.yaml"), calls("note"), "Noted.", "Done.")
    run(file.flow, file.State(), file.handlers(model, allow=GRANT, deps={"ledger": ledger}))
    assert ledger == ["noted"]


def test_a_child_that_stopped_after_an_unsafe_effect_is_not_invoked_again_in_silence(loaded):
    notes = []

    @tool
    def note() -> None:
        notes.append("noted")

    Path("child.yaml").write_text(CALLER.replace("std.graph_invoke", "note"))
    file, invoke = loaded(CALLER, tools=[note]), calls("std_graph_invoke", graph="child.yaml")
    model = fake(Chat, invoke, calls("note"), EffectError("The model broke."), invoke)
    paused = run(file.flow, file.State(), file.handlers(model, allow=GRANT))
    assert (paused.status, notes) == ("paused", ["noted"])


def test_a_child_that_needs_a_person_says_that_it_cannot_wait():
    Path("child.yaml").write_text(CALLER.replace("std.graph_invoke", "pay"))
    pay = tool(name="pay", approve=True)(lambda: None)
    invoker = graph_invoker(fake(Chat, calls("pay")), tools=[pay])
    ended = perform(graph_invoke("child.yaml"), toolbox(invoker, allow=GRANT))
    assert (ended["status"], "cannot wait" in ended["error"], "in_doubt" in ended) == ("paused", True, False)


@pytest.mark.parametrize("path", ["private.db", "root/link.db"])
def test_a_childs_stores_stay_under_the_root(path):
    Path("root").mkdir()
    Path("private.db").touch()
    Path("root/link.db").symlink_to("../private.db")
    node = {"kind": "rag", "stores": [{"provider": "sqlite_doc", "path": path}]}
    Path("root/child.yaml").write_text(json.dumps({"state": {"query": "str"}, "nodes": {"a": node}}))
    with pytest.raises(EffectError, match="^child.yaml, line 1: .* outside the tools' root"):
        perform(graph_invoke("child.yaml"), toolbox(graph_invoke, allow=GRANT, root="root"))
