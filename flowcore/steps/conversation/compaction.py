"""Compaction: what a model is sent of a conversation that has outgrown its context.

A summary is kept on the reply that it was made for. So the state holds all that was said, nothing is summarised twice,
and a call reads the conversation only back to its last summary, however long it is. The cut is never before a tool
message, so a call is never parted from its result.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import accumulate
from typing import Any, TypeVar

import attrs

from flowcore.core import Effect, EffectError, FlowError, Work, gather, retry
from flowcore.effects import Chat, Message
from flowcore.effects.chat import Summary
from flowcore.steps.conversation.pairing import in_prose, recapped
from flowcore.steps.conversation.sizes import Ruler, estimate

T = TypeVar("T")
K = TypeVar("K")

_LEAST_CONTEXT = 200
_LEAST_ROOM = 40
_OLD_RESULT = 150  # An old tool result is shortened to this many tokens, or to a tenth of the room if that is less.
_SUMMARISE = (
    "Summarise this conversation in at most {} words, for an assistant who must go on with it. Keep names, numbers, "
    "ids, decisions, what was done and what is still open. Reply with only the summary."
)
_SUMMARY = "Summary of the conversation so far:\n"


@attrs.frozen
class Compaction:
    """What `compact` gives."""

    tokens: int
    model: str | None
    ruler: Ruler


def compact(tokens: int, *, model: str | None = None, count: Callable[[str], int] = estimate) -> Compaction:
    """Keep what a model is sent under `tokens`: shorten old tool results first, and then summarise old turns.

    `model` writes the summaries, by default the agent's own. `count(text)` gives a text's tokens, and must be pure.
    """
    if type(tokens) is not int or tokens < _LEAST_CONTEXT:
        raise FlowError(f"compact takes tokens={_LEAST_CONTEXT} or more, as a whole number, not {tokens!r:.80}.")
    if not (callable(count) and isinstance(count("text"), int)):
        raise FlowError(
            "compact takes as its count a function from a text to a whole number of tokens, "
            f"such as lambda text: len(tokenizer.encode(text)), not {count!r:.80}."
        )
    return Compaction(tokens, model, Ruler(count))


@attrs.frozen
class Compacted:
    """The `messages` to send. If there is a new `summary`, keep it on the reply: `evolve(message, summary=summary)`."""

    messages: tuple[Message, ...]
    summary: Summary | None


def compacted(messages: Sequence[Message], context: Compaction, *, reserved: int = 0) -> Effect[Compacted, Chat]:
    """`messages`, made to fit `context` beside `reserved` tokens of instructions and tools."""
    if not isinstance(context, Compaction):
        raise FlowError(f"compacted takes compact(tokens=...) after the messages, not {context!r:.80}.")
    window = Window.of(messages, context)
    room = window.room(reserved)
    window = yield from window.summarised(room, context.tokens)
    return Compacted(window.shown(room), window.new_summary)


def start_of(messages: Sequence[Any]) -> int:
    """Where the messages begin that no summary stands for."""
    return _last_summary(messages)[0]


def _last_summary(messages: Sequence[Any]) -> tuple[int, str]:
    for position in reversed(range(len(messages))):
        if summary := getattr(messages[position], "summary", None):
            start = min(max(0, position - summary.kept), position)
            while start < position and messages[start].role == "tool":  # Somebody has edited the conversation.
                start += 1
            return start, summary.text
    return 0, ""


@attrs.frozen
class Window:
    """A conversation as its `summary` and the `recent` messages after that.

    `system` is its leading system message. `question` is the user's last, where the summary has taken that in.
    """

    context: Compaction
    system: tuple[Message, ...]
    summary: str
    question: Message | None
    recent: tuple[Message, ...]
    is_new: bool = False

    @classmethod
    def of(cls, messages: Sequence[Message], context: Compaction, *, with_system: bool = True) -> "Window":
        start, summary = _last_summary(messages)
        leading = int(bool(messages) and messages[0].role == "system")
        recent = tuple(attrs.evolve(m, summary=None) if m.summary else m for m in messages[max(start, leading) :])
        earlier = (messages[position] for position in reversed(range(start)))
        question = None if _last_question(recent) else next((m for m in earlier if m.role == "user"), None)
        return cls(context, tuple(messages[: leading * with_system]), summary, question, recent)

    @property
    def new_summary(self) -> Summary | None:
        return Summary(self.summary, len(self.recent)) if self.is_new else None

    def room(self, reserved: int) -> int:
        """The tokens that are left for the conversation itself."""
        fixed = reserved + self.context.ruler.total(self.system)
        if self.context.tokens - fixed < _LEAST_ROOM:
            raise EffectError(
                f"The instructions and the tools take about {fixed} tokens, which leaves no room for the conversation "
                f"in compact(tokens={self.context.tokens}). Raise that, or offer fewer tools.",
                kind="too_long",
            )
        return self.context.tokens - fixed

    def shown(self, room: int, reword: Callable[[list[Message]], list[Message]] = list) -> tuple[Message, ...]:
        """The messages to send, as `reword` puts them."""
        ruler, messages = self.context.ruler, self._shortened(room)[0]
        if self.question:
            messages.insert(0, ruler.clipped(self.question, room // 4))
        if self.summary:
            messages = _after_summary(_SUMMARY + ruler.shortened(self.summary, room // 4), messages)
        # The names and ids of calls cannot be cut, nor can signed reasoning. Told in prose, they can.
        for wording in (reword, recapped):
            if ruler.total(fitted := ruler.fitted(wording(messages), room)) <= room:
                return (*self.system, *fitted)
        raise EffectError(
            f"The last {len(messages)} messages do not fit in the {room} tokens that are left for the conversation, "
            "even with their texts cut. Raise compact(tokens=...).",
            kind="too_long",
        )

    def summarised(self, room: int, limit: int) -> Effect["Window", Chat]:
        """This window, with its older messages summarised if it does not fit. No request for that is over `limit`."""
        messages, sizes = self._shortened(room)
        if self._head(room) + sum(sizes) <= room or not (cut := _cut(messages, sizes, room // 2)):
            return self
        # An arm of its own tells those who stream a run that this text is not the conversation's.
        [summary] = yield from gather(_summary(self.summary, messages[:cut], self.context, room // 5, limit))
        question = None if _last_question(messages[cut:]) else _last_question(messages) or self.question
        return Window(self.context, self.system, summary, question, self.recent[cut:], is_new=True)

    def _head(self, room: int) -> int:
        """The size of what comes before the recent messages."""
        said = (self.summary and Message("user", _SUMMARY + self.summary), self.question)
        return sum(min(self.context.ruler.size(message), room // 4) for message in said if message)

    def _shortened(self, room: int) -> tuple[list[Message], list[int]]:
        """The recent messages, with as many old tool results shortened as it takes, and their sizes.

        A message counts for at most half the room. It can be cut to that, and must not push all the others out.
        """
        ruler, messages = self.context.ruler, list(self.recent)
        sizes = [min(ruler.size(message), room // 2) for message in messages]
        excess = self._head(room) + sum(sizes) - room
        for position in range(_last_turn(messages)):
            is_huge = sizes[position] == room // 2
            if messages[position].role == "tool" and (excess > 0 or is_huge):
                messages[position] = ruler.clipped(messages[position], max(30, min(_OLD_RESULT, room // 10)))
                size = min(ruler.size(messages[position]), sizes[position])
                excess, sizes[position] = excess - sizes[position] + size, size
        return messages, sizes


def sent_within(
    window: Window,
    reserved: int,
    send: Callable[[tuple[Message, ...]], Work[T, K]],
    reword: Callable[[list[Message]], list[Message]],
    *,
    may_summarise: bool = True,
) -> Effect[tuple[T, Window], K | Chat]:
    """The reply to `send(messages)`, and the window that it saw. If the provider finds that too long, send half."""
    room, limit, ruler = window.room(reserved), window.context.tokens, window.context.ruler
    while True:
        size = room
        try:
            if may_summarise:
                window = yield from window.summarised(room, limit)
            messages = window.shown(room, reword)
            size = ruler.total(messages[len(window.system) :])
            return (yield from retry(partial(send, messages))), window
        except EffectError as error:
            # One that was raised here has no address, and would only get worse.
            if error.kind != "too_long" or not error.address or size // 2 < _LEAST_ROOM:
                raise
        room, limit = size // 2, max(_LEAST_CONTEXT, limit - room + size // 2)


def _last_question(messages: Sequence[Message]) -> Message | None:
    return next((message for message in reversed(messages) if message.role == "user"), None)


def _last_turn(messages: Sequence[Message]) -> int:
    """The position of the last message that is no tool's result. The model has yet to read what follows it."""
    return next((at for at in reversed(range(len(messages))) if messages[at].role != "tool"), 0)


