"""A journal: the runs that were recorded, who owns them, and the threads that they make up."""

import json
import os
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import attrs

from flowcore.core import CodecError, JournalError, MissingExtra, RunBusy, ThreadBusy, did_you_mean
from flowcore.core.machine import Closed, Ended, Entry, Forgotten, Started, forgotten_after
from flowcore.core.values import encode
from flowcore.journal import batches
from flowcore.journal.database import Connection, Database, persist
from flowcore.journal.forms import check_order, to_data
from flowcore.journal.recording import Recording
from flowcore.journal.sharing import Packer
from flowcore.journal.writer import Writer

if TYPE_CHECKING:
    from os import PathLike

STATUSES = ("running", "interrupted", "paused", "done", "failed", "cancelled")
_UNFINISHED = STATUSES[:3]
_OLD_TURNS_READ = 50
# Taken for a file, one of these would put its password in the file's name and in messages.
_MEANT_FOR_A_SERVER = re.compile(
    r"://|^\s*postgres(ql)?(:|//)|^[^/\\]+:[^/\\]+@|\b(password|dbname)\s*=", re.IGNORECASE
)


@attrs.frozen
class RunSummary:
    """A line of `Journal.runs`. Times are in seconds since the epoch, and `in_doubt` is as `Run` has it."""

    id: str
    status: str
    thread: str | None
    flow: str
    meta: Mapping[str, Any]
    started: float
    ended: float | None
    in_doubt: tuple[str, ...] = ()


class Head(NamedTuple):
    """Which run is a thread's last, and how many batches it has."""

    run_id: str
    started: float
    number: int
    size: int


class RunExists(JournalError):
    """The journal has a run of this id already."""


def is_url(location: object) -> bool:
    return isinstance(location, str) and location.startswith(("postgresql://", "postgres://"))


