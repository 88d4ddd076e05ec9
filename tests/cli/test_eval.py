import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import attrs
import pytest

FLOWS = """
import attrs
from flowcore import Patch, node
from flowcore.effects import Chat
from flowcore.testing import fake

@attrs.frozen
class Note:
    number: int
    text: str = ""

def notes(verb):
    @node
    def say(s: Note):
        print("chatter")
        return Patch(text=(yield from Chat(f"{verb(s.number)} {s.number}")).text)
    return (say >> node(lambda s: Patch(), name="rest")).named("notes")

old, new = notes(lambda _: "Say"), notes(lambda number: "Tell" if number < 2 else "Say")
renamed = (old >> node(lambda s: Patch(), name="more")).named("memos")
echo = fake(Chat, lambda chat: chat.prompt)
"""
EVALUATION = """
from flows import *
flow, variants = new, {"new": echo}
scores = {"says": lambda run, _: run.state.text.startswith("Say")}
"""


@pytest.fixture(autouse=True)
def runs(fresh_folder, flowcore):
    Path("flows.py").write_text(FLOWS)
    Path("change.py").write_text(EVALUATION)
    for number in range(4):
        words = ("--handlers", "flows.py:echo", "--set", f"number={number}", "--run-id", f"r{number}")
        assert flowcore("run", "flows.py:old", *words).code == 0


def test_replaying_all_fails_if_any_run_parts_and_shows_one_difference(flowcore):
    done = flowcore("replay", "--all", "--flow", "flows.py:old")
    assert (done.code, done.out) == (0, "4 of 4 runs replay as they were recorded.\n")
    code, out, _ = attrs.astuple(flowcore("replay", "--all", "--flow", "flows.py:new"))
    assert (code, out.count("recorded: "), out.splitlines()[1]) == (1, 1, "  r0, r1")
    code, out, _ = attrs.astuple(flowcore("replay", "--all", "--flow", "flows.py:new", "--last", 3, "--json"))
    assert (code, json.loads(out)["same"], json.loads(out)["groups"][0]["runs"]) == (1, ["r2", "r3"], ["r1"])


def test_a_renamed_flow_is_replayed_by_its_old_name(flowcore):
    assert flowcore("replay", "--all", "--flow", "flows.py:renamed").code == 2
    assert flowcore("replay", "--all", "--flow", "flows.py:renamed", "--name", "notes").code == 1


@pytest.mark.parametrize(
    ("words", "code"),
    [
        ("", 0),
        ("--at-least says=0.5 --max-drop says=0.5", 0),
        ("--at-least says=0.6", 1),
        ("--max-drop says=0.4", 1),
        ("--max-drop says=0 --last 2", 0),
    ],
)
def test_a_threshold_decides_the_exit_code(flowcore, words, code):
    done = flowcore("eval", "change.py", "--json", *words.split())
    assert (done.code, len(json.loads(done.out)["shortfalls"]), done.err.count("failed: ")) == (code, code, code)
    assert Path(".flowcore/evaluations/change/report.html").exists()


def test_a_dry_run_writes_nothing_and_an_evaluation_adds_no_run_to_the_journal(flowcore):
    assert "new      2" in flowcore("eval", "change.py", "--dry-run").out
    assert not Path(".flowcore/evaluations").exists()
    assert "-0.500" in flowcore("eval", "change.py", "--out", "out").out
    assert len(flowcore("runs").out.splitlines()) == 4


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("replay --all", "Name it: --flow"),
        ("replay --all r0 --flow flows.py:old", "--all takes no RUN"),
        ("replay --status done", "Add --all"),
        ("replay --all --flow flows.py:old --journal typo.db", "nothing was replayed"),
        ("replay --all --flow flows.py:old --processes 0", "at least 1"),
        ("eval flows.py", "must define flow and variants"),
        ("eval change.py --at-least sais=1", "Did you mean 'says'"),
        ("eval change.py --at-least says=nan", "takes a number"),
        ("eval change.py --at-least says=90%", "takes a number"),
        ("eval change.py --at-least says=1 --dry-run", "scores nothing"),
        ("eval change.py --journal typo.db", "nothing to evaluate"),
    ],
)
def test_a_mistake_is_named(flowcore, words, message):
    code, out, err = attrs.astuple(flowcore(*words.split()))
    assert (code, out) == (2, "") and message in err


@pytest.mark.parametrize(("sent", "code"), [(signal.SIGKILL, -9), (signal.SIGINT, 130)])
def test_the_command_goes_on_after_a_signal(flowcore, sent, code):
    Path("change.py").write_text(f"""{EVALUATION}
import asyncio, os
async def answer(chat):
    print(chat.prompt, file=open("calls", "a"), flush=True)
    if chat.prompt == "Say 2" and os.getpid() != {os.getpid()}:
        os.kill(os.getpid(), {int(sent)})
        await asyncio.sleep(60)
    return chat.prompt
variants, live = {{"new": fake(Chat, answer)}}, (Chat,)
""")
    words = ["eval", "change.py", "--concurrency", "1"]
    stopped = subprocess.run([sys.executable, "-m", "flowcore", *words], capture_output=True, timeout=50)
    assert stopped.returncode == code
    assert "2 runs came from an evaluation that was interrupted" in flowcore(*words).out
    assert Path("calls").read_text().splitlines() == ["Tell 0", "Tell 1", "Say 2", "Say 2", "Say 3"]
