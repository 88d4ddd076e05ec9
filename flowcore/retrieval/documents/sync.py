"""Make a store mirror a folder."""

import os
import time
from collections.abc import Callable, Container, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, TypeAlias

import attrs

from flowcore.core import MissingExtra
from flowcore.effects.search import Hit
from flowcore.retrieval.documents import reading
from flowcore.retrieval.documents.document import Unreadable
from flowcore.retrieval.documents.reading import NoReader, Options
from flowcore.retrieval.store import StoreError

if TYPE_CHECKING:
    from flowcore.retrieval.documents.folder import Entry

Progress: TypeAlias = Callable[[int, int, str], object]
"""`progress(done, total, name)`: `name` is the file about to be read, "embedding", or "" at the end."""

_COMMIT_SECONDS = 1.0
_CLOCK_TICK = 0.02
_KEPT = "its passages from an earlier sync are kept"


@attrs.frozen
class SyncReport:
    """What a sync did, by each file's path from the folder. `skipped` gives the reason, also for a part of a file.

    `ignored` counts the hidden and git-ignored files, up to 10,000.
    """

    added: tuple[str, ...] = ()
    updated: tuple[str, ...] = ()
    removed: tuple[str, ...] = ()
    unchanged: tuple[str, ...] = ()
    skipped: Mapping[str, str] = attrs.field(factory=dict, hash=False)
    ignored: int = 0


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

    def annotate(self, name: str, known: Known) -> None:
        """Change what is remembered of a file, and leave its passages."""

    def forget(self, name: str) -> None: ...


def quiet(done: int, total: int, name: str) -> None:
    """The progress of a caller who wants none."""


def resolved(folder: str | os.PathLike[str]) -> Path:
    path = os.path.expanduser(folder)
    if not os.path.isdir(path):
        problem = "is a file. Give the folder that holds it" if os.path.exists(path) else "does not exist"
        raise StoreError(f"The folder {os.fspath(folder)!r} {problem}.")
    return Path(path).resolve()


def mirror(ledger: Ledger, root: Path, leave_out: Container[str], progress: Progress, options: Options) -> SyncReport:
    """A file's passages and its stamp are committed together, so a sync that is cut short is simply continued."""
    from flowcore.retrieval.documents.folder import count_files, walk

    ignored: list[str] = []
    try:
        entries = {entry.name: entry for entry in walk(root, leave_out, ignored)}
    except OSError as error:
        raise StoreError(f"The folder {str(root)!r} cannot be read: {error.strerror}.") from None
    with ledger.transaction():
        known = ledger.files()
        for name in known.keys() - entries.keys():
            ledger.forget(name)

    stamps = {name: _stamp(entry, options) for name, entry in sorted(entries.items())}
    stale = [entries[name] for name, stamp in stamps.items() if name not in known or known[name].stamp != stamp]
    changed, done = set(), 0
    while done < len(stale):
        with ledger.transaction():
            until = time.monotonic() + _COMMIT_SECONDS
            while True:
                entry = stale[done]
                progress(done, len(stale), entry.name)
                if _update(ledger, entry, known.get(entry.name), options):
                    changed.add(entry.name)
                done += 1
                if done == len(stale) or time.monotonic() >= until:
                    break
    progress(done, len(stale), "")

    return attrs.evolve(_report(known, ledger.files(), changed), ignored=count_files(ignored))


def _report(old: Mapping[str, Known], new: Mapping[str, Known], changed: set[str]) -> SyncReport:
    before, after = ({name for name, file in files.items() if file.passages} for files in (old, new))
    groups = (after - before, after & before & changed, before - after, after & before - changed)
    added, updated, removed, unchanged = (tuple(sorted(names)) for names in groups)
    skipped = {name: new[name].skipped for name in sorted(new) if new[name].skipped}
    return SyncReport(added, updated, removed, unchanged, skipped)


def _stamp(entry: "Entry", options: Options) -> str:
    """Differs whenever the passages may. The change time gives away an edit that kept the size and the date."""
    if isinstance(status := entry.status, str):
        return status
    return f"{options.stamp(entry.name)} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def _update(ledger: Ledger, entry: "Entry", old: Known | None, options: Options) -> bool:
    """Read a file again, and say whether its passages changed. With no stamp, it is tried by the next sync too."""
    from flowcore.retrieval.documents.folder import cannot_open

    hits: Sequence[Hit] = ()
    stamp = _stamp(entry, options)
    try:
        hits, skipped = _read(entry, options)
    except Unreadable as error:
        skipped = str(error)
    except OSError as error:
        skipped, stamp = cannot_open(error), ""
    except (MissingExtra, NoReader) as error:
        skipped, stamp = str(error), stamp if isinstance(error, NoReader) and not options.readers else ""
        # A file that is no longer included loses its passages, since it may hold a secret.
        if old and old.passages and not old.stamp.startswith(reading.INCLUDED):
            kept = f"{skipped.removesuffix('.')}; {_KEPT}"
            ledger.annotate(entry.name, Known("", kept, old.passages))
            return False
    # The first release guessed more encodings, so what it made of an unchanged file is better than wrong letters.
    if reading.WRONG_ENCODING in skipped and old and old.passages and _was_read_right(old, stamp):
        ledger.annotate(entry.name, Known(stamp, f"{reading.WRONG_ENCODING}; {_KEPT}", old.passages))
        return False
    return ledger.keep(entry.name, hits, Known(stamp, skipped, len(hits)))


def _was_read_right(old: Known, stamp: str) -> bool:
    """Whether the file's size and modification time are as they were when it was read with nothing to report."""
    return old.stamp.split()[-3:-1] == stamp.split()[-3:-1] and (not old.skipped or old.skipped.endswith(_KEPT))


def _read(entry: "Entry", options: Options) -> tuple[Sequence[Hit], str]:
    if isinstance(entry.status, str):
        raise Unreadable(entry.status)
    # A second write within one tick of the file system's clock would leave the stamp as it is.
    if 0 < (wait := entry.status.st_ctime + _CLOCK_TICK - time.time()) <= _CLOCK_TICK:
        time.sleep(wait)
    return reading.read(entry.path, entry.name, options)
