"""Thin nodes over the steps, ready flows, and the registry."""

from flowcore.nodes.agents import a2a_caller, agent, intent_classifier, llm_call, subflow, tool_dispatch
from flowcore.nodes.kinds import classify, code, extract, judge, plan, rag, react, reason, summarize, template

__all__ = [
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
    "react",
    "reason",
    "subflow",
    "summarize",
    "template",
    "tool_dispatch",
]
