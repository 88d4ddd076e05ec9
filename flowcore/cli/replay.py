"""Run all of a run's code again against its recorded outcomes, with no model, index or network.

With --all, replay every run of --flow in the journal, and group those that the code no longer fits.
"""

import sys
from argparse import ArgumentParser, Namespace
from contextlib import redirect_stdout

import attrs

from flowcore.cli import exits, options, outcome, runs, terminal
from flowcore.cli.exits import UsageError
from flowcore.core import Divergence
from flowcore.runtime import replay


def arguments(parser: ArgumentParser) -> None:
    options.add_run(parser)
    options.add_flow(parser)
    options.add_json(parser)
    parser.add_argument("--all", action="store_true", help="replay all the runs that the options below select")
    runs.add_filters(parser, flow="--name")
    parser.add_argument("--processes", type=int, metavar="N", help="how many replay at once (default: one a core)")


def main(args: Namespace) -> int:
    if args.all:
        return _replay_all(args)
    if runs.filters(args) or args.processes is not None:
        raise UsageError("The filters and --processes are for many runs. Add --all, or leave them out.")
    recording = options.recording(args)
    loaded = options.flow(args, recording)
    with redirect_stdout(sys.stderr):
        run = replay(loaded.flow, recording, state_type=loaded.state_type, raises=False)
    outcome.print_result(run, args.json)
    if run.status == "failed" and run.error is not None:
        exits.complain(run.error)
    if not isinstance(run.error, Divergence):
        effects = terminal.count(len(recording.stored.effects), "effect")
        terminal.note(f"Replayed {effects} of run {run.id} offline. Its status is {run.status}, as recorded.")
    return {"done": exits.DONE, "paused": exits.PAUSED}.get(run.status, exits.FAILED)


def _replay_all(args: Namespace) -> int:
    from flowcore.testing import replay_all

    if args.run is not None:
        raise UsageError("--all takes no RUN. Select runs with the filters, or name a journal with --journal.")
    if args.flow is None:
        raise UsageError("--all needs the code to replay. Name it: --flow file.py:name.")
    loaded, filters = options.flow(args), runs.filters(args)
    with options.journal(args) as journal, redirect_stdout(sys.stderr):
        found = replay_all(loaded.flow, journal, state_type=loaded.state_type, processes=args.processes, **filters)
    if args.json:
        terminal.say_json(attrs.asdict(found))
    else:
        terminal.say(str(found))
    return exits.FAILED if found.groups else exits.DONE
