"""The public names, signatures and command-line options, one to a line.

python -m tests.promises.surface > tests/promises/surface.txt
"""

import argparse
import inspect
import re
from functools import cached_property
from importlib import import_module

import attrs

from flowcore.cli import COMMANDS

PACKAGES = "effects events handlers steps nodes authoring journal testing viewer serve runtime.temporal"
PACKAGES = ["flowcore", *(f"flowcore.{name}" for name in PACKAGES.split())]
SPECIAL = {"__call__", "__rshift__", "__or__", "__add__", "__getitem__", "__contains__", "__len__", "__iter__"}

# What flowcore's own packages use of one another's classes, and users do not.
INTERNAL = {"Node.build", "Node.compiled", "Handlers.find", "Handlers.table", "RunUsage.of"}
INTERNAL |= {f"Journal.{name}" for name in ("claim", "create", "head", "last_state")}
INTERNAL |= {"EffectError.doubt_stated", "EffectError.unconfirmed"}
NOT_CONSTRUCTED = {"Node", "Run", "RunUsage", "Stream", "Tool", "World", "Recorded", "Authored"}


def signature(thing):
    try:
        found = inspect.signature(thing)
    except ValueError:  # an exception with Python's own constructor
        return ""

    def plain(parameter):
        simple = parameter.default is parameter.empty or len(repr(parameter.default)) < 30
        return parameter.replace(annotation=parameter.empty, default=parameter.default if simple else ...)

    text = str(inspect.Signature([plain(p) for p in found.parameters.values() if p.name != "self"]))
    return re.sub(r"Ellipsis|NOTHING|<[^>]*>", "...", text)


def members(cls):
    fields = {field.name for field in attrs.fields(cls)} if attrs.has(cls) else set()
    for name, member in sorted(vars(cls).items()):
        hidden = name.startswith("_") and not (name in SPECIAL and member)
        if not (hidden or name in fields or f"{cls.__name__}.{name}" in INTERNAL):
            is_method = callable(getattr(cls, name)) and not isinstance(member, property | cached_property)
            yield f".{name}{signature(getattr(cls, name)) if is_method else ''}"


def lines():
    for package in map(import_module, PACKAGES):
        for name in package.__all__:
            thing, where = getattr(package, name), f"{package.__name__}.{name}"
            if isinstance(thing, type):
                yield where + ("" if name in NOT_CONSTRUCTED else signature(thing))
                yield from (where + member for member in members(thing))
            else:
                yield where + (signature(thing) if inspect.isfunction(thing) else "")
    for command in COMMANDS:
        import_module(f"flowcore.cli.{command}").arguments(parser := argparse.ArgumentParser(add_help=False))
        for action in parser._actions:
            yield from (f"flowcore {command} {option}" for option in action.option_strings or [action.dest.upper()])


if __name__ == "__main__":
    print(*lines(), sep="\n")
