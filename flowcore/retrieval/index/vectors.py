"""Search by meaning: exact cosine similarity, over vectors that the catalog keeps by the digest of their text."""

from collections.abc import Mapping, Sequence

import numpy
from numpy.typing import NDArray

from flowcore.retrieval.documents.sync import Progress
from flowcore.retrieval.index.catalog import FIELDS, Catalog, hit_from, searched_text
from flowcore.retrieval.store import Embedding, embedded

DEPTH = 100
"""How many rows each kind of search brings to a blend, at the least."""

_BATCH = 64
_FLOAT = numpy.dtype("<f4")
_MISSING = "SELECT min(row) FROM passages WHERE digest NOT IN (SELECT digest FROM vectors) GROUP BY digest ORDER BY 1"
_STORED = "FROM passages JOIN vectors USING (digest)"


class Vectors:
    """The catalog counts the models that it has seen in its setting "model". Only the last one's vectors are kept."""

    def __init__(self, embed: Embedding) -> None:
        self._embed = embed
        self._trusted: int | None = None
        self._loaded = (numpy.empty(0, int), numpy.empty((0, 0), _FLOAT))

    def complete(self, catalog: Catalog) -> bool:
        """Whether every passage has a vector from this model."""
        return not catalog.query(f"{_MISSING} LIMIT 1") and self._same_model(catalog)

    def fill(self, catalog: Catalog, progress: Progress) -> None:
        """Embed what has no vector yet, committing as it goes."""
        model = catalog.setting("model") or 0
        if not self._same_model(catalog):
            model += 1
            with catalog.transaction():
                catalog.query("DELETE FROM vectors")
                catalog.set("model", model)
        self._trusted = model
        missing = [row for (row,) in catalog.query(_MISSING)]
        for start in range(0, len(missing), _BATCH):
            progress(start, len(missing), "embedding")
            batch = catalog.select(f"digest, {FIELDS}", missing[start : start + _BATCH]).values()
            size = next((size // 4 for (size,) in catalog.query("SELECT length(vector) FROM vectors LIMIT 1")), None)
            vectors = self._unit([searched_text(hit_from(fields[1:])) for fields in batch], size)
            with catalog.transaction():
                for fields, vector in zip(batch, vectors, strict=True):
                    catalog.query("INSERT INTO vectors VALUES (?, ?)", fields[0], vector.tobytes())
        if missing:
            progress(len(missing), len(missing), "")

    def _same_model(self, catalog: Catalog) -> bool:
        """A function has no name to compare, so it is asked for one vector that is already stored."""
        model = catalog.setting("model") or 0
        if self._trusted != model:
            for stored, *fields in catalog.query(f"SELECT vector, {FIELDS} {_STORED} LIMIT 1"):
                old, new = numpy.frombuffer(stored, _FLOAT), self._unit([searched_text(hit_from(fields))])[0]
                if old.shape != new.shape or numpy.linalg.norm(old - new) > 0.2:
                    return False
            self._trusted = model
        return True

    def load(self, catalog: Catalog) -> None:
        rows, data = [], bytearray()
        for row, vector in catalog.scan(f"SELECT row, vector {_STORED}"):
            rows.append(row)
            data += vector
        self._loaded = (numpy.array(rows, int), numpy.frombuffer(data, _FLOAT).reshape(len(rows), -1 if rows else 0))

    def search(self, text: str, k: int, among: Sequence[int] | None) -> dict[int, float]:
        """The similarity of the nearest `k` rows and of those that tie with them, where it is above zero."""
        rows, matrix = self._loaded
        if not len(rows):
            return {}
        scores = (matrix @ self._unit([text], matrix.shape[1])[0]).round(5)
        if among is not None:
            scores[~numpy.isin(rows, among)] = 0
        last = numpy.partition(scores, -k)[-k] if k < len(scores) else 0
        kept = (scores >= last) & (scores > 0)
        return dict(zip(rows[kept].tolist(), scores[kept].tolist(), strict=True))

    def _unit(self, texts: Sequence[str], size: int | None = None) -> NDArray[numpy.float32]:
        vectors = numpy.array(embedded(self._embed, texts, size))
        lengths = numpy.linalg.norm(vectors, axis=1, keepdims=True)
        unit: NDArray[numpy.float32] = (vectors / numpy.where(lengths, lengths, 1)).astype(_FLOAT)
        return unit


def blend(*rankings: Mapping[int, float]) -> dict[int, float]:
    """The mean of each row's scores. Each ranking is scaled so that its best is 1."""
    blended: dict[int, float] = {}
    for scores in filter(None, rankings):
        # A full ranking was cut off, and what fell below the cut counts as zero; a short one left out only zeros.
        top, bottom = max(scores.values()), min(scores.values()) if len(scores) >= DEPTH else 0.0
        for row, score in scores.items():
            share = (score - bottom) / (top - bottom) if top > bottom else 1.0
            blended[row] = blended.get(row, 0.0) + share / len(rankings)
    return blended
