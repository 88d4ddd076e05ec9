"""How many tokens a message takes, and how to cut one down to size."""

import json
import math
import string
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import attrs

from flowcore.effects import File, Image, Message, ToolCall, ToolSpec
from flowcore.steps.conversation.pairing import arguments_text

_FRAMING = 5  # A chat template puts about this many tokens around each message, call and tool.
_ATTACHMENT = 1500  # A provider scales a picture down to about this.
_FILE_BYTES_A_TOKEN = 30
_WORDLIKE = (string.ascii_letters + " ").encode()
_NOT_ASCII = bytes(range(128, 256))
_GAP = "\n[... shortened ...]\n"


def estimate(text: str) -> int:
    """More tokens than most tokenizers make of `text`. They join letters freely, but digits and signs hardly at all."""
    data = text.encode("utf-8", "replace")
    rest = data.translate(None, _WORDLIKE)
    signs = len(rest.translate(None, _NOT_ASCII))
    return math.ceil((len(data) - len(rest)) / 3.5 + signs + (len(rest) - signs) * 2 / 3)


@attrs.frozen
class Ruler:
    """Sizes by one way to `count` the tokens of a text."""

    count: Callable[[str], int]

    def size(self, message: Message) -> int:
        return self._frame(message) + sum(map(self._part_size, _parts(message)))

    def total(self, messages: Iterable[Message]) -> int:
        return sum(map(self.size, messages))

    def of_tools(self, specs: Iterable[ToolSpec]) -> int:
        return sum(self.of_schema([spec.name, spec.description, dict(spec.parameters)]) for spec in specs)

    def of_schema(self, schema: Any) -> int:
        return _FRAMING + self.count(json.dumps(schema, ensure_ascii=False, default=dict))

    def shortened(self, text: str, tokens: int) -> str:
        """`text` in at most `tokens`, without its middle."""
        short, kept = text, len(text)
        while (size := self.count(short)) > tokens and short:
            kept = max(0, min(kept - 1, kept * tokens // size))
            short = f"{text[: kept - kept // 3]}{_GAP}{text[len(text) - kept // 3 :]}" if kept else ""
        return short

    def clipped(self, message: Message, tokens: int) -> Message:
        """`message` in at most `tokens`, if the names of its calls leave room. Its longest parts are cut."""
        parts = _parts(message)
        sizes = [self._part_size(part) for part in parts]
        if sum(sizes) <= (room := tokens - self._frame(message)):
            return message
        most = _fair_share(sizes, room)
        content: list[str | Image | File] = []
        calls: list[ToolCall] = []
        for part, size in zip(parts, sizes, strict=True):
            if isinstance(part, ToolCall):
                calls.append(part if size <= most else self._clipped_call(part, most))
            elif size <= most:
                content.append(part)
            else:
                content.append(self.shortened(part if isinstance(part, str) else "[too large to show]", most))
        whole = content[0] if isinstance(message.content, str) else tuple(part for part in content if part)
        return attrs.evolve(message, content=whole or "", tool_calls=tuple(calls))  # type: ignore[arg-type]

    def fitted(self, messages: Sequence[Message], tokens: int) -> list[Message]:
        """`messages` in at most `tokens`, if that can be done. The longest are cut, and none is left out."""
        sizes = [self.size(message) for message in messages]
        if sum(sizes) <= tokens:
            return list(messages)
        frames = [self._frame(message) for message in messages]
        most = _fair_share([size - frame for size, frame in zip(sizes, frames, strict=True)], tokens - sum(frames))
        return [self.clipped(message, frame + most) for message, frame in zip(messages, frames, strict=True)]

    def _frame(self, message: Message) -> int:
        """The part that cannot be cut. Reasoning is signed, so it goes back to its provider as it came."""
        calls = sum(_FRAMING + self.count(f"{call.id} {call.name} {{}}") for call in message.tool_calls)
        reasoning = self.count(message.reasoning.text) if message.reasoning and message.tool_calls else 0
        return _FRAMING + self.count(message.tool_call_id) + calls + reasoning

    def _part_size(self, part: str | Image | File | ToolCall) -> int:
        if isinstance(part, ToolCall):
            return self.count(arguments_text(part)) if part.arguments else 0
        if isinstance(part, str):
            return self.count(part)
        return max(_ATTACHMENT, len(part.data) // _FILE_BYTES_A_TOKEN if isinstance(part, File) else 0)

    def _clipped_call(self, call: ToolCall, tokens: int) -> ToolCall:
        """The arguments stay a JSON object, as providers require."""
        short = attrs.evolve(call, arguments={"shortened": self.shortened(arguments_text(call), tokens // 2)})
        return short if self._part_size(short) <= tokens else attrs.evolve(call, arguments={})


def _parts(message: Message) -> list[str | Image | File | ToolCall]:
    return [*([message.content] if isinstance(message.content, str) else message.content), *message.tool_calls]


def _fair_share(sizes: Sequence[int], room: int) -> int:
    """The largest size to which all of `sizes` can be cut so that they fit in `room` together."""
    too_much = bisect_left(range(max(room, 0) + 1), True, key=lambda most: sum(min(s, most) for s in sizes) > room)
    return max(0, too_much - 1)
