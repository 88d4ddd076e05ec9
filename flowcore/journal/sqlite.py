"""A journal's tables in SQLite: in a file that many processes can share, or in memory."""

import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress

from flowcore.core import JournalError
from flowcore.journal.database import Connection
from flowcore.journal.files import newer
from flowcore.journal.forms import FORMAT
from flowcore.journal.owners import Owners, owners_of

_APPLICATION = int.from_bytes(b"flow")
_PATIENCE = 60.0  # seconds to wait for another process's transaction

_TABLES = (
    """CREATE TABLE runs (number INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE, thread TEXT,
    status TEXT NOT NULL, closed INTEGER NOT NULL, flow TEXT NOT NULL, meta TEXT NOT NULL, started REAL NOT NULL,
    ended REAL)""",
    "CREATE INDEX runs_by_thread ON runs (thread) WHERE thread IS NOT NULL",
    "CREATE TABLE batches (key INTEGER PRIMARY KEY, text TEXT NOT NULL)",
    "CREATE TABLE blobs (name TEXT NOT NULL UNIQUE, uses INTEGER NOT NULL, text TEXT NOT NULL)",
    f"PRAGMA application_id = {_APPLICATION}",
    f"PRAGMA user_version = {FORMAT}",
)


class Sqlite:
    """One connection, which threads take turns at. The file is made at the first write."""

    remote = False

    def __init__(self, path: str | None) -> None:
        self.name = path or "the journal in memory"
        self._path = path and os.path.realpath(path)
        self._in_memory = Owners(None)
        self._turn = threading.RLock()
        self._db: sqlite3.Connection | None = None
        self._pid, self._synced = os.getpid(), False

    def reading(self) -> AbstractContextManager[Connection]:
        if self._path and self._db is None and not os.path.exists(self._path):
            return closing(self._connect(None))
        return self._transaction("BEGIN", False)

    def writing(self, *, sync: bool = False) -> AbstractContextManager[Connection]:
        return self._transaction("BEGIN IMMEDIATE", sync)

    def exclude(self, db: Connection, key: str) -> None:
        """There is only one writer at a time."""

    def own(self, db: Connection, number: int) -> object | None:
        return number if self._owners.take(number) else None

    def is_owned(self, db: Connection, number: int) -> bool:
        return self._owners.has(number)

    def fence(self, db: Connection, number: int, lease: object) -> None:
        """A live owner is never displaced."""

    def disown(self, number: int, lease: object) -> None:
        self._owners.give_up(number)

    def scrub(self) -> None:
        with self._turn, suppress(sqlite3.Error):
            if self._db is not None:
                self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def close(self) -> None:
        with self._turn:
            if self._path and self._db is not None:
                self._closer()
                self._db = None

    @property
    def _owners(self) -> Owners:
        return owners_of(self._path) if self._path else self._in_memory

    @contextmanager
    def _transaction(self, begin: str, sync: bool) -> Iterator[Connection]:
        if self._path and self._pid != os.getpid():  # a connection must not be used, or even closed, across a fork
            _inherited.append(self._db)
            self._db, self._pid, self._turn = None, os.getpid(), threading.RLock()
        with self._turn:
            try:
                if self._db is None:
                    self._db, self._synced = self._connect(self._path), False
                    self._closer = weakref.finalize(self, _close, self._db, os.getpid())
                db = self._db
                if sync != self._synced:
                    db.execute(f"PRAGMA synchronous = {'FULL' if sync else 'NORMAL'}")
                    self._synced = sync
                try:
                    db.execute(begin)
                    yield db
                    db.execute("COMMIT")
                finally:
                    if db.in_transaction:
                        db.execute("ROLLBACK")
            except (sqlite3.Error, OSError) as error:
                raise self._explain(error) from None

    def _connect(self, path: str | None) -> sqlite3.Connection:
        if path:
            os.makedirs(os.path.dirname(path), exist_ok=True)
        db = sqlite3.connect(path or ":memory:", timeout=_PATIENCE, isolation_level=None, check_same_thread=False)
        try:
            if self._is_blank(db):
                _write_ahead(db)
                db.execute("BEGIN IMMEDIATE")
                for statement in _TABLES if self._is_blank(db) else ():
                    db.execute(statement)
                db.execute("COMMIT")
            db.execute("PRAGMA synchronous = NORMAL")
            db.execute("PRAGMA secure_delete = ON")
        except BaseException:
            db.close()
            raise
        return db

    def _is_blank(self, db: sqlite3.Connection) -> bool:
        application, version, tables = db.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if application != _APPLICATION and (application or tables):
            raise JournalError(f"{self.name} is some other program's database, not a journal. Choose another path.")
        if version > FORMAT:
            raise newer(self.name, version)
        return not tables

    def _explain(self, error: sqlite3.Error | OSError) -> JournalError:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code in (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CORRUPT):
            return JournalError(
                f"{self.name} is damaged, or is not a journal: {error}. Restore it from a copy, or choose another path."
            )
        fix = {
            sqlite3.SQLITE_FULL: "Free some space",
            sqlite3.SQLITE_IOERR: "Check the disk, and that it has space",
            sqlite3.SQLITE_BUSY: "Close the program that holds it",
        }.get(code, "Check that it is a file, and that you may write to it and its folder")
        return JournalError(f"The journal {self.name} cannot be used: {error}. {fix}. What it holds is intact.")


_inherited: list[sqlite3.Connection | None] = []


def _close(db: sqlite3.Connection, pid: int) -> None:
    if os.getpid() == pid:
        db.close()


def _write_ahead(db: sqlite3.Connection) -> None:
    """SQLite does not wait for a lock when it changes this mode, so processes that start together take turns here."""
    give_up = time.monotonic() + _PATIENCE
    while True:
        try:
            db.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > give_up:
                raise
            time.sleep(0.005)
