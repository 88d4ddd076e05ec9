"""Nodes. A flow is a node too: a value that holds no run's data, and compiles to a plan when it is first needed."""

import inspect
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from types import GeneratorType
from typing import Any, Generic, Never, Protocol, TypeAlias, overload

import attrs
from typing_extensions import TypeVar

from flowcore.core.accounts import Account
from flowcore.core.builtins import check_seconds
from flowcore.core.errors import FlowError
from flowcore.core.flow.budgets import budgeted
from flowcore.core.flow.guards import Policy
from flowcore.core.flow.nesting import nested
from flowcore.core.flow.plan import FlowPlan, Scope, check_function, check_name, function_name, steps
from flowcore.core.flow.visit import no_patch, patch_from
from flowcore.core.flow.wrappers import labelled, recovered, retried, sequence, timed
from flowcore.core.limits import Budget
from flowcore.core.machine import HERE, Fiber, Steps
from flowcore.core.request import Effect
from flowcore.core.values import Patch, StateType, brief, state_type
from flowcore.display import Displayable

S = TypeVar("S", default=Any)
N = TypeVar("N", default=Any)
M = TypeVar("M", default=Any)
N_co = TypeVar("N_co", covariant=True, default=Any)

MAX_NESTING = 60

Build: TypeAlias = Callable[[Scope], FlowPlan]


class Compiled:
    """A flow's plan, and what its nodes declare."""

    def __init__(self, flow: "Node[Any, Any]") -> None:
        scope = Scope()
        plan = flow.build(scope)
        self.run, self.shape = plan.run, plan.shape
        self.start: Callable[[Fiber, str], Steps[None]] = (
            self.run if inspect.isgeneratorfunction(self.run) else partial(steps, self.run)
        )
        self.needs, self.states, self.modules = scope.needs, scope.states, scope.modules
        self.declared, self.functions = scope.declared, scope.functions
        self.schemas: dict[type, StateType] = {}  # These are of the classes that it has run with.

    @property
    def widest_state(self) -> type | None:
        """The most derived class that a node is annotated with."""
        return max(self.states, key=lambda cls: len(cls.__mro__), default=None)

    def schema(self, cls: type) -> StateType:
        """The state type for `cls`, if the flow can run with that."""
        if cls not in self.schemas:
            for wanted, name in self.states.items():
                if not issubclass(cls, wanted):
                    raise FlowError(f"node {name!r} takes a {wanted.__name__}, but the state is a {cls.__name__}.")
            self.schemas[cls] = state_type(cls)
        return self.schemas[cls]


