"""Putting a run in the queue, and a thread's turns in their order.

A turn that is started while its thread is busy cannot know its input yet. It is `unbegun`: its first entry is a
provisional one, which has only its patch. It is also `blocked` until the turns before it have ended, so that no worker
looks at it meanwhile.
"""

from functools import partial
from typing import NamedTuple

from flowcore.core import ThreadBusy
from flowcore.core.machine import Started
from flowcore.journal import batches
from flowcore.journal.database import Connection, Database, persist
from flowcore.journal.forms import to_data
from flowcore.journal.queue import bell
from flowcore.journal.runs import rows, threads
from flowcore.journal.runs.summaries import UNFINISHED
from flowcore.journal.runs.threads import Head
from flowcore.journal.sharing import Packer
from flowcore.journal.writer import Writer

_UNFINISHED = "IN ('queued', 'running', 'sleeping', 'paused')"
_IS_A_TURN = f"(unbegun = 0 OR status {_UNFINISHED})"  # One that ended before it began left its thread as it was.
# The search goes backwards, so it stops at the turn just ahead and does not read a long thread's finished ones.
# SQLite searches an index on an expression only for another expression, hence the `+ 0`.
_IS_FREE = f"""blocked = 1 AND (
    SELECT 1 FROM runs AS earlier
    WHERE earlier.thread = runs.thread AND {rows.PLACE} < runs.number + 0 AND earlier.status {_UNFINISHED}
    ORDER BY {rows.PLACE} DESC LIMIT 1
) IS NULL"""
_LAST = (1 << 63) - 1


class Place(NamedTuple):
    """The queue that a run goes in, which is its flow's name, and when it is due."""

    queue: str
    at: float


def add(
    database: Database, started: Started, place: Place, after: Head | None, packer: Packer, *, has_random_id: bool
) -> None:
    """Queue a run whose input is known. In a thread, `after` must still be the head."""

    def transact() -> None:
        with database.writing() as db:
            if started.thread is not None or not has_random_id:  # Otherwise it has no rival.
                rows.reserve(database, db, started)
            if after is not None:
                database.exclude(db, f"run:{after.run_id}")
            if started.thread is not None and threads.head(database, db, started.thread) != after:
                raise ThreadBusy(f"Thread {started.thread!r} got another turn just now. Send this one again.")
            if after is not None:
                db.execute("UPDATE runs SET closed = 1 WHERE number = ?", (after.number,))
            number = rows.add(db, started, status="queued", queue=place.queue, wake_at=place.at)
            batches.write(db, number, 0, *packed)
            bell.ring(database, db, place.queue)

    packed = packer.pack([to_data(started)])
    persist(transact)


def add_behind(database: Database, started: Started, place: Place) -> None:
    """Queue a turn behind all that its thread has."""

    def transact() -> None:
        with database.writing() as db:
            rows.reserve(database, db, started)
            if started.replaces is not None:
                _check_last(db, started)
            waits = {"status": "queued", "closed": 1, "blocked": 1, "unbegun": 1}
            number = rows.add(db, started, queue=place.queue, wake_at=place.at, **waits)
            batches.write(db, number, 0, *packed)

    packed = Packer().pack([to_data(started)])
    persist(transact)
    # The turn ahead may have ended meanwhile, and its worker have looked for this one too early.
    unblock(database, thread=started.thread)


def ahead_of(database: Database, run_id: str, thread: str) -> list[str]:
    """The ids of the unfinished turns that this one waits for, in their order."""
    own = "SELECT number FROM runs WHERE id = ? AND unbegun = 1"
    ahead = f"SELECT id FROM runs WHERE thread = ? AND {rows.PLACE} < ({own}) AND status {_UNFINISHED}"
    with database.reading() as db:
        return [found for (found,) in db.execute(f"{ahead} ORDER BY {rows.PLACE}", (thread, run_id)).fetchall()]


def _check_last(db: Connection, started: Started) -> None:
    """Only a thread's last turn can be replaced."""
    last = turn_before(db, str(started.thread), _LAST)
    if last is None or last[0].run_id != started.replaces:
        raise ThreadBusy(f"Run {started.replaces!r} is not the last turn of thread {started.thread!r}, so it stays.")


def turn_before(db: Connection, thread: str, number: int) -> tuple[Head, str] | None:
    """The turn that comes before the run of this number, and its status."""
    own = f"coalesce((SELECT place FROM runs WHERE number = {int(number)}), {int(number)})"
    last = f"""SELECT id, started, number, status FROM runs WHERE thread = ? AND {rows.PLACE} < {own} AND {_IS_A_TURN}
    ORDER BY {rows.PLACE} DESC, number DESC LIMIT 1"""
    for run_id, started, found, status in db.execute(last, (thread,)).fetchall():
        return Head(run_id, started, found, batches.count(db, found)), status
    return None


def follows(database: Database, db: Connection, thread: str, number: int) -> Head | None:
    """The turn that an unbegun one follows. This raises `ThreadBusy` unless that has ended."""
    head, status = turn_before(db, thread, number) or (None, "done")
    if head is not None and (status in UNFINISHED or database.is_owned(db, head.number)):
        raise ThreadBusy(f"Thread {thread!r} is busy with its run {head.run_id!r}.")
    return head


def begin(writer: Writer, started: Started, after: Head | None) -> None:
    """Give an unbegun turn its true first entry. `after` must still be the turn before it."""
    database, thread = writer.database, str(started.thread)

    def transact() -> None:
        with database.writing() as db:
            database.exclude(db, f"thread:{thread}")
            database.fence(db, writer.number, writer.lease)
            if after is not None:
                database.exclude(db, f"run:{after.run_id}")
            if follows(database, db, thread, writer.number) != after:
                raise ThreadBusy(f"Thread {thread!r} has changed.")
            if after is not None:
                db.execute("UPDATE runs SET closed = 1 WHERE number = ?", (after.number,))
            batches.delete(db, [writer.number])
            batches.write(db, writer.number, 0, *packed)
            db.execute("UPDATE runs SET closed = 0, unbegun = 0 WHERE number = ?", (writer.number,))

    packed = writer.packer.pack([to_data(started)])
    persist(transact)
    writer.closed, writer.size = False, 1


def unblock(database: Database, *, thread: str | None = None, queue: str | None = None) -> None:
    """Free the turns of a thread, or of a queue, that have nothing left to wait for."""
    column, value = ("queue", queue) if thread is None else ("thread", thread)
    with database.reading() as db:
        found = db.execute(f"SELECT number, queue FROM runs WHERE {column} = ? AND {_IS_FREE}", (value,)).fetchall()
    if found:
        persist(partial(_free, database, sorted(found)))


def _free(database: Database, found: list[tuple[int, str]]) -> None:
    with database.writing() as db:
        for number, queue in found:
            db.execute("UPDATE runs SET blocked = 0 WHERE number = ?", (number,))
            bell.ring(database, db, queue)
