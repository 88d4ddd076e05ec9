"""A journal's tables in SQLite: in a file that many processes can share, or in memory."""

import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from flowcore.core import JournalError
from flowcore.journal.database import Connection
from flowcore.journal.files import newer
from flowcore.journal.forms import FORMAT
from flowcore.journal.locks import keep_log
from flowcore.journal.owners import Owners, owners_of
from flowcore.journal.runs import migration

_APPLICATION = int.from_bytes(b"flow")
_PATIENCE = 60.0  # Another process's transaction is waited for this many seconds.
# A damaged byte then fails its own run's checksum, and not each query that comes to it.
_decode = partial(str, encoding="utf-8", errors="surrogateescape")

# A new journal is made as one of format 1 and then changed, so that it is the same as one that was migrated.
_TABLES = (
    """CREATE TABLE runs (number INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE, thread TEXT,
    status TEXT NOT NULL, closed INTEGER NOT NULL, flow TEXT NOT NULL, meta TEXT NOT NULL, started REAL NOT NULL,
    ended REAL)""",
    "CREATE INDEX runs_by_thread ON runs (thread) WHERE thread IS NOT NULL",
    "CREATE TABLE batches (key INTEGER PRIMARY KEY, text TEXT NOT NULL)",
    "CREATE TABLE blobs (name TEXT NOT NULL UNIQUE, uses INTEGER NOT NULL, text TEXT NOT NULL)",
    f"PRAGMA application_id = {_APPLICATION}",
)
_FROM_FORMAT_1 = (
    *(f"ALTER TABLE runs ADD COLUMN {column}" for column in migration.COLUMNS),
    *migration.ADDITIONS,
    "CREATE INDEX runs_by_status ON runs (status) WHERE status <> 'done'",
    "CREATE TABLE labels (label TEXT, number INTEGER, PRIMARY KEY (label, number)) WITHOUT ROWID",
    f"""CREATE TRIGGER no_old_writes BEFORE INSERT ON batches WHEN NEW.text LIKE '[{{%'
    BEGIN SELECT RAISE(ABORT, '{migration.REFUSAL}'); END""",
    f"""CREATE TRIGGER no_old_deletions BEFORE DELETE ON runs WHEN OLD.status <> 'deleted'
    BEGIN SELECT RAISE(ABORT, '{migration.REFUSAL}'); END""",
    f"PRAGMA user_version = {FORMAT}",
)


