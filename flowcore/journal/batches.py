"""Entries in a database's tables: writing, reading and deleting them, with the content that they share."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from flowcore.core import CodecError
from flowcore.core.machine import Entry
from flowcore.journal.database import Bulk, Connection
from flowcore.journal.forms import from_data
from flowcore.journal.sharing import Blob, Unpacker, hash_of, names_in, storable

_OF_RUN = "FROM batches WHERE key >= ? AND key < ?"
_SKIPPED: dict[Any, dict[str, Any]] = {
    "started": {"flow": {}, "input": {}, "patch": None, "fork_patch": None},
    "outcome": {"request": {}, "reply": None},
    "ended": {"state": {}},
}


def _keys(number: int) -> tuple[int, int]:
    return number << 32, (number + 1) << 32


def count(db: Connection, number: int) -> int:
    """How many batches a run has."""
    last = db.execute(f"SELECT key {_OF_RUN} ORDER BY key DESC LIMIT 1", _keys(number)).fetchall()
    return int(last[0][0]) - (number << 32) + 1 if last else 0


def write(db: Connection, number: int, index: int, text: str, uses: Sequence[Blob]) -> None:
    text = _with_checksum(index, text)
    if isinstance(db, Bulk):
        db.append(number << 32 | index, text, uses)
        return
    db.execute("INSERT INTO batches (key, text) VALUES (?, ?)", (number << 32 | index, text))
    todo = list(uses)
    while todo:
        blob = todo.pop()
        counted = db.execute(
            "INSERT INTO blobs (name, uses, text) VALUES (?, 1, ?) "
            "ON CONFLICT (name) DO UPDATE SET uses = blobs.uses + 1 RETURNING uses",
            (blob.name, blob.text),
        )
        if counted.fetchall()[0][0] == 1:
            todo += blob.uses


def add_checksums(db: Connection) -> None:
    """Give every batch of format 1 its checksum. One that is plainly damaged gets none, and so stays damaged."""
    key = 0
    while page := db.execute("SELECT key, text FROM batches WHERE key > ? ORDER BY key LIMIT 500", (key,)).fetchall():
        for key, text in page:
            if str(text).startswith("[{") and _is_utf8(text):
                db.execute("UPDATE batches SET text = ? WHERE key = ?", (_with_checksum(key & 0xFFFFFFFF, text), key))


def read(db: Connection, number: int, start: int, version: int) -> list[Entry]:
    """A run's entries from its batch `start` on, in tables of this format. Raises `CodecError` if they are damaged."""
    texts = _texts(db, number, start)
    if version > 1 and any(str(text).startswith("[{") for text in texts):
        raise CodecError("entries have lost their checksum")
    unpacker = _unpacker(db, db.content(texts) if isinstance(db, Bulk) else {})
    return [from_data(unpacker.unpack(data)) for at, text in enumerate(texts, start) for data in _entries(at, text)]


def read_new(db: Connection, numbers: Sequence[int]) -> dict[int, list[Entry]]:
    """The entries of those runs that have a single batch, all read at once. A damaged one is left out."""
    keys, found = ", ".join(str(_keys(number)[0]) for number in numbers), {}
    is_last = "NOT EXISTS (SELECT 1 FROM batches AS next WHERE next.key = batches.key + 1)"
    rows = db.execute(f"SELECT key, text FROM batches WHERE key IN ({keys}) AND {is_last}").fetchall()
    with suppress(CodecError):
        unpacker = _unpacker(db, db.content(text for _, text in rows) if isinstance(db, Bulk) else {})
        for key, text in rows:
            found[key >> 32] = [from_data(unpacker.unpack(data)) for data in _entries(0, text)]
    return found


def skim(db: Connection, number: int) -> list[Entry]:
    """The entries that a run's summary depends on, without the states, requests and replies that it does not."""
    unpacker, found = _unpacker(db, {}), []
    for index, text in enumerate(_texts(db, number, 0)):
        for data in _entries(index, text):
            kind = data.get("type") if isinstance(data, dict) else None
            is_free = kind == "outcome" and "usage" not in data and "safe" not in data  # It is safe, and cost nothing.
            if kind not in ("visit", "decision") and not is_free:
                found.append(from_data(unpacker.unpack(data | _SKIPPED[kind] if kind in _SKIPPED else data)))
    return found


def _texts(db: Connection, number: int, start: int) -> list[str]:
    low, high = _keys(number)
    rows = db.execute(f"SELECT key, text {_OF_RUN} ORDER BY key", (low + start, high)).fetchall()
    if not rows or rows[-1][0] != low + start + len(rows) - 1:
        raise CodecError("entries are missing")
    return [text for _, text in rows]


def _unpacker(db: Connection, fetched: dict[str, str]) -> Unpacker:
    """It reads the shared content that has not been `fetched` when it comes to it."""
    blobs = {name: _content(name, text) for name, text in fetched.items()}

    def blob(name: str) -> Any:
        if name not in blobs:
            found = db.execute("SELECT text FROM blobs WHERE name = ?", (name,)).fetchall()
            if not found:
                raise CodecError("shared content is missing")
            blobs[name] = _content(name, found[0][0])
        return blobs[name]

    return Unpacker(blob)


def _entries(index: int, text: str) -> list[Any]:
    batch = _parse(text)
    has_checksum = isinstance(batch, list) and batch and isinstance(batch[0], str)
    if has_checksum and batch.pop(0) != _checksum(index, str(text).partition(",")[2]):
        raise CodecError("entries have changed since they were written")
    if not (batch and isinstance(batch, list)):
        raise CodecError("a batch holds no entries")
    return batch


def _with_checksum(index: int, text: str) -> str:
    return f'["{_checksum(index, text[1:])}",{text[1:]}'


def _checksum(index: int, rest: str) -> str:
    return hash_of(f"{index}{rest}")[:12]


def _content(name: str, text: str) -> Any:
    if not _is_utf8(text) or hash_of(str(text)) != name:
        raise CodecError("shared content has changed since it was written")
    return _parse(text)


def delete(db: Connection, numbers: Sequence[int]) -> None:
    """Remove these runs' entries, and the content that nothing else uses."""
    texts = [row for run in numbers for row in db.execute(f"DELETE {_OF_RUN} RETURNING text", _keys(run)).fetchall()]
    if isinstance(db, Bulk):
        db.forget([text for (text,) in texts])
        return
    while texts:
        try:
            names = list(map(str, names_in(_parse(texts.pop()[0]))))
        except CodecError:  # A damaged run can still be deleted.
            continue
        for name in names:
            db.execute("UPDATE blobs SET uses = uses - 1 WHERE name = ?", (name,))
            texts += db.execute("DELETE FROM blobs WHERE name = ? AND uses = 0 RETURNING text", (name,)).fetchall()


def _is_utf8(text: object) -> bool:
    """SQLite gives any other bytes as lone surrogates, which are never stored."""
    return isinstance(text, str) and (text.isascii() or storable(text) == text)


def _parse(text: str) -> Any:
    if not _is_utf8(text):
        raise CodecError("stored text is not UTF-8")
    try:
        return json.loads(text)
    except (ValueError, TypeError, RecursionError):
        raise CodecError("stored text is not JSON") from None
