"""What each turn must know of the whole conversation before it. Only the messages that were added are read for that."""

from collections.abc import Sequence
from typing import NamedTuple

from flowcore.core.values import recall, remember
from flowcore.effects import Message
from flowcore.steps.conversation.pairing import open_calls


class Outline(NamedTuple):
    has_only_messages: bool = True
    call_ids: frozenset[str] = frozenset()
    tool_turns: int = 0  # The model has just spent this many turns in a row on tool calls.
    last_turn: int = 0  # This is the position of the last message that is no tool's result.
    has_gap: bool = False  # Somebody spoke while a call had no result.


def outline(messages: Sequence[Message]) -> Outline:
    done, known = recall(messages, Outline, equal_will_do=True)
    _, call_ids, tool_turns, last_turn, has_gap = known or Outline()
    new_ids: list[str] = []
    for position, message in enumerate(messages[done:], done):
        if not isinstance(message, Message):
            return Outline(has_only_messages=False)
        new_ids += (call.id for call in message.tool_calls)
        tool_turns = tool_turns + bool(message.tool_calls) if message.tool_calls or message.role == "tool" else 0
        if message.role != "tool":
            has_gap = has_gap or bool(messages[last_turn].tool_calls and open_calls(messages[last_turn:position]))
            last_turn = position
    found = Outline(True, call_ids.union(new_ids) if new_ids else call_ids, tool_turns, last_turn, has_gap)
    remember(messages, Outline, found)
    return found
