"""Look for faults in a flow. With --pending, say which unfinished runs this code would strand."""

from argparse import ArgumentParser, Namespace

from flowcore.cli import authored, options
from flowcore.cli.exits import UsageError


def arguments(parser: ArgumentParser) -> None:
    options.add_flow(parser, "flow")
    parser.add_argument("--pending", action="store_true", help="check the journal's unfinished runs against this code")
    options.add_journal(parser)
    options.add_json(parser)


def main(args: Namespace) -> int:
    loaded = options.flow(args)
    if args.pending:
        from flowcore.cli.stranding import check_pending

        return check_pending(loaded, args)
    if loaded.authored is not None:
        return authored.check(loaded.authored, args)
    raise UsageError("Say what to check: --pending.")
