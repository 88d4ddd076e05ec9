"""A thread's turns in a journal: which is the last, and what the next one starts from."""

from typing import Any, NamedTuple

from flowcore.core import ThreadBusy
from flowcore.core.machine import Ended, Forgotten, forgotten_after
from flowcore.journal import batches
from flowcore.journal.database import Connection, Database
from flowcore.journal.recording import Recording
from flowcore.journal.runs.rows import PLACE, entries, is_temporals, recording
from flowcore.journal.runs.summaries import UNFINISHED

_OLD_TURNS_READ = 50
# A queued turn that a worker has claimed is "running" for a moment before it begins.
_QUEUED = "SELECT id FROM runs WHERE thread = ? AND status IN ('queued', 'running') ORDER BY number"


class Head(NamedTuple):
    """Which run is a thread's last, and how many batches it has."""

    run_id: str
    started: float
    number: int
    size: int


def last_turn(database: Database, db: Connection, thread: str) -> tuple[Head, str] | None:
    """The last turn that has begun, and the status that its row has."""
    order = f"AND unbegun = 0 ORDER BY {PLACE} DESC," if database.format(db) > 1 else "ORDER BY"
    last = f"SELECT id, started, number, status FROM runs WHERE thread = ? {order} number DESC LIMIT 1"
    for run_id, started, number, status in db.execute(last, (thread,)).fetchall():
        return Head(run_id, started, number, batches.count(db, number)), status
    return None


def head(database: Database, db: Connection, thread: str) -> Head | None:
    """The last turn, which must have ended, with none queued behind it."""
    last, status = last_turn(database, db, thread) or (None, "done")
    if last is not None and database.is_owned(db, last.number):
        raise ThreadBusy(f"Thread {thread!r} is busy: its run {last.run_id!r} is running. Wait for that to end.")
    if last is not None and status in UNFINISHED:
        if is_temporals(database, db, last.number):
            raise ThreadBusy(
                f"Thread {thread!r} is busy: its run {last.run_id!r} is {status} on Temporal. "
                "Wait for that to end, or cancel it."
            )
        status = status.replace("running", "interrupted")
        way = "Wait for that" if status in ("queued", "sleeping") else "Resume it"
        raise ThreadBusy(
            f"Thread {thread!r} is busy: its run {last.run_id!r} is {status}. "
            f"{way}, or end it with journal.cancel({last.run_id!r})."
        )
    for (run_id,) in db.execute(_QUEUED, (thread,)).fetchall():
        raise ThreadBusy(f"Thread {thread!r} is busy: its run {run_id!r} is queued. Wait for that to end.")
    return last


def last_state(database: Database, db: Connection, head: Head) -> tuple[dict[str, Any], tuple[Forgotten, ...]]:
    """What the turn after `head` starts from, and what that does not show."""
    last = entries(database, db, head.run_id, head.number, head.size - 1)[-1]
    if isinstance(last, Ended) and last.forgotten is not None:
        return last.state, last.forgotten
    # A turn that was cancelled for good does not end with this, and none of edition 1 has it at all.
    turns = [recording(database, db, head.run_id)]
    if (ended := turns[0].ended) and ended.forgotten is not None:
        return ended.state, ended.forgotten
    if turns[0].started.edition < 2:
        earlier = "SELECT id, number FROM runs WHERE thread = ? AND number < ? ORDER BY number DESC LIMIT ?"
        found = db.execute(earlier, (turns[0].started.thread, head.number, _OLD_TURNS_READ)).fetchall()
        turns += [Recording(entries(database, db, run_id, number)) for run_id, number in found]
    forgotten = turns[-1].started.forgotten or ()
    for turn in reversed(turns):
        forgotten = forgotten_after(turn.entries, forgotten)
    return turns[0].stored.last_state, forgotten
