"""Connections and tables."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

import psycopg
from psycopg.conninfo import conninfo_to_dict

from flowcore.core import EffectError, spills_password
from flowcore.retrieval.store import StoreError

Connection: TypeAlias = psycopg.Connection[Any]

FORMAT = 1
"""Kept in the comment on knowledge_nodes. Tables that something else made have none, and are used as they are."""

_TABLES = f"""
CREATE EXTENSION IF NOT EXISTS vector;
CREATE TABLE knowledge_nodes (
    id text NOT NULL, tenant_id text NOT NULL, user_id text,
    node_kind text NOT NULL CHECK (node_kind IN ('chunk', 'concept')),
    source_type text, title text, content text NOT NULL, struct_data jsonb, keywords_text text, taxonomy_path text,
    search_vector tsvector, keywords_vector tsvector, embedding vector
);
CREATE UNIQUE INDEX ON knowledge_nodes (tenant_id, id, node_kind, coalesce(user_id, ''));
CREATE INDEX ON knowledge_nodes USING gin (search_vector);
CREATE INDEX ON knowledge_nodes USING gin (keywords_vector);
CREATE INDEX ON knowledge_nodes (tenant_id) WHERE node_kind = 'chunk' AND embedding IS NULL;
CREATE INDEX ON knowledge_nodes (tenant_id, lower(title)) WHERE node_kind = 'concept';
CREATE TABLE knowledge_edges (
    tenant_id text, source_id text, target_id text, relation text, weight double precision NOT NULL DEFAULT 1,
    PRIMARY KEY (tenant_id, source_id, target_id, relation)
);
CREATE INDEX ON knowledge_edges (tenant_id, target_id);
CREATE TABLE knowledge_aliases (tenant_id text, alias text, node_id text, PRIMARY KEY (tenant_id, alias, node_id));
CREATE INDEX ON knowledge_aliases (tenant_id, lower(alias));
CREATE TABLE knowledge_files (
    tenant_id text, user_id text, name text, stamp text NOT NULL, skipped text NOT NULL, passages integer NOT NULL,
    digest text NOT NULL, PRIMARY KEY (tenant_id, user_id, name)
);
COMMENT ON TABLE knowledge_nodes IS 'flowcore format {FORMAT}';
"""
_STATE = "SELECT nodes IS NOT NULL, obj_description(nodes, 'pg_class') FROM to_regclass('knowledge_nodes') AS nodes"


class Database:
    """Each use has a connection of its own, so there is nothing to close and a restarted server is no matter."""

    def __init__(self, url: str) -> None:
        try:
            options: dict[str, Any] = conninfo_to_dict(url)
            valid = not spills_password(options)
        except (psycopg.Error, TypeError, ValueError):
            valid = False
        if not valid:
            raise StoreError(
                "The PostgreSQL URL cannot be read. Write it as postgresql://user:password@host:5432/database, "
                "with any special character in the password percent-encoded."
            )
        self._options = {"connect_timeout": 10, "client_encoding": "utf8", **options}

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        with self._connection() as db:
            if not _has_tables(db):
                raise StoreError("This PostgreSQL database has no table knowledge_nodes. Fill it with add or sync.")
            yield db

    @contextmanager
    def writing(self, tenant: str) -> Iterator[Connection]:
        """The writers of one tenant take turns."""
        with self._connection() as db:
            if not _has_tables(db):
                with db.transaction():
                    db.execute("SELECT pg_advisory_xact_lock(hashtext('flowcore knowledge'))")
                    if not db.execute(
                        "SELECT FROM pg_class WHERE relname = 'knowledge_nodes' AND pg_table_is_visible(oid)"
                    ).rowcount:
                        db.execute(_TABLES)
            db.execute("SELECT pg_advisory_lock(hashtext('flowcore knowledge'), hashtext(%s))", [tenant])
            yield db

    @contextmanager
    def _connection(self) -> Iterator[Connection]:
        try:
            with psycopg.connect(autocommit=True, **self._options) as db:
                yield db
            return
        except psycopg.Error as error:
            detail = " ".join((error.diag.message_primary or str(error)).split())
            # libpq gives no code for a refused login.
            refused = re.search("authentication failed|no password supplied|does not exist", detail)
            transient = isinstance(error, psycopg.OperationalError) and not refused
            transient &= not (error.sqlstate or "").startswith("54")  # past a limit of size
        if "different vector dimensions" in detail:
            detail += ". Use the model that filled this tenant, or set its rows' embedding to NULL and sync again."
        if password := self._options.get("password"):
            detail = detail.replace(str(password), "***")
        # Raised out here, as psycopg's error holds the connection and its password.
        raise EffectError(f"PostgreSQL: {detail}", kind="connection" if transient else "database", transient=transient)


def _has_tables(db: Connection) -> bool:
    [(exists, comment)] = db.execute(_STATE).fetchall()
    if (found := re.fullmatch(r"flowcore format (\d+)", comment or "")) and int(found[1]) > FORMAT:
        raise StoreError(
            f"The knowledge tables have format {found[1]}, and this flowcore reads up to {FORMAT}. Upgrade flowcore."
        )
    return bool(exists)
