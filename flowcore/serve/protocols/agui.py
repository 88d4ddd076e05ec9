"""AG-UI. One of its runs is a turn, or the part of a turn that follows a pause."""

import json
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import aclosing
from typing import Any

import attrs
import pydantic
from ag_ui import core as ag
from starlette.exceptions import HTTPException

from flowcore.core import Usage
from flowcore.effects import File, Image, ToolCall
from flowcore.journal import RunSummary
from flowcore.journal.runs.summaries import ENDED
from flowcore.serve.bodies import EventStream, event, validated
from flowcore.serve.calls import Call, Routes
from flowcore.serve.conversation import encoded, updates
from flowcore.serve.history import history
from flowcore.serve.messages import Said, attachment, from_user, linked
from flowcore.serve.questions import Question, Ticket
from flowcore.serve.runs import Runs, Sent, check_id
from flowcore.serve.transcript import Ended, Fields, Paused, Progress, Source, Step, TakenBack, Text, Update


class _Decision(pydantic.BaseModel, strict=True):
    """The answer to a yes-or-no interrupt, where it is more than `true` or `false`."""

    approved: bool
    reason: str | None = None
    edits: Any = pydantic.Field(default=None, alias="editedArgs")


async def run_agent(call: Call) -> EventStream:
    """Answer interrupts, or take the user's new message, or else show the thread as it stands."""
    given, runs = validated(ag.RunAgentInput, call.body), call.runs
    thread, messages = given.thread_id, list(given.messages)
    check_id(given.run_id, "A run's")
    said = [message for message in messages if message.role in ("user", "assistant", "tool")]
    asked = [message for message in said if isinstance(message, ag.UserMessage)]
    last, is_new = await runs.last_turn(thread), bool(said and said[-1].role == "user")
    if given.resume:
        run, ticket = await _resume(runs, thread, given.resume)
        has_moved_on = is_new and asked[-1].id != run.meta.get("message")
        if last and last.id == run.id and not has_moved_on:
            own = f"{runs.id_of(run.id)}-"
            screen = _Screen(given, [message for message in messages if not message.id.startswith(own)])
            return EventStream(screen.stream(updates(runs, run.id, ticket), since=ticket.token))
        is_new = has_moved_on
    if is_new:
        previous = asked[-2].id if len(asked) > 1 else None
        sent = Sent(from_user(_parts(asked[-1])), asked[-1].id, previous, edits=True, request=given.run_id)
        started = runs.stored_id(await runs.say(thread, sent))
        return EventStream(_Screen(given, messages).stream(updates(runs, started)))
    if last is None:
        if said:
            raise HTTPException(400, "The last of the messages must be the user's, since the thread is new.")
        return EventStream(_Screen(given, []).stream(_only(Ended("done", Usage()))))
    return await _show(runs, given, last)


async def _show(runs: Runs, given: ag.RunAgentInput, last: RunSummary) -> EventStream:
    """The thread as it stands, and then the rest of a turn that has not ended."""
    earlier, replies = await history(runs, given.thread_id, last)
    has_ended = last.status in ENDED
    shown = [message for one in (earlier + replies if has_ended else earlier) for message in _messages(one)]
    source = _standing(runs, last) if has_ended else updates(runs, last.id)
    return EventStream(_Screen(given, shown).stream(source, redraw=True))


async def _resume(runs: Runs, thread: str, entries: Sequence[ag.ResumeEntry]) -> tuple[RunSummary, Ticket]:
    tickets = [ticket for entry in entries if (ticket := Ticket.read(entry.interrupt_id))]
    if len(tickets) < len(entries) or len({(ticket.run, ticket.token) for ticket in tickets}) > 1:
        raise HTTPException(400, "Each interruptId in resume must be the id of an interrupt that one run ended with.")
    run, token = await runs.find(tickets[0].run, thread), tickets[0].token
    pairs = list(zip(tickets, entries, strict=True))
    if any(entry.status == "cancelled" and ticket.kind != "approval" for ticket, entry in pairs):
        await runs.abandon(run, [ticket.pending for ticket in tickets])
    else:
        await runs.answer(run, token, {ticket.pending: _answer(ticket, entry) for ticket, entry in pairs})
    return run, tickets[0]


