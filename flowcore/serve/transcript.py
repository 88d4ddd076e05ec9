"""One turn as it appears on a screen: from a run's events to the updates that every chat protocol is made of."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile
from typing import Any, TypeAlias

import attrs

from flowcore import events
from flowcore.core import Patch, Usage
from flowcore.core.values import ops_of
from flowcore.serve.exposure import Exposure
from flowcore.serve.messages import Said, visible
from flowcore.serve.questions import Question


@attrs.frozen
class Text:
    """The next piece of the message `id`, or of the reasoning before it."""

    id: str
    text: str
    reasoning: bool = False


@attrs.frozen
class TakenBack:
    """The message `id` is no part of the conversation after all."""

    id: str


@attrs.frozen
class Step:
    name: str
    finished: bool


@attrs.frozen
class Progress:
    """What a listed step emitted."""

    step: str
    value: Any


@attrs.frozen
class Fields:
    values: Mapping[str, Any]


@attrs.frozen
class Source:
    title: str
    place: str
    url: str


@attrs.frozen
class Paused:
    """The run paused here. It may have been answered since."""

    questions: tuple[Question, ...]


@attrs.frozen
class Settled:
    """Something that was pending has ended. Only a question's `answer` is told."""

    pending: str
    answer: Any


@attrs.frozen
class Ended:
    """The last update. `error` is fit for a client to read."""

    status: str
    usage: Usage
    error: str = ""
    questions: tuple[Question, ...] = ()


# A `Said` ends a message, all of whose text has come before it.
Update: TypeAlias = Text | TakenBack | Said | Step | Progress | Fields | Source | Paused | Settled | Ended


@attrs.define
class _Draft:
    address: str
    text: str = ""
    reasoning: str = ""
    is_whole: bool = False


