"""The name under which a flow's runs wait for its workers."""

from typing import Any

from flowcore.core import FlowError, Node
from flowcore.core.flow import check_node
from flowcore.journal.runs.summaries import is_on_temporal

DEFAULT_NAMES = frozenset(
    {"flow", "graph", "loop", "parallel", "branch", "each", "subflow", "node"}
    | {"agent", "ask", "rag_chat", "llm_call", "tool_dispatch", "intent_classifier", "a2a_caller", "team", "compact"}
    | {"classify", "code", "extract", "judge", "plan", "rag", "react", "reason", "summarize", "template"}
)
"""What combinators and built-in nodes are called until they are named. Many different flows share each of these."""


def queue_of(flow: Node[Any, Any]) -> str:
    name = check_node(flow, "An Engine").name
    if name in DEFAULT_NAMES:
        raise FlowError(
            f"Workers find a flow's runs by its name, and {name!r} is a default that other flows have too. "
            'Give this one a name of your own, as in flow.named("support").'
        )
    if is_on_temporal(name):
        raise FlowError(f"Names such as {name!r} are kept for the runs of Temporal. Choose another.")
    return name
