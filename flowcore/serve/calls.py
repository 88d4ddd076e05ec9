"""A request that has passed the guards, as a route's handler gets it."""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple, TypeAlias

from starlette.requests import Request
from starlette.responses import Response

from flowcore.serve.runs import Runs


class Call(NamedTuple):
    """`runs` are those of the request's user, and `body` is its JSON, which is empty if it has none."""

    request: Request
    runs: Runs
    body: dict[str, Any]

    @property
    def id(self) -> str:
        """The id in the path."""
        return str(self.request.path_params["id"])


Routes: TypeAlias = dict[str, Callable[[Call], Awaitable[Response]]]
"""Handlers by method and path, as in "GET /runs"."""
