"""A flow with a state of its own, as one node of another."""

from collections.abc import Callable, Mapping
from typing import Any

import attrs
from typing_extensions import TypeVar

from flowcore.core.errors import FlowError, did_you_mean
from flowcore.core.flow.nesting import nested
from flowcore.core.flow.nodes import Compiled, Node, check_node
from flowcore.core.flow.plan import FlowPlan, Scope, check_decider
from flowcore.core.flow.visit import Site
from flowcore.core.machine import HERE, Fiber, Steps
from flowcore.core.values import Change, Op, Patch, StateType, patch_of

C = TypeVar("C")
N = TypeVar("N")
S = TypeVar("S", default=Any)


def subflow(
    child: Node[C, N],
    enter: Callable[[S], C] | Mapping[str, str] | None = None,
    leave: Callable[[C], Patch[S]] | Mapping[str, str] | None = None,
    *,
    state: type[C] | None = None,
) -> Node[S, N]:
    """Run `child` on a state of its own.

    `enter` is a function from the parent's state to the child's, or a map from parent fields to child fields.
    `leave` is a function from the child's last state to a patch, or a map from child fields to parent fields: then only
    the child's own writes come back. Left out, either maps the fields that have the same name. Maps need the child's
    `state` class where its nodes are not annotated with one, and it is not the parent's.
    """
    check_node(child, "subflow")
    for what, given in (("enter", enter), ("leave", leave)):
        if given is not None and not isinstance(given, Mapping):
            check_decider(given, f"subflow's {what}")

    def named(name: str) -> Node[S, N]:
        return Node(
            name, lambda scope: _plan(scope, _Subflow(name, child.compiled, enter, leave, state)), [child], named
        )

    return named("subflow" if child.name == "flow" else child.name)


@attrs.frozen
class _Subflow:
    name: str
    child: Compiled
    enter: Any
    leave: Any
    state: type | None

    def __call__(self, state: Any) -> Steps[Any]:
        fiber: Fiber = yield HERE
        first = self.enter(state) if callable(self.enter) else self._entering(fiber.schema, state)
        schema = self.child.schema(type(first))
        back = {} if callable(self.leave) else self._fields(self.leave, schema, fiber.schema)
        last, changes = yield from nested(fiber, fiber.frame.prefix, self.name, self.child.run, schema, first)
        return self.leave(last) if callable(self.leave) else _own_writes(back, fiber.schema, last, changes)

    def _entering(self, parent: StateType, state: Any) -> Any:
        declared = max(self.child.states, key=lambda cls: len(cls.__mro__), default=parent.cls)
        schema = self.child.schema(self.state or (parent.cls if issubclass(parent.cls, declared) else declared))
        fields, who = self._fields(self.enter, parent, schema), f"The way into subflow {self.name!r}"
        patch = Patch(**{to: getattr(state, parent.slots[field].name) for field, to in fields.items()})
        return schema.build(schema.check(patch, who)[0], who)

    def _fields(self, given: Mapping[str, str] | None, source: StateType, target: StateType) -> Mapping[str, str]:
        if given is None:
            return {key: key for key in source.slots if key in target.slots}
        for schema, fields in ((source, given), (target, given.values())):
            if odd := [field for field in fields if field not in schema.slots]:
                raise FlowError(
                    f"subflow {self.name!r} maps {odd[0]!r}, which {schema.name} does not have. "
                    f"{did_you_mean(str(odd[0]), schema.slots)} Its maps run from {source.name} to {target.name} here."
                )
        return given


def _own_writes(fields: Mapping[str, str], parent: StateType, last: Any, changes: list[Change]) -> Patch[Any]:
    ops, final = [], {}
    for change in changes:
        slot, value = change.slot, change.value
        if slot.key in fields:
            to = fields[slot.key]
            if parent.slots[to].overwrites:
                final[to] = getattr(last, slot.name)
            elif slot.overwrites:  # The parent's reducer gets the child's result, once.
                final[to] = value
            else:
                ops.append(Op("replace" if change.overwrites else "write", to, value))
    return patch_of(*ops, Patch(**final))


def _plan(scope: Scope, work: _Subflow) -> FlowPlan:
    site = Site(work.name, scope.claim(work.name), work, None, scope.exits)
    for kind, name in work.child.needs.items():
        scope.needs.setdefault(kind, name)
    scope.declared.extend(work.child.declared)
    return FlowPlan(
        site.visit, {"type": "subflow", "name": work.name, "id": site.own, "body": work.child.shape}, site.own
    )
