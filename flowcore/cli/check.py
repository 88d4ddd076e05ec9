"""Look for faults in a flow, by simulating runs of it with no model. With --pending, find the runs it would strand."""

import sys
from argparse import ArgumentParser, Namespace
from contextlib import redirect_stdout
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from flowcore.cli import authored, exits, options, terminal, values
from flowcore.cli.exits import UsageError
from flowcore.cli.loading import Loaded
from flowcore.core import MissingExtra
from flowcore.core.values import ops_of

if TYPE_CHECKING:
    from flowcore.testing import Report


def arguments(parser: ArgumentParser) -> None:
    options.add_flow(parser, "flow")
    options.add_set(parser)
    parser.add_argument("--examples", type=int, default=100, metavar="N", help="how many runs to try (default: 100)")
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="another seed tries other runs")
    parser.add_argument("--like", metavar="RUN", help="stay near this run's input and replies: an id, or a recording")
    parser.add_argument("--pending", action="store_true", help="check the journal's unfinished runs against this code")
    options.add_journal(parser)
    options.add_json(parser)


def main(args: Namespace) -> int:
    if args.examples < 1:
        raise UsageError(f"--examples takes 1 or more, not {args.examples}.")
    if args.set and args.like is not None:
        raise UsageError("--like takes the input from its run. Leave out --set, or --like.")
    if args.pending and (args.set or args.like is not None):
        raise UsageError("--pending checks recorded runs, and simulates none. Leave out --set and --like, or it.")
    loaded = options.flow(args)
    if args.pending:
        from flowcore.cli.stranding import check_pending

        return check_pending(loaded, args)
    if loaded.authored is not None and find_spec("hypothesis") is None:
        terminal.note(f"No run was simulated. {MissingExtra('That', 'testing')}")
        return authored.check(loaded.authored, args)
    try:
        report = _simulate(loaded, args)
    except AssertionError as fault:
        if args.json:
            terminal.say_json({"passed": False, "fault": str(fault)})
        else:
            terminal.say(str(fault))
        return exits.FAILED
    found = {"passed": True, "runs": report.runs, "done": report.done, "untaken": report.untaken}
    if loaded.authored is not None:
        authored.check(loaded.authored, args, **found)
    elif args.json:
        terminal.say_json(found)
    if not args.json:
        terminal.say(f"No fault found in {report}")
    return exits.DONE


def _simulate(loaded: Loaded, args: Namespace) -> "Report":
    from flowcore.runtime.states import read_state, recorded_schema
    from flowcore.testing import check_flow, states

    if args.like is None:
        like, cls = None, loaded.state_class
        fixed = {op.name: op.value for op in ops_of(values.patch_of(cls, args.set)) if op.verb == "write"}
        inputs: Any = states(cls, **fixed) if fixed else cls
    else:
        like = options.find_recording(args, args.like)
        schema = recorded_schema(loaded.flow.compiled, like, loaded.state_type)
        inputs = read_state(schema, like.started.input, like.run_id)
    terminal.status("Simulating runs...")
    with redirect_stdout(sys.stderr):  # what the flow prints is no result
        return check_flow(loaded.flow, inputs, like=like, examples=args.examples, seed=args.seed)
