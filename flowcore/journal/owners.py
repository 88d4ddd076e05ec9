"""Who owns the runs of one SQLite file: whoever locks a run's byte of the file beside it.

The system drops a process's locks when it dies, so a dead owner's run is free at once, and a live one's never is.
"""

import os
import threading
from collections.abc import Callable

from flowcore.journal import locks


class Owners:
    """A process has one for a file, which knows the runs owned here and keeps its descriptor while there are any."""

    def __init__(self, path: str | None) -> None:
        self._path, self._fd = path, -1
        self._here: set[int] = set()
        self._turn = threading.Lock()

    def take(self, number: int) -> bool:
        with self._turn:
            try:
                if number in self._here or not self._try(locks.lock, number, os.O_RDWR | os.O_CREAT):
                    return False
                self._here.add(number)
                return True
            finally:
                self._tidy()

    def has(self, number: int) -> bool:
        with self._turn:
            try:
                return number in self._here or not self._try(locks.test, number, os.O_RDONLY)
            except FileNotFoundError:
                return False
            finally:
                self._tidy()

    def give_up(self, number: int) -> None:
        with self._turn:
            if number in self._here:
                self._here.remove(number)
                self._try(locks.unlock, number, os.O_RDWR)
                self._tidy()

    def _try(self, action: Callable[[int, int], None], number: int, mode: int) -> bool:
        if self._path is not None:
            if self._fd < 0:
                self._fd = locks.open_file(self._path, mode)
            try:
                action(self._fd, number)
            except (BlockingIOError, PermissionError):
                return False
        return True

    def _tidy(self) -> None:
        if self._fd >= 0 and not self._here:
            locks.close_file(self._fd)
            self._fd = -1


_files: dict[tuple[int, str], Owners] = {}


def owners_of(path: str) -> Owners:
    """A forked child inherits none of its parent's locks, so it gets an `Owners` of its own."""
    return _files.setdefault((os.getpid(), path), Owners(f"{path}-owners"))
