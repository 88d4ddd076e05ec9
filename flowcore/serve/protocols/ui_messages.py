"""The Vercel AI SDK's UI messages: a turn as the chunks that build one, and a conversation as a list of them."""

from collections.abc import AsyncGenerator, Callable, Iterator, Sequence
from contextlib import aclosing, suppress
from itertools import count
from typing import Any, TypeAlias

import pydantic_core

from flowcore.effects import ToolCall
from flowcore.serve.bodies import event
from flowcore.serve.conversation import encoded
from flowcore.serve.messages import Said
from flowcore.serve.questions import Question
from flowcore.serve.transcript import Ended, Fields, Paused, Progress, Settled, Source, Step, TakenBack, Text, Update

Chunk: TypeAlias = dict[str, Any]

ASKED = "ask_human"
"""The tool as whose call a question is shown."""
QUESTION = "data-question"
"""The part that ends a reply whose question the user's next message answers."""

_UNFINISHED = "The turn ended before this call did."


class UIStream:
    """Each message of the assistant's is a step, since the last step is all that the protocol can take back."""

    def __init__(self, run: str) -> None:
        self._message = run
        self._ids = map(str, count())
        self._open: tuple[str, str] | None = None
        self._speaking: str | None = None  # This is the id of the message whose step is the current one.
        self._step: list[Chunk] | None = None  # These draw the current step again.
        self._calls: set[str] = set()  # These have no result yet.
        self._asked: dict[str, str] = {}  # For each pending id that no shown call has, this is the call that stands in.
        self._was_paused = self._next_is_new_message = False

    async def stream(self, source: AsyncGenerator[Update, None], since: str | None) -> AsyncGenerator[str, None]:
        def start() -> str:
            self._next_is_new_message = False
            return event({"type": "start", "messageId": self._message})

        if since is None:
            yield start()
        async with aclosing(encoded(source, lambda update: map(event, self._chunks(update)), since, start)) as texts:
            async for text in texts:
                yield text
        yield "data: [DONE]\n\n"

    def _chunks(self, update: Update) -> Iterator[Chunk]:
        if self._next_is_new_message and not isinstance(update, Ended):
            self._next_is_new_message = False
            yield {"type": "start", "messageId": self._message}
        if isinstance(update, Said | Paused | Ended):
            yield from self._close()
        match update:
            case Text():
                yield from self._text(update)
            case Said(role="tool"):
                yield from self._result(update.call_id, _output(update))
            case Said():
                yield from self._step_of(update.id)
                yield from (self._kept(_input(call)) for call in update.calls)
                self._calls.update(call.id for call in update.calls)
            case TakenBack() if update.id == self._speaking:
                self._open, self._speaking = None, None
                yield from self._redraw(lambda chunk: chunk["type"].startswith("source"))
            case Source():
                yield self._kept(_source(next(self._ids), update))
            case Step():
                yield _notice("step", {"name": update.name, "finished": update.finished})
            case Progress():
                yield _notice("progress", {"step": update.step, "value": update.value})
            case Fields():
                yield {"type": "message-metadata", "messageMetadata": {"state": update.values}}
            case Paused():
                yield from self._pause(update.questions)
            case Settled() if update.pending in self._asked:
                answer = {"type": "tool-output-available", "output": update.answer}
                yield from self._result(self._asked.pop(update.pending), answer)
            case Ended():
                yield from self._end(update)

    def _kept(self, chunk: Chunk) -> Chunk:
        if self._step is not None:
            self._step.append(chunk)
        return chunk

    def _new_step(self) -> Iterator[Chunk]:
        if self._step is not None:
            yield {"type": "finish-step"}
        self._step, self._speaking, self._was_paused = [], None, False
        yield {"type": "start-step"}

    def _step_of(self, message: str) -> Iterator[Chunk]:
        if self._speaking != message and self._step != []:
            yield from self._new_step()
        self._speaking = message

    def _redraw(self, keeps: Callable[[Chunk], bool]) -> Iterator[Chunk]:
        self._calls -= {chunk.get("toolCallId") for chunk in self._step or () if not keeps(chunk)}
        self._step = list(filter(keeps, self._step or ()))
        yield from ({"type": "reset-step"}, *self._step)

    def _text(self, piece: Text) -> Iterator[Chunk]:
        kind = "reasoning" if piece.reasoning else "text"
        if self._open is None or self._open[0] != kind:
            yield from self._close()
            yield from self._step_of(piece.id)
            self._open = kind, next(self._ids)
            yield self._kept({"type": f"{kind}-start", "id": self._open[1]})
        yield self._kept({"type": f"{kind}-delta", "id": self._open[1], "delta": piece.text})

    def _close(self) -> Iterator[Chunk]:
        if self._open:
            (kind, id), self._open = self._open, None
            yield self._kept({"type": f"{kind}-end", "id": id})

    def _result(self, call: str, chunk: Chunk) -> Iterator[Chunk]:
        """The client fails on a result for a call that it has not been shown."""
        if call in self._calls:
            self._calls.remove(call)
            yield self._kept(chunk | {"toolCallId": call})

    def _pause(self, questions: Sequence[Question]) -> Iterator[Chunk]:
        """Give the questions a step of their own: a client sends its answers once its last step has no open call."""
        for id in self._asked.values():
            yield from self._result(id, {"type": "tool-output-error", "errorText": "This is asked again below."})
        self._asked.clear()
        shown = {chunk["toolCallId"] for chunk in self._step or () if "toolCallId" in chunk}
        moved = {question.call.id for question in questions if question.call} & shown & self._calls
        if not moved or moved != shown:
            if moved:
                yield from self._redraw(lambda chunk: chunk.get("toolCallId") not in moved)
            yield from self._new_step()
        self._was_paused = True
        if len(questions) == 1 and questions[0].schema == {"type": "string"}:
            yield from self._ask_in_words(questions[0])
            return
        for question in questions:
            call = question.call
            if call is None or call.id not in moved:
                inputs = {"question": question.text, "schema": question.schema}
                name, arguments = (call.name, call.arguments) if call else (ASKED, inputs)
                call = ToolCall(str(question.ticket), name, arguments)
                self._asked[question.ticket.pending] = call.id
            moved.discard(call.id)
            self._calls.add(call.id)
            # Otherwise the client would send the output of its own call without waiting for the approvals.
            yield self._kept(_input(call) | {"providerExecuted": all(one.is_yes_or_no for one in questions)})
            if question.is_yes_or_no:
                ids = {"approvalId": str(question.ticket), "toolCallId": call.id}
                yield {"type": "tool-approval-request", **ids, "reason": question.text}

    def _ask_in_words(self, question: Question) -> Iterator[Chunk]:
        """The user's answer will come between this reply and the rest of the turn, which is then another message."""
        yield from self._text(Text("", question.text))
        yield from self._close()
        yield {"type": QUESTION, "id": str(question.ticket), "data": {"question": question.text}}
        self._message, self._next_is_new_message = f"{question.ticket.run}-{question.ticket.token}", True
        self._step, self._speaking, self._was_paused, self._calls = None, None, False, set()

    def _end(self, ended: Ended) -> Iterator[Chunk]:
        if not ended.questions:
            # With answered questions in its last step, the client would send its answers for ever.
            for call in sorted(self._calls):
                yield from self._result(call, {"type": "tool-output-error", "errorText": _UNFINISHED})
            if self._was_paused:
                yield from self._new_step()
        if self._step is not None:
            yield {"type": "finish-step"}
        if ended.status == "failed":
            yield {"type": "error", "errorText": ended.error}
        elif ended.status == "cancelled":
            yield {"type": "abort"}
        else:
            yield {"type": "finish", "finishReason": "tool-calls" if self._calls else "stop"}


