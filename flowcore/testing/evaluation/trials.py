"""A trial: one run of one variant on one case, and what its recording says of how it went and what it cost."""

from collections.abc import Iterable, Mapping
from typing import Literal, TypeAlias

import attrs

from flowcore.core import NEED_NO_HANDLER, FlowError, Prices, Request, without_attempts
from flowcore.journal import Outcome, Recording, RunUsage
from flowcore.testing.evaluation import sandbox

Status: TypeAlias = Literal["done", "failed", "needs_stand_in", "would_go_live", "unfinished"]

_BUILT_IN = frozenset(kind.request_tag for kind in NEED_NO_HANDLER if issubclass(kind, Request))
_REFUSALS: dict[str, Status] = {
    sandbox.NEEDS_STAND_IN: "needs_stand_in",
    sandbox.NO_HANDLER: "failed",
    sandbox.DRY_RUN: "would_go_live",
}


@attrs.frozen
class Spending:
    """What some calls took. `dollars` is None if a model has no known price, and `seconds` adds up the calls' times."""

    calls: float = 0
    tokens: float = 0
    dollars: float | None = 0.0
    seconds: float = 0.0

    @classmethod
    def of(cls, calls: Iterable[Outcome], prices: Prices | None) -> "Spending":
        calls = list(calls)
        usage = RunUsage.of(calls)
        try:
            dollars = usage.cost(prices)
        except FlowError:
            dollars = None
        return cls(len(calls), usage.total_tokens, dollars, sum(call.seconds for call in calls))

    def __add__(self, other: "Spending") -> "Spending":
        dollars = None if self.dollars is None or other.dollars is None else self.dollars + other.dollars
        return Spending(self.calls + other.calls, self.tokens + other.tokens, dollars, self.seconds + other.seconds)

    def __truediv__(self, runs: int) -> "Spending":
        dollars = None if self.dollars is None else self.dollars / runs
        return Spending(self.calls / runs, self.tokens / runs, dollars, self.seconds / runs)


@attrs.frozen
class Trial:
    """`problem` says why it is not done, or why a score is missing. A score of None does not apply to the case.

    `paid` is what went live, and `judging` what its scores took. `whole` counts reused calls as they were recorded, and
    so is what such a run takes in production. Only a recorded run can be `"unfinished"`, as when it is paused.
    """

    variant: str
    case: str
    repeat: int
    status: Status
    problem: str = ""
    affected: bool = False
    scores: Mapping[str, float | None] = attrs.field(factory=dict)
    paid: Spending = Spending()
    whole: Spending = Spending()
    judging: Spending = Spending()
    recording: Recording | None = attrs.field(default=None, repr=False)


def verdict_of(recording: Recording) -> tuple[Status, str]:
    """How a run in a sandbox went. What the sandbox refused decides, even if a node went on from that."""
    for outcome in recording.stored.effects:
        if outcome.source == "machine" and outcome.error and outcome.error.kind in _REFUSALS:
            return _REFUSALS[outcome.error.kind], f"At {outcome.address}: {outcome.error.message}"
    ended = recording.ended
    if ended and ended.pending:  # An earlier turn of its thread made the same unsafe effect, and then failed.
        return "needs_stand_in", f"At {ended.pending[0].address}: the run waits for a person."
    if ended and ended.error:
        return "failed", f"At {ended.error.node or 'its end'}: {ended.error.type}: {ended.error.message}"
    return "done", ""


def calls_in(recording: Recording) -> list[Outcome]:
    """The effects that a run had its own handlers perform."""
    outcomes = (entry for entry in recording.entries if isinstance(entry, Outcome))
    return [one for one in outcomes if one.source == "handler" and one.time is not None and one.kind not in _BUILT_IN]


def reused_in(recording: Recording, original: Recording) -> list[Outcome]:
    """The calls of `original` that its fork did not make again. One that lost its race before it could start is one."""
    spared = (one for one in recording.stored.effects if one.source == "fork" or (one.cancelled and one.time is None))
    reused = {without_attempts(one.address) for one in spared}
    return [call for call in calls_in(original) if without_attempts(call.address) in reused]


def actions_in(recording: Recording) -> int:
    """How many times the run has acted on the world or asked a person."""
    actions = filter(sandbox.is_action, recording.stored.effects)
    return len({without_attempts(action.address) for action in actions if not (action.error or action.cancelled)})
