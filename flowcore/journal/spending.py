"""What a run cost, in all and in parts."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Literal, Protocol

import attrs

from flowcore.core import FlowError, Usage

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


@attrs.frozen(eq=False)
class RunUsage(Usage):
    """Failed calls count. Outcomes reused from an earlier attempt or another run do not."""

    _charges: tuple[_Charge, ...] = attrs.field(default=(), repr=False)

    @classmethod
    def of(cls, effects: Iterable[Charged]) -> "RunUsage":
        charges = tuple(_Charge(e.node, e.model or "unknown", e.usage, e.time) for e in effects if e.usage.total_tokens)
        return cls(**attrs.asdict(sum((charge.usage for charge in charges), Usage())), charges=charges)

    def by(self, what: Literal["node", "model"]) -> dict[str, Usage]:
        if what not in ("node", "model"):
            raise FlowError(f"usage.by takes 'node' or 'model', not {what!r}.")
        totals: dict[str, Usage] = {}
        for charge in self._charges:
            key = charge.node if what == "node" else charge.model
            totals[key] = totals.get(key, Usage()) + charge.usage
        return totals

    def cost(self, prices: Mapping[str, tuple[float, float]] | None = None) -> float:
        """The cost in US dollars, at list prices. A model with no known price is an error.

        `prices` overrides the list. It has a model's price for a million input tokens and for a million output tokens.
        """
        return sum((_cost(charge, prices or {}) for charge in self._charges), 0.0)

    def __eq__(self, other: object) -> bool:
        return Usage() + self == Usage() + other if isinstance(other, Usage) else NotImplemented

    def __hash__(self) -> int:
        return hash(Usage() + self)


def _cost(charge: _Charge, prices: Mapping[str, tuple[float, float]]) -> float:
    model, usage = charge.model, charge.usage
    if price := prices.get(model) or prices.get(model.partition("/")[2]):
        return (usage.input_tokens * price[0] + usage.output_tokens * price[1]) / 1e6
    if (cost := _list_price(charge)) is None:
        raise FlowError(
            f"There is no price for the model {model!r}. Give its dollars for a million tokens, as in"
            f" cost({{{model!r}: (input, output)}}), or upgrade genai-prices if the model is new."
        )
    return cost


def _list_price(charge: _Charge) -> float | None:
    """Each call is priced alone, since a price may depend on the length of the prompt and on the time."""
    import genai_prices

    model, usage = charge.model.removeprefix("models/"), charge.usage
    if _OLLAMA_TAG.search(model):
        return None
    counts = genai_prices.Usage(
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cache_read_tokens=usage.cached_tokens,
        cache_write_tokens=usage.cache_write_tokens,
    )
    when = datetime.fromtimestamp(charge.time, UTC) if charge.time else None
    # A name that its maker does not list may be a reseller's: "maker/model" at OpenRouter, "maker.model" at Bedrock.
    resellers = ["openrouter"] if "/" in model else ["aws"] if re.match(r"[a-z]+\.", model) else []
    for seller in (None, *resellers):
        with suppress(LookupError, ValueError):
            found = genai_prices.calc_price(counts, model, provider_id=seller, genai_request_timestamp=when)
            if found.total_price or model.endswith(":free"):  # The list has some models with no price at all.
                return float(found.total_price)
    return None
