"""Bring a folder's index up to date, reading only the files that changed, and list each file that was skipped."""

from argparse import ArgumentParser, Namespace

import attrs

from flowcore.cli import exits, folders, options, terminal


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("folder", metavar="FOLDER")
    parser.add_argument("--hybrid", action="store_true", help="search by meaning too, from now on")
    parser.add_argument("--embed", metavar="PROVIDER/MODEL", help="--hybrid, with this embedding model and not local")
    folders.add_index(parser)
    folders.add_reading(parser)
    options.add_json(parser)


def main(args: Namespace) -> int:
    index, report = folders.synced(args.folder, args.index, args.embed or ("local" if args.hybrid else None), args)
    if args.json:
        facts = {"index": str(index.path), "passages": len(index), "embedded_with": index.embedded_with}
        terminal.say_json(facts | attrs.asdict(report))
    else:
        for line in folders.skips(report):
            terminal.say(line)
        listed = attrs.asdict(report, filter=attrs.filters.exclude("ignored"))
        tally = ", ".join(f"{len(names):,} {what}" for what, names in listed.items())
        hybrid = f", embedded with {index.embedded_with}" if index.embedded_with else ""
        passages = terminal.count(len(index), "passage")
        terminal.say(f"Files: {tally}.{folders.ignored(report)} {passages} in {index.path}{hybrid}.")
    folders.require_passages(index, args.folder, report)
    return exits.DONE