class Journal:
    """Runs in an SQLite file, in Postgres (a `postgresql://` URL), or with no location in memory.

    Threads and concurrent runs can share one.
    """

    def __init__(self, location: "str | PathLike[str] | None" = None) -> None:
        self.database = _database(location)
        with self.database.reading():  # What is no journal is then refused now.
            pass

    def runs(
        self,
        *,
        status: str | None = None,
        thread: str | None = None,
        meta: Mapping[str, Any] | None = None,
        last: int | None = None,
    ) -> list[RunSummary]:
        """The runs that match all that is given, oldest first; or the `last` so many of them."""
        if status not in (None, *STATUSES):
            raise JournalError(f"A run has no status {status!r}. {did_you_mean(str(status), STATUSES)}")
        tests = {"status": "running" if status == "interrupted" else status, "thread": thread}
        wanted = encode(dict[str, Any], meta or {}).items()
        limit = last if not meta and status not in _UNFINISHED[:2] else None
        found = [
            run
            for run in self._summaries({column: value for column, value in tests.items() if value is not None}, limit)
            if status in (None, run.status) and all(key in run.meta and run.meta[key] == v for key, v in wanted)
        ]
        return found[:last][::-1]

    def summary(self, run_id: str) -> RunSummary | None:
        """The run of this id, if there is one."""
        return next(iter(self._summaries({"id": run_id}, 1)), None)

    def recording(self, run_id: str) -> Recording:
        with self.database.reading() as db:
            number, status, _ = self._find(db, run_id)
            recording = self._recording(db, run_id, number)
            if not self._agrees(db, number, status, recording):
                raise self._damaged(run_id, "its last entries are missing")
            recording.is_live = status == "running" and self.database.is_owned(db, number)
            return recording

    def cancel(self, run_id: str) -> None:
        """End a paused or interrupted run for good, which frees its thread."""
        with self.claim(run_id) as writer:
            if writer.status not in _UNFINISHED:
                raise JournalError(
                    f"Run {run_id!r} is {writer.status}. Only a paused or interrupted run can be cancelled."
                )
            with suppress(JournalError):  # A damaged run can still be cancelled.
                writer.doubts.update(self.recording(run_id).entries)
            writer.write([Closed(time.time())])

    def delete(self, run_id: str | None = None, *, thread: str | None = None) -> None:
        """Remove a run, or all of a thread's, and the content that nothing else uses."""
        if (run_id is None) == (thread is None):
            raise JournalError("Say what to delete: either a run's id, or thread=.")
        persist(partial(self._delete, run_id, thread))
        self.database.scrub()

    def close(self) -> None:
        """Give up the connection, and leave an SQLite journal as one file. A later use opens it again."""
        self.database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Journal: {self.database.name}>"

    # For the runtime.

    def head(self, thread: str) -> Head | None:
        """The last run of a thread, which must have ended."""
        with self.database.reading() as db:
            return self._head(db, thread)

    def last_state(self, head: Head) -> tuple[dict[str, Any], tuple[Forgotten, ...]]:
        """What a thread's next turn starts from, and what that does not show."""
        with self.database.reading() as db:
            last = self._read(db, head.run_id, head.number, head.size - 1)[-1]
            if isinstance(last, Ended) and last.forgotten is not None:
                return last.state, last.forgotten
            # A turn that was cancelled for good does not end with this, and none of edition 1 has it at all.
            turns = [self._recording(db, head.run_id, head.number)]
            if (ended := turns[0].ended) and ended.forgotten is not None:
                return ended.state, ended.forgotten
            if turns[0].started.edition < 2:
                earlier = "SELECT id, number FROM runs WHERE thread = ? AND number < ? ORDER BY number DESC LIMIT ?"
                rows = db.execute(earlier, (turns[0].started.thread, head.number, _OLD_TURNS_READ)).fetchall()
                turns += [self._recording(db, run_id, number) for run_id, number in rows]
        forgotten = turns[-1].started.forgotten or ()
        for turn in reversed(turns):
            forgotten = forgotten_after(turn.entries, forgotten)
        return turns[0].stored.last_state, forgotten

    def create(self, started: Started, after: Head | None = None, packer: Packer | None = None) -> "Writer":
        """Add a run and own it. In a thread, `after` must still be its head, and can then no longer resume."""
        return persist(partial(self._create, started, after, packer or Packer()))

    def _create(self, started: Started, after: Head | None, packer: Packer, closed: bool = False) -> "Writer":
        writer, meta = None, json.dumps(started.meta)
        text, uses = packer.pack([to_data(started)])
        try:
            with self.database.writing() as db:
                if started.thread is not None:
                    self.database.exclude(db, f"thread:{started.thread}")
                self.database.exclude(db, f"run:{started.run_id}")
                if db.execute("SELECT 1 FROM runs WHERE id = ?", (started.run_id,)).fetchall():
                    raise RunExists(f"The journal has a run {started.run_id!r} already. Choose another id.")
                if after is not None:
                    self.database.exclude(db, f"run:{after.run_id}")
                if started.thread is not None and self._head(db, started.thread) != after:
                    raise ThreadBusy(f"Thread {started.thread!r} got another turn just now. Send this one again.")
                if after is not None:
                    db.execute("UPDATE runs SET closed = 1 WHERE number = ?", (after.number,))
                [(number,)] = db.execute(
                    "INSERT INTO runs (id, thread, status, closed, flow, meta, started) "
                    "VALUES (?, ?, 'running', ?, ?, ?, ?) RETURNING number",
                    (started.run_id, started.thread, int(closed), _name(started), meta, started.time),
                ).fetchall()
                writer = self._own(db, started.run_id, number, "running", closed, packer)
                batches.write(db, number, 0, text, uses)
                writer.size = 1
        except BaseException:
            if writer:
                writer.release()
            raise
        return writer

    def copy(self, recording: Recording) -> None:
        """Keep a run that lives elsewhere, in place of an earlier copy. It can be read and forked, but not resumed."""
        started, *entries = recording.entries
        if self.summary(recording.run_id) is not None:
            if self.recording(recording.run_id).started != started:
                raise RunExists(f"The journal has another run {recording.run_id!r}, so this one was not copied to it.")
            self.delete(recording.run_id)
        with persist(partial(self._create, recording.started, None, Packer(), closed=True)) as writer:
            if entries:
                writer.write(entries)

    def claim(self, run_id: str) -> "Writer":
        """Become the owner of a stored run."""
        writer = None
        try:
            with self.database.writing() as db:
                self.database.exclude(db, f"run:{run_id}")
                writer = self._own(db, run_id, *self._find(db, run_id), Packer())
                writer.status = self._find(db, run_id)[1]  # The last owner could write until it let go.
                writer.size = batches.count(db, writer.number)
        except BaseException:
            if writer:
                writer.release()
            raise
        return writer

    # Inside.

    def _delete(self, run_id: str | None, thread: str | None) -> None:
        with self.database.writing() as db:
            self.database.exclude(db, f"run:{run_id}" if thread is None else f"thread:{thread}")
            if run_id is None:
                found = db.execute("SELECT number, id FROM runs WHERE thread = ?", (_text(str(thread)),)).fetchall()
            else:
                found = [(self._find(db, run_id)[0], run_id)]
            for number, name in found:
                self.database.exclude(db, f"run:{name}")
                if self.database.is_owned(db, number):
                    raise RunBusy(f"Run {name!r} is running, so nothing was deleted. Wait for it to end.")
                db.execute("DELETE FROM runs WHERE number = ?", (number,))
            batches.delete(db, [number for number, _ in found])

    def _own(self, db: Connection, run_id: str, number: int, status: str, closed: bool, packer: Packer) -> "Writer":
        lease = self.database.own(db, number)
        if lease is None:
            raise RunBusy(f"Run {run_id!r} has a live owner. Wait for it to pause or end.")
        return Writer(self.database, number, lease, status, bool(closed), packer)

    def _find(self, db: Connection, run_id: str) -> tuple[int, str, bool]:
        for row in db.execute("SELECT number, status, closed FROM runs WHERE id = ?", (_text(run_id),)).fetchall():
            return row[0], row[1], row[2]
        recent = [row[0] for row in db.execute("SELECT id FROM runs ORDER BY number DESC LIMIT 200").fetchall()]
        raise JournalError(f"There is no run {run_id!r} in {self.database.name}. {did_you_mean(str(run_id), recent)}")

    def _head(self, db: Connection, thread: str) -> Head | None:
        last = "SELECT id, started, number, status FROM runs WHERE thread = ? ORDER BY number DESC LIMIT 1"
        for run_id, started, number, status in db.execute(last, (thread,)).fetchall():
            if self.database.is_owned(db, number):
                raise ThreadBusy(f"Thread {thread!r} is busy: its run {run_id!r} is running. Wait for that to end.")
            if status in _UNFINISHED:
                raise ThreadBusy(
                    f"Thread {thread!r} is busy: its run {run_id!r} is {status.replace('running', 'interrupted')}. "
                    f"Resume it, or end it with journal.cancel({run_id!r})."
                )
            return Head(run_id, started, number, batches.count(db, number))
        return None

    def _summaries(self, tests: dict[str, str], limit: int | None) -> list[RunSummary]:
        """Newest first."""
        where = " AND ".join(f"{column} = ?" for column in tests) or "TRUE"
        with self.database.reading() as db:
            doubts = "in_doubt" if self.database.format(db) > 1 else "NULL"
            rows = db.execute(
                f"SELECT number, id, status, thread, flow, meta, started, ended, {doubts} FROM runs WHERE {where} "
                f"ORDER BY number DESC {'' if limit is None else f'LIMIT {max(0, int(limit))}'}",
                [_text(value) for value in tests.values()],
            ).fetchall()
            ownerless = {row[0] for row in rows if row[2] == "running" and not self.database.is_owned(db, row[0])}
        found = []
        for number, run_id, status, thread, flow, meta, started, ended, in_doubt in rows:
            if number in ownerless:  # It was interrupted, or else it has ended since it was read.
                with self.database.reading() as db:
                    again = db.execute(
                        f"SELECT status, ended, {doubts} FROM runs WHERE number = ?", (number,)
                    ).fetchall()
                status, ended, in_doubt = (
                    again[0] if again and again[0][0] != "running" else ("interrupted", None, in_doubt)
                )
            in_doubt = tuple(json.loads(in_doubt)) if in_doubt and status != "running" else ()
            found.append(RunSummary(run_id, status, thread, flow, json.loads(meta), started, ended, in_doubt))
        return found

    def _agrees(self, db: Connection, number: int, status: str, recording: Recording) -> bool:
        """Whether a run's entries go as far as its row says. Without its last ones, a charge would look undone."""
        if status != "running" or self.database.format(db) < 2:
            return status in ("running", recording.status)
        [(in_doubt,)] = db.execute("SELECT in_doubt FROM runs WHERE number = ?", (number,)).fetchall()
        return not in_doubt or {*json.loads(in_doubt)} <= {*recording.in_doubt}

    def _damaged(self, run_id: str, how: object) -> JournalError:
        return JournalError(
            f"Run {run_id!r} in {self.database.name} is damaged: {how}. Restore the journal, or delete the run."
        )

    def _recording(self, db: Connection, run_id: str, number: int) -> Recording:
        return Recording(self._read(db, run_id, number, 0))

    def _read(self, db: Connection, run_id: str, number: int, start: int) -> list[Entry]:
        try:
            entries = batches.read(db, number, start)
            if not start:
                check_order(entries)
        except CodecError as error:
            raise self._damaged(run_id, error) from None
        return entries


def _database(location: "str | PathLike[str] | None") -> Database:
    if location is not None and not isinstance(location, str | os.PathLike):
        raise JournalError(f"A journal is a path, a postgresql:// URL or a Journal, not a {type(location).__name__}.")
    path = None if location is None else os.fspath(location)
    if path is not None and is_url(path):
        try:
            from flowcore.journal.postgres import PostgresDatabase
        except ImportError:
            raise MissingExtra("A journal in PostgreSQL", "postgres") from None
        return PostgresDatabase(path)
    if path is not None and (not path or _MEANT_FOR_A_SERVER.search(path)):
        raise JournalError("A journal's location is a file's path, or a URL that begins with postgresql://.")
    from flowcore.journal.sqlite import Sqlite

    return Sqlite(None if path in (None, ":memory:") else os.path.expanduser(path))


def _name(started: Started) -> str:
    return _text(str(started.flow.get("name") or started.flow.get("type")))


def _text(value: str) -> str:
    """`value` as a database can take it."""
    return str(value).encode("utf-8", "backslashreplace").decode().replace("\0", "\\0")