def _answer(ticket: Ticket, entry: ag.ResumeEntry) -> Any:
    if entry.status == "cancelled":
        return False
    if ticket.kind == "question" or isinstance(entry.payload, bool):
        return entry.payload
    if not isinstance(entry.payload, dict):
        raise HTTPException(400, 'This interrupt takes the payload true, false, or {"approved": true or false}.')
    decision = validated(_Decision, entry.payload)
    if decision.approved and decision.edits is not None:
        raise HTTPException(400, "A call cannot be changed. Leave out editedArgs, or refuse the call with a reason.")
    return ticket.answer(decision.approved, decision.reason)


def _parts(message: ag.UserMessage) -> Iterator[str | Image | File]:
    for part in [ag.TextPart(text=message.content)] if isinstance(message.content, str) else message.content:
        if isinstance(part, ag.TextPart):
            yield part.text
        elif isinstance(part.source, ag.DataSource):
            yield attachment(part.source.value, part.source.mime_type)
        elif isinstance(part.source, ag.UrlSource):
            yield linked(part.source.value, part.source.mime_type or "")
        else:
            raise HTTPException(400, "A file that a provider holds cannot be attached. Send its data.")


async def _only(update: Update) -> AsyncGenerator[Update, None]:
    yield update


async def _standing(runs: Runs, last: RunSummary) -> AsyncGenerator[Update, None]:
    if runs.exposure.fields:
        yield Fields(runs.exposure.shown((await runs.engine.recording(last.id)).last_state))
    yield Ended("done", Usage())


class _Screen:
    """What the client shows: the messages from `before` the turn, and the turn's own by their ids.

    The protocol takes a message back only by a snapshot of all the others. The client's are sent back as they came.
    """

    def __init__(self, given: ag.RunAgentInput, before: Sequence[ag.Message]) -> None:
        self._ids: dict[str, Any] = {"thread_id": given.thread_id, "run_id": given.run_id}
        self._before = before
        self._said: dict[str, Said] = {}
        self._pieces: dict[tuple[str, bool], list[str]] = {}  # These are of the message that has not ended.
        self._open: Text | None = None

    async def stream(
        self, source: AsyncGenerator[Update, None], since: str | None = None, redraw: bool = False
    ) -> AsyncGenerator[str, None]:
        yield _sent(ag.RunStartedEvent(**self._ids))
        if redraw:
            # A client leaves the messages that it knows where they are, and adds the rest after them.
            yield _sent(ag.MessagesSnapshotEvent(messages=[])) + _sent(self._snapshot())
        async with aclosing(encoded(source, self._encode, since, lambda: _sent(self._snapshot()))) as texts:
            async for text in texts:
                yield text

    def _encode(self, update: Update) -> Iterator[str]:
        return map(_sent, self._events(update))

    def _events(self, update: Update) -> Iterator[ag.BaseEvent]:
        if isinstance(update, Said | TakenBack | Paused | Ended):
            yield from self._close()
        match update:
            case Text():
                yield from self._text(update)
            case Said():
                self._said[update.id], self._pieces = update, {}
                yield from _ending(update)
            case TakenBack():
                reasoned = (update.id, True) in self._pieces or self._said.get(update.id, Said("", "")).reasoning
                self._said.pop(update.id, None)
                # A client keeps its reasoning unless a snapshot has some, so this is emptied and not left out.
                self._pieces = {(update.id, True): []} if reasoned else {}
                yield self._snapshot()
            case Step():
                yield (ag.StepFinishedEvent if update.finished else ag.StepStartedEvent)(step_name=update.name)
            case Progress():
                yield ag.CustomEvent(name=update.step, value=update.value)
            case Fields():
                yield ag.StateSnapshotEvent(snapshot=update.values)
            case Source():
                yield ag.CustomEvent(name="source", value=attrs.asdict(update))
            case Ended(status="failed"):
                yield ag.RunErrorEvent(message=update.error)
            case Ended():
                yield ag.RunFinishedEvent(**self._ids, outcome=_outcome(update))

    def _text(self, piece: Text) -> Iterator[ag.BaseEvent]:
        id = _thought(piece.id) if piece.reasoning else piece.id
        if self._open is None or self._open.reasoning != piece.reasoning:
            yield from self._close()
            self._open = piece
            if piece.reasoning:
                yield from (ag.ReasoningStartEvent(message_id=id), ag.ReasoningMessageStartEvent(message_id=id))
            else:
                yield ag.TextMessageStartEvent(message_id=id, role="assistant")
        self._pieces.setdefault((piece.id, piece.reasoning), []).append(piece.text)
        content = ag.ReasoningMessageContentEvent if piece.reasoning else ag.TextMessageContentEvent
        yield content(message_id=id, delta=piece.text)

    def _close(self) -> Iterator[ag.BaseEvent]:
        first, self._open = self._open, None
        if first and first.reasoning:
            id = _thought(first.id)
            yield from (ag.ReasoningMessageEndEvent(message_id=id), ag.ReasoningEndEvent(message_id=id))
        elif first:
            yield ag.TextMessageEndEvent(message_id=first.id)

    def _snapshot(self) -> ag.MessagesSnapshotEvent:
        messages = [*self._before, *(message for said in self._said.values() for message in _messages(said))]
        for (id, reasoning), pieces in self._pieces.items():
            kind = ag.ReasoningMessage if reasoning else ag.AssistantMessage
            messages.append(kind(id=_thought(id) if reasoning else id, content="".join(pieces)))
        return ag.MessagesSnapshotEvent(messages=messages)


