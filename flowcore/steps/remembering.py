"""The tools with which an agent keeps memories of its user. None has an argument for the user."""

from typing import Annotated

from annotated_types import Len

from flowcore.core import Effect
from flowcore.effects import Forget, Memory, Recall, Remember, Tool, tool


@tool(safe_to_repeat=True)
def remember(fact: Annotated[str, Len(1, 2000)]) -> Effect[Memory, Remember]:
    """Keep a fact about the user for later conversations.

    Args:
        fact: One sentence that makes sense alone, such as "Prefers a window seat."
    """
    return (yield from Remember(fact))


@tool(safe_to_repeat=True)
def recall(query: str = "") -> Effect[tuple[Memory, ...], Recall]:
    """Look up what is known of the user from earlier conversations.

    Args:
        query: Words that the facts may hold. Leave it out for the newest facts.
    """
    return (yield from Recall(query))


@tool(safe_to_repeat=True)
def forget(id: str) -> Effect[str, Forget]:
    """Drop a fact about the user that is wrong, or that they want forgotten.

    Args:
        id: The fact's id, as recall gave it.
    """
    return "It is forgotten." if (yield from Forget(id)) else "No fact has that id. Use recall to find it."


memory_tools: tuple[Tool, ...] = (remember, recall, forget)
"""`remember`, `recall` and `forget`, for an agent. `memory(store)` answers their requests."""
