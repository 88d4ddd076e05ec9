"""The steps of a chat over documents."""

from flowcore.steps.rag_chat.answering import IDENTITY, Answer, Voice, generate
from flowcore.steps.rag_chat.citations import Citation, cite
from flowcore.steps.rag_chat.conversation import extract_query, last_turn
from flowcore.steps.rag_chat.intent import Intent, IntentName, Reading, detect_intent
from flowcore.steps.rag_chat.retrieval import Found, Retrieval, retrieve
from flowcore.steps.rag_chat.sizes import LARGE_PROMPTS, SMALL_PROMPTS, PromptSize
from flowcore.steps.rag_chat.suggesting import Suggestions, suggest
from flowcore.steps.rag_chat.taxonomy import Category

__all__ = [
    "IDENTITY",
    "LARGE_PROMPTS",
    "SMALL_PROMPTS",
    "Answer",
    "Category",
    "Citation",
    "Found",
    "Intent",
    "IntentName",
    "PromptSize",
    "Reading",
    "Retrieval",
    "Suggestions",
    "Voice",
    "cite",
    "detect_intent",
    "extract_query",
    "generate",
    "last_turn",
    "retrieve",
    "suggest",
]
