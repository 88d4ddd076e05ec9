"""Keeping a journal up with a run's log."""

import os
import threading
from collections import OrderedDict
from typing import Any, NamedTuple

from flowcore.core.entries import Ended, Resumed, entry_of
from flowcore.core.machine import Machine
from flowcore.core.resuming import Resume
from flowcore.journal import Journal
from flowcore.journal.journal import Head, Writer
from flowcore.journal.sharing import Packer

_THREADS_REMEMBERED = 256


class Turn(NamedTuple):
    """The end of a thread's run, remembered so that the next turn need not read the conversation back."""

    state: Any
    ended: Ended
    packer: Packer


turns: OrderedDict[Head, Turn] = OrderedDict()


class Scribe:
    """`written` counts the log's entries that the journal has. A journal that was opened for this run is `borrowed`."""

    broken = False  # nothing more is to be written
    like: tuple[Any, dict[str, Any]] | None = None  # the first state and its data

    def __init__(self, journal: Journal, writer: Writer, machine: Machine, borrowed: bool) -> None:
        self.journal, self.writer, self.machine, self.borrowed = journal, writer, machine, borrowed
        self.written = len(machine.log)
        self._turn = threading.Lock()

    @property
    def behind(self) -> bool:
        return not self.broken and (self.written < len(self.machine.log) or not self.written)

    def write(self, sync: bool = False) -> None:
        """Any thread may call this, while the machine stands still."""
        with self._turn:
            if not self.behind:
                return
            machine, log = self.machine, self.machine.log
            try:
                if isinstance(machine.past, Resume) and not (log and isinstance(log[0], Resumed)):
                    log.insert(0, machine.past.resumed())
                size = len(log)
                self.writer.write([entry_of(item) for item in log[self.written : size]], sync=sync)
            except BaseException:
                self.broken = True
                raise
            self.written = size

    def remember(self, run_id: str, started: float, state: Any, ended: Ended) -> None:
        writer = self.writer
        turns[Head(run_id, started, writer.number, writer.size)] = Turn(state, ended, writer.packer)
        if len(turns) > _THREADS_REMEMBERED:
            turns.popitem(last=False)

    def leave(self) -> None:
        with self._turn:
            self.broken = True
            self.writer.release()
            if self.borrowed:
                self.borrowed = False
                give_back(self.journal)


def slow_journal(journal: object) -> str | None:
    """The name of a journal, given as a caller may give it, if using it can mean waiting."""
    if isinstance(journal, Journal):
        return None if journal.database.in_memory else journal.database.name
    return None if journal is None else str(journal)


_borrowed: dict[str, tuple[Journal, int]] = {}
_borrowing = threading.Lock()


def borrow(location: Any) -> Journal:
    """The journal at a path or URL. Runs that overlap share it, and none waits while another's opens or closes."""
    key, opened = repr((os.getpid(), os.getcwd(), location)), None
    while True:
        with _borrowing:
            journal, users = _borrowed.get(key, (opened, 0))
            if journal is not None:
                _borrowed[key] = (journal, users + 1)
                break
        opened = Journal(location)
    if opened is not None and opened is not journal:
        opened.close()
    return journal


def give_back(journal: Journal) -> None:
    """The last user closes a file, which leaves it whole. A server's pool stays open for the next run."""
    with _borrowing:
        key, users = next((key, users) for key, (known, users) in _borrowed.items() if known is journal)
        _borrowed[key] = (journal, users - 1)
        if users > 1 or journal.database.remote:
            return
        del _borrowed[key]
    journal.close()
