"""What a flow compiles to, once, before its first run."""

import inspect
from collections.abc import Callable, Generator
from functools import partial
from types import UnionType
from typing import Any, NamedTuple, Never, TypeAlias, Union, get_args, get_origin, get_type_hints

import attrs

from flowcore.core.addresses import segment
from flowcore.core.errors import FlowError
from flowcore.core.flow.visit import Site
from flowcore.core.machine import Exits, Fiber, Steps
from flowcore.core.request import Effect, Request
from flowcore.core.values import can_be_state, form_of

Runner: TypeAlias = Callable[[Fiber, str], Steps[None] | None]
"""`run(fiber, address_prefix)` does what it can at once, and gives the rest, if there is any."""


class FlowPlan(NamedTuple):
    """`shape` is JSON for recordings and diagrams. `first` is the first node's segment, which names decisions too."""

    run: Runner
    shape: dict[str, Any]
    first: str
    run_last: Runner | None = None  # A bare node has this for a fiber that ends with it.


@attrs.frozen
class Scope:
    """What is gathered while a flow compiles. `needs` and `states` map a class to a node that declares it.

    `declared` has each request class with each node that declares it, and `modules` those of the nodes' functions.
    """

    needs: dict[type, str] = attrs.field(factory=dict)
    declared: list[tuple[type, str]] = attrs.field(factory=list)
    states: dict[type, str] = attrs.field(factory=dict)
    modules: set[str] = attrs.field(factory=set)
    functions: list[tuple[str, Callable[..., Any]]] = attrs.field(factory=list)  # Each has its node's name.
    claimed: dict[str, int] = attrs.field(factory=dict)
    exits: Exits | None = None
    looks_back: bool = False  # A flow around this point will read or take back what was done here.

    def claim(self, name: str) -> str:
        """A segment that nothing else under this prefix has."""
        return segment(name) + self.namesake(name)

    def namesake(self, name: str) -> str:
        count = self.claimed[name] = self.claimed.get(name, 0) + 1
        return "" if count == 1 else f"~{count}"

    def site(self, name: str, fn: Callable[..., Any]) -> Site:
        state, allowed = declared_by(fn)
        self.modules.add(getattr(fn, "__module__", ""))
        self.functions.append((name, fn))
        if state is not None:
            self.states.setdefault(state, name)
        for kind in allowed or ():
            self.needs.setdefault(kind, name)
            self.declared.append((kind, name))
        return Site(name, self.claim(name), fn, allowed, self.exits)


def declared_by(fn: Callable[..., Any]) -> tuple[type | None, tuple[type, ...] | None]:
    """The state class and the requests that a node's annotations name, as far as they can be read."""
    try:
        hints, first = get_type_hints(fn), next(iter(inspect.signature(fn).parameters), "")
    except (NameError, TypeError, ValueError, AttributeError):
        return None, None
    state, returned = form_of(hints.get(first, Any)), hints.get("return")
    requests = {Effect: get_args(returned)[1:], Generator: get_args(returned)[:1]}.get(get_origin(returned))
    return state.cls if can_be_state(state) else None, _request_classes(requests[0]) if requests else None


def _request_classes(tp: Any) -> tuple[type, ...] | None:
    origin = get_origin(tp) or tp
    if tp is Never:
        return ()
    if origin is Union or origin is UnionType:
        members = [_request_classes(member) for member in get_args(tp)]
        return None if None in members else tuple(cls for member in members for cls in member or ())
    return (origin,) if isinstance(origin, type) and issubclass(origin, Request) and origin is not Request else None


def check_function(fn: Any, what: str, *parameters: str) -> None:
    """Refuse what is no plain function of `parameters`."""
    wanted = f"a function of ({', '.join(parameters)})"
    if not callable(fn):
        raise FlowError(f"{what} takes {wanted}, not {fn!r}.")
    if inspect.iscoroutinefunction(fn) or inspect.isasyncgenfunction(fn):
        raise FlowError(
            f"{what} got `async def {function_name(fn, 'fn')}`, but flows do no I/O of their own. "
            "Put the awaiting in a @tool, and call that from a plain `def` with `yield from`."
        )
    try:
        inspect.signature(fn).bind(*parameters)
    except TypeError as error:
        raise FlowError(f"{what} takes {wanted}, and {function_name(fn, 'this')} is not one: {error}.") from None
    except ValueError:  # It is a builtin, which has no signature.
        pass


def check_decider(fn: Any, what: str) -> None:
    check_function(fn, what, "state")
    if inspect.isgeneratorfunction(fn):
        raise FlowError(f"{what} takes a plain function, which makes no requests. Make them in a node before it.")


def function_name(fn: Any, otherwise: str) -> str:
    name: str = getattr(fn.func if isinstance(fn, partial) else fn, "__name__", "<lambda>")
    return otherwise if name == "<lambda>" else name


def check_name(name: Any) -> str:
    if not isinstance(name, str) or not name:
        raise FlowError(f"A node's name must be some text, not {name!r}.")
    return str.__str__(name)


def ask(fiber: Fiber, fn: Callable[[Any], Any], address: str) -> Any:
    """Call one of a flow's own functions of the state, such as a router."""
    try:
        return fn(fiber.state)
    except Exception as error:
        fiber.scheduler.blame.record(fiber, error, address)
        raise


def steps(run: Runner, fiber: Fiber, prefix: str) -> Steps[None]:
    """`run`, with nothing done until it is stepped."""
    yield from run(fiber, prefix) or ()
