"""Reaching PostgreSQL: the URL, the pool, and transactions that cost as few round trips as they can.

A transaction keeps its statements until one's rows are needed, or until it commits, and sends them as one message. So
all that a step writes goes with its commit, and a process that is paused never holds a lock on a row that runs share.
Nothing is set on a connection for longer than a transaction.
"""

import copy
import os
import re
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any, TypeVar
from urllib.parse import unquote

import attrs
import psycopg
from psycopg.abc import PQGen
from psycopg.conninfo import conninfo_to_dict
from psycopg_pool import ConnectionPool, PoolClosed, PoolTimeout

from flowcore.core import JournalError, RunBusy, spills_password
from flowcore.journal.database import Setback
from flowcore.journal.postgres.tables import DISPLACED, FORGOTTEN, WRITTEN

T = TypeVar("T")

_DEFAULTS = {
    "application_name": "flowcore",
    "connect_timeout": 10,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "tcp_user_timeout": 30_000,
}
_FIXED = {"autocommit": True, "client_encoding": "utf8", "cursor_factory": psycopg.ClientCursor}
_BEFORE_THE_QUERY = re.compile(r"^(\w+://(?:[^@/]*@)?[^?]*)\??")  # As in libpq, a password may hold a "?".
_CLASHES = ("40001", "40P01")  # These are a serialization failure and a deadlock.
_REFUSALS = re.compile(
    "authentication failed|no password supplied|does not exist|pg_hba|permission denied"
    "|invalid .*(value|port)|bad value"
)


@attrs.frozen
class Settings:
    """What a URL says. `options` are libpq's, and the others are flowcore's own parameters."""

    options: dict[str, Any] = attrs.field(repr=False)
    schema: str = "flowcore_journal"
    lease: float = 30.0
    patience: float = 60.0
    pool: int = 10

    @classmethod
    def of(cls, url: str) -> "Settings":
        _, base, query = _BEFORE_THE_QUERY.split(url, 1)
        own, rest = {}, []
        for pair in filter(None, query.split("&")):
            name, _, value = pair.partition("=")
            if name in _OWN:
                own[name] = _setting(name, unquote(value))
            else:
                rest.append(pair)
        return cls(_options(f"{base}?{'&'.join(rest)}" if rest else base), **own)

    @property
    def name(self) -> str:
        host, port, database = (self.options.get(key, "") for key in ("host", "port", "dbname"))
        return f"postgresql://{host}{port and ':'}{port}/{database}"


_OWN: dict[str, tuple[Callable[[str], Any], Callable[[Any], object], str]] = {
    "schema": (str, re.compile(r"[a-z_][a-z0-9_]{0,62}").fullmatch, "a name of small letters, digits and underscores"),
    "lease": (float, lambda seconds: 0.1 <= seconds <= 86_400, "from 0.1 to 86400 seconds"),
    "patience": (float, lambda seconds: seconds >= 0, "a number of seconds"),
    "pool": (int, lambda size: size >= 1, "a number of connections, at least 1"),
}


def _setting(name: str, text: str) -> Any:
    read, fits, what = _OWN[name]
    try:
        if fits(value := read(text)):
            return value
    except ValueError:
        pass
    raise JournalError(f"In a journal's URL, {name}= takes {what}.")


def _options(url: str) -> dict[str, Any]:
    """libpq's errors quote the URL, so none is passed on."""
    try:
        options: dict[str, Any] = conninfo_to_dict(url)
        for host in options.get("host", "").split(","):
            if not host.startswith("/"):
                host.encode("idna")  # The resolver will do this too.
        if "\0" not in url and not spills_password(options):
            return options
    except (psycopg.Error, ValueError):
        pass
    raise JournalError(
        "The journal's URL cannot be read. Write it as postgresql://user:password@host:5432/database, with special "
        f"characters in the password percent-encoded. Its parameters are libpq's, and {', '.join(_OWN)}."
    )


class Link(psycopg.Connection[Any]):
    """A connection that closes if an answer takes over `limit` seconds, since a frozen server keeps TCP alive."""

    limit: float | None = None

    def wait(self, gen: PQGen[T], interval: float = 0.1, timeout: float | None = None) -> T:
        try:
            return super().wait(gen, interval, self.limit if timeout is None else timeout)
        except psycopg.OperationalError:
            if self.info.transaction_status is psycopg.pq.TransactionStatus.ACTIVE:
                self.close()
            raise


