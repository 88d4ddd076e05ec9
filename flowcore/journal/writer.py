"""Adding entries to a stored run."""

import json
from functools import partial
from typing import Self

import attrs

from flowcore.core.machine import Closed, Doubts, Ended, Entry
from flowcore.journal import batches
from flowcore.journal.database import Database, persist
from flowcore.journal.forms import to_data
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
    doubts: Doubts = attrs.field(factory=Doubts)

    def write(self, entries: list[Entry], *, sync: bool = False) -> None:
        """Add `entries`, all or none. If one is too large, those before it are kept: they may tell of a charge."""
        last, before = entries[-1], self.doubts.addresses
        status = last.status if isinstance(last, Ended) else "cancelled" if isinstance(last, Closed) else "running"
        try:
            text, uses = self.packer.pack([to_data(entry) for entry in entries])
        except TooLarge as error:
            if error.index:
                self.write(entries[: error.index])
            raise
        self.doubts.update(entries)
        changed = status != self.status or status != "running" or self.doubts.addresses != before
        persist(partial(self._add, text, uses, status if changed else None, last, sync), when_lost=True)
        self.size, self.status = self.size + 1, status

    def _add(self, text: str, uses: list[Blob], status: str | None, last: Entry, sync: bool) -> None:
        with self.database.writing(sync=sync) as db:
            self.database.fence(db, self.number, self.lease)
            batches.write(db, self.number, self.size, text, uses)
            if status is not None:
                db.execute(
                    "UPDATE runs SET status = ?, ended = ?, closed = ?, in_doubt = ? WHERE number = ?",
                    (
                        status,
                        last.time if isinstance(last, Ended | Closed) else None,
                        int(self.closed or isinstance(last, Closed)),
                        json.dumps(self.doubts.addresses) if self.doubts.addresses else None,
                        self.number,
                    ),
                )

    def release(self) -> None:
        if self.lease is not None:
            lease, self.lease = self.lease, None
            self.database.disown(self.number, lease)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()
