"""What a journal needs of a database, and the tables that it keeps there.

runs     a row for each run. `number` is its key, and `closed` says that it can no longer resume.
batches  the entries that were written together, under the key `number << 32 | count`.
blobs    shared content, by name. `uses` counts the batches and blobs that name it.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol


class Rows(Protocol):
    def fetchall(self) -> list[Any]: ...


class Connection(Protocol):
    def execute(self, sql: str, parameters: Sequence[Any] = (), /) -> Rows:
        """`sql` marks its parameters with `?`."""


class Database(Protocol):
    """Any thread may use it. Its own errors come out as `JournalError`."""

    name: str  # for messages, so with no password
    remote: bool  # whether every use must leave the event loop

    def reading(self) -> AbstractContextManager[Connection]:
        """A transaction that sees one state of the tables."""

    def writing(self, *, sync: bool = False) -> AbstractContextManager[Connection]:
        """A transaction that survives a killed process, and with `sync` a power cut."""

    def exclude(self, db: Connection, key: str) -> None:
        """Until this writing transaction ends, hold off any other that asks for `key`."""

    def own(self, db: Connection, number: int) -> object | None:
        """Become a run's owner and give the lease, unless it has a live one."""

    def is_owned(self, db: Connection, number: int) -> bool: ...

    def fence(self, db: Connection, number: int, lease: object) -> None:
        """Raise `RunBusy` if the lease has been lost."""

    def disown(self, number: int, lease: object) -> None:
        """This never fails."""

    def scrub(self) -> None:
        """Drop the copies of deleted rows that the database can."""

    def close(self) -> None:
        """Give up connections. A later use makes new ones."""
