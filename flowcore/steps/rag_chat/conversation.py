"""Reading a thread's messages."""

from collections.abc import Sequence
from itertools import dropwhile, islice

from flowcore.effects import Message
from flowcore.steps.rag_chat.markers import unmarked
from flowcore.steps.rag_chat.words import clipped


def last_turn(messages: Sequence[Message]) -> tuple[Sequence[Message], Message]:
    """What came before the user's last message, and that message, which is empty if there is none."""
    for at in reversed(range(len(messages))):
        if messages[at].role == "user":
            return messages[:at], messages[at]
    return messages, Message("user", "")


def extract_query(messages: Sequence[Message]) -> str:
    """The user's last message, trimmed."""
    return last_turn(messages)[1].text.strip()


def last_answer(messages: Sequence[Message]) -> str:
    answers = (message.text for message in reversed(messages) if message.role == "assistant")
    return unmarked(next(filter(str.strip, answers), ""))


def recent(messages: Sequence[Message], count: int, chars: int) -> tuple[Message, ...]:
    """The text of up to `count` last messages of the user and the assistant. The first is the user's, as models need.

    Citation markers are left out: their numbers meant the passages of another turn.
    """
    spoken = (message for message in reversed(messages) if message.role in ("user", "assistant"))
    window = list(islice((message for message in spoken if message.text.strip()), count))
    return tuple(
        Message(message.role, clipped(message.text if message.role == "user" else unmarked(message.text), chars))
        for message in dropwhile(lambda message: message.role != "user", reversed(window))
    )


def transcript(messages: Sequence[Message]) -> list[str]:
    """A line for each message."""
    return [f"{message.role.title()}: {' '.join(message.text.split())}" for message in messages]
