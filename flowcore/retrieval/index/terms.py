"""Search by words, on tantivy. It knows each passage by its row in the catalog."""

import json
import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from hashlib import sha256
from importlib.metadata import version
from pathlib import Path

import tantivy
from tantivy import Filter, Occur, Query, TextAnalyzerBuilder, Tokenizer

from flowcore.effects.search import Hit
from flowcore.retrieval.index import analysis
from flowcore.retrieval.index.catalog import searched_text
from flowcore.retrieval.store import Scalar, StoreError, canonical, facets

FOLDER = f"terms-{analysis.VERSION}-{sha256(version('tantivy').encode()).hexdigest()[:8]}"
"""Named for all that decides the terms, since tantivy's stemmer can change while its format does not."""

_GRAM_WEIGHT = 0.4
_LIKENESS = 0.5  # the share of a word's grams that a passage needs, to count as having the word
_MOST_WORDS = 1024
_WRITER_BYTES = 64_000_000


def _schema() -> tantivy.Schema:
    fields = tantivy.SchemaBuilder()
    fields.add_unsigned_field("row", indexed=True, fast=True)
    fields.add_text_field("words", tokenizer_name="stemmed", index_option="freq")
    fields.add_text_field("grams", tokenizer_name="spaced", index_option="freq")
    fields.add_text_field("facets", tokenizer_name="spaced", index_option="basic")
    return fields.build()


_SCHEMA = _schema()
_SPACED = TextAnalyzerBuilder(Tokenizer.whitespace()).build()
_STEMMED = TextAnalyzerBuilder(Tokenizer.whitespace()).filter(Filter.stemmer("english")).build()


class Terms:
    def __init__(self, folder: Path | None = None) -> None:
        self._folder = folder
        with self._explained():
            self._index = tantivy.Index(_SCHEMA, str(folder) if folder else None)
            self._index.config_reader("manual")
        self._index.register_tokenizer("spaced", _SPACED)
        self._index.register_tokenizer("stemmed", _STEMMED)

    def reload(self) -> None:
        with self._explained():
            self._index.reload()

    def update(self, stale: Sequence[int], fresh: Iterable[tuple[int, Hit]]) -> None:
        """Drop some rows, then add others, in one commit."""
        with self._explained():
            writer = self._index.writer(_WRITER_BYTES, 1)
            try:
                if stale:
                    writer.delete_documents_by_query(Query.term_set_query(_SCHEMA, "row", stale))
                for row, hit in fresh:
                    writer.add_document(_document(row, hit))
                writer.commit()
            finally:
                writer.wait_merging_threads()  # only this gives up tantivy's lock

    def search(self, text: str, k: int, allowed: Mapping[str, Sequence[Scalar]]) -> dict[int, float]:
        """The score of the best `k` rows, and of every row that ties with the last of them."""
        searcher = self._index.searcher()
        words = analysis.query_words(text)[:_MOST_WORDS]
        if not (words and searcher.num_docs):
            return {}
        stems = [_term("words", stem) for stem in dict.fromkeys(_STEMMED.analyze(" ".join(w.word for w in words)))]
        grams = dict.fromkeys(gram for word in words for gram in word.grams)
        score = _any([*stems, *map(_gram, grams)])
        filters = _filters(allowed)
        # Every shared gram adds to the score, but a hit needs a whole word, or one much like it. Asking for that
        # makes tantivy score every passage, and mostly changes nothing; so first see whether it would.
        with self._explained():
            found = _top(searcher, _all(score, filters), k)
            if found and not _each_matches(searcher, found, stems):
                alike = [_any(map(_gram, w.grams), math.ceil(len(w.grams) * _LIKENESS)) for w in words if w.grams]
                return _top(searcher, _all(score, [_any(stems + alike), *filters]), k)
        return found

    def rows(self, allowed: Mapping[str, Sequence[Scalar]]) -> list[int]:
        """Every row that passes the filter."""
        searcher = self._index.searcher()
        query = _all(Query.all_query(), _filters(allowed))
        with self._explained():
            return _rows(searcher, searcher.search(query, max(searcher.num_docs, 1), count=False).hits)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        """tantivy reports a failure as a `ValueError`, or as a panic, whose class cannot be imported."""
        try:
            yield
        except BaseException as error:
            if type(error).__name__ not in ("ValueError", "PanicException"):
                raise
            raise StoreError(
                f"The search terms in {self._folder} cannot be used ({error}). Check the free disk space, or delete "
                "that folder and open the index again: no passage is lost."
            ) from None


