"""Look for faults in a flow, by simulating runs of it with no model. With --pending, find the runs it would strand."""

import math
import re
import sys
from argparse import ArgumentParser, Namespace
from contextlib import redirect_stdout, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from flowcore.cli import authored, exits, options, terminal, upgrading, values
from flowcore.cli.exits import UsageError
from flowcore.cli.loading import Loaded
from flowcore.core import Divergence, FlowError, MissingExtra
from flowcore.core.values import ops_of
from flowcore.journal import Recording
from flowcore.runtime.states import read_state, recorded_schema

if TYPE_CHECKING:
    from flowcore.testing import Report

_ALL = object()  # what a bare --like stands for


def arguments(parser: ArgumentParser) -> None:
    options.add_flow(parser, "flow")
    options.add_set(parser)
    parser.add_argument("--examples", type=int, default=100, metavar="N", help="how many runs to try (default: 100)")
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="another seed tries other runs")
    parser.add_argument(
        "--minutes", type=float, default=0, metavar="N", help="search this long, and try what it found first next time"
    )
    parser.add_argument(
        "--like",
        nargs="?",
        const=_ALL,
        metavar="RUN",
        help="stay near this run's input and replies: an id, or a recording (default: all the flow's runs)",
    )
    parser.add_argument("--skip", action="append", default=[], metavar="LAW", help="leave a law out; may be repeated")
    parser.add_argument("--pending", action="store_true", help="try this code on unfinished runs and idle threads")
    upgrading.add_options(parser)
    options.add_journal(parser)
    options.add_json(parser)


def main(args: Namespace) -> int:
    if args.examples < 1:
        raise UsageError(f"--examples takes 1 or more, not {args.examples}.")
    if not 0 <= args.minutes < math.inf:
        raise UsageError(f"--minutes takes 0 or more, not {args.minutes}.")
    if args.set and args.like is not None:
        raise UsageError("--like takes the input from its run. Leave out --set, or --like.")
    if args.pending and (args.set or args.like is not None or args.minutes or args.skip):
        raise UsageError("--pending simulates no run. Leave out --set, --like, --minutes and --skip.")
    if not args.pending and (args.upgrade or args.renamed):
        raise UsageError("--upgrade and --renamed say how stored runs are to go on. Add --pending.")
    loaded = options.flow(args)
    if args.pending:
        from flowcore.cli.stranding import check_pending

        return check_pending(loaded, args)
    if loaded.authored is not None and find_spec("hypothesis") is None:
        terminal.note(f"No run was simulated. {MissingExtra('That', 'testing')}")
        return authored.check(loaded.authored, args)
    try:
        report = _simulate(loaded, args)
    except AssertionError as fault:
        if args.json:
            terminal.say_json({"passed": False, "fault": str(fault)})
        else:
            terminal.say(str(fault))
        return exits.FAILED
    found = {"passed": True, "runs": report.runs, "done": report.done, "untaken": report.untaken}
    found |= {"variations": report.variations, "unreached": report.unreached, "remarks": report.remarks}
    if loaded.authored is not None:
        authored.check(loaded.authored, args, **found)
    elif args.json:
        terminal.say_json(found)
    if not args.json:
        terminal.say(f"No fault found in {report}")
    return exits.DONE


def _simulate(loaded: Loaded, args: Namespace) -> "Report":
    from flowcore.testing import check_flow, states

    like: list[Recording] | None = None
    inputs: Any = None
    if args.like is None:
        cls = loaded.state_class
        fixed = {op.name: op.value for op in ops_of(values.patch_of(cls, args.set)) if op.verb == "write"}
        inputs = states(cls, **fixed) if fixed else cls
    else:
        like = _runs_of(loaded, args) if args.like is _ALL else [options.find_recording(args, args.like)]
        classes = (recorded_schema(loaded.flow.compiled, run, loaded.state_type).cls for run in like)
        like = [Recording(run.entries, cls) for run, cls in zip(like, classes, strict=True)]
    corpus = _corpus_of(args.flow)
    terminal.status("Simulating runs...")
    with redirect_stdout(sys.stderr):  # What the flow prints is no result.
        return check_flow(
            loaded.flow,
            inputs,
            like=like,
            examples=args.examples,
            seed=args.seed,
            skip=args.skip,
            minutes=args.minutes,
            corpus=corpus if args.minutes or corpus.exists() else None,
        )


def _runs_of(loaded: Loaded, args: Namespace) -> list[Recording]:
    """The journal's runs that are of this flow, or of an earlier version: their input fits, and they share a node."""
    from flowcore.testing.replaying import node_names

    compiled, found = loaded.flow.compiled, []
    with options.journal(args) as journal:
        for run in (journal.recording(summary.id) for summary in journal.runs()):
            with suppress(FlowError, Divergence):
                read_state(recorded_schema(compiled, run, loaded.state_type), run.started.input, run.run_id)
                if node_names(run.started.flow) & node_names(compiled.shape):
                    found.append(run)
        if not found:
            raise UsageError(f"{journal.database.name} has no run of this flow. Make one, or name another --journal.")
    return found


def _corpus_of(flow: str) -> Path:
    return options.HOME / "corpus" / f"{re.sub(r'[^A-Za-z0-9_.-]+', '-', flow).strip('.-')[-100:]}.json"
