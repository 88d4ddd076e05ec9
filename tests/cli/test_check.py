import json
import re
import sys
from pathlib import Path

import pytest

FLOW = """
import attrs
from flowcore import Patch, node
from flowcore.effects import Search
from flowcore.testing import fake

@attrs.frozen
class QA:
    question: str
    answer: str = ""

@node
def flow(s: QA):
    print("searching")
    hits = yield from Search(s.question)
    return Patch(answer=hits[0].text if s.question != "skip" else "")

handlers = fake(Search, lambda search: ())
"""
YAML = """
state: {text: str, verdict: {route: true}}
nodes:
  sort: {kind: classify, labels: [spam, mail]}
routes:
  sort: {spam: done, mail: %s}
"""


@pytest.fixture(autouse=True)
def files(fresh_folder):
    Path("qa.py").write_text(FLOW)
    Path("sort.yaml").write_text(YAML % "done")


def test_a_fault_is_told_with_a_recording_that_replay_reproduces(flowcore):
    checked = flowcore("check", "qa.py")
    assert checked.code == 1
    assert checked.out.startswith("The flow raised IndexError: tuple index out of range (qa.py:16)\n\nThe story:")
    replayed = flowcore("replay", re.search("Recording: (.*)", checked.out)[1], "--flow", "qa.py")
    assert "IndexError" in replayed.out + replayed.err
    assert json.loads(flowcore("check", "qa.py", "--json").out)["passed"] is False


def test_a_sound_flow_passes_with_a_count(flowcore):
    checked = flowcore("check", "qa.py", "--set", "question=skip", "--examples", 7)
    assert (checked.code, checked.out[:26]) == (0, "No fault found in 7 runs: ")


def test_like_a_run_it_takes_that_runs_input(flowcore):
    flowcore("run", "qa.py", "--set", "question=real", "--handlers", "qa.py", "--run-id", "first")
    assert "QA(question='real')" in flowcore("check", "qa.py", "--like", "first").out


def test_a_bare_like_starts_from_every_run_of_the_flow_in_the_journal(flowcore):
    assert "has no run of this flow" in flowcore("check", "qa.py", "--like").err
    Path("other.py").write_text(FLOW.replace("def flow", "def other") + "flow = other")
    flowcore("run", "other.py", "--set", "question=foreign", "--handlers", "other.py")
    flowcore("run", "qa.py", "--set", "question=skip", "--handlers", "qa.py")
    assert flowcore("check", "qa.py", "--like", "--examples", 5).code == 0
    flowcore("run", "qa.py", "--set", "question=real", "--handlers", "qa.py")
    assert "QA(question='real')" in flowcore("check", "qa.py", "--like", "--examples", 1).out


def test_what_a_longer_search_found_is_tried_first_next_time(flowcore):
    Path("rare.py").write_text(FLOW.replace('s.question != "skip"', 's.question == "42"'))
    assert flowcore("check", "rare.py", "--examples", 1).code == 0
    assert flowcore("check", "rare.py", "--examples", 1, "--minutes", 1).code == 1
    assert "QA(question='42')" in flowcore("check", "rare.py", "--examples", 1).out


def test_a_route_that_may_go_round_for_ever_is_a_fault_unless_its_law_is_skipped(flowcore):
    Path("sort.yaml").write_text(YAML % "sort")
    assert "A loop's exit may never come" in flowcore("check", "sort.yaml").out
    assert flowcore("check", "sort.yaml", "--skip", "termination", "--examples", 10).code == 0


def test_a_yaml_flow_is_validated_and_simulated(flowcore):
    found = json.loads(flowcore("check", "sort.yaml", "--json", "--examples", 10).out)
    assert (found["valid"], found["passed"], found["runs"]) == (True, True, 10)


def test_without_the_testing_extra_yaml_is_still_validated(flowcore, monkeypatch):
    monkeypatch.setitem(sys.modules, "hypothesis", None)
    checked = flowcore("check", "sort.yaml")
    assert (checked.code, checked.out) == (0, "sort.yaml is valid.\n")
    assert "pip install 'flowcore[testing]'" in checked.err


@pytest.mark.parametrize(
    "words",
    [
        ("--examples", 0),
        ("--minutes", "nan"),
        ("--minutes", -1),
        ("--set", "qestion=a"),
        ("--set", "question=a", "--like", "x"),
    ],
)
def test_bad_options_are_refused(flowcore, words):
    checked = flowcore("check", "qa.py", *words)
    assert (checked.code, checked.out) == (2, "")
