"""Retries and timeouts. One implementation of each serves both effects and whole flows."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import attrs

from flowcore.core.builtins import Random, Sleep, check_seconds
from flowcore.core.errors import EffectError, FlowError
from flowcore.core.machine import (
    NO_SLOT,
    Cause,
    DecisionDraft,
    Fiber,
    Frame,
    Group,
    Job,
    Retrying,
    Steps,
    failure_of,
    outcomes_since,
)

T = TypeVar("T")

_NEVER_STARTED = "never started, since all the slots of Limits.concurrency were taken. Raise that, or the timeout."


@attrs.frozen(kw_only=True)
class Policy:
    """Up to `attempts` tries. The first wait is `delay` seconds, and each is `backoff` times the last, up to
    `max_delay`; `jitter` is the share by which chance lengthens or shortens one. A server's Retry-After is a floor.
    """

    attempts: int = 3
    delay: float = 0.2
    backoff: float = 2.0
    max_delay: float = 30.0
    jitter: float = 0.2

    def __attrs_post_init__(self) -> None:
        if type(self.attempts) is not int or self.attempts < 1:
            raise FlowError(f"retry takes attempts=1 or more, counting the first, not {self.attempts!r}.")
        for name in ("delay", "backoff", "max_delay", "jitter"):
            if check_seconds(getattr(self, name), f"retry({name}=...)") < 0 or self.jitter > 1:
                raise FlowError("retry takes no negative delay, backoff or max_delay, and a jitter from 0 to 1.")

    def allows(self, attempt: int, error: EffectError) -> bool:
        return attempt < self.attempts and error.transient and not error.in_doubt

    def back_off(self, fiber: Fiber, frame: Frame, mark: Cause | None, attempt: int, error: EffectError) -> Steps[None]:
        """Wait after `attempt`, with requests made in `frame`."""
        log, past, made = fiber.scheduler.log, fiber.scheduler.past, outcomes_since(mark, fiber.causes)
        outer, fiber.frame = fiber.frame, frame
        try:
            delay = min(self.max_delay, self.delay * self.backoff ** min(attempt - 1, 100))
            if self.jitter and delay:
                delay = min(self.max_delay, delay * (1 + self.jitter * (2 * (yield from Random()) - 1)))
            delay = round(max(delay, error.retry_after or 0), 6)
            if log.watch and not (past and past.holds(f"{frame.prefix}Sleep#0")):
                for cause in made:
                    if isinstance(cause.what, Job):
                        log.stream(cause.what, None)
                where = frame.prefix.rpartition("/backoff:")[0]
                log.tell(Retrying, where, frame.node, attempt + 1, delay, error)
            yield from Sleep(delay)
        finally:
            fiber.frame = outer


def limited(
    fiber: Fiber,
    seconds: float,
    address: str,
    node: str,
    start: Callable[[Fiber], Steps[T]],
    adopt: Callable[[Fiber], None],
) -> Steps[T]:
    """Run `start(child)` for at most `seconds`. However that ends, `adopt(child)` is called."""
    scheduler, group, mark = fiber.scheduler, Group(fiber), fiber.causes
    child = group.child()
    timer = child.timer = scheduler.start_timer(child, seconds, address, node)

    def script() -> Steps[None]:
        try:
            group.start(child, start(child))
            yield from group.wait()
        finally:
            scheduler.drop_timer(timer)

    try:
        yield from group.run(script())
    finally:
        adopt(child)
    if child.timed_out is None:
        return child.value  # type: ignore[no-any-return]
    made = [cause.what for cause in outcomes_since(mark, fiber.causes)]
    fiber.causes = Cause(child.timed_out.order, timer, fiber.causes)
    late = [job.kind.tag for job in made if isinstance(job, Job) and job.cancelled and not (job.safe or job.failure)]
    queued = [job.kind.tag for job in made if isinstance(job, Job) and job.failure and job.failure.message == NO_SLOT]
    notes = [f"Its {tag} finished all the same." for tag in late]
    notes += [f"Its {tag} {_NEVER_STARTED}" for tag in dict.fromkeys(queued)]
    error = EffectError(
        " ".join([f"{node!r} timed out after {seconds:g} s.", *notes]),
        kind="timeout",
        transient=True,
        in_doubt=any(failure.in_doubt for failure in map(failure_of, made) if failure),
        partial=next((job.failure.partial for job in reversed(made) if isinstance(job, Job) and job.failure), ""),
    )
    error.address = address
    group.overtaken_by(error)
    raise error


class Savepoint:
    """Where a fiber stood before a flow that may fail."""

    def __init__(self, fiber: Fiber) -> None:
        self.fiber, self.state, self.after, self.causes = fiber, fiber.state, fiber.after, fiber.causes
        self.size = len(fiber.visits)
        self.undone: list[str] = []

    def roll_back(self) -> None:
        fiber = self.fiber
        self.undone = [visited.address for visited in fiber.visits[self.size :]]
        fiber.state, fiber.after = self.state, self.after
        del fiber.visits[self.size :]

    def record(self, address: str, kept: list[str]) -> None:
        effects = [cause.what.address for cause in outcomes_since(self.causes, self.fiber.causes)]
        value: dict[str, Any] = {"visits": self.undone, "effects": effects, "kept": kept}
        self.fiber.scheduler.record(undo := DecisionDraft(address, "undo", value))
        self.fiber.scheduler.add_cause(self.fiber, undo)
