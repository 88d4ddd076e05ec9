"""Make a catalog mirror a folder."""

import os
import time
from collections.abc import Callable, Container, Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

import attrs

from flowcore.core.errors import MissingExtra
from flowcore.effects.search import Hit
from flowcore.handlers.documents import reading
from flowcore.handlers.documents.document import Unreadable
from flowcore.handlers.index.catalog import Catalog
from flowcore.handlers.search import StoreError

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


def resolved(folder: str | os.PathLike[str]) -> Path:
    if not os.path.isdir(folder):
        problem = "is a file. Give the folder that holds it" if os.path.exists(folder) else "does not exist"
        raise StoreError(f"The folder {os.fspath(folder)!r} {problem}.")
    return Path(folder).resolve()


def mirror(catalog: Catalog, root: Path, leave_out: Container[str], progress: Progress) -> SyncReport:
    """A file's passages and its stamp are committed together, so a sync that is cut short is simply continued."""
    from flowcore.handlers.documents.folder import walk

    try:
        entries = {entry.name: entry for entry in walk(root, leave_out)}
    except OSError as error:
        raise StoreError(f"The folder {str(root)!r} cannot be read: {error.strerror}.") from None
    known = dict(catalog.query("SELECT name, stamp FROM files"))
    before = _indexed(catalog)
    with catalog.transaction():
        for name in known.keys() - entries.keys():
            catalog.query("DELETE FROM passages WHERE file = ?", name)
            catalog.query("DELETE FROM files WHERE name = ?", name)

    stale = [entry for name, entry in sorted(entries.items()) if known.get(name) != _stamp(entry.status)]
    changed, done = set(), 0
    while done < len(stale):
        with catalog.transaction():
            until = time.monotonic() + _COMMIT_SECONDS
            while True:
                entry = stale[done]
                progress(done, len(stale), entry.name)
                if _store(catalog, entry.name, *_read(entry.path, entry.name, entry.status)):
                    changed.add(entry.name)
                done += 1
                if done == len(stale) or time.monotonic() >= until:
                    break
    progress(done, len(stale), "")

    after = _indexed(catalog)
    groups = (after - before, after & before & changed, before - after, after & before - changed)
    added, updated, removed, unchanged = (tuple(sorted(names)) for names in groups)
    skipped = dict(catalog.query("SELECT name, skipped FROM files WHERE skipped != '' ORDER BY name"))
    return SyncReport(added, updated, removed, unchanged, skipped)


def _indexed(catalog: Catalog) -> set[str]:
    sql = "SELECT name FROM files WHERE EXISTS (SELECT 1 FROM passages WHERE file = name)"
    return {name for (name,) in catalog.query(sql)}


def _stamp(status: os.stat_result | str) -> str:
    """Differs whenever the passages may. The change time gives away an edit that kept the size and the date."""
    if isinstance(status, str):
        return status
    return f"{reading.VERSION} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def _read(path: Path, name: str, status: os.stat_result | str) -> tuple[Sequence[Hit], str, str]:
    """The passages, what was skipped, and the stamp: none, if the next sync should try again."""
    from flowcore.handlers.documents.folder import cannot_open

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


def _store(catalog: Catalog, name: str, hits: Sequence[Hit], skipped: str, stamp: str) -> bool:
    old = {id for (id,) in catalog.query("SELECT id FROM passages WHERE file = ?", name)}
    changes = catalog.remove(old - {hit.id for hit in hits}) + sum(catalog.put(hit, name) for hit in hits)
    catalog.query("INSERT OR REPLACE INTO files VALUES (?, ?, ?)", name, stamp, skipped)
    return changes > 0
