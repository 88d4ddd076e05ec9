"""Carry on a flow's runs with these handlers: those of `run --detach` or an Engine, or else those on Temporal.

Start as many as you like. Ctrl-C or SIGTERM stops the worker once its effects in flight have finished, and another
worker goes on with its runs. A second one stops it at once.
"""

import asyncio
import signal
from argparse import ArgumentParser, Namespace
from contextlib import suppress
from typing import Any

from flowcore.cli import exits, live, options, temporal, terminal, upgrading
from flowcore.cli.exits import UsageError
from flowcore.cli.loading import Loaded
from flowcore.core import Handlers
from flowcore.runtime import Engine

STOPS = (signal.SIGINT, signal.SIGTERM)
STOPPING = "Stopping, once the effects in flight have finished."


def arguments(parser: ArgumentParser) -> None:
    options.add_flow(parser, "flow")
    options.add_journal(parser)
    temporal.add_option(parser)
    live.add_handlers(parser)
    parser.add_argument(
        "--concurrency",
        type=int,
        metavar="N",
        help="runs at once, or on Temporal effects (default: 100)",
    )
    parser.add_argument(
        "--lease",
        type=float,
        metavar="SECONDS",
        help="on Temporal, how long a worker may be silent before its effects count as lost (default: 30)",
    )
    upgrading.add_options(parser)


def main(args: Namespace) -> int:
    if args.temporal is None and args.lease is not None:
        raise UsageError("--lease is for Temporal. On PostgreSQL, add ?lease=SECONDS to the URL. SQLite needs none.")
    loaded = options.flow(args)
    handlers = live.handlers(args, loaded)
    asyncio.run((_on_journal if args.temporal is None else _on_temporal)(args, loaded, handlers))
    return exits.DONE


async def _on_journal(args: Namespace, loaded: Loaded, handlers: Handlers[Any]) -> None:
    given: dict[str, Any] = {**upgrading.keywords(args), "state_type": loaded.state_type}
    if args.concurrency is not None:
        given["concurrency"] = args.concurrency
    with options.journal(args) as journal:
        async with Engine(journal).worker(loaded.flow, handlers, **given):
            await _until_stopped(f"Serving the runs of {loaded.flow.name!r} in {journal.database.name}.")


async def _on_temporal(args: Namespace, loaded: Loaded, handlers: Handlers[Any]) -> None:
    upgrading.refuse_on_temporal(args)
    with options.journal(args) as journal:
        server = temporal.connect(args, journal, lease=30.0 if args.lease is None else args.lease)
        async with server.worker(loaded.flow, handlers, state_type=loaded.state_type, concurrency=args.concurrency):
            await _until_stopped(f"Serving the queue {server.queue_for(loaded.flow)} of {server.address}.")


async def _until_stopped(greeting: str) -> None:
    stop = asyncio.Event()

    def on_signal() -> None:
        terminal.note(STOPPING)
        stop.set()
        for number in STOPS:
            signal.signal(number, signal.SIG_DFL)

    with suppress(NotImplementedError):  # On Windows, asyncio's own Ctrl-C leaves the worker's block.
        for number in STOPS:
            asyncio.get_running_loop().add_signal_handler(number, on_signal)
    terminal.note(greeting)
    await stop.wait()
