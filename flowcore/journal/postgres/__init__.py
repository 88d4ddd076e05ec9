"""A journal in PostgreSQL."""

from flowcore.journal.postgres.database import PostgresDatabase

__all__ = ["PostgresDatabase"]
