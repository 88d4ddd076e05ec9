"""Searching side by side, and saying what could not be searched."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import attrs
from attrs.validators import deep_mapping, ge, instance_of, le

from flowcore.core import Effect, EffectError, gather
from flowcore.effects import Fact, Hit, Neighbours, Rerank, Search
from flowcore.steps.rag_chat import selection

KEPT_BY_TYPE: Mapping[str, int] = {"book": 10, "video": 10, "qa": 10, "knowledge": 5}
KEPT_OF_OTHER_TYPES, FETCHED, KEPT_IN_GENERAL, MAX_FACTS = 10, 30, 15, 30


@attrs.frozen(kw_only=True)
class Retrieval:
    """Where to search and how much to keep. With no `sources` named, all are searched. `mmr=1` turns MMR off."""

    sources: tuple[str, ...] = attrs.field(default=(), validator=instance_of((tuple, list)))
    web_source: str = "web"
    where: Mapping[str, Any] = attrs.field(factory=dict, hash=False)
    general: bool = False
    max_by_type: Mapping[str, int] = attrs.field(
        factory=dict, hash=False, validator=deep_mapping(instance_of(str), ge(0))
    )
    mmr: float = attrs.field(default=0.65, validator=[ge(0), le(1)])
    filter_by_taxonomy: bool = False
    relations: tuple[str, ...] = ()

    @property
    def limits(self) -> dict[str, int]:
        return {**KEPT_BY_TYPE, **self.max_by_type}


@attrs.frozen
class Found:
    """`failed_sources` has the error of each source that is down, and `warnings` whatever else went wrong."""

    hits: tuple[Hit, ...] = ()
    facts: tuple[Fact, ...] = ()
    failed_sources: Mapping[str, str] = attrs.field(factory=dict, hash=False)
    warnings: tuple[str, ...] = ()


def retrieve(
    queries: Sequence[str],
    options: Retrieval = Retrieval(),
    *,
    documents: bool = True,
    web_domains: Sequence[str] = (),
    max_web_results: int = 10,
    categories: Sequence[str] = (),
    concepts: Sequence[str] = (),
    rerank: bool = False,
) -> Effect[Found, Search | Rerank | Neighbours]:
    """The passages for `queries`, of which the first is the question itself, and the facts around `concepts`.

    If a source is down and the others have nothing, this fails: an empty result means that there is nothing to find.
    """
    web = [
        Search(query, k=max_web_results, source=options.web_source, where={"domain": domain})
        for query in queries[:1]  # each is paid for
        for domain in dict.fromkeys(web_domains)
    ]
    own, online, (facts, graph_warnings) = yield from gather(
        _search_documents(queries if documents else (), options, categories),
        _search(web),
        _facts(concepts, options.relations),
    )
    hits = selection.merged(_rankings(own + online))
    errors = [reply for _, reply in own + online if isinstance(reply, EffectError)]
    if errors and not hits:
        raise _together(errors)

    def quota(hit: Hit) -> tuple[Hashable, int]:
        if options.general:
            return None, KEPT_IN_GENERAL
        if hit.source_type == "web" and "web" not in options.limits:
            return ("web", str(hit.metadata.get("domain"))), max_web_results
        return hit.source_type, options.limits.get(hit.source_type, KEPT_OF_OTHER_TYPES)

    if options.mmr < 1:
        hits = selection.limited(selection.mmr(hits, options.mmr), quota)
    hits, rank_warnings = (yield from _reranked(queries[0], hits)) if rerank and hits else (hits, ())
    return Found(tuple(selection.limited(hits, quota)), facts, _failures(own + online), graph_warnings + rank_warnings)


_Answered = list[tuple[Search, tuple[Hit, ...] | EffectError]]


def _search_documents(
    queries: Sequence[str], options: Retrieval, categories: Sequence[str]
) -> Effect[_Answered, Search]:
    """A category is a guess at what the user meant, so a search that it leaves empty is made again without it."""
    if options.filter_by_taxonomy and categories and "taxonomy" not in options.where:
        answered = yield from _search(
            list(_searches(queries, options, {**options.where, "taxonomy": list(categories)}))
        )
        if any(reply for _, reply in answered if not isinstance(reply, EffectError)):
            return answered
    return (yield from _search(list(_searches(queries, options, options.where))))


def _searches(queries: Sequence[str], options: Retrieval, where: Mapping[str, Any]) -> Iterator[Search]:
    """Each type that has a limit is asked for by name too, so that no other can crowd it out."""
    by_type = {} if options.general or "source_type" in where else options.limits
    for query in queries:
        for source in options.sources or (None,):
            yield Search(query, k=FETCHED, source=source, where=dict(where) or None)
            for kind, most in by_type.items():
                if most and kind != "web":
                    yield Search(query, k=most, source=source, where={**where, "source_type": kind})


def _search(searches: Sequence[Search]) -> Effect[_Answered, Search]:
    def one(search: Search) -> Effect[tuple[Hit, ...] | EffectError, Search]:
        try:
            return (yield from search)
        except EffectError as error:
            return error

    return list(zip(searches, (yield from gather(*map(one, searches))), strict=True))


def _rankings(answered: _Answered) -> list[list[Hit]]:
    """A search by type only lengthens the ranking of all types, since the best of a type may be a poor match."""
    rankings: defaultdict[Hashable, list[Hit]] = defaultdict(list)
    for search, reply in answered:
        if not isinstance(reply, EffectError):
            rankings[search.query, search.source, str((search.where or {}).get("domain"))] += _unannotated(reply)
    return list(rankings.values())


def _unannotated(hits: Sequence[Hit]) -> list[Hit]:
    return [
        attrs.evolve(hit, metadata={key: value for key, value in hit.metadata.items() if key != "failed_sources"})
        for hit in hits
    ]


def _failures(answered: _Answered) -> dict[str, str]:
    """A search of several sources notes on its hits which of them failed. One that found nothing raises instead."""
    failed: dict[str, str] = {}
    for _, reply in answered:
        noted = reply[0].metadata.get("failed_sources") if isinstance(reply, tuple) and reply else None
        failed |= {str(name): str(error) for name, error in noted.items()} if isinstance(noted, Mapping) else {}
    for search, reply in answered:
        if isinstance(reply, EffectError) and not any(known in reply.message for known in failed.values()):
            failed.setdefault(search.source or "*", reply.message)
    return failed


def _together(errors: Sequence[EffectError]) -> EffectError:
    return EffectError(
        "\n".join(dict.fromkeys(error.message for error in errors)),
        kind=errors[0].kind,
        transient=any(error.transient for error in errors),
        retry_after=max(error.retry_after or 0 for error in errors) or None,
    )


def _facts(
    concepts: Sequence[str], relations: tuple[str, ...]
) -> Effect[tuple[tuple[Fact, ...], tuple[str, ...]], Neighbours]:
    try:
        facts = (yield from Neighbours(tuple(concepts), k=MAX_FACTS, relations=relations)) if concepts else ()
    except EffectError as error:
        return (), (f"The knowledge graph failed, so the answer lacks its facts: {error.message}",)
    return tuple(dict.fromkeys(facts))[:MAX_FACTS], ()


def _reranked(query: str, hits: list[Hit]) -> Effect[tuple[list[Hit], tuple[str, ...]], Rerank]:
    try:
        scores = yield from Rerank(query, tuple(hits))
        if len(scores) != len(hits) or not all(map(math.isfinite, scores)):
            raise EffectError("It must give a finite score for each hit.")
    except EffectError as error:
        return hits, (f"The reranker failed, so the passages keep their order: {error.message}",)
    return selection.by_score(hits, scores), ()
