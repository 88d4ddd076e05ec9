"""Rules as a graph's edges. After a node, halt beats goto, then the first rule listed wins, then the next node runs."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import attrs

from flowcore.authoring.document import Item
from flowcore.authoring.forms import Outline, Rule
from flowcore.authoring.reading import TRUTHS, nearest
from flowcore.authoring.state import Field
from flowcore.core import END, START, Graph, Node

MAX_WAYS = 20_000

Tests: TypeAlias = tuple[tuple[str, frozenset[str]], ...]
"""Fields, each with the texts that it may be."""


@attrs.frozen
class Way:
    rank: tuple[bool, int]
    tests: Tests
    target: str


def ways_of(
    outline: Outline, fields: Mapping[str, Field], verdicts: Mapping[str, Sequence[str]]
) -> dict[str, tuple[str, list[Way]]]:
    """For each place that a run can reach, its node and its ways on, in the order in which they are tried.

    `verdicts` has those that a node can give, where that is known. A place is a node's name, but the first node
    has a second place for its later visits if some rule is only for its first.
    """
    names = list(outline.nodes)
    first, following = names[0], dict(zip(names, [*names[1:], END], strict=True))
    again = f"{first} again" if any(rule.initial for rule in outline.rules) else first
    after: defaultdict[object, list[Way]] = defaultdict(list)
    for number, rule in enumerate(outline.rules):
        source = START if rule.initial else rule.node and _node(rule.node, outline)
        target = _node(rule.target, outline, ends=not outline.is_ir) if rule.target else END
        tests = tuple(_tests(rule, fields, verdicts.get(str(source)), outline.is_ir))
        if not rule.idle:
            after[source].append(Way((target != END, number), tests, again if target == first else target))
    if len(after[None]) * len(names) > MAX_WAYS:
        problem = f"Rules with no node apply to every one, which makes over {MAX_WAYS:,} edges. Give them nodes."
        raise next(rule.tests[0][0] for rule in outline.rules if rule.tests and not rule.node).mistake(problem)

    places: dict[str, tuple[str, list[Way]]] = {}
    todo = [first]
    while todo:
        if (place := todo.pop()) != END and place not in places:
            name = first if place == again else place
            ways = sorted([*after[name], *after[None], *(after[START] if place == first else ())], key=lambda w: w.rank)
            ways.append(Way((True, len(outline.rules)), (), following[name]))
            places[place] = name, _possible(ways, verdicts.get(name))
            todo += [way.target for way in places[place][1]]
    return {place: places[place] for place in (first, again, *names) if place in places}


def graph_of(state: type, nodes: Mapping[str, Node], places: Mapping[str, tuple[str, list[Way]]]) -> Node:
    graph: Graph[Any] = Graph(state).add_edge(START, next(iter(places)))
    for place, (name, ways) in places.items():
        graph.add_node(place, nodes[name])
        if len(targets := list(dict.fromkeys(way.target for way in ways))) == 1:
            graph.add_edge(place, targets[0])
        else:
            graph.add_conditional_edges(place, _router(ways), targets)
    return graph.compile()


def _router(ways: Sequence[Way]) -> Callable[[Any], str]:
    def route(state: Any) -> str:
        holding = (way for way in ways if all(str(getattr(state, field)) in texts for field, texts in way.tests))
        return next(holding, ways[-1]).target

    return route


def _possible(ways: list[Way], verdicts: Sequence[str] | None) -> list[Way]:
    """`ways`, up to the one by which every case is covered."""
    left = set(verdicts or ())
    for count, way in enumerate(ways, 1):
        if [field for field, _ in way.tests] == ["verdict"]:
            left -= way.tests[0][1]
        if not way.tests or (verdicts and not left):
            return ways[:count]
    return ways


def _node(item: Item, outline: Outline, ends: bool = False) -> str:
    if (name := str(item.value)) not in outline.nodes:
        raise item.mistake(f"There is no node {name!r:.80}. {nearest(name, [*outline.nodes, *['done'] * ends])}")
    return name


def _tests(
    rule: Rule, fields: Mapping[str, Field], verdicts: Sequence[str] | None, typed: bool
) -> Iterator[tuple[str, frozenset[str]]]:
    for key, value in rule.tests:
        if (name := str(key.value)) not in fields:
            raise key.mistake(f"The state has no field {name!r:.80}. {nearest(name, [*fields, 'node'])}")
        text, cls = str(value.value), fields[name].type
        texts = {text, str(value.data())} if typed or cls is not str else {text}
        if cls is bool and text.lower() in TRUTHS:
            texts = {str(TRUTHS[text.lower()])}
        if name == "verdict" and verdicts and rule.node and texts.isdisjoint(verdicts):
            raise value.mistake(
                f"{rule.node.value!r:.80} never gives the verdict {text!r:.80}. {nearest(text, verdicts)}"
            )
        yield name, frozenset(texts)
