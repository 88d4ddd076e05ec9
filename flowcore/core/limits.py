"""How much a run may do."""

import math
from collections.abc import Mapping
from typing import Any, TypeAlias

import attrs

from flowcore.core.editions import ADDED
from flowcore.core.errors import FlowError, LimitExceeded

Prices: TypeAlias = Mapping[str, tuple[float, float]]
"""For each model, the US dollars for a million input tokens and for a million output tokens."""


def _at_least(least: int, kind: Any, optional: bool = False) -> Any:
    def check(owner: object, field: Any, value: Any) -> None:
        fits = type(value) is not bool and isinstance(value, kind) and value >= least
        if not (fits or (optional and value is None)):
            what = "a whole number" if kind is int else "a number"
            option = f"{type(owner).__name__}({field.name}=...)"
            raise FlowError(f"{option} takes {what} of at least {least}, not {value!r}.")

    return check


def _prices(given: Prices) -> Prices:
    def is_price(pair: object) -> bool:
        is_pair = isinstance(pair, tuple | list) and len(pair) == 2
        return is_pair and all(type(part) in (int, float) and 0 <= part < math.inf for part in pair)  # type: ignore[attr-defined]

    if not (isinstance(given, Mapping) and all(isinstance(name, str) and is_price(given[name]) for name in given)):
        raise FlowError(
            "Limits(prices=...) takes each model's dollars for a million input and a million output tokens, "
            f"as in {{'my-model': (0.5, 2.0)}}, not {given!r:.80}."
        )
    return {name: (float(pair[0]), float(pair[1])) for name, pair in given.items()}


@attrs.frozen(kw_only=True)
class Limits:
    """Reaching one ends the run with `LimitExceeded`. It can be resumed under higher ones.

    `rounds` counts per loop, `effects` per node visit, and `tokens` and `cost` per run, all across resumes. `seconds`
    starts again on a resume. `concurrency` caps the handler calls in flight. `grace` is how many seconds an unsafe
    effect gets to finish once it is cancelled. `cost` is in US dollars, at list prices unless `prices` has the model's.
    """

    rounds: int = attrs.field(default=10_000, validator=_at_least(1, int))
    effects: int = attrs.field(default=10_000, validator=_at_least(0, int))
    seconds: float | None = attrs.field(default=None, validator=_at_least(0, int | float, optional=True))
    tokens: int | None = attrs.field(default=None, validator=_at_least(0, int, optional=True))
    concurrency: int = attrs.field(default=64, validator=_at_least(1, int))
    grace: float = attrs.field(default=30.0, validator=_at_least(0, int | float))
    cost: float | None = attrs.field(default=None, validator=_at_least(0, int | float, optional=True), metadata=ADDED)
    prices: Prices = attrs.field(factory=dict, converter=_prices, hash=False, metadata=ADDED)


@attrs.frozen(kw_only=True)
class Budget:
    """What a part of a flow may spend, in `tokens` or US dollars. Once it has, that part finishes with what it has."""

    tokens: int | None = attrs.field(default=None, validator=_at_least(0, int, optional=True))
    cost: float | None = attrs.field(default=None, validator=_at_least(0, int | float, optional=True))

    def __attrs_post_init__(self) -> None:
        if self.tokens is None and self.cost is None:
            raise FlowError("A Budget needs an amount, as in Budget(tokens=50_000) or Budget(cost=0.25).")


def exceeded(limit: str, value: float, what: str) -> LimitExceeded:
    return LimitExceeded(f"{what}: the limit is Limits({limit}={value}). Resume the run under a higher one to go on.")
