"""`Index`: when to lock, write, catch up and reload."""

import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from hashlib import sha256
from pathlib import Path
from sqlite3 import Error as SqliteError
from sqlite3 import OperationalError
from threading import Lock
from typing import TYPE_CHECKING, Any, Self

import attrs

from flowcore.core import MissingExtra
from flowcore.effects.search import Hit
from flowcore.handlers.models.embedding import embedding
from flowcore.retrieval.documents.cutting import PASSAGE_BYTES
from flowcore.retrieval.documents.reading import Options
from flowcore.retrieval.documents.sync import Progress, SyncReport, mirror, quiet, resolved
from flowcore.retrieval.index.catalog import FIELDS, Catalog, hit_from
from flowcore.retrieval.store import Embedding, StoreError, Where, conditions, storable

if TYPE_CHECKING:
    from flowcore.retrieval.index.terms import Terms
    from flowcore.retrieval.index.vectors import Vectors

WAIT_SECONDS = 120.0
"""How long a writer waits for another."""

_CATALOG, _LOCK, _USERS = "passages.db", "write.lock", "user-indexes"


class _Busy(StoreError):
    """Another writer has the index."""


class Index:
    """Passages in a folder on disk, searched by words in any language and, with `embed`, by meaning too.

    Threads and processes can share one: writers take turns, and a search sees every write that has finished.
    """

    def __init__(self, path: str | os.PathLike[str], embed: str | Embedding | None = None) -> None:
        from flowcore.retrieval.index.terms import FOLDER

        self.path = Path(path).expanduser().resolve()
        self._spec = embed if isinstance(embed, str) else None
        self._vectors: Vectors | None = None
        self._embed: Embedding | None = None
        if embed is not None:
            self._vectors, self._embed = _vectors(embed)
        self._terms_folder = self.path / FOLDER
        self._refreshing = Lock()
        self._loaded: int | None = None
        with self._explained():
            self.path.mkdir(parents=True, exist_ok=True)
            self._catalog = Catalog(self.path / _CATALOG)
            self._terms = self._open_terms()

    @classmethod
    def open(cls, path: str | os.PathLike[str], embed: str | Embedding | None = None) -> Self:
        """The index in the folder `path`, which is made if it is not there.

        `embed` makes searches hybrid. It is "local", a "provider/model", or a function from texts to vectors.
        """
        return cls(path, embed)

    @property
    def embedded_with(self) -> str | None:
        """The model that `embed` last named in a write, to open the index with again."""
        spec: str | None = self._catalog.setting("embed")
        return spec

    @property
    def synced_with(self) -> dict[str, Any]:
        """The options of the last sync but for `readers`, to sync in the same way again."""
        return dict(json.loads(self._catalog.setting("sync") or "{}"))

    def for_user(self, user: str) -> "Index":
        """An index of `user`'s own, in a folder inside this one. No search of this index sees it."""
        return Index(self.path / _USERS / sha256(ascii(user).encode()).hexdigest()[:32], self._embed)

    def add(self, hits: Iterable[Hit]) -> None:
        """Store all of `hits` or none. Each replaces the passage that has its id."""
        with self._writing() as catalog, catalog.transaction():
            for hit in hits:
                catalog.put(hit)

    def remove(self, ids: Iterable[str]) -> None:
        """Forget the passages with these ids."""
        with self._writing() as catalog, catalog.transaction():
            catalog.remove([ids] if isinstance(ids, str) else ids)

    def sync(
        self,
        folder: str | os.PathLike[str],
        progress: Progress | None = None,
        *,
        include: Sequence[str] = (),
        readers: Mapping[str, Callable[[bytes], str]] | None = None,
        passage_bytes: int = PASSAGE_BYTES,
        encoding: str | None = None,
        ocr: bool = False,
    ) -> SyncReport:
        """Mirror the documents in `folder`, reading only those that changed. Passages from `add` are left alone.

        An index mirrors one folder: syncing another replaces the first. `progress(done, total, name)` is called
        before each file is read, then with the name "embedding" for batches of passages, and with "" after each stage.

        `include` has patterns, as in a .gitignore, for further files to read as text, such as source code. `readers`
        maps a suffix to your own function from a file's bytes to Markdown. `encoding` is that of the files that are
        not Unicode. `ocr` reads scans and pictures.
        """
        root = resolved(folder)
        options = Options(include=include, readers=readers, passage_bytes=passage_bytes, encoding=encoding, ocr=ocr)
        own = [self.path, self._terms_folder, self.path / _LOCK, self.path / _USERS, *self.path.glob(f"{_CATALOG}*")]
        with self._writing(progress) as catalog:
            stored = json.dumps(attrs.asdict(options, filter=attrs.filters.exclude("readers")))
            if catalog.setting("sync") != stored:
                catalog.set("sync", stored)
            return mirror(catalog, root, set(map(str, own)), progress or quiet, options)

    def search(self, query: str, k: int = 5, *, where: Where | None = None) -> tuple[Hit, ...]:
        """The best `k` passages that satisfy `where`, ties by id. `query` is plain words, with no syntax."""
        allowed = conditions(where)
        if k <= 0 or not query.strip():
            return ()
        with self._explained():
            self._refresh()
            if self._vectors is None:
                scores = self._terms.search(query, k, allowed)
            else:
                from flowcore.retrieval.index.vectors import DEPTH, blend

                among = self._terms.rows(allowed) if allowed else None
                by_meaning = self._vectors.search(storable(query), max(k, DEPTH), among)
                scores = blend(self._terms.search(query, max(k, DEPTH), allowed), by_meaning)
            rows = list(scores)
            if len(rows) > k:
                ids = self._catalog.select("id", rows)
                rows = sorted(ids, key=lambda row: (-scores[row], ids[row]))[:k]
            hits = [hit_from(fields, scores[row]) for row, fields in self._catalog.select(FIELDS, rows).items()]
        return tuple(sorted(hits, key=lambda hit: (-hit.score, hit.id)))

    def __len__(self) -> int:
        with self._explained():
            return int(self._catalog.query("SELECT count(*) FROM passages")[0][0])

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return f"Index.open({str(self.path)!r})"

    def _open_terms(self) -> "Terms":
        """Terms that are missing, damaged or from another version are made again from the catalog."""
        from flowcore.retrieval.index.terms import Terms

        def usable() -> Terms | None:
            if not (self._catalog.exists() and self._catalog.setting("terms") == self._terms_folder.name):
                return None
            try:
                return Terms(self._terms_folder) if (self._terms_folder / "meta.json").exists() else None
            except StoreError:
                return None

        if terms := usable():
            return terms
        with self._locked(WAIT_SECONDS):
            if terms := usable():
                return terms
            if not self._catalog.exists():
                self._catalog.create()
            self._catalog.query("INSERT OR IGNORE INTO pending SELECT row FROM passages")
            for old in self.path.glob(f"terms-*-{'[0-9a-f]' * 8}"):
                shutil.rmtree(old)
            self._terms_folder.mkdir()
            terms = Terms(self._terms_folder)
            self._catalog.set("terms", self._terms_folder.name)
            _catch_up(self._catalog, terms)
            return terms

    @contextmanager
    def _writing(self, progress: Progress | None = None, wait: float | None = None) -> Iterator[Catalog]:
        """A connection of the one writer's own, so that searches go on meanwhile and see only what is committed."""
        with (
            self._explained(),
            self._locked(WAIT_SECONDS if wait is None else wait),
            closing(Catalog(self.path / _CATALOG)) as catalog,
        ):
            yield catalog
            _catch_up(catalog, self._terms)
            if self._vectors:
                self._vectors.fill(catalog, progress or quiet)
                if catalog.setting("embed") != self._spec:
                    catalog.set("embed", self._spec)

    def _refresh(self) -> None:
        """Load what was written since the last search, first finishing the work of a writer that died."""
        with self._refreshing:
            [(version,)] = self._catalog.query("PRAGMA data_version")
            if version == self._loaded:
                return
            behind = bool(self._catalog.query("SELECT 1 FROM pending LIMIT 1"))
            if behind or (self._vectors and not self._vectors.complete(self._catalog)):
                try:
                    with self._writing(wait=0):
                        behind = False
                except _Busy:
                    behind = True
                [(version,)] = self._catalog.query("PRAGMA data_version")
            self._terms.reload()
            if self._vectors:
                with closing(Catalog(self.path / _CATALOG)) as catalog:
                    self._vectors.load(catalog)
            self._loaded = None if behind else version

    @contextmanager
    def _locked(self, wait: float) -> Iterator[None]:
        from filelock import FileLock, Timeout

        try:
            held = FileLock(self.path / _LOCK).acquire(wait)
        except Timeout:
            raise _Busy(f"Another process is writing to the index at {self.path}. Try again when it ends.") from None
        with held:
            yield

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (FileExistsError, NotADirectoryError):
            raise StoreError(f"An index is a folder, but there is a file in the way of {self.path}.") from None
        except (OperationalError, PermissionError) as error:
            raise StoreError(
                f"The index at {self.path} cannot be used: {error}. Check its permissions and the free disk space."
            ) from error
        except SqliteError as error:
            raise StoreError(
                f"The index at {self.path} is damaged ({error}). Restore it, or move it away and index again."
            ) from error


def _catch_up(catalog: Catalog, terms: "Terms") -> None:
    """Doing this twice is harmless, as each pending row is dropped before it is added."""
    if pending := [row for (row,) in catalog.query("SELECT row FROM pending")]:
        with closing(catalog.scan(f"SELECT row, {FIELDS} FROM pending CROSS JOIN passages USING (row)")) as fresh:
            terms.update(pending, ((row, hit_from(fields)) for row, *fields in fresh))
        with catalog.transaction():
            catalog.query("DELETE FROM pending")
            catalog.query("DELETE FROM vectors WHERE digest NOT IN (SELECT digest FROM passages)")


def _vectors(embed: str | Embedding) -> tuple["Vectors", Embedding]:
    try:
        from flowcore.retrieval.index.vectors import Vectors
    except ImportError:
        is_local = isinstance(embed, str) and embed.partition("/")[0] == "local"
        raise MissingExtra("Hybrid search", "local" if is_local else "hybrid") from None
    function = embedding(embed)
    return Vectors(function), function
