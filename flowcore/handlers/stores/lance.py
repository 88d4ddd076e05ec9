"""Full-text search over a LanceDB table."""

import os
from datetime import timedelta
from pathlib import Path
from threading import Lock
from typing import Any

from flowcore.core import MissingExtra, did_you_mean
from flowcore.effects.search import Hit
from flowcore.retrieval.store import StoreError, Where, best, conditions, described, matches, storable


class LanceDB:
    """A table that exists, with the columns `id`, `text` and, if it likes, `metadata` as JSON.

    If `text` has no full-text index, the first search builds one. Nothing else is written.
    """

    def __init__(self, path: str | os.PathLike[str], table_name: str = "vectors") -> None:
        try:
            import lancedb
        except ImportError:
            raise MissingExtra("A LanceDB source", "lancedb") from None
        folder = Path(path).expanduser().resolve()
        if not folder.is_dir():
            raise StoreError(f"There is no LanceDB database at {folder}. Check the path.")
        db = lancedb.connect(folder, read_consistency_interval=timedelta(0))
        if table_name not in (tables := list(db.list_tables())):
            raise StoreError(f"The LanceDB at {folder} has no table {table_name!r}. {did_you_mean(table_name, tables)}")
        try:
            self._table = db.open_table(table_name)
            self._columns = [name for name in ("id", "text", "metadata") if name in self._table.schema.names]
        except (OSError, RuntimeError, ValueError) as error:
            raise StoreError(f"The LanceDB table {table_name!r} at {folder} cannot be opened: {error}") from None
        if self._columns[:2] != ["id", "text"]:
            raise StoreError(f"The LanceDB table {table_name!r} at {folder} needs the columns id and text.")
        self._indexing = Lock()
        self._indexed = False

    def search(self, query: str, k: int = 5, *, where: Where | None = None) -> tuple[Hit, ...]:
        """The best `k` rows by BM25."""
        conditions(where)
        if k <= 0 or not query.strip():
            return ()
        self._index()
        # LanceDB cannot see into the metadata's JSON, nor order ties: fetch more until neither can matter.
        limit = min(k, self._table.count_rows()) + 1
        while True:
            rows = self._fetch(storable(query), limit)
            found = (described(str(row["id"]), row["text"], row["_score"], row.get("metadata")) for row in rows)
            hits = best((hit for hit in found if matches(hit, where)), k)
            if len(rows) < limit or (len(hits) == k and min(row["_score"] for row in rows) < hits[-1].score):
                return hits
            limit *= 8

    def _fetch(self, query: str, limit: int) -> Any:
        from lancedb.query import MatchQuery

        words = MatchQuery(query, "text")  # type: ignore[call-arg]
        return self._table.search(words).select([*self._columns, "_score"]).limit(limit).to_list()

    def _index(self) -> None:
        from lancedb.index import FTS

        with self._indexing:
            if not (
                self._indexed or any(i.index_type == "FTS" and "text" in i.columns for i in self._table.list_indices())
            ):
                self._table.create_index("text", config=FTS(base_tokenizer="icu/split"))  # the default needs spaces
            self._indexed = True
