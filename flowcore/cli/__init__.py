"""The `flowcore` command.

Each command is the module of its name, imported only when it runs. The module's docstring is its help,
`arguments(parser)` declares its options, and `main(args)` does the work and gives the exit code. It reports a user's
mistake by raising a `FlowcoreError`, and prints only through `terminal`.
"""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from flowcore.cli import exits, terminal
from flowcore.cli.exits import UsageError
from flowcore.core import did_you_mean

COMMANDS = {
    "ask": "answer a question from a folder of documents, with sources",
    "chat": "chat with a folder of documents",
    "index": "index a folder of documents",
    "run": "run a flow, and record it",
    "runs": "list the recorded runs",
    "show": "print what a run did",
    "replay": "run a recorded run's code again, offline",
    "resume": "go on with a run that paused, failed or was interrupted",
    "fork": "run a recorded run again with a change, reusing what still holds",
    "diff": "compare two runs",
    "check": "look for faults in a flow",
    "view": "open a run, or two side by side, as a web page",
    "draw": "print a flow's graph as Mermaid",
    "worker": "serve a flow's runs on Temporal",
    "schema": "print the JSON Schema of YAML flows",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command that `argv` names, and give its exit code."""
    terminal.prepare()
    try:
        code = _dispatch(list(sys.argv[1:] if argv is None else argv))
        terminal.say(end="")  # so that a closed pipe is met here
    except BrokenPipeError:  # the reader has all that it wants, as `head` does
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return exits.PIPE_CLOSED
    except KeyboardInterrupt as interrupt:
        terminal.note(" ".join(["Cancelled.", *getattr(interrupt, "__notes__", ())[-1:]]))
        return exits.INTERRUPTED
    except (Exception, SystemExit) as error:  # a node that calls sys.exit(0) has not finished its run
        return exits.complain(error)
    finally:
        terminal.status("")
    return code


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message[:1].upper()}{message[1:]}. See: {self.prog} --help")


def _dispatch(words: list[str]) -> int:
    name, *rest = words or ["--help"]
    if name == "help" and rest:
        name, rest = rest[0], ["--help"]
    if name in ("-h", "--help", "help"):
        terminal.say(_overview())
        return exits.DONE if words else exits.BAD_INPUT
    if name == "--version":
        from importlib.metadata import version

        terminal.say(f"flowcore {version('flowcore')}")
        return exits.DONE
    if name.startswith("-"):
        raise UsageError("Options come after the command, as in: flowcore runs --json. See: flowcore --help")
    if name not in COMMANDS:
        raise UsageError(f"There is no command {name!r}. {did_you_mean(name, COMMANDS)}")
    command = import_module(f"{__name__}.{name}")
    parser = _Parser(f"flowcore {name}", description=command.__doc__, allow_abbrev=False)
    command.arguments(parser)
    try:
        args = parser.parse_intermixed_args(rest) if "--" not in rest else parser.parse_args(rest)
    except SystemExit:  # it has printed its help
        return exits.DONE
    code: int = command.main(args)
    return code


def _overview() -> str:
    commands = "\n".join(f"  {name:<8}{summary}" for name, summary in COMMANDS.items())
    return (
        f"usage: flowcore COMMAND [options]\n\n{commands}\n\n"
        "flowcore COMMAND --help lists a command's options.\n"
        "Exit codes: 0 done, 1 failed or diverged, 2 bad usage or input, 3 paused."
    )
