"""An engine's queue beside DBOS's, on one PostgreSQL server that commits with fsync; and the cost of sleeping runs.

    python -m benchmarks.workers_queue --peers .venv-peers/bin/python
    python -m benchmarks.workers_queue --sleepers 100000

One process starts runs, and another works on them. A run is one effect that may be repeated, as a DBOS step may. It
notes how long after the call of `start` it began. That is measured on runs that come one at a time, at random moments.
The runs a second are those of a burst from eight callers, until the database has them all as done. DBOS is tried with
several polling intervals.

For the sleepers, one run is put to sleep by a worker, and its rows are copied. A new worker is then watched, through
Linux's /proc, beside one whose journal has only that one run.
"""

import argparse
import asyncio
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import attrs

from flowcore import Engine, Handlers, Journal, Patch, Request, node
from flowcore.effects import Sleep

SENDERS, POLLS = 8, (0.001, 0.01, 0.1)
OURS = [sys.executable, "-m", "benchmarks.workers_queue"]
OUR_DONE = "SELECT count(*) FROM flowcore_journal.runs WHERE status = 'done'"
DBOS_DONE = "SELECT count(*) FROM dbos.workflow_status WHERE status = 'SUCCESS'"


@attrs.frozen
class Job:
    sent: float
    sleep: float = 0.0


@attrs.frozen
class Note(Request[None]):
    safe_to_repeat = True
    sent: float


@node
def job(s: Job):
    yield from Sleep(s.sleep) if s.sleep else Note(s.sent)
    return Patch()


async def work(url, ledger):
    """Say so once it is serving, and go on until the input ends."""

    async def note(request):
        with open(ledger, "a") as file:
            print(time.time() - request.sent, file=file)

    async with Engine(url).worker(job, Handlers().on(Note, note)):
        print("flowcore", flush=True)
        await asyncio.to_thread(sys.stdin.read)


async def send(url):
    """Start as many runs as each line of the input says."""
    engine = Engine(url)

    async def sender(turns):
        for _ in turns:
            await engine.start(job, Job(time.time()))

    while line := await asyncio.to_thread(sys.stdin.readline):
        turns = iter(range(int(line)))
        await asyncio.gather(*(sender(turns) for _ in range(SENDERS)))


@contextmanager
def process(*command):
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as started:
        try:
            yield started
        finally:
            started.kill()


def wait_for(condition, nap):
    give_up = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < give_up, "the runs did not end"
        time.sleep(nap)


def measure(url, program, settings, count_done, burst, singles):
    import psycopg

    with tempfile.NamedTemporaryFile("r") as ledger, ExitStack() as stack:
        name = stack.enter_context(process(*program, "work", url, ledger.name, *settings)).stdout.readline().strip()
        sender, chance = stack.enter_context(process(*program, "send", url)), random.Random(0)
        db, sent = stack.enter_context(psycopg.connect(url, autocommit=True)), 0

        def start(runs):
            nonlocal sent
            sent += runs
            began = time.perf_counter()
            print(runs, file=sender.stdin, flush=True)
            wait_for(lambda: len(Path(ledger.name).read_bytes().split()) >= sent, 0.02)
            wait_for(lambda: db.execute(count_done).fetchone()[0] == sent, 0.005)
            return runs / (time.perf_counter() - began)

        start(50)  # This warms both processes up.
        for _ in range(singles):
            time.sleep(chance.uniform(0, 0.1))
            start(1)
        delays = sorted(1000 * float(line) for line in ledger.readlines()[-singles:])
        rate = statistics.median(start(burst) for _ in range(3))
    return name, rate, statistics.median(delays), delays[int(0.95 * (singles - 1))]


