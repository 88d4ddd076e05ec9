"""Which files of a folder are documents."""

import os
from collections.abc import Container, Iterable, Iterator
from pathlib import Path
from typing import TypeAlias

import attrs
from pathspec import GitIgnoreSpec

from flowcore.retrieval.documents.decoding import as_text, tidy
from flowcore.retrieval.documents.document import MAX_FILE_BYTES

MOST_COUNTED = 10_000

_TOOLS_OWN = (".git", ".gitignore", ".flowcore")

_Rules: TypeAlias = tuple[tuple[str, GitIgnoreSpec], ...]
"""Ignore files, the outermost first, each with the folder that its patterns start from."""


@attrs.frozen
class Entry:
    """A file and its status, or else the reason to skip it. `name` is its path from the folder, fit to print."""

    name: str
    path: Path
    status: os.stat_result | str


def walk(root: Path, leave_out: Container[str], ignored: list[str]) -> Iterator[Entry]:
    """All under `root`, a resolved path, but for `leave_out`. What is hidden or git-ignored goes to `ignored`."""
    folders = [(root, _rules_above(root))]
    while folders:
        folder, rules = folders.pop()
        try:
            with os.scandir(folder) as scan:
                children = sorted(scan, key=lambda child: child.name)
        except OSError as error:
            if folder == root:
                raise
            yield Entry(_name(folder, root), folder, cannot_open(error))
            continue
        rules += _rules(folder, folder / ".gitignore")
        for child in children:
            is_folder = child.is_dir(follow_symlinks=False)
            if child.path in leave_out or child.name in _TOOLS_OWN:
                continue
            # Word keeps a hidden "~$" file beside a document that is open.
            if child.name.startswith((".", "~$")) or _ignored(rules, child.path, is_folder):
                ignored.append(child.path)
                continue
            path = Path(child.path)
            if is_folder:
                folders.append((path, rules))
            else:
                yield Entry(_name(path, root), path, _status(child, root))


def count_files(paths: Iterable[str]) -> int:
    """The files at or under `paths`, up to `MOST_COUNTED`, so that a folder of dependencies slows no sync down."""
    count = 0
    for path in paths:
        is_folder = os.path.isdir(path) and not os.path.islink(path)
        for found in (len(files) for _, _, files in os.walk(path)) if is_folder else [1]:
            if (count := count + found) >= MOST_COUNTED:
                return MOST_COUNTED
    return count


def cannot_open(error: OSError) -> str:
    return f"it cannot be opened ({error.strerror or error})"


def _status(child: os.DirEntry[str], root: Path) -> os.stat_result | str:
    try:
        status = child.stat()
        if child.is_dir():
            return "it is a link to a folder, and those are not followed"
        if child.is_symlink() and not Path(child.path).resolve().is_relative_to(root):
            return "it is a link to a file outside the folder"
        return status if child.is_file() else "it is not an ordinary file"
    except OSError as error:
        return "it is a link that loops or leads nowhere" if child.is_symlink() else cannot_open(error)


def _name(path: Path, root: Path) -> str:
    name = os.fsencode(path.relative_to(root).as_posix()).decode("utf-8", "backslashreplace")
    return name if name.isprintable() else "".join(c if c == tidy(c) != "\n" else ascii(c)[1:-1] for c in name)


def _rules_above(root: Path) -> _Rules:
    """What the repository around `root` ignores. Rules that ignore `root` itself give way: it was asked for."""
    line = [root, *root.parents]
    top = next((at for at, folder in enumerate(line) if os.path.exists(folder / ".git")), None)
    if top is None:
        return ()
    rules = _rules(line[top], line[top] / ".git/info/exclude")
    for folder in reversed(line[1 : top + 1]):
        rules += _rules(folder, folder / ".gitignore")
    return tuple(rule for rule in rules if not (top and _ignored((rule,), str(root), True)))


def _rules(folder: Path, file: Path) -> _Rules:
    try:
        if not file.is_file() or file.stat().st_size > MAX_FILE_BYTES:
            return ()
        lines = tidy(as_text(file.read_bytes())).split("\n")
    except OSError:
        return ()
    return ((os.path.join(folder, ""), GitIgnoreSpec.from_lines(filter(_is_pattern, lines))),)


def _is_pattern(line: str) -> bool:
    """Git passes over a line that it cannot parse."""
    try:
        GitIgnoreSpec.from_lines([line])
    except Exception:
        return False
    return True


def _ignored(rules: _Rules, path: str, is_folder: bool) -> bool:
    for start, spec in reversed(rules):
        if (verdict := spec.check_file(path.removeprefix(start) + "/" * is_folder).include) is not None:
            return verdict
    return False
