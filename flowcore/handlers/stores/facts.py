"""The handler of `Neighbours`, and a knowledge graph in memory."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import islice, zip_longest
from typing import Protocol, runtime_checkable

from flowcore.core import Builtin, FlowError, Handlers
from flowcore.effects.search import Fact, Neighbours

_EACH = 8


@runtime_checkable
class FactStore(Protocol):
    def neighbours(self, concepts: Sequence[str], k: int = 30, *, relations: Sequence[str] = ()) -> tuple[Fact, ...]:
        """Up to `k` distinct facts around `concepts`, nearest first; with `relations`, only those."""


def graph_facts(graph: FactStore | Iterable[Fact]) -> Handlers[Builtin | Neighbours]:
    """Answer `Neighbours` from a store such as `Postgres`, or from a list of facts: the first 8 of each concept."""
    store = graph if isinstance(graph, FactStore) else _InMemory(graph)

    def neighbours(request: Neighbours) -> tuple[Fact, ...]:
        return store.neighbours(request.concepts, request.k, relations=request.relations)

    return Handlers().on(Neighbours, neighbours, inline=isinstance(store, _InMemory))


def folded(name: str) -> str:
    """Equal for two spellings of one concept or relation."""
    return " ".join(name.casefold().split())


def checked_fact(fact: object) -> Fact:
    if not isinstance(fact, Fact):
        raise FlowError(f'A fact is written Fact("source", "relation", "target"), not {fact!r}.')
    return fact


class _InMemory:
    def __init__(self, facts: Iterable[Fact]) -> None:
        self._around: dict[str, list[Fact]] = defaultdict(list)
        for fact in dict.fromkeys(map(checked_fact, facts)):
            for concept in {folded(fact.source), folded(fact.target)}:
                self._around[concept].append(fact)

    def neighbours(self, concepts: Sequence[str], k: int = 30, *, relations: Sequence[str] = ()) -> tuple[Fact, ...]:
        allowed = set(map(folded, relations))

        def around(concept: str) -> Iterable[Fact]:
            facts = self._around.get(folded(concept), ())
            return islice((fact for fact in facts if not allowed or folded(fact.relation) in allowed), _EACH)

        # The concepts take turns, so that a small k leaves none out.
        found = dict.fromkeys(fact for turn in zip_longest(*map(around, concepts)) for fact in turn if fact)
        return tuple(found)[: max(k, 0)]
