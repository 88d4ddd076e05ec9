"""flowcore beside LangGraph and NeoGraph on the same work, in one table. `make bench` runs it."""

import argparse
import json
import os
import platform
import statistics
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import growth

HERE = Path(__file__).parent


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", required=True, help="the Python of an environment that has peers/requirements.txt")
    parser.add_argument(
        "--passes", type=int, default=4, help="the libraries take turns, since a machine's speed drifts"
    )
    parser.add_argument("--no-growth", action="store_true", help="leave out the slow rows of growth.py")
    options, passes = parser.parse_args(), defaultdict(list)

    def figure(library, work, key="value"):
        if len(results := passes[library, work]) == number:
            python = sys.executable if library == "flowcore" else options.peers
            results.append(json.loads(subprocess.check_output([python, HERE / "peers" / f"with_{library}.py", work])))
        return (statistics.median if key == "slowdown" else min)(result[key] for result in results)

    for number in range(options.passes):
        print(f"Pass {number + 1} of {options.passes}", file=sys.stderr)
        table = list(rows(figure))
    print("| work | flowcore | NeoGraph | LangGraph | target | |", "|---|---|---|---|---|---|", *table, sep="\n")
    for label, grown in {} if options.no_growth else growth.ratios().items():
        print(row(f"{label}, at 10x the size", growth.described(*grown), "", "", "12x", max(grown) <= 12))
    versions = {"NeoGraph": figure("neograph", "seq", "version"), "LangGraph": figure("langgraph", "seq", "version")}
    machine = f"{os.cpu_count()} {platform.machine()} cores, {platform.system()}, Python {platform.python_version()}"
    print(f"\n{machine}; {', '.join(f'{name} {version}' for name, version in versions.items())}.")


def rows(figure):
    engine = {"seq": "a run", "par": "a run", "loop": "a round", "map": "an item"}
    for variant, label in (("", ""), ("-graph", " as a `Graph`")):
        for work, unit in engine.items():
            ours = figure("flowcore", work + variant)
            neo, lang = figure("neograph", work), figure("langgraph", work)
            cells = micro(ours), beside(neo, ours, micro), beside(lang, ours, micro)
            yield row(f"`{work}`{label}, {unit}", *cells, "2x NeoGraph", neo >= 2 * ours)
    ours, neo = figure("flowcore", "seq-effects"), figure("neograph", "seq")
    yield row(
        "`seq`, an effect in each node", micro(ours), beside(neo, ours, micro), "", "NeoGraph's with none", neo > ours
    )
    for work, label, times in (("durable", "safe", 5), ("durable-synced", "unsafe, synced", 2)):
        ours, lang = figure("flowcore", work), figure("langgraph", work)
        cells = micro(ours), "", beside(lang, ours, micro)
        yield row(f"`durable`, {label}, a round", *cells, f"{times}x LangGraph", lang >= times * ours)
    ours = figure("flowcore", "history")
    yield row("`history`", mega(ours), "", beside(figure("langgraph", "history"), ours, mega), "1.0 MB", ours <= 1e6)
    ours, slowdown = figure("flowcore", "thread"), figure("flowcore", "thread", "slowdown")
    yield row("`history` as 500 runs of a thread", mega(ours), "", "", "1.5 MB", ours <= 1.5e6)
    yield row("its turn 500 against turn 50", f"{slowdown:.1f}x", "", "", "3x", slowdown <= 3)
    for work, floor, times in (("concurrent", 0.15, 1.5), ("uneven", 0.5, 1.05)):
        ours = figure("flowcore", work)
        cells = seconds(ours), "", beside(figure("langgraph", work), ours, seconds)
        yield row(f"`{work}`", *cells, f"{times}x the floor of {floor} s", ours <= times * floor)
    ours, lang = (figure(library, "concurrent", "memory") for library in ("flowcore", "langgraph"))
    yield row(
        "`concurrent`, peak memory", mega(ours), "", beside(lang, ours, mega), "half LangGraph's", lang >= 2 * ours
    )
    for work, label, times in (
        ("import", "`import flowcore`", 10),
        ("import-run", "`from flowcore import node, run`", 10),
        ("help", "`flowcore --help`", 5),
    ):
        ours, lang = figure("flowcore", work), figure("langgraph", "import")
        yield row(
            label, seconds(ours), "", beside(lang, ours, seconds), f"{times}x LangGraph's import", lang >= times * ours
        )


def row(label, ours, neograph, langgraph, target, met):
    return f"| {label} | {ours} | {neograph} | {langgraph} | {target} | {'met' if met else '**missed**'} |"


def beside(theirs, ours, show):
    return f"{show(theirs)} ({theirs / ours:,.{2 if theirs < 3 * ours else 0}f}x)"


def micro(value):
    return f"{value * 1e6:,.{1 if value < 1e-4 else 0}f} µs"


def seconds(value):
    return f"{value:.3f} s"


def mega(value):
    return f"{value / 1e6:.2f} MB"


if __name__ == "__main__":
    main()
