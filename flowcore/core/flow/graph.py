"""Building a graph, and refusing one that is malformed."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Generic, Self

import attrs
from typing_extensions import TypeVar

from flowcore.core.errors import FlowError, did_you_mean
from flowcore.core.flow.combinators import label_of
from flowcore.core.flow.nodes import Node, build_as, node
from flowcore.core.flow.plan import FlowPlan, Scope, check_decider, check_name, function_name
from flowcore.core.flow.regions import Region, breadth_first, loops, region_of
from flowcore.core.flow.traversal import END, START, Traversal, Vertex, Ways, entered_twice
from flowcore.core.machine import Exits
from flowcore.core.values import brief, state_type

S = TypeVar("S", default=Any)


@attrs.frozen
class _Router:
    """Conditional edges. `targets` maps what `fn` may give to the node that this means."""

    source: str
    fn: Callable[[Any], Any]
    targets: Mapping[Any, str]

    def __call__(self, state: Any) -> list[str]:
        given = self.fn(state)
        if type(given) is str and given in self.targets:
            return [self.targets[given]]
        keys = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
        for key in keys:
            if not any(key == known for known in self.targets):
                raise FlowError(
                    f"The conditional edges of {self.source!r} chose {brief(key)}, which is not one of their targets: "
                    f"{', '.join(map(repr, self.targets))}. Choose among those, or add it to them."
                )
        return list(dict.fromkeys(to for known, to in self.targets.items() if known in keys))


class Graph(Generic[S]):
    """Nodes and edges, for shapes that the combinators do not fit. Methods chain; `compile` gives the flow."""

    def __init__(self, state: type[S]) -> None:
        if not isinstance(state, type):
            raise FlowError(f"Graph takes the class of its state, not {brief(state)}.")
        self._state = state_type(state).cls
        self._nodes: dict[str, Node[S, Any]] = {}
        self._goes_to: dict[str, tuple[str, ...]] = {}
        self._edges: list[tuple[str, str, str]] = []  # Each is a source, a target, and "edge", "route" or "goto".
        self._routers: list[_Router] = []

    def add_node(self, name: str, fn: Node[S, Any] | Callable[[S], Any], goes_to: Iterable[str] = ()) -> Self:
        """Add a node, a flow or a node's function. `goes_to` names where its patches may `goto` and `send`."""
        name = check_name(name)
        if name in self._nodes or name in (START, END):
            raise FlowError(f"The graph already has a node {name!r}. Give this one another name.")
        self._nodes[name], self._goes_to[name] = node(fn), _names(goes_to)
        self._edges += [(name, to, "goto") for to in self._goes_to[name]]
        return self

    def add_edge(self, source: str | Iterable[str], target: str) -> Self:
        """Have `source`, or each of several, choose `target` whenever it has run."""
        self._edges += [(name, check_name(target), "edge") for name in _names(source)]
        return self

    def add_conditional_edges(
        self, source: str, fn: Callable[[S], Any], targets: Iterable[str] | Mapping[Any, str]
    ) -> Self:
        """Have `source` choose by `fn(state)`: one of `targets`, or several. A dict maps `fn`'s keys to nodes."""
        check_decider(fn, "add_conditional_edges")
        table = dict(targets) if isinstance(targets, Mapping) else {name: name for name in _names(targets)}
        if not table:
            raise FlowError(
                f"The conditional edges of {source!r} have no targets. List the nodes that they may choose."
            )
        self._routers.append(_Router(check_name(source), fn, {key: check_name(to) for key, to in table.items()}))
        self._edges += [(source, to, "route") for to in _names(table.values())]
        return self

    def compile(self, *, ends_with_budget: bool = True) -> Node[S, Any]:
        """The graph as it now stands, as a flow. Once a budget around it is spent, a cycle has one last round."""
        nodes, goes_to, state = dict(self._nodes), dict(self._goes_to), self._state
        top, plain = self._checked()
        routers: dict[str, list[_Router]] = {}
        for router in self._routers:
            routers.setdefault(router.source, []).append(router)
        edges = [list(edge) for edge in dict.fromkeys(self._edges)]
        labels = [[r.source, to, label_of(key)] for r in self._routers for key, to in r.targets.items() if key != to]

        def build(scope: Scope) -> FlowPlan:
            def ways(name: str, own: str) -> Ways:
                named = [(f"route:{own}{scope.namesake(f'route:{own}')}", router) for router in routers.get(name, ())]
                label = function_name(named[0][1].fn, "start") if name == START and named else name
                return Ways(label, dict.fromkeys(plain[name]), tuple(named))

            scope.states.setdefault(state, next(iter(nodes)))
            vertices = {}
            for name, flow in nodes.items():
                exits = Exits(name, goes_to[name])
                inside = attrs.evolve(scope, exits=exits, looks_back=scope.looks_back or bool(exits.targets))
                plan = build_as(name, flow, inside)
                vertices[name] = Vertex(plan, ways(name, plan.first), exits)
            shapes = {name: vertex.plan.shape for name, vertex in vertices.items()}
            shape = {"type": "graph", "nodes": shapes, "edges": edges, "labels": labels}
            first = next(iter(vertices.values())).plan.first
            traversal = Traversal(vertices, ways(START, START), top, ends_with_budget, scope.looks_back)
            return FlowPlan(traversal.run, shape, first)

        flow: Node[S, Any] = Node("graph", build, list(nodes.values()))
        flow.compiled.schema(state)
        return flow

    def _checked(self) -> tuple[Region, dict[str, list[str]]]:
        """The graph's structure, and each node's plain edges."""
        edges: dict[str, list[str]] = {name: [] for name in (START, *self._nodes)}
        plain: dict[str, list[str]] = {name: [] for name in edges}
        for source, target, kind in dict.fromkeys(self._edges):
            if source == END or target == START:
                raise FlowError(f"No edge can run from {source!r} to {target!r}: START has none in, and END none out.")
            for name in (source, target):
                if name not in edges and name != END:
                    raise FlowError(
                        f"The way from {source!r} to {target!r} names {name!r}, which is no node of the graph. "
                        f"{did_you_mean(name, self._nodes)} Or add it with add_node."
                    )
            if target != END:
                edges[source].append(target)
                plain[source] += [target] * (kind == "edge")
        if not edges[START]:
            raise FlowError("Nothing starts the graph. Add add_edge(START, name) for its first node.")
        rank = breadth_first(edges, START)
        if lost := [name for name in self._nodes if name not in rank]:
            raise FlowError(f"Nothing leads from START to {lost[0]!r}. Add an edge to it, or name it in a goes_to.")
        top = region_of(edges, list(self._nodes), rank)
        self._check_loops(top, {name: to for name, to in plain.items() if not self._goes_to.get(name)})
        return top, plain

    @staticmethod
    def _check_loops(top: Region, certain: Mapping[str, list[str]]) -> None:
        """`certain` has the edges that are taken whenever their source runs."""
        always = breadth_first(certain, START)
        sources: dict[str, list[str]] = {}
        for source, targets in certain.items():
            for target in targets:
                sources.setdefault(target, []).append(source)
        for block in loops(top):
            members = set(block.nodes)
            entries: dict[str, set[str]] = {}
            for name in block.nodes:
                if out := [to for to in certain.get(name, ()) if to not in members]:
                    raise FlowError(
                        f"{name!r} is in a loop, and has a plain edge out of it to {out[0]!r}. That would run once, "
                        f"after the loop: if you mean that, use add_conditional_edges({name!r}, fn, [{out[0]!r}]). "
                        f"To run it every round, give {out[0]!r} an edge back into the loop."
                    )
                for source in sources.get(name, ()):
                    if source not in members:
                        entries.setdefault(START if source in always else source, set()).add(name)
            if twice := [names for names in entries.values() if len(names) > 1]:
                raise entered_twice(twice[0])


def _names(names: str | Iterable[str]) -> tuple[str, ...]:
    several = isinstance(names, Iterable) and not isinstance(names, str)
    ordered = sorted(names) if isinstance(names, set | frozenset) else names
    return tuple(dict.fromkeys(map(check_name, ordered if several else [names])))
