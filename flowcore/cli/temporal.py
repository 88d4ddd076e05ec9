"""--temporal: a run is made on Temporal's workers, and a copy of its recording is kept in the journal."""

from argparse import ArgumentParser, Namespace
from collections.abc import Coroutine
from typing import TYPE_CHECKING, Any

from flowcore.cli import answering, exits, live, options, outcome, terminal
from flowcore.cli.exits import UsageError
from flowcore.cli.loading import Loaded
from flowcore.cli.stranding import rehearse
from flowcore.core import Limits, Patch
from flowcore.journal import Journal, Recording
from flowcore.runtime import Run

if TYPE_CHECKING:
    from flowcore.runtime.temporal import Temporal


def add_option(parser: ArgumentParser) -> None:
    parser.add_argument("--temporal", metavar="ADDRESS", help="a Temporal server, as host:port")


def connect(args: Namespace, journal: Journal | None, **settings: Any) -> "Temporal":
    from flowcore.runtime.temporal import Temporal

    return Temporal(args.temporal, journal=journal, **settings)


def run(args: Namespace, loaded: Loaded, patch: Patch[Any], limits: Limits, journal: Journal) -> int:
    if (known := journal.summary(args.run_id) if args.run_id else None) and "temporal" not in known.meta:
        raise UsageError(f"The journal has a run {args.run_id!r} that is not Temporal's. Choose another --run-id.")
    # A copy with no queue was made whole when its run came to rest, and is only ever replaced.
    temporal = _as_client(args, None if known and known.queue is None else journal)
    how = {"run_id": args.run_id, "thread": args.thread, "if_busy": args.if_busy or "reject"}
    meta = {"flow": args.flow, "temporal": args.temporal}
    run_id = _wait(temporal.start(loaded.flow, patch, meta=meta, limits=limits, **how))
    terminal.note(f"Run {run_id} is on Temporal.")
    if args.detach:
        status = summary.status if (summary := journal.summary(run_id)) else "queued"
        outcome.print_detached(run_id, status, args.json)
        return exits.DONE
    waiting = _as_client(args, journal).wait(loaded.flow, run_id, raises=False, state_type=loaded.state_class)
    return _report(waiting, run_id, args)


def resume(args: Namespace) -> int:
    with options.journal(args) as journal:
        temporal = _as_client(args, journal)
        # An id is never completed from the journal, which has copies of only some of Temporal's runs.
        run_id = args.run or options.find_run(journal, None)
        recording = _wait(temporal.recording(run_id))
        loaded = options.flow(args, recording)
        limits = live.limits(args, recording.limits)
        asked = (args.answer or args.again) and recording.status != "done"
        answers = answering.from_options(args.answer, args.again, rehearse(loaded, recording, limits) if asked else [])
        waiting = temporal.aresume(
            loaded.flow,
            run_id,
            answers=answers,
            limits=limits if args.limit else None,
            state_type=loaded.state_type,
            raises=False,
        )
        return _report(waiting, run_id, args)


def refuse_copy(recording: Recording) -> None:
    if isinstance(address := recording.started.meta.get("temporal"), str) and not recording.started.forked_from:
        raise UsageError(f"Run {recording.run_id} is Temporal's, and this is a copy. Add: --temporal {address}")


def _as_client(args: Namespace, journal: Journal | None) -> "Temporal":
    live.refuse_handlers(args, "On Temporal, workers perform the effects.", "them")
    return connect(args, journal)


def _report(waiting: Coroutine[Any, Any, Run[Any]], run_id: str, args: Namespace) -> int:
    try:
        done: Run[Any] = _wait(waiting)
    except KeyboardInterrupt as interrupt:
        interrupt.add_note(f"That was only the wait: the run goes on. See: {outcome.resume_command(run_id, args)}")
        raise
    # The run may have been started with another journal than this one.
    if done.recording.started.thread is None:
        done.journal.copy(done.recording)
    return outcome.report(done, args)


def _wait(work: Coroutine[Any, Any, Any]) -> Any:
    import asyncio

    return asyncio.run(work)