class Sqlite:
    """One connection, which threads take turns at. The file is made at the first write."""

    remote = False

    def __init__(self, path: str | None) -> None:
        self.name = path or "the journal in memory"
        self._path = path and os.path.realpath(path)
        self.in_memory, self._own_owners = path is None, Owners(None)
        self._is_current = False  # This is set once the tables are known to have today's format.
        self._turn = threading.RLock()
        self._db: sqlite3.Connection | None = None
        self._pid, self._synced = os.getpid(), False

    def reading(self) -> AbstractContextManager[Connection]:
        if self._path and self._db is None and not os.path.exists(self._path):
            return closing(self._connect(None))
        if self._path and self._db is None and _is_read_only(self._path):
            return self._looking(self._path)
        return self._transaction(writes=False, sync=False)

    def writing(self, *, sync: bool = False) -> AbstractContextManager[Connection]:
        return self._transaction(writes=True, sync=sync)

    def format(self, db: Connection) -> int:
        return int(db.execute("PRAGMA user_version").fetchall()[0][0])

    def exclude(self, db: Connection, key: str) -> None:
        """There is only one writer at a time."""

    def own(self, db: Connection, number: int) -> object | None:
        return number if self._owners.take(number) else None

    def own_all(self, db: Connection, numbers: Sequence[int]) -> dict[int, object]:
        return {number: number for number in numbers if self._owners.take(number)}

    def is_owned(self, db: Connection, number: int) -> bool:
        return self._owners.has(number)

    def fence(self, db: Connection, number: int, lease: object) -> None:
        """A live owner is never displaced."""

    def disown(self, number: int, lease: object) -> None:
        self._owners.give_up(number)

    def disown_with(self, db: Connection, number: int, lease: object) -> bool:
        return False

    def scrub(self) -> None:
        """The log can be emptied only once no program reads it. Runs go on while this waits for that."""
        for _ in _attempts():
            with self._turn, suppress(sqlite3.Error):
                if self._db is not None and _at_once(self._db, "PRAGMA wal_checkpoint(TRUNCATE)")[0][0]:
                    continue
            return

    def close(self) -> None:
        with self._turn:
            if self._path and self._db is not None:
                self._closer()
                self._db = None

    @property
    def _owners(self) -> Owners:
        return owners_of(self._path) if self._path else self._own_owners

    @contextmanager
    def _transaction(self, writes: bool, sync: bool) -> Iterator[Connection]:
        """While another process is writing, this waits outside its turn, so that readers here are not held up."""
        if self._path and self._pid != os.getpid():  # A connection must not be used, or even closed, across a fork.
            _inherited.append(self._db)
            self._db, self._pid, self._turn = None, os.getpid(), threading.RLock()
        try:
            for is_last in _attempts():
                with self._turn:
                    db = self._connection(sync)
                    try:
                        if not _begin(db, writes, is_last):
                            continue
                        if writes and not self._is_current and self.format(db) < FORMAT:
                            self._migrate(db)
                        yield db
                        db.execute("COMMIT")
                        self._is_current |= writes
                        return
                    finally:
                        if db.in_transaction:
                            db.execute("ROLLBACK")
        except (sqlite3.Error, OSError) as error:
            raise self._explain(error) from None

    @contextmanager
    def _looking(self, path: str) -> Iterator[Connection]:
        """Read a file that may not be written, and leave none beside it: its owner could not write to those.

        A file with no log is whole by itself. A writer that comes meanwhile keeps its own log, because of the lock.
        """
        try:
            with ExitStack() as held:
                held.callback(_let_go, keep_log(path))
                changed, has_log = os.stat(path).st_mtime_ns, os.path.exists(f"{path}-wal")
                is_copy = has_log and not os.path.exists(f"{path}-shm")  # Its log is then indexed in memory.
                how = "mode=ro&vfs=unix-none" if is_copy else "mode=ro" if has_log else "immutable=1"
                address = f"{Path(path).as_uri()}?{how}"
                with closing(sqlite3.connect(address, uri=True, timeout=_PATIENCE, isolation_level=None)) as db:
                    db.text_factory = _decode
                    db.execute(f"PRAGMA locking_mode = {'EXCLUSIVE' if is_copy else 'NORMAL'}")
                    db.execute("BEGIN")
                    self._is_blank(db)
                    try:
                        yield db
                    finally:
                        if how != "mode=ro" and os.stat(path).st_mtime_ns != changed:
                            raise JournalError(f"{self.name} was changed while it was being read. Try again.")
        except (sqlite3.Error, OSError) as error:
            raise self._explain(error) from None

    def _migrate(self, db: sqlite3.Connection) -> None:
        """A run gets an owner only inside a writing transaction, so none can while this one lasts."""
        runs = db.execute("SELECT number, id FROM runs WHERE status <> 'done'").fetchall()
        migration.refuse_if_owned(self, (run_id for number, run_id in runs if self.is_owned(db, number)))
        for statement in _FROM_FORMAT_1:
            db.execute(statement)
        migration.fill(db)

    def _connection(self, sync: bool) -> sqlite3.Connection:
        if self._db is None:
            if self._path and _is_read_only(self._path):
                raise PermissionError("it is read-only")
            self._db, self._synced, self._is_current = self._connect(self._path), False, False
            self._closer = weakref.finalize(self, _close, self._db, keep_log(self._path), os.getpid())
        if sync != self._synced:
            self._db.execute(f"PRAGMA synchronous = {'FULL' if sync else 'NORMAL'}")
            self._synced = sync
        return self._db

    def _connect(self, path: str | None) -> sqlite3.Connection:
        if path:
            os.makedirs(os.path.dirname(path), exist_ok=True)
        db = sqlite3.connect(path or ":memory:", timeout=_PATIENCE, isolation_level=None, check_same_thread=False)
        db.text_factory = _decode
        try:
            if self._is_blank(db):
                _write_ahead(db)
                db.execute("BEGIN IMMEDIATE")
                for statement in (*_TABLES, *_FROM_FORMAT_1) if self._is_blank(db) else ():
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


def _is_read_only(path: str) -> bool:
    """Writing needs a log, which is a file beside the journal."""
    can_log = os.access(os.path.dirname(path), os.W_OK) or os.access(f"{path}-wal", os.W_OK)
    return os.path.isfile(path) and not (os.access(path, os.W_OK) and can_log)


def _let_go(letting_go: Callable[[], AbstractContextManager[None]]) -> None:
    with letting_go():
        pass


def _close(db: sqlite3.Connection, letting_go: Callable[[], AbstractContextManager[None]], pid: int) -> None:
    if os.getpid() == pid:
        with letting_go():
            db.close()


def _attempts() -> Iterator[bool]:
    """This naps between a loop's rounds, and says of each whether it is the last that there is patience for."""
    give_up, nap = time.monotonic() + _PATIENCE, 0.0005
    while time.monotonic() < give_up:
        yield False
        time.sleep(nap := min(2 * nap, 0.02))
    yield True


def _begin(db: sqlite3.Connection, writes: bool, is_last: bool) -> bool:
    return _try(db, "BEGIN IMMEDIATE", is_last) if writes else bool(db.execute("BEGIN"))


def _try(db: sqlite3.Connection, statement: str, is_last: bool) -> bool:
    """Say whether `statement` got the lock that it needs."""
    try:
        _at_once(db, statement)
    except sqlite3.OperationalError as error:
        if is_last or error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY:
            raise
        return False
    return True


def _at_once(db: sqlite3.Connection, statement: str) -> list[Any]:
    """Execute `statement` with no wait for another process's lock."""
    db.execute("PRAGMA busy_timeout = 0")
    try:
        return db.execute(statement).fetchall()
    finally:
        db.execute(f"PRAGMA busy_timeout = {round(_PATIENCE * 1000)}")


def _write_ahead(db: sqlite3.Connection) -> None:
    """SQLite does not wait for a lock when it changes this mode, so processes that start together take turns here."""
    for is_last in _attempts():
        if _try(db, "PRAGMA journal_mode = WAL", is_last):
            return