def compare(server, peers, burst, singles):
    theirs = [peers, Path(__file__).with_name("workers_queue_dbos.py")]
    print("| | Runs a second | From `start` to the first effect, median | 95th percentile |\n|---|---|---|---|")
    for poll in (None, *POLLS):
        how = (OURS, (), OUR_DONE) if poll is None else (theirs, (str(poll),), DBOS_DONE)
        name, rate, median, slow = measure(server.new_database(), *how, burst, singles)
        name = name if poll is None else f"DBOS {name}, polling every {poll * 1000:g} ms"
        print(f"| {name} | {rate:,.0f} | {median:.1f} ms | {slow:.1f} ms |", flush=True)


def fill(location, sleepers):
    async def put_one_to_sleep():
        async with (engine := Engine(journal)).worker(job):
            run_id = await engine.start(job, Job(0.0, sleep=86_400.0))
            while journal.summary(run_id).status != "sleeping":
                await asyncio.sleep(0.01)

    with Journal(location) as journal:
        asyncio.run(put_one_to_sleep())
        same = "status, closed, flow, meta, started, queue"
        with journal.database.writing() as db:
            db.execute(
                "WITH RECURSIVE copies (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM copies WHERE n < ?) "
                f"INSERT INTO runs (id, wake_at, {same}) "
                f"SELECT 'copy ' || n, wake_at + n, {same} FROM runs, copies WHERE n < ?",
                (sleepers, sleepers),
            )
            db.execute(
                "INSERT INTO batches SELECT key + ((number - 1) << 32), text FROM batches, runs WHERE number > 1"
            )
        assert journal.count(status="sleeping") == sleepers


def usage(pids):
    """The CPU seconds that these processes have used, and the megabytes that the first one holds."""
    threads = [stat for pid in pids for stat in Path(f"/proc/{pid}/task").glob("*/schedstat")]
    pages = int(Path(f"/proc/{pids[0]}/statm").read_text().split()[1])
    return sum(int(stat.read_text().split()[0]) for stat in threads) / 1e9, pages * os.sysconf("SC_PAGE_SIZE") / 1e6


def backends(location):
    """The server's processes that work for this database."""
    if "://" not in location:
        return []
    with Journal(location) as journal, journal.database.reading() as db:
        others = "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
        return [pid for (pid,) in db.execute(others).fetchall()]


def sleep_through(server, sleepers, seconds):
    print("| An idle worker | Sleeping runs | Of a core, with the server's share | Memory |\n|---|---|---|---|")
    for name in ("SQLite", "PostgreSQL"):
        for count in (1, sleepers):
            with tempfile.TemporaryDirectory() as folder:
                fill(location := f"{folder}/runs.db" if name == "SQLite" else server.new_database(), count)
                with process(*OURS, "work", location, os.devnull) as worker:
                    worker.stdout.readline()
                    time.sleep(2)
                    pids = [worker.pid, *backends(location)]
                    time.sleep(0.5)
                    before, _ = usage(pids := [pid for pid in pids if Path(f"/proc/{pid}").exists()])
                    time.sleep(seconds)
                    after, megabytes = usage(pids)
            print(f"| {name} | {count:,} | {(after - before) / seconds:.2%} | {megabytes:.1f} MB |", flush=True)


def main():
    from tests.postgres import running_server

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peers", default=".venv-peers/bin/python", help="a Python that has dbos")
    parser.add_argument("--burst", type=int, default=500)
    parser.add_argument("--singles", type=int, default=60)
    parser.add_argument("--sleepers", type=int, help="measure an idle worker beside so many sleeping runs")
    parser.add_argument("--seconds", type=float, default=10, help="how long to watch it")
    args = parser.parse_args()
    with running_server() as server:
        server.stop()
        server.start(fsync="on")
        if args.sleepers:
            sleep_through(server, args.sleepers, args.seconds)
        else:
            compare(server, args.peers, args.burst, args.singles)


if __name__ == "__main__":
    if sys.argv[1:2] in (["work"], ["send"]):
        asyncio.run({"work": work, "send": send}[sys.argv[1]](*sys.argv[2:]))
    else:
        main()