class Transcript:
    """`said` has the turn's messages so far. After them comes at most one draft: text that no node has written yet.

    A message's id is its place in the turn, so every server gives it the same one, however much of the run it saw live.
    """

    def __init__(self, exposure: Exposure, run: str) -> None:
        self._exposure, self._run = exposure, run
        self.said: list[Said] = []
        self._count = 0
        self._draft: _Draft | None = None
        self._muted: set[str] = set()  # These lost the screen to another, so their text comes whole or not at all.
        self._steps: dict[str, None] = {}
        self._questions: tuple[Question, ...] = ()

    def on(self, event: events.Event) -> Iterator[Update]:
        node = getattr(event, "node", "")
        if node in self._exposure.steps and node not in self._steps:
            self._steps[node] = None
            yield Step(node, finished=False)
        match event:
            case events.Token() | events.ReasoningToken() if self._exposure.speaks(event.address, node):
                yield from self._stream(event.address, event.text, isinstance(event, events.ReasoningToken))
            case events.TokenReset() if self._draft and self._draft.address == event.address:
                yield from self._take_back()
            case events.EffectFinished():
                yield from self._effect_finished(event)
            case events.Emitted() if node in self._steps:
                yield Progress(node, event.value)
            case events.NodeFinished():
                if event.patch is not None and self._exposure.is_own(event.address):
                    yield from self._written(event.patch)
                if node in self._steps:
                    del self._steps[node]
                    yield Step(node, finished=True)
            case events.RunPaused() if event.pending:
                self._questions = tuple(self._placed(Question.of(self._run, pending)) for pending in event.pending)
                yield from self._finish_steps()
                yield Paused(self._questions)

    def end(self, event: events.RunEnded, final: Sequence[Said] | None, error: str) -> Iterator[Update]:
        """`final` is the turn as the state has it, if a retry or a `recover` may have dropped what was written."""
        if event.status == "done" and final is not None:
            for dropped in [said for said in self.said if said not in final][::-1]:
                yield from self._take_back()
                self.said.remove(dropped)
                yield TakenBack(dropped.id)
            yield from self._add(self._new_among(final))
        if event.status in ("done", "failed"):
            yield from self._take_back()
        yield from self._finish_steps()
        yield Ended(event.status, event.usage, error, self._questions if event.status == "paused" else ())

    @property
    def _next_id(self) -> str:
        return message_id(self._run, self._count)

    def _placed(self, question: Question) -> Question:
        """A sub-agent's or a subflow's call is of another conversation, though it may have the id of one in this."""
        call, address = question.call, question.ticket.pending
        if call is None or (address.count("/arm:") < 2 and self._exposure.is_own(address.partition("/arm:")[0])):
            return question
        return attrs.evolve(question, call=attrs.evolve(call, id=""))

    def _stream(self, address: str, text: str, reasoning: bool) -> Iterator[Update]:
        if self._draft and self._draft.address != address and address not in self._muted:
            if self._draft.is_whole:
                yield from self._take_back()
            else:
                self._muted.add(address)
        if address in self._muted:
            return
        draft = self._draft = self._draft or _Draft(address)
        if reasoning:
            draft.reasoning += text
        else:
            draft.text += text
        yield Text(self._next_id, text, reasoning)

    def _effect_finished(self, event: events.EffectFinished) -> Iterator[Update]:
        if self._draft and self._draft.address == event.address:
            self._draft.is_whole = True
        for question in self._questions:
            pending = question.ticket.pending
            if event.address in (pending, pending.rpartition("~")[0]):  # It may be in doubt again.
                yield Settled(pending, None if question.is_about_an_unsafe_effect else event.reply)

    def _written(self, patch: Patch[Any]) -> Iterator[Update]:
        exposure = self._exposure
        for op in (op for op in ops_of(patch) if op.verb in ("write", "replace")):
            if op.name == "citations" and exposure.cites:
                yield from (Source(one["title"], one["place"], _if_public(one["url"])) for one in op.value)
            elif op.name == "messages" and exposure.keeps_messages:
                if op.verb == "replace" or exposure.overwrites_messages:
                    yield from self._add(self._new_among(last_turn(visible(op.value))))
                else:
                    yield from self._add([said for said in visible(op.value) if said.role != "user"])
            elif op.name == exposure.spoken and isinstance(op.value, str) and op.value:
                yield from self._redraft(Said("assistant", op.value))  # A later node may write over it.

    def _new_among(self, messages: Sequence[Said]) -> list[Said]:
        new = list(messages)
        for said in self.said:
            if said in new:
                new.remove(said)
        return new

    def _add(self, messages: Sequence[Said]) -> Iterator[Update]:
        for message in messages:
            yield from self._redraft(message) if message.role == "assistant" else self._give_way()
            reasoning = self._draft.reasoning if self._draft else ""
            self.said.append(attrs.evolve(message, id=self._next_id, reasoning=reasoning))
            self._draft, self._count = None, self._count + 1
            yield self.said[-1]

    def _redraft(self, message: Said) -> Iterator[Update]:
        """Make the draft read as `message` does."""
        if self._draft and not (self._draft.is_whole and message.text.startswith(self._draft.text)):
            yield from self._give_way()
        draft = self._draft = self._draft or _Draft("", is_whole=True)
        if message.reasoning and not draft.reasoning:
            draft.reasoning = message.reasoning
            yield Text(self._next_id, message.reasoning, reasoning=True)
        if rest := message.text[len(draft.text) :]:
            draft.text = message.text
            yield Text(self._next_id, rest)

    def _give_way(self) -> Iterator[Update]:
        """A node that ran beside the draft's own has finished first."""
        if self._draft and not self._draft.is_whole:
            self._muted.add(self._draft.address)
        yield from self._take_back()

    def _take_back(self) -> Iterator[Update]:
        if self._draft:
            self._draft = None
            yield TakenBack(self._next_id)

    def _finish_steps(self) -> Iterator[Update]:
        yield from (Step(name, finished=True) for name in self._steps)
        self._steps.clear()


def message_id(run: str, place: int) -> str:
    return f"{run}-{place}"


def last_turn(messages: Sequence[Said]) -> list[Said]:
    """What follows the user's last message."""
    return list(takewhile(lambda said: said.role != "user", reversed(messages)))[::-1]


def _if_public(url: str) -> str:
    """A file's URL would tell of the server's disk."""
    return url if url.lower().startswith(("http://", "https://")) else ""