class Server:
    """One process's connections. `prepare` is given a transaction whenever the server is reached anew."""

    def __init__(self, settings: Settings, prepare: Callable[["Transaction"], None]) -> None:
        self.settings, self._prepare = settings, prepare
        self._options: dict[str, Any] = {**_DEFAULTS, **settings.options, **_FIXED}
        # An answer may have to wait for a frozen process to lose its locks, which takes a lease.
        self._links: type[Link] = type("Link", (Link,), {"limit": min(settings.lease + settings.patience, 86_400)})
        self._pool: ConnectionPool[Link] | None = None
        self._setback = Setback("")  # This is the latest one.
        self._turn = threading.Lock()

    def connect(self) -> Link:
        """A connection outside the pool. Unlike the pool, this says why there is none."""
        try:
            return self._links.connect(**self._options)
        except psycopg.Error as error:
            failure = self.explain(error, lost=not _REFUSALS.search(str(error)))
        raise failure

    def reach(self) -> ConnectionPool[Link]:
        return self._pool or self._open()

    def borrow(self) -> tuple[ConnectionPool[Link], Link]:
        while True:
            pool = self.reach()
            try:
                return pool, pool.getconn(timeout=2)
            except PoolClosed:
                continue
            except PoolTimeout:
                pass
            if pool.get_stats().get("connections_errors"):
                self.close(pool)

    def close(self, only: ConnectionPool[Link] | None = None) -> None:
        """When one connection is found dead the others are too, so the whole pool goes."""
        with self._turn:
            if self._pool is not None and only in (None, self._pool):
                self._pool = None
                self._closer()

    def explain(self, error: psycopg.Error, lost: bool) -> JournalError:
        """Raise this outside the `except`, since psycopg's error holds the connection and its password."""
        name, code = self.settings.name, error.sqlstate
        detail = " ".join((error.diag.message_primary or str(error)).split())
        if (password := self._options.get("password")) and password not in name:
            detail = detail.replace(password, "***")
        if code == DISPLACED:
            return RunBusy(
                f"This process was silent for over {self.settings.lease:g} s, and its run was taken over. "
                "It has written nothing since. The journal has the run as its new owner left it."
            )
        if code == FORGOTTEN:
            return JournalError(f"{name} has lost entries that it had acknowledged. Resume the run from what it has.")
        if lost or code in _CLASHES:
            fix = "Check that the server is up, and its host and port" if lost else "Try again"
            return Setback(f"The journal {name} did not answer: {detail}. {fix}.", self.settings.patience, lost)
        return JournalError(
            f"The journal {name} cannot be used: {detail}. Check the URL, the user's rights and the server's log."
        )

    def _open(self) -> ConnectionPool[Link]:
        earlier = self._setback
        with self._turn:
            if self._pool is None:
                if self._setback is not earlier:  # The thread ahead has just waited for the server in vain.
                    raise copy.copy(self._setback)
                try:
                    with self.connect() as link, Transaction(self, "BEGIN ISOLATION LEVEL READ COMMITTED", link) as db:
                        self._prepare(db)
                except Setback as setback:
                    self._setback = copy.copy(setback)
                    raise
                self._pool = ConnectionPool(
                    connection_class=self._links,
                    kwargs=self._options,
                    min_size=1,
                    max_size=self.settings.pool,
                    open=True,
                    num_workers=1,
                    reconnect_timeout=0,
                )
                self._closer = weakref.finalize(self, _close, self._pool, os.getpid())
            return self._pool


def _close(pool: ConnectionPool[Link], pid: int) -> None:
    if os.getpid() == pid:
        pool.close(timeout=0.5)


class Transaction:
    """It takes a connection from the pool when it first needs one, unless it is given a `link`."""

    def __init__(self, server: Server, begin: str, link: Link | None = None) -> None:
        self._server, self._link = server, link
        self._pool: ConnectionPool[Link] | None = None
        self._unsent: list[tuple[str, Sequence[Any]]] = [(begin, ())]
        self._rows: list[Any] = []
        self.afterwards: list[tuple[str, Sequence[Any]]] = []  # These go with the commit, but run outside it.

    def execute(self, sql: str, parameters: Sequence[Any] = (), /) -> "Transaction":
        self._unsent.append((sql.replace("%", "%%").replace("?", "%s"), parameters))
        return self

    def fetchall(self) -> list[Any]:
        """The rows of the last statement."""
        if self._unsent:
            self._send(again=self._link is None)
        return self._rows

    def __enter__(self) -> "Transaction":
        return self

    def __exit__(self, failed: object, *_: object) -> None:
        try:
            if not failed and (self._link is not None or len(self._unsent) > 1):
                for sql, parameters in [("COMMIT", ()), *self.afterwards]:
                    self.execute(sql, parameters)
                self._send(again=False)
        finally:
            self._let_go()

    def _send(self, again: bool) -> None:
        """A first message that commits nothing can be sent `again`, if the pool's connection had gone stale."""
        if self._link is None:
            self._pool, self._link = self._server.borrow()
        sql = ";".join(statement for statement, _ in self._unsent)
        try:
            cursor = self._link.execute(sql, [value for _, values in self._unsent for value in values])
            while cursor.nextset():
                pass
            self._rows, self._unsent = cursor.fetchall() if cursor.description is not None else [], []
            return
        except psycopg.Error as error:
            if error.sqlstate == WRITTEN:  # An earlier try wrote it, and its acknowledgement was lost.
                return
            lost = self._link.closed
            failure = self._server.explain(error, lost)
        if lost and self._pool is not None:
            self._server.close(self._pool)
        if not (lost and again):
            raise failure
        self._let_go()
        self._send(again=False)

    def _let_go(self) -> None:
        link, pool, self._link, self._pool = self._link, self._pool, None, None
        if link is None:
            return
        try:
            link.rollback()
        except psycopg.Error:
            link.close()
        finally:
            if pool is not None:
                pool.putconn(link)
