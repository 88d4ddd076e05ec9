"""OpenAI's chat completions. The protocol has no threads, so each request is a run of its own."""

import time
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from typing import Any, Literal

import pydantic
from starlette.exceptions import HTTPException
from starlette.responses import Response

from flowcore.core import Usage
from flowcore.effects import Message
from flowcore.serve.bodies import EventStream, Items, Json, error_body, event, validated
from flowcore.serve.calls import Call, Routes
from flowcore.serve.conversation import updates
from flowcore.serve.messages import from_user
from flowcore.serve.protocols.open_webui import chore_reply
from flowcore.serve.transcript import Ended, TakenBack, Text, Update

_TAKEN_BACK = "\n\n[The text above was taken back.]"


class _Part(pydantic.BaseModel, strict=True):
    type: str
    text: str = ""


class _Message(pydantic.BaseModel, strict=True):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: str | Items[_Part] | None = None

    @property
    def text(self) -> str:
        if isinstance(self.content, list):
            return "\n".join(part.text for part in self.content if part.type == "text")
        return self.content or ""


class _StreamOptions(pydantic.BaseModel, strict=True):
    include_usage: bool | None = None


class _Request(pydantic.BaseModel, strict=True):
    """The flow chooses its own models, tools and temperature."""

    messages: Items[_Message]
    stream: bool | None = None
    stream_options: _StreamOptions | None = None
    n: Literal[1] | None = None


async def complete(call: Call) -> Response:
    given, runs = validated(_Request, call.body), call.runs
    said = [message for message in given.messages if message.role in ("user", "assistant")]
    if not said or said[-1].role != "user":
        raise HTTPException(400, "The last of the user's and the assistant's messages must be the user's.")
    if not said[-1].text.strip():
        raise HTTPException(400, "The user's last message has no text, and text is all that this route takes.")
    if len(said) == 1 and (ready := chore_reply(said[0].text)) is not None:
        run, source = "none", _ready(ready)
    else:
        earlier = [Message("user" if one.role == "user" else "assistant", one.text) for one in said[:-1] if one.text]
        run = await runs.start(runs.exposure.patch_for(from_user([said[-1].text]), earlier))
        source = updates(runs, runs.stored_id(run))
    head = {"id": f"chatcmpl-{run}", "created": int(time.time()), "model": runs.exposure.flow.name}
    if given.stream:
        return EventStream(_chunks(source, head, bool(given.stream_options and given.stream_options.include_usage)))
    return await _whole(source, head)


async def models(call: Call) -> Json:
    return Json({"object": "list", "data": [_model(call)]})


async def model(call: Call) -> Json:
    if call.id != call.runs.exposure.flow.name:
        raise HTTPException(404, "There is no such model.")
    return Json(_model(call))


def _model(call: Call) -> dict[str, Any]:
    return {"id": call.runs.exposure.flow.name, "object": "model", "created": 0, "owned_by": "flowcore"}


async def _ready(text: str) -> AsyncGenerator[Update, None]:
    yield Text("", text)
    yield Ended("done", Usage())


async def _whole(source: AsyncGenerator[Update, None], head: dict[str, Any]) -> Json:
    texts: dict[str, list[str]] = {}
    *before, ended = [update async for update in source]
    for update in before:
        if isinstance(update, Text) and not update.reasoning:
            texts.setdefault(update.id, []).append(update.text)
        elif isinstance(update, TakenBack):
            texts.pop(update.id, None)
    assert isinstance(ended, Ended)
    if ended.status == "failed":
        # OpenAI's clients send a request again after a 500, and a second run would repeat the first one's effects.
        raise HTTPException(500, ended.error, {"x-should-retry": "false"})
    content = "\n\n".join(filter(None, [*map("".join, texts.values()), _last_words(ended)]))
    choice = {"index": 0, "message": {"role": "assistant", "content": content}, "finish_reason": "stop"}
    return Json({**head, "object": "chat.completion", "choices": [choice], "usage": _usage(ended.usage)})


async def _chunks(source: AsyncGenerator[Update, None], head: dict[str, Any], usage: bool) -> AsyncGenerator[str, None]:
    head, page = {**head, "object": "chat.completion.chunk"}, _Page()

    def chunk(finish_reason: str | None = None, **delta: str) -> str:
        return event({**head, "choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]})

    yield chunk(role="assistant", content="")
    async with aclosing(source):
        async for update in source:
            if isinstance(update, Text) and update.reasoning:
                yield chunk(reasoning_content=update.text)
            elif text := "".join(page.on(update)):
                yield chunk(content=text)
            if isinstance(update, Ended) and update.status == "failed":
                yield event(error_body(500, update.error))
            elif isinstance(update, Ended):
                yield chunk("stop") + (event({**head, "choices": [], "usage": _usage(update.usage)}) if usage else "")
    yield "data: [DONE]\n\n"


class _Page:
    """Text that can only be added to. What is taken back and then said again, as after a retry, is not sent twice."""

    def __init__(self) -> None:
        self._is_blank = True
        self._message: str | None = None
        self._pieces: list[str] = []  # These are what the page has of that message.
        self._withdrawn, self._said_again = "", 0

    def on(self, update: Update) -> Iterator[str]:
        match update:
            case TakenBack() if update.id == self._message:
                self._withdrawn, self._said_again = "".join(self._pieces), 0
            case Text():
                yield from self._text(update)
            case Ended():
                yield from self._give_up()
                if words := _last_words(update):
                    yield from self._add(Text("", words))

    def _text(self, piece: Text) -> Iterator[str]:
        if self._withdrawn and piece.id == self._message:
            expected = self._withdrawn[self._said_again : self._said_again + len(piece.text)]
            if piece.text.startswith(expected):
                self._said_again += len(expected)
                if self._said_again == len(self._withdrawn):
                    self._withdrawn = ""
                    yield from self._add(Text(piece.id, piece.text[len(expected) :]))
                return
        yield from self._give_up()
        yield from self._add(piece)

    def _give_up(self) -> Iterator[str]:
        """What was taken back is not being said again, so the reader is told."""
        if self._withdrawn:
            so_far, message = self._withdrawn[: self._said_again], str(self._message)
            self._withdrawn, self._message = "", None
            yield _TAKEN_BACK
            yield from self._add(Text(message, so_far)) if so_far else ()

    def _add(self, piece: Text) -> Iterator[str]:
        if piece.id != self._message:
            yield "" if self._is_blank else "\n\n"
            self._is_blank, self._message, self._pieces = False, piece.id, []
        self._pieces.append(piece.text)
        yield piece.text


def _last_words(ended: Ended) -> str:
    if not ended.questions:
        return "[The run was cancelled.]" if ended.status == "cancelled" else ""
    asked = "\n".join(f"- {question.text}" for question in ended.questions)
    run = ended.questions[0].ticket.run
    return f"The run is paused, and waits for a person:\n\n{asked}\n\nThis chat cannot answer it. Its id is {run}."


def _usage(usage: Usage) -> dict[str, int]:
    spent = {"prompt_tokens": usage.input_tokens, "completion_tokens": usage.output_tokens}
    return {**spent, "total_tokens": sum(spent.values())}


ROUTES: Routes = {"POST /v1/chat/completions": complete, "GET /v1/models": models, "GET /v1/models/{id:path}": model}
