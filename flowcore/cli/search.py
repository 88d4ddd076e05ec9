"""Print the passages of a folder's documents that best match a query. No model is asked, and no run is recorded."""

import textwrap
from argparse import ArgumentParser, Namespace

from flowcore.cli import exits, folders, options, terminal
from flowcore.core.values import plain
from flowcore.steps.ask import source_of


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("folder", metavar="FOLDER")
    parser.add_argument("query", metavar="QUERY", nargs="+", help="or - to read it from stdin")
    parser.add_argument("-k", type=int, default=5, help="how many passages (default: 5)")
    folders.add_where(parser)
    folders.add_index(parser)
    folders.add_reading(parser)
    options.add_json(parser)


def main(args: Namespace) -> int:
    query, k, where = folders.question(args.query, "query"), folders.checked_k(args.k), folders.where(args)
    hits = folders.searchable(args.folder, args.index, args).search(query, k, where=where)
    if args.json:
        terminal.say_json([plain(hit) for hit in hits])
    elif hits:
        shown = (f"{terminal.one_line(source_of(hit))}\n{textwrap.indent(hit.text, '  ')}" for hit in hits)
        terminal.say("\n\n".join(shown))
    else:
        terminal.note(f"Nothing in the documents matches the query{' and --where' if where else ''}.")
    return exits.DONE
