"""Thin nodes over the steps, ready flows, and the registry."""

from flowcore.nodes.agents import agent, team
from flowcore.nodes.delegating import a2a_caller, subflow
from flowcore.nodes.kinds import classify, code, extract, judge, plan, rag, react, reason, summarize, template
from flowcore.nodes.rag_chat import RagChat, rag_chat, rag_chat_with, user_turn
from flowcore.nodes.turns import intent_classifier, llm_call, tool_dispatch
from flowcore.steps import compact, memory_tools

__all__ = [
    "RagChat",
    "a2a_caller",
    "agent",
    "classify",
    "code",
    "compact",
    "extract",
    "intent_classifier",
    "judge",
    "llm_call",
    "memory_tools",
    "plan",
    "rag",
    "rag_chat",
    "rag_chat_with",
    "react",
    "reason",
    "subflow",
    "summarize",
    "team",
    "template",
    "tool_dispatch",
    "user_turn",
]
