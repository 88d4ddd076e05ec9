"""A script: `supervisor.py BYTES PROGRAM...` runs a program under a memory limit, and leaves none of it running.

The program is stopped when anything arrives on standard input, or that closes, as it does when flowcore dies.
"""

import ctypes
import os
import resource
import signal
import sys
import threading
from contextlib import suppress

_PR_SET_CHILD_SUBREAPER = 36


def supervise(memory: int, command: list[str]) -> int:
    """The program's exit code, or 128 plus the signal that ended it."""
    if sys.platform == "linux":  # orphans then become children of this process, even if they leave the group
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    child = os.fork()
    if not child:
        _become(command, memory)
    threading.Thread(target=_stop_when_told, args=(child,), daemon=True).start()
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    with suppress(OSError):
        os.killpg(child, signal.SIGKILL)
    _kill_orphans()
    return code if code >= 0 else 128 - code


def _become(command: list[str], memory: int) -> None:
    os.setsid()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    # RLIMIT_AS would count address space that runtimes such as Node reserve and never use.
    with suppress(ValueError):  # a lower limit is in force already
        resource.setrlimit(resource.RLIMIT_DATA, (memory, memory))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.execv(command[0], command)


def _stop_when_told(child: int) -> None:
    os.read(0, 1)
    with suppress(OSError):
        os.kill(child, signal.SIGKILL)


def _kill_orphans() -> None:
    with suppress(ChildProcessError):  # none is left
        while True:
            if not os.waitpid(-1, os.WNOHANG)[0]:
                for orphan in _children():
                    with suppress(PermissionError):
                        os.kill(orphan, signal.SIGKILL)
                os.wait()


def _children() -> list[int]:
    found = []
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError, IndexError), open(f"/proc/{pid}/stat", "rb") as stat:
            if int(stat.read().rpartition(b")")[2].split()[1]) == os.getpid():
                found.append(int(pid))
    return found


if __name__ == "__main__":
    sys.exit(supervise(int(sys.argv[1]), sys.argv[2:]))
