"""Who owns the runs of one SQLite file: whoever locks a run's byte of the file beside it.

The system drops a process's locks when it dies, so a dead owner's run is free at once, and a live one's never is.
"""

import os
import sys
import threading
from collections.abc import Callable

if sys.platform == "win32":  # pragma: no cover
    import msvcrt

    def _lock(fd: int) -> None:
        msvcrt.locking(fd, msvcrt.LK_NBLCK, 1)

    def _unlock(fd: int) -> None:
        msvcrt.locking(fd, msvcrt.LK_UNLCK, 1)

    def _test(fd: int) -> None:
        _lock(fd)
        _unlock(fd)
else:

    def _lock(fd: int) -> None:
        os.lockf(fd, os.F_TLOCK, 1)

    def _unlock(fd: int) -> None:
        os.lockf(fd, os.F_ULOCK, 1)

    def _test(fd: int) -> None:
        os.lockf(fd, os.F_TEST, 1)


class Owners:
    """These locks are the whole process's, and closing any descriptor of the file drops them all. So a process has one
    `Owners` for a file, which knows the runs owned here and keeps its descriptor while there are any.
    """

    def __init__(self, path: str | None) -> None:
        self._path, self._fd = path, -1
        self._here: set[int] = set()
        self._turn = threading.Lock()

    def take(self, number: int) -> bool:
        with self._turn:
            try:
                if number in self._here or not self._try(_lock, number, os.O_RDWR | os.O_CREAT):
                    return False
                self._here.add(number)
                return True
            finally:
                self._tidy()

    def has(self, number: int) -> bool:
        with self._turn:
            try:
                return number in self._here or not self._try(_test, number, os.O_RDONLY)
            except FileNotFoundError:
                return False
            finally:
                self._tidy()

    def give_up(self, number: int) -> None:
        with self._turn:
            if number in self._here:
                self._here.remove(number)
                self._try(_unlock, number, os.O_RDWR)
                self._tidy()

    def _try(self, action: Callable[[int], None], number: int, mode: int) -> bool:
        if self._path is not None:
            if self._fd < 0:
                self._fd = os.open(self._path, mode, 0o666)
            os.lseek(self._fd, number, os.SEEK_SET)
            try:
                action(self._fd)
            except (BlockingIOError, PermissionError):
                return False
        return True

    def _tidy(self) -> None:
        if self._fd >= 0 and not self._here:
            os.close(self._fd)
            self._fd = -1


_files: dict[tuple[int, str], Owners] = {}


def owners_of(path: str) -> Owners:
    """A forked child inherits none of its parent's locks, so it gets an `Owners` of its own."""
    return _files.setdefault((os.getpid(), path), Owners(f"{path}-owners"))
