"""The viewer's pages over HTTP, for `flowcore view --serve`.

Every address begins with a token, so the page's relative links carry it. A cookie would not do: a browser sends one to
every port of the same host.
"""

import json
from collections.abc import Callable

import pydantic
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route

from flowcore.core import AnswerError, FlowcoreError, RunAgain
from flowcore.journal import Journal, Recording
from flowcore.runtime.engine import Engine
from flowcore.runtime.engine.answers import token_of
from flowcore.serve.bodies import Json, read_json, refusal, validated
from flowcore.serve.guards import Guard, same_token
from flowcore.viewer import ForkCommand
from flowcore.viewer.browsing.site import Site

_HEADERS = {
    "cache-control": "no-store",
    "referrer-policy": "same-origin",
    "content-security-policy": "frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
}


class _Answer(pydantic.BaseModel, strict=True):
    """`value` is JSON text, since the page's script cannot hold every integer. `token` is that of the run's pause."""

    run: str
    id: str
    token: str
    value: str = "null"
    again: bool = False


def viewer_app(journal: Journal, token: str, fork_of: Callable[[Recording], ForkCommand]) -> Starlette:
    """The app that shows `journal` to whoever has `token`."""
    site, engine = Site(journal, fork_of, lambda recording: token_of(recording.entries)), Engine(journal)
    views = {"": site.runs, "run": site.run, "thread": site.thread, "waiting": site.waiting}

    def check_token(request: Request) -> None:
        if not same_token(request.path_params.get("token"), token):
            raise HTTPException(403, "This address lacks the viewer's token. Open the one that flowcore view printed.")

    def page(request: Request) -> Response:
        check_token(request)
        if (view_of := views.get(request.path_params.get("page", ""))) is None:
            return HTMLResponse(site.problem("The viewer has no such page."), 404, _HEADERS)
        try:
            view = view_of(request.query_params)
            headers = _HEADERS | {"etag": f'"{view.version}"'}
            if request.headers.get("if-none-match") == headers["etag"]:
                return Response(None, 304, headers)
            return HTMLResponse(view.draw(), 200, headers)
        except FlowcoreError as error:
            return HTMLResponse(site.problem(str(error)), 404, _HEADERS)

    async def answer(request: Request) -> Response:
        check_token(request)
        given = validated(_Answer, await read_json(request))
        try:
            value = RunAgain() if given.again else json.loads(given.value)
        except (ValueError, RecursionError):
            raise HTTPException(400, "The answer is not JSON, or is nested too deep.") from None
        try:
            return Json({"taken": await engine.answer(given.run, {given.id: value}, token=given.token)})
        except FlowcoreError as error:
            raise HTTPException(400 if isinstance(error, AnswerError) else 409, str(error)) from None

    def refuse(request: Request, error: Exception) -> Response:
        assert isinstance(error, HTTPException)
        return refusal(error)

    routes = [
        Route("/{token}/answer", answer, methods=["POST"]),
        *(Route(path, page) for path in ("/", "/{token}/", "/{token}/{page}")),
    ]
    return Starlette(routes=routes, middleware=[Middleware(Guard)], exception_handlers={HTTPException: refuse})
