"""Write a run as one HTML file that needs no network, and open it. Two runs are shown side by side.

With --thread the file holds a whole conversation. With --serve there is no file: the whole journal can be browsed.

None of the run's code is imported. --flow and --handlers only go into the commands that the page offers.
"""

import asyncio
import os
import re
import secrets
import sys
import webbrowser
from argparse import ArgumentParser, Namespace
from contextlib import suppress
from functools import partial
from pathlib import Path
from threading import Thread
from urllib.parse import urlencode

import attrs

from flowcore.cli import exits, options, terminal
from flowcore.cli.exits import UsageError
from flowcore.journal import Journal, Recording
from flowcore.journal.journal import is_url
from flowcore.nodes.registry import flows
from flowcore.viewer import ForkCommand, as_html
from flowcore.viewer.browsing.site import Site
from flowcore.viewer.forking import PLACEHOLDER


def arguments(parser: ArgumentParser) -> None:
    options.add_run(parser)
    parser.add_argument("other", nargs="?", metavar="RUN", help="a second run, to compare with the first")
    parser.add_argument("--thread", metavar="NAME", help="every turn of this conversation, in place of a run")
    parser.add_argument("--serve", action="store_true", help="browse the journal, on this machine, until Ctrl-C")
    parser.add_argument("--port", type=int, help="the port of --serve (default: any free one)")
    parser.add_argument("--out", metavar="FILE.html", help=f"where to write (default: {options.HOME}/views/RUN.html)")
    parser.add_argument("--no-open", action="store_true", help="start no browser")
    parser.add_argument("--flow", metavar="FLOW", help="the --flow of the page's commands")
    parser.add_argument("--handlers", metavar="MODULE:NAME", help="their --handlers")


def main(args: Namespace) -> int:
    if args.out is not None and Path(args.out).suffix.lower() not in (".html", ".htm"):  # spare a journal or a source
        raise UsageError(f"--out takes a file whose name ends in .html, not {args.out!r}.")
    if args.thread is not None and args.run is not None:
        raise UsageError("--thread shows every turn of a conversation, so it takes no RUN. Give one or the other.")
    if args.serve and args.out is not None:
        raise UsageError("--serve writes no file, so it takes no --out.")
    if args.port is not None and not args.serve:
        raise UsageError("--port is for --serve. Add that, or leave it out.")
    if args.serve:
        return _serve(args)
    names, page = _of_runs(args) if args.thread is None else _of_thread(args)
    path = _usual_path(names) if args.out is None else Path(args.out).expanduser()
    _write(path, page)
    terminal.say(terminal.one_line(str(path)))
    if not args.no_open and not webbrowser.open(path.resolve().as_uri()):
        terminal.note("No browser could be started. Open the file in one.")
    return exits.DONE


def _of_runs(args: Namespace) -> tuple[list[str], str]:
    named = [args.run] if args.other is None else [args.run, args.other]
    recordings = [options.find_recording(args, run) for run in named]
    forks = [_fork(args, run, recording) for run, recording in zip(named, recordings, strict=True)]
    return [recording.run_id for recording in recordings], as_html(*recordings, forks=forks)


def _of_thread(args: Namespace) -> tuple[list[str], str]:
    with options.journal(args) as journal:
        return [f"thread-{args.thread}"], Site(journal, partial(_fork, args, None)).thread_file(args.thread)


def _serve(args: Namespace) -> int:
    from flowcore.serve.listening import listen, serve_on, url_of
    from flowcore.serve.viewing import viewer_app

    options.require_journal(args, "there is nothing to browse")
    with options.journal(args) as journal, listen("127.0.0.1", args.port or 0) as listening:
        token, first = secrets.token_urlsafe(24), _first_page(args, journal)
        url = f"{url_of(listening)}/{token}/{first}"
        terminal.say(url)
        sys.stdout.flush()
        terminal.note("Whoever has this address can read every run, and answer those that wait. Ctrl-C stops it.")
        if not args.no_open:  # A browser in the terminal would not return until it was closed.
            Thread(target=webbrowser.open, args=(url,), daemon=True).start()
        with suppress(KeyboardInterrupt):
            asyncio.run(serve_on(listening, viewer_app(journal, token, partial(_fork, args, None))))
    return exits.DONE


def _first_page(args: Namespace, journal: Journal) -> str:
    """Reading the journal now tells of one that cannot be opened, before any browser is."""
    journal.runs(last=1)
    named = {key: options.find_run(journal, run) for key, run in (("id", args.run), ("other", args.other)) if run}
    if named:
        return f"run?{urlencode(named)}"
    return "" if args.thread is None else f"thread?{urlencode({'name': args.thread})}"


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


def _usual_path(names: list[str]) -> Path:
    name = "+".join(re.sub(r"[^A-Za-z0-9_-]", "_", name)[:80] for name in names)
    return options.HOME / "views" / f"{name}.html"


def _write(path: Path, page: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(page, encoding="utf-8")
    except OSError as error:
        raise UsageError(f"{path} cannot be written: {error.strerror}. Name another file with --out.") from None
