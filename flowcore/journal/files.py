"""A recording as JSON Lines: a header, then a line for each entry, and one for each piece of content that recurs."""

import json
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from flowcore.core import CodecError, JournalError
from flowcore.core.machine import Entry
from flowcore.journal.forms import FORMAT, check_order, from_data, to_data
from flowcore.journal.sharing import Blob, Packer, Unpacker, names_in, storable

_KIND = "flowcore recording"


def save(entries: Sequence[Entry], path: Path) -> None:
    """Write the file whole or not at all."""
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("w", encoding="utf-8", newline="\n") as file:
                for line in _lines(entries):
                    file.write(storable(json.dumps(line, ensure_ascii=False)) + "\n")
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise JournalError(f"The recording cannot be saved to {path}: {error.strerror}. Choose another path.") from None


def _lines(entries: Sequence[Entry]) -> Iterator[Any]:
    packer, packed = Packer(), []
    blobs: dict[str, str] = {}
    times: Counter[str] = Counter()
    for entry in entries:
        text, uses = packer.pack([to_data(entry)])
        packed.append(text)
        todo: list[Blob] = list(uses)
        while todo:
            blob = todo.pop()
            times[blob.name] += 1
            if blob.name not in blobs:
                blobs[blob.name] = blob.text
                todo += blob.uses
    shared = {name for name, count in times.items() if count > 1}
    unpacker, unwritten = Unpacker(lambda name: json.loads(blobs[name]), shared), set(shared)
    yield {"format": _KIND, "version": FORMAT}
    for text in packed:
        lines = [unpacker.unpack(json.loads(text)[0])]
        for line in lines:
            for name in names_in(line):
                if name in unwritten:
                    unwritten.remove(name)
                    lines.append({"shared": name, "value": unpacker.unpack(json.loads(blobs[name]))})
        yield from lines
    yield {"entries": len(entries)}


def load(path: Path) -> list[Entry]:
    try:
        raw = path.read_bytes()
    except OSError as error:
        raise JournalError(f"The recording {path} cannot be read: {error.strerror}. Check the path.") from None
    if raw.startswith(b"SQLite format"):
        raise JournalError(f"{path} is a database, not a recording. Open it with Journal(path).")
    try:
        lines = raw.decode(json.detect_encoding(raw)).split("\n")
    except UnicodeDecodeError:
        lines = [""]
    _check_header(next((line for line in lines if line.strip()), ""), path)
    where = 0
    try:
        blobs, rows = {}, []
        for where, line in enumerate(lines, 1):
            if line.strip():
                data = json.loads(line)
                if isinstance(data, dict) and data.keys() == {"shared", "value"}:
                    blobs[str(data["shared"])] = data["value"]
                else:
                    rows.append((where, data))
        if rows[-1][1] != {"entries": len(rows) - 2}:
            raise CodecError("it is cut short, or lines are missing")
        unpacker, entries = Unpacker(blobs.__getitem__), []
        for where, data in rows[1:-1]:  # noqa: B007
            entries.append(from_data(unpacker.unpack(data)))
        check_order(entries)
    except (ValueError, RecursionError, CodecError, KeyError) as error:
        known = {KeyError: "shared content is missing", RecursionError: "it is nested too deep"}
        problem = error if isinstance(error, CodecError) else known.get(type(error), "it is cut short, or is not JSON")
        raise JournalError(f"{path} is damaged at line {where}: {problem}. Restore it, or record it again.") from None
    return entries


def _check_header(line: str, path: Path) -> None:
    try:
        header = json.loads(line[:1000])
    except (ValueError, RecursionError):
        header = None
    if not isinstance(header, dict) or header.get("format") != _KIND or type(header.get("version")) is not int:
        raise JournalError(f"{path} is not a flowcore recording. Give a file that Recording.save wrote.")
    if header["version"] > FORMAT:
        raise newer(str(path), header["version"])


def newer(name: str, version: int) -> JournalError:
    return JournalError(f"{name} has format {version}, and this flowcore reads up to {FORMAT}. Upgrade flowcore.")
