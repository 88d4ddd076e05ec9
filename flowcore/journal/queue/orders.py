"""Orders: the answers and cancellations that any process sends to a run, for whichever worker has it or gets it next.

An order stays until the transaction that records what it did. So a worker that dies loses none.
"""

import os
import time
from collections.abc import Callable, Collection
from typing import Literal, NamedTuple

from flowcore.core import JournalError
from flowcore.journal.database import Connection, Database, persist
from flowcore.journal.queue import bell
from flowcore.journal.queue.claiming import listed
from flowcore.journal.runs import rows
from flowcore.journal.runs.summaries import HAS_ENDED

_COLUMNS = "id, kind, text, time"
# The orders are few and the runs many, so this is written as no join that a planner could turn around.
_UNDELIVERED = f"""
SELECT * FROM (
    SELECT number, (SELECT status FROM runs WHERE runs.number = orders.number AND queue = ?) AS status, {_COLUMNS}
    FROM orders WHERE refusal IS NULL
) AS sent WHERE status <> 'queued' ORDER BY time
"""


class Order(NamedTuple):
    """An `"answer"` and a `"resume"` have a `text`. Only the second goes on with a run that has ended."""

    id: str
    kind: Literal["answer", "resume", "cancel"]
    text: str
    time: float

    @classmethod
    def new(cls, kind: Literal["answer", "resume", "cancel"], text: str = "") -> "Order":
        return cls(os.urandom(8).hex(), kind, text, time.time())


class Standing(NamedTuple):
    """What the sender of an order must know of a run. `queue` is None unless an engine started it."""

    number: int
    status: str
    thread: str | None
    queue: str | None
    closed: bool
    unbegun: bool
    note: str | None


def standing(database: Database, db: Connection, run_id: str) -> Standing:
    newer = "queue, closed, unbegun, note" if database.format(db) > 1 else "NULL, closed, 0, NULL"
    query = f"SELECT number, status, thread, {newer} FROM runs WHERE id = ?"
    for row in db.execute(query, (rows.text(run_id),)).fetchall():
        return Standing(*row)
    rows.find(database, db, run_id)
    raise JournalError(f"Run {run_id!r} is only just being added. Try again.")


def of_run(db: Connection, number: int) -> list[Order]:
    """The orders that wait for a run, oldest first."""
    query = f"SELECT {_COLUMNS} FROM orders WHERE number = ? AND refusal IS NULL ORDER BY time"
    return [Order(*row) for row in db.execute(query, (number,)).fetchall()]


def send(
    database: Database, run_id: str, make: Callable[[Connection, Standing, list[Order]], Order | None]
) -> Order | None:
    """Store the order, if any, that is made in view of the run and its other orders. The run is then due."""

    def transact() -> Order | None:
        with database.writing() as db:
            database.exclude(db, f"run:{run_id}")
            run = standing(database, db, run_id)
            spent = "" if run.status in ("failed", "cancelled") else "AND refusal IS NOT NULL"
            db.execute(f"DELETE FROM orders WHERE number = ? {spent}", (run.number,))
            if (order := make(db, run, of_run(db, run.number))) is not None:
                db.execute("INSERT INTO orders VALUES (?, ?, ?, ?, ?, NULL)", (run.number, *order))
                ended = ", 'failed', 'cancelled'" if order.kind == "resume" else ""
                _wake(db, [run.number], f"IN ('queued', 'paused', 'sleeping'{ended})")
                bell.ring(database, db, str(run.queue))
            return order

    return persist(transact)


def undelivered(db: Connection, queue: str) -> tuple[list[tuple[int, Order]], set[int]]:
    """The orders for runs that are running, and the runs that stopped before they got theirs."""
    found = db.execute(_UNDELIVERED, (queue,)).fetchall()
    missed = {number for number, status, *_ in found if status != "running"}
    return [(number, Order(*order)) for number, status, *order in found if status == "running"], missed


def redeliver(database: Database, numbers: Collection[int]) -> None:
    """Wake these runs for the orders that they have, or drop those if it is too late."""

    def transact() -> None:
        with database.writing() as db:
            waits = f"SELECT number FROM orders WHERE number IN ({listed(numbers)}) AND refusal IS NULL"
            _wake(db, [number for (number,) in db.execute(waits).fetchall()], "IN ('paused', 'sleeping')")
            ended = f"SELECT number FROM runs WHERE number IN ({listed(numbers)}) AND status {HAS_ENDED}"
            db.execute(f"DELETE FROM orders WHERE number IN ({ended})")

    persist(transact)


def close(db: Connection, number: int, order_id: str, refusal: str | None = None) -> None:
    """An order has been carried out, or else refused. A refusal is kept for its sender."""
    if refusal is None:
        db.execute("DELETE FROM orders WHERE number = ? AND id = ?", (number, order_id))
    else:
        keep = "UPDATE orders SET refusal = ?, text = '' WHERE number = ? AND id = ?"
        db.execute(keep, (rows.text(refusal), number, order_id))


def verdict(database: Database, number: int, order_id: str) -> str | bool:
    """The reason why an order was refused, or else whether it has been carried out."""
    with database.reading() as db:
        found = db.execute("SELECT refusal FROM orders WHERE number = ? AND id = ?", (number, order_id)).fetchall()
    return (found[0][0] or False) if found else True


def _wake(db: Connection, numbers: Collection[int], statuses: str) -> None:
    now = time.time()
    db.execute(
        "UPDATE runs SET status = 'queued', wake_at = CASE WHEN wake_at < ? THEN wake_at ELSE ? END "
        f"WHERE number IN ({listed(numbers)}) AND status {statuses}",
        (now, now),
    )
