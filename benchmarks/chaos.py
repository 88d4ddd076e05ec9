"""Three workers and 200 runs, with workers killed at random and the server crashed once.

    python -m benchmarks.chaos postgres
    python -m benchmarks.chaos temporal

Each run makes three charges, which a ledger file notes. A charge in doubt is settled as a person would, by a look in
the ledger. So every run must end with the right state, and every charge must be in the ledger exactly once.
"""

import argparse
import asyncio
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated

import attrs

from flowcore import (
    Handlers,
    Journal,
    JournalError,
    Patch,
    Request,
    RunAgain,
    append,
    aresume,
    arun,
    loop,
    node,
    replay,
)
from flowcore.core import AnswerError
from flowcore.journal import Opened

WORKERS, ROUNDS, AT_ONCE, LEASE = 3, 3, 10, 4
REFUSED = 2  # the exit code
ROOT = Path(__file__).parents[1]


@attrs.frozen
class Order:
    name: str
    receipts: Annotated[tuple[str, ...], append] = ()


@attrs.frozen
class Quote(Request[str]):
    safe_to_repeat = True
    item: str


@attrs.frozen
class Charge(Request[str]):
    item: str


@node
def buy(s: Order):
    item = yield from Quote(f"{s.name}/{len(s.receipts)}")
    return Patch(receipts=((yield from Charge(item)),))


flow = loop(buy, until=lambda s: len(s.receipts) == ROUNDS)


def receipt(item):
    return f"{item} is paid. " + "These terms are on every receipt. " * 8


async def quote(request):
    await asyncio.sleep(random.uniform(0, 0.2))
    return request.item


async def charge(request):
    await asyncio.sleep(random.uniform(0, 0.1))
    with open(os.environ["LEDGER"], "a") as file:
        file.write(f"{request.item}\n")
    await asyncio.sleep(random.uniform(0, 0.1))
    return receipt(request.item)


handlers = Handlers().on(Quote, quote).on(Charge, charge)


def settled(run, ledger):
    paid = set(ledger.read_text().split())
    return {each.id: receipt(each.request.item) if each.request.item in paid else RunAgain() for each in run.pending}


class Fleet:
    """Worker processes, each started again when it is killed."""

    def __init__(self, command, ledger):
        self._command, self._ledger = [sys.executable, "-m", *command], ledger
        self.processes = [self._start() for _ in range(WORKERS)]

    def kill(self, which):
        assert self.processes[which].poll() in (None, REFUSED), "a worker crashed"
        self.processes[which].kill()
        self.processes[which].wait()
        self.processes[which] = self._start()

    async def supervise(self):
        """A worker that starts while its server is down says so, and exits."""
        while True:
            await asyncio.sleep(0.2)
            for which, process in enumerate(self.processes):
                if process.poll() == REFUSED:
                    self.kill(which)

    def _start(self):
        with self._ledger.with_name("workers.log").open("a") as log:
            return subprocess.Popen(self._command, cwd=ROOT, env={**os.environ, "LEDGER": self._ledger}, stderr=log)


@contextmanager
def fleet(command, ledger):
    workers = Fleet(command, ledger)
    supervising = asyncio.create_task(workers.supervise())
    try:
        yield workers
    except BaseException:
        print(ledger.with_name("workers.log").read_text()[-5000:], file=sys.stderr)
        raise
    finally:
        supervising.cancel()
        for process in workers.processes:
            process.kill()
            process.wait()


