import sys
from pathlib import Path

import pytest

from flowcore import EffectError, MissingHandler, Patch, fork, node, replay, resume, run
from flowcore.authoring import YamlError, load
from flowcore.effects import Chat, Hit, tool
from flowcore.handlers import Index
from flowcore.nodes import registry
from flowcore.testing import fake
from tests.handlers.stores import filled
from tests.nodes.scripts import calls, extracts, requests

TWO_SUMMARIES = """
    state: {text: str}
    nodes:
      long: {kind: summarize}
      short: {kind: summarize, input: summary, instructions: Shorter.}
"""


def test_a_field_starts_at_its_default_or_its_zero_and_outputs_are_added(loaded):
    file = loaded("""
        state:
          goal:
          n: int
          share: {type: float, default: 1}
          flag: {type: bool, default: yes}
          code: {default: 007}
          tags: {type: list, default: [no, 2]}
          self: dict
        nodes: {a: {kind: plan}}
    """)
    assert vars(file.State()) == {
        "goal": "",
        "n": 0,
        "share": 1.0,
        "flag": True,
        "code": "007",
        "tags": ["no", 2],
        "self": {},
        "tasks": [],
    }
    assert run(file.flow, file.State(), extracts({"tasks": ["Mix."]})).state.tasks == ["Mix."]


@pytest.mark.parametrize(
    ("declared", "score"), [("", "1.0"), ("score: str", "1.0"), ("score: float", 1.0), ("score: int", "1.0")]
)
def test_a_score_is_text_unless_it_is_declared_a_float(loaded, declared, score):
    file = loaded(f"{{nodes: {{a: {{kind: judge, rubric: Short.}}}}, state: {{content: str, {declared}}}}}")
    graded = extracts({"verdict": "PASS", "score": 3, "rationale": ""})
    assert run(file.flow, file.State(), graded).state.score == score


def test_a_yaml_flow_retries_resumes_replays_and_forks_from_a_fresh_load(loaded):
    file = loaded(TWO_SUMMARIES)
    flaky = fake(Chat, EffectError("busy", transient=True), "Long.", EffectError("down"))
    failed = run(file.flow, file.State(text="Longest."), flaky, journal="runs.db", raises=False)
    done = resume(load("flow.yaml").flow, "runs.db", failed.id, fake(Chat, "Short."))
    assert replay(load("flow.yaml").flow, done.recording).state == file.State(text="Longest.", summary="Short.")
    forked = fork(loaded(TWO_SUMMARIES.replace("Shorter", "One letter")).flow, done.recording, fake(Chat, "S"))
    assert forked.state.summary == "S"


def test_with_no_model_anywhere_the_run_is_refused_before_any_effect(loaded):
    file = loaded(TWO_SUMMARIES)
    with pytest.raises(MissingHandler, match="node 'long' makes Chat requests"):
        run(file.flow, file.State(), file.handlers())


SHOUT = """
    ir_version: "1.0.0"
    id: "graph:shout"
    state_class: shouting:Shout
    tools: []
    nodes:
      - {id: add-bang, kind: template, spec: null, config: {template: "{word}! {tags}", out: loud}}
"""


def test_a_state_class_is_imported_only_if_the_operator_allows_it(loaded, request):
    request.addfinalizer(lambda: sys.modules.pop("shouting", None))
    Path("shouting.py").write_text(
        "from pydantic import BaseModel, Field\n"
        "class Shout(BaseModel):\n    word: str\n    tags: list[str] = Field(default_factory=lambda: ['a'])\n"
    )
    with pytest.raises(YamlError, match=r"line 3: .*--allow-import"):
        loaded(SHOUT)
    assert "shouting" not in sys.modules
    file = loaded(SHOUT, allow_import=True)
    assert run(file.flow, file.State(word="hi")).state.loud == "hi! ['a']"
    with pytest.raises(TypeError, match="word"):
        file.State()
    for name, problem in (("Shut", "cannot be imported"), ("Field", "not a pydantic model")):
        with pytest.raises(YamlError, match=problem):
            loaded(SHOUT.replace("shouting:Shout", f"shouting:{name}"), allow_import=True)


