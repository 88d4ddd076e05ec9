"""What an index holds, in SQLite."""

import json
import sqlite3
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path
from posixpath import splitext
from threading import RLock
from typing import Any

from flowcore.effects.search import Hit
from flowcore.retrieval.documents.sync import Known
from flowcore.retrieval.store import StoreError, checked, metadata_json, storable

FORMAT = 1
_APPLICATION = int.from_bytes(b"flix")

# A passage's row is never changed or used again, so a row number means one text for good.
_SCHEMA = f"""
BEGIN;
CREATE TABLE passages (
    row INTEGER PRIMARY KEY AUTOINCREMENT, file TEXT, digest BLOB NOT NULL, id TEXT NOT NULL UNIQUE,
    text TEXT NOT NULL, title TEXT NOT NULL, url TEXT NOT NULL, source_type TEXT NOT NULL, metadata TEXT NOT NULL
);
CREATE INDEX passages_by_file ON passages (file);
CREATE INDEX passages_by_digest ON passages (digest);
CREATE TABLE files (name TEXT PRIMARY KEY, stamp TEXT NOT NULL, skipped TEXT NOT NULL);
CREATE TABLE vectors (digest BLOB PRIMARY KEY, vector BLOB NOT NULL);
CREATE TABLE settings (name TEXT PRIMARY KEY, value);
CREATE TABLE pending (row INTEGER PRIMARY KEY);
CREATE TRIGGER added AFTER INSERT ON passages BEGIN INSERT OR IGNORE INTO pending VALUES (new.row); END;
CREATE TRIGGER removed AFTER DELETE ON passages BEGIN INSERT OR IGNORE INTO pending VALUES (old.row); END;
PRAGMA application_id = {_APPLICATION};
PRAGMA user_version = {FORMAT};
COMMIT;
"""
FIELDS = "id, text, title, url, source_type, metadata"


class Catalog:
    """One connection, which threads take turns on."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._turn = RLock()
        self._db = sqlite3.connect(path, timeout=60, isolation_level=None, check_same_thread=False)

    def close(self) -> None:
        self._db.close()

    def __del__(self) -> None:
        if hasattr(self, "_db"):
            self.close()

    def exists(self) -> bool:
        """Whether the tables are there. A file that is not ours to read is an error."""
        [(application, version, tables)] = self.query(
            "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        )
        if tables and application != _APPLICATION:
            raise StoreError(f"{self._path} is not part of a flowcore index. Choose another folder for the index.")
        if version > FORMAT:
            raise StoreError(
                f"The index at {self._path.parent} has format {version}, and this flowcore reads up to {FORMAT}. "
                "Upgrade flowcore."
            )
        return bool(tables)

    def create(self) -> None:
        self._db.executescript(f"PRAGMA journal_mode = WAL; {_SCHEMA}")

    def query(self, sql: str, *values: object) -> list[Any]:
        with self._turn:
            return self._db.execute(sql, values).fetchall()

    def scan(self, sql: str) -> sqlite3.Cursor:
        """Rows one by one. Only for a connection that is not shared."""
        return self._db.execute(sql)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self._turn, self._db:
            self._db.execute("BEGIN IMMEDIATE")
            yield

    def setting(self, name: str) -> Any:
        return next((value for (value,) in self.query("SELECT value FROM settings WHERE name = ?", name)), None)

    def set(self, name: str, value: object) -> None:
        self.query("INSERT OR REPLACE INTO settings VALUES (?, ?)", name, value)

    def put(self, hit: Hit, file: str | None = None) -> bool:
        """Store `hit` in place of any with its id, and say whether that changed anything."""
        texts = (checked(hit).id, hit.text, hit.title, hit.url, hit.source_type)
        fields = (*map(storable, texts), metadata_json(hit))
        if old := self.query(f"SELECT file, {FIELDS} FROM passages WHERE id = ?", fields[0]):
            if old[0] == (file, *fields):
                return False
            self.remove([hit.id])
        digest = sha256(storable(searched_text(hit)).encode()).digest()[:16]
        self.query(f"INSERT INTO passages (file, digest, {FIELDS}) VALUES (?,?,?,?,?,?,?,?)", file, digest, *fields)
        return True

    def remove(self, ids: Iterable[str]) -> int:
        return self._db.executemany("DELETE FROM passages WHERE id = ?", ((storable(id),) for id in ids)).rowcount

    def files(self) -> dict[str, Known]:
        sql = "SELECT name, stamp, skipped, (SELECT count(*) FROM passages WHERE file = name) FROM files"
        return {name: Known(*known) for name, *known in self.query(sql)}

    def keep(self, name: str, hits: Sequence[Hit], known: Known) -> bool:
        old = {id for (id,) in self.query("SELECT id FROM passages WHERE file = ?", name)}
        changes = self.remove(old - {hit.id for hit in hits}) + sum(self.put(hit, name) for hit in hits)
        self.annotate(name, known)
        return changes > 0

    def annotate(self, name: str, known: Known) -> None:
        self.query("INSERT OR REPLACE INTO files VALUES (?, ?, ?)", name, known.stamp, known.skipped)

    def forget(self, name: str) -> None:
        self.query("DELETE FROM passages WHERE file = ?", name)
        self.query("DELETE FROM files WHERE name = ?", name)

    def select(self, columns: str, rows: Collection[int]) -> dict[int, Any]:
        """`columns` of each of `rows` that is still there."""
        sql = f"SELECT row, {columns} FROM passages WHERE row IN (SELECT value FROM json_each(?))"
        return {found[0]: found[1:] for found in self.query(sql, json.dumps(list(rows)))}


def hit_from(fields: Any, score: float = 0.0) -> Hit:
    id, text, title, url, source_type, metadata = fields
    return Hit(id, text, score, title, url, source_type, json.loads(metadata))


def searched_text(hit: Hit) -> str:
    """A passage is found by its title and headings too, and one from a file, by its path and its sheet."""
    headings = hit.metadata.get("headings")
    labels = [hit.title, *(headings if isinstance(headings, list | tuple) else [hit.metadata.get("heading")])]
    if hit.url and hit.metadata.get("path") == hit.url:
        labels = [splitext(hit.url)[0], hit.metadata.get("sheet"), *labels]
    return "\n".join([*dict.fromkeys(label for label in labels if label and isinstance(label, str)), hit.text])
