"""Go on with a run that paused, failed, was cancelled or lost its process. No finished effect is repeated.

At a terminal, and with no --answer or --again, it asks for what the run waits for.
"""

import os
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from flowcore.cli import answering, live, options, outcome, temporal, terminal, upgrading
from flowcore.cli.exits import UsageError
from flowcore.cli.stranding import rehearse
from flowcore.effects import Chat
from flowcore.runtime import Run, resume


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("run", nargs="?", metavar="RUN", help="a run's id or the start of it (default: the latest run)")
    parser.add_argument(
        "--answer",
        action="append",
        default=[],
        metavar="ID=VALUE",
        help="answer a question, by its id or key, or give the real result of an effect in doubt; may be repeated",
    )
    parser.add_argument(
        "--again",
        action="append",
        default=[],
        metavar="ID",
        help="perform an effect that is in doubt, or an unsafe one that is held back; may be repeated",
    )
    upgrading.add_options(parser)
    options.add_flow(parser)
    options.add_journal(parser)
    live.add_options(parser)
    temporal.add_option(parser)


def main(args: Namespace) -> int:
    changes = upgrading.keywords(args)
    if args.temporal is not None:
        if changes["upgrade"]:
            raise UsageError("A run on Temporal cannot be upgraded. Keep a worker with its code until it has ended.")
        return temporal.resume(args)
    with options.journal(args) as journal:
        if args.run is not None and os.path.isfile(args.run) and journal.summary(args.run) is None:
            raise UsageError(f"Only a run in a journal can be resumed, and {args.run} is a file. Use: flowcore fork")
        recording = journal.recording(options.find_run(journal, args.run))
        temporal.refuse_copy(recording)
        loaded = options.flow(args, recording)
        # A worker's run does not say which model the worker had, and the local one must not answer its user unasked.
        summary = journal.summary(recording.run_id)
        args.falls_back_to_local = summary is None or summary.queue is None
        handlers = live.handlers(args, loaded, recording.started.meta)
        if not args.falls_back_to_local and not handlers.find(Chat):
            terminal.note("This is a worker's run. If it needs a model, give the worker's --model or --handlers.")
        limits = live.limits(args, recording.limits)

        def go_on(answers: dict[str, Any]) -> Run[Any]:
            with live.watched(args) as watch:
                run = resume(
                    loaded.flow,
                    journal,
                    recording.run_id,
                    handlers,
                    answers=answers,
                    **changes,
                    limits=limits,
                    state_type=loaded.state_type,
                    observers=[watch],
                    raises=False,
                )
            _note_late_answers(run, answers)
            return run

        if args.answer or args.again:
            pending = [] if recording.status == "done" else rehearse(loaded, recording, limits, **changes)
            run = go_on(answering.from_options(args.answer, args.again, pending))
        else:
            run = go_on({})
            if run.pending and answering.can_ask():
                run = _interview(run, go_on)
    if run.upgrade and run.upgrade != recording.upgrade:
        terminal.note(f"Upgraded run {run.id}{upgrading.described(run.upgrade)}.")
    return outcome.report(run, args)


def _interview(run: Run[Any], go_on: Callable[[dict[str, Any]], Run[Any]]) -> Run[Any]:
    """Each answer is stored before the next question is put, so leaving halfway loses none."""
    terminal.note("An empty line passes over a question, and Ctrl-D leaves the run paused.")
    passed: set[str] = set()
    with suppress(EOFError):
        while pending := next((each for each in run.pending if each.id not in passed), None):
            passed.add(pending.id)
            if answer := answering.from_person(pending):
                run = go_on(answer)
    return run


def _note_late_answers(run: Run[Any], answers: dict[str, Any]) -> None:
    """A timeout that has run out fires before any answer is taken."""
    for effect in run.recording.stored.effects if answers else ():
        if (
            effect.kind == "AskHuman"
            and effect.error
            and not {effect.address, effect.request.get("key")}.isdisjoint(answers)
        ):
            terminal.note(f"The answer to {effect.address} came too late, and was not used.")
