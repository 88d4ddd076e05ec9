"""Catching a node that goes behind the machine's back: to a clock, to chance, to the outside, or to its input."""

import gc
import os
import random
import sys
from collections.abc import Collection, Iterator
from opcode import opname
from types import FrameType
from typing import Any

from flowcore.core.machine import Event, Machine, NodeFinished, StartedDraft, VisitDraft
from flowcore.testing.analysis.files import LIBRARIES

_CLOCK = ("reads the clock", "Use `yield from Now()`.")
_SLEEP = ("sleeps", "Use `yield from Sleep(seconds)`.")
_CHANCE = ("draws a random value", "Use `yield from Random()`.")
_FILES = ("uses the file system", "Do that in a @tool or a handler.")
_OUTSIDE = ("reaches outside the process", "Do that in a @tool or a handler.")
_ENVIRONMENT = ("reads the environment", "Put the value in the state, or read it in a handler.")

_BUILT_INS = {
    (owner, name): deed
    for owners, names, deed in (
        ("time", "time time_ns monotonic monotonic_ns perf_counter perf_counter_ns process_time", _CLOCK),
        ("time", "localtime gmtime ctime asctime strftime clock_gettime clock_gettime_ns", _CLOCK),
        ("datetime date", "now utcnow today", _CLOCK),
        ("time", "sleep", _SLEEP),
        ("posix nt", "urandom getrandom", _CHANCE),
        ("random", "random getrandbits", _CHANCE),
        ("io _io", "open", _FILES),
        ("posix nt", "open stat lstat access getcwd listdir scandir mkdir rmdir remove unlink rename replace", _FILES),
        ("_sqlite3", "connect", _FILES),
        ("Connection Cursor", "execute executemany", _FILES),
        ("posix nt", "system fork posix_spawn", _OUTSIDE),
        ("_posixsubprocess _winapi", "fork_exec CreateProcess", _OUTSIDE),
        ("_socket socket SSLSocket", "getaddrinfo gethostbyname connect connect_ex send sendall sendto", _OUTSIDE),
        ("builtins", "input", _OUTSIDE),
    )
    for owner in owners.split()
    for name in names.split()
}
_NAMES = frozenset(name for _, name in _BUILT_INS)
# These read the clock only if they are given no time, and so have this many arguments.
_UNTOLD = {"localtime": 0, "gmtime": 0, "ctime": 0, "asctime": 0, "strftime": 1}
_SHARED_CHANCE = random.random.__self__  # type: ignore[attr-defined]
_READ_VARIABLE = type(os.environ).__getitem__.__code__

# Packages and functions that change no result: they load code, log, tidy up, or are libraries that flowcore leans on.
_EXCUSED = frozenset(
    "importlib _frozen_importlib _frozen_importlib_external zipimport linecache inspect traceback warnings logging "  # noqa: SIM905
    "structlog loguru opentelemetry zoneinfo pdb bdb coverage _pytest hypothesis attr pydantic "
    "weakref __del__".split()
)


class Impure(BaseException):
    """Thrown in place of the call, which so never happens. No `except Exception` may swallow it."""


class Sentry:
    """While it is entered, no call that a pure function would not make gets through. `found` is the first.

    Whatever the packages and functions named in `trusted` do is let through.
    """

    found: Impure | None = None

    def __init__(self, trusted: Collection[str]) -> None:
        self._excused = _EXCUSED.union([trusted] if isinstance(trusted, str) else trusted)

    def __enter__(self) -> None:
        self._outer: Any = sys.getprofile()
        sys.setprofile(self._watch)

    def __exit__(self, *_: object) -> None:
        sys.setprofile(self._outer if callable(self._outer) else None)
        if hasattr(self._outer, "enable"):  # cProfile, which cannot be put back any other way
            self._outer.enable()

    def _watch(self, frame: FrameType, event: str, called: Any) -> None:
        if event == "c_call":
            if called.__name__ in _NAMES and (deed := _BUILT_INS.get((owner := _owner(called), called.__name__))):
                if called.__name__ in _UNTOLD and _arguments(frame) != _UNTOLD[called.__name__]:
                    return
                module = {"posix": "os.", "nt": "os.", "io": "", "_io": "", "builtins": ""}.get(owner, f"{owner}.")
                self._object(frame, deed, f"{module.lstrip('_')}{called.__name__}()")
        elif event == "call" and frame.f_code is _READ_VARIABLE:
            reader = next(caller for caller in _callers(frame) if not caller.f_code.co_filename.startswith("<frozen"))
            if not reader.f_code.co_filename.startswith(LIBRARIES):
                self._object(frame, _ENVIRONMENT, "os.environ")

    def _object(self, frame: FrameType, deed: tuple[str, str], call: str) -> None:
        callers = list(_callers(frame))
        packages = [str(caller.f_globals.get("__name__")).partition(".")[0] for caller in callers]
        if not callers or not self._excused.isdisjoint([*packages, *(caller.f_code.co_name for caller in callers)]):
            return
        # A monitor's callback runs wherever the collector happens to, and is no doing of the node's.
        if any(caller.f_code is getattr(hook, "__code__", None) for caller in callers for hook in gc.callbacks):
            return
        own = next((caller for caller in callers if not caller.f_code.co_filename.startswith(LIBRARIES)), callers[-1])
        where = f"{os.path.basename(own.f_code.co_filename)}:{own.f_lineno}"
        self.found = self.found or Impure(f"{own.f_code.co_name} {deed[0]}, by {call} at {where}. {deed[1]}")
        raise self.found


def _owner(called: Any) -> str:
    """The module or class of a built-in function. A generator of chance that the node made itself may be seeded."""
    owner = called.__self__
    if owner is _SHARED_CHANCE:
        return "random"
    return str(getattr(owner, "__name__", type(owner).__name__))


def _arguments(frame: FrameType) -> int | None:
    """How many the call that `frame` is making has, unless they are unpacked. A profiler is not told."""
    operation, count = frame.f_code.co_code[frame.f_lasti : frame.f_lasti + 2]
    return count if opname[operation] == "CALL" else None


def _callers(frame: FrameType | None) -> Iterator[FrameType]:
    """Innermost first, as far as the machine."""
    while frame is not None and frame.f_code is not Machine.advance.__code__:
        yield frame
        frame = frame.f_back


class Mutations:
    """Compares the mutable values in a run's states with how they were recorded. `found` says who changed one."""

    found: str | None = None

    def __init__(self, machine: Machine) -> None:
        self._machine, started = machine, machine.log[0]
        assert isinstance(started, StartedDraft)
        slots = [slot for slot in started.schema.slots.values() if slot.mutable]
        self._kept = [(slot, value := getattr(started.state, slot.name), slot.snapshot(value)) for slot in slots]
        self._read = 0
        machine.log.watch = self._watch

    def _watch(self, event: Event) -> None:
        if self.found or not isinstance(event, NodeFinished):
            return
        log = self._machine.log
        changes = (change for item in log[self._read :] if isinstance(item, VisitDraft) for change in item.changes)
        self._kept += [(one.slot, one.value, one.snapshot) for one in changes if one.slot.mutable]
        self._read = len(log)
        for slot, value, kept in self._kept:
            if _differs(slot, value, kept):
                self.found = (
                    f"node {event.node!r} changed the state's {slot.key!r} in place, which a resume would lose. "
                    "Change a copy, and return that in a Patch."
                )
                return


def _differs(slot: Any, value: Any, kept: Any) -> bool:
    try:
        return bool(slot.snapshot(value) != kept)
    except Exception:  # it has been given a part of the wrong type
        return True
