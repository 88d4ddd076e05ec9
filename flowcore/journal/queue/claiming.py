"""Taking runs from the queue, and putting them back.

A run is due when its `wake_at` has come, whether it is queued, sleeping or paused. A row that says "running" and has no
owner is an orphan, and `tries` counts how often in a row a run has been found so.
"""

import json
from collections.abc import Collection, Iterable, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

from flowcore.core.machine import Entry, Pending
from flowcore.journal import batches
from flowcore.journal.database import Connection, Database, persist
from flowcore.journal.queue import bell
from flowcore.journal.runs import rows
from flowcore.journal.sharing import Packer
from flowcore.journal.writer import Writer

_WAITS = "queue = ? AND wake_at IS NOT NULL AND blocked = 0"
_IS_TAKEN = "queue = ? AND status = 'running'"
_COLUMNS = "number, id, thread, status, wake_at, tries, unbegun, closed"


class Claim(NamedTuple):
    """A run that a worker owns. It `was` of this status, and has lost its worker `deaths` times in a row.

    Its writer must be told its `size` before it writes.
    """

    writer: Writer
    run_id: str
    thread: str | None
    was: str
    wake_at: float | None
    deaths: int
    is_unbegun: bool
    entries: list[Entry] | None = None  # On a server, those of a new run are read along with its claim.


def listed(numbers: Iterable[int]) -> str:
    """Numbers for an `IN (...)`, which must not be empty. No run has the number 0."""
    return ", ".join(map(str, map(int, numbers))) or "0"


def peek(db: Connection, queue: str, passing: Collection[int]) -> tuple[float | None, bool]:
    """When the next run is due, and whether any run has orders. This is all that an idle worker asks."""
    due = f"SELECT wake_at FROM runs WHERE {_WAITS} AND number NOT IN ({listed(passing)}) ORDER BY wake_at LIMIT 1"
    has_orders = "EXISTS (SELECT 1 FROM orders WHERE refusal IS NULL)"
    [(wake_at, found)] = db.execute(f"SELECT ({due}), {has_orders}", (queue,)).fetchall()
    return wake_at, bool(found)


def orphans(database: Database, db: Connection, queue: str, passing: Collection[int]) -> list[tuple[int, int]]:
    """Each orphan's number, and how many workers it has lost with this one."""
    taken = db.execute(f"SELECT number, tries + 1 FROM runs WHERE {_IS_TAKEN}", (queue,)).fetchall()
    return sorted(row for row in taken if row[0] not in passing and not database.is_owned(db, row[0]))


def claim(
    database: Database, queue: str, now: float, most: int, passing: Collection[int], lost: Collection[int]
) -> list[Claim]:
    """Own the `lost` runs, and those that have been due longest, up to the `most` in all."""
    lock = "FOR NO KEY UPDATE SKIP LOCKED" if database.remote else ""
    of_lost = f"SELECT {_COLUMNS} FROM runs WHERE number IN ({listed(lost)}) AND {_IS_TAKEN} {lock}"
    of_due = (
        f"SELECT {_COLUMNS} FROM runs WHERE {_WAITS} AND wake_at <= ? AND number NOT IN ({listed(passing)}) "
        f"ORDER BY wake_at LIMIT {max(0, most - len(lost))} {lock}"
    )

    def transact() -> list[Claim]:
        with ExitStack() as unless_committed:
            with database.writing() as db:
                if database.remote:  # A claim that is lost in a crash takes its lease along, so its owner is fenced.
                    db.execute("SET LOCAL synchronous_commit = off")
                found = db.execute(of_lost, (queue,)).fetchall() if lost else []
                found += db.execute(of_due, (queue, now)).fetchall()
                leases = database.own_all(db, [row[0] for row in found]) if found else {}
                claims = [_claim(database, row, leases[row[0]]) for row in found if row[0] in leases]
                for claim in claims:
                    unless_committed.enter_context(claim.writer)
                if database.remote and (new := [claim.writer.number for claim in claims if claim.was == "queued"]):
                    read = batches.read_new(db, new)
                    claims = [claim._replace(entries=read.get(claim.writer.number)) for claim in claims]
                if claims:
                    db.execute(
                        "UPDATE runs SET tries = CASE WHEN status = 'running' THEN tries + 1 ELSE 0 END, "
                        "status = 'running', wake_at = NULL "
                        f"WHERE number IN ({listed(claim.writer.number for claim in claims)})"
                    )
            unless_committed.pop_all()
        return claims

    return persist(transact)


def _claim(database: Database, row: Any, lease: object) -> Claim:
    number, run_id, thread, status, wake_at, tries, unbegun, closed = row
    writer = Writer(database, number, lease, "running", bool(closed), Packer())
    return Claim(writer, run_id, thread, status, wake_at, tries + 1 if status == "running" else 0, bool(unbegun))


class Rest(NamedTuple):
    """How a run is to wait. One that sleeps in one branch may have something `pending` in another."""

    status: str
    wake_at: float | None
    note: str | None = None
    blocked: bool = False
    pending: Sequence[Pending] = ()


def put_back(writer: Writer, queue: str, rest: Rest) -> None:
    """Say what a run waits for, as its owner is about to let go of it with no entry that would say so."""
    database, note = writer.database, rest.note and rows.text(rest.note)
    pending = json.dumps([(one.id, one.kind, one.request, None) for one in rest.pending]) if rest.pending else None

    def transact() -> None:
        with database.writing() as db:
            database.fence(db, writer.number, writer.lease)
            db.execute(
                "UPDATE runs SET status = ?, wake_at = ?, note = ?, blocked = ?, pending = coalesce(?, pending) "
                "WHERE number = ?",
                (rest.status, rest.wake_at, note, int(rest.blocked), pending, writer.number),
            )
            bell.ring(database, db, queue)

    persist(transact, when_lost=True)


def acquit(db: Connection, number: int) -> None:
    """A run that has got further since it was an orphan is not what killed its worker there."""
    db.execute("UPDATE runs SET tries = 0 WHERE number = ?", (number,))
