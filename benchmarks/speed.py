"""flowcore's speed against its targets, and then its overhead beside its peers. `make bench` runs this."""

import argparse
import os
import platform
import tempfile
from functools import cache

import conversations
import growth
import overhead
from peers.work import NAP

measured = cache(overhead.measured)


def beside_peers(options):
    figure = measured(options.peers, options.passes)
    over = figure("flowcore", "concurrent") / (3 * NAP)
    yield "1,000 runs at once", f"{over:.2f} times the floor", "1.3 times", over <= 1.3
    for form, label in overhead.FORMS.items():
        ahead = {work: figure("neograph", work) / figure("flowcore", work + form) for work in overhead.PURE}
        each = ", ".join(f"`{work}` {times:.2f}" for work, times in ahead.items())
        yield f"pure nodes{label}", f"{each} times as fast as NeoGraph", "ahead on every row", min(ahead.values()) > 1
    share = figure("flowcore", "import-run") / figure("langgraph", "import")
    yield "`from flowcore import node, run`", f"{share:.2f} of LangGraph's import", "0.1", share <= 0.1


ROWS = {
    "agent": conversations.real_agent,
    "fake": conversations.fake_agent,
    "thread": conversations.threads,
    "questions": conversations.questions,
    "memory": growth.journaled_loop,
    "growth": growth.ten_times,
    "overhead": beside_peers,
}


def table(heads, rows):
    print(f"\n| {' | '.join(heads)} |\n{'|---' * len(heads)}|")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", required=True, help="the Python of an environment that has peers/requirements.txt")
    parser.add_argument("--row", choices=ROWS, action="append", help="run only these rows")
    parser.add_argument("--passes", type=int, default=3, help="how often the things compared take turns")
    options = parser.parse_args()
    names = options.row or ROWS
    print(f"{os.cpu_count()} {platform.machine()} cores, {platform.system()}, Python {platform.python_version()}")
    with tempfile.TemporaryDirectory() as options.folder:
        rows = (row for name in names for row in ROWS[name](options))
        table(("work", "flowcore", "target", ""), ((*row, "met" if met else "**missed**") for *row, met in rows))
    if "overhead" in names:
        figure = measured(options.peers, options.passes)
        peers = [f"{name} {figure(name.lower(), 'seq', 'version')}" for name in ("NeoGraph", "LangGraph")]
        table(("work", "flowcore", *peers), overhead.rows(figure))


if __name__ == "__main__":
    main()