async def wreck(workers, restart, ledger, runs, kills, seed):
    """Blows fall at random points of the work, not of the time, so that a slow machine gets as many."""
    chance, charges = random.Random(seed), runs * ROUNDS
    blows = [(chance.randrange(1, charges * 9 // 10), chance.randrange(WORKERS)) for _ in range(kills)]
    for after, which in sorted([*blows, (charges // 2, -1)]):
        while len(ledger.read_text().split()) < after:
            await asyncio.sleep(0.01)
        await asyncio.to_thread(restart) if which < 0 else workers.kill(which)


async def work_on_postgres(url, runs):
    """A worker takes up whatever run is not done and has no live owner."""
    ledger, slots = Path(os.environ["LEDGER"]), asyncio.Semaphore(AT_ONCE)

    async def take_up(name):
        async with slots:
            with suppress(JournalError, AnswerError):  # another worker has it, or the server is down
                run = await arun(flow, Order(name), handlers, journal=url, run_id=name)
                if run.pending:
                    await aresume(flow, url, name, handlers, answers=settled(run, ledger))

    busy = set()
    while True:
        await asyncio.gather(*map(take_up, random.sample(left := list(set(names(runs)) - busy), len(left))))
        await asyncio.sleep(0.2)
        with suppress(JournalError), Journal(url) as journal:
            busy = {run.id for run in journal.runs() if run.status in ("done", "running")}


def names(runs):
    return [f"order-{n}" for n in range(runs)]


async def on_postgres(ledger, runs, kills, seed):
    from tests.postgres import running_server

    with running_server() as server:
        url = f"{server.url()}?lease={LEASE}"

        def restart():
            server.stop("immediate")
            time.sleep(1)
            server.start()

        with fleet(["benchmarks.chaos", "postgres", f"--runs={runs}", f"--work-on={url}"], ledger) as workers:
            await wreck(workers, restart, ledger, runs, kills, seed)
            with Journal(url) as journal:
                while len(journal.runs(status="done")) < runs:
                    await asyncio.sleep(0.2)
                return [journal.recording(name) for name in names(runs)]


async def on_temporal(ledger, runs, kills, seed):
    from flowcore.runtime.temporal import Temporal
    from tests.temporal import running_server

    with running_server(file=True) as server:
        temporal, slots = Temporal(server.address, lease=LEASE), asyncio.Semaphore(WORKERS * AT_ONCE)

        def restart():
            server.stop()
            server.start()

        async def see_through(name):
            async with slots:
                while True:
                    with suppress(JournalError, AnswerError):  # the server is down, or took the answer as it went down
                        run = await temporal.arun(flow, Order(name), run_id=name)
                        while run.pending:
                            run = await temporal.aresume(flow, name, answers=settled(run, ledger))
                        return run.recording
                    await asyncio.sleep(0.5)

        serve = ["flowcore", "worker", "benchmarks.chaos:flow", "--handlers=benchmarks.chaos:handlers"]
        with fleet([*serve, f"--temporal={server.address}", f"--lease={LEASE}"], ledger) as workers:
            wrecking = wreck(workers, restart, ledger, runs, kills, seed)
            return (await asyncio.gather(wrecking, *map(see_through, names(runs))))[1:]


def chaos(server, runs=200, kills=20, seed=0, patience=900):
    """Raises `AssertionError` unless all is well, and gives a line to print."""
    with tempfile.TemporaryDirectory() as folder:
        (ledger := Path(folder, "ledger")).touch()
        work = {"postgres": on_postgres, "temporal": on_temporal}[server](ledger, runs, kills, seed)
        recordings = asyncio.run(asyncio.wait_for(work, patience))
        charged = Counter(ledger.read_text().split())
    items = {name: [f"{name}/{n}" for n in range(ROUNDS)] for name in names(runs)}
    expected = Counter(item for some in items.values() for item in some)
    assert charged == expected, f"repeated: {charged - expected}, lost: {expected - charged}"
    for name, recording in zip(items, recordings, strict=True):
        assert replay(flow, recording).state == Order(name, tuple(map(receipt, items[name])))
    happened = sum(effect.source == "answer" for recording in recordings for effect in recording.effects)
    begun = sum(len(recording.standing(Opened)) for recording in recordings)
    return (
        f"{server}: {runs} runs done through {kills} kills and a server crash; {len(charged)} charges, each made once. "
        f"In doubt: {happened} that had happened, {begun - len(charged)} that had not."
    )


if __name__ == "__main__":
    from benchmarks import chaos as module  # so that the classes have the name that workers know them by

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("server", choices=["postgres", "temporal"])
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--work-on", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.work_on:
        asyncio.run(module.work_on_postgres(args.work_on, args.runs))
    print(module.chaos(args.server, args.runs, args.kills, args.seed))
