"""What `evaluate` pays for on recorded runs of five model calls, and how `replay_all` uses the cores.

python benchmarks/evaluation.py [RUNS]
"""

import sys
import tempfile
import time
from collections.abc import Callable
from functools import reduce
from operator import rshift
from pathlib import Path
from typing import Any

import attrs

from flowcore import Effect, Journal, Node, Patch, node, run
from flowcore.effects import Chat
from flowcore.testing import evaluate, fake, replay_all


@attrs.frozen
class Essay:
    number: int
    text: str = ""


def step(name: str, verb: Callable[[Essay], str]) -> Node[Essay, Any]:
    def ask(s: Essay) -> Effect[Patch[Essay]]:
        return Patch(text=(yield from Chat(f"{verb(s)} {s.number}: {s.text}")).text)

    return node(ask, name=name)


def five_calls(last: Callable[[Essay], str]) -> Node[Essay, Any]:
    return reduce(rshift, [step(f"draft{n}", lambda _: "Improve") for n in range(4)]) >> step("polish", last)


def main(runs: int) -> None:
    calls: list[Chat] = []

    def answer(chat: Chat) -> str:
        calls.append(chat)
        return str(chat.prompt)

    model, deployed = fake(Chat, answer), five_calls(lambda _: "Polish")
    edits = {
        "the last prompt": (five_calls(lambda _: "Shorten"), runs),
        "that of 30 runs": (five_calls(lambda s: "Shorten" if s.number < 30 else "Polish"), min(30, runs)),
    }
    with tempfile.TemporaryDirectory() as folder, Journal(Path(folder, "runs.db")) as journal:
        for number in range(runs):
            run(deployed, Essay(number), model, journal=journal)
        cases = [journal.recording(summary.id) for summary in journal.runs()]
        for name, (flow, expected) in edits.items():
            calls.clear()
            affected = evaluate(flow, cases, {"new": model}, dry_run=True).variants["new"].affected
            paid = evaluate(flow, cases, {"new": model}).variants["new"].paid.calls
            print(f"Editing {name}: {affected:,} of {runs:,} runs are affected, and {len(calls):,} calls are made.")
            assert affected == paid == len(calls) == expected
        seconds = []
        for processes in (1, None):
            began = time.perf_counter()
            assert len(replay_all(deployed, journal, processes=processes).same) == runs
            seconds.append(time.perf_counter() - began)
        print(f"replay_all takes {seconds[0]:.2f} s in one process, and {seconds[1]:.2f} s on all cores.")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1000)
