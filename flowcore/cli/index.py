"""Bring a folder's index up to date, reading only the files that changed, and list each file that was skipped."""

from argparse import ArgumentParser, Namespace

import attrs

from flowcore.cli import exits, folders, options, terminal


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("folder", metavar="FOLDER")
    parser.add_argument("--hybrid", action="store_true", help="search by meaning too, from now on")
    parser.add_argument("--embed", metavar="PROVIDER/MODEL", help="--hybrid, with this embedding model and not local")
    folders.add_index(parser)
    options.add_json(parser)


def main(args: Namespace) -> int:
    index, report = folders.synced(args.folder, args.index, args.embed or ("local" if args.hybrid else None))
    if args.json:
        facts = {"index": str(index.path), "passages": len(index), "embedded_with": index.embedded_with}
        terminal.say_json(facts | attrs.asdict(report))
    else:
        for line in folders.skips(report):
            terminal.say(line)
        tally = ", ".join(f"{len(names):,} {what}" for what, names in attrs.asdict(report).items())
        hybrid = f", embedded with {index.embedded_with}" if index.embedded_with else ""
        terminal.say(f"Files: {tally}. {terminal.count(len(index), 'passage')} in {index.path}{hybrid}.")
    folders.require_passages(index, args.folder)
    return exits.DONE
