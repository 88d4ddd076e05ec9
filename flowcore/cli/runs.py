"""List the recorded runs, oldest first. A pipe gets the columns id, status, flow, started, seconds and thread."""

import json
import re
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from datetime import datetime
from typing import Any

import attrs

from flowcore.cli import exits, options, terminal
from flowcore.cli.exits import UsageError
from flowcore.core.values import untagged
from flowcore.journal import RunSummary
from flowcore.journal.runs.summaries import STATUSES

TIME_FORMS = "a local time such as 2026-03-01 or 2026-03-01T14:30, or an age such as 90m, 12h or 30d"
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_HEADER = ("id", "status", "flow", "started", "seconds", "thread")
_COLOURS = {"done": "green", "failed": "red", "paused": "yellow", "interrupted": "yellow", "running": "cyan"}


def arguments(parser: ArgumentParser) -> None:
    add_filters(parser)
    options.add_journal(parser)
    options.add_json(parser)


def main(args: Namespace) -> int:
    wanted = filters(args)
    with options.journal(args) as journal:
        runs = journal.runs(**wanted)
    if args.json:
        terminal.say_json([untagged(attrs.asdict(run)) for run in runs])
    elif runs:
        terminal.table(_HEADER, map(_row, runs), _COLOURS)
        for run in runs:
            for remark in _remarks(run):
                terminal.note(terminal.one_line(remark))
    else:
        terminal.note(f"There are no {'such ' if wanted else ''}runs in {journal.database.name}.")
    return exits.DONE


def add_filters(parser: ArgumentParser, flow: str = "--flow") -> None:
    """The options that choose runs. A command whose --flow names code gives `flow` another name."""
    parser.add_argument("--status", help=f"{', '.join(STATUSES)}; or unfinished")
    parser.add_argument("--thread", metavar="NAME", help="only the turns of this conversation")
    parser.add_argument(flow, dest="flow_name", metavar="NAME", help="only the runs of the flow of this name")
    add_meta(parser, "only those with this in their meta")
    parser.add_argument("--since", metavar="TIME", help=f"only those started since then: {TIME_FORMS}")
    parser.add_argument("--before", metavar="TIME", help="only those started before then")
    parser.add_argument("--waiting", action="store_true", help="only those that wait for a person")
    parser.add_argument("--forked-from", metavar="RUN", help="only the forks of this run")
    parser.add_argument("--last", type=int, metavar="N", help="only the latest N")
    parser.add_argument("--older-than", metavar="RUN", help="only those before this run; with --last, the next page")


def filters(args: Namespace) -> dict[str, Any]:
    """The keywords of `Journal.runs` that were given."""
    if args.last is not None and args.last < 1:
        raise UsageError(f"--last takes a number of at least 1, not {args.last}.")
    given = {
        **{name: getattr(args, name) for name in ("thread", "forked_from", "last", "older_than")},
        "status": args.status and args.status.lower(),
        "flow": args.flow_name,
        "meta": meta_of(args.meta),
        "since": time_of(args.since, "--since"),
        "before": time_of(args.before, "--before"),
        "waiting": args.waiting or None,
    }
    return {name: value for name, value in given.items() if value is not None}


def add_meta(parser: ArgumentParser, what: str) -> None:
    parser.add_argument(
        "--meta",
        action="append",
        default=[],
        metavar="KEY=TEXT",
        help=f"{what}; KEY:=JSON for a value that is not text, as in user:=42; may be repeated",
    )


def meta_of(pairs: list[str]) -> dict[str, Any] | None:
    """The text 42 and the number 42 may be two users, so which is meant is never guessed."""
    meta: dict[str, Any] = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        name = key.removesuffix(":")
        if not (name and equals):
            raise UsageError(f"--meta takes KEY=TEXT or KEY:=JSON, as in user=ann, not {pair!r}.")
        if name in meta:
            raise UsageError(f"--meta gives {name!r} twice, and a run has only one value for it. Give one at a time.")
        try:
            meta[name] = value if name == key else json.loads(value)
        except (ValueError, RecursionError):
            raise UsageError(f"--meta {name}:= takes JSON, not {value!r}. For text, write {name}=.") from None
    return meta or None


def time_of(text: str | None, option: str) -> float | None:
    if text is None:
        return None
    if ago := re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhdw])", text.strip()):
        return time.time() - float(ago[1]) * _SECONDS[ago[2]]
    try:
        return datetime.fromisoformat(text.strip()).timestamp()
    except (ValueError, OverflowError):
        raise UsageError(f"{option} takes {TIME_FORMS}, not {text!r}.") from None


def _remarks(run: RunSummary) -> Iterator[str]:
    if run.in_doubt:
        yield f"In doubt in run {run.id}: {', '.join(run.in_doubt)}"
    if run.note:
        yield f"A worker left run {run.id}: {run.note}"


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
