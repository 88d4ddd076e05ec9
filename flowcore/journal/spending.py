"""What a run cost, in all and in parts."""

from collections.abc import Iterable, Mapping
from typing import Literal, Protocol

import attrs

from flowcore.core import FlowError, Usage


class Charged(Protocol):
    @property
    def node(self) -> str: ...
    @property
    def model(self) -> str | None: ...
    @property
    def usage(self) -> Usage: ...


@attrs.frozen(eq=False)
class RunUsage(Usage):
    """Failed calls count. Outcomes reused from an earlier attempt or another run do not."""

    _parts: tuple[tuple[str, str, Usage], ...] = attrs.field(default=(), repr=False)

    @classmethod
    def of(cls, effects: Iterable[Charged]) -> "RunUsage":
        parts = tuple((e.node, e.model or "unknown", e.usage) for e in effects if e.usage.total_tokens)
        total = sum((usage for *_, usage in parts), Usage())
        return cls(total.input_tokens, total.output_tokens, parts)

    def by(self, what: Literal["node", "model"]) -> dict[str, Usage]:
        if what not in ("node", "model"):
            raise FlowError(f"usage.by takes 'node' or 'model', not {what!r}.")
        totals: dict[str, Usage] = {}
        for node, model, usage in self._parts:
            key = node if what == "node" else model
            totals[key] = totals.get(key, Usage()) + usage
        return totals

    def cost(self, prices: Mapping[str, tuple[float, float]]) -> float:
        """`prices` has each model's price for a million input tokens and for a million output tokens."""
        total = 0.0
        for model, usage in self.by("model").items():
            price = prices.get(model) or prices.get(model.partition("/")[2])
            if price is None:
                raise FlowError(f"There is no price for the model {model!r}. Add {model!r}: (input, output).")
            total += (usage.input_tokens * price[0] + usage.output_tokens * price[1]) / 1e6
        return total

    def __eq__(self, other: object) -> bool:
        mine = (self.input_tokens, self.output_tokens)
        return mine == (other.input_tokens, other.output_tokens) if isinstance(other, Usage) else NotImplemented

    def __hash__(self) -> int:
        return hash(Usage(self.input_tokens, self.output_tokens))
