"""A model's reply as it arrives. All that a server sent is checked here, so that a strange value goes no further."""

import json
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from io import StringIO
from typing import Any, TypeVar

import attrs

from flowcore.core import Usage
from flowcore.effects.chat import Message, Reasoning, Reply, ToolCall

T = TypeVar("T")


def checked(value: object, kind: type[T]) -> T:
    """A value from a server, which must be a `kind`. One that is missing counts as empty."""
    if value is None:
        return kind()
    if not isinstance(value, kind):
        raise ValueError(f"{value!r:.80} came where a {kind.__name__} belongs")
    return value


def counted(read: Any, written: Any, *, cached: Any = 0, cache_written: Any = 0, reasoning: Any = 0) -> Usage:
    """A usage from a server's counts."""

    def count(value: Any) -> int:
        return max(0, checked(int(value) if isinstance(value, float) else value, int))

    return Usage(
        count(read),
        count(written),
        cached_tokens=count(cached),
        cache_write_tokens=count(cache_written),
        reasoning_tokens=count(reasoning),
    )


@attrs.define
class PartialCall:
    """A tool call as it arrives. `arguments` holds pieces of JSON text, and `index` is its place in the stream."""

    id: str = ""
    name: str = ""
    arguments: list[str] = attrs.field(factory=list)
    index: int | None = None


@attrs.define
class PartialReply:
    """`finish_reason` is empty until the model has said that it is done.

    `unknown` names something in the reply that flowcore cannot read. It is passed over, unless there is nothing else.
    `complaint` is the server's own sentence, if it refused the request as it was written.
    """

    model: str
    on_text: Callable[[str], None] | None = None
    on_reasoning: Callable[[str], None] | None = None
    provider: str = ""
    calls: list[PartialCall] = attrs.field(factory=list)
    usage: Usage = attrs.field(factory=Usage)
    finish_reason: str = ""
    declined: bool = False
    unknown: str = ""
    complaint: str = ""
    _text: StringIO = attrs.field(factory=StringIO)
    _thoughts: StringIO = attrs.field(factory=StringIO)
    _kept: list[tuple[int, int, Mapping[str, Any]]] = attrs.field(factory=list)

    @property
    def text(self) -> str:
        return self._text.getvalue()

    @property
    def thoughts(self) -> str:
        return self._thoughts.getvalue()

    @property
    def is_empty(self) -> bool:
        return not (self.calls or self._text.tell())

    def answered_by(self, model: object) -> None:
        self.model = checked(model, str) or self.model

    def write(self, text: object) -> None:
        _stream(checked(text, str), self.on_text, self._text)

    def think(self, text: object) -> None:
        _stream(checked(text, str), self.on_reasoning, self._thoughts)

    def begin_thought(self) -> None:
        """Separate the next block of reasoning from the last."""
        if self._thoughts.tell():
            self.think("\n\n")

    def call(self, id: object, name: object, arguments: object = None, index: int | None = None) -> PartialCall:
        """Begin a tool call. `arguments` is JSON text or data."""
        self.calls.append(call := PartialCall(checked(id, str), checked(name, str), index=index))
        if arguments is not None:
            call.arguments.append(arguments if isinstance(arguments, str) else json.dumps(arguments))
        return call

    def keep(self, item: Mapping[str, Any], *, after: tuple[int, int] | None = None) -> None:
        """Keep something that the provider wants back. A `StringIO` in it may still grow.

        Its place is `after` so many characters and calls, by default all that have come.
        """
        self._kept.append((*(after or (self._text.tell(), len(self.calls))), item))

    def check(self) -> None:
        """Refuse what would pass for a finished answer, and is none."""
        if self.finish_reason != "stop":
            return
        if self.unknown and self.is_empty:
            raise ValueError(f"the reply held only {self.unknown}")
        if not all(call.name for call in self.calls):
            raise ValueError("a tool call had no name")

    def finished(self, conversation: Iterable[Message]) -> Reply:
        """The reply. Each tool call has an id that nothing else in the conversation has."""
        taken = {"", *(call.id for message in conversation for call in message.tool_calls)}
        calls = []
        for call in self.calls:
            call_id = f"call_{uuid.uuid4().hex[:24]}" if call.id in taken else call.id
            taken.add(call_id)
            calls.append(ToolCall(call_id, call.name, _arguments(call.arguments)))
        reason = "tool_calls" if calls and self.finish_reason == "stop" else self.finish_reason
        signatures = json.dumps(self._kept, default=StringIO.getvalue) if self._kept else ""
        reasoning = Reasoning(self.thoughts, self.provider, signatures) if self.thoughts or signatures else None
        reason = "content_filter" if self.declined else reason
        return Reply(self.text, tuple(calls), self.usage, reason, reasoning=reasoning)


def _stream(text: str, send: Callable[[str], None] | None, whole: StringIO) -> None:
    if text:
        if send:
            send(text)
        whole.write(text)


def _arguments(pieces: Sequence[str]) -> Mapping[str, Any] | str:
    """Some servers send an empty object before or after the real arguments, or send those twice."""
    pieces = [piece for piece in pieces if piece]
    text = "".join(pieces)
    bare = text.strip()
    for candidate in (bare, bare.removeprefix("{}"), bare.removesuffix("{}"), *_repeated(pieces)):
        try:
            parsed = json.loads(candidate or "{}")
        except (ValueError, RecursionError):
            continue
        return {} if parsed is None else parsed if isinstance(parsed, dict) else text
    return text


def _repeated(pieces: Sequence[str]) -> list[str]:
    return [pieces[-1]] if pieces and "".join(pieces[:-1]) == pieces[-1] else []
