"""Adding entries to a stored run."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Self

import attrs

from flowcore.core import CodecError
from flowcore.core.machine import Closed, Entry
from flowcore.journal import batches
from flowcore.journal.database import Connection, Database, persist
from flowcore.journal.forms import to_data
from flowcore.journal.runs.summaries import SET_PROGRESS, Progress, Tally
from flowcore.journal.sharing import Blob, Packer, TooLarge


@attrs.define(eq=False)
class Writer:
    """The owner of a run, who alone may add to it."""

    database: Database
    number: int
    lease: object
    status: str
    closed: bool
    packer: Packer
    size: int = 0
    also: Callable[[Connection, list[Entry]], None] | None = None  # It is called in the transaction of each write.
    _tally: Tally | None = None
    _progress: Progress = attrs.field(factory=Progress)  # This is what the row has once the latest entries are added.
    _stored: Progress | None = None  # This is what the row has, if that is known.

    def recall(self, entries: Iterable[Entry]) -> None:
        """Be shown all that the run has so far, which the first write would otherwise read for itself."""
        self._tally = Tally(entries)

    def write(self, entries: list[Entry], *, sync: bool = False) -> None:
        """Add `entries`, all or none. If one is too large, those before it are kept: they may tell of a charge."""
        try:
            add = self.adding(entries)
        except TooLarge as error:
            if error.index:
                self.write(entries[: error.index])
            raise
        try:
            persist(partial(self._transact, add, sync), when_lost=True)
        except BaseException:
            self._tally = None
            raise
        self.added()

    def adding(self, entries: list[Entry]) -> Callable[[Connection], None]:
        """What adds `entries` inside a transaction of the caller's. Call `added` once that has been committed."""
        text, uses = self.packer.pack([to_data(entry) for entry in entries])
        if self._tally is None:
            self._tally = Tally(self._earlier())
        self._tally.update(entries)
        self._progress = self._tally.progress
        return partial(self._add, entries, text, uses)

    def added(self) -> None:
        self.size, self.status, self._stored = self.size + 1, self._progress.status, self._progress

    def _earlier(self) -> list[Entry]:
        try:
            with self.database.reading() as db:
                return batches.skim(db, self.number)
        except CodecError:  # A damaged run can still be cancelled.
            return []

    def _transact(self, act: Callable[[Connection], object], sync: bool) -> None:
        with self.database.writing(sync=sync) as db:
            self.database.fence(db, self.number, self.lease)
            act(db)

    def _add(self, entries: list[Entry], text: str, uses: list[Blob], db: Connection) -> None:
        batches.write(db, self.number, self.size, text, uses)
        if self._progress != self._stored:
            closed = int(self.closed or isinstance(entries[-1], Closed))
            update = f"UPDATE runs SET {SET_PROGRESS}, closed = ? WHERE number = ?"
            db.execute(update, (*self._progress, closed, self.number))
        if self.also is not None:
            self.also(db, entries)

    def release(self) -> None:
        if self.lease is not None:
            lease, self.lease = self.lease, None
            self.database.disown(self.number, lease)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()
