"""Delete a run, or the runs that match all the options, with all the content that only they use."""

from argparse import ArgumentParser, Namespace

from flowcore.cli import exits, options, runs, terminal
from flowcore.cli.exits import UsageError


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("run", nargs="?", metavar="RUN", help="a run's whole id")
    parser.add_argument("--thread", metavar="NAME", help="the turns of this conversation, and their forks")
    runs.add_meta(parser, "the runs with this in their meta, and their forks")
    parser.add_argument(
        "--before",
        metavar="TIME",
        help=f"the runs that ended before then, but for each thread's last: {runs.TIME_FORMS}",
    )
    options.add_journal(parser)
    options.add_json(parser)


def main(args: Namespace) -> int:
    if (args.run is None) == (args.thread is None and not args.meta and args.before is None):
        raise UsageError("Say what to delete: either a run's id, or any of --thread, --meta and --before.")
    meta, before = runs.meta_of(args.meta), runs.time_of(args.before, "--before")
    with options.journal(args) as journal:
        count = journal.delete(args.run, thread=args.thread, meta=meta, before=before)
    if args.json:
        terminal.say_json({"deleted": count})
    else:
        terminal.say(f"Deleted {terminal.count(count, 'run')}.")
    return exits.DONE
