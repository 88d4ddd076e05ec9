"""Serve a flow on Temporal: step its runs, and perform their effects with these handlers. Start as many as you like.

Ctrl-C or SIGTERM stops the worker once its effects in flight have finished. A second one stops it at once.
"""

import asyncio
import signal
from argparse import ArgumentParser, Namespace
from contextlib import suppress
from typing import Any

from flowcore.cli import exits, folders, live, options, temporal, terminal
from flowcore.cli.loading import Loaded
from flowcore.core import Handlers

_STOPS = (signal.SIGINT, signal.SIGTERM)


def arguments(parser: ArgumentParser) -> None:
    options.add_flow(parser, "flow")
    temporal.add_option(parser, required=True)
    options.add_handlers(parser)
    parser.add_argument("--folder", metavar="FOLDER", help="answer the flow's searches from these documents")
    folders.add_index(parser)
    parser.add_argument(
        "--lease",
        type=float,
        default=30.0,
        metavar="SECONDS",
        help="how long a worker may be silent before its effects count as lost (default: 30)",
    )


def main(args: Namespace) -> int:
    loaded = options.flow(args)
    asyncio.run(_serve(args, loaded, live.handlers(args, loaded)))
    return exits.DONE


async def _serve(args: Namespace, loaded: Loaded, handlers: Handlers[Any]) -> None:
    server, stop = temporal.connect(args, lease=args.lease), asyncio.Event()

    def on_signal() -> None:
        terminal.note("Stopping, once the effects in flight have finished.")
        stop.set()
        for number in _STOPS:
            signal.signal(number, signal.SIG_DFL)

    async with server.worker(loaded.flow, handlers, state_type=loaded.state_type):
        with suppress(NotImplementedError):  # on Windows, asyncio's own Ctrl-C leaves the block
            for number in _STOPS:
                asyncio.get_running_loop().add_signal_handler(number, on_signal)
        terminal.note(f"Serving the queue {server.queue_for(loaded.flow)} of {server.address}.")
        await stop.wait()
