"""A folder of documents, and the index that the command keeps of it."""

import json
import os
import sys
from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

from flowcore.cli import options, terminal
from flowcore.cli.exits import UsageError
from flowcore.cli.options import HOME
from flowcore.handlers import Index, SyncReport
from flowcore.retrieval.documents.decoding import as_text, tidy
from flowcore.retrieval.documents.document import is_short
from flowcore.retrieval.documents.folder import MOST_COUNTED
from flowcore.retrieval.documents.sync import resolved

MAX_PASSAGES = 1000

_FEW = 5
_MOST_QUESTION_BYTES = 1_000_000
_READING = ("include", "passage_bytes", "encoding", "ocr")


def add_index(parser: ArgumentParser) -> None:
    parser.add_argument("--index", metavar="PATH", help=f"where the folder's index is (default: under {HOME}/indexes)")


def add_reading(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("how the files are read, which the index remembers")
    group.add_argument("--include", action="append", metavar="PATTERN", help="also read these as text; '' for none")
    group.add_argument("--passage-bytes", type=int, metavar="N", help="the size of a passage (default: 800)")
    group.add_argument("--encoding", metavar="NAME", help="of the files that are not Unicode; '' to guess it")
    group.add_argument("--ocr", action=BooleanOptionalAction, help="read scans and pictures")


def add_where(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--where", action="append", metavar="KEY=VALUE", help="use only such passages, as in folder=hr or team=legal"
    )


def where(args: Namespace) -> dict[str, list[Any]] | None:
    """A key that is given twice allows either value. What reads as a number or a bool allows that too."""
    allowed: dict[str, list[Any]] = {}
    for condition in args.where or ():
        key, equals, text = (part.strip() for part in condition.partition("="))
        if not (key and equals):
            raise UsageError(f"--where takes KEY=VALUE, as in folder=hr, not {condition!r}.")
        values = allowed.setdefault(key, [])
        values.append(Path(text).as_posix() if key in ("folder", "path") else text)
        with suppress(ValueError, RecursionError):
            if is_short(value := json.loads(text)) and not isinstance(value, list):
                values.append(value)
    return allowed or None


def question(words: list[str], noun: str) -> str:
    """The words after the folder, or for a dash, all of stdin."""
    if words == ["-"]:
        data = b"" if sys.stdin is None else sys.stdin.buffer.read(_MOST_QUESTION_BYTES + 1)
        if len(data) > _MOST_QUESTION_BYTES:
            raise UsageError(f"The {noun} is over {_MOST_QUESTION_BYTES:,} bytes. Put a long text in the folder.")
        words = [tidy(as_text(data))]
    if not (text := " ".join(words).strip()):
        raise UsageError(f"The {noun} is empty. Write it after the folder, in quotes, or give - and pipe it in.")
    return text


def checked_k(k: int, most: int = MAX_PASSAGES) -> int:
    if not 1 <= k <= most:
        raise UsageError(f"-k takes a number of passages from 1 to {most:,}, not {k}.")
    return k


def has_small_model(args: Namespace) -> bool:
    return (options.model_name(args) or "local").partition("/")[0] == "local"


def usual_index(folder: str | Path) -> Path:
    """One place for each folder, however its path is spelled."""
    return HOME / "indexes" / sha256(os.fsencode(os.path.realpath(folder))).hexdigest()[:16]


def open_index(path: str | Path, embed: str | None = None) -> Index:
    """An index that was made hybrid stays so."""
    index = Index.open(path, embed)
    return Index.open(path, index.embedded_with) if embed is None and index.embedded_with else index


def synced(folder: str, path: str | None, embed: str | None, args: Namespace | None) -> tuple[Index, SyncReport]:
    """The folder's index, brought up to date. It reads as it did last time, but for the options in `args`."""
    root = resolved(os.path.expanduser(folder))
    index = open_index(path or usual_index(root), embed)
    reading = index.synced_with | {name: given for name in _READING if (given := getattr(args, name, None)) is not None}
    reading["encoding"] = reading.get("encoding") or None
    return index, index.sync(root, _show_progress, **reading)


def searchable(folder: str, path: str | None, args: Namespace | None = None) -> Index:
    """The folder's index, up to date, for a command that is about to search it."""
    index, report = synced(folder, path, None, args)
    for line in (lines := skips(report))[:_FEW]:
        terminal.note(line)
    if len(lines) > _FEW:
        terminal.note(f"and {len(lines) - _FEW:,} more, which flowcore index lists")
    if gone := report.removed:
        names = ", ".join(gone[:_FEW]) + (f" and {len(gone) - _FEW:,} more" if len(gone) > _FEW else "")
        terminal.note(terminal.one_line(f"Removed {terminal.count(len(gone), 'file')} from the index: {names}."))
    require_passages(index, folder, report)
    if changed := len(report.added) + len(report.updated):
        terminal.note(f"Indexed {terminal.count(changed, 'file')}.{ignored(report)}")
    return index


def source_line(where: str, numbers: list[int]) -> str:
    """With no `numbers`, the model did not name the source itself."""
    place = terminal.one_line(where)
    return f"  {numbers} {place}" if numbers else f"  {place} (matched by wording)"


def skips(report: SyncReport) -> list[str]:
    return [terminal.one_line(f"skipped {name}: {reason}") for name, reason in report.skipped.items()]


def ignored(report: SyncReport) -> str:
    count = "At least " * (report.ignored == MOST_COUNTED) + terminal.count(report.ignored, "file")
    return f" {count} ignored, as hidden or git-ignored." if report.ignored else ""


def require_passages(index: Index, folder: str, report: SyncReport) -> None:
    if not len(index):
        raise UsageError(
            f"The folder {folder!r} holds no document that flowcore can read. Give one with Markdown, text, HTML, "
            f"PDF or office files, or name others with --include.{ignored(report)}"
        )


def _show_progress(done: int, total: int, name: str) -> None:
    terminal.status(name and f"indexing {done:,}/{total:,}: {name}")
