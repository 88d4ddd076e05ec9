"""The copies of runs that live on Temporal. Nobody owns one: whoever has more of its entries may add them.

A row's `copied` counts its entries, so adding the same ones again does nothing. It is 0 until Temporal has the run.
"""

import json
import threading
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from flowcore.core import JournalError
from flowcore.core.machine import Closed, Ended, Entry
from flowcore.journal import batches
from flowcore.journal.database import Connection, Database, persist
from flowcore.journal.queue import pieces
from flowcore.journal.queue.pieces import Piece
from flowcore.journal.runs import rows
from flowcore.journal.runs.migration import UNSENT
from flowcore.journal.runs.summaries import SET_PROGRESS, UNFINISHED, Tally, is_on_temporal
from flowcore.journal.sharing import Packer
from flowcore.journal.writer import Writer

_WRITERS_KEPT = 1000
_UNDER_WAY = ("queued", "running", "sleeping")


class Copy(NamedTuple):
    """A copy's row. `started` tells its run from any other that has had the same id."""

    number: int
    started: float
    status: str
    thread: str | None
    queue: str
    wake_at: float | None
    copied: int
    closed: bool
    unbegun: bool

    @property
    def is_final(self) -> bool:
        """Whether the run can never go on again."""
        return self.status == "done" or (self.status not in UNFINISHED and bool(self.closed or self.unbegun))


class Behind(JournalError):
    """The copy lacks entries that come before those given."""


