"""Each example runs through the command, against a scripted server in OpenAI's format, and replays."""

import json
from pathlib import Path

import jsonschema
import pytest
import yaml

from flowcore.authoring import json_schema, load
from flowcore.testing import check_flow
from tests.cli.conftest import flowcore, fresh_folder, model, notes  # noqa: F401
from tests.handlers.models.server import Say

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def example(flowcore, model):  # noqa: F811
    def run(name, setting, *replies, options=()):
        model.will(*(r if isinstance(r, Say) else Say(r if isinstance(r, str) else json.dumps(r)) for r in replies))
        done = flowcore("run", EXAMPLES / name, "--set", setting, *options, *model.options, "--json")
        assert (done.code, len(model.received)) == (0, len(replies)), done
        assert flowcore("replay", "--flow", EXAMPLES / name).code == 0
        return done.json["state"]

    return run


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.yaml")), ids=lambda path: path.stem)
def test_an_example_fits_the_schema_and_keeps_the_laws_of_every_flow(path):
    jsonschema.validate(yaml.safe_load(path.read_text()), json_schema())
    file = load(path)
    assert not file.unreached
    check_flow(file.flow, file.State(), examples=10)


@pytest.mark.parametrize(
    ("verdict", "replies", "note"),
    [
        ("billing", [{"order": 7}], "For billing: order 7. Help!"),
        ("bug", ["It broke."], "For engineering: It broke."),
        ("spam", [], ""),
    ],
)
def test_triage_handles_each_sort_in_its_own_way(example, verdict, replies, note):
    assert example("triage.yaml", "text=Help!", {"verdict": verdict, "confidence": 1}, *replies)["note"] == note


@pytest.mark.parametrize("verdicts", [["fail", "pass"], ["fail"] * 3])
def test_refine_drafts_again_with_the_feedback_until_it_passes_or_gives_up(example, verdicts):
    draft, grade = {"rationale": "", "answer": "Bread."}, {"rationale": "Dull.", "score": 0}
    state = example(
        "refine.yaml", "brief=Sell", *(r for verdict in verdicts for r in (draft, grade | {"verdict": verdict}))
    )
    assert (state["verdict"], "That draft failed: Dull." in state["question"]) == (verdicts[-1], True)


def test_plan_then_work_follows_its_plan_with_the_calculator(example):
    call = Say(calls=[("1", "std_calculator", '{"expression": "12 * 35"}')])
    state = example("plan_then_work.yaml", "goal=Bolts", {"tasks": ["Multiply."]}, call, "420 cents.")
    assert (state["question"], state["answer"]) == ("Bolts\nFollow this plan: ['Multiply.']", "420 cents.")
    assert state["tool_trace"][0]["observation"] == '{"result": 420}'


def test_the_coding_loop_shows_the_model_its_error(example):
    state = example("coding_loop.yaml", "goal=Sum", "print(oops)", "print(5050)", options=["--allow", "tools:std:exec"])
    assert ("NameError" in state["task"], state["run_result"]["stdout"]) == (True, "5050\n")


def test_question_answering_cites_the_index(example, flowcore, notes):  # noqa: F811
    flowcore("index", notes, "--index", "docs-index")
    state = example("question_answering.yaml", "query=soup", "On Fridays.")
    assert (state["answer"], [id.startswith("lunch.txt") for id in state["citations"]]) == ("On Fridays.", [True])
