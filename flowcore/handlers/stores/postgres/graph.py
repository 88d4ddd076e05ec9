"""The knowledge graph of one tenant."""

from collections.abc import Iterable, Mapping, Sequence

from flowcore.effects.search import Fact
from flowcore.handlers.stores.facts import checked_fact, folded
from flowcore.handlers.stores.postgres.database import Connection
from flowcore.retrieval.store import storable

_HOPS = 2

_CONCEPT = """
INSERT INTO knowledge_nodes (id, tenant_id, node_kind, title, content) VALUES (%s, %s, 'concept', %s, '')
ON CONFLICT DO NOTHING"""
_ALIAS = "INSERT INTO knowledge_aliases (tenant_id, alias, node_id) VALUES (%s, %s, %s) ON CONFLICT DO NOTHING"
_EDGE = """
INSERT INTO knowledge_edges (tenant_id, source_id, relation, target_id, weight) VALUES (%s, %s, %s, %s, 1)
ON CONFLICT DO NOTHING"""

_VISIBLE = """WITH concepts AS NOT MATERIALIZED (
    SELECT id, title FROM knowledge_nodes
    WHERE tenant_id = %(tenant)s AND (user_id IS NULL OR user_id = %(user)s) AND node_kind = 'concept'
)"""
_NAMED = f"""{_VISIBLE}
SELECT id FROM concepts WHERE lower(title) = ANY(%(names)s)
UNION SELECT node_id FROM knowledge_aliases WHERE tenant_id = %(tenant)s AND lower(alias) = ANY(%(names)s)"""
_AROUND = f"""{_VISIBLE}
SELECT coalesce(source.title, source_id), relation, coalesce(target.title, target_id), source_id, target_id
FROM knowledge_edges JOIN concepts source ON source.id = source_id JOIN concepts target ON target.id = target_id
WHERE tenant_id = %(tenant)s AND (source_id = ANY(%(ids)s) OR target_id = ANY(%(ids)s))
    AND (cardinality(%(relations)s::text[]) = 0 OR lower(relation) IN (SELECT lower(unnest(%(relations)s::text[]))))
ORDER BY weight DESC NULLS LAST, 1, 2, 3 LIMIT %(k)s"""


def add_facts(db: Connection, tenant: str, facts: Iterable[Fact], aliases: Mapping[str, str]) -> None:
    given = list(map(checked_fact, facts))
    names = dict.fromkeys([*(name for fact in given for name in (fact.source, fact.target)), *aliases.values()])
    spellings = [*((name, name) for name in names), *aliases.items()]
    rows = db.cursor()
    rows.executemany(_CONCEPT, [(_id(name), tenant, storable(name)) for name in names])
    rows.executemany(_ALIAS, [(tenant, folded(storable(alias)), _id(name)) for alias, name in spellings])
    rows.executemany(_EDGE, [(tenant, _id(fact.source), storable(fact.relation), _id(fact.target)) for fact in given])


def neighbours(
    db: Connection, tenant: str, user: str | None, concepts: Sequence[str], k: int, relations: Sequence[str]
) -> tuple[Fact, ...]:
    names = [storable(spelling) for name in concepts for spelling in (folded(name), name.lower())]
    values = {"tenant": tenant, "user": user, "names": names, "relations": list(map(storable, relations))}
    ids = [id for (id,) in db.execute(_NAMED, values)]
    found: dict[Fact, None] = {}
    for _ in range(_HOPS):
        # Each hop finds the facts of the one before again.
        rows = db.execute(_AROUND, {**values, "ids": ids, "k": min(k + len(found), 2**62)}).fetchall()
        found |= dict.fromkeys(Fact(*row[:3]) for row in rows)
        ids = [id for row in rows for id in row[3:]]
    return tuple(found)[:k]


def _id(concept: str) -> str:
    return f"concept:{folded(storable(concept))}"
