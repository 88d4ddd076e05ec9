"""Compare two runs: their input, requests, replies, patches, last state and usage.

With one run, a fork is compared with its original, and any other run with the latest.
With none, the latest is compared with its original, or else with the run before it.
"""

from argparse import ArgumentParser, Namespace

import attrs

from flowcore.cli import exits, options, outcome, terminal
from flowcore.cli.exits import UsageError
from flowcore.journal import Recording, diff


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("a", nargs="?", metavar="RUN", help="a run's id or the start of it, or a recording's file")
    parser.add_argument("b", nargs="?", metavar="RUN")
    parser.add_argument("--exit-code", action="store_true", help="exit with 1 if the runs differ")
    options.add_journal(parser)
    options.add_json(parser)


def main(args: Namespace) -> int:
    a, b = _pair(args)
    found = diff(a, b)
    if args.json:
        usage = [outcome.usage_data(side) for side in found.usage]
        terminal.say_json({"runs": [a.run_id, b.run_id], **attrs.asdict(found), "usage": usage})
    else:
        terminal.say(f"- run {terminal.one_line(a.run_id)}\n+ run {terminal.one_line(b.run_id)}\n{found}")
    return exits.FAILED if found and args.exit_code else exits.DONE


def _pair(args: Namespace) -> tuple[Recording, Recording]:
    given = options.find_recording(args, args.a)
    if args.b is not None:
        return given, options.find_recording(args, args.b)
    with options.journal(args) as journal:
        if (original := given.started.forked_from) is not None:
            if journal.summary(original) is None:
                raise UsageError(f"Run {given.run_id} is a fork of {original}, which the journal lacks. Name two runs.")
            return journal.recording(original), given
        latest = [run.id for run in journal.runs(last=2)]
        if latest and latest[-1] != given.run_id:
            return given, journal.recording(latest[-1])
        if len(latest) < 2:
            raise UsageError(f"There is no other run to compare {given.run_id} with. Fork it, or name two runs.")
        return journal.recording(latest[0]), given
