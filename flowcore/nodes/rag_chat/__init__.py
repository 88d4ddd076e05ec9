"""A chat over documents: its state, its six nodes, and the flow that is made of them."""

from flowcore.nodes.rag_chat.flow import rag_chat, rag_chat_with
from flowcore.nodes.rag_chat.nodes import (
    detect_intent,
    extract_query,
    generate,
    retrieve,
    retriever,
    should_retrieve,
    suggest,
)
from flowcore.nodes.rag_chat.state import RagChat, user_turn
from flowcore.steps.rag_chat import LARGE_PROMPTS, SMALL_PROMPTS, Category, Citation, PromptSize, Retrieval

__all__ = [
    "LARGE_PROMPTS",
    "SMALL_PROMPTS",
    "Category",
    "Citation",
    "PromptSize",
    "RagChat",
    "Retrieval",
    "detect_intent",
    "extract_query",
    "generate",
    "rag_chat",
    "rag_chat_with",
    "retrieve",
    "retriever",
    "should_retrieve",
    "suggest",
    "user_turn",
]
