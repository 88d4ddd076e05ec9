"""The passages of one tenant and user: writing them, and finding them."""

import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from hashlib import sha256
from itertools import islice
from typing import Any

import attrs

from flowcore.effects.search import Hit
from flowcore.handlers.stores.postgres.database import Connection
from flowcore.retrieval.documents.reading import passage_id
from flowcore.retrieval.documents.sync import Known, Progress
from flowcore.retrieval.index.analysis import document_terms, query_words
from flowcore.retrieval.index.catalog import searched_text
from flowcore.retrieval.store import Embedding, Scalar, checked, described, embedded, metadata_json, storable

_BATCH = 64
_MOST_WORDS = 256

_OWN = "tenant_id = %(tenant)s AND user_id IS NOT DISTINCT FROM %(user)s AND node_kind = 'chunk'"
_FILES = "tenant_id = %(tenant)s AND user_id = coalesce(%(user)s, '')"
_INSERT = """
INSERT INTO knowledge_nodes (
    id, tenant_id, user_id, node_kind, source_type, title, content, struct_data, keywords_text, taxonomy_path,
    search_vector, keywords_vector, embedding
) VALUES (
    %(id)s, %(tenant)s, %(user)s, 'chunk', %(source_type)s, %(title)s, %(text)s, %(data)s, %(keywords)s, %(path)s,
    to_tsvector('simple', %(words)s), to_tsvector('simple', %(keyword_words)s), %(vector)s
)"""

_BY_ID = f"""
SELECT id, content, 0, struct_data, title, source_type FROM knowledge_nodes WHERE {_OWN} AND id = ANY(%(ids)s)"""
_SET_VECTOR = f"UPDATE knowledge_nodes SET embedding = %(vector)s WHERE {_OWN} AND id = %(id)s"
# Fails on a vector of another length than the tenant's others, which would fail every search if it were stored.
_COMPARE = """
SELECT embedding <=> %(vector)s::vector FROM knowledge_nodes
WHERE tenant_id = %(tenant)s AND node_kind = 'chunk' AND embedding IS NOT NULL LIMIT 1"""

# The only way to the table for a search. The tenant and the user are tested here, outside all that a caller can say.
_VISIBLE = """(
    SELECT id, source_type, title, content, search_vector, keywords_vector, embedding,
        (coalesce(struct_data::jsonb, '{}') - 'user_id') || jsonb_strip_nulls(jsonb_build_object(
            'tenant_id', tenant_id, 'user_id', user_id, 'taxonomy_path', taxonomy_path::text,
            'taxonomy', (
                SELECT jsonb_agg(array_to_string(steps[:depth], '.') ORDER BY depth)
                FROM string_to_array(taxonomy_path::text, '.') AS steps, generate_subscripts(steps, 1) AS depth
            )
        )) AS metadata
    FROM knowledge_nodes
    WHERE tenant_id = %(tenant)s AND (user_id IS NULL OR user_id = %(user)s) AND node_kind = 'chunk'
) AS visible"""

_ANY, _EVERY = "websearch_to_tsquery('simple', %(any)s)", "websearch_to_tsquery('simple', %(every)s)"
_TEXT = "(coalesce(search_vector, '') || coalesce(keywords_vector, ''))"
# A question seldom has all its words in one passage. So any will do, and a passage that has them all goes first.
_BY_WORDS = (
    f"ts_rank_cd({_TEXT}, {_ANY}, 32) + ({_TEXT} @@ {_EVERY})::int",
    f"(search_vector @@ {_ANY} OR keywords_vector @@ {_ANY})",
)
_BY_MEANING = ("1 - (embedding <=> %(vector)s::vector)", "embedding <=> %(vector)s::vector < 1")


