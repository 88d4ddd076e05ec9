"""A run's row in a journal: adding it, finding it and its entries, and the labels by which its `meta` is looked up."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from flowcore.core import CodecError, JournalError, did_you_mean
from flowcore.core.machine import Entry, Started
from flowcore.journal import batches
from flowcore.journal.database import Connection, Database
from flowcore.journal.forms import check_order
from flowcore.journal.recording import Recording
from flowcore.journal.runs.summaries import is_on_temporal
from flowcore.journal.sharing import hash_of

PLACE = "coalesce(place, number)"
"""A thread's turns come in this order, and then by number. A fork that supersedes a run has that run's place."""


class RunExists(JournalError):
    """The journal has a run of this id already."""


class Row(NamedTuple):
    number: int
    status: str
    closed: bool


def find(database: Database, db: Connection, run_id: str) -> Row:
    for row in db.execute("SELECT number, status, closed FROM runs WHERE id = ?", (text(run_id),)).fetchall():
        return Row(row[0], row[1], bool(row[2]))
    recent = [row[0] for row in db.execute("SELECT id FROM runs ORDER BY number DESC LIMIT 200").fetchall()]
    raise JournalError(f"There is no run {run_id!r} in {database.name}. {did_you_mean(str(run_id), recent)}")


def damaged(database: Database, run_id: str, how: object) -> JournalError:
    return JournalError(f"Run {run_id!r} in {database.name} is damaged: {how}. Restore the journal, or delete the run.")


def entries(database: Database, db: Connection, run_id: str, number: int, start: int = 0) -> list[Entry]:
    """A run's entries from its batch `start` on."""
    try:
        found = batches.read(db, number, start, database.format(db))
        if not start:
            check_order(found)
    except CodecError as error:
        raise damaged(database, run_id, error) from None
    return found


def recording(database: Database, db: Connection, run_id: str) -> Recording:
    """All of a run's entries, which must go as far as its row says. Without the last, a charge would look undone."""
    number, status, _ = find(database, db, run_id)
    found = Recording(entries(database, db, run_id, number))
    is_whole = status in ("queued", "sleeping", "running", found.status)
    if status == "running" and database.format(db) > 1:
        [(in_doubt,)] = db.execute("SELECT in_doubt FROM runs WHERE number = ?", (number,)).fetchall()
        is_whole = not in_doubt or {*json.loads(in_doubt)} <= {*found.in_doubt}
    if not is_whole:
        raise damaged(database, run_id, "its last entries are missing")
    found.is_live = status == "running" and (database.is_owned(db, number) or is_temporals(database, db, number))
    found.waits_as = status if status in ("queued", "sleeping") else None
    return found


def reserve(database: Database, db: Connection, started: Started) -> None:
    """Keep other writers from a new run's thread and id, and refuse an id that is taken."""
    if started.thread is not None:
        database.exclude(db, f"thread:{started.thread}")
    database.exclude(db, f"run:{started.run_id}")
    if db.execute("SELECT 1 FROM runs WHERE id = ?", (started.run_id,)).fetchall():
        raise RunExists(f"The journal has a run {started.run_id!r} already. Choose another id.")


def add(db: Connection, started: Started, **columns: Any) -> int:
    """Add a run's row and its labels, and give its number. `columns` go over what a new run has."""
    row: dict[str, Any] = {"id": started.run_id, "thread": started.thread, "status": "running", "closed": 0}
    row |= {"flow": flow_name(started.flow), "meta": json.dumps(started.meta)}
    row["forked_from"], row["origin"] = lineage(db, started)
    row |= {"started": started.time, **columns}
    insert = f"INSERT INTO runs ({', '.join(row)}) VALUES ({', '.join('?' * len(row))}) RETURNING number"
    [(number,)] = db.execute(insert, list(row.values())).fetchall()
    label(db, number, started.meta)
    return int(number)


def flow_name(shape: Any) -> str:
    """A wrapper has the name of what it wraps. A flow with none is called by its type."""
    while shape.get("type") in ("retry", "timeout", "recover") and isinstance(shape.get("body"), dict):
        shape = shape["body"]
    return text(shape.get("name") or shape.get("type"))


def is_temporals(database: Database, db: Connection, number: int, *, begun: bool = False) -> bool:
    """Whether a row is the copy of a run on Temporal, and if so asked, of one that has `begun`."""
    query = "SELECT queue, unbegun FROM runs WHERE number = ?"
    found = db.execute(query, (number,)).fetchall() if database.format(db) > 1 else []
    return any(is_on_temporal(queue) and not (begun and unbegun) for queue, unbegun in found)


def lineage(db: Connection, started: Started) -> tuple[str | None, str | None]:
    """The run that a fork was made from, and the thread that it comes from through any number of forks."""
    if started.forked_from is None:
        return None, None
    original = text(started.forked_from)
    found = db.execute("SELECT coalesce(thread, origin) FROM runs WHERE id = ?", (original,)).fetchall()
    return original, found[0][0] if found else None


def label(db: Connection, number: int, meta: Mapping[str, Any]) -> None:
    for name in labels(meta):
        db.execute("INSERT INTO labels (label, number) VALUES (?, ?)", (name, number))


def labels(meta: Mapping[str, Any]) -> list[str]:
    """A hash for each key of encoded `meta` with its value. Values that are equal in Python have the same."""
    return [hash_of(json.dumps([key, _normal(value)], sort_keys=True)) for key, value in meta.items()]


def _normal(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _normal(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_normal, value))
    return int(value) if isinstance(value, bool) or (isinstance(value, float) and value.is_integer()) else value


def text(value: object) -> str:
    """`value` as a database can take it."""
    return str(value).encode("utf-8", "backslashreplace").decode().replace("\0", "\\0")
