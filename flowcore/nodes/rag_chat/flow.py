"""The flow `rag_chat`, and its variations."""

from collections.abc import Callable
from typing import Any

from flowcore.core import END, START, EffectError, Graph, Node, Patch, node
from flowcore.nodes.rag_chat import nodes
from flowcore.nodes.rag_chat.state import RagChat

Part = Node[Any, Any] | Callable[[Any], Any]


def rag_chat_with(
    *,
    extract_query: Part = nodes.extract_query,
    detect_intent: Part = nodes.detect_intent,
    should_retrieve: Callable[[Any], str] = nodes.should_retrieve,
    retrieve: Part = nodes.retrieve,
    generate: Part = nodes.generate,
    suggest: Part = nodes.suggest,
) -> Node[Any, Any]:
    """`rag_chat`, with any of its nodes replaced by a node, a flow or a node's function.

    Its state is a `RagChat`, or the subclass that a replacement is annotated with.
    """
    parts = map(node, (extract_query, detect_intent, retrieve, generate, suggest))
    state = max([RagChat, *(cls for part in parts for cls in part.compiled.states)], key=lambda cls: len(cls.__mro__))
    return (
        Graph(state)
        .add_node("extract_query", extract_query)
        .add_node("detect_intent", node(detect_intent).retry(attempts=4, delay=0.5))
        .add_node("retrieve", node(retrieve).retry())
        .add_node("generate", node(generate).retry(attempts=4, delay=0.5))
        .add_node("suggest", node(suggest).retry(attempts=2, delay=0.5).recover(no_suggestions))
        .add_edge(START, "extract_query")
        .add_edge("extract_query", "detect_intent")
        .add_conditional_edges("detect_intent", should_retrieve, ["retrieve", "generate"])
        .add_edge("retrieve", "generate")
        .add_edge("generate", "suggest")
        .add_edge("suggest", END)
        .compile()
    )


def no_suggestions(s: RagChat, error: Exception) -> Patch[RagChat]:
    """The answer has been given by now, and is worth more than what failed."""
    if not isinstance(error, EffectError):
        raise error
    return Patch(RagChat, warnings=(*s.warnings, f"There are no suggestions: {error.message}"))


rag_chat = rag_chat_with().named("rag_chat")