def _top(searcher: tantivy.Searcher, query: Query, k: int) -> dict[int, float]:
    limit = k + 1
    while True:
        found = searcher.search(query, min(limit, searcher.num_docs), count=False).hits
        scores = _levelled([score for score, _ in found])
        if len(found) < limit or scores[-1] < scores[k - 1]:
            kept = [score for score in scores if score >= scores[min(k, len(scores)) - 1]]
            return dict(zip(_rows(searcher, found[: len(kept)]), kept, strict=True))
        limit *= 8


def _each_matches(searcher: tantivy.Searcher, rows: Collection[int], options: Sequence[Query]) -> bool:
    # For a few rows, a union of terms is several times quicker than a set of them.
    among = _any(Query.term_query(_SCHEMA, "row", row, "basic") for row in rows)
    return len(searcher.search(_all(among, [_any(options)]), len(rows), count=False).hits) == len(rows)


def _rows(searcher: tantivy.Searcher, found: Sequence[tuple[float, tantivy.DocAddress]]) -> list[int]:
    return [int(row or 0) for row in searcher.fast_field_values("row", [address for _, address in found])]


def _levelled(scores: list[float]) -> list[float]:
    """tantivy adds 32-bit floats in no fixed order, so equal passages differ in the last digits. Make them equal."""
    for at in range(1, len(scores)):
        if scores[at] >= scores[at - 1] * (1 - 2e-6):
            scores[at] = scores[at - 1]
    return [float(f"{score:.6g}") for score in scores]


def _document(row: int, hit: Hit) -> tantivy.Document:
    words, grams = analysis.document_terms(searched_text(hit))
    document = tantivy.Document()
    document.add_unsigned("row", row)
    document.add_text("words", words)
    document.add_text("grams", grams)
    held = [_facet(key, value) for key, values in facets(hit).items() for value in (None, *values)]
    document.add_text("facets", " ".join(held))
    return document


def _facet(key: str, value: str | None) -> str:
    """The term for having `value` under `key`, or for having the key at all. Hashed, as a term's length is limited."""
    return sha256(json.dumps([key, value]).encode()).hexdigest()[:32]


def _filters(allowed: Mapping[str, Sequence[Scalar]]) -> list[Query]:
    filters = []
    for key, values in allowed.items():
        terms = [_facet(key, canonical(value)) for value in values if value is not None]
        options = [Query.term_set_query(_SCHEMA, "facets", terms)]
        if None in values:
            options.append(Query.all_query().and_must_not_match(_term("facets", _facet(key, None))))
        filters.append(_any(options))
    return filters


@lru_cache(maxsize=1 << 14)
def _gram(gram: str) -> Query:
    return Query.boost_query(_term("grams", gram), _GRAM_WEIGHT)


def _all(scored: Query, required: Sequence[Query]) -> Query:
    return scored.and_must_match(*(Query.const_score_query(query, 0.0) for query in required)) if required else scored


def _term(field: str, text: str) -> Query:
    return Query.term_query(_SCHEMA, field, text, "basic" if field == "facets" else "freq")


def _any(queries: Iterable[Query], at_least: int = 1) -> Query:
    return Query.boolean_query([(Occur.Should, query) for query in queries], at_least)
