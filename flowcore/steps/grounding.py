"""Answer a question from what several sources find."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import attrs

from flowcore.core import Effect, EffectError, gather
from flowcore.effects import Chat, Hit, Search
from flowcore.steps.replies import whole_text

_RRF_OFFSET = 60
_PASSAGE_CHARACTERS = 1500


@attrs.frozen
class Grounded:
    answer: str
    citations: tuple[str, ...]


def rag(
    query: str,
    stores: Sequence[str] = (),
    *,
    k: int = 5,
    instructions: str | None = None,
    model: str | None = None,
    where: Mapping[str, Any] | None = None,
) -> Effect[Grounded, Search | Chat]:
    """Answer `query` from the best `k` passages of the sources named `stores`, or of all if none is named.

    `where` filters the passages.
    With no hits there is no answer and no model call. A source that failed is named in the answer, or raised.
    """
    names: Sequence[str | None] = stores or [None]
    found = yield from gather(*(_searched(Search(query, k=k, source=name, where=where)) for name in names))
    failures = {name: error for name, error in zip(names, found, strict=True) if isinstance(error, EffectError)}
    hits = fused([ranking for ranking in found if not isinstance(ranking, EffectError)], k)
    if not hits:
        if failures:
            raise next(iter(failures.values()))
        return Grounded("", ())
    passages = "\n\n".join(f"[{hit.id}] {hit.text[:_PASSAGE_CHARACTERS]}" for hit in hits)
    system = instructions or "Answer the question from the passages alone. If they do not hold the answer, say so."
    reply = yield from Chat(f"{passages}\n\nQuestion: {query}", system=system, model=model)
    answer = whole_text(reply, "answer").strip()
    if failed := [*failures, *hits[0].metadata.get("failed_sources", ())]:
        answer += f"\n\n(These sources could not be searched: {', '.join(map(str, failed))}.)"
    return Grounded(answer, tuple(hit.id for hit in hits))


def fused(rankings: Iterable[Sequence[Hit]], k: int) -> list[Hit]:
    """The best `k` by reciprocal rank fusion, ties by id. Hits that share an id are one, with the first's text."""
    first: dict[str, Hit] = {}
    shares: defaultdict[str, list[float]] = defaultdict(list)
    for ranking in rankings:
        for hit in ranking:
            first.setdefault(hit.id, hit)
        for rank, id in enumerate(dict.fromkeys(hit.id for hit in ranking), 1):
            shares[id].append(1 / (_RRF_OFFSET + rank))
    return sorted(first.values(), key=lambda hit: (-math.fsum(shares[hit.id]), hit.id))[:k]


def _searched(request: Search) -> Effect[tuple[Hit, ...] | EffectError, Search]:
    try:
        return (yield from request)
    except EffectError as error:
        if error.kind == "unknown_source":  # a slip in the flow, and no outage
            raise
        return error
