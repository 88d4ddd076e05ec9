"""What the commands do for a flow in YAML, where only the operator's options can let the file do more than compute."""

import shlex
from argparse import ArgumentParser, Namespace
from collections.abc import Container
from typing import TYPE_CHECKING, Any

from flowcore.cli import exits, terminal
from flowcore.core import Handlers
from flowcore.effects import Chat, Extract

if TYPE_CHECKING:
    from flowcore.authoring import Authored


def add_allow(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--allow",
        action="append",
        default=[],
        metavar="GRANT",
        help="a capability such as tools:std:exec, a host as net:HOST, or a key as key:NAME@HOST; may be repeated",
    )


def add_allow_import(parser: ArgumentParser) -> None:
    parser.add_argument("--allow-import", action="store_true", help="let a YAML flow's state_class import code")


def consent(args: Namespace) -> list[str]:
    """The options above, as they were given."""
    grants = [word for grant in getattr(args, "allow", ()) for word in ("--allow", grant)]
    return grants + ["--allow-import"] * getattr(args, "allow_import", False)


def handlers(file: "Authored", args: Namespace, own: Handlers[Any], model: Handlers[Any] | None) -> Handlers[Any]:
    """The file's handlers. `own` are those of --handlers, and `model` is the one that the operator chose."""
    if model is None and own.find(Chat) and own.find(Extract):
        model = own
    if model is None and file.lacks_model:
        terminal.note(f"{terminal.one_line(file.path)} names no model, so this run is using local. See --model.")
    return file.handlers(model, default_model="local", allow=args.allow)


def note_missing(file: "Authored | None", given: Container[str]) -> None:
    for warning in file.not_given(given) if file else ():
        terminal.note(f"warning: {warning} Give it with --set, or declare it `required: true`.")


def check(file: "Authored", args: Namespace, **simulated: Any) -> int:
    """Loading has found every mistake in the file. This says what a run of it will need, and touches no model."""
    notes = file.warnings()
    if args.json:
        terminal.say_json({"valid": True, "id": file.flow.name, "grants": file.grants, "warnings": notes} | simulated)
        return exits.DONE
    for note in notes:
        terminal.note(f"warning: {note}")
    needs = shlex.join(word for grant in file.grants for word in ("--allow", grant))
    terminal.say(terminal.one_line(f"{file.path} is valid." + (f" A run may need: {needs}" if needs else "")))
    return exits.DONE
