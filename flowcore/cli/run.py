"""Run a flow from the state that --input and --set give, record the run, and print the state that it ends in."""

from argparse import ArgumentParser, Namespace
from typing import Any

from flowcore.cli import authored, exits, live, options, outcome, temporal, terminal, values
from flowcore.cli.exits import UsageError
from flowcore.cli.loading import Loaded
from flowcore.core import Limits, Patch
from flowcore.core.values import state_type
from flowcore.journal import Journal
from flowcore.runtime import run


def arguments(parser: ArgumentParser) -> None:
    options.add_flow(parser, "flow")
    parser.add_argument("--input", metavar="FILE.json", help="the state's fields as one JSON object; - is stdin")
    options.add_set(parser)
    parser.add_argument("--run-id", metavar="ID", help="the run's id; if the journal has it, nothing is repeated")
    parser.add_argument("--thread", metavar="NAME", help="a conversation: --set then patches its last state")
    parser.add_argument("--detach", action="store_true", help="queue the run for `flowcore worker`, and print its id")
    parser.add_argument(
        "--if-busy",
        choices=["reject", "queue", "interrupt"],
        help="with --detach or --temporal, what to do if the thread's last turn has not ended (default: reject)",
    )
    options.add_journal(parser)
    live.add_options(parser)
    temporal.add_option(parser)


def main(args: Namespace) -> int:
    loaded = options.flow(args)
    patch, limits = values.patch_of(loaded.state_class, args.set, args.input), live.limits(args, Limits())
    if args.if_busy is not None and not args.detach and args.temporal is None:
        raise UsageError("--if-busy needs a worker, which starts the turn when its time comes. Add: --detach")
    with options.journal(args) as journal:
        if args.thread is None or not journal.runs(thread=args.thread, last=1):
            _check_first_state(loaded, patch)
        if args.temporal is not None:
            return temporal.run(args, loaded, patch, limits, journal)
        if args.detach:
            return _detach(args, loaded, patch, limits, journal)
        handlers = live.handlers(args, loaded)
        with live.watched(args) as watch:
            done = run(
                loaded.flow,
                patch,
                handlers,
                journal=journal,
                run_id=args.run_id,
                thread=args.thread,
                meta=live.meta(args),
                limits=limits,
                observers=[watch],
                raises=False,
            )
    return outcome.report(done, args)


def _detach(args: Namespace, loaded: Loaded, patch: Patch[Any], limits: Limits, journal: Journal) -> int:
    import asyncio

    from flowcore.runtime import Engine

    live.refuse_handlers(args, "A worker performs a detached run's effects.", "that")
    meta = {name: value for name in ("flow", "state") if (value := getattr(args, name))}
    how = {"run_id": args.run_id, "thread": args.thread, "if_busy": args.if_busy or "reject"}
    run_id = asyncio.run(Engine(journal).start(loaded.flow, patch, meta=meta, limits=limits, **how))
    status = summary.status if (summary := journal.summary(run_id)) else "deleted"
    outcome.print_detached(run_id, status, args.json)
    terminal.note(f"Run {run_id} is {status}. Runs of this flow are carried on by: flowcore worker {args.flow}")
    return exits.DONE


def _check_first_state(loaded: Loaded, patch: Patch[Any]) -> None:
    cls = loaded.state_class
    schema = state_type(cls)
    if missing := [name for name, slot in schema.slots.items() if slot.required and name not in patch]:
        raise UsageError(f"{cls.__name__} needs more. Add: {' '.join(f'--set {name}=VALUE' for name in missing)}")
    try:
        schema.build(schema.check(patch, "--set")[0], "--set")
    except (ValueError, TypeError) as error:  # from the class's own validators
        raise UsageError(f"{cls.__name__} refuses what --set gives: {error.args[0] if error.args else error}") from None
    authored.note_missing(loaded.authored, patch)
