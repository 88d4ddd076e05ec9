"""Whole documents in a SQLite table, scored by a scan."""

import heapq
import os
import re
import sqlite3
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from math import fsum
from pathlib import Path

from flowcore.effects.search import Hit
from flowcore.retrieval.store import StoreError, Where, conditions, described, matches

_TOKEN = re.compile(r"\w+")
_ROWS = "SELECT doc_id, CAST(content AS BLOB), metadata FROM documents WHERE is_text = 1 ORDER BY doc_id LIMIT ?"


class SqliteDoc:
    """The table `documents(doc_id, content, is_text, metadata)` of a database that exists. It is only read.

    A search scans every text document, or the first `scan_limit` by id.
    """

    def __init__(self, path: str | os.PathLike[str], *, scan_limit: int | None = None) -> None:
        self._path = Path(path).expanduser().resolve()
        if scan_limit is not None and scan_limit < 1:
            raise StoreError(f"scan_limit must be at least 1, or None to scan every document, not {scan_limit}.")
        self._limit = scan_limit or -1
        with self._connection() as db:
            db.execute(_ROWS, (0,))

    def search(self, query: str, k: int = 5, *, where: Where | None = None) -> tuple[Hit, ...]:
        """Each distinct word of the query that a document has `n` times adds n / (n + 1) to its score."""
        conditions(where)
        words = set(_TOKEN.findall(query.casefold()))
        if not words or k <= 0:
            return ()
        with self._connection() as db:
            hits = (hit for hit in self._scored(db, words) if matches(hit, where))
            return tuple(heapq.nsmallest(k, hits, key=lambda hit: (-hit.score, hit.id)))

    def _scored(self, db: sqlite3.Connection, words: set[str]) -> Iterator[Hit]:
        for id, content, metadata in db.execute(_ROWS, (self._limit,)):
            text = (content or b"").decode("utf-8-sig", "replace")
            if counts := Counter(word for word in _TOKEN.findall(text.casefold()) if word in words):
                yield described(str(id), text, fsum(n / (n + 1) for n in counts.values()), metadata)

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        if not self._path.is_file():
            raise StoreError(f"There is no sqlite_doc database at {self._path}. Check the path.")
        try:
            with closing(sqlite3.connect(f"{self._path.as_uri()}?mode=ro", uri=True)) as db:
                yield db
        except sqlite3.Error as error:
            raise StoreError(
                f"{self._path} cannot be read as a sqlite_doc database ({error}). "
                "It needs the table documents(doc_id, content, is_text, metadata)."
            ) from None
