"""Thin nodes over the steps, ready flows, and the registry."""

from flowcore.nodes.agents import a2a_caller, agent, intent_classifier, llm_call, subflow, tool_dispatch
from flowcore.nodes.kinds import classify, code, extract, judge, plan, rag, react, reason, summarize, template
from flowcore.nodes.rag_chat import RagChat, rag_chat, rag_chat_with, user_turn

__all__ = [
    "RagChat",
    "a2a_caller",
    "agent",
    "classify",
    "code",
    "extract",
    "intent_classifier",
    "judge",
    "llm_call",
    "plan",
    "rag",
    "rag_chat",
    "rag_chat_with",
    "react",
    "reason",
    "subflow",
    "summarize",
    "template",
    "tool_dispatch",
    "user_turn",
]