def _cut(messages: Sequence[Message], sizes: Sequence[int], kept: int) -> int:
    """How many messages to summarise, so that about `kept` tokens stay. They best begin with the user's."""
    remaining = list(accumulate(reversed(sizes)))[::-1]
    possible = [at for at, message in enumerate(messages) if message.role != "tool" and remaining[at] <= kept]
    return next((at for at in possible if messages[at].role == "user"), min(possible, default=_last_turn(messages)))


def _after_summary(summary: str, messages: list[Message]) -> list[Message]:
    """A summary holds what users and tools wrote, so it is no system message. Some models refuse two users in a row."""
    if not messages or messages[0].role != "user":
        return [Message("user", summary), *messages]
    said = messages[0].content
    joined = f"{summary}\n\n{said}" if isinstance(said, str) else (summary, *said)
    return [Message("user", joined), *messages[1:]]


def _summary(
    summary: str, messages: Sequence[Message], context: Compaction, size: int, limit: int
) -> Effect[str, Chat]:
    """A summary of at most `size` tokens of `summary` and `messages`, which are read a piece at a time if need be."""
    ruler, system = context.ruler, _SUMMARISE.format(max(10, min(size // 2, 500)))
    room = limit - size - ruler.total([Message("system", system), Message("user", f"{_SUMMARY}\n\n")])
    for piece in _pieces(in_prose(messages, with_talk=True), ruler, room):
        text = f"{_SUMMARY}{ruler.shortened(summary, size)}\n\n{piece}" if summary else piece
        reply = yield from retry(Chat(text, system=system, model=context.model))
        summary = ruler.shortened(reply.text.strip() or text, size)  # A model that says nothing must lose nothing more.
    return summary


def _pieces(lines: Iterable[str], ruler: Ruler, room: int) -> Iterator[str]:
    piece: list[str] = []
    used = 0
    for whole in lines:
        size = ruler.count(line := ruler.shortened(whole, room - 1)) + 1
        if used + size > room and piece:
            yield "\n".join(piece)
            piece, used = [], 0
        piece.append(line)
        used += size
    if piece:
        yield "\n".join(piece)
