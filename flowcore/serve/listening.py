"""Running an app on a socket."""

import asyncio
import logging
import socket

import uvicorn
from starlette.types import ASGIApp

from flowcore.core import FlowError

_BACKLOG = 4096
_SECONDS_FOR_STREAMS_TO_END = 5


def listen(host: str, port: int) -> socket.socket:
    """A socket that takes connections from now on. With the port 0, the system picks a free one."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listening = socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except (OSError, OverflowError) as error:
        cause = str(error).rstrip(".")
        raise FlowError(f"Cannot listen on port {port} of {host}: {cause}. Choose another with --port.") from None
    # Connections inherit this. Without it, a token could wait for the client to acknowledge the one before.
    listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listening


def url_of(listening: socket.socket) -> str:
    host, port = listening.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


async def serve_on(listening: socket.socket, app: ASGIApp) -> None:
    """Serve until SIGINT or SIGTERM, which is then raised again. Requests are not logged: a path may hold a secret."""
    config = uvicorn.Config(
        app,
        log_level="warning",
        access_log=False,
        server_header=False,
        lifespan="off",
        ws="none",
        backlog=_BACKLOG,
        timeout_graceful_shutdown=_SECONDS_FOR_STREAMS_TO_END,
    )
    logging.getLogger("uvicorn.error").addFilter(_is_no_cancellation)
    await uvicorn.Server(config).serve([listening])


def _is_no_cancellation(record: logging.LogRecord) -> bool:
    """A stream that is still open at the end is cut off. That loses nothing, so it deserves no traceback."""
    return not (record.exc_info and isinstance(record.exc_info[1], asyncio.CancelledError))
