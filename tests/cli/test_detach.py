"""`run --detach`, `cancel`, and `flowcore worker` on a journal, with workers that are processes."""

import signal
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from flowcore import Journal

SHOP = """
import asyncio, os, sys
import attrs
from flowcore import Engine, Handlers, Patch, Request, loop, node

@attrs.frozen
class Order:
    paid: int = 0

@attrs.frozen
class Pay(Request[int]):
    nth: int

@node
def pay(s: Order):
    return Patch(paid=(yield from Pay(s.paid + 1)))

async def bank(request):
    with open("ledger", "a") as ledger:
        print(request.nth, file=ledger)
    while not os.path.exists("open"):
        await asyncio.sleep(0.01)
    return request.nth

unnamed = loop(pay, until=lambda s: s.paid == 2)
flow, handlers = unnamed.named("shop"), Handlers().on(Pay, bank)

async def serve_another():
    async with Engine("runs.db").worker(flow.named("first"), handlers):
        await asyncio.Event().wait()

async def serve():
    engine = Engine("runs.db")
    async with engine.worker(flow.named("second"), handlers), engine.worker(flow, handlers):
        try:
            await asyncio.Event().wait()
        finally:
            print("Stopping", file=sys.stderr, flush=True)

async def main():
    async with asyncio.TaskGroup() as workers:
        workers.create_task(serve_another())
        workers.create_task(serve())

if __name__ == "__main__":
    asyncio.run(main())
"""
HERE = "--journal=runs.db"
COMMAND = ("-m", "flowcore", "worker", "shop.py:flow", "--handlers=shop.py:handlers", HERE)


@pytest.fixture(autouse=True)
def shop(fresh_folder):
    Path("shop.py").write_text(SHOP)
    Path("ledger").touch()


@pytest.fixture
def worker():
    def start(words=COMMAND):
        process = stack.enter_context(subprocess.Popen([sys.executable, *words], stderr=subprocess.PIPE, text=True))
        stack.callback(process.kill)
        return process

    with ExitStack() as stack:
        yield start


def status():
    with Journal("runs.db") as journal:
        return journal.summary("r").status


def payments():
    return Path("ledger").read_text().split()


def wait_for(condition):
    give_up = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < give_up, (status(), payments())
        time.sleep(0.02)


@pytest.mark.parametrize(
    ("words", "stop"), [(COMMAND, signal.SIGTERM), (["shop.py"], signal.SIGTERM), (["shop.py"], signal.SIGINT)]
)
def test_a_stopped_worker_finishes_its_payment_and_gives_the_run_back(flowcore, worker, words, stop):
    for _ in range(2):
        assert flowcore("run", "shop.py:flow", "--detach", "--run-id=r", HERE).out == "r\n"
    first = worker(words)
    wait_for(payments)
    first.send_signal(stop)
    next(line for line in first.stderr if "Stopping" in line)
    Path("open").touch()
    assert first.wait(60) == (0 if words is COMMAND else 143 if stop == signal.SIGTERM else -stop)
    assert (status(), payments()) == ("queued", ["1"])
    assert flowcore("resume", "r", "--flow=shop.py:flow", "--handlers=shop.py:handlers", HERE).code == 0
    assert payments() == ["1", "2"]


def test_cancel_stops_a_run_that_a_worker_has_and_one_that_none_has(flowcore, worker):
    flowcore("run", "shop.py:flow", "--detach", "--run-id=never", HERE)
    assert "is cancelled" in flowcore("cancel", "nev", HERE).err
    assert "had ended already" in flowcore("cancel", "never", HERE).err
    flowcore("run", "shop.py:flow", "--detach", "--run-id=r", "--limit=grace=0", HERE)
    worker()
    wait_for(payments)
    assert flowcore("cancel", "r", HERE).code == 0
    wait_for(lambda: status() == "cancelled")
    assert payments() == ["1"]


@pytest.mark.parametrize(
    ("words", "told"),
    [
        (["run", "shop.py:unnamed", "--detach"], "name of your own"),
        (["worker", "shop.py:unnamed", "--handlers=shop.py:handlers"], "name of your own"),
        (["run", "shop.py:flow", "--detach", "--handlers=shop.py:handlers"], "Give --handlers to that"),
        (["run", "shop.py:flow", "--if-busy=queue"], "Add: --detach"),
        (["worker", "shop.py:flow", "--lease=3"], "is for Temporal"),
        (["worker", "shop.py:flow", "--concurrency=0"], "1 or more"),
        (["cancel", "nothing"], "no runs"),
    ],
)
def test_mistakes_are_told(flowcore, words, told):
    refused = flowcore(*words, HERE)
    assert refused.code == 2 and told in refused.err


DEADLY = """
import asyncio, os
from flowcore import Handlers, Patch, Request, node
import attrs

@attrs.frozen
class Page:
    is_deadly: bool = False

@attrs.frozen
class Parse(Request[None]):
    safe_to_repeat = True
    is_deadly: bool

@node
def parse(s: Page):
    yield from Parse(s.is_deadly)
    return Patch()

async def parser(request):
    if request.is_deadly:
        os._exit(9)
    await asyncio.sleep(0.5)

handlers = Handlers().on(Parse, parser)
"""


@pytest.mark.services
def test_a_run_that_kills_its_workers_is_failed_and_its_neighbours_are_not(flowcore, worker):
    Path("deadly.py").write_text(DEADLY)
    for run_id in ("before", "r", "after"):
        flowcore("run", "deadly.py:parse", "--detach", f"--run-id={run_id}", f"--set=is_deadly={run_id == 'r'}", HERE)
    words, processes = ("-m", "flowcore", "worker", "deadly.py:parse", "--handlers=deadly.py:handlers", HERE), []

    def have_ended():
        if not processes or processes[-1].poll() == 9:
            processes.append(worker(words))
        return not journal.runs(status="unfinished")

    with Journal("runs.db") as journal:
        wait_for(have_ended)
        assert {run.id: run.status for run in journal.runs()} == {"before": "done", "r": "failed", "after": "done"}
    assert len(processes) == 6
