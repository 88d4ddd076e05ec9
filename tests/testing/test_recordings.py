"""The pytest plugin, as a user meets it: each test runs pytest on a project of its own."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

PROJECT = """
import attrs
import pytest
from flowcore import EffectError, Patch, node
from flowcore.effects import Chat
from flowcore.testing import fake

@attrs.frozen
class QA:
    question: str
    answer: str = ""

@node
def answer(s: QA):
    return Patch(answer=(yield from Chat(f"Answer briefly: {s.question}")).text)

def model(chat):
    with open("calls", "a") as calls:
        calls.write("x")
    return "Because."

@pytest.mark.parametrize("topic", ["a/b", "a b"])
def test_answers(recorded, topic):
    assert recorded.run(answer, QA(f"Why {topic}?"), fake(Chat, model)).state.answer == "Because."
    assert recorded.run(answer, Patch(QA, question="How?"), fake(Chat, model)).state.answer == "Because."
"""
TEST = Path("test_qa.py")


def python(*words):
    alone = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTHONDONTWRITEBYTECODE": "1"}
    done = subprocess.run([sys.executable, *words], capture_output=True, text=True, env=os.environ | alone)
    return done.returncode, done.stdout + done.stderr


def pytest_(*words):
    return python("-m", "pytest", "-p", "flowcore", "-q", *words)


def advice(output):
    return shlex.split(re.search(r": pytest (.*--flowcore-record=\w+)", output)[1])


def calls():
    return len(Path("calls").read_text())


def edit(old, new):
    TEST.write_text(TEST.read_text().replace(old, new))


def test_a_recording_is_made_on_request_replayed_with_no_calls_and_made_again_when_stale():
    TEST.write_text(PROJECT)
    code, output = pytest_()
    assert (code, Path("calls").exists()) == (1, False)
    assert "There is no recording" in output
    assert (pytest_(*advice(output))[0], calls()) == (0, 2)
    assert (pytest_("--flowcore-record=missing")[0], calls()) == (0, 4)
    assert len(list(Path("recordings/test_qa").glob("test_answers-a-b-*.jsonl"))) == 4

    edit("briefly", "at length")
    code, output = pytest_()
    assert (code, calls()) == (1, 4)
    assert re.search(r"is stale.*\n +prompt\n +recorded: .*briefly.*\n +now: .*at length", output)
    assert (pytest_(*advice(output))[0], calls()) == (0, 6)


def test_another_input_is_stale_and_a_failed_run_overwrites_nothing():
    TEST.write_text(PROJECT)
    pytest_("--flowcore-record=all")
    before = {path: path.read_bytes() for path in Path("recordings").rglob("*.jsonl")}
    edit("How?", "When?")
    assert re.search(r"The input differs.\n +question\n +recorded: .How", pytest_()[1])
    edit('return "Because."', 'raise EffectError("No key.")')
    assert "No key." in pytest_("--flowcore-record=all")[1]
    assert {path: path.read_bytes() for path in before} == before != {}


def test_a_pytest_run_that_does_not_use_the_plugin_loads_no_flowcore():
    TEST.write_text("import sys\ndef test_light():\n    assert {'flowcore', 'attrs'}.isdisjoint(sys.modules)")
    code, output = pytest_()
    assert code == 0, output


def test_fake_needs_neither_hypothesis_nor_pytest_and_the_rest_names_the_extra():
    _, output = python(
        "-c",
        "import sys; sys.modules.update(hypothesis=None, pytest=None)\n"
        "from flowcore import perform; from flowcore.effects import Chat; from flowcore.testing import fake\n"
        "print(perform(Chat('Why?'), fake(Chat, 'Because.')).text, flush=True)\n"
        "from flowcore.testing import worlds",
    )
    assert output.startswith("Because.")
    assert output.endswith("pip install 'flowcore[testing]'\n")


def test_a_function_that_makes_the_handlers_is_called_only_to_record():
    TEST.write_text(PROJECT.replace("fake(Chat, model)", "lambda: model(None) and fake(Chat, 'Because.')"))
    assert pytest_("--flowcore-record=missing")[0] == 0
    assert (pytest_()[0], Path("calls").read_text()) == (0, "xxxx")
