"""Answer a question from the documents in a folder, list the sources, and record the run."""

import os
import sys
from argparse import ArgumentParser, Namespace

from flowcore.cli import folders, live, options, outcome, terminal
from flowcore.handlers import sources
from flowcore.nodes.ask import PASSAGES, Question, ask
from flowcore.nodes.rag_chat import LARGE_PROMPTS
from flowcore.runtime import run


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("folder", metavar="FOLDER")
    parser.add_argument("question", metavar="QUESTION", nargs="+", help="or - to read it from stdin")
    parser.add_argument("-k", type=int, help="passages for the model (default: 3 for a local one, or else 15)")
    folders.add_where(parser)
    options.add_model(parser)
    folders.add_index(parser)
    folders.add_reading(parser)
    options.add_journal(parser)
    options.add_json(parser)


def main(args: Namespace) -> int:
    is_small = folders.has_small_model(args)
    k = (PASSAGES if is_small else LARGE_PROMPTS.passages) if args.k is None else folders.checked_k(args.k)
    question = folders.question(args.question, "question")
    state = Question(question=question, k=k, where=folders.where(args), numbered=not is_small)
    model = options.model(args)
    with options.journal(args) as journal:
        handlers = model | sources(docs=folders.searchable(args.folder, args.index, args))
        meta = {"folder": os.path.realpath(os.path.expanduser(args.folder)), **options.model_meta(args)}
        # A pipe gets the answer whole, since what a broken attempt had written could not be taken back.
        with live.watched(args, streams=terminal.is_terminal(sys.stdout) and not args.json) as watch:
            done = run(ask, state, handlers, journal=journal, meta=meta, observers=[watch], raises=False)
    return outcome.report(done, args, streamed=watch.streams)
