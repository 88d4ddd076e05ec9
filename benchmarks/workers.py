"""Runs a second with 1, 2 and 4 worker processes, on PostgreSQL and on Temporal, for work that waits.

    python -m benchmarks.workers

A run is two effects that each wait half a second, and a worker has 8 effects in flight. So with no overhead a worker
would finish 8 runs a second. Both servers are local, and keep their data on disk.
"""

import argparse
import asyncio
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import attrs

from flowcore import Handlers, Journal, Patch, Request, arun, node
from flowcore.runtime.temporal import Temporal
from tests import postgres, temporal

SLOTS, WAIT = 8, 0.5


@attrs.frozen
class Count:
    n: int = 0


@attrs.frozen
class Wait(Request[int]):
    safe_to_repeat = True
    n: int


@node
def step(s: Count):
    return Patch(n=(yield from Wait(s.n)))


async def wait(request):
    await asyncio.sleep(WAIT)
    return request.n + 1


flow, handlers = step >> step, Handlers().on(Wait, wait)


async def told():
    """Say that this worker is ready, and wait for its next line of input."""
    print(flush=True)
    return await asyncio.to_thread(sys.stdin.readline)


async def work_on_postgres(url):
    """As behind a web server, each worker is handed its share of the runs."""
    journal, slots = Journal(url), asyncio.Semaphore(SLOTS)

    async def one():
        async with slots:
            assert (await arun(flow, Count(), handlers, journal=journal)).state.n == 2

    while share := await told():
        await asyncio.gather(*(one() for _ in range(int(share))))


async def work_on_temporal(address, queue):
    async with Temporal(address, queue=queue).worker(flow, handlers, max_concurrent_activities=SLOTS):
        await told()


@contextmanager
def started(count, *words):
    with ExitStack() as stack:
        command, workers = [sys.executable, "-m", "benchmarks.workers", "--work-on", *words], []
        for _ in range(count):
            workers.append(subprocess.Popen(command, cwd=Path(__file__).parents[1], stdin=-1, stdout=-1, text=True))
            stack.enter_context(workers[-1])
            stack.callback(workers[-1].kill)
        assert all(worker.stdout.readline() for worker in workers), "a worker did not start"
        yield workers


def on_postgres(server, count, share):
    with started(count, url := server.new_database()) as workers, Journal(url) as journal:
        began = time.perf_counter()
        for worker in workers:
            print(share, file=worker.stdin, flush=True)
        assert all(worker.stdout.readline() for worker in workers), "a worker failed"
        seconds = time.perf_counter() - began
        assert len(journal.runs(status="done")) == count * share
    return seconds


def on_temporal(server, count, share):
    client = Temporal(server.address, queue=(queue := f"workers-{count}"))

    async def all_runs():
        slots = asyncio.Semaphore(2 * SLOTS * count)  # enough that no worker is idle

        async def one():
            async with slots:
                assert (await client.arun(flow, Count())).state.n == 2

        await one()  # the queue's first use is slow
        began = time.perf_counter()
        await asyncio.gather(*(one() for _ in range(count * share)))
        return time.perf_counter() - began

    with started(count, server.address, queue):
        return asyncio.run(all_runs())


def row(name, measure, server, counts, share):
    print(f"| {name} |", " | ".join(f"{n * share / measure(server, n, share):.1f}" for n in counts), "|", flush=True)


def main(counts, share):
    print("| Runs a second |", " | ".join(f"{n} worker{'s' * (n > 1)}" for n in counts), "|")
    print("|---" * (len(counts) + 1) + "|")
    print("| With no overhead |", " | ".join(f"{n * SLOTS / (2 * WAIT):.1f}" for n in counts), "|")
    with postgres.running_server() as server:
        server.stop()
        server.start(fsync="on")
        row("PostgreSQL", on_postgres, server, counts, share)
    with temporal.running_server(file=True) as server:
        row("Temporal", on_temporal, server, counts, share)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 2, 4])
    parser.add_argument("--runs", type=int, default=40, help="for each worker")
    parser.add_argument("--work-on", nargs="+", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.work_on:
        asyncio.run((work_on_postgres if len(args.work_on) == 1 else work_on_temporal)(*args.work_on))
    else:
        main(args.workers, args.runs)
