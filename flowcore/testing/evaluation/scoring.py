"""A score as a flow of one node, so that a judge's calls are recorded and reused as any others are."""

import math
from collections.abc import Callable, Generator, Mapping
from numbers import Real
from typing import Any, TypeAlias

import attrs

from flowcore.core import Effect, FlowError, Node, Patch, Request, node
from flowcore.core.values import brief
from flowcore.journal import Recording
from flowcore.runtime import Run

Score: TypeAlias = Callable[[Run[Any], Recording | None], Any]


@attrs.frozen
class Scored:
    value: bool | float | None = None


def scores_of(given: Any) -> dict[str, Score]:
    if not isinstance(given, Mapping) or not all(isinstance(name, str) and callable(fn) for name, fn in given.items()):
        raise FlowError(f'scores takes a dict such as {{"right": lambda run, original: ...}}, not {brief(given)}.')
    return dict(given)


def scoring(name: str, fn: Score, run: Run[Any], original: Recording | None) -> Node[Scored, Any]:
    @node
    def score(_: Scored) -> Effect[Patch[Scored]]:
        given = fn(run, original)
        if isinstance(given, Generator | Request):
            given = yield from given
        return Patch(value=_number(name, given))

    return score


def _number(name: str, given: Any) -> bool | float | None:
    """A judge's verdict counts as its `score`, and NumPy's scalars as Python's."""
    value = getattr(given, "score", given)
    value = value.item() if getattr(value, "shape", None) == () else value
    if value is None or isinstance(value, bool):
        return value
    if not isinstance(value, Real) or not math.isfinite(value):
        raise FlowError(
            f"The score {name!r} gave {brief(given)}. It must give a finite number, a bool, or an effect of one. "
            "Give None for a case that it does not apply to."
        )
    return float(value)