def test_a_kind_from_another_package_takes_its_factorys_options(loaded, monkeypatch):
    def repeat(field: str, times: int = 2):
        return node(lambda state: Patch(**{field: getattr(state, field) * times}))

    monkeypatch.setattr(registry.kinds, "_registered", {})
    registry.kinds.register("repeat")(repeat)
    file = loaded("{state: {on: str}, nodes: {a: {kind: repeat, field: on, times: 3}}}")
    assert (run(file.flow, file.State(on="ab"), file.handlers()).state.on, file.lacks_model) == ("ababab", False)
    with pytest.raises(YamlError, match="Did you mean 'times'"):
        loaded("{nodes: {a: {kind: repeat, field: x, time: 3}}}")


@pytest.mark.parametrize("registered", [True, False])
def test_a_tool_of_your_own_runs_only_with_its_grant(loaded, monkeypatch, registered):
    @tool(name="shop.stock", capability="shop:read")
    def stock() -> int:
        return 12

    monkeypatch.setattr(registry.tools, "_registered", {"shop.stock": stock} if registered else {})
    text = "{state: {question: str}, nodes: {a: {kind: react, tools: [shop.stock]}}}"
    file = loaded(text, tools=[] if registered else [stock])

    def observed(**options):
        handlers = file.handlers(fake(Chat, calls("shop_stock"), "Done."), **options)
        return run(file.flow, file.State(), handlers).state.tool_trace[0]["observation"]

    assert (file.grants, observed(allow="shop:*")) == (("shop:read",), "12")
    assert "--allow shop:read" in observed()


def rag(*stores, more=""):
    return f"state: {{asked: str}}\nnodes:\n  a: {{kind: rag, query: asked, {more} stores: [{', '.join(stores)}]}}"


def test_rag_fuses_sqlite_doc_lancedb_and_an_index(loaded):
    filled.sqlite_doc("docs.db", [*(Hit(f"a{n:03}", "filler") for n in range(300)), Hit("late", "bolts of steel")])
    filled.lance("lance", [Hit("vector", "bolts in boxes"), Hit("shared", "bolts bolts bolts")])
    Index.open("index").add([Hit("shared", "bolts bolts bolts")])
    file = loaded(
        rag(
            "{provider: sqlite_doc, path: docs.db}",
            "{provider: lancedb, path: lance}",
            "{provider: index, path: index}",
        )
    )
    done = run(file.flow, file.State(asked="bolts"), file.handlers(fake(Chat, "Steel.")))
    assert (done.state.answer, done.state.citations) == ("Steel.", ["shared", "late", "vector"])
    assert "[vector] bolts in boxes" in requests(done, "Chat")[0]["prompt"]

    file = loaded(rag("{provider: sqlite_doc, path: docs.db}", more="scan_limit: 256,"))
    assert run(file.flow, file.State(asked="bolts"), file.handlers(fake(Chat))).state.citations == []


@pytest.mark.parametrize("provider", ["sqlite_doc", "lancedb", "index"])
def test_a_missing_store_is_reported_before_the_first_effect_and_not_created(loaded, provider):
    file = loaded(rag(f"{{provider: {provider}, path: lost}}"))
    with pytest.raises(YamlError, match=r"flow.yaml, line 3: There is no .*lost"):
        file.handlers(fake(Chat))
    assert not Path("lost").exists()


def test_a_state_class_may_default_to_none_and_any_other_misfit_has_a_line(loaded):
    model = "class {}(pydantic.BaseModel):\n    word: str = {}\n"
    Path("loose_states.py").write_text("import pydantic\n" + model.format("Unset", None) + model.format("Wrong", 5))
    text = "ir_version: 1.0.0\nid: x\nstate_class: loose_states:%s\nnodes: [{id: a, kind: echo}]"
    file = loaded(text % "Unset", allow_import=True)
    assert run(file.flow, file.State()).state.word is None
    with pytest.raises(YamlError, match="line 3: The default of the field 'word'"):
        loaded(text % "Wrong", allow_import=True)
