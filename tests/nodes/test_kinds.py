from typing import Any

import attrs
import pytest

from flowcore import EffectError, FlowError, MissingHandler, PatchError, nodes, perform, run, steps
from flowcore.effects import CallTool, Chat, Extract, Hit, Reply, Search, ToolCall, tool
from flowcore.handlers import Index, sources, toolbox
from flowcore.testing import check_flow, fake, states
from tests.handlers.models.server import KEY, KEY_VARIABLE, Say, serving
from tests.nodes.scripts import calls, extracts, requests, state


@attrs.frozen
class Wide:
    question: str = "What is 6 times 7?"
    text: str = "Ada, 36, was charged twice."
    content: str = "Fresh bread by five."
    goal: str = "Bake bread."
    task: str = "Print 42."
    query: str = "When does the office open?"
    answer: str = ""
    rationale: str = ""
    summary: str = ""
    verdict: str = ""
    confidence: float = 0.0
    score: float = 0.0
    name: str = ""
    age: int = 0
    tasks: tuple[str, ...] = ()
    tool_trace: tuple[dict[str, Any], ...] = ()
    code: str = ""
    run_result: dict[str, Any] = attrs.field(factory=dict)
    citations: tuple[str, ...] = ()
    note: str = ""


RAN = {"stdout": "42\n", "stderr": "", "exit_code": 0, "timed_out": False, "truncated": False}
FOUND = (Hit("hours", "It opens at 7:45."), Hit("parking", "Bicycles go in the basement."))

# For each kind: its node, what makes its handlers, and all that it then writes.
ROWS = {
    "reason": (
        nodes.reason(),
        lambda: extracts({"rationale": "Six sevens.", "answer": "42"}),
        {"answer": "42", "rationale": "Six sevens."},
    ),
    "summarize": (nodes.summarize(), lambda: fake(Chat, " A double charge.\n"), {"summary": "A double charge."}),
    "classify": (
        nodes.classify(["billing", "bug"]),
        lambda: extracts({"verdict": "billing", "confidence": 0.9}),
        {"verdict": "billing", "confidence": 0.9},
    ),
    "extract": (
        nodes.extract({"name": str, "age": "int"}),
        lambda: extracts({"name": "Ada", "age": 36}),
        {"name": "Ada", "age": 36},
    ),
    "judge": (
        nodes.judge("It is short."),
        lambda: extracts({"verdict": "pass", "score": 1, "rationale": "Four words."}),
        {"verdict": "pass", "score": 1.0, "rationale": "Four words."},
    ),
    "plan": (nodes.plan(), lambda: extracts({"tasks": ["Mix.", " ", "Bake. "]}), {"tasks": ["Mix.", "Bake."]}),
    "react": (
        nodes.react(["std.calculator"]),
        lambda: fake(Chat, calls("std_calculator", expression="6 * 7"), "42") | toolbox(),
        {
            "answer": "42",
            "tool_trace": [
                {"tool": "std_calculator", "args": {"expression": "6 * 7"}, "observation": '{"result": 42}'}
            ],
        },
    ),
    "code": (
        nodes.code(),
        lambda: fake(Chat, "```python\nprint(42)\n```") | toolbox(allow={"tools:std:exec"}),
        {"code": "print(42)", "run_result": RAN, "verdict": "pass"},
    ),
    "rag": (
        nodes.rag(["docs"]),
        lambda: fake(Search, FOUND) | fake(Chat, "At 7:45."),
        {"answer": "At 7:45.", "citations": ["hours", "parking"]},
    ),
    "template": (nodes.template("{goal!r:>15} {tasks}", "note"), lambda: fake(Chat), {"note": "  'Bake bread.' ()"}),
}


@pytest.mark.parametrize("kind", ROWS)
def test_a_kind_writes_its_fields_and_no_others_with_its_golden_prompt(kind, recorded):
    made, handlers, written = ROWS[kind]
    for done in (run(made, Wide(), handlers()), recorded.run(made, Wide(), handlers())):
        [visit] = done.recording.visits
        assert (visit.node, {write.field: write.value for write in visit.writes}) == (kind, written)