@attrs.frozen
class Passages:
    db: Connection
    tenant: str
    user: str | None
    embed: Embedding | None

    def put(self, hits: Iterable[Hit]) -> None:
        given = iter(hits)
        while batch := list({checked(hit).id: hit for hit in islice(given, _BATCH)}.values()):
            texts = [storable(searched_text(hit)) for hit in batch]
            vectors = self._vectors(self.embed, texts) if self.embed else [None] * len(batch)
            rows = [self._with(**_row(*parts)) for parts in zip(batch, texts, vectors, strict=True)]
            self.remove(hit.id for hit in batch)
            self.db.cursor().executemany(_INSERT, rows)

    def embed_the_rest(self, progress: Progress) -> None:
        """Give a vector to each passage that was written without one."""
        if not self.embed:
            return
        ids = [id for (id,) in self._run(f"SELECT id FROM knowledge_nodes WHERE {_OWN} AND embedding IS NULL")]
        for start in range(0, len(ids), _BATCH):
            progress(start, len(ids), "embedding")
            hits = [_hit(*row) for row in self._run(_BY_ID, ids=ids[start : start + _BATCH])]
            vectors = self._vectors(self.embed, list(map(searched_text, hits)))
            rows = [self._with(id=hit.id, vector=vector) for hit, vector in zip(hits, vectors, strict=True)]
            self.db.cursor().executemany(_SET_VECTOR, rows)
        if ids:
            progress(len(ids), len(ids), "")

    def _vectors(self, embed: Embedding, texts: Sequence[str]) -> list[str]:
        vectors = list(map(json.dumps, embedded(embed, texts)))
        self._run(_COMPARE, vector=vectors[0])
        return vectors

    def remove(self, ids: Iterable[str]) -> None:
        self._run(f"DELETE FROM knowledge_nodes WHERE {_OWN} AND id = ANY(%(ids)s)", ids=list(map(storable, ids)))

    def by_words(self, query: str, k: int, allowed: Mapping[str, Sequence[Scalar]]) -> list[Hit]:
        words = [f'"{found.word}"' for found in query_words(query)[:_MOST_WORDS]]
        return self._best(*_BY_WORDS, k, allowed, any=" or ".join(words), every=" ".join(words)) if words else []

    def by_meaning(self, vector: Sequence[float], k: int, allowed: Mapping[str, Sequence[Scalar]]) -> list[Hit]:
        return self._best(*_BY_MEANING, k, allowed, vector=json.dumps(vector))

    def _best(self, score: str, test: str, k: int, allowed: Mapping[str, Sequence[Scalar]], **values: Any) -> list[Hit]:
        tests = [test]
        for at, (key, options) in enumerate(allowed.items()):
            held = "to_jsonb(coalesce(source_type, ''))" if key == "source_type" else f"metadata -> %(key{at})s::text"
            # For JSON, @> is equality between scalars, and membership in an array.
            listed = f"({held}) @> ANY(%(values{at})s::jsonb[])"
            tests.append(f"({listed} OR coalesce({held}, 'null') = 'null')" if None in options else listed)
            values[f"key{at}"] = storable(key)
            possible = (v for v in options if v is not None and (not isinstance(v, str) or v == storable(v)))
            values[f"values{at}"] = list(map(json.dumps, possible))
        rows = self._run(
            f"SELECT id, content, {score} AS score, metadata, title, source_type FROM {_VISIBLE}"
            f' WHERE {" AND ".join(tests)} ORDER BY score DESC, id::text COLLATE "C" LIMIT %(k)s',
            k=min(k, 2**62),
            **values,
        )
        return [_hit(*row) for row in rows]

    def transaction(self) -> AbstractContextManager[object]:
        return self.db.transaction()

    def files(self) -> dict[str, Known]:
        rows = self._run(f"SELECT name, stamp, skipped, passages FROM knowledge_files WHERE {_FILES}")
        return {name: Known(*known) for name, *known in rows}

    def keep(self, name: str, hits: Sequence[Hit], known: Known) -> bool:
        digest = sha256(ascii(hits).encode()).hexdigest()
        old = self._run(f"SELECT digest FROM knowledge_files WHERE {_FILES} AND name = %(name)s", name=name).fetchone()
        changed: bool = old != (digest,)
        if changed:
            self.forget(name)
            self.put(hits)
        self._run(
            "INSERT INTO knowledge_files VALUES"
            " (%(tenant)s, coalesce(%(user)s, ''), %(name)s, %(stamp)s, %(skipped)s, %(passages)s, %(digest)s)"
            " ON CONFLICT (tenant_id, user_id, name) DO UPDATE SET stamp = %(stamp)s, skipped = %(skipped)s",
            **attrs.asdict(known) | {"name": name, "digest": digest},
        )
        return changed

    def annotate(self, name: str, known: Known) -> None:
        sql = f"UPDATE knowledge_files SET stamp = %(stamp)s, skipped = %(skipped)s WHERE {_FILES} AND name = %(name)s"
        self._run(sql, name=name, stamp=known.stamp, skipped=known.skipped)

    def forget(self, name: str) -> None:
        sql = f"DELETE FROM knowledge_files WHERE {_FILES} AND name = %(name)s RETURNING passages"
        for (count,) in self._run(sql, name=name).fetchall():
            self.remove(passage_id(name, number) for number in range(1, count + 1))

    def _run(self, sql: str, **values: Any) -> Any:
        return self.db.execute(sql, self._with(**values))

    def _with(self, **values: Any) -> dict[str, Any]:
        return {**values, "tenant": self.tenant, "user": self.user}


def _hit(id: object, text: str | None, score: float, metadata: object, title: str | None, kind: str | None) -> Hit:
    return attrs.evolve(described(str(id), text or "", score, metadata), title=title or "", source_type=kind or "")


def _row(hit: Hit, searched: str, vector: str | None) -> dict[str, Any]:
    given = hit.metadata.get("keywords")
    keywords = storable(" ".join(map(str, given)) if isinstance(given, list | tuple) else str(given or ""))
    path = hit.metadata.get("taxonomy_path")
    return {
        **{name: storable(getattr(hit, name)) for name in ("id", "source_type", "title", "text")},
        "data": metadata_json(attrs.evolve(hit, metadata={**hit.metadata, "url": hit.url}) if hit.url else hit),
        "keywords": keywords,
        "path": storable(path) if isinstance(path, str) and path else None,
        # PostgreSQL cannot cut a script that has no spaces into words, so it gets the text ready cut.
        "words": document_terms(searched)[0],
        "keyword_words": document_terms(keywords)[0],
        "vector": vector,
    }
