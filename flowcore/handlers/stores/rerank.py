"""The handler of `Rerank`."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import SupportsFloat

from flowcore.core import Builtin, EffectError, FlowError, Handlers
from flowcore.effects.search import Hit, Rerank


def reranker(score: Callable[[str, Sequence[Hit]], Iterable[SupportsFloat]]) -> Handlers[Builtin | Rerank]:
    """Answer `Rerank` with a plain function `score(query, hits)`, or a `VertexRanker`: one number a hit, in order."""
    if not callable(score):
        raise FlowError(f"reranker takes a function score(query, hits) or a VertexRanker, not {score!r}.")

    def rerank(request: Rerank) -> tuple[float, ...]:
        scores = tuple(map(float, score(request.query, request.hits))) if request.hits else ()
        if len(scores) != len(request.hits) or not all(map(math.isfinite, scores)):
            raise EffectError(
                f"The reranker gave {len(scores)} scores for {len(request.hits)} hits. "
                "It must give a finite number for each.",
                kind="rerank",
            )
        return scores

    return Handlers().on(Rerank, rerank)
