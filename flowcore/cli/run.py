"""Run a flow from the state that --input and --set give, record the run, and print the state that it ends in."""

from argparse import ArgumentParser, Namespace
from typing import Any

from flowcore.cli import live, options, outcome, temporal, values
from flowcore.cli.exits import UsageError
from flowcore.core import Limits, Patch
from flowcore.core.values import state_type
from flowcore.runtime import run


def arguments(parser: ArgumentParser) -> None:
    options.add_flow(parser, "flow")
    parser.add_argument("--input", metavar="FILE.json", help="the state's fields as one JSON object; - is stdin")
    options.add_set(parser)
    parser.add_argument("--run-id", metavar="ID", help="the run's id; if the journal has it, nothing is repeated")
    parser.add_argument("--thread", metavar="NAME", help="a conversation: --set then patches its last state")
    options.add_journal(parser)
    live.add_options(parser)
    temporal.add_option(parser)


def main(args: Namespace) -> int:
    loaded = options.flow(args)
    patch, limits = values.patch_of(loaded.state_class, args.set, args.input), live.limits(args, Limits())
    if args.temporal is not None:
        _check_first_state(loaded.state_class, patch)
        return temporal.run(args, loaded, patch, limits)
    with options.journal(args) as journal:
        if args.thread is None or not journal.runs(thread=args.thread, last=1):
            _check_first_state(loaded.state_class, patch)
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


def _check_first_state(cls: type, patch: Patch[Any]) -> None:
    schema = state_type(cls)
    if missing := [name for name, slot in schema.slots.items() if slot.required and name not in patch]:
        raise UsageError(f"{cls.__name__} needs more. Add: {' '.join(f'--set {name}=VALUE' for name in missing)}")
    try:
        schema.build(schema.check(patch, "--set")[0], "--set")
    except (ValueError, TypeError) as error:  # from the class's own validators
        raise UsageError(f"{cls.__name__} refuses what --set gives: {error.args[0] if error.args else error}") from None
