"""The bodies of requests and of responses: JSON within limits, refusals, and server-sent events."""

import json
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from typing import Annotated, Any, TypeAlias, TypeVar

import anyio
import pydantic
import pydantic_core
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, StreamingResponse
from starlette.types import Send

M = TypeVar("M", bound=pydantic.BaseModel)
T = TypeVar("T")

Items: TypeAlias = Annotated[list[T], pydantic.Field(fail_fast=True)]
"""A list in a body. To describe the fault in each of very many items would hold up the server."""

MAX_BODY = 4 * 2**20
MAX_DEPTH = 64
MAX_VALUES = 200_000
MAX_MESSAGES = 5000
KEEP_ALIVE = 15.0


async def read_json(request: Request, limit: int = MAX_BODY) -> dict[str, Any]:
    """The object that is the request's body. Anything else is an `HTTPException` that names the cause."""
    too_large = HTTPException(413, f"The body is larger than the limit of {limit:,} bytes.")
    declared, body = request.headers.get("content-length", ""), bytearray()
    if declared.isdecimal() and float(declared) > limit:
        raise too_large
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > limit:
                raise too_large
        data = pydantic_core.from_json(body.removeprefix(b"\xef\xbb\xbf"), allow_inf_nan=False)
    except ClientDisconnect:
        raise HTTPException(400, "The connection closed before the body had arrived.") from None
    except ValueError as error:
        raise HTTPException(400, f"The body is not JSON in UTF-8, nested at most {MAX_DEPTH} deep: {error}.") from None
    if not isinstance(data, dict):
        raise HTTPException(400, "The body must be a JSON object.")
    _check_size(data)
    return data


def _check_size(data: Any) -> None:
    level, count = [data], 0
    for _ in range(MAX_DEPTH):
        if (count := count + sum(map(len, level))) > MAX_VALUES:
            raise HTTPException(413, f"The body has more than the limit of {MAX_VALUES:,} JSON values.")
        inside = (item for part in level for item in (part.values() if isinstance(part, dict) else part))
        if not (level := [item for item in inside if isinstance(item, dict | list)]):
            return
    raise HTTPException(400, f"The body is nested deeper than the limit of {MAX_DEPTH}.")


def validated(model: type[M], data: Mapping[str, Any]) -> M:
    if isinstance(messages := data.get("messages"), list) and len(messages) > MAX_MESSAGES:
        raise HTTPException(413, f"The body has more than the limit of {MAX_MESSAGES:,} messages. Send the latest.")
    try:
        return model.model_validate(data)
    except pydantic.ValidationError as error:
        raise HTTPException(400, f"The body does not fit this route. {problems_of(error)}") from None


def problems_of(error: Exception) -> str:
    """A validator's words, without the values that pydantic and attrs attach: those may be of a private field."""
    if not isinstance(error, pydantic.ValidationError):
        return f"{error.args[0] if error.args else ''!s:.500}"
    problems = error.errors(include_url=False, include_context=False, include_input=False)[:3]
    return " ".join(f"{'.'.join(map(str, one['loc'])):.100}: {one['msg']:.200}." for one in problems)


class Json(JSONResponse):
    def render(self, content: Any) -> bytes:
        """In ASCII, which can carry even half of a surrogate pair."""
        return json.dumps(content, separators=(",", ":")).encode()


def error_body(status: int, message: str) -> dict[str, Any]:
    """An error in OpenAI's form, which its clients show and any other can read."""
    kind = "server_error" if status >= 500 else "invalid_request_error"
    return {"error": {"message": message, "type": kind, "param": None, "code": None}}


def refusal(error: HTTPException) -> Json:
    return Json(error_body(error.status_code, error.detail), error.status_code, error.headers)


def event(data: Any) -> str:
    """One server-sent event. JSON has no line breaks, so no text in it can begin another."""
    return f"data: {json.dumps(data, separators=(',', ':'))}\n\n"


class EventStream(StreamingResponse):
    """Server-sent events, with a comment now and then, since proxies close a connection that stays silent."""

    media_type = "text/event-stream"

    def __init__(self, events: AsyncGenerator[str, None], headers: Mapping[str, str] | None = None) -> None:
        super().__init__(events, headers={"cache-control": "no-cache", "x-accel-buffering": "no", **(headers or {})})
        self.events = events

    async def stream_response(self, send: Send) -> None:
        async def write(text: str, more: bool = True) -> None:
            await send({"type": "http.response.body", "body": text.encode(), "more_body": more})

        async def keep_alive() -> None:
            while True:
                await anyio.sleep(KEEP_ALIVE)
                await write(":\n\n")

        await send({"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers})
        async with anyio.create_task_group() as tasks, aclosing(self.events):
            tasks.start_soon(keep_alive)
            async for text in self.events:
                if text:
                    await write(text)
            tasks.cancel_scope.cancel()
        await write("", more=False)