def ui_messages(conversation: Sequence[Said]) -> list[dict[str, Any]]:
    """All that lies between two of the user's messages is one of the assistant's."""
    messages: list[dict[str, Any]] = []
    calls: dict[str, Chunk] = {}
    for said in conversation:
        if said.role == "tool":
            part = calls.pop(said.call_id, {"errorText": ""})
            if said.outcome == "done":
                del part["errorText"]
                part |= {"state": "output-available", "output": _data(said.text)}
            else:
                part["errorText"] = said.text
            continue
        if said.role == "user" or not messages or messages[-1]["role"] == "user":
            messages.append({"id": said.id, "role": said.role, "parts": []})
        parts = messages[-1]["parts"]
        parts += [{"type": "step-start"}] if said.role == "assistant" else []
        parts += [
            {"type": kind, "text": text} for kind, text in (("reasoning", said.reasoning), ("text", said.text)) if text
        ]
        for call in said.calls:
            calls[call.id] = {"type": f"tool-{call.name}", "toolCallId": call.id, "input": call.arguments}
            calls[call.id] |= {"providerExecuted": True, "state": "output-error", "errorText": _UNFINISHED}
            parts.append(calls[call.id])
    return messages


def _input(call: ToolCall) -> Chunk:
    """`providerExecuted` tells the client that the call is not its own to make."""
    named = {"toolCallId": call.id, "toolName": call.name, "input": call.arguments}
    return {"type": "tool-input-available", **named, "providerExecuted": True}


def _output(said: Said) -> Chunk:
    if said.outcome == "denied":
        return {"type": "tool-output-denied"}
    if said.outcome == "failed":
        return {"type": "tool-output-error", "errorText": said.text}
    return {"type": "tool-output-available", "output": _data(said.text)}


def _data(text: str) -> Any:
    """A tool's result is told to its model as text. A page wants an object or a list as it was."""
    if text.startswith(("{", "[")):
        with suppress(ValueError):
            return pydantic_core.from_json(text, allow_inf_nan=False)
    return text


def _source(id: str, source: Source) -> Chunk:
    title = source.place if source.place.startswith(source.title) else f"{source.title}, {source.place}".rstrip(", ")
    if source.url:
        return {"type": "source-url", "sourceId": id, "url": source.url, "title": title}
    return {"type": "source-document", "sourceId": id, "mediaType": "text/plain", "title": title}


def _notice(name: str, data: Any) -> Chunk:
    return {"type": f"data-{name}", "data": data, "transient": True}
