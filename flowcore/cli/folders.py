"""A folder of documents, and the index that the command keeps of it."""

import os
from argparse import ArgumentParser
from hashlib import sha256
from pathlib import Path

from flowcore.cli import terminal
from flowcore.cli.exits import UsageError
from flowcore.cli.options import HOME
from flowcore.handlers import Index, SyncReport
from flowcore.retrieval.documents.sync import resolved

_FEW = 5


def add_index(parser: ArgumentParser) -> None:
    parser.add_argument("--index", metavar="PATH", help=f"where the folder's index is (default: under {HOME}/indexes)")


def usual_index(folder: str | Path) -> Path:
    """One place for each folder, however its path is spelled."""
    return HOME / "indexes" / sha256(os.fsencode(os.path.realpath(folder))).hexdigest()[:16]


def open_index(path: str | Path, embed: str | None = None) -> Index:
    """An index that was made hybrid stays so."""
    index = Index.open(path, embed)
    return Index.open(path, index.embedded_with) if embed is None and index.embedded_with else index


def synced(folder: str, path: str | None = None, embed: str | None = None) -> tuple[Index, SyncReport]:
    """The folder's index, brought up to date."""
    root = resolved(os.path.expanduser(folder))
    index = open_index(path or usual_index(root), embed)
    return index, index.sync(root, _show_progress)


def searchable(folder: str, path: str | None = None) -> Index:
    """The folder's index, up to date, for a command that is about to search it."""
    index, report = synced(folder, path)
    for line in (lines := skips(report))[:_FEW]:
        terminal.note(line)
    if len(lines) > _FEW:
        terminal.note(f"and {len(lines) - _FEW:,} more, which flowcore index lists")
    require_passages(index, folder)
    if changed := len(report.added) + len(report.updated):
        terminal.note(f"Indexed {terminal.count(changed, 'file')}.")
    return index


def skips(report: SyncReport) -> list[str]:
    return [terminal.one_line(f"skipped {name}: {reason}") for name, reason in report.skipped.items()]


def require_passages(index: Index, folder: str) -> None:
    if not len(index):
        raise UsageError(
            f"The folder {folder!r} holds no document that flowcore can read. Give one with Markdown, text, HTML, "
            "PDF, Word, CSV, JSON Lines or subtitle files that are neither hidden nor git-ignored."
        )


def _show_progress(done: int, total: int, name: str) -> None:
    terminal.status(name and f"indexing {done:,}/{total:,}: {name}")
