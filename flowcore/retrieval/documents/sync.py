"""Make a store mirror a folder."""

import os
import time
from collections.abc import Callable, Container, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Protocol, TypeAlias

import attrs

from flowcore.core import MissingExtra
from flowcore.effects.search import Hit
from flowcore.retrieval.documents import reading
from flowcore.retrieval.documents.document import Unreadable
from flowcore.retrieval.store import StoreError

Progress: TypeAlias = Callable[[int, int, str], object]
"""`progress(done, total, name)`: `name` is the file about to be read, "embedding", or "" at the end."""

_COMMIT_SECONDS = 1.0
_CLOCK_TICK = 0.02


@attrs.frozen
class SyncReport:
    """What a sync did, by each file's path from the folder. `skipped` gives the reason, also for a part of a file."""

    added: tuple[str, ...] = ()
    updated: tuple[str, ...] = ()
    removed: tuple[str, ...] = ()
    unchanged: tuple[str, ...] = ()
    skipped: Mapping[str, str] = attrs.field(factory=dict, hash=False)


@attrs.frozen
class Known:
    """What a store remembers of a file."""

    stamp: str
    skipped: str
    passages: int


class Ledger(Protocol):
    """What a store needs, to mirror a folder."""

    def transaction(self) -> AbstractContextManager[object]: ...

    def files(self) -> Mapping[str, Known]: ...

    def keep(self, name: str, hits: Sequence[Hit], known: Known) -> bool:
        """Make `hits` the passages of a file, and say whether they differ from those that it had."""

    def forget(self, name: str) -> None: ...


def quiet(done: int, total: int, name: str) -> None:
    """The progress of a caller who wants none."""


def resolved(folder: str | os.PathLike[str]) -> Path:
    path = os.path.expanduser(folder)
    if not os.path.isdir(path):
        problem = "is a file. Give the folder that holds it" if os.path.exists(path) else "does not exist"
        raise StoreError(f"The folder {os.fspath(folder)!r} {problem}.")
    return Path(path).resolve()


def mirror(ledger: Ledger, root: Path, leave_out: Container[str], progress: Progress) -> SyncReport:
    """A file's passages and its stamp are committed together, so a sync that is cut short is simply continued."""
    from flowcore.retrieval.documents.folder import walk

    try:
        entries = {entry.name: entry for entry in walk(root, leave_out)}
    except OSError as error:
        raise StoreError(f"The folder {str(root)!r} cannot be read: {error.strerror}.") from None
    with ledger.transaction():
        known = ledger.files()
        for name in known.keys() - entries.keys():
            ledger.forget(name)

    stale = [e for name, e in sorted(entries.items()) if name not in known or known[name].stamp != _stamp(e.status)]
    changed, done = set(), 0
    while done < len(stale):
        with ledger.transaction():
            until = time.monotonic() + _COMMIT_SECONDS
            while True:
                entry = stale[done]
                progress(done, len(stale), entry.name)
                hits, skipped, stamp = _read(entry.path, entry.name, entry.status)
                if ledger.keep(entry.name, hits, Known(stamp, skipped, len(hits))):
                    changed.add(entry.name)
                done += 1
                if done == len(stale) or time.monotonic() >= until:
                    break
    progress(done, len(stale), "")

    return _report(known, ledger.files(), changed)


def _report(old: Mapping[str, Known], new: Mapping[str, Known], changed: set[str]) -> SyncReport:
    before, after = ({name for name, file in files.items() if file.passages} for files in (old, new))
    groups = (after - before, after & before & changed, before - after, after & before - changed)
    added, updated, removed, unchanged = (tuple(sorted(names)) for names in groups)
    skipped = {name: new[name].skipped for name in sorted(new) if new[name].skipped}
    return SyncReport(added, updated, removed, unchanged, skipped)


def _stamp(status: os.stat_result | str) -> str:
    """Differs whenever the passages may. The change time gives away an edit that kept the size and the date."""
    if isinstance(status, str):
        return status
    return f"{reading.VERSION} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def _read(path: Path, name: str, status: os.stat_result | str) -> tuple[Sequence[Hit], str, str]:
    """The passages, what was skipped, and the stamp: none, if the next sync should try again."""
    from flowcore.retrieval.documents.folder import cannot_open

    if isinstance(status, str):
        return (), status, _stamp(status)
    # A second write within one tick of the file system's clock would leave the stamp as it is.
    if 0 < (wait := status.st_ctime + _CLOCK_TICK - time.time()) <= _CLOCK_TICK:
        time.sleep(wait)
    try:
        return *reading.read(path, name), _stamp(status)
    except Unreadable as error:
        return (), str(error), _stamp(status)
    except MissingExtra as error:
        return (), str(error), ""
    except OSError as error:
        return (), cannot_open(error), ""
