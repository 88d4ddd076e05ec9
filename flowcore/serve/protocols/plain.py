"""Plain JSON routes, for flows that are no chats and for programs."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Sequence
from contextlib import aclosing
from typing import Any, Literal

import pydantic
from starlette.exceptions import HTTPException
from starlette.responses import Response

from flowcore import events
from flowcore.core import FlowError, JournalError
from flowcore.effects import ToolCall
from flowcore.journal import RunSummary
from flowcore.journal.runs.summaries import ENDED
from flowcore.serve.bodies import EventStream, Json, event, validated
from flowcore.serve.calls import Call, Routes
from flowcore.serve.conversation import ListedFields, error_of
from flowcore.serve.history import history, replies_in
from flowcore.serve.messages import Said, from_user
from flowcore.serve.pauses import with_pauses
from flowcore.serve.questions import Question
from flowcore.serve.runs import Runs, explained

_SECONDS_TO_LOOK_AHEAD = 2
_BAD_CURSOR = "Last-Event-ID is not the id of an event of this run."


class _Start(pydantic.BaseModel, strict=True, extra="forbid"):
    input: dict[str, Any] = {}
    message: str | None = None
    id: str | None = pydantic.Field(default=None, pattern=r"^\w[\w.:@-]*$")
    thread: str | None = None
    if_busy: Literal["reject", "queue", "interrupt"] = "reject"


class _Answers(pydantic.BaseModel, strict=True, extra="forbid"):
    token: str
    answers: dict[str, Any] = pydantic.Field(min_length=1)


async def start(call: Call) -> Json:
    given, runs = validated(_Start, call.body), call.runs
    patch, meta = runs.exposure.patch_of(given.input), {}
    last = None if given.thread is None else await runs.last_turn(given.thread)
    if given.message is not None:
        patch += runs.exposure.patch_for(from_user([given.message]), await runs.carried(given.thread, last))
        meta = {} if runs.exposure.keeps_messages else {"text": given.message}
    elif runs.exposure.spoken and not given.input:
        raise HTTPException(400, 'This flow is a chat. Start it with a "message".')
    options = {} if given.thread is None else {"thread": given.thread, "if_busy": given.if_busy}
    run = await runs.start(patch, run=given.id, meta=meta, **options)
    return Json({"id": run}, 202)


async def unfinished(call: Call) -> Json:
    return Json({"runs": [_line(call.runs, run) for run in await call.runs.unfinished()]})


async def read(call: Call) -> Json:
    runs = call.runs
    run = await runs.find(call.id)
    shown = _line(runs, run) | _waiting(await runs.questions(run))
    shown["error"] = explained(run.error, call.id) if run.status == "failed" and run.error else None
    recording = await runs.engine.recording(run.id)
    shown["state"] = runs.exposure.shown(recording.last_state)
    if runs.exposure.spoken:
        shown["messages"] = list(map(_message, replies_in(runs.exposure, recording)))
    return Json(shown)


async def follow(call: Call) -> Response:
    """A browser's `EventSource` reconnects whenever a stream ends, until it is told 204."""
    run, after = await call.runs.find(call.id), call.request.headers.get("last-event-id") or None
    texts = _events(call.runs, run.id, after)
    first = asyncio.ensure_future(anext(texts, None))
    if after is not None:  # The status depends on what follows, unless that is long in coming.
        await asyncio.wait([first], timeout=None if run.status in ENDED else _SECONDS_TO_LOOK_AHEAD)
        if first.done() and isinstance(first.exception(), FlowError):
            raise HTTPException(400, _BAD_CURSOR)
        if first.done() and first.result() is None:
            return Response(status_code=204)
    return EventStream(_all_of(first, texts))


async def answer(call: Call) -> Json:
    given = validated(_Answers, call.body)
    return Json({"repeated": not await call.runs.answer(await call.runs.find(call.id), given.token, given.answers)})


async def cancel(call: Call) -> Response:
    await call.runs.cancel(await call.runs.find(call.id))
    return Response(status_code=204)


async def messages(call: Call) -> Json:
    if (last := await call.runs.last_turn(call.id)) is None:
        raise HTTPException(404, "There is no such thread.")
    earlier, replies = await history(call.runs, call.id, last) if call.runs.exposure.spoken else ([], [])
    return Json({"messages": list(map(_message, earlier + replies)), "run": _line(call.runs, last)})


async def stop(call: Call) -> Response:
    await call.runs.stop(call.id)
    return Response(status_code=204)


async def _events(runs: Runs, stored: str, after: str | None) -> AsyncGenerator[str, None]:
    fields = ListedFields(runs)
    async with aclosing(with_pauses(runs, stored, after=after)) as followed:
        async for one in followed:
            state = await fields.after(one)
            data = _shown(runs, one) or ({} if state is None else {"type": "state"})
            data |= {} if state is None else {"state": state}
            place = f"id: {one.cursor}\n" if one.cursor else ""  # A pause that the run did not make has none.
            yield place + event(data) if data else ""


async def _all_of(first: Awaitable[str | None], rest: AsyncGenerator[str, None]) -> AsyncGenerator[str, None]:
    async with aclosing(rest):
        try:
            yield await first or ""
            async for text in rest:
                yield text
        except FlowError:
            yield event({"type": "error", "message": _BAD_CURSOR})
        except JournalError:
            yield event({"type": "error", "message": "The run can no longer be read."})


def _shown(runs: Runs, one: events.Event) -> dict[str, Any]:
    """As much of an event as a client may see. Requests and replies hold prompts, so it sees none of those."""
    exposure, run, data = runs.exposure, runs.id_of(one.run_id), {"type": one.type}
    match one:
        case events.Token() | events.ReasoningToken() if exposure.speaks(one.address, one.node):
            return data | {"address": one.address, "text": one.text}
        case events.TokenReset() if exposure.speaks(one.address, one.node):
            return data | {"address": one.address}
        case events.NodeFinished() if one.node in exposure.steps:
            return data | {"node": one.node}
        case events.Emitted() if one.node in exposure.steps:
            return data | {"node": one.node, "value": one.value}
        case events.RunPaused() if one.pending:
            return data | _waiting([Question.of(run, pending) for pending in one.pending])
        case events.RunEnded():
            return data | {"status": one.status, "error": error_of(runs, one) or None}
    return {}


def _line(runs: Runs, run: RunSummary) -> dict[str, Any]:
    return {"id": runs.id_of(run.id), "thread": run.thread and runs.id_of(run.thread), "status": run.status}


def _waiting(questions: Sequence[Question]) -> dict[str, Any]:
    pending = [
        {"id": one.ticket.pending, "kind": one.ticket.kind, "question": one.text, "schema": one.schema}
        | {"call": one.call and _call(one.call)}
        for one in questions
    ]
    return {"pending": pending, "token": questions[0].ticket.token if questions else None}


def _call(call: ToolCall) -> dict[str, Any]:
    return {"id": call.id, "name": call.name, "arguments": call.arguments}


def _message(said: Said) -> dict[str, Any]:
    extras = {"tool_calls": list(map(_call, said.calls)), "tool_call_id": said.call_id, "reasoning": said.reasoning}
    return {"role": said.role, "content": said.text} | {key: value for key, value in extras.items() if value}


ROUTES: Routes = {
    "POST /runs": start,
    "GET /runs": unfinished,
    "GET /runs/{id}": read,
    "GET /runs/{id}/events": follow,
    "POST /runs/{id}/answer": answer,
    "POST /runs/{id}/cancel": cancel,
    "GET /threads/{id:path}/messages": messages,
    "POST /threads/{id:path}/cancel": stop,
}
