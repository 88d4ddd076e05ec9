"""Answer a question from the documents in a folder, list the sources, and record the run."""

import os
import sys
from argparse import ArgumentParser, Namespace

from flowcore.cli import folders, live, options, outcome, terminal
from flowcore.cli.exits import UsageError
from flowcore.handlers import sources
from flowcore.nodes.ask import PASSAGES, Question, ask
from flowcore.runtime import run

MAX_PASSAGES = 1000


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("folder", metavar="FOLDER")
    parser.add_argument("question", metavar="QUESTION", nargs="+")
    parser.add_argument("-k", type=int, default=PASSAGES, help=f"passages for the model (default: {PASSAGES})")
    options.add_model(parser)
    folders.add_index(parser)
    options.add_journal(parser)
    options.add_json(parser)


def main(args: Namespace) -> int:
    question = " ".join(args.question).strip()
    if not question:
        raise UsageError("The question is empty. Write it after the folder, in quotes.")
    if not 1 <= args.k <= MAX_PASSAGES:
        raise UsageError(f"-k takes a number of passages from 1 to {MAX_PASSAGES:,}, not {args.k}.")
    model = options.model(args)
    with options.journal(args) as journal:
        handlers = model | sources(docs=folders.searchable(args.folder, args.index))
        meta = {"folder": os.path.realpath(os.path.expanduser(args.folder)), **options.model_meta(args)}
        # A pipe gets the answer whole, since what a broken attempt had written could not be taken back.
        with live.watched(args, streams=terminal.is_terminal(sys.stdout) and not args.json) as watch:
            state = Question(question=question, k=args.k)
            done = run(ask, state, handlers, journal=journal, meta=meta, observers=[watch], raises=False)
    return outcome.report(done, args, streamed=watch.streams)
