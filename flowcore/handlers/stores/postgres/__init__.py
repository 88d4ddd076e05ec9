"""Passages and a knowledge graph in PostgreSQL, with pgvector."""

from flowcore.handlers.stores.postgres.store import Postgres

__all__ = ["Postgres"]
