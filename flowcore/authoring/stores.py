"""The stores that a file's `rag` nodes name. They are opened only for a live run, and never created."""

import os
from pathlib import Path

import attrs

from flowcore.authoring import grammar
from flowcore.authoring.document import Item
from flowcore.core import FlowcoreError
from flowcore.handlers import Index, LanceDB, SqliteDoc, Store, StoreError


@attrs.frozen
class Source:
    at: Item
    store: grammar.Store
    scan_limit: int | None

    @property
    def name(self) -> str:
        """What searches call it. Two sources have one name only if they give the same hits."""
        detail = {"lancedb": self.store.table_name, "sqlite_doc": self.scan_limit}.get(self.store.provider)
        return f"{self.store.provider}:{self.store.path}" + (f"#{detail}" if detail else "")

    def check_under(self, root: Path) -> None:
        """Refuse a store outside `root`, through links too."""
        places = (self.store.path, os.path.expanduser(self.store.path))  # not every provider expands a ~
        if "\0" in self.store.path or not all(Path(os.path.realpath(place)).is_relative_to(root) for place in places):
            raise self.at.mistake(
                f"The store {self.store.path!r:.80} is outside the tools' root folder. Move it there."
            )

    def open(self) -> Store:
        try:
            if self.store.provider == "sqlite_doc":
                return SqliteDoc(self.store.path, scan_limit=self.scan_limit)
            if self.store.provider == "lancedb":
                return LanceDB(self.store.path, self.store.table_name)
            return _index(Path(self.store.path))
        except FlowcoreError as error:
            raise self.at.mistake(str(error)) from None
        except (OSError, ValueError) as error:
            raise self.at.mistake(f"The store {self.store.path!r:.80} cannot be opened: {error}") from None


def _index(path: Path) -> Index:
    if not (path / "passages.db").is_file():
        raise StoreError(f"There is no index at {path.resolve()}. Make it: flowcore index FOLDER --index {path}")
    index = Index.open(path)
    return Index.open(path, index.embedded_with) if index.embedded_with else index
