"""The ASGI app: who a request is from, and which route it goes to."""

import asyncio
import inspect
import logging
from collections.abc import Awaitable, Callable, Iterable, MutableMapping
from typing import TYPE_CHECKING, Any, TypeAlias, cast
from urllib.parse import urlsplit
from weakref import WeakValueDictionary

import attrs
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from flowcore.core import FlowError, JournalError, Node
from flowcore.journal import Journal
from flowcore.runtime import Engine
from flowcore.runtime.engine.names import queue_of
from flowcore.serve.bodies import MAX_BODY, Json, read_json, refusal
from flowcore.serve.calls import Call
from flowcore.serve.exposure import Exposure, Turn
from flowcore.serve.guards import Guard, came_over_a_network, host_name, is_loopback, same_token
from flowcore.serve.protocols import agui, ai_sdk, completions, plain
from flowcore.serve.runs import MAX_ID, Runs, Starts

if TYPE_CHECKING:
    from flowcore.runtime.temporal import Temporal

Auth: TypeAlias = Callable[[Request], str | int | Awaitable[str | int | None] | None]

_log = logging.getLogger("flowcore.serve")

_LOCAL_USER = "local"
_MAX_WAITING, _MAX_WAITING_IN_ALL = 100, 2000
_ROUTES = agui.ROUTES | ai_sdk.ROUTES | completions.ROUTES | plain.ROUTES
_NO_ROUTE = "There is no such route. Point AG-UI at /agui, the AI SDK at /api/chat, and OpenAI's clients at /v1."
_WITHOUT_A_BODY = (plain.cancel, plain.stop)


def app(
    engine: "Engine | Temporal",
    flow: Node[Any, Any],
    *,
    auth: Auth | None = None,
    token: str | None = None,
    hosts: Iterable[str] = (),
    origins: Iterable[str] = (),
    state_type: type | None = None,
    turn: Turn | None = None,
    reply: str | None = None,
    inputs: Iterable[str] = (),
    fields: Iterable[str] = (),
    steps: Iterable[str] = (),
    speakers: Iterable[str] | None = None,
    max_body: int = MAX_BODY,
    max_waiting: int | None = None,
) -> Starlette:
    """The ASGI app that serves `flow` in each chat protocol. It holds no state, and runs nothing: start a worker too.

    `auth(request)` gives the user's name, or None to refuse. Each request must also carry `token`, if there is one.
    With neither, only this machine is served. `hosts` are the server's public names, and `origins` those of the pages
    that may call it.

    A state that has `messages` is a chat. For another, `turn(message)` gives the patch for a user's message, and
    `reply` names the field with the reply. A client may set the state's `inputs`, and sees its `fields` and the nodes
    in `steps`. The text of the nodes in `speakers` is streamed: by default, of those that write the conversation.

    `max_body` is in bytes. A user may have `max_waiting` runs that have not ended: 100, or 2,000 with no `auth`.
    """
    exposure = Exposure(
        flow, state_type, turn=turn, reply=reply, inputs=inputs, fields=fields, steps=steps, speakers=speakers
    )
    if not isinstance(getattr(engine, "journal", None), Journal):
        raise FlowError("app takes an Engine, or a Temporal with a journal: Temporal(address, journal=...).")
    queue_of(flow)  # This refuses a flow that has no name of its own.
    if not (token is None or (isinstance(token, str) and token.strip())):
        raise FlowError("The token is empty. Give some text that is hard to guess, or else leave it out.")
    names, pages = list(map(_host, _listed(hosts))), list(map(_origin, _listed(origins)))
    if auth is None and token is None and not all(map(is_loopback, names)):
        raise FlowError("Anybody could use a server that has a public host. Give it a token or an auth function.")
    if max_waiting is None:
        max_waiting = _MAX_WAITING_IN_ALL if auth is None else _MAX_WAITING
    for name, limit in (("max_body", max_body), ("max_waiting", max_waiting)):
        if type(limit) is not int or limit < 1:
            raise FlowError(f"{name} takes a whole number of 1 or more, not {limit!r:.80}.")
    # A Temporal that has a journal has every method of an Engine's.
    server = _Server(cast(Engine, engine), exposure, auth, token and token.strip(), max_body, max_waiting)
    routes = [Route("/health", server.health)]
    for route, handler in _ROUTES.items():
        method, path = route.split()
        routes.append(Route(path, server.endpoint(handler), methods=[method]))
    cors = Middleware(
        CORSMiddleware, allow_origins=pages, allow_methods=["GET", "POST"], allow_headers=["*"], allow_credentials=True
    )
    middleware = [Middleware(Guard, names, pages), *([cors] if pages else [])]
    return Starlette(routes=routes, middleware=middleware, exception_handlers={HTTPException: _refused})


