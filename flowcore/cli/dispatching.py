"""From the words of a command line to its command's exit code."""

import argparse
from collections.abc import Collection
from importlib import import_module
from typing import NoReturn

from flowcore.cli import exits, terminal
from flowcore.cli.exits import UsageError
from flowcore.core import did_you_mean


def dispatch(words: list[str], commands: Collection[str]) -> int:
    """Whatever the command raises becomes one message, unless nobody reads any more."""
    try:
        code = _run(words, commands)
        terminal.say(end="")  # so that a closed pipe is met here
    except BrokenPipeError:
        raise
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


def _run(words: list[str], commands: Collection[str]) -> int:
    name, *rest = words
    if name == "help":
        name, rest = rest[0], ["--help"]
    if name == "--version":
        from importlib.metadata import version

        terminal.say(f"flowcore {version('flowcore')}")
        return exits.DONE
    if name.startswith("-"):
        raise UsageError("Options come after the command, as in: flowcore runs --json. See: flowcore --help")
    if name not in commands:
        raise UsageError(f"There is no command {name!r}. {did_you_mean(name, commands)}")
    command = import_module(f"{__package__}.{name}")
    parser = _Parser(f"flowcore {name}", description=command.__doc__, allow_abbrev=False)
    command.arguments(parser)
    try:
        args = parser.parse_intermixed_args(rest) if "--" not in rest else parser.parse_args(rest)
    except SystemExit:  # it has printed its help
        return exits.DONE
    code: int = command.main(args)
    return code
