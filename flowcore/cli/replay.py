"""Run all of a run's code again against its recorded outcomes, with no model, index or network."""

import sys
from argparse import ArgumentParser, Namespace
from contextlib import redirect_stdout

from flowcore.cli import exits, options, outcome, terminal
from flowcore.core import Divergence
from flowcore.runtime import replay


def arguments(parser: ArgumentParser) -> None:
    options.add_run(parser)
    options.add_flow(parser)
    options.add_json(parser)


def main(args: Namespace) -> int:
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
