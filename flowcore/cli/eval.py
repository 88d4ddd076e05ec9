"""Say whether a change is better: try variants of a flow on the same cases, score them, and compare them.

FILE defines the arguments of flowcore.testing.evaluate as variables: flow, variants, scores, and any of cases, live,
stand_ins, judge_with, limits, prices and state_type. With no cases, they are the journal's runs of the flow.
The exit code is 1 if a threshold is missed, or if a case could not be scored.
"""

import math
import re
import sys
from argparse import ArgumentParser, Namespace
from contextlib import redirect_stdout, suppress
from pathlib import Path
from typing import Any

from flowcore.cli import exits, options, runs, terminal, values
from flowcore.cli.exits import UsageError
from flowcore.cli.loading import load_module
from flowcore.core.flow import check_node
from flowcore.journal import Recording
from flowcore.testing import evaluate
from flowcore.testing.evaluation.results import check_thresholds
from flowcore.testing.evaluation.scoring import scores_of
from flowcore.testing.replaying import is_of

_NEEDED = ("flow", "variants")
_OPTIONAL = ("cases", "scores", "live", "stand_ins", "judge_with", "limits", "prices", "state_type")


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a file.py or a module that defines the evaluation")
    for flag, meaning in (("--at-least", "its mean is below VALUE"), ("--max-drop", "it falls by more than VALUE")):
        parser.add_argument(
            flag, action="append", default=[], metavar="SCORE=VALUE", help=f"fail if {meaning}; may be repeated"
        )
    parser.add_argument("--dry-run", action="store_true", help="call nothing, and count the cases that are affected")
    parser.add_argument("--repeats", type=int, default=1, metavar="N", help="how often to try each case (default: 1)")
    parser.add_argument("--concurrency", type=int, default=8, metavar="N", help="cases at once (default: 8)")
    parser.add_argument("--out", metavar="FOLDER", help=f"for the report (default: {options.HOME}/evaluations/FILE)")
    runs.add_filters(parser)
    options.add_journal(parser)
    options.add_json(parser)


def main(args: Namespace) -> int:
    at_least, max_drop = _thresholds(args.at_least, "--at-least"), _thresholds(args.max_drop, "--max-drop")
    if args.dry_run and (at_least or max_drop):
        raise UsageError("A dry run scores nothing, so it can meet no threshold. Leave out one or the other.")
    given = _defined_in(args.file)
    check_thresholds([*at_least, *max_drop], list(scores_of(given.get("scores", {}))))
    filters = runs.filters(args)
    if "cases" not in given:
        given["cases"] = _recorded(args, given, filters)
    elif filters:
        raise UsageError(f"{args.file} has its own cases, and the filters are for a journal's runs. Leave them out.")
    out = Path(args.out or options.HOME / "evaluations" / re.sub(r"\W+", "-", args.file.removesuffix(".py")).strip("-"))
    with redirect_stdout(sys.stderr):
        report = evaluate(**given, repeats=args.repeats, concurrency=args.concurrency, dry_run=args.dry_run, out=out)
    shortfalls = [] if args.dry_run else report.shortfalls(at_least=at_least, max_drop=max_drop)
    if args.json:
        terminal.say_json(report.as_json() | {"shortfalls": shortfalls})
    else:
        terminal.say(str(report))
    if not args.dry_run:
        terminal.note(terminal.one_line(f"The report is {out / 'report.html'}"))
    for shortfall in shortfalls:
        terminal.note(f"failed: {shortfall}")
    return exits.FAILED if shortfalls else exits.DONE


def _thresholds(words: list[str], option: str) -> dict[str, float]:
    found = {}
    for score, text in values.pairs(words, option, "SCORE=VALUE").items():
        found[score] = math.nan
        with suppress(ValueError):
            found[score] = float(text)
        if not math.isfinite(found[score]):
            raise UsageError(f"{option} {score} takes a number such as 0.9, not {text!r}.")
    return found


def _defined_in(file: str) -> dict[str, Any]:
    defined = vars(load_module(file))
    if missing := [name for name in _NEEDED if name not in defined]:
        raise UsageError(f"{file} must define {' and '.join(missing)}. See: flowcore eval --help")
    check_node(defined["flow"], f"The flow of {file}")
    return {name: defined[name] for name in (*_NEEDED, *_OPTIONAL) if name in defined}


def _recorded(args: Namespace, given: dict[str, Any], filters: dict[str, Any]) -> list[Recording]:
    """Unless a status is asked for, these are the runs that are done."""
    with options.journal(args) as journal:
        found = (journal.recording(run.id) for run in journal.runs(**{"status": "done", **filters}))
        cases = [one for one in found if "flow" in filters or is_of(given["flow"], one, given.get("state_type"))]
    if not cases:
        raise UsageError(
            f"{journal.database.name} has no such runs of this flow, so there is nothing to evaluate. "
            f"Check --journal and the filters, or define cases in {args.file}."
        )
    return cases
