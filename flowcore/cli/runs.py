"""List the recorded runs, oldest first. A pipe gets the columns id, status, flow, started, seconds and thread."""

import sys
from argparse import ArgumentParser, Namespace

import attrs

from flowcore.cli import exits, options, terminal
from flowcore.cli.exits import UsageError
from flowcore.core.values import untagged
from flowcore.journal import RunSummary

_HEADER = ("id", "status", "flow", "started", "seconds", "thread")
_COLOURS = {"done": "green", "failed": "red", "paused": "yellow", "interrupted": "yellow", "running": "cyan"}


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--status", help="running, interrupted, paused, done, failed or cancelled")
    parser.add_argument("--thread", metavar="NAME", help="only the turns of this conversation")
    parser.add_argument("--last", type=int, metavar="N", help="only the latest N")
    options.add_journal(parser)
    options.add_json(parser)


def main(args: Namespace) -> int:
    if args.last is not None and args.last < 1:
        raise UsageError(f"--last takes a number of at least 1, not {args.last}.")
    with options.journal(args) as journal:
        last = args.last and min(args.last, sys.maxsize)
        runs = journal.runs(status=args.status and args.status.lower(), thread=args.thread, last=last)
    if args.json:
        terminal.say_json([untagged(attrs.asdict(run)) for run in runs])
    elif runs:
        terminal.table(_HEADER, map(_row, runs), _COLOURS)
        for run in runs:
            if run.in_doubt:
                terminal.note(terminal.one_line(f"In doubt in run {run.id}: {', '.join(run.in_doubt)}"))
    else:
        terminal.note(f"There are no {'such ' if args.status or args.thread else ''}runs in {journal.database.name}.")
    return exits.DONE


def _row(run: RunSummary) -> list[str]:
    seconds = "" if run.ended is None else f"{max(0.0, run.ended - run.started):.1f}"
    flow = run.meta.get("flow")
    return [
        run.id,
        run.status,
        flow if isinstance(flow, str) else run.flow,
        terminal.moment(run.started),
        seconds,
        run.thread or "",
    ]
