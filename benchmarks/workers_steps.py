"""Durable steps a second on PostgreSQL: flowcore beside DBOS, on one server, in turns.

    python -m benchmarks.workers_steps --peers .venv-peers/bin/python

A run counts to 200, one step after another, and each step is committed with fsync before the next begins. A DBOS step
may run again after a crash, as a safe effect may. An unsafe effect is also written down before it starts.
"""

import argparse
import statistics
import subprocess
import time
from pathlib import Path

import attrs

from flowcore import Handlers, Journal, Patch, Request, loop, node, run
from tests.postgres import running_server


@attrs.frozen
class Count:
    n: int = 0


@attrs.frozen
class Add(Request[int]):
    n: int


@attrs.frozen
class SafeAdd(Add):
    safe_to_repeat = True


handlers = Handlers().on(Add, lambda request: request.n + 1)


def with_flowcore(url, kind, steps):
    @node
    def add(s: Count):
        return Patch(n=(yield from kind(s.n)))

    flow, journal = loop(add, until=lambda s: s.n == steps), Journal(url)

    def once():
        began = time.perf_counter()
        assert run(flow, Count(), handlers, journal=journal).state.n == steps
        return time.perf_counter() - began

    return once


def main(peers, steps, samples):
    with running_server() as server:
        server.stop()
        server.start(fsync="on")
        command = [peers, Path(__file__).with_name("workers_dbos.py"), server.new_database(), str(steps)]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as dbos:

            def with_dbos():
                print(file=dbos.stdin, flush=True)
                return float(dbos.stdout.readline())

            contenders = {
                "flowcore, safe effects": with_flowcore(server.new_database(), SafeAdd, steps),
                "flowcore, unsafe effects": with_flowcore(server.new_database(), Add, steps),
                f"DBOS {dbos.stdout.readline().strip()}": with_dbos,
            }
            _warm_up, *rounds = ([once() for once in contenders.values()] for _ in range(samples + 1))
    print("| Steps a second | Median | Best |\n|---|---|---|")
    for name, seconds in zip(contenders, zip(*rounds, strict=True), strict=True):
        print(f"| {name} | {steps / statistics.median(seconds):,.0f} | {steps / min(seconds):,.0f} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peers", default=".venv-peers/bin/python", help="a Python that has dbos")
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--samples", type=int, default=7)
    args = parser.parse_args()
    main(args.peers, args.steps, args.samples)
