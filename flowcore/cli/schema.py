"""Print the JSON Schema of YAML flows, for an editor."""

import json
from argparse import ArgumentParser, Namespace

from flowcore.authoring import json_schema
from flowcore.cli import exits, terminal


def arguments(parser: ArgumentParser) -> None:
    """It takes none."""


def main(args: Namespace) -> int:
    terminal.say(json.dumps(json_schema(), indent=2))
    return exits.DONE
