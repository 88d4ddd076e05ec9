"""A visit: one call of a node's function, from the state that it sees to the writes that it leaves."""

from collections.abc import Callable, Iterable, Sequence
from types import GeneratorType
from typing import Any

import attrs

from flowcore.core import events
from flowcore.core.entries import Send, Visit, Write
from flowcore.core.errors import Cancelled, FlowError, Halt, PatchError, did_you_mean
from flowcore.core.fiber import After, Fiber, Frame, Steps
from flowcore.core.values import MISSING, Change, Op, Patch, Slot, StateType, brief, never_run, patch_of


@attrs.frozen(eq=False)
class Exits:
    """Where the nodes inside one node of a graph may go."""

    name: str
    targets: tuple[str, ...]


@attrs.frozen
class Moves:
    """A patch's gotos, and the private writes of the copies that it sends to each node."""

    exits: Exits
    goto: tuple[str, ...]
    sends: dict[str, list[list[Change]]]


class Visited:
    """The draft of a `Visit`."""

    kind: Any = "node"
    moves: Moves | None = None
    values: dict[str, Any] | None = None
    reducers: Any = None
    reduced: Sequence[Slot] = ()  # the fields that it has `values` of

    def __init__(self, address: str, node: str, after: After, changes: Sequence[Change]) -> None:
        self.address, self.node = address, node
        self.after, self.changes = after, changes

    def entry(self) -> Visit:
        after, moves = (self.after,) if isinstance(self.after, str) else self.after, self.moves
        sends = tuple(Send(to, tuple(map(writes_of, copies))) for to, copies in moves.sends.items()) if moves else ()
        goto, writes = moves.goto if moves else (), writes_of(self.changes)
        return Visit(self.address, self.node, after, writes, self.values, goto, sends, self.kind, self.reducers)

    def note_values(self, state: Any, changes: Iterable[Change]) -> None:
        """Keep what custom reducers made of `changes`, since a reader of the recording cannot work that out."""
        self.reduced = list(dict.fromkeys(slot for slot, *_ in changes if slot.kind == "custom"))
        self.values = {slot.key: slot.write(getattr(state, slot.name)) for slot in self.reduced} or None

    def slots(self) -> dict[str, Slot]:
        """Each field that its entry has a value of."""
        copies = [copy for copies in self.moves.sends.values() for copy in copies] if self.moves else []
        written = [change.slot for changes in (self.changes, *copies) for change in changes]
        return {slot.key: slot for slot in (*written, *self.reduced)}


def writes_of(changes: Iterable[Change]) -> tuple[Write, ...]:
    return tuple(Write(slot.key, slot.data(kept), over and not slot.overwrites) for slot, _, over, kept in changes)


def patch_from(changes: Iterable[Change]) -> Patch[Any]:
    """The patch that makes `changes`."""
    return patch_of(*(Op("replace" if over and s.reducer else "write", s.key, value) for s, value, over, _ in changes))


def recorded_patch(schema: StateType, entry: Visit) -> Patch[Any]:
    def ops(writes: Iterable[Write]) -> list[Op]:
        return [Op("replace" if w.replace else "write", w.field, schema.slot(w.field).read(w.value)) for w in writes]

    sends = [Op("send", send.to, [patch_of(*ops(copy)) for copy in send.copies]) for send in entry.sends]
    return patch_of(*ops(entry.writes), *(Op("goto", target) for target in entry.goto), *sends)


class Site:
    """A node's function at one place in a flow, under the segment `own`. `allowed` is the requests that it declares."""

    kind = "node"

    def __init__(
        self, name: str, own: str, fn: Callable[..., Any], allowed: tuple[type, ...] | None, exits: Exits | None
    ) -> None:
        self.name, self.own, self.fn, self.allowed, self.exits = name, own, fn, allowed, exits
        self.who = f"node {name!r}"
        self.last = False  # whether its fiber ends with it, and so needs no next state and no breath

    def visit(self, fiber: Fiber, prefix: str, extra: Any = MISSING) -> Steps[None] | None:
        """This gives what is left to do: None if the node was pure, which is the common case."""
        machine, address, fn = fiber.machine, prefix + self.own, self.fn
        if machine.past is not None and (recalled := machine.past.enter(fiber, self, address)) is not None:
            return recalled
        if machine.watch is not None:
            machine.watch(events.NodeStarted(machine.run_id, address, self.name))
        try:
            result = fn(fiber.state) if extra is MISSING else fn(fiber.state, extra)
            if type(result) is GeneratorType:
                return self._stepped(fiber, address, result)
            commit(fiber, self, address, result)
        except BaseException as error:
            _failed(fiber, self, address, error)
            raise
        if (machine.credit > 0 and machine.past is None) or self.last:
            return None
        return machine.breathe(fiber, address, self.name)

    def _stepped(self, fiber: Fiber, address: str, effect: Steps[Any]) -> Steps[None]:
        fiber.frame, machine = Frame(address + "/", self.name, self.allowed, [0]), fiber.machine
        try:
            commit(fiber, self, address, (yield from effect))
        except GeneratorExit:
            raise
        except BaseException as error:
            _failed(fiber, self, address, error)
            raise
        if not ((machine.credit > 0 and machine.past is None) or self.last):
            yield from machine.breathe(fiber, address, self.name) or ()


