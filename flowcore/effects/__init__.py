"""The requests that nodes make, and their replies."""

from flowcore.core import AskHuman, Emit, Now, Random, Request, RunDetails, RunInfo, Sleep, Usage
from flowcore.effects.chat import Chat, Extract, File, Image, Message, Reply, ToolCall, ToolSpec
from flowcore.effects.search import Embed, Fact, Hit, Neighbours, Rerank, Search

__all__ = [
    "AskHuman",
    "Chat",
    "Embed",
    "Emit",
    "Extract",
    "Fact",
    "File",
    "Hit",
    "Image",
    "Message",
    "Neighbours",
    "Now",
    "Random",
    "Reply",
    "Request",
    "Rerank",
    "RunDetails",
    "RunInfo",
    "Search",
    "Sleep",
    "ToolCall",
    "ToolSpec",
    "Usage",
]