@attrs.frozen
class _Server:
    engine: Engine
    exposure: Exposure
    auth: Auth | None
    token: str | None = attrs.field(repr=False)
    max_body: int
    max_waiting: int
    starts: MutableMapping[str, Starts] = attrs.field(factory=WeakValueDictionary)

    def endpoint(self, handler: Callable[[Call], Awaitable[Response]]) -> Callable[[Request], Awaitable[Response]]:
        async def respond(request: Request) -> Response:
            try:
                user = await self._user(request)
                has_body = request.method == "POST" and handler not in _WITHOUT_A_BODY
                body = await read_json(request, self.max_body) if has_body else {}
                runs = Runs(self.engine, self.exposure, user, self.max_waiting, self.starts)
                return await handler(Call(request, runs, body))
            except HTTPException:
                raise
            except Exception as error:  # It is not raised on, since an app that this is mounted in might show it.
                _log.exception("A request to %r failed.", request.url.path)
                status = 503 if isinstance(error, JournalError) else 500
                raise HTTPException(status, "The server failed. Its log has the cause.") from None

        return respond

    async def health(self, _: Request) -> Response:
        """This needs no user, so that a load balancer can ask."""
        try:
            await asyncio.to_thread(self.engine.journal.summary, "health")
        except JournalError:
            _log.exception("The journal cannot be read.")
            raise HTTPException(503, "The journal cannot be read.") from None
        return Json({"status": "ok"})

    async def _user(self, request: Request) -> str:
        challenge = {"www-authenticate": "Bearer"}
        if self.token is not None:
            scheme, _, given = request.headers.get("authorization", "").partition(" ")
            if not (scheme.lower() == "bearer" and same_token(given.strip(), self.token)):
                raise HTTPException(401, "Send this server's token, as in: Authorization: Bearer TOKEN", challenge)
        if self.auth is None:
            if self.token is None and came_over_a_network(request.scope):
                raise HTTPException(403, "With no token and no auth function, this server serves only its own machine.")
            return _LOCAL_USER
        is_async = inspect.iscoroutinefunction(self.auth)
        user = self.auth(request) if is_async else await run_in_threadpool(self.auth, request)
        user = await user if inspect.isawaitable(user) else user
        if user is None or user is False or user == "":
            raise HTTPException(401, "The request's credentials are missing or wrong.", challenge)
        if isinstance(user, bool) or not isinstance(user, str | int):
            raise FlowError(f"auth must give the user's name, or None to refuse, not a {type(user).__name__}.")
        if len(name := str(user)) > MAX_ID or not name.isprintable():
            raise HTTPException(401, f"A user's name must be printable text of at most {MAX_ID} characters.", challenge)
        return name


async def _refused(_: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    return refusal(HTTPException(404, _NO_ROUTE) if (error.status_code, error.detail) == (404, "Not Found") else error)


def _listed(given: Iterable[str]) -> Iterable[str]:
    return [given] if isinstance(given, str) else given


def _host(given: str) -> str:
    if (name := given if given == "*" else host_name(given)) is None:
        raise FlowError(f"A host is a name such as chat.example.com, or * for any, not {given!r}.")
    return name


def _origin(given: str) -> str:
    """As a browser writes it."""
    url = urlsplit(given.lower())
    if not (url.scheme and host_name(url.netloc)) or url.path.strip("/") or url.query:
        raise FlowError(f"An origin is a scheme and a host, such as http://localhost:3000, not {given!r}.")
    usual_port = {"http": ":80", "https": ":443"}.get(url.scheme, "")
    return f"{url.scheme}://{url.netloc.removesuffix(usual_port)}"
