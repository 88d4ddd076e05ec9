"""Flows of flows: side by side, one of several, round after round, and once for each item."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import date
from enum import Enum
from functools import partial
from itertools import count
from pathlib import PurePath
from typing import Any, Never, overload
from uuid import UUID

import attrs
from typing_extensions import TypeVar

from flowcore.core.addresses import segment
from flowcore.core.errors import CodecError, FlowError, did_you_mean
from flowcore.core.flow.budgets import is_spent_at
from flowcore.core.flow.joining import fan_out
from flowcore.core.flow.nodes import Node, check_node
from flowcore.core.flow.plan import FlowPlan, Scope, ask, check_decider, check_function, function_name
from flowcore.core.flow.visit import Site
from flowcore.core.limits import exceeded
from flowcore.core.machine import DecisionDraft, Fiber, Steps
from flowcore.core.request import Effect
from flowcore.core.values import Mismatch, Patch, admitter, brief

S = TypeVar("S")
T = TypeVar("T")
J = TypeVar("J")
K = TypeVar("K")
L = TypeVar("L")
M = TypeVar("M")
N = TypeVar("N")


@overload
def parallel(a: Node[S, J], b: Node[S, K], /) -> Node[S, J | K]: ...
@overload
def parallel(a: Node[S, J], b: Node[S, K], c: Node[S, L], /) -> Node[S, J | K | L]: ...
@overload
def parallel(a: Node[S, J], b: Node[S, K], c: Node[S, L], d: Node[S, M], /) -> Node[S, J | K | L | M]: ...
@overload
def parallel(*branches: Node[S, Any]) -> Node[S, Any]: ...
def parallel(*branches: Node[S, Any]) -> Node[S, Any]:
    """Run `branches` at once on the same state, and merge their writes in the order given."""
    parts = [check_node(part, "parallel") for part in branches]
    if not parts:
        raise FlowError("parallel needs at least one node.")

    def build(scope: Scope) -> FlowPlan:
        plans = [part.build(scope) for part in parts]
        runners, first = [plan.run_last or plan.run for plan in plans], plans[0].first
        own = f"join:{first}{scope.namesake(f'join:{first}')}"

        def run(fiber: Fiber, prefix: str) -> Steps[None]:
            return fan_out(fiber, prefix + own, "parallel", len(runners), lambda child, i: runners[i](child, prefix))

        return FlowPlan(run, {"type": "parallel", "parts": [plan.shape for plan in plans]}, first)

    return Node("parallel", build, parts)


def branch(
    key_fn: Callable[[S], K], cases: Mapping[K, Node[S, Any]], default: Node[S, Any] | None = None
) -> Node[S, Any]:
    """Run the case that `key_fn(state)` names, or else `default`."""
    check_decider(key_fn, "branch")
    if not isinstance(cases, Mapping) or not cases:
        raise FlowError(f"branch takes a dict from each key to its node, not {brief(cases)}.")
    labels = {key: label_of(key) for key in cases}
    parts = {labels[key]: check_node(part, "branch") for key, part in cases.items()}
    if len(parts) < len(cases):
        raise FlowError(f"Two of the keys {brief(list(cases))} of a branch read the same. Use keys of one type.")
    otherwise = [] if default is None else [check_node(default, "branch")]
    name = function_name(key_fn, "branch")

    def build(scope: Scope) -> FlowPlan:
        plans = {label: part.build(scope) for label, part in parts.items()}
        fallback = next((part.build(scope) for part in otherwise), None)
        first = next(iter(plans.values())).first
        own = f"route:{first}{scope.namesake(f'route:{first}')}"

        def choose(state: S) -> list[str]:
            key = key_fn(state)
            label = next((label for known, label in labels.items() if known == key), None)
            if label is None and (fallback is None or label_of(key) in plans):
                raise FlowError(
                    f"branch {name!r} got the key {brief(key)}, which has no case. "
                    f"Its cases are {', '.join(map(repr, labels))}. Add one, or give default=."
                )
            return [label_of(key) if label is None else label]

        def run(fiber: Fiber, prefix: str) -> Steps[None] | None:
            if not (chosen := decide(fiber, prefix + own, "route", choose, name)):
                return None  # The run was upgraded, and none of these cases is in its past.
            plan = plans.get(label := chosen[0], fallback)
            if plan is None:
                raise FlowError(f"The run took the case {label!r}, which is gone. {did_you_mean(label, plans)}")
            return plan.run(fiber, prefix)

        shapes = {label: plan.shape for label, plan in plans.items()}
        shape = {"type": "branch", "name": name, "id": own, "cases": shapes, "default": fallback and fallback.shape}
        return FlowPlan(run, shape, first)

    return Node(name, build, [*parts.values(), *otherwise])


def label_of(key: Any) -> str:
    plain = key.value if isinstance(key, Enum) else key
    return str.__str__(plain) if isinstance(plain, str) else repr(plain)


def decide(fiber: Fiber, address: str, kind: Any, fn: Callable[[Any], T], node: str = "") -> T:
    """`fn(state)`, or what a resumed run had decided."""
    past = fiber.scheduler.past
    if past is None or (value := past.decide(fiber, address, partial(fn, fiber.state))) is None:
        value = ask(fiber, fn, address)
    fiber.scheduler.record(DecisionDraft(address, kind, value, node))
    return value  # type: ignore[no-any-return]


def loop(body: Node[S, N], until: Callable[[S], object], *, ends_with_budget: bool = True) -> Node[S, N]:
    """Run `body`, and again until `until(state)` is true, or until a budget around the loop is spent."""
    check_node(body, "loop")
    check_decider(until, "loop's until")

    def is_over(state: S) -> bool:
        return bool(until(state))

    def build(scope: Scope) -> FlowPlan:
        plan = body.build(scope)
        run_body, shape, first = plan.run, plan.shape, plan.first

        def run(fiber: Fiber, prefix: str) -> Steps[None]:
            outer = fiber.round
            try:
                for number in count():
                    here = f"{prefix}round:{number}/"
                    if rest := start_round(fiber, here, first, number, scope.looks_back):
                        yield from rest
                    if rest := run_body(fiber, here):
                        yield from rest
                    if decide(fiber, f"{here}until:{first}", "until", is_over):
                        return
                    has_budget = ends_with_budget and fiber.accounts
                    if has_budget and (yield from is_spent_at(fiber, f"{here}budget:{first}", "loop")):
                        return
            finally:
                fiber.round = outer

        return FlowPlan(run, {"type": "loop", "until": function_name(until, ""), "body": shape}, first)

    return Node("loop", build, [body])


def start_round(fiber: Fiber, prefix: str, first: str, number: int, looks_back: bool) -> Steps[None] | None:
    """End the run if the round `number`, which begins with the node `first`, is one too many."""
    scheduler, fiber.round = fiber.scheduler, number
    if not looks_back:
        scheduler.trim(fiber)
    over = number >= scheduler.limits.rounds
    if not over and scheduler.past is None:
        return None
    if over:
        error = exceeded("rounds", scheduler.limits.rounds, f"A loop has not ended after {number} rounds")
        scheduler.blame.record(fiber, error, prefix + first)
        scheduler.stop(error)
    return scheduler.checkpoint(fiber, f"{prefix}{first}#round", first, over)


@overload
def each(
    items_fn: Callable[[S], Iterable[T]],
    fn: Callable[[S, T], Effect[Patch[S], N]],
    *,
    key: Callable[[T], object] | None = None,
    concurrency: int | None = None,
) -> Node[S, N]: ...
@overload
def each(
    items_fn: Callable[[S], Iterable[T]],
    fn: Callable[[S, T], Patch[S]],
    *,
    key: Callable[[T], object] | None = None,
    concurrency: int | None = None,
) -> Node[S, Never]: ...
def each(items_fn: Any, fn: Any, *, key: Any = None, concurrency: int | None = None) -> Node[Any, Any]:
    """Visit `fn(state, item)` for all of `items_fn(state)`, `concurrency` at a time, and merge in the items' order.

    `key(item)` takes the place of an item's position in its address, so a fork reuses its work wherever it moves.
    """
    check_function(items_fn, "each", "state")
    check_function(fn, "each", "state", "item")
    if key is not None:
        check_function(key, "each's key", "item")
    if concurrency is not None and (type(concurrency) is not int or concurrency < 1):
        raise FlowError(f"each takes concurrency=1 or more, not {concurrency!r}.")

    def named(name: str) -> Node[Any, Any]:
        def build(scope: Scope) -> FlowPlan:
            declared = scope.site(name, fn)
            own, site = (
                declared.own,
                attrs.evolve(declared, own="", only_merged=True),
            )  # A visit is given its whole address.

            def run(fiber: Fiber, prefix: str) -> Steps[None]:
                address = prefix + own
                items, keys = _items(fiber, site, address, items_fn, key)

                def start(child: Fiber, i: int) -> Steps[None] | None:
                    return site.visit(child, _item_address(address, keys, i), items[i])

                return fan_out(fiber, address, name, len(items), start, at_once=concurrency, wide=True)

            return FlowPlan(run, {"type": "each", "name": name, "id": own}, own)

        return Node(name, build, rename=named)

    return named(function_name(fn, "each"))


def _item_address(address: str, keys: Sequence[str] | None, index: int) -> str:
    return f"{address}/item:{index}" if keys is None else f"{address}/item={keys[index]}"


def _items(fiber: Fiber, site: Site, address: str, items_fn: Any, key: Any) -> tuple[Sequence[Any], list[str] | None]:
    past, where = fiber.scheduler.past, f"{address}/items:"
    if past is not None:
        past.reach(fiber, address, site.name)
        was = past.decide(fiber, where, None)
        if was and all(past.holds(_item_address(address, was["keys"], i)) for i in range(len(was["items"]))):
            return was["items"], was["keys"]  # All have finished, so no function will see them.

    def listed(state: Any) -> tuple[list[Any], dict[str, Any]]:
        given = items_fn(state if past is None else past.state_for(fiber, address))
        if isinstance(given, str | bytes | set | frozenset) or not isinstance(given, Iterable):
            raise FlowError(f"each {site.name!r} needs items in a fixed order, such as a list, not {brief(given)}.")
        items = list(given)
        try:
            return items, {"items": admitter(list, True)(items, 0), "keys": key and _keys(site, map(key, items))}
        except Mismatch as error:
            raise CodecError(f"The items of each {site.name!r} cannot be recorded: {error}.") from None

    items, decided = ask(fiber, listed, address)
    fiber.scheduler.record(DecisionDraft(where, "items", decided))
    return items, decided["keys"]


def _keys(site: Site, keys: Iterable[Any]) -> list[str]:
    found: dict[str, None] = {}
    for key in keys:
        text = segment(label_of(key))
        if text in found or not isinstance(key, str | int | float | tuple | Enum | UUID | PurePath | date):
            raise FlowError(f"each {site.name!r} got the key {brief(key)}. Give each item a text or number of its own.")
        found[text] = None
    return list(found)
