"""Cancel a run, whichever worker has it. Its clean-up effects run, unless it is paused or has not started."""

import asyncio
from argparse import ArgumentParser, Namespace

from flowcore.cli import exits, options, terminal
from flowcore.journal.runs.summaries import ENDED
from flowcore.runtime import Engine


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a run's id, or the start of it")
    options.add_journal(parser)


def main(args: Namespace) -> int:
    with options.journal(args) as journal:
        run_id = options.find_run(journal, args.run)
        before = journal.summary(run_id)
        asyncio.run(Engine(journal).cancel(run_id))
        after = journal.summary(run_id)
    if before is not None and before.status in ENDED:
        terminal.note(f"Run {run_id} had ended already: it is {before.status}.")
    elif after is not None and after.status in ENDED:
        terminal.note(f"Run {run_id} is {after.status}.")
    else:
        terminal.note(f"Run {run_id} is to be cancelled. A worker will run its clean-up, and end it.")
    return exits.DONE