@pytest.mark.parametrize("kind", ROWS)
def test_a_kind_keeps_the_laws_of_every_flow(kind):
    drawn = states(Wide, **dict.fromkeys(["question", "text", "content", "goal", "task", "query"], ...))
    check_flow(ROWS[kind][0], drawn, bad_calls=True, examples=12)


def test_fields_can_be_renamed_and_an_output_left_out():
    sort = nodes.classify(["spam", "mail"], input="body", verdict="folder", confidence=None)
    done = run(sort, state(body="Win!", folder=""), extracts({"verdict": "spam", "confidence": 1}))
    assert (done.state.folder, requests(done, "Extract")[0]["prompt"]) == ("spam", "Win!")


def test_an_absent_field_is_named_before_the_model_is_asked():
    with pytest.raises(FlowError, match="summarize reads 'text', which State does not have. Did you mean 'txt'"):
        run(nodes.summarize(), state(txt="", summary=""), fake(Chat))
    with pytest.raises(PatchError, match="reason writes 'rationale'"):
        run(nodes.reason(), state(question="", answer=""), fake(Extract))


def test_a_kind_needs_only_the_handlers_that_it_uses():
    assert run(nodes.template("{goal}", "note"), Wide()).state.note == "Bake bread."
    with pytest.raises(MissingHandler, match="CallTool"):
        run(nodes.code(), Wide(), fake(Chat))


def test_instructions_replace_the_wording_but_never_the_labels_or_the_rubric():
    flow = nodes.classify(["spam", "mail"], instructions="Be harsh.") >> nodes.judge(
        "No typos.", instructions="Be kind."
    )
    replies = extracts({"verdict": "mail", "confidence": 1}, {"verdict": "fail", "score": 0, "rationale": ""})
    systems = [request["system"] for request in requests(run(flow, Wide(), replies), "Extract")]
    assert systems == ["Be harsh.\n\nLabels: spam, mail", "Be kind.\n\nRubric: No typos."]


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv(KEY_VARIABLE, KEY)
    with serving("openai") as started:
        yield started


@pytest.mark.parametrize(("said", "confidence"), [("1.7", 1.0), ("-3", 0.0), ('"0.125"', 0.125), ("9" * 400, 1.0)])
def test_a_sloppy_verdict_and_score_are_mended_with_no_second_call(server, said, confidence):
    model = server.will(Say(f'{{"verdict": " sPam.. ", "confidence": {said}}}'))
    done = run(nodes.classify(["Spam", "mail"]), Wide(), model)
    assert (done.state.verdict, done.state.confidence) == ("Spam", confidence)


@pytest.mark.parametrize(
    ("reply", "problem"),
    [
        ('{"verdict": "spammy", "confidence": 1}', "'spam' or 'mail'"),
        ('{"verdict": "spam", "confidence": "high"}', "confidence"),
        ('{"verdict": "spam", "confidence": "nan"}', "confidence"),
        ('{"verdict": "spam", "confidence": true}', "confidence"),
        ("It is spam.", "no JSON"),
    ],
)
def test_a_reply_that_cannot_be_mended_fails_the_run(server, reply, problem):
    model = server.will(*[Say(reply)] * 3)
    with pytest.raises(EffectError, match=problem):
        run(nodes.classify(["spam", "mail"]), Wide(), model)


def test_extract_gives_each_type_even_under_a_name_that_classes_use():
    fields = {"schema": "str", "self": "int", "mro": "float", "copy": "bool", "tags": "list"}
    found = {"schema": "a", "self": 1, "mro": 0.5, "copy": True, "tags": ["x"]}
    assert perform(steps.extract("text", fields), extracts(found)) == found
    with pytest.raises(EffectError, match="tags"):
        perform(steps.extract("text", fields), extracts(found | {"tags": [1]}))


