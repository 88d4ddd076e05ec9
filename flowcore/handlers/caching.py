"""Replies kept in a file, so that the same request is paid for once."""

import hashlib
import json
import logging
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import anyio.to_thread
import attrs

from flowcore.core import NEED_NO_HANDLER, CodecError, EffectError, FlowError, Middleware, Next, Usage
from flowcore.core.values import canonical, decode, encode, identity
from flowcore.effects.chat import Chat, Reply
from flowcore.effects.memory import Personal
from flowcore.effects.search import Search

APPLICATION_ID = int.from_bytes(b"flwk")
VERSION = 1

_log = logging.getLogger("flowcore")


def cache(path: str | os.PathLike[str], *, namespace: str = "") -> Middleware:
    """Answer a safe request from the SQLite file `path` if it has been answered before. Failures are not kept.

    A request does not say which handler answers it, so give each model that shares a file its own `namespace`.
    """
    if not isinstance(path, str | os.PathLike) or not isinstance(namespace, str):
        raise FlowError("cache takes a file's path and a name, as in cache('replies.db', namespace='gpt-6-luna').")
    file = Path(path).expanduser().absolute()

    async def cached(request: Any, call_next: Next) -> Any:
        # The time, chance and a person's answer are safe to ask for again, but are not the same twice.
        # Nor are memories, and a copy of one here would outlive its erasure.
        if not request.is_safe() or isinstance(request, (*NEED_NO_HANDLER, Personal)):
            return await call_next(request)
        key, *others = (hashlib.sha256(canonical([namespace, identity(r)]).encode()).digest() for r in _forms(request))
        if stored := await anyio.to_thread.run_sync(_read, file, key, *others):
            try:
                reply = decode(request.reply_type(), json.loads(stored))
            except (CodecError, ValueError):
                pass  # the reply's type has changed since; the new reply takes its place
            else:
                return attrs.evolve(reply, usage=Usage()) if isinstance(reply, Reply) else reply
        reply = await call_next(request)
        if isinstance(request, Search) and any("failed_sources" in hit.metadata for hit in reply):
            return reply  # kept, it would leave that source down for good
        try:
            await anyio.to_thread.run_sync(_write, file, key, json.dumps(encode(request.reply_type(), reply)))
        except (CodecError, EffectError) as error:  # the reply is paid for, and worth more than the cache
            _log.warning("A reply to %s was not cached: %s", request.request_tag, error)
        return reply

    return cached


def _forms(request: Any) -> Iterator[Any]:
    """A request, and then the same as edition 1 made it, since a file may have its reply under that."""
    yield request
    if isinstance(request, Chat) and any(spec.former for spec in request.tools):
        yield attrs.evolve(request, tools=[spec.former or spec for spec in request.tools])


def _read(file: Path, *keys: bytes) -> str | None:
    with _opened(file) as database:
        rows = (database.execute("SELECT reply FROM replies WHERE key = ?", (key,)).fetchone() for key in keys)
        return next((row[0] for row in rows if row), None)


def _write(file: Path, key: bytes, reply: str) -> None:
    with _opened(file) as database:
        database.execute("INSERT OR REPLACE INTO replies VALUES (?, ?)", (key, reply))


@contextmanager
def _opened(file: Path) -> Iterator[sqlite3.Connection]:
    """A connection for one step, so that threads and processes share only the file."""
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(file, timeout=30, isolation_level=None)) as database:
            if _format(database) != (APPLICATION_ID, VERSION):
                _prepare(database)
            yield database
    except (sqlite3.Error, OSError) as error:
        raise EffectError(f"The cache {file} cannot be used ({error}). Name another file.", kind="storage") from None


def _format(database: sqlite3.Connection) -> tuple[int, ...]:
    return tuple(database.execute(f"PRAGMA {name}").fetchone()[0] for name in ("application_id", "user_version"))


def _prepare(database: sqlite3.Connection) -> None:
    """Make an empty file a cache. Any other file is left as it was."""
    database.execute("BEGIN IMMEDIATE")
    application, version = _format(database)  # another process may have come first
    if application == APPLICATION_ID:
        if version != VERSION:
            raise sqlite3.DatabaseError("a newer flowcore wrote it")
    elif application or database.execute("SELECT 1 FROM sqlite_master").fetchone():
        raise sqlite3.DatabaseError("it is some other database")
    else:
        database.execute("CREATE TABLE replies (key BLOB PRIMARY KEY, reply TEXT NOT NULL)")
        database.execute(f"PRAGMA application_id = {APPLICATION_ID}")
        database.execute(f"PRAGMA user_version = {VERSION}")
    database.execute("COMMIT")