class Copies:
    """Those of one journal. Any thread may use it."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._writers: OrderedDict[tuple[int, int], Writer] = OrderedDict()  # These are by number and `copied`.
        self._turn = threading.Lock()

    def find(self, run_id: str) -> Copy | None:
        with self._database.reading() as db:
            return self._find(db, run_id)

    def unsent(self, queue: str) -> list[str]:
        """The runs of a queue that wait for nothing but to be given to Temporal."""
        with self._database.reading() as db:
            query = f"SELECT id FROM runs WHERE queue = ? AND {UNSENT} AND blocked = 0 ORDER BY number"
            return [run_id for (run_id,) in db.execute(query, (queue,)).fetchall()]

    def mark_sent(self, number: int) -> None:
        def transact() -> None:
            with self._database.writing() as db:
                db.execute("UPDATE runs SET copied = 1 WHERE number = ? AND copied = 0", (number,))

        persist(transact, when_lost=True)

    def add(
        self, run_id: str, started: float, start: int | None, entries: Sequence[Entry], asleep: float | None = None
    ) -> Copy | None:
        """Add those that the copy lacks of a run's `entries` from position `start` on, or with None all of them.

        `asleep` is when the run wakes, if it only sleeps. This gives the row as it was, unless there is none.
        """

        def transact() -> tuple[Copy | None, Writer | None, int]:
            with self._database.writing() as db:
                copy = self._lock(db, run_id)
                if copy is None or copy.started != started:
                    return None, None, 0
                size, writer = max(1, copy.copied), None
                if (first := size if start is None else start) > size and not copy.is_final:
                    raise Behind(f"The journal's copy of run {run_id!r} lacks some of its earlier entries.")
                if copy.is_final or first + len(entries) < size:
                    return copy, None, 0
                if new := list(entries[size - first :]):
                    writer = self._writer(db, copy)
                    writer.adding(new)(db)
                    db.execute("UPDATE runs SET copied = ? WHERE number = ?", (size := size + len(new), copy.number))
                if any(isinstance(entry, Ended | Closed) for entry in new[-1:]):
                    db.execute("DELETE FROM pieces WHERE number = ?", (copy.number,))
                elif asleep is not None and (new or copy.status in _UNDER_WAY):
                    sleep = "UPDATE runs SET status = 'sleeping', wake_at = ? WHERE number = ?"
                    db.execute(sleep, (asleep, copy.number))
                elif start == size == 1:  # A worker has taken the run, which has made no entry yet.
                    db.execute("UPDATE runs SET status = 'running', wake_at = NULL WHERE number = ?", (copy.number,))
                return copy, writer, size

        if self.find(run_id) is None:  # A journal that has nothing to do with the run is not even created.
            return None
        copy, writer, size = persist(transact, when_lost=True)
        if writer is not None and not isinstance(entries[-1], Ended | Closed):
            writer.added()
            with self._turn:
                self._writers[writer.number, size] = writer
                if len(self._writers) > _WRITERS_KEPT:
                    self._writers.popitem(last=False)
        return copy

    def reopen(self, run_id: str) -> None:
        """Make the thread of a run that has ended busy again, before the run is resumed."""

        def transact() -> None:
            with self._database.writing() as db:
                if (copy := self._lock(db, run_id)) is None or copy.status in (*UNFINISHED, "done"):
                    return
                if copy.is_final:
                    why = "it was cancelled for good" + ", or a later turn of its thread has begun" * bool(copy.thread)
                    raise JournalError(f"Run {run_id!r} can no longer resume: {why}. Fork it instead.")
                db.execute("UPDATE runs SET status = 'queued' WHERE number = ?", (copy.number,))

        persist(transact)

    def restore(self, run_id: str) -> None:
        """A run that was to go on does not, so its row says again what its entries do."""

        def transact() -> None:
            with self._database.writing() as db:
                if (copy := self._lock(db, run_id)) is not None and copy.status == "queued" and copy.copied > 1:
                    progress = Tally(batches.skim(db, copy.number)).progress
                    db.execute(f"UPDATE runs SET {SET_PROGRESS} WHERE number = ?", (*progress, copy.number))

        persist(transact, when_lost=True)

    def publish(self, new: Mapping[tuple[str, int], Sequence[Piece]]) -> list[tuple[str, int]]:
        """Add live text by run and life. This gives those that must wait, since the copy has not got to their life."""

        def transact() -> list[tuple[str, int]]:
            early = []
            with self._database.writing() as db:
                for run_id, life in known:
                    copy = self._lock(db, run_id)
                    if copy is not None and max(1, copy.copied) <= life:
                        early.append((run_id, life))
                    elif copy is not None and copy.status in _UNDER_WAY:
                        _put(db, copy.number, life, new[run_id, life])
            return early

        with self._database.reading() as db:
            known = [key for key in sorted(new) if self._find(db, key[0]) is not None]
        return persist(transact) if known else []

    def seal(self, run_id: str, life: int) -> dict[str, str]:
        """Take no more live text in this life, and give the text that followers can have seen, by address."""

        def transact() -> list[tuple[int, Piece]]:
            with self._database.writing() as db:
                if (copy := self._lock(db, run_id)) is None or copy.status not in _UNDER_WAY:
                    return []
                last = "INSERT INTO pieces VALUES (?, ?, '[]') ON CONFLICT DO NOTHING"
                db.execute(last, (copy.number, pieces.key_of(life + 1, 0) - 1))
                return pieces.read(db, copy.number, pieces.key_of(life, 0) - 1)

        texts: dict[str, list[str]] = {}
        for _, piece in persist(transact) if self.find(run_id) else ():
            if piece.kind == "reset":
                texts.pop(piece.address, None)
            elif piece.kind == "text":
                texts.setdefault(piece.address, []).append(piece.text)
        return {address: "".join(parts) for address, parts in texts.items()}

    def _lock(self, db: Connection, run_id: str) -> Copy | None:
        self._database.exclude(db, f"run:{run_id}")
        return self._find(db, run_id)

    def _find(self, db: Connection, run_id: str) -> Copy | None:
        query = f"SELECT {', '.join(Copy._fields)} FROM runs WHERE id = ?"
        found = db.execute(query, (rows.text(run_id),)).fetchall() if self._database.format(db) > 1 else []
        return next((copy for row in found if is_on_temporal((copy := Copy(*row)).queue)), None)

    def _writer(self, db: Connection, copy: Copy) -> Writer:
        """It is taken out of those kept, so one whose transaction fails is not used again."""
        with self._turn:
            writer = self._writers.pop((copy.number, copy.copied), None)
        if writer is None or copy.status != "running":
            size = batches.count(db, copy.number)
            writer = Writer(self._database, copy.number, None, copy.status, False, Packer(), size)
            writer.recall(batches.skim(db, copy.number))
        return writer


def _put(db: Connection, number: int, life: int, some: Sequence[Piece]) -> None:
    """Several workers may perform a run's calls, so the next key is found under the run's lock."""
    [(last,)] = db.execute("SELECT coalesce(max(key), -1) FROM pieces WHERE number = ?", (number,)).fetchall()
    if (key := max(last + 1, pieces.key_of(life, 0))) < pieces.key_of(life + 1, 0):
        db.execute("INSERT INTO pieces VALUES (?, ?, ?)", (number, key, json.dumps(some)))
