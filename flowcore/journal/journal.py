"""A journal: the runs that were recorded, who owns them, and the threads that they make up."""

import os
import re
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, Self, TypeVar

from flowcore.core import CodecError, Divergence, JournalError, MissingExtra, RunBusy, ThreadBusy, did_you_mean
from flowcore.core.machine import Closed, Entry, Forgotten, Started
from flowcore.core.values import state_type
from flowcore.journal import batches
from flowcore.journal.database import Connection, Database, persist
from flowcore.journal.forms import to_data
from flowcore.journal.recording import Recording
from flowcore.journal.runs import deleting, listing, rows, threads
from flowcore.journal.runs.listing import Filter, Moment
from flowcore.journal.runs.rows import RunExists
from flowcore.journal.runs.summaries import UNFINISHED, RunSummary, is_on_temporal
from flowcore.journal.runs.threads import Head
from flowcore.journal.sharing import Packer
from flowcore.journal.writer import Writer

if TYPE_CHECKING:
    from os import PathLike

T = TypeVar("T")

# Taken for a file, one of these would put its password in the file's name and in messages.
_MEANT_FOR_A_SERVER = re.compile(
    r"://|^\s*postgres(ql)?(:|//)|^[^/\\]+:[^/\\]+@|\b(password|dbname)\s*=", re.IGNORECASE
)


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
        flow: str | None = None,
        since: Moment | None = None,
        before: Moment | None = None,
        waiting: bool | None = None,
        forked_from: str | None = None,
        older_than: str | None = None,
        last: int | None = None,
    ) -> list[RunSummary]:
        """The runs that match all that is given, oldest first; or the `last` so many of them.

        `status` may also be "unfinished". `flow` is a flow's name. `since` and `before` are about when a run started,
        and `waiting` whether it waits for a person. The next page is `older_than` the id of this page's first run.
        """
        wanted = Filter(None, status, thread, meta, flow, since, before, waiting, forked_from, older_than)
        return listing.summaries(self.database, wanted, last)[::-1]

    def count(self, **filters: Any) -> int:
        """How many runs match these filters, which are those of `runs`."""
        for name in filters.keys() - Filter._fields:
            raise TypeError(f"count() has no filter {name!r}. {did_you_mean(name, Filter._fields[1:])}")
        return listing.count(self.database, Filter(**filters))

    def summary(self, run_id: str) -> RunSummary | None:
        """The run of this id, if there is one."""
        return next(iter(listing.summaries(self.database, Filter(str(run_id)), 1)), None)

    def recording(self, run_id: str) -> Recording:
        """All that a run has done so far. Raises `JournalError` if there is no such run, or if it is damaged."""
        with self.database.reading() as db:
            return rows.recording(self.database, db, run_id)

    def state(self, cls: type[T], *, thread: str) -> T | None:
        """A thread's state as its last turn left it, or has it so far. None if there is no such thread."""
        if not isinstance(cls, type):
            raise JournalError(f"state() takes the state's class, as in state({type(cls).__name__}, thread=...).")
        schema = state_type(cls)
        with self.database.reading() as db:
            if (turn := threads.last_turn(self.database, db, rows.text(thread))) is None:
                return None
            data, _ = threads.last_state(self.database, db, turn[0])
        try:
            state: T = schema.decode(data)
        except CodecError as error:
            raise Divergence(f"The state of thread {thread!r} does not fit {schema.name}: {error}.") from None
        return state

    def cancel(self, run_id: str) -> None:
        """End a paused or interrupted run for good, which frees its thread."""
        with self.claim(run_id) as writer:
            if writer.status not in UNFINISHED:
                raise JournalError(
                    f"Run {run_id!r} is {writer.status}. Only a paused or interrupted run can be cancelled."
                )
            writer.write([Closed(time.time())])

    def delete(
        self,
        run_id: str | None = None,
        *,
        thread: str | None = None,
        meta: Mapping[str, Any] | None = None,
        before: Moment | None = None,
    ) -> int:
        """Remove a run, or those that match all that is given, and the content that nothing else uses. Gives how many.

        The forks of a `thread`'s runs, or of those with this `meta`, go with them. With `before`, only runs that ended
        before then go, and a thread keeps its last state.
        """
        return deleting.delete(self.database, run_id, thread, meta, before)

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
            return threads.head(self.database, db, thread)

    def last_state(self, head: Head) -> tuple[dict[str, Any], tuple[Forgotten, ...]]:
        """What a thread's next turn starts from, and what that does not show."""
        with self.database.reading() as db:
            return threads.last_state(self.database, db, head)

    def create(
        self,
        started: Started,
        after: Head | None = None,
        packer: Packer | None = None,
        *,
        closed: bool = False,
        supersedes: Writer | None = None,
        entries: Sequence[Entry] = (),
        also: Callable[[Connection, int], None] | None = None,
    ) -> Writer:
        """Add a run and own it. In a thread, `after` must still be its head, and can then no longer resume.

        The run that it `supersedes` takes the place of `after`, and is ended for good if it is unfinished. `also` is
        called with the new run's number, and `entries` follow `started`. All of this is one transaction.
        """
        packer, closing = packer or Packer(), None
        text, uses = packer.pack([to_data(started)])
        if supersedes is not None and supersedes.status in UNFINISHED:
            closing = supersedes.adding([Closed(started.time)])

        def transact() -> Writer:
            with ExitStack() as unless_committed:
                with self.database.writing() as db:
                    self._make_way(db, started, after, supersedes)
                    if closing is not None:
                        closing(db)
                    number = rows.add(db, started, closed=int(closed), **_inherited(db, supersedes))
                    writer = self._own(db, started.run_id, rows.Row(number, "running", closed), packer)
                    unless_committed.enter_context(writer)
                    batches.write(db, number, 0, text, uses)
                    writer.recall([started])
                    writer.added()
                    if entries:
                        writer.adding(list(entries))(db)
                        writer.added()
                    if also is not None:
                        also(db, number)
                unless_committed.pop_all()
            return writer

        writer = persist(transact)
        if supersedes is not None and closing is not None:
            supersedes.added()
        return writer

    def copy(self, recording: Recording) -> None:
        """Keep a run that lives elsewhere, in place of an earlier copy. It can be read and forked, but not resumed."""
        started, *entries = recording.entries
        if (known := self.summary(recording.run_id)) is not None:
            if self.recording(recording.run_id).started != started:
                raise RunExists(f"The journal has another run {recording.run_id!r}, so this one was not copied to it.")
            if is_on_temporal(known.queue):  # Its workers keep this copy up.
                return
            self.delete(recording.run_id)
        with self.create(recording.started, closed=True) as writer:
            if entries:
                writer.write(entries)

    def claim(self, run_id: str) -> Writer:
        """Become the owner of a stored run."""
        writer = None
        try:
            with self.database.writing() as db:
                self.database.exclude(db, f"run:{run_id}")
                writer = self._own(db, run_id, rows.find(self.database, db, run_id), Packer())
                # The last owner could write until it let go.
                _, writer.status, writer.closed = rows.find(self.database, db, run_id)
                if rows.is_temporals(self.database, db, writer.number, begun=True):
                    raise JournalError(
                        f"Run {run_id!r} is Temporal's, and this is a copy from Temporal. "
                        "Resume or cancel it through Temporal(address, journal=...)."
                    )
                writer.size = batches.count(db, writer.number)
        except BaseException:
            if writer:
                writer.release()
            raise
        return writer

    # Inside.

    def _make_way(self, db: Connection, started: Started, after: Head | None, supersedes: Writer | None) -> None:
        """Check that the run can be added, and close the one that it follows."""
        database, thread = self.database, started.thread
        rows.reserve(database, db, started)
        if after is not None:
            database.exclude(db, f"run:{after.run_id}")
        if supersedes is not None:
            database.fence(db, supersedes.number, supersedes.lease)
            if supersedes.closed:
                raise JournalError("That run cannot be superseded: it was ended for good, or a later turn has begun.")
        elif thread is not None and threads.head(database, db, thread) != after:
            raise ThreadBusy(f"Thread {thread!r} got another turn just now. Send this one again.")
        if (followed := supersedes or after) is not None:
            db.execute("UPDATE runs SET closed = 1 WHERE number = ?", (followed.number,))

    def _own(self, db: Connection, run_id: str, row: rows.Row, packer: Packer) -> Writer:
        lease = self.database.own(db, row.number)
        if lease is None:
            raise RunBusy(f"Run {run_id!r} has a live owner. Wait for it to pause or end.")
        return Writer(self.database, row.number, lease, row.status, row.closed, packer)


def _inherited(db: Connection, superseded: Writer | None) -> dict[str, Any]:
    if superseded is None:
        return {}
    query = f"SELECT queue, {rows.PLACE} FROM runs WHERE number = ?"
    [(queue, place)] = db.execute(query, (superseded.number,)).fetchall()
    return {"queue": queue, "place": place}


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
