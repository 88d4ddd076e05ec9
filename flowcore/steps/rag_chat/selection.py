"""From all that the searches found to the passages that are kept."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence

import attrs

from flowcore.effects import Hit
from flowcore.steps.rag_chat.words import vocabulary


def merged(rankings: Iterable[Sequence[Hit]]) -> list[Hit]:
    """One ranking, in which the first of the hits with one url, snippet and text stands for them all.

    Scores of different searches cannot be compared, so a hit scores the sum of 1 / rank, scaled to make the best 1.
    """
    first: dict[Hashable, Hit] = {}
    shares: defaultdict[Hashable, dict[int, float]] = defaultdict(dict)
    for search, ranking in enumerate(rankings):
        for rank, hit in enumerate(ranking, 1):
            key = (hit.url, str(hit.metadata.get("snippet", "")), hit.text)
            first.setdefault(key, hit)
            shares[key].setdefault(search, 1 / rank)
    scores = {key: math.fsum(share.values()) for key, share in shares.items()}
    top = max(scores.values(), default=1.0)
    return by_score(first.values(), [scores[key] / top for key in first])


def by_score(hits: Iterable[Hit], scores: Iterable[float]) -> list[Hit]:
    """`hits` with these scores, best first. Ties keep their order."""
    scored = (attrs.evolve(hit, score=score) for hit, score in zip(hits, scores, strict=True))
    return sorted(scored, key=lambda hit: -hit.score)


def mmr(hits: Sequence[Hit], weight: float) -> list[Hit]:
    """Maximal marginal relevance: each hit in turn is the best by its score less its likeness to one before it."""
    vocabularies = [vocabulary(hit.text) for hit in hits]
    likeness = dict.fromkeys(range(len(hits)), 0.0)
    chosen: list[Hit] = []
    while likeness:
        best = max(likeness, key=lambda at: weight * hits[at].score - (1 - weight) * likeness[at])
        chosen.append(hits[best])
        del likeness[best]
        for at, known in likeness.items():
            likeness[at] = max(known, _jaccard(vocabularies[at], vocabularies[best]))
    return chosen


def limited(hits: Iterable[Hit], quota: Callable[[Hit], tuple[Hashable, int]]) -> list[Hit]:
    """The first so many of each group. `quota` gives a hit's group, and how many that may have."""
    taken: Counter[Hashable] = Counter()
    kept = []
    for hit in hits:
        group, most = quota(hit)
        taken[group] += 1
        if taken[group] <= most:
            kept.append(hit)
    return kept


def _jaccard(one: frozenset[str], other: frozenset[str]) -> float:
    shared = len(one & other)
    return shared and shared / (len(one) + len(other) - shared)