@pytest.mark.parametrize(
    ("reply", "kind"),
    [
        (Reply("prin", finish_reason="length"), "truncated"),
        (Reply(finish_reason="content_filter"), "refused"),
        (" ", "invalid_reply"),
    ],
)
@pytest.mark.parametrize(
    "made", [nodes.summarize(), nodes.code(), nodes.rag(), nodes.react("std.calculator")], ids=repr
)
def test_half_a_reply_or_none_does_not_pass_for_a_whole_one(made, reply, kind):
    failed = run(made, Wide(), fake(Chat, reply) | fake(Search, FOUND) | fake(CallTool), raises=False)
    assert failed.error.kind == kind


def test_react_answers_from_what_it_has_at_max_iters():
    model = fake(Chat, lambda chat: calls("std_calculator", expression="1/0") if chat.tools else "I cannot tell.")
    done = run(nodes.react(["std.calculator"], max_iters=2), Wide(), model | toolbox())
    assert done.state.answer == "I cannot tell."
    question, recap = requests(done, "Chat")[-1]["prompt"]
    assert (question["content"], recap["role"], recap["content"].count("division by zero")) == (
        Wide().question,
        "user",
        2,
    )
    assert ["division by zero" in use["observation"] for use in done.state.tool_trace] == [True, True]


def test_react_offers_and_runs_only_the_listed_tools(tmp_path):
    broken = Reply(tool_calls=(ToolCall("1", "std_calculator", "{oops"),))
    model = fake(Chat, calls("std_file_write", path="x", content=""), broken, "No.")
    done = run(nodes.react(["std.calculator"]), Wide(), model | toolbox(allow={"*"}, root=tmp_path))
    assert [spec["name"] for spec in requests(done, "Chat")[0]["tools"]] == ["std_calculator"]
    assert requests(done, "CallTool") == []
    unknown, invalid = done.state.tool_trace
    assert "no tool 'std_file_write'" in unknown["observation"]
    assert (invalid["args"], "not valid JSON" in invalid["observation"]) == ({"text": "{oops"}, True)


@pytest.mark.parametrize(
    "reply",
    [
        "if 1:\n    print(42)\n",
        "```\nif 1:\n    print(42)\n```",
        "Run this:\r\n```Python\r\nif 1:\r\n    print(42)\r\n```\r\nIt prints:\r\n```\r\n42\r\n```",
        "```sh\npython x.py\n```\n1. Save it:\n   ~~~py\n   if 1:\n       print(42)\n   ~~~",
        "```python\nif 1:\n    print(42)",
        "```python\nif 1:\n    print(42)```",
    ],
)
def test_code_runs_the_script_without_its_fence(reply):
    assert run(nodes.code(), Wide(), fake(Chat, reply) | fake(CallTool, RAN)).state.code == "if 1:\n    print(42)"


@pytest.mark.parametrize(("script", "seconds"), [("raise SystemExit(3)", 30), ("while True: pass", 0.2)])
def test_code_fails_on_an_exit_code_or_a_timeout(script, seconds):
    done = run(nodes.code(timeout_s=seconds), Wide(), fake(Chat, script) | toolbox(allow={"tools:std:exec"}))
    assert (done.state.verdict, done.state.run_result["timed_out"]) == ("fail", seconds < 1)


def test_a_long_timeout_reaches_the_tool_uncut():
    done = run(nodes.code(timeout_s=600), Wide(), fake(Chat, "pass") | fake(CallTool, RAN))
    assert requests(done, "CallTool")[0]["arguments"]["timeout_s"] == 600


@pytest.mark.parametrize(
    ("reply", "problem"), [("```python\n\n```", "script is empty"), ("pass", "--allow tools:std:exec")]
)
def test_an_empty_script_or_a_missing_grant_fails_the_run(reply, problem):
    with pytest.raises(EffectError, match=problem):
        run(nodes.code(), Wide(), fake(Chat, reply) | toolbox())


def test_rag_fuses_by_rank_with_ties_by_id_and_shows_1500_characters_of_each():
    found = {"one": ["z", "both", "c"], "two": ["a", "both", "d"]}
    search = fake(Search, lambda request: tuple(Hit(id, "x" * 2000) for id in found[request.source]))
    done = run(nodes.rag(["one", "two"], k=3), Wide(), search | fake(Chat, "Yes."))
    assert done.state.citations == ("both", "a", "z")
    assert [request["k"] for request in requests(done, "Search")] == [3, 3]
    assert requests(done, "Chat")[0]["prompt"].startswith(f"[both] {'x' * 1500}\n\n[a] ")


