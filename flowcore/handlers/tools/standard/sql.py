"""`std.sql_query`: one query, which can neither write nor reach another file."""

import math
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from datetime import date
from datetime import time as time_of_day
from pathlib import Path
from typing import Any

from flowcore.core import EffectError, MissingExtra, current_call
from flowcore.effects.std import Rows
from flowcore.handlers.tools.settings import Settings

_MOST_CHARACTERS = 1_000_000  # in all the rows
_MOST_VALUE_BYTES = 32 << 20
_READING_PRAGMAS = {
    *("table_info", "table_xinfo", "table_list", "index_list", "index_info", "index_xinfo", "foreign_key_list"),
    *("data_version", "page_size", "user_version"),  # the full-text modules ask for the first two
}


def sql_query(
    settings: Settings, database: str, query: str, params: Any, engine: str, max_rows: int, timeout_s: float
) -> Rows:
    path = settings.locate_file(database)
    deadline = time.monotonic() + timeout_s
    values = dict(params) if isinstance(params, Mapping) else list(params or ())
    try:
        opened = _sqlite(path) if engine == "sqlite" else _duckdb(path, query, settings.memory_mb)
        with opened as connection, _watched(connection.interrupt, deadline):
            return _rows(connection.execute(query, values), max_rows)
    except (EffectError, MissingExtra):
        raise
    except Exception as error:  # the two engines' errors, and those of their conversions, have no other base
        if time.monotonic() > deadline:
            raise EffectError(f"The query was stopped after {timeout_s:g} s.", kind="timeout") from None
        fault = str(error).replace(str(path), database)
        if "readonly" in fault or "not authorized" in fault or "authorization denied" in fault:
            raise _refusal() from None
        raise EffectError(f"The query failed: {fault:.1000}", kind="sql", transient="locked" in fault) from None


def _refusal() -> EffectError:
    return EffectError("This tool is read-only, and reads one database. Give it one SELECT query.", kind="denied")


@contextmanager
def _sqlite(path: Path) -> Iterator[Any]:
    def authorize(action: int, name: str | None, *_: object) -> int:
        setting = action == sqlite3.SQLITE_PRAGMA and (name or "").lower() not in _READING_PRAGMAS
        return sqlite3.SQLITE_DENY if setting or action == sqlite3.SQLITE_ATTACH else sqlite3.SQLITE_OK

    with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True, isolation_level=None)) as connection:
        connection.text_factory = lambda data: data.decode(errors="replace")
        connection.execute("PRAGMA query_only = ON")
        connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, _MOST_VALUE_BYTES)
        connection.set_authorizer(authorize)  # VACUUM INTO attaches its target, so this stops that too
        yield connection


@contextmanager
def _duckdb(path: Path, query: str, memory_mb: int) -> Iterator[Any]:
    try:
        import duckdb
    except ImportError:
        raise MissingExtra("sql_query with engine='duckdb'", "duckdb") from None
    config: dict[str, Any] = {
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "allow_persistent_secrets": False,
        "memory_limit": f"{memory_mb}MiB",
        "temp_directory": "",
    }
    # Connections to one path share their settings, so each query attaches the file to a database of its own.
    with closing(duckdb.connect(config=config)) as connection:
        literal = str(path).replace("'", "''")
        connection.execute(f"ATTACH '{literal}' AS db (TYPE duckdb, READ_ONLY); USE db")
        connection.execute("SET enable_external_access = false; SET lock_configuration = true")
        if [statement.type for statement in connection.extract_statements(query)] != [duckdb.StatementType.SELECT]:
            raise _refusal()
        yield connection


@contextmanager
def _watched(interrupt: Callable[[], object], deadline: float) -> Iterator[None]:
    """Interrupt the query at the deadline, or once nobody waits for it."""
    call, done = current_call(), threading.Event()

    def watch() -> None:
        while not done.wait(0.05):
            if call.cancelled or time.monotonic() > deadline:
                interrupt()

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()


def _rows(cursor: Any, most: int) -> Rows:
    if cursor.description is None:
        raise _refusal()
    columns = _distinct([column[0] for column in cursor.description])
    rows: list[dict[str, Any]] = []
    room = _MOST_CHARACTERS
    while (values := cursor.fetchone()) is not None and len(rows) < most:
        row = dict(zip(columns, map(_plain, values), strict=True))
        if (room := room - sum(len(str(value)) for value in row.values())) < 0:
            break
        rows.append(row)
    return {"columns": columns, "rows": rows, "row_count": len(rows), "truncated": values is not None}


def _distinct(names: list[str]) -> list[str]:
    """A join's second `id` becomes `id_2`, so that a row loses no value."""
    found: dict[str, None] = {}
    for name in names:
        unique, count = name, 1
        while unique in found:
            count += 1
            unique = f"{name}_{count}"
        found[unique] = None
    return list(found)


def _plain(value: Any) -> Any:
    match value:
        case None | str() | int():
            return value
        case float() if math.isfinite(value):
            return value
        case bytes():
            return value.hex()
        case date() | time_of_day():
            return value.isoformat()
        case list() | tuple():
            return list(map(_plain, value))
        case dict():
            return {str(key): _plain(item) for key, item in value.items()}
    return str(value)