class Node(Displayable, Generic[S, N_co]):
    """A step of a flow, or a whole flow, over the state `S`, which makes the requests `N_co`."""

    _fn: Callable[[Any], Any] | None = None
    _chain: "tuple[Node[Any, Any], ...]" = ()

    def __init__(
        self,
        name: str,
        build: Build,
        parts: "Sequence[Node[Any, Any]]" = (),
        rename: "Callable[[str], Node[Any, Any]] | None" = None,
    ) -> None:
        self.name, self.build, self._rename = name, build, rename
        self._depth: int = max((part._depth + 1 for part in parts), default=0)
        if self._depth > MAX_NESTING:
            raise FlowError(f"Flows may be nested {MAX_NESTING} deep. Use `>>`, each or a Graph for long repetitions.")

    @cached_property
    def compiled(self) -> Compiled:
        return Compiled(self)

    def __rshift__(self, other: "Node[S, M]") -> "Node[S, N_co | M]":
        """This node, and then `other`."""
        chain = (self, check_node(other, ">>"))
        flow: Node[S, Any] = Node(self.name if self._chain else "flow", partial(_build_chain, chain))
        flow._chain, flow._depth = chain, max(part._depth + (not part._chain) for part in chain)
        return flow

    def named(self, name: str) -> "Node[S, N_co]":
        """This node under another name. Naming a flow of several nodes changes none of their addresses."""
        name = check_name(name)
        if self._rename is not None:
            return self._rename(name)
        return Node(name, lambda scope: labelled(name, self.build(scope)), [self])

    def retry(
        self,
        attempts: int = 3,
        *,
        delay: float = 0.2,
        backoff: float = 2.0,
        max_delay: float = 30.0,
        jitter: float = 0.2,
    ) -> "Node[S, N_co]":
        """Run again, from the same state, after each transient `EffectError` that is not in doubt."""
        policy = Policy(attempts=attempts, delay=delay, backoff=backoff, max_delay=max_delay, jitter=jitter)
        return self._wrapped(lambda scope, body, name: retried(scope, body, name, policy, bool(self._rename)))

    def timeout(self, seconds: float) -> "Node[S, N_co]":
        """Fail with a transient `EffectError` of kind "timeout", and write nothing, after `seconds`."""
        seconds = check_seconds(seconds, "timeout")
        return self._wrapped(lambda scope, body, name: timed(scope, body, name, seconds))

    def within(self, budget: Budget) -> "Node[S, N_co]":
        """Give this a budget of its own. Once that is spent, its agents answer and its loops end."""
        Account.of(budget)
        return self._wrapped(lambda _, body, __: budgeted(body, budget))

    @overload
    def recover(self, fn: Callable[[S, Any], Effect[Patch[S], M]]) -> "Node[S, N_co | M]": ...
    @overload
    def recover(self, fn: Callable[[S, Any], Patch[S]]) -> "Node[S, N_co]": ...
    def recover(self, fn: Callable[[S, Any], Any]) -> "Node[S, Any]":
        """If this fails, drop its writes, and visit `fn(state, error)` in its place."""
        check_function(fn, "recover", "state", "error")
        own = function_name(fn, "recover")
        return self._wrapped(lambda scope, body, _: recovered(body, scope.site(own, fn)))

    def __call__(self, state: S) -> Effect[Patch[S], N_co]:
        """The effect that gives this node's patch, as in `perform(node(state), handlers)`."""
        schema = self.compiled.schema(type(state))
        if self._fn is None:
            fiber: Fiber = yield HERE
            prefix = f"{fiber.frame.prefix}call:{fiber.frame.count('call:')}/"
            _, changes = yield from nested(fiber, prefix, self.name, self.compiled.run, schema, state)
            return patch_from(changes)
        result = self._fn(schema.admit(state))
        patch = (yield from result) if isinstance(result, GeneratorType) else result
        if not isinstance(patch, Patch):
            raise no_patch(f"node {self.name!r}", patch, schema)
        schema.check(patch, f"node {self.name!r}")
        return patch

    def __repr__(self) -> str:
        return f"<{'node' if self._fn else 'flow'} {self.name}>"

    def _wrapped(self, wrap: Callable[[Scope, FlowPlan, str], FlowPlan]) -> "Node[S, Any]":
        return Node(
            self.name,
            lambda scope: wrap(scope, self.build(attrs.evolve(scope, looks_back=True)), self.name),
            [self],
            self._rename and (lambda name: self.named(name)._wrapped(wrap)),
        )


def _build_chain(chain: tuple[Node[Any, Any], ...], scope: Scope) -> FlowPlan:
    parts, todo = [], list(reversed(chain))
    while todo:
        part = todo.pop()
        if part._chain:
            todo += reversed(part._chain)
        else:
            parts.append(part.build(scope))
    return sequence(parts)


def build_as(name: str, flow: Node[Any, Any], scope: Scope) -> FlowPlan:
    """The plan of `flow`, with all its addresses at or under `name`."""
    if flow._rename is not None:
        return flow._rename(name).build(scope)
    own = scope.claim(name)
    return labelled(name, flow.build(attrs.evolve(scope, claimed={})), own)


def check_node(value: Any, taker: str) -> Node[Any, Any]:
    if isinstance(value, Node):
        return value
    hint = "Call its .compile()." if hasattr(value, "add_node") else "Put @node on its function."
    raise FlowError(f"{taker} takes a node or a flow, not {function_name(value, brief(value))}. {hint}")


class _Decorator(Protocol):
    @overload
    def __call__(self, fn: Callable[[S], Effect[Patch[S], N]], /) -> Node[S, N]: ...
    @overload
    def __call__(self, fn: Callable[[S], Patch[S]], /) -> Node[S, Never]: ...


@overload
def node(fn: Callable[[S], Effect[Patch[S], N]], *, name: str | None = None) -> Node[S, N]: ...
@overload
def node(fn: Callable[[S], Patch[S]], *, name: str | None = None) -> Node[S, Never]: ...
@overload
def node(*, name: str) -> _Decorator: ...
def node(fn: Any = None, *, name: str | None = None) -> Any:
    """Make a node of a function from the state to a `Patch`, or to an effect that gives one."""
    if fn is None and name is not None:
        return partial(node, name=name)
    if isinstance(fn, Node):
        return fn if name is None else fn.named(name)
    check_function(fn, "node", "state")
    label = function_name(fn, "node") if name is None else check_name(name)

    def build(scope: Scope) -> FlowPlan:
        site = scope.site(label, fn)
        return FlowPlan(
            site.visit,
            {"type": "node", "name": label, "id": site.own},
            site.own,
            attrs.evolve(site, only_merged=True).visit,
        )

    made: Node[Any, Any] = Node(label, build, rename=lambda other: node(fn, name=other))
    made._fn, made.__doc__ = fn, fn.__doc__
    return made
