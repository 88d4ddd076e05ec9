"""All that touches the outside world: models, search, tools and middleware."""

from flowcore.handlers.caching import cache
from flowcore.handlers.memories import erase_memories, memory
from flowcore.handlers.middleware import fallback, rate_limit
from flowcore.handlers.models.embedding import embedder, embeddings
from flowcore.handlers.models.llm import llm, models
from flowcore.handlers.otel import Tracing
from flowcore.handlers.search import Store, StoreError, sources
from flowcore.handlers.stores.facts import graph_facts
from flowcore.handlers.stores.feed import Feed
from flowcore.handlers.stores.google import GoogleSearch
from flowcore.handlers.stores.index import Index
from flowcore.handlers.stores.lance import LanceDB
from flowcore.handlers.stores.postgres import Postgres
from flowcore.handlers.stores.rerank import reranker
from flowcore.handlers.stores.sqlite_doc import SqliteDoc
from flowcore.handlers.stores.vertex import VertexRanker, VertexSearch
from flowcore.handlers.tools import toolbox
from flowcore.handlers.tools.a2a import a2a_agents
from flowcore.handlers.tools.mcp import mcp_tools
from flowcore.retrieval.documents.sync import SyncReport

__all__ = [
    "Feed",
    "GoogleSearch",
    "Index",
    "LanceDB",
    "Postgres",
    "SqliteDoc",
    "Store",
    "StoreError",
    "SyncReport",
    "Tracing",
    "VertexRanker",
    "VertexSearch",
    "a2a_agents",
    "cache",
    "embedder",
    "embeddings",
    "erase_memories",
    "fallback",
    "graph_facts",
    "llm",
    "mcp_tools",
    "memory",
    "models",
    "rate_limit",
    "reranker",
    "sources",
    "toolbox",
]
