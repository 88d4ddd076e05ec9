"""Running work side by side, and merging its writes in an order that timing has no say in."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from operator import attrgetter

from flowcore.core.errors import WriteConflict
from flowcore.core.machine import Fiber, Group, Steps, VisitDraft, addresses_in
from flowcore.core.values import Change, Slot

_overwrites = attrgetter("overwrites")


def fan_out(
    fiber: Fiber,
    address: str,
    node: str,
    count: int,
    start: Callable[[Fiber, int], Steps[None] | None],
    *,
    at_once: int | None = None,
    wide: bool = False,
) -> Steps[None]:
    """Run `start(child, index)` for `count` children, and merge what they wrote.

    A `wide` one leaves a join in the log, so that what follows names one predecessor and not thousands.
    """
    group, scheduler = Group(fiber), fiber.scheduler
    try:
        for index in range(count):
            if wide and index and (scheduler.visits_until_checkpoint <= 0 or scheduler.past is not None):
                due = None if scheduler.past is None or scheduler.past.is_live else False
                yield from scheduler.checkpoint(fiber, f"{address}#{index}", node, due) or ()
            if group.running or group.error:
                yield from group.wait(at_once - 1 if at_once else count)
            child = group.child()
            if (rest := start(child, index)) is not None:
                group.start(child, rest)
        if group.running:
            yield from group.wait()
    except BaseException as error:
        yield from group.fail(error, partial(keep, fiber, group.children))
    group.close()
    join(fiber, group.children, address if wide or fiber.schema.custom else None, node, checked=False)


def join(fiber: Fiber, children: Sequence[Fiber], address: str | None, node: str, checked: bool = True) -> None:
    """Give `fiber` the work of `children`, whose writes may have been `checked` for conflicts. Log it at `address`."""
    visits: list[VisitDraft] = []
    changes: list[Change] = []
    after: list[str] = []
    for child in children:
        if child.visits:
            visits += child.visits
            after += addresses_in(child.after)
    for visited in visits:
        changes += visited.changes
    if not checked and any(map(_overwrites, changes)):
        _check_conflicts(fiber, children)
    fiber.state = fiber.schema.apply(fiber.state, changes)
    fiber.visits += visits
    fiber.after = tuple(after) or fiber.after
    if address is not None:
        log_join(fiber, address, node, changes)
    if fiber.scheduler.past is not None:
        fiber.scheduler.past.arrive(fiber)


def log_join(fiber: Fiber, address: str, node: str, changes: Iterable[Change]) -> None:
    visited = VisitDraft(address, node, fiber.after, (), "join")
    if fiber.schema.custom:
        visited.note_values(fiber.state, changes)
    fiber.scheduler.record(visited)
    fiber.after = address


def keep(fiber: Fiber, children: Sequence[Fiber]) -> None:
    """Give `fiber` what `children` had finished when their work was cut short."""
    join(fiber, children, None, "")


def changes_of(fibers: Iterable[Fiber]) -> list[Change]:
    return [change for fiber in fibers for visited in fiber.visits for change in visited.changes]


def _check_conflicts(fiber: Fiber, children: Sequence[Fiber]) -> None:
    writers: dict[Slot, tuple[Fiber, VisitDraft]] = {}
    overwriters: dict[Slot, tuple[Fiber, VisitDraft]] = {}
    for child in children:
        for visited in child.visits:
            for change in visited.changes:
                slot, overwrites = change.slot, change.overwrites
                writer, rival = (writers if overwrites else overwriters).get(slot, (child, visited))
                if writer is not child:
                    raise conflict(fiber, slot, rival, visited)
                writers.setdefault(slot, (child, visited))
                if overwrites:
                    overwriters[slot] = (child, visited)


def conflict(fiber: Fiber, slot: Slot, first: VisitDraft, second: VisitDraft) -> WriteConflict:
    fix = (
        "replace it in a later node"
        if slot.reducer
        else f"give it a reducer, as in {slot.name}: Annotated[..., append]"
    )
    error = WriteConflict(
        f"{first.address!r} and {second.address!r} both wrote {slot.key!r}, and neither is upstream of the other. "
        f"Write different fields, run one after the other, or {fix}."
    )
    fiber.scheduler.blame.record(fiber, error, second.address)
    return error
