"""Print what a run did: each node, with its requests, replies and patch. It needs none of the run's code."""

import shutil
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

import attrs

from flowcore.cli import exits, options, terminal
from flowcore.cli.exits import UsageError
from flowcore.core.values import untagged
from flowcore.journal import Recording
from flowcore.journal.forms import FORMAT, to_data
from flowcore.viewer import as_text


def arguments(parser: ArgumentParser) -> None:
    options.add_run(parser)
    parser.add_argument("--full", action="store_true", help="cut no line to the terminal's width")
    parser.add_argument("--save", metavar="FILE.jsonl", help="write the recording to a file instead")
    options.add_json(parser)


def main(args: Namespace) -> int:
    recording = options.recording(args)
    if args.save is not None:
        if Path(args.save).suffix.lower() != ".jsonl":  # so that a slip overwrites no journal or source file
            raise UsageError(f"--save takes a file whose name ends in .jsonl, not {args.save!r}.")
        recording.save(args.save)
        terminal.note(f"Saved run {recording.run_id} to {args.save}.")
    elif args.json:
        terminal.say_json(_as_data(recording))
    else:
        fits = terminal.is_terminal(sys.stdout) and not args.full
        terminal.say(as_text(recording, width=shutil.get_terminal_size().columns if fits else None))
    return exits.DONE


def _as_data(recording: Recording) -> dict[str, Any]:
    return {
        "id": recording.run_id,
        "status": recording.status,
        "state": untagged(recording.stored.last_state),
        "pending": [attrs.asdict(waiting) for waiting in recording.ended.pending] if recording.ended else [],
        "in_doubt": recording.in_doubt,
        "version": FORMAT,
        "entries": [untagged(to_data(entry)) for entry in recording.entries],
    }
