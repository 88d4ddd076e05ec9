"""`Postgres`."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Literal

import attrs

from flowcore.core import MissingExtra
from flowcore.effects.search import Fact, Hit
from flowcore.handlers.models.embedding import embedding
from flowcore.retrieval.documents.cutting import PASSAGE_BYTES
from flowcore.retrieval.documents.reading import Options
from flowcore.retrieval.documents.sync import Progress, SyncReport, mirror, quiet, resolved
from flowcore.retrieval.store import Embedding, StoreError, Where, best, conditions, embedded, fuse, storable

if TYPE_CHECKING:
    from flowcore.handlers.stores.postgres.database import Connection
    from flowcore.handlers.stores.postgres.passages import Passages

_DEPTH = 50
_WEIGHTS = (0.8, 0.2)  # meaning, words


class Postgres:
    """What one tenant keeps in PostgreSQL. Making one is cheap and connects to nothing, so make one per tenant.

    With `user`, a search also sees that user's private passages, and what is written is private to them.
    No query or filter reaches further. With `embed`, searches are hybrid: `fusion` is "weighted" or "rrf".
    """

    def __init__(
        self,
        url: str,
        *,
        embed: str | Embedding | None = None,
        tenant: str = "public",
        user: str | None = None,
        fusion: Literal["weighted", "rrf"] = "weighted",
    ) -> None:
        try:
            from flowcore.handlers.stores.postgres.database import Database
        except ImportError:
            raise MissingExtra("A PostgreSQL source", "postgres") from None
        for name in (tenant,) if user is None else (tenant, user):
            if not (isinstance(name, str) and name and name == storable(name)):
                raise StoreError(f"A tenant or user must be text that is not empty, not {name!r}.")
        if fusion not in ("weighted", "rrf"):
            raise StoreError(f"fusion must be 'weighted' or 'rrf', not {fusion!r}.")
        self._url, self._database = url, Database(url)
        self._embed = None if embed is None else embedding(embed)
        self._tenant, self._user, self._fusion = tenant, user, fusion

    def for_user(self, user: str) -> "Postgres":
        """This tenant as `user` sees it."""
        return Postgres(self._url, embed=self._embed, tenant=self._tenant, user=user, fusion=self._fusion)

    def add(self, hits: Iterable[Hit]) -> None:
        """Store all of `hits` or none. Each replaces the passage that has its id. The first write makes the tables.

        In the metadata, `keywords` are searched too, and `taxonomy_path` is a category, as in "science.biology".
        """
        with self._writing() as db:
            self._passages(db).put(hits)
            self._passages(db).embed_the_rest(quiet)

    def remove(self, ids: Iterable[str]) -> None:
        """Forget the passages with these ids."""
        with self._writing() as db:
            self._passages(db).remove([ids] if isinstance(ids, str) else ids)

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
        """Mirror the documents in `folder`, as `Index.sync` does."""
        root = resolved(folder)
        options = Options(include=include, readers=readers, passage_bytes=passage_bytes, encoding=encoding, ocr=ocr)
        with self._database.writing(self._tenant) as db:
            report = mirror(self._passages(db), root, (), progress or quiet, options)
            self._passages(db).embed_the_rest(progress or quiet)
        return report

    def add_facts(self, facts: Iterable[Fact], aliases: Mapping[str, str] | None = None) -> None:
        """Add to the tenant's graph. `aliases` maps another name for a concept to the one that the facts use."""
        from flowcore.handlers.stores.postgres import graph

        if self._user is not None:
            raise StoreError("Facts are seen by the whole tenant. Add them through a Postgres that has no user.")
        with self._writing() as db:
            graph.add_facts(db, self._tenant, facts, aliases or {})

    def search(self, query: str, k: int = 5, *, where: Where | None = None) -> tuple[Hit, ...]:
        """The best `k` passages. `where={"taxonomy": "science"}` picks that category and all under it."""
        allowed = conditions(where)
        if k <= 0 or not query.strip():
            return ()
        vectors = embedded(self._embed, [storable(query)]) if self._embed else None
        with self._database.reading() as db:
            passages = self._passages(db)
            if vectors is None:
                return tuple(passages.by_words(query, k, allowed))
            depth = max(k, _DEPTH)
            rankings = (passages.by_meaning(vectors[0], depth, allowed), passages.by_words(query, depth, allowed))
        return fuse(rankings, k) if self._fusion == "rrf" else _weighted(rankings, k)

    def neighbours(self, concepts: Sequence[str], k: int = 30, *, relations: Sequence[str] = ()) -> tuple[Fact, ...]:
        """Up to `k` facts within two hops of `concepts`, the nearer first."""
        from flowcore.handlers.stores.postgres import graph

        if k <= 0 or not concepts:
            return ()
        with self._database.reading() as db:
            return graph.neighbours(db, self._tenant, self._user, concepts, k, relations)

    def __repr__(self) -> str:
        return f"Postgres(tenant={self._tenant!r}, user={self._user!r})"

    @contextmanager
    def _writing(self) -> Iterator["Connection"]:
        with self._database.writing(self._tenant) as db, db.transaction():
            yield db

    def _passages(self, db: "Connection") -> "Passages":
        from flowcore.handlers.stores.postgres.passages import Passages

        return Passages(db, self._tenant, self._user, self._embed)


def _weighted(rankings: Sequence[Sequence[Hit]], k: int) -> tuple[Hit, ...]:
    """Each ranking is scaled so that its best is 1."""
    total: dict[tuple[str, str], Hit] = {}
    for weight, ranking in zip(_WEIGHTS, rankings, strict=True):
        for hit in ranking:
            key = (hit.id, hit.text)
            so_far = total[key].score if key in total else 0.0
            total[key] = attrs.evolve(hit, score=so_far + weight * hit.score / (ranking[0].score or 1))
    return best(total.values(), k)
