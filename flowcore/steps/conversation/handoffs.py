"""Hand-offs. Who has a conversation is written on its messages, so it lasts as long as they do."""

from collections.abc import Collection, Sequence
from typing import Never

from flowcore.core import Effect, FlowError
from flowcore.effects import Message, Tool
from flowcore.effects.signature import TypedSignature


class Handoff(Tool):
    """The tool with which a model passes the conversation `to` another agent."""

    def __init__(self, to: str, description: str) -> None:
        def hand_off(reason: str = "") -> Effect[str, Never]:
            yield from ()
            return f"The conversation is now with {to}, who answers the user from here on."

        name, self.to = f"transfer_to_{to}", to
        super().__init__(
            hand_off, name, TypedSignature(hand_off, name, {}), description=description, safe_to_repeat=True
        )


def handoff(to: str, description: str = "") -> Tool:
    """The tool `transfer_to_<to>`. `description` tells the model what that agent is for."""
    if not (isinstance(to, str) and to and isinstance(description, str)):
        raise FlowError(f"A hand-off takes an agent's name and what it is for, as text, not {(to, description)!r:.80}.")
    return Handoff(to, f"Hand the conversation over to {to}. {description}".strip())


def holder(messages: Sequence[Message]) -> str:
    """The name of the agent that spoke last or was handed the conversation since, or "" outside a team."""
    return next((said.agent for said in reversed(messages) if said.agent or said.role == "assistant"), "")


def holder_among(names: Collection[str], messages: Sequence[Message]) -> str:
    """Which of `names` had the conversation last, or "". Other names are of an inner team, or of agents that left."""
    return next((said.agent for said in reversed(messages) if said.agent in names), "")


def is_handed_off(messages: Sequence[Message]) -> bool:
    """Whether the conversation has just changed hands."""
    return bool(messages and messages[-1].role == "tool" and messages[-1].agent)
