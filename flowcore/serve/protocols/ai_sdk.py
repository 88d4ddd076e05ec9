"""The routes of the Vercel AI SDK's `useChat`: what it sends, and where it rejoins."""

import uuid
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import pydantic
from pydantic.alias_generators import to_camel
from starlette.exceptions import HTTPException
from starlette.responses import Response

from flowcore.effects import File, Image
from flowcore.journal.runs.summaries import ENDED
from flowcore.serve.bodies import EventStream, Items, Json, validated
from flowcore.serve.calls import Call, Routes
from flowcore.serve.conversation import updates
from flowcore.serve.history import history
from flowcore.serve.messages import from_user, linked
from flowcore.serve.protocols.plain import stop
from flowcore.serve.protocols.ui_messages import ASKED, QUESTION, UIStream, ui_messages
from flowcore.serve.questions import Ticket
from flowcore.serve.runs import Runs, Sent


class _Model(pydantic.BaseModel, alias_generator=to_camel, strict=True):
    pass


class _Approval(_Model):
    id: str
    approved: bool | None = None
    reason: str | None = None


class _Part(_Model):
    type: str
    id: str = ""
    text: str = ""
    url: str = ""
    media_type: str = ""
    filename: str | None = None
    tool_call_id: str = ""
    state: str = ""
    output: Any = None
    approval: _Approval | None = None


class _Message(_Model):
    id: str
    role: Literal["system", "user", "assistant"]
    parts: Items[_Part]


class _Request(_Model):
    """A transport may be set up to send only the last `message`."""

    id: str
    messages: Items[_Message] = []
    message: _Message | None = None
    trigger: Literal["submit-message", "regenerate-message"] = "submit-message"
    message_id: str | None = None


async def chat(call: Call) -> EventStream:
    given, runs = validated(_Request, call.body), call.runs
    messages = [one for one in ([given.message] if given.message else given.messages) if one.role != "system"]
    if not messages:
        raise HTTPException(400, "There is no message of the user's or the assistant's in messages.")
    last = messages[-1]
    if last.role == "assistant":
        return await _answer(runs, given.id, list(_answers(last)))
    message = from_user(_content(last.parts))
    is_edit = given.trigger == "submit-message" and given.message_id is not None
    if len(messages) > 1 and (ticket := await _typed_answer(runs, given.id, messages[-2])):
        if is_edit:
            raise HTTPException(409, "An answer that has been given cannot be edited. Send a new message.")
        return await _answer(runs, given.id, [(ticket, message.text)])
    previous = next((one.id for one in reversed(messages[:-1]) if one.role == "user"), None)
    edits = is_edit or given.trigger == "regenerate-message"
    run = await runs.say(given.id, Sent(message, last.id, previous, edits, uuid.uuid4().hex if edits else ""))
    return _stream(runs, runs.stored_id(run))


async def rejoin(call: Call) -> Response:
    """A turn that waits for its user is sent again too, so that a page that was reloaded shows the question."""
    last = await call.runs.last_turn(call.id)
    return Response(status_code=204) if last is None or last.status in ENDED else _stream(call.runs, last.id)


async def read(call: Call) -> Json:
    """The messages that a page begins with. A reply that has not ended is left to `rejoin`."""
    if (last := await call.runs.last_turn(call.id)) is None:
        return Json([])
    earlier, replies = await history(call.runs, call.id, last)
    return Json(ui_messages(earlier + replies if last.status in ENDED else earlier))


def _stream(runs: Runs, stored: str, answered: Ticket | None = None) -> EventStream:
    chunks = UIStream(runs.id_of(stored)).stream(updates(runs, stored, answered), answered.token if answered else None)
    return EventStream(chunks, {"x-vercel-ai-ui-message-stream": "v1"})


async def _answer(runs: Runs, thread: str, answers: Sequence[tuple[Ticket, Any]]) -> EventStream:
    if len({(ticket.run, ticket.token) for ticket, _ in answers}) != 1:
        raise HTTPException(400, "The last message must be the user's, or else answer what the last reply asked.")
    first = answers[0][0]
    run = await runs.find(first.run, thread)
    await runs.answer(run, first.token, {ticket.pending: answer for ticket, answer in answers})
    return _stream(runs, run.id, first)


def _answers(message: _Message) -> Iterator[tuple[Ticket, Any]]:
    """All that a pause asks is in its message's last step. Nothing else that a client says of a call is read."""
    start = max((place for place, part in enumerate(message.parts) if part.type == "step-start"), default=0)
    for part in message.parts[start:]:
        if part.approval and part.state == "approval-responded":
            if (ticket := Ticket.read(part.approval.id)) is None or part.approval.approved is None:
                raise HTTPException(400, "An approval must have the id that it was asked with, and true or false.")
            yield ticket, ticket.answer(part.approval.approved, part.approval.reason)
        elif (part.type, part.state) == (f"tool-{ASKED}", "output-available"):
            ticket = Ticket.read(part.tool_call_id)
            if ticket and ticket.kind == "question":
                yield ticket, part.output


async def _typed_answer(runs: Runs, thread: str, before: _Message) -> Ticket | None:
    """The question that a user's message answers, if the reply `before` it ended with one that was not given up."""
    ticket = Ticket.read(before.parts[-1].id) if before.parts and before.parts[-1].type == QUESTION else None
    return ticket if ticket and (await runs.find(ticket.run, thread)).status not in ("cancelled", "failed") else None


def _content(parts: Sequence[_Part]) -> Iterator[str | Image | File]:
    for part in parts:
        if part.type == "text":
            yield part.text
        elif part.type == "file":
            yield linked(part.url, part.media_type, part.filename or "")


ROUTES: Routes = {
    "POST /api/chat": chat,
    "GET /api/chat/{id:path}/stream": rejoin,
    "GET /api/chat/{id:path}/messages": read,
    "POST /api/chat/{id:path}/stop": stop,
}
