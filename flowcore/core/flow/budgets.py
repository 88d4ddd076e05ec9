"""Budgets: a part of a flow has an account of its own, and finishes with what it has once that is spent.

Parts that run at once may share an account, so what it holds at a given point depends on timing. It is therefore only
ever read through `RunInfo`, whose reply is recorded.
"""

from collections.abc import Callable
from typing import Never, TypeVar

from flowcore.core.accounts import Account
from flowcore.core.builtins import RunInfo
from flowcore.core.flow.control import as_effect
from flowcore.core.flow.plan import FlowPlan
from flowcore.core.limits import Budget
from flowcore.core.machine import HERE, Fiber, Frame, Steps
from flowcore.core.request import Effect, Work

T = TypeVar("T")
K = TypeVar("K")


def within(budget: Budget, effect: Work[T, K]) -> Effect[T, K]:
    """`effect`, with a budget of its own. Once that is spent, each agent in it answers from what it has."""
    work = as_effect(effect, "within")
    result: T = yield from _charged((yield HERE), budget, lambda: work)
    return result


def over_budget() -> Effect[bool, Never]:
    """Whether one of the budgets around this point is spent. Where there is none, this makes no request.

    `RunInfo` needs no handler, so it is left out of the type, as a retry's `Sleep` is.
    """
    fiber: Fiber = yield HERE
    return bool(fiber.accounts) and (yield from RunInfo()).over_budget  # type: ignore[misc]


def budgeted(body: FlowPlan, budget: Budget) -> FlowPlan:
    def run(fiber: Fiber, prefix: str) -> Steps[None]:
        return _charged(fiber, budget, lambda: iter(body.run(fiber, prefix) or ()))  # type: ignore[arg-type, return-value]

    return FlowPlan(run, body.shape, body.first)


def is_spent_at(fiber: Fiber, address: str, name: str) -> Steps[bool]:
    """`over_budget`, for a flow that is between two nodes."""
    outer, fiber.frame = fiber.frame, Frame(f"{address}/", name, None)
    try:
        return (yield from over_budget())
    finally:
        fiber.frame = outer


def _charged(fiber: Fiber, budget: Budget, start: Callable[[], Steps[T]]) -> Steps[T]:
    outer = fiber.accounts
    fiber.accounts = (*outer, Account.of(budget))
    try:
        return (yield from start())
    finally:
        fiber.accounts = outer
