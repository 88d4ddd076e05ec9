"""Write a run as one HTML file that needs no network, and open it. Two runs are shown side by side.

None of the run's code is imported. --flow and --handlers only go into the fork commands that the page offers.
"""

import os
import re
import webbrowser
from argparse import ArgumentParser, Namespace
from pathlib import Path

import attrs

from flowcore.cli import exits, options, terminal
from flowcore.cli.exits import UsageError
from flowcore.journal import Recording
from flowcore.journal.journal import is_url
from flowcore.nodes.registry import flows
from flowcore.viewer import ForkCommand, as_html
from flowcore.viewer.forking import PLACEHOLDER


def arguments(parser: ArgumentParser) -> None:
    options.add_run(parser)
    parser.add_argument("other", nargs="?", metavar="RUN", help="a second run, to compare with the first")
    parser.add_argument("--out", metavar="FILE.html", help=f"where to write (default: {options.HOME}/views/RUN.html)")
    parser.add_argument("--no-open", action="store_true", help="only write the file")
    parser.add_argument("--flow", metavar="FLOW", help="the --flow of the page's fork commands")
    parser.add_argument("--handlers", metavar="MODULE:NAME", help="their --handlers")


def main(args: Namespace) -> int:
    if args.out is not None and Path(args.out).suffix.lower() not in (".html", ".htm"):  # spare a journal or a source
        raise UsageError(f"--out takes a file whose name ends in .html, not {args.out!r}.")
    named = [args.run] if args.other is None else [args.run, args.other]
    recordings = [options.find_recording(args, run) for run in named]
    forks = [_fork(args, run, recording) for run, recording in zip(named, recordings, strict=True)]
    path = _usual_path(recordings) if args.out is None else Path(args.out).expanduser()
    _write(path, as_html(*recordings, forks=forks))
    terminal.say(terminal.one_line(str(path)))
    if not args.no_open and not webbrowser.open(path.resolve().as_uri()):
        terminal.note("No browser could be started. Open the file in one.")
    return exits.DONE


def _fork(args: Namespace, run: str | None, recording: Recording) -> ForkCommand:
    """The command that forks `recording`, from the folder in which this one was given."""
    known, shape = ForkCommand.of(recording), recording.started.flow
    given = {"flow": args.flow, "handlers": args.handlers}
    chosen = {**known.options, **{name: value for name, value in given.items() if value is not None}}
    if chosen["flow"] == PLACEHOLDER and shape.get("type") == "group" and str(shape.get("name")) in flows.names():
        del chosen["flow"]
    if is_url(args.journal):  # it may hold a password, and pages get passed around
        known = attrs.evolve(known, hint="Have the journal's URL in FLOWCORE_JOURNAL.")
    elif args.journal != options.DEFAULT_JOURNAL:
        chosen["journal"] = args.journal
    return attrs.evolve(known, run=run if run and os.path.isfile(run) else known.run, options=chosen)


def _usual_path(recordings: list[Recording]) -> Path:
    name = "+".join(re.sub(r"[^A-Za-z0-9_-]", "_", recording.run_id)[:80] for recording in recordings)
    return options.HOME / "views" / f"{name}.html"


def _write(path: Path, page: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(page, encoding="utf-8")
    except OSError as error:
        raise UsageError(f"{path} cannot be written: {error.strerror}. Name another file with --out.") from None