def test_no_hits_means_no_model_call():
    done = run(nodes.rag(), Wide(answer="old", citations=("old",)), fake(Search, ()) | fake(Chat))
    assert (done.state.answer, done.state.citations) == ("", ())


class Down:
    def search(self, query, k, *, where=None):
        raise ConnectionError("it is down")


@pytest.mark.parametrize("stores", [(), ("docs", "wiki")])
def test_a_source_that_is_down_never_looks_like_no_results(tmp_path, stores):
    index = Index.open(tmp_path)
    index.add(FOUND)
    handlers = sources(docs=index, wiki=Down()) | fake(Chat, "At 7:45.")
    answer = run(nodes.rag(stores), Wide(query="opens"), handlers).state.answer
    assert answer == "At 7:45.\n\n(These sources could not be searched: wiki.)"
    with pytest.raises(EffectError, match="'wiki' failed"):
        run(nodes.rag(stores), Wide(query="unicorns"), handlers)
    with pytest.raises(EffectError, match="Did you mean 'wiki'"):
        run(nodes.rag(["docs", "wikki"]), Wide(query="opens"), handlers)


def test_a_template_formats_lists_and_leaves_braces_in_values_alone():
    filled = nodes.template("{{{tags}}} {n:0{width}d} {text!r}", out="text")
    assert run(filled, state(tags=["a"], n=7, width=3, text="{n}")).state.text == "{['a']} 007 '{n}'"


@pytest.mark.parametrize("text", ["{text:d}", "{text:>99999999999}", "{text:>{width}}", "{text}" * 11])
def test_a_template_that_cannot_be_written_or_is_huge_is_an_error(text):
    with pytest.raises(EffectError, match="The template"):
        run(nodes.template(text, "text"), state(text="x" * 10**6, width=10**12))


@tool(name="std_calculator")
def namesake() -> None: ...


@pytest.mark.parametrize(
    ("make", "problem"),
    [
        (lambda: nodes.classify(["spam"]), "2 or more"),
        (lambda: nodes.classify("spam, mail"), "a list"),
        (lambda: nodes.classify(["spam", "SPAM."]), "read the same"),
        (lambda: nodes.extract({}), "one or more fields"),
        (lambda: nodes.extract({"first name": str}), "cannot name a field"),
        (lambda: nodes.extract({"from": str}), "keyword"),
        (lambda: nodes.extract({"age": "integer"}), "Did you mean 'int'"),
        (lambda: nodes.judge(" "), "rubric"),
        (lambda: nodes.react([]), "at least one tool"),
        (lambda: nodes.react(["std.calculater"]), "Did you mean 'std.calculator@1'"),
        (lambda: nodes.react([len]), "Put @tool on it"),
        (lambda: nodes.react(["std.calculator", namesake]), "Rename one"),
        (lambda: nodes.react(["std.calculator"], max_iters=65), "from 1 to 64"),
        (lambda: nodes.code(timeout_s=0), "over 0"),
        (lambda: nodes.code(timeout_s=601), "up to 600"),
        (lambda: nodes.rag(k=51), "from 1 to 50"),
        (lambda: nodes.rag([Down()]), "names of stores"),
        (lambda: nodes.reason(input="a.b"), "name of a state field"),
        (lambda: nodes.reason(answer="rationale"), "to one field"),
        *[
            (lambda t=t: nodes.template(t, "out"), "bare field name")
            for t in ("{}", "{0}", "{a.b}", "{a[0]}", "{a:{b.c}}")
        ],
        (lambda: nodes.template("{a", "out"), "write it twice"),
        (lambda: nodes.template("{a!x}", "out"), "Use !r"),
        (lambda: nodes.template("{a:{b:{c}}}", "out"), "nested too deep"),
    ],
)
def test_a_bad_option_is_refused_when_the_node_is_made(make, problem):
    with pytest.raises(FlowError, match=problem):
        make()
