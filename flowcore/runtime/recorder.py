"""Keeping a journal up with a run's log."""

import os
import threading
from collections import OrderedDict
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

from flowcore.core.machine import Draft, Ended, Entry, Log, entry_of
from flowcore.journal import Journal
from flowcore.journal.runs.threads import Head
from flowcore.journal.sharing import Packer
from flowcore.journal.writer import Writer

_THREADS_REMEMBERED = 256
_ENTRIES_HELD = 10_000


class Turn(NamedTuple):
    """The end of a thread's run, remembered so that the next turn need not read the conversation back."""

    state: Any
    ended: Ended
    packer: Packer


turns: OrderedDict[Head, Turn] = OrderedDict()


class Recorder:
    """`written` counts the log's entries that the journal has. Closing `held` lets go of the run and of the journal."""

    def __init__(self, writer: Writer, log: Sequence[Entry | Draft], written: int, held: ExitStack) -> None:
        self._writer, self._log, self.written, self._held = writer, log, written, held
        self.is_open = True  # After a write has failed nothing more is written, since that would leave a gap.
        self.copy: list[Entry] | None = None  # If this is set, all that has been written is added to it.

    @property
    def is_behind(self) -> bool:
        return self.is_open and self.written < len(self._log)

    def write(self, sync: bool = False) -> None:
        """Any thread may call this, while the machine stands still."""
        if self.is_behind:
            self.is_open, size = False, len(self._log)
            self._writer.write(entries := [entry_of(item) for item in self._log[self.written : size]], sync=sync)
            self.is_open, self.written = True, size
            if self.copy is not None:
                self.copy += entries

    def remember(self, run_id: str, started: float, state: Any, ended: Ended) -> None:
        writer = self._writer
        turns[Head(run_id, started, writer.number, writer.size)] = Turn(state, ended, writer.packer)
        if len(turns) > _THREADS_REMEMBERED:
            turns.popitem(last=False)

    def close(self) -> None:
        self.is_open = False
        self._held.close()


class ThinningRecorder(Recorder):
    """It drops a long run's entries from memory once they are stored. `Run.recording` then reads the journal."""

    _log: Log
    _left = 0  # So many entries stayed the last time.

    def write(self, sync: bool = False) -> None:
        super().write(sync)
        if self.is_open and self.written > 2 * self._left + _ENTRIES_HELD:
            self._log.thin()
            self._left = self.written = len(self._log)


def slow_journal(journal: object) -> str | None:
    """The name of a journal, given as a caller may give it, if using it can mean waiting."""
    if isinstance(journal, Journal):
        return None if journal.database.in_memory else journal.database.name
    return None if journal is None else str(journal)


_borrowed: dict[str, tuple[Journal, int]] = {}
_borrowing = threading.Lock()


def borrow(location: Any, held: ExitStack) -> Journal:
    """The journal at a path or URL, until `held` is closed. Runs that overlap share it."""
    if isinstance(location, Journal):
        return location
    key = repr((os.getpid(), os.getcwd(), location))
    # Opening one may take long, so no other run waits for that.
    known, _ = _borrowed.get(key) or (Journal(location), 0)
    with _borrowing:
        journal, users = _borrowed.get(key, (known, 0))
        _borrowed[key] = (journal, users + 1)
    held.callback(_give_back, key)
    if known is not journal:
        known.close()
    return journal


def _give_back(key: str) -> None:
    """The last user closes a file, which leaves it whole. A server's pool stays open for the next run."""
    with _borrowing:
        journal, users = _borrowed.pop(key)
        if users > 1 or journal.database.remote:
            _borrowed[key] = (journal, users - 1)
            return
    journal.close()
