"""Business logic: plain arguments in, a value or an effect out. Steps know no state."""

from flowcore.steps.agents import agent
from flowcore.steps.calling import Reaction, ToolUse, llm_call, react, tool_dispatch
from flowcore.steps.coding import Trial, code
from flowcore.steps.conversation.compaction import compact, compacted
from flowcore.steps.conversation.handoffs import handoff
from flowcore.steps.delegating import a2a_caller
from flowcore.steps.grounding import Grounded, rag
from flowcore.steps.remembering import memory_tools
from flowcore.steps.templates import template
from flowcore.steps.verdicts import Classification, Judgement, classify, intent_classifier, judge
from flowcore.steps.writing import Reasoning, extract, plan, reason, summarize

__all__ = [
    "Classification",
    "Grounded",
    "Judgement",
    "Reaction",
    "Reasoning",
    "ToolUse",
    "Trial",
    "a2a_caller",
    "agent",
    "classify",
    "code",
    "compact",
    "compacted",
    "extract",
    "handoff",
    "intent_classifier",
    "judge",
    "llm_call",
    "memory_tools",
    "plan",
    "rag",
    "react",
    "reason",
    "summarize",
    "template",
    "tool_dispatch",
]
