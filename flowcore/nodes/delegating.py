"""Nodes that hand work to another flow, or to an agent that runs elsewhere."""

from collections.abc import Mapping
from typing import Any, TypeVar

from flowcore import core, steps
from flowcore.core import Effect, FlowError, Node, Patch, node
from flowcore.effects import CallAgent
from flowcore.nodes.wiring import Wiring, seconds

N = TypeVar("N")


def subflow(
    child: Node[Any, N],
    input_map: Mapping[str, str] | None = None,
    output_map: Mapping[str, str] | None = None,
    *,
    state: type | None = None,
) -> Node[Any, N]:
    """Run `child` on its own `state` class. Only its writes come back.

    `input_map` runs from the parent's fields to the child's, and `output_map` back. An empty one passes all by name.
    """
    return core.subflow(child, input_map or None, output_map or None, state=state)


def a2a_caller(
    url: str, *, input_key: str = "prompt", output_key: str = "response", timeout: float = 30
) -> Node[Any, CallAgent]:
    """Send a field to the A2A agent at `url`, and write its answer.

    A state that has the fields `<output_key>_task_id` and `<output_key>_context_id` keeps the conversation going.
    """
    if not (isinstance(url, str) and url.lower().startswith(("http://", "https://"))):
        raise FlowError("a2a_caller takes the agent's URL, which starts with http:// or https://.")
    CallAgent(url, "")  # refuses a password in the URL
    wiring, limit = Wiring("a2a_caller", [input_key], text=output_key), seconds("timeout", timeout, 86_400)

    def a2a_caller(state: Any) -> Effect[Patch[Any], CallAgent]:
        [message] = wiring.values(state)
        kept = {id: field for id in ("task_id", "context_id") if hasattr(state, field := f"{output_key}_{id}")}
        ids = {id: getattr(state, field) or "" for id, field in kept.items()}
        reply = yield from steps.a2a_caller(url, message, timeout=limit, **ids)
        return wiring.patch({"text": reply.text}) + Patch(**{field: getattr(reply, id) for id, field in kept.items()})

    return node(a2a_caller)