def _sent(one: ag.BaseEvent) -> str:
    """The SDK's own encoder refuses half of a surrogate pair, which a model or a tool may give."""
    return event(one.model_dump(by_alias=True))


def _thought(id: str) -> str:
    return f"{id}-reasoning"


def _arguments(call: ToolCall) -> str:
    return call.arguments if isinstance(call.arguments, str) else json.dumps(call.arguments, ensure_ascii=False)


def _ending(said: Said) -> Iterator[ag.BaseEvent]:
    if said.role == "tool":
        yield ag.ToolCallResultEvent(message_id=said.id, tool_call_id=said.call_id, content=said.text, role="tool")
    for call in said.calls:
        yield ag.ToolCallStartEvent(tool_call_id=call.id, tool_call_name=call.name, parent_message_id=said.id)
        yield ag.ToolCallArgsEvent(tool_call_id=call.id, delta=_arguments(call))
        yield ag.ToolCallEndEvent(tool_call_id=call.id)


def _messages(said: Said) -> Iterator[ag.Message]:
    if said.reasoning:
        yield ag.ReasoningMessage(id=_thought(said.id), content=said.reasoning)
    if said.role == "user":
        yield ag.UserMessage(id=said.id, content=said.text)
    elif said.role == "tool":
        yield ag.ToolMessage(id=said.id, content=said.text, tool_call_id=said.call_id)
    else:
        calls = [
            ag.ToolCall(id=call.id, function=ag.FunctionCall(name=call.name, arguments=_arguments(call)))
            for call in said.calls
        ]
        yield ag.AssistantMessage(id=said.id, content=said.text or None, tool_calls=calls or None)


def _outcome(ended: Ended) -> Any:
    if ended.questions:
        return ag.RunFinishedInterruptOutcome(interrupts=list(map(_interrupt, ended.questions)))
    return ag.RunFinishedCancelledOutcome() if ended.status == "cancelled" else ag.RunFinishedSuccessOutcome()


def _interrupt(question: Question) -> ag.Interrupt:
    call, kind = question.call, question.ticket.kind
    return ag.Interrupt(
        id=str(question.ticket),
        reason="tool_call" if kind == "approval" else "input_required" if kind == "question" else "confirmation",
        message=question.text,
        tool_call_id=call.id if call and call.id else None,
        response_schema=_DECISION if question.is_yes_or_no else dict(question.schema),
        metadata={"kind": kind} | ({"toolName": call.name, "arguments": call.arguments} if call else {}),
    )


_DECISION = {"type": "object", "properties": {"approved": {"type": "boolean"}}, "required": ["approved"]}

ROUTES: Routes = {"POST /agui": run_agent}
