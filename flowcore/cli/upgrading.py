"""The options by which `resume`, `worker` and `check --pending` carry runs on under changed code."""

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from typing import TypedDict

from flowcore.cli import values
from flowcore.cli.exits import UsageError
from flowcore.core.machine import Upgrade


class Upgrading(TypedDict):
    upgrade: bool
    renamed: dict[str, str]


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--upgrade",
        action="store_true",
        help="let a run's past stand, and its future follow this changed code",
    )
    parser.add_argument(
        "--renamed",
        action="append",
        default=[],
        metavar="OLD=NEW",
        help="a node has this new name, which implies --upgrade; may be repeated",
    )


def keywords(args: Namespace) -> Upgrading:
    renamed = values.pairs(args.renamed, "--renamed", "OLD=NEW")
    return {"upgrade": args.upgrade or bool(renamed), "renamed": renamed}


def refuse_on_temporal(args: Namespace) -> None:
    if any(keywords(args).values()):
        raise UsageError("A worker on Temporal cannot upgrade runs. Leave out --upgrade, or --temporal.")


def described(upgrade: Upgrade) -> str:
    """What an upgrade changes, as the end of a sentence."""
    renamed = [f"{old} as {new}" for old, new in upgrade.renamed.items()]
    changes = {"skipping": upgrade.skipped, "keeping the writes of": upgrade.removed, "taking": renamed}
    return "".join(f", {verb} {_some(nodes)}" for verb, nodes in changes.items() if nodes)


def _some(nodes: Sequence[str]) -> str:
    return " and ".join(nodes[:3]) + (f" and {len(nodes) - 3} more" if len(nodes) > 3 else "")
