"""Locks on bytes of a file that last even if the process reads that file by other means, as a back-up does.

A POSIX lock is the whole process's, and closing any descriptor of its file drops it. Linux has locks that belong to one
descriptor, and that POSIX locks respect; so do Windows' own. Elsewhere there are only POSIX locks.
"""

import os
import struct
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress

_descriptors: set[int] = set()

if sys.platform == "linux":
    import fcntl

    def _set(fd: int, kind: int, start: int, length: int = 1, command: int = fcntl.F_OFD_SETLK) -> int:
        found = fcntl.fcntl(fd, command, struct.pack("hhqqi4x", kind, os.SEEK_SET, start, length, 0))
        return int(struct.unpack_from("h", found)[0])

    def lock(fd: int, byte: int) -> None:
        _set(fd, fcntl.F_WRLCK, byte)

    def unlock(fd: int, byte: int) -> None:
        _set(fd, fcntl.F_UNLCK, byte)

    def test(fd: int, byte: int) -> None:
        if _set(fd, fcntl.F_RDLCK, byte, command=fcntl.F_OFD_GETLK) != fcntl.F_UNLCK:
            raise BlockingIOError
elif sys.platform == "win32":  # pragma: no cover
    import msvcrt

    def lock(fd: int, byte: int) -> None:
        os.lseek(fd, byte, os.SEEK_SET)
        msvcrt.locking(fd, msvcrt.LK_NBLCK, 1)

    def unlock(fd: int, byte: int) -> None:
        os.lseek(fd, byte, os.SEEK_SET)
        msvcrt.locking(fd, msvcrt.LK_UNLCK, 1)

    def test(fd: int, byte: int) -> None:
        lock(fd, byte)
        unlock(fd, byte)
else:  # pragma: no cover

    def _posix(command: int) -> Callable[[int, int], None]:
        def act(fd: int, byte: int) -> None:
            os.lseek(fd, byte, os.SEEK_SET)
            os.lockf(fd, command, 1)

        return act

    lock, unlock, test = _posix(os.F_TLOCK), _posix(os.F_ULOCK), _posix(os.F_TEST)


def open_file(path: str, mode: int) -> int:
    _descriptors.add(fd := os.open(path, mode, 0o666))
    return fd


def close_file(fd: int) -> None:
    _descriptors.remove(fd)
    os.close(fd)


# SQLite locks these bytes, of a database and of its shared memory, for as long as a connection is open.
_IN_USE = (("", 0x40000002, 510), ("-shm", 128, 1))

_spare: dict[tuple[int, int], list[int]] = {}  # These descriptors hold no lock, and are kept by device and inode.
_turn = threading.RLock()


def keep_log(path: str | None) -> Callable[[], AbstractContextManager[None]]:
    """Back up the POSIX locks of an open SQLite connection, and give the block in which to close it.

    Were they dropped, the next process to close the database would take itself for the last, and delete the log that
    this one is writing to.
    """
    if sys.platform != "linux" or path is None:
        return nullcontext
    held = []
    with _turn:
        for suffix, start, length in _IN_USE:
            with suppress(OSError):
                file = os.stat(path + suffix)
                spare = _spare.setdefault((file.st_dev, file.st_ino), [])
                held.append((fd := spare.pop() if spare else open_file(path + suffix, os.O_RDONLY), file))
                _set(fd, fcntl.F_RDLCK, start, length)

    @contextmanager
    def closing() -> Iterator[None]:
        for fd, _ in held:
            _set(fd, fcntl.F_UNLCK, 0, 0)
        yield
        with _turn:
            # While there is a log, another connection may be open here, whose locks closing a descriptor would drop.
            in_use = os.path.exists(f"{path}-wal")
            for fd, file in held:
                _spare.setdefault((file.st_dev, file.st_ino), []).append(fd)
                for unused in () if in_use and os.fstat(fd).st_nlink else _spare.pop((file.st_dev, file.st_ino)):
                    close_file(unused)

    return closing


def _forget_in_child() -> None:
    """A forked child shares its parent's descriptors, and would keep their locks alive after the parent's death."""
    global _turn
    _turn = threading.RLock()
    _spare.clear()
    for fd in list(_descriptors):
        close_file(fd)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_in_child)
