"""A visit: one call of a node's function, from the state that it sees to the writes that it leaves."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from types import GeneratorType
from typing import Any, Literal

import attrs

from flowcore.core.errors import Cancelled, FlowError, Halt, PatchError, did_you_mean
from flowcore.core.machine import Exits, Fiber, Frame, Moves, NodeFinished, NodeStarted, Steps, Visit, VisitDraft, Write
from flowcore.core.values import MISSING, Change, Op, Patch, StateType, brief, never_run, patch_of


def patch_from(changes: Iterable[Change]) -> Patch[Any]:
    """The patch that makes `changes`."""
    verbs: list[Any] = ["write", "replace"]
    return patch_of(*(Op(verbs[c.overwrites and bool(c.slot.reducer)], c.slot.key, c.value) for c in changes))


def writes_now(schema: StateType, writes: Sequence[Write]) -> Sequence[Write]:
    """Recorded writes, by what the state class declares of its former fields."""
    if not schema.former:
        return writes
    carried = ((write, schema.stored_now({write.field: write.value})) for write in writes)
    return [Write(field, value, write.replace) for write, now in carried for field, value in now.items()]


def recorded_patch(schema: StateType, entry: Visit) -> Patch[Any]:
    def ops(writes: Sequence[Write]) -> list[Op]:
        read = ((write, schema.read({write.field: write.value})) for write in writes)
        return [Op("replace" if write.replace else "write", *field) for write, now in read for field in now.items()]

    sends = [Op("send", send.to, [patch_of(*ops(copy)) for copy in send.copies]) for send in entry.sends]
    return patch_of(*ops(entry.writes), *(Op("goto", target) for target in entry.goto), *sends)


@attrs.frozen
class Site:
    """A node's function at one place in a flow, under the address segment `own`.

    `allowed` has the requests that it declares. A visit is `only_merged` if its fiber ends with it.
    """

    name: str
    own: str
    fn: Callable[..., Any]
    allowed: tuple[type, ...] | None = None
    exits: Exits | None = None
    kind: Literal["node", "patch"] = "node"
    only_merged: bool = False
    who: str = attrs.field(init=False, default=attrs.Factory(lambda self: f"node {self.name!r}", takes_self=True))

    def visit(self, fiber: Fiber, prefix: str, extra: Any = MISSING) -> Steps[None] | None:
        """This gives what is left to do: None if the node was pure, which is the common case."""
        scheduler, address = fiber.scheduler, prefix + self.own
        past = scheduler.past
        if past is not None:
            write = partial(commit, fiber, self, address)
            if recalled := past.enter(fiber, address, self.name, write):
                return recalled
        if scheduler.log.watch is not None:
            scheduler.log.tell(NodeStarted, address, self.name)
        try:
            state = fiber.state if past is None else past.state_for(fiber, address)
            result = self.fn(state) if extra is MISSING else self.fn(state, extra)
            if type(result) is GeneratorType:
                return self._step(fiber, address, result)
            return commit(fiber, self, address, result, not self.only_merged)
        except BaseException as error:
            _note_failure(fiber, self, address, error)
            raise

    def _step(self, fiber: Fiber, address: str, effect: Steps[Any]) -> Steps[None]:
        fiber.frame = Frame(address + "/", self.name, self.allowed)
        try:
            rest = commit(fiber, self, address, (yield from effect), not self.only_merged)
        except GeneratorExit:
            raise
        except BaseException as error:
            _note_failure(fiber, self, address, error)
            raise
        if rest is not None:
            yield from rest


def commit(fiber: Fiber, site: Site, address: str, patch: Any, may_pause: bool = False) -> Steps[None] | None:
    """Write a node's patch to the state and to the log. If it `may_pause`, give the checkpoint that is due, if any."""
    scheduler, schema, state = fiber.scheduler, fiber.schema, fiber.state
    if fiber.cancelled:  # The node caught the exception, but its work is not wanted all the same.
        raise Halt() if scheduler.halted else Cancelled()
    if not isinstance(patch, Patch):
        raise no_patch(site.who, patch, schema)
    changes, moves = schema.check(patch, site.who)
    draft = VisitDraft(address, site.name, fiber.after, changes, site.kind)
    # Appending to a long list for each of many items, only to drop each result, would take quadratic time.
    if not site.only_merged or schema.custom or schema.validates:
        state = schema.apply(state, changes)
    if moves or scheduler.log.watch:
        draft.patch, draft.moves = patch, _moves(site, schema, moves) if moves else None
        for copies in draft.moves.sends.values() if draft.moves and schema.validates else ():
            for private in copies:
                schema.apply(state, private)
    if schema.custom:
        draft.note_values(state, changes)
    scheduler.record(draft)
    fiber.state, fiber.after = state, address
    fiber.visits.append(draft)
    scheduler.visits_until_checkpoint -= 1
    if may_pause and (scheduler.visits_until_checkpoint <= 0 or scheduler.past is not None):
        return scheduler.checkpoint(fiber, address, site.name)
    return None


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
    return [Change(change.slot, change.value, True, change.snapshot) for change in changes]


def _note_failure(fiber: Fiber, site: Site, address: str, error: BaseException) -> None:
    if isinstance(error, Exception):
        fiber.scheduler.blame.record(fiber, error, address, site.fn)
    if not isinstance(error, Halt):
        fiber.scheduler.log.tell(NodeFinished, address, site.name, None, error)
