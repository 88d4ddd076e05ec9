"""Fibers: the lines of work in a run. Each is a generator, with the state as that generator sees it."""

from collections.abc import Callable, Generator, Iterator
from typing import Any, Generic, Never, TypeAlias

import attrs
from typing_extensions import TypeVar

from flowcore.core.accounts import Account
from flowcore.core.machine.drafts import After, VisitDraft
from flowcore.core.machine.job import Job
from flowcore.core.request import Effect
from flowcore.core.values import StateType

T = TypeVar("T")
S = TypeVar("S", default=Any)

Steps: TypeAlias = Generator[Any, Any, T]
"""Work for a fiber. It yields requests, `HERE` to be sent its fiber, or `WAIT` to sleep until it is woken."""

HERE: Any = object()
WAIT: Any = object()


class Cause:
    """One link in the chain of what led to a point in a fiber. A retry and a timeout look back along it.

    `what` is an outcome, an undo, or None where several chains meet. `order` is its place among the run's outcomes.
    """

    __slots__ = ("earlier", "order", "what")

    def __init__(self, order: int, what: Any, *earlier: "Cause | None") -> None:
        self.order, self.what, self.earlier = order, what, earlier


class Upstream:
    """In a fork, how the work upstream of a fiber compares with the original's.

    While it is the `SAME`, any outcome may be borrowed. Once it has `CHANGED`, none that is unsafe or a person's answer
    is. From where the caller asked to go `LIVE`, nothing is.
    """

    SAME, CHANGED, LIVE = range(3)


class Frame:
    """Where a node's effects get their addresses. The arms of a `gather` have frames of their own."""

    __slots__ = ("allowed", "counts", "node", "prefix", "requests", "whole")

    def __init__(self, prefix: str, node: str, allowed: tuple[type, ...] | None, whole: "Frame | None" = None) -> None:
        self.prefix, self.node, self.allowed = prefix, node, allowed
        self.counts: dict[str, int] = {}
        self.whole, self.requests = whole, 0  # The frame of the whole visit counts the requests of all its arms.

    def count(self, what: str) -> int:
        number = self.counts.get(what, 0)
        self.counts[what] = number + 1
        return number

    def under(self, segment: str) -> "Frame":
        return Frame(f"{self.prefix}{segment}/", self.node, self.allowed, self.whole or self)


@attrs.define(eq=False)
class Fiber(Generic[S]):
    """`S` is its scheduler's class. A fiber is `cancelling` until `Cancelled` is thrown in, and then `cancelled`."""

    scheduler: S
    schema: StateType
    state: Any
    after: After
    causes: Cause | None
    visits: list[VisitDraft]
    timer: Job | None = None  # This is the nearest timeout around it.
    round: int = 0
    upstream: int = Upstream.SAME
    accounts: tuple[Account, ...] = ()  # These are of the budgets around it.
    work: Any = None
    frame: Frame = None  # type: ignore[assignment]  # It is set wherever a request can be made.
    job: Job | None = None  # This is what the fiber waits for.
    parent: "Fiber[S] | None" = None  # This is the fiber that waits for it, while it runs.
    race: object = None  # This is the race that it is an arm of.
    on_end: "Callable[[Fiber[S]], None] | None" = None
    wake: Callable[[], None] | None = None  # It is set while the fiber sleeps until its children end.
    cancelling: bool = False
    cancelled: bool = False
    timed_out: Cause | None = None  # This is its own timeout, once that has run out.
    ended: bool = False
    value: Any = None
    error: BaseException | None = None

    def lineage(self) -> "Iterator[Fiber[S]]":
        """This fiber, and each one that it works for."""
        fiber: Fiber[S] | None = self
        while fiber is not None:
            yield fiber
            fiber = fiber.parent

    def in_clean_up(self) -> bool:
        return any(fiber.cancelled for fiber in self.lineage())


def current_user() -> Effect[str | None, Never]:
    """The run's `meta["user"]`. A run's first entry settles that, so reading it takes no request."""
    fiber = yield HERE
    user: str | None = fiber.scheduler.rules.user
    return user
