"""`flowcore worker`, and --temporal, with a real server and workers that are processes."""

import asyncio
import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from flowcore import Journal
from flowcore.runtime.temporal import Temporal
from tests.cli.programs import JOURNAL
from tests.runtime.temporal import flows
from tests.temporal import shared_server

services = pytest.mark.services
FLOWS = "tests.runtime.temporal.flows"


@pytest.fixture
def address():
    return shared_server().address


@pytest.fixture
def worker(address, tmp_path):
    """Starts a worker, which writes its calls in the file `ledger`."""
    root, stack = Path(__file__).parents[2], ExitStack()
    Path("ledger").touch()

    def start(flow):
        words = ["worker", f"{FLOWS}:{flow}", f"--handlers={FLOWS}:handlers", f"--temporal={address}", "--lease=2"]
        environment = {**os.environ, "FLOWCORE_TEST_LEDGER": str(tmp_path / "ledger")}
        process = subprocess.Popen(
            [sys.executable, "-m", "flowcore", *words], cwd=root, env=environment, stderr=subprocess.PIPE, text=True
        )
        stack.enter_context(process)
        stack.callback(process.kill)
        assert "Serving the queue flowcore-" in process.stderr.readline()
        return process

    with stack:
        yield start


def calls():
    return sorted(call for call in Path("ledger").read_text().split() if not call.endswith("stopped"))


def wait_for(condition):
    give_up = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < give_up, calls()
        time.sleep(0.05)


@services
def test_a_run_on_temporal_pauses_resumes_and_is_then_an_ordinary_recording(flowcore, worker, address):
    flow, there = f"{FLOWS}:approval", f"--temporal={address}"
    serving = worker("approval")
    paused = flowcore("run", flow, "--set", "text=hello", "--run-id=order", there)
    assert paused.code == 3 and f"--temporal {address}" in paused.err

    answer = ("--flow", flow, "--answer", 'good={"label": "good"}')
    for local in (("resume", *answer), ("run", flow, "--set", "text=hello", "--run-id=order")):
        assert flowcore(*local, "--handlers", f"{FLOWS}:handlers").code == 2  # the copy must not run on here
    assert f"Add: --temporal {address}" in flowcore("resume", *answer).err
    asyncio.run(Temporal(address).start(flows.approval, flows.Work(text="with no copy here"), run_id="ord"))
    assert json.loads(flowcore("resume", "ord", "--flow", flow, there, "--json").out)["id"] == "ord"
    assert "with no copy here" in flowcore("resume", *answer, there, "--json").out
    done = flowcore("resume", "order", *answer, there, "--json")
    assert json.loads(done.out)["state"] == {"n": 0, "text": "hello", "log": ["charged card", "Verdict(label='good')"]}

    serving.send_signal(signal.SIGTERM)
    assert serving.wait() == 0
    assert "charged card" in flowcore("show").out
    assert flowcore("view", "--no-open", "--out=run.html").code == 0 and "charged card" in Path("run.html").read_text()
    assert flowcore("replay", "--flow", flow).code == 0
    assert flowcore("fork", "--flow", flow, "--handlers", f"{FLOWS}:handlers").code == 0
    assert calls() == ["card", "card"]


@services
def test_a_thread_goes_on_over_detached_runs(flowcore, worker, address):
    turn = ("run", f"{FLOWS}:approval", f"--temporal={address}", "--thread=t", "--json")
    worker("approval")
    first = flowcore(*turn, "--set=text=hello", "--detach").json["id"]
    flowcore(*turn).refused("Thread 't' is busy")
    resume = ("resume", first, f"--flow={FLOWS}:approval", turn[2])
    assert [flowcore(*resume).code, flowcore(*resume, "--answer", 'good={"label": "good"}').code] == [3, 0]
    assert flowcore(*turn).code == 3
    assert Journal(JOURNAL).state(flows.Work, thread="t").text == "hello"


@services
def test_a_killed_workers_safe_effect_is_made_again_and_its_unsafe_one_is_in_doubt(flowcore, worker, address):
    resume, lost = ("resume", "killed", f"--flow={FLOWS}:slow", f"--temporal={address}", "--json"), worker("slow")
    asyncio.run(Temporal(address).start(flows.slow, flows.Work(), run_id="killed"))
    wait_for(lambda: calls() == ["card", "page"])
    lost.kill()
    worker("slow")
    [doubt] = json.loads(flowcore(*resume).out)["pending"]
    assert (doubt["kind"], calls()) == ("in_doubt", ["card", "page", "page"])
    done = json.loads(flowcore(*resume, "--again", doubt["id"]).out)
    assert (done["state"]["log"][0], calls().count("card")) == ("charged card", 2)
    assert flowcore("replay", f"--flow={FLOWS}:slow").code == 0


@services
def test_a_paused_worker_that_wakes_after_its_lease_writes_nothing(flowcore, worker, address):
    resume = ("resume", "frozen", f"--flow={FLOWS}:freezing", f"--temporal={address}", "--json")
    frozen = worker("freezing")
    asyncio.run(Temporal(address).start(flows.freezing, flows.Work(), run_id="frozen"))
    wait_for(lambda: "ActivityTaskTimedOut" in shared_server().command("workflow", "show", "-w", "frozen").stdout)
    frozen.send_signal(signal.SIGCONT)
    [doubt] = json.loads(flowcore(*resume).out)["pending"]
    done = json.loads(flowcore(*resume, "--answer", f"{doubt['id']}=seen at the bank").out)
    assert (doubt["kind"], done["state"]["log"], calls()) == ("in_doubt", ["seen at the bank"], ["freeze"])


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        (["run"], "temporal server start-dev"),
        (["worker", f"--handlers={FLOWS}:handlers"], "temporal server start-dev"),
        (["worker", "--lease=0"], "at least 1"),
        (["run", f"--handlers={FLOWS}:handlers"], "Give --handlers to them"),
        (["run", "--temporal=me:hunter2@127.0.0.1:1"], "host:port"),
    ],
)
def test_a_mistake_gets_one_message(flowcore, words, advice):
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        said = flowcore(words[0], f"{FLOWS}:approval", f"--temporal=127.0.0.1:{held.getsockname()[1]}", *words[1:])
    assert (said.code, said.out) == (2, "")
    assert advice in said.err and "hunter2" not in said.err and "Traceback" not in said.err


@pytest.mark.parametrize(
    ("package", "option", "extra"),
    [
        ("temporalio", "--temporal=127.0.0.1:1", "temporal"),
        ("psycopg", "--journal=postgresql://127.0.0.1:1/db", "postgres"),
    ],
)
def test_a_missing_extra_names_its_install_command(package, option, extra):
    Path("tiny.py").write_text(
        "import attrs, flowcore\n@attrs.frozen\nclass S: n: int = 0\n"
        "@flowcore.node\ndef flow(s: S): return flowcore.Patch()"
    )
    without = f"import sys; sys.modules[{package!r}] = None; from flowcore.cli import main; sys.exit(main())"
    said = subprocess.run([sys.executable, "-c", without, "run", "tiny.py", option], capture_output=True, text=True)
    assert said.returncode == 2 and f"pip install 'flowcore[{extra}]'" in said.stderr
