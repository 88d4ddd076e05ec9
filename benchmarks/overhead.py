"""flowcore beside LangGraph and NeoGraph on nodes that do next to nothing. `speed.py` prints it."""

import json
import statistics
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

PEERS = Path(__file__).parent / "peers"
PURE = {"seq": "a run", "par": "a run", "loop": "a round", "map": "an item"}
FORMS = {"": "", "-graph": " as a `Graph`"}


def measured(peers, passes):
    """A function that gives a library's figure for a work. The libraries take turns, since a machine's speed drifts."""
    samples = defaultdict(list)

    def figure(library, work, key="value"):
        if len(results := samples[library, work]) == number:
            python = sys.executable if library == "flowcore" else peers
            results.append(json.loads(subprocess.check_output([python, PEERS / f"with_{library}.py", work])))
        return (statistics.median if key == "slowdown" else min)(result[key] for result in results)

    for number in range(passes):
        print(f"Pass {number + 1} of {passes}", file=sys.stderr)
        list(rows(figure))
    return figure


def rows(figure):
    """Each row has the work, and the figures of flowcore, NeoGraph and LangGraph."""

    def row(label, show, work, neograph=None, langgraph=None, key="value"):
        ours, peers = figure("flowcore", work, key), {"neograph": neograph, "langgraph": langgraph}
        cells = [beside(figure(peer, theirs, key), ours, show) if theirs else "" for peer, theirs in peers.items()]
        return label, show(ours), *cells

    for form, label in FORMS.items():
        for work, unit in PURE.items():
            yield row(f"`{work}`{label}, {unit}", micro, work + form, work, work)
    yield row("`seq`, an effect in each node", micro, "seq-effects")
    for work, label in (("durable", "safe"), ("durable-synced", "unsafe and synced")):
        yield row(f"`durable`, {label}, a round", micro, work, langgraph=work)
    yield row("`history`", mega, "history", langgraph="history")
    yield row("`history` as 500 runs of a thread", mega, "thread")
    yield row("its turn 500 against turn 50", "{:.1f}x".format, "thread", key="slowdown")
    for work in ("concurrent", "uneven"):
        yield row(f"`{work}`", seconds, work, langgraph=work)
    yield row("`concurrent`, peak memory", mega, "concurrent", langgraph="concurrent", key="memory")
    starts = {"import": "import flowcore", "import-run": "from flowcore import node, run", "help": "flowcore --help"}
    for work, label in starts.items():
        yield row(f"`{label}`", seconds, work, langgraph="import")


def beside(theirs, ours, show):
    return f"{show(theirs)} ({theirs / ours:,.{2 if theirs < 3 * ours else 0}f}x)"


def micro(value):
    return f"{value * 1e6:,.{1 if value < 1e-4 else 0}f} µs"


def seconds(value):
    return f"{value:.3f} s"


def mega(value):
    return f"{value / 1e6:.2f} MB"
