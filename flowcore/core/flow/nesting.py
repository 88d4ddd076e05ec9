"""Running a flow on a state of its own, inside a visit."""

from typing import Any

from flowcore.core.errors import Cancelled
from flowcore.core.flow.joining import changes_of
from flowcore.core.flow.plan import Runner
from flowcore.core.machine import DecisionDraft, Fiber, Steps, VisitDraft, outcomes_since
from flowcore.core.values import Change, StateType


def nested(
    fiber: Fiber, prefix: str, name: str, run: Runner, schema: StateType, state: Any
) -> Steps[tuple[Any, list[Change]]]:
    """Give the flow's last state, and its own writes."""
    address, scheduler, mark = f"{prefix}input:", fiber.scheduler, fiber.causes
    state = schema.admit(state)
    if scheduler.past is not None:
        state = scheduler.past.input(fiber, address, schema, state)
    values = {slot: getattr(state, slot.name) for slot in schema.slots.values()}
    writes = [Change(slot, value, True, slot.snapshot(value)) for slot, value in values.items()]
    scheduler.record(VisitDraft(address, name, fiber.after, writes, "input", reducers=schema.reducers))
    was_called = prefix != fiber.frame.prefix
    outer = fiber.schema, fiber.state, fiber.after, fiber.visits, fiber.frame
    fiber.schema, fiber.state, fiber.after, fiber.visits = schema, state, address, []
    try:
        if scheduler.past is not None:
            scheduler.past.arrive(fiber, prefix)
        yield from run(fiber, prefix) or ()
        return fiber.state, changes_of([fiber])
    except (Exception, Cancelled):
        # A node may go on from a flow that it called. The next turn must know what that flow did all the same.
        unsafe = [cause.what.address for cause in outcomes_since(mark, fiber.causes) if not cause.what.safe]
        if unsafe and was_called and scheduler.rules.edition > 1:
            scheduler.record(DecisionDraft(f"{prefix}undo:", "undo", {"visits": [], "effects": unsafe, "kept": unsafe}))
        raise
    finally:
        fiber.schema, fiber.state, fiber.after, fiber.visits, fiber.frame = outer
