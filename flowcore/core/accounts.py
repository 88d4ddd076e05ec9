"""Accounts: what a run has spent, and what each part of it that has a budget has."""

from collections.abc import Callable
from typing import TypeAlias

import attrs

from flowcore.core.errors import FlowError, LimitExceeded
from flowcore.core.limits import Budget
from flowcore.core.usage import Usage

Pricer: TypeAlias = Callable[[str, Usage, float | None], float | None]
"""The dollars that a model charges for a usage at a time, if that is known."""

UNKNOWN_MODEL = "unknown"
"""The name that a call is priced under if its handler named no model."""


@attrs.define(eq=False)
class Account:
    """`cost` is that of the calls with a known price. `unpriced` is the model of the first that has none."""

    budget: Budget | None = None
    tokens: int = 0
    cost: float = 0.0
    unpriced: str | None = None

    @classmethod
    def of(cls, budget: Budget) -> "Account":
        if not isinstance(budget, Budget):
            raise FlowError(f"A budget is given as Budget(tokens=50_000) or Budget(cost=0.25), not {budget!r:.80}.")
        return cls(budget)

    def charge(self, usage: Usage, cost: float | None, model: str | None) -> None:
        self.tokens += usage.total_tokens
        if cost is not None:
            self.cost = round(self.cost + cost, 12)  # Otherwise the sum would depend on the order of the calls.
        elif usage.total_tokens:
            self.unpriced = self.unpriced or model or UNKNOWN_MODEL

    @property
    def counts_money(self) -> bool:
        return self.budget is not None and self.budget.cost is not None

    @property
    def is_spent(self) -> bool:
        amounts = ((self.tokens, self.budget.tokens), (self.cost, self.budget.cost)) if self.budget else ()
        return any(most is not None and spent >= most for spent, most in amounts)


def no_price(model: str) -> LimitExceeded:
    return LimitExceeded(
        f"There is no price for the model {model!r}, so a limit or a budget in money cannot be kept. Give its dollars "
        f"for a million tokens, as in Limits(prices={{{model!r}: (input, output)}}), and resume the run to go on."
    )
