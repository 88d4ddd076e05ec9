"""Running a flow on a state of its own, inside a visit."""

from typing import Any

from flowcore.core.causes import since
from flowcore.core.entries import Decided
from flowcore.core.errors import Cancelled
from flowcore.core.fiber import Fiber, Steps
from flowcore.core.joining import changes_of
from flowcore.core.plan import Runner
from flowcore.core.values import Change, StateType
from flowcore.core.visit import Visited


def nested(
    fiber: Fiber, prefix: str, name: str, run: Runner, schema: StateType, state: Any
) -> Steps[tuple[Any, list[Change]]]:
    """Give the flow's last state, and its own writes."""
    address, machine = f"{prefix}input:", fiber.machine
    state = schema.admit(state)
    if machine.past is not None:
        state = machine.past.input(address, schema, state)
    values = [(slot, getattr(state, slot.name)) for slot in schema.slots.values()]
    changes = [Change(slot, value, True, slot.snapshot(value)) for slot, value in values]
    first = Visited(address, name, fiber.after, changes)
    first.kind, first.reducers = "input", schema.reducers
    machine.record(first)
    mark = fiber.causes
    outer = fiber.schema, fiber.state, fiber.after, fiber.visits, fiber.frame
    fiber.schema, fiber.state, fiber.after, fiber.visits = schema, state, address, []
    try:
        yield from run(fiber, prefix) or ()
        return fiber.state, changes_of([fiber])
    except (Exception, Cancelled):
        # A node may go on from a flow that it called. The next turn must know what that flow did all the same.
        unsafe = [link[1].address for link in since(mark, fiber.causes) if not link[1].safe]
        if unsafe and machine.edition > 1 and prefix != outer[-1].prefix:
            machine.record(Decided(f"{prefix}undo:", "undo", {"visits": [], "effects": unsafe, "kept": unsafe}))
        raise
    finally:
        fiber.schema, fiber.state, fiber.after, fiber.visits, fiber.frame = outer
