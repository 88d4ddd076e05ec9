"""What a journal needs of a database, and the tables that it keeps there.

runs     a row for each run. `number` is its key, and `closed` says that it can no longer resume.
         Format 2 adds the rest of its summary (see `summaries`), and for a fork the thread that is its `origin`.
labels   since format 2, a hash of each key and value of a run's `meta`, with the run's number.
orders   since format 2, the answers and cancellations that were sent to a run, for the worker that takes it.
pieces   since format 2, the text so far of a run's model calls, for those who follow it.
batches  the entries that were written together, under the key `number << 32 | count`. They are a JSON list,
         which since format 2 begins with its checksum.
blobs    shared content, by name. `uses` counts the batches and blobs that name it.
"""

import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol, TypeVar

from flowcore.core import JournalError
from flowcore.journal.sharing import Blob

T = TypeVar("T")


class Rows(Protocol):
    def fetchall(self) -> list[Any]: ...


class Connection(Protocol):
    def execute(self, sql: str, parameters: Sequence[Any] = (), /) -> Rows:
        """`sql` marks its parameters with `?`. Fetch its rows, if at all, before the next statement."""


class Bulk:
    """A connection to a server, where a round trip for each blob would be too slow."""

    def append(self, key: int, text: str, uses: Sequence[Blob]) -> None:
        """Add a batch and count what it uses. If an earlier try added it, the transaction changes nothing."""
        raise NotImplementedError

    def content(self, texts: Iterable[str]) -> dict[str, str]:
        """The text of each blob that `texts` lead to."""
        raise NotImplementedError

    def forget(self, texts: Sequence[str]) -> None:
        """Stop counting what these deleted batches used."""
        raise NotImplementedError


class Database(Protocol):
    """Any thread may use it. Its own errors come out as `JournalError`."""

    name: str  # It is for messages, so it has no password.
    remote: bool
    in_memory: bool

    def reading(self) -> AbstractContextManager[Connection]:
        """A transaction that sees one state of the tables."""

    def writing(self, *, sync: bool = False) -> AbstractContextManager[Connection]:
        """A transaction that survives a killed process, and with `sync` a power cut."""

    def format(self, db: Connection) -> int:
        """The version of the tables. Reading leaves it as it is, and the first writing transaction raises it."""

    def exclude(self, db: Connection, key: str) -> None:
        """Until this writing transaction ends, hold off any other that asks for `key`."""

    def own(self, db: Connection, number: int) -> object | None:
        """Become a run's owner and give the lease, unless it has a live one."""

    def own_all(self, db: Connection, numbers: Sequence[int]) -> dict[int, object]:
        """The lease of each of these runs that has no live owner."""

    def is_owned(self, db: Connection, number: int) -> bool: ...

    def fence(self, db: Connection, number: int, lease: object) -> None:
        """Raise `RunBusy` if the lease has been lost."""

    def disown(self, number: int, lease: object) -> None:
        """This never fails."""

    def disown_with(self, db: Connection, number: int, lease: object) -> bool:
        """Give up a lease as this transaction commits, if that can be done. Once it has, just drop the lease."""

    def scrub(self) -> None:
        """Drop the copies of deleted rows that the database can."""

    def close(self) -> None:
        """Give up connections. A later use makes new ones."""


class Setback(JournalError):
    """A transaction clashed with another, or its connection was `lost`, in which case it may have been committed."""

    def __init__(self, message: str, patience: float = 0.0, lost: bool = True) -> None:
        super().__init__(message)
        self.patience, self.lost = patience, lost


def persist(transact: Callable[[], T], *, when_lost: bool = False) -> T:
    """Try a transaction again after a clash, and `when_lost` too, for as long as its database has patience."""
    since, nap = None, 0.001
    while True:
        try:
            return transact()
        except Setback as setback:
            since = since or time.monotonic()
            patience = setback.patience if setback.lost else max(60, setback.patience)
            if (setback.lost and not when_lost) or time.monotonic() - since > patience:
                raise
        time.sleep(nap)
        nap = min(2 * nap, 0.5)
