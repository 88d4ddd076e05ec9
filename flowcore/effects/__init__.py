"""The requests that nodes make, and their replies."""

from flowcore.core import Allow, AskHuman, Deny, Emit, Now, Random, Request, RunDetails, RunInfo, Sleep, Usage
from flowcore.effects import std
from flowcore.effects.agents import AgentReply, CallAgent
from flowcore.effects.chat import Chat, Extract, File, Image, Message, Reasoning, Reply, ToolCall, ToolSpec
from flowcore.effects.decorator import tool
from flowcore.effects.memory import Forget, Memory, Recall, Remember
from flowcore.effects.search import Embed, Fact, Hit, Neighbours, Rerank, Search
from flowcore.effects.signature import INJECTED, Injected
from flowcore.effects.std import ExecResult, standard_tool
from flowcore.effects.tools import CallTool, Tool, bind_call

__all__ = [
    "INJECTED",
    "AgentReply",
    "Allow",
    "AskHuman",
    "CallAgent",
    "CallTool",
    "Chat",
    "Deny",
    "Embed",
    "Emit",
    "ExecResult",
    "Extract",
    "Fact",
    "File",
    "Forget",
    "Hit",
    "Image",
    "Injected",
    "Memory",
    "Message",
    "Neighbours",
    "Now",
    "Random",
    "Reasoning",
    "Recall",
    "Remember",
    "Reply",
    "Request",
    "Rerank",
    "RunDetails",
    "RunInfo",
    "Search",
    "Sleep",
    "Tool",
    "ToolCall",
    "ToolSpec",
    "Usage",
    "bind_call",
    "standard_tool",
    "std",
    "tool",
]
