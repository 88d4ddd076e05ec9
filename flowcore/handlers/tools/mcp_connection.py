"""A connection to an MCP server that outlives the event loops of the runs that use it."""

import atexit
import subprocess
import sys
import threading
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import Future
from contextlib import ExitStack, asynccontextmanager, nullcontext
from contextvars import ContextVar
from typing import Any, TypeVar

import anyio
import httpx2
from anyio.abc import TaskStatus
from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters, types
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError

from flowcore.core import EffectError
from flowcore.handlers.http.statuses import is_transient, retry_after
from flowcore.handlers.tools.secrets import scrub, spellings, strings_in

T = TypeVar("T")

_REJECTIONS = (types.PARSE_ERROR, types.METHOD_NOT_FOUND, types.INVALID_PARAMS)

# The SDK's errors do not say which HTTP status they stand for. It does post each request in its caller's context.
_responses: ContextVar[list[httpx2.Response]] = ContextVar("flowcore.mcp.responses")


class Connection:
    """One session on a loop and thread of its own, so a server keeps its state. A lost one is made anew when needed."""

    def __init__(self, address: str | list[str], env: dict[str, str], headers: dict[str, str], seconds: float) -> None:
        self._address, self._env, self._headers, self._seconds = address, env, headers, seconds
        # A URL's query and a command's arguments may hold keys, so errors name neither.
        self._name = f"The MCP server {httpx2.URL(address).host if isinstance(address, str) else address[0]!r}"
        query = dict(httpx2.URL(address).params) if isinstance(address, str) else {}
        given = list(strings_in([env, headers, query]))
        given += [(text, secret) for text, secret in strings_in(address) if secret]  # a password in a URL
        self.hidden_in_errors = spellings(text for text, _ in given)
        self.hidden_in_results = spellings(text for text, secret in given if secret)
        self._stack = ExitStack()
        self._portal = self._stack.enter_context(start_blocking_portal())
        self._portal.start_task(self._serve)
        self._live: tuple[Client, anyio.Event] | None = None
        self._output: Any = None
        self._closing = threading.Lock()
        self._closed = False
        atexit.register(self.close)

    def submit(self, work: Callable[[Client], Awaitable[T]], *, safe: bool) -> Future[T]:
        """Start `work(client)`. The future fails only with an `EffectError`, and cancelling it cancels the work."""
        with self._closing:
            if self._closed:
                raise EffectError(f"{self._name} has been closed. Call mcp_tools again.", kind="connection")
            return self._portal.start_task_soon(self._perform, work, safe)

    def close(self) -> None:
        with self._closing:
            if not self._closed:
                self._closed = True
                atexit.unregister(self.close)
                self._portal.call(self._portal.stop, True)
                self._stack.close()

    async def _serve(self, task_status: TaskStatus[None]) -> None:
        self._connecting = anyio.Lock()
        async with anyio.create_task_group() as self._holders:
            task_status.started()
            await anyio.sleep_forever()

    async def _perform(self, work: Callable[[Client], Awaitable[T]], safe: bool, first_try: bool = True) -> T:
        session, responses = None, list[httpx2.Response]()
        _responses.set(responses)
        try:
            with anyio.fail_after(self._seconds):
                session = await self._session()
                responses.clear()
                return await work(session[0])
        except Exception as error:
            cause = _first(error)
        refused = isinstance(cause, MCPError) and not isinstance(cause, ConnectionClosedError | SessionNotFoundError)
        lost = isinstance(cause, MCPError | httpx2.TransportError | anyio.ClosedResourceError) and not refused
        late = isinstance(cause, TimeoutError)
        status = responses[-1].status_code if responses and refused else 200
        # The protocol has 404 for a session that the server has forgotten, but many servers answer 400.
        in_session = status == 400 and "mcp-session-id" in responses[-1].request.headers
        lost |= in_session and not (isinstance(cause, MCPError) and cause.code in _REJECTIONS)
        if session and lost:
            session[1].set()
        fault = f"did not answer in {self._seconds:g} s." if late else f"failed: {str(cause) or type(cause).__name__}"
        fault += f" (HTTP {status})" if status >= 400 else ""
        fault += ". Give its key with mcp_tools(headers=...)." if status in (401, 403) else ""
        # Anything else, such as a result that breaks its schema, may come after the tool has run.
        never_ran = (
            session is None
            or (isinstance(cause, SessionNotFoundError) and all(got.status_code == 404 for got in responses))
            or (400 <= status < 500 and len(responses) < 2)
            or (isinstance(cause, MCPError) and cause.code in _REJECTIONS)
        )
        if first_try and session and lost and never_ran:  # The server turned the old session away, not the call.
            return await self._perform(work, safe, first_try=False)
        raise EffectError(
            scrub(f"{self._name} {fault}", self.hidden_in_errors),
            kind="timeout" if late else "tool_error" if session and not lost else "connection",
            transient=late or lost or is_transient(status),
            in_doubt=not (safe or never_ran),
            retry_after=retry_after(responses[-1].headers) if status >= 400 else None,
        )

    async def _session(self) -> tuple[Client, anyio.Event]:
        async with self._connecting:
            # A command that has ended between two calls is noticed now, before a call could be left in doubt.
            if self._live and self._output and not self._output.statistics().open_send_streams:
                self._live[1].set()
            if self._live is None or self._live[1].is_set():
                self._live = await self._holders.start(self._hold)
            return self._live

    async def _hold(self, task_status: TaskStatus[tuple[Client, anyio.Event]]) -> None:
        """The task that enters the client must be the one to leave it."""
        ended, started = anyio.Event(), False
        try:
            async with self._transport() as transport, Client(transport) as client:
                task_status.started((client, ended))
                started = True
                await ended.wait()
        except Exception:
            if not started:  # later, the calls under way are told by the client
                raise
        finally:
            ended.set()

    @asynccontextmanager
    async def _transport(self) -> AsyncIterator[Any]:
        if isinstance(self._address, str):
            async with httpx2.AsyncClient(
                headers=self._headers, timeout=None, event_hooks={"response": [_note]}
            ) as http:
                yield streamable_http_client(self._address, http_client=http)
        else:
            command = StdioServerParameters(command=self._address[0], args=self._address[1:], env=self._env)
            # In a notebook or a test, sys.stderr is no file that a process could be given.
            errors: Any = sys.__stderr__ or subprocess.DEVNULL
            async with stdio_client(command, errlog=errors) as streams:
                self._output = streams[0]
                yield nullcontext(streams)


async def _note(response: httpx2.Response) -> None:
    # The handshake's last message may be answered once the first call has begun, and is no part of that call.
    handshake = response.status_code == 202 and b'"notifications/initialized"' in await response.request.aread()
    if response.request.method == "POST" and not (response.is_redirect or handshake):
        _responses.get([]).append(response)


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
