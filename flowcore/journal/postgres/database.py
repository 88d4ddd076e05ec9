"""A journal's tables in PostgreSQL, for processes on many hosts.

A run's owner holds a lease, which one thread of its process renews, by the server's clock. Whoever finds a lease run
out and acts on that deletes it, and every write first checks that its own is still there. So an owner that was only
slow goes on unharmed, and one that was displaced can write nothing.
"""

import os
import threading
import time
import weakref
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from functools import partial
from typing import Any

import attrs

from flowcore.core import JournalError
from flowcore.journal.database import Connection, persist
from flowcore.journal.forms import FORMAT
from flowcore.journal.postgres.content import Tables
from flowcore.journal.postgres.server import Link, Server, Settings
from flowcore.journal.postgres.tables import format_of, migrate, prepare

_RENEW = """
UPDATE leases SET renewed = clock_timestamp() WHERE number IN (
    SELECT number FROM leases WHERE (number, token) IN (SELECT * FROM unnest(?::bigint[], ?::text[]))
    FOR NO KEY UPDATE SKIP LOCKED
)
"""
_OWN = """
INSERT INTO leases SELECT unnest(?::bigint[]), ?, make_interval(secs => ?) ON CONFLICT DO NOTHING RETURNING number
"""
_DISOWN = "DELETE FROM leases WHERE number = ? AND token = ?"
_SYNC = "SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'"
_BEATS_A_LEASE = 4


@attrs.frozen
class Lease:
    number: int
    token: str


class PostgresDatabase:
    remote, in_memory = True, False
    _is_current = False  # This is set once the tables are known to have today's format.

    def __init__(self, url: str) -> None:
        self._settings = Settings.of(url)
        self.name = self._settings.name
        self._processes: dict[int, _Process] = {}  # A child of a fork must neither use nor close its parent's.

    def reading(self) -> AbstractContextManager[Any]:
        self._here.server.reach()
        return self._here.reading()

    def writing(self, *, sync: bool = False) -> AbstractContextManager[Any]:
        if not self._is_current:
            persist(self._migrate)
            self._is_current = True
        return self._here.writing(sync)

    def format(self, db: Connection) -> int:
        version = FORMAT if self._is_current else format_of(db)
        self._is_current |= version == FORMAT
        return version

    def exclude(self, db: Connection, key: str) -> None:
        db.execute("SELECT pg_advisory_xact_lock(hashtextextended(?, 0))", (ascii((self._settings.schema, key)),))

    def own(self, db: Connection, number: int) -> object | None:
        return self.own_all(db, [number]).get(number)

    def own_all(self, db: Connection, numbers: Sequence[int]) -> dict[int, object]:
        token = os.urandom(12).hex()
        db.execute("DELETE FROM leases WHERE number = ANY (?::bigint[]) AND NOT live(leases)", (list(numbers),))
        taken = db.execute(_OWN, (list(numbers), token, self._settings.lease)).fetchall()
        return {number: self._here.hold(Lease(number, token)) for (number,) in taken}

    def is_owned(self, db: Connection, number: int) -> bool:
        assert isinstance(db, Tables)
        if db.writes:
            _displace(db, number)
            return bool(db.execute("SELECT 1 FROM leases WHERE number = ?", (number,)).fetchall())
        if not db.asked:
            db.asked = True
            return bool(db.execute("SELECT 1 FROM leases WHERE number = ? AND live(leases)", (number,)).fetchall())
        if db.owned is None:
            db.owned = {row[0] for row in db.execute("SELECT number FROM leases WHERE live(leases)").fetchall()}
        return number in db.owned

    def fence(self, db: Connection, number: int, lease: object) -> None:
        db.execute("SELECT fence(?, ?)", (number, getattr(lease, "token", None)))

    def disown(self, number: int, lease: object) -> None:
        assert isinstance(lease, Lease)
        self._here.release(lease)

    def disown_with(self, db: Connection, number: int, lease: object) -> bool:
        db.execute(_DISOWN, (number, getattr(lease, "token", None)))
        return True

    def connect(self) -> Link:
        """A connection of the caller's own, outside the pool."""
        return self._here.server.connect()

    def scrub(self) -> None:
        """That is left to the server's vacuum."""

    def close(self) -> None:
        self._here.server.close()

    def _migrate(self) -> None:
        with self._here.writing() as db:
            migrate(self, db)

    @property
    def _here(self) -> "_Process":
        pid = os.getpid()
        return self._processes.get(pid) or self._processes.setdefault(pid, _Process(self._settings))


def _displace(db: Connection, number: int) -> None:
    db.execute("DELETE FROM leases WHERE number = ? AND NOT live(leases)", (number,))


class _Process:
    """What one process has of a journal: its connections, its leases, and their heartbeat."""

    def __init__(self, settings: Settings) -> None:
        self.server = Server(settings, partial(prepare, name=settings.name, schema=settings.schema))
        self._term = settings.lease
        path = f'SET LOCAL search_path = "{settings.schema}", pg_temp; SET LOCAL extra_float_digits = 3'
        self._read = f"BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; {path}; SET LOCAL jit = off"
        # A process that is paused inside a transaction loses its locks about when it loses its leases.
        idle = f"SET LOCAL idle_in_transaction_session_timeout = {round(max(1, settings.lease) * 1000)}"
        self._write = f"BEGIN ISOLATION LEVEL READ COMMITTED; {path}; SET LOCAL jit = off; {idle}"
        self._held: weakref.WeakSet[Lease] = weakref.WeakSet()  # One that its owner has dropped runs out.
        self._turn = threading.Lock()
        self._beating = False

    def reading(self) -> Tables:
        return Tables(self.server, self._read)

    def writing(self, sync: bool = False, link: Link | None = None) -> Tables:
        db = Tables(self.server, self._write, link)
        db.writes = True
        if sync:
            db.execute(_SYNC)
        return db

    def hold(self, lease: Lease) -> Lease:
        with self._turn:
            self._held.add(lease)
            if not self._beating:
                threading.Thread(target=self._beat, name="flowcore leases", daemon=True).start()
                self._beating = True
        return lease

    def release(self, lease: Lease) -> None:
        with self._turn:
            if lease not in self._held:  # This is the child of a fork, and it is the parent's.
                return
            self._held.remove(lease)
        for _ in range(2):  # The first try may meet a stale connection. After the second, the lease is left to run out.
            with suppress(JournalError):
                with self.writing() as db:
                    db.execute(_DISOWN, (lease.number, lease.token))
                return

    def _beat(self) -> None:
        """It has a connection of its own, so that a busy pool costs nobody a lease."""
        link: Link | None = None
        nap = self._term / _BEATS_A_LEASE
        while True:
            time.sleep(nap)
            with self._turn:
                numbers, tokens = [lease.number for lease in self._held], [lease.token for lease in self._held]
                self._beating = bool(numbers)
            if not numbers:
                break
            try:
                link = self.server.connect() if link is None or link.closed else link
                with self.writing(link=link) as db:
                    db.execute(_RENEW, (numbers, tokens))
                nap = self._term / _BEATS_A_LEASE
            except JournalError:
                nap = min(1.0, self._term / _BEATS_A_LEASE**2)
        if link is not None:
            link.close()
