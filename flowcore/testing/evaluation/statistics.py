"""Student's t interval, and the spread between repeats."""

import math
from collections.abc import Iterable, Sequence
from functools import cache
from statistics import fmean, stdev, variance

CONFIDENCE = 0.95


def interval(differences: Sequence[float]) -> tuple[float, float] | None:
    """Where the mean of the differences lies for all cases like these. One difference alone says nothing of that."""
    if (count := len(differences)) < 2:
        return None
    mean, margin = fmean(differences), critical_t(count - 1) * stdev(differences) / math.sqrt(count)
    return mean - margin, mean + margin


def spread(groups: Iterable[Sequence[float]]) -> float | None:
    """The standard deviation within a group, pooled over the groups."""
    repeated = [group for group in groups if len(group) > 1]
    if not repeated:
        return None
    return math.sqrt(fmean([variance(group) for group in repeated], [len(group) - 1 for group in repeated]))


@cache
def critical_t(freedom: int) -> float:
    """The t that `CONFIDENCE` of the distribution lies within, found by bisecting the angle atan(t / sqrt(freedom))."""
    low, high = 0.0, math.pi / 2
    for _ in range(55):
        middle = (low + high) / 2
        low, high = (middle, high) if _within(middle, freedom) < CONFIDENCE else (low, middle)
    return math.sqrt(freedom) * math.tan(low)


def _within(angle: float, freedom: int) -> float:
    """With whole degrees of freedom, the distribution function is a finite series in the angle's cosine."""
    cosine, odd = math.cos(angle), freedom % 2
    total, term = 0.0, cosine if odd else 1.0
    for power in range(odd, freedom - 1, 2):
        total += term
        term *= cosine * cosine * (power + 1) / (power + 2)
    return (angle + math.sin(angle) * total) * 2 / math.pi if odd else math.sin(angle) * total
