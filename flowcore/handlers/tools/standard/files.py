"""`std.file_read`, `std.file_write` and `std.file_list`, which stay under the root."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path
from uuid import uuid4

from flowcore.core import EffectError
from flowcore.effects.std import FileContent, FileEntry, FileListing, FileWritten
from flowcore.handlers.tools.settings import Settings
from flowcore.retrieval.documents.decoding import as_text

_MOST_ENTRIES = 500


def file_read(settings: Settings, path: str, max_bytes: int) -> FileContent:
    with _explained("read", path), settings.locate_file(path).open("rb") as file:
        data = file.read(max_bytes + 1)
    cut = len(data) > max_bytes
    text = as_text(data[:max_bytes], cut=cut)
    if "\0" in text:
        raise EffectError(f"{path!r:.200} is not a text file. If it is meant to be, save it as UTF-8.", kind="not_text")
    return {"path": path, "content": text.replace("\r\n", "\n").replace("\r", "\n"), "truncated": cut}


def file_write(settings: Settings, path: str, content: str, append: bool) -> FileWritten:
    with _explained("write", path):
        data, real = content.encode(), settings.locate(path)
        if real.exists():
            settings.locate_file(path)
        real.parent.mkdir(parents=True, exist_ok=True)
        with real.open("ab") as file:  # a file that may not be written is not replaced either
            if append:
                file.write(data)
        if not append:
            _replace(real, data)
    return {"path": path, "bytes_written": len(data)}


def _replace(real: Path, data: bytes) -> None:
    """A write that fails leaves the old content whole."""
    draft = real.with_name(f".flowcore-{uuid4().hex}")
    try:
        with draft.open("xb") as file:
            shutil.copymode(real, draft)
            file.write(data)
        draft.replace(real)
    finally:
        draft.unlink(missing_ok=True)


def file_list(settings: Settings, path: str, pattern: str) -> FileListing:
    parts = [part for part in pattern.casefold().split("/") if part != "."]
    if ".." in parts or pattern.startswith("/"):
        raise EffectError(f"The pattern {pattern!r:.200} leaves the folder. Give the folder as path.", kind="denied")
    with _explained("list", path):
        folder = settings.locate(path)
        entries = list(islice(_matches(settings, folder, [part for part in parts if part]), _MOST_ENTRIES + 1))
    return {"path": path, "entries": entries[:_MOST_ENTRIES], "truncated": len(entries) > _MOST_ENTRIES}


def _matches(settings: Settings, folder: Path, parts: list[str]) -> Iterator[FileEntry]:
    """What matches under `folder`, in order of name. `Path.glob` would follow links out of the root."""
    stack = [(child, {0}) for child in sorted(folder.iterdir(), reverse=True)]
    while stack:
        path, places = stack.pop()
        places = _advance(parts, places, path.name.casefold())
        with suppress(OSError, EffectError):  # unreadable, or a link that is broken or leads outside
            if len(parts) in places:
                real = settings.locate(str(path))
                size = 0 if real.is_dir() else real.stat().st_size
                yield {"name": path.relative_to(folder).as_posix(), "is_dir": real.is_dir(), "size": size}
            if places - {len(parts)} and path.is_dir() and not path.is_symlink():
                stack += [(child, places) for child in sorted(path.iterdir(), reverse=True)]


def _advance(parts: list[str], places: set[int], name: str) -> set[int]:
    """The places in the pattern that are reached from `places` by one more `name` of a path."""
    places, reached = set(places), set()
    for at, part in enumerate(parts):
        if at in places and part == "**":
            places.add(at + 1)
            reached |= {at, at + 1}
        elif at in places and fnmatchcase(name, part):
            reached.add(at + 1)
    return reached


@contextmanager
def _explained(verb: str, path: str) -> Iterator[None]:
    """Errors name the path as it was given, and so tell a model nothing of where the root is."""
    try:
        yield
    except UnicodeEncodeError:
        raise EffectError(f"Cannot {verb} {path!r:.200}: the text is not Unicode.", kind="invalid_arguments") from None
    except OSError as error:
        kind = "not_found" if isinstance(error, FileNotFoundError) else "io"
        raise EffectError(f"Cannot {verb} {path!r:.200}: {error.strerror}.", kind=kind) from None