def commit(fiber: Fiber, site: Site, address: str, patch: Any) -> None:
    """Write a node's patch to the state and to the log."""
    machine, schema = fiber.machine, fiber.schema
    if fiber.cancelled:  # it caught the exception, but its work is not wanted all the same
        raise Halt() if machine.halted else Cancelled()
    if type(patch) is not Patch and not isinstance(patch, Patch):
        raise no_patch(site.who, patch, schema)
    changes, moves = schema.check(patch, site.who)
    visited = Visited(address, site.name, fiber.after, changes)
    if moves or schema.custom or machine.past or machine.watch:
        fiber.state = _with_details(fiber, site, visited, patch, moves)
    else:
        if not site.last:
            fiber.state = schema.apply(fiber.state, changes)
        machine.log.append(visited)
    fiber.after = address
    fiber.visits.append(visited)
    machine.credit -= 1


def _with_details(fiber: Fiber, site: Site, visited: Visited, patch: Patch[Any], moves: Sequence[Op]) -> Any:
    """Log a visit that has more to it than writes, or that someone must be told of. Give the next state."""
    machine, schema = fiber.machine, fiber.schema
    state = fiber.state if site.last and not schema.custom else schema.apply(fiber.state, visited.changes)
    visited.kind, visited.moves = site.kind, _moves(site, schema, moves) if moves else None
    if schema.custom:
        visited.note_values(state, visited.changes)
    if machine.record(visited) and machine.watch and site.kind == "node":
        machine.watch(events.NodeFinished(machine.run_id, visited.address, site.name, patch))
    return state


def no_patch(who: str, value: Any, schema: StateType) -> PatchError:
    if mistake := never_run(value):
        return PatchError(f"{who} must give a Patch, but {mistake}.")
    if value is None:
        return PatchError(f"{who} returned None. Return a Patch; Patch() writes nothing.")
    what = "the state" if isinstance(value, schema.cls) else f"the {type(value).__name__} {brief(value)}"
    return PatchError(f"{who} returned {what}. Return only what changes, as Patch({schema.name}, field=value).")


def _moves(site: Site, schema: StateType, ops: Sequence[Op]) -> Moves:
    exits, goto = site.exits, {}
    if exits is None:
        raise FlowError(f"{site.who} used {ops[0].verb}, which works only in a node of a Graph. Use branch or each.")
    sends: dict[str, list[list[Change]]] = {}
    for verb, target, copies in ops:
        if target not in exits.targets:
            raise FlowError(
                f"{site.who} used {verb}({target!r}), but add_node({exits.name!r}, ...) has "
                f"goes_to={list(exits.targets)}. {did_you_mean(str(target), exits.targets)} Or add it to goes_to."
            )
        if verb == "goto":
            goto[target] = True
        else:
            sends.setdefault(target, []).extend(_private(site, schema, copy) for copy in copies)
    return Moves(exits, tuple(goto), sends)


def _private(site: Site, schema: StateType, patch: Patch[Any]) -> list[Change]:
    changes, moves = schema.check(patch, f"a send of {site.who}")
    if moves:
        raise PatchError(f"{site.who} put a {moves[0].verb} in a send's private patch, which can only hold writes.")
    return [Change(slot, value, True, kept) for slot, value, _, kept in changes]


def _failed(fiber: Fiber, site: Site, address: str, error: BaseException) -> None:
    machine = fiber.machine
    if isinstance(error, Exception):
        machine.blame(error, address)
    if machine.watch and not isinstance(error, Halt):
        machine.watch(events.NodeFinished(machine.run_id, address, site.name, None, error))
