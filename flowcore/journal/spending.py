"""What a run cost, in all and in parts."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Literal, Protocol

import attrs

from flowcore.core import UNKNOWN_MODEL, FlowError, Pricer, Prices, Usage

# Ollama's "deepseek-r1:8b" runs on the user's own machine, and is not the hosted model whose name it begins with.
_OLLAMA_TAG = re.compile(r":(latest|[\d.x]+[bm]\b)", re.IGNORECASE)


class Charged(Protocol):
    @property
    def node(self) -> str: ...
    @property
    def model(self) -> str | None: ...
    @property
    def usage(self) -> Usage: ...
    @property
    def time(self) -> float | None: ...


@attrs.frozen
class _Charge:
    node: str
    model: str
    usage: Usage
    time: float | None
    cost: float | None


@attrs.frozen(eq=False)
class RunUsage(Usage):
    """Failed calls count. Outcomes reused from an earlier attempt or another run do not."""

    _charges: tuple[_Charge, ...] = attrs.field(default=(), repr=False)

    @classmethod
    def of(cls, effects: Iterable[Charged]) -> "RunUsage":
        made = ((effect, getattr(effect, "cost", None)) for effect in effects)
        charges = tuple(
            _Charge(e.node, e.model or UNKNOWN_MODEL, e.usage, e.time, cost)
            for e, cost in made
            if e.usage.total_tokens or cost
        )
        return cls(**attrs.asdict(sum((charge.usage for charge in charges), Usage())), charges=charges)

    def by(self, what: Literal["node", "model"]) -> dict[str, Usage]:
        if what not in ("node", "model"):
            raise FlowError(f"usage.by takes 'node' or 'model', not {what!r}.")
        totals: dict[str, Usage] = {}
        for charge in self._charges:
            key = charge.node if what == "node" else charge.model
            totals[key] = totals.get(key, Usage()) + charge.usage
        return totals

    def cost(self, prices: Prices | None = None) -> float:
        """The cost in US dollars, as recorded or else at list prices. A model with no known price is an error.

        `prices` overrides both. It has a model's price for a million input tokens and for a million output tokens.
        """
        return sum((_cost(charge, prices or {}) for charge in self._charges), 0.0)

    def __eq__(self, other: object) -> bool:
        return Usage() + self == Usage() + other if isinstance(other, Usage) else NotImplemented

    def __hash__(self) -> int:
        return hash(Usage() + self)


def price_of(prices: Prices, otherwise: Pricer, model: str, usage: Usage, time: float | None) -> float | None:
    if price := prices.get(model) or prices.get(model.partition("/")[2]):
        return (usage.input_tokens * price[0] + usage.output_tokens * price[1]) / 1e6
    return otherwise(model, usage, time)


def _cost(charge: _Charge, prices: Prices) -> float:
    model, recorded = charge.model, charge.cost
    otherwise: Pricer = list_price if recorded is None else lambda *_: recorded
    cost = price_of(prices if charge.usage.total_tokens else {}, otherwise, model, charge.usage, charge.time)
    if cost is None:
        raise FlowError(
            f"There is no price for the model {model!r}. Give its dollars for a million tokens, as in"
            f" cost({{{model!r}: (input, output)}}), or upgrade genai-prices if the model is new."
        )
    return cost


def list_price(model: str, usage: Usage, time: float | None) -> float | None:
    """Each call is priced alone, since a price may depend on the length of the prompt and on the time."""
    model = model.removeprefix("models/")
    if model == UNKNOWN_MODEL or _OLLAMA_TAG.search(model):
        return None
    import genai_prices

    counts = genai_prices.Usage(
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cache_read_tokens=usage.cached_tokens,
        cache_write_tokens=usage.cache_write_tokens,
    )
    when = datetime.fromtimestamp(time, UTC) if time else None
    # A name that its maker does not list may be a reseller's: "maker/model" at OpenRouter, "maker.model" at Bedrock.
    resellers = ["openrouter"] if "/" in model else ["aws"] if re.match(r"[a-z]+\.", model) else []
    for seller in (None, *resellers):
        with suppress(LookupError, ValueError):
            found = genai_prices.calc_price(counts, model, provider_id=seller, genai_request_timestamp=when)
            if found.total_price or model.endswith(":free"):  # The list has some models with no price at all.
                return float(found.total_price)
    return None
