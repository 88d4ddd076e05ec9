import pytest

from flowcore import perform
from flowcore.core import FlowError
from flowcore.effects import Fact, Neighbours
from flowcore.handlers import Postgres, graph_facts
from tests.postgres import postgres_url  # noqa: F401

EATS, LIVES, FLOWS = Fact("Otter", "eats", "Fish"), Fact("Otter", "lives in", "Große Au"), Fact("Rain", "fills", "Sea")


@pytest.fixture(params=["memory", pytest.param("postgres", marks=pytest.mark.services)])
def graph(request):
    facts = [EATS, LIVES, FLOWS, EATS]
    if request.param == "memory":
        return graph_facts(facts)
    store = Postgres(request.getfixturevalue("postgres_url"))
    store.add_facts(facts)
    return graph_facts(store)


def test_facts_are_distinct_and_found_from_either_end_ignoring_case(graph):
    assert perform(Neighbours(("OTTER", "fish")), graph) == (EATS, LIVES)
    assert perform(Neighbours(("GROSSE AU",), k=1), graph) == (LIVES,)
    assert perform(Neighbours(("otter", "sea"), relations=("Lives In", "fills")), graph) == (LIVES, FLOWS)
    assert perform(Neighbours(("unicorn", "%", "\0")), graph) == perform(Neighbours(("otter",), k=0), graph) == ()


def test_in_memory_each_concept_gives_eight_and_they_take_turns():
    graph = graph_facts([*(Fact("Hub", "has", str(number)) for number in range(20)), FLOWS])
    assert len(perform(Neighbours(("hub",)), graph)) == 8
    assert perform(Neighbours(("hub", "rain"), k=2), graph) == (Fact("Hub", "has", "0"), FLOWS)


def test_what_is_not_a_fact_is_refused():
    with pytest.raises(FlowError, match="A fact is written"):
        graph_facts([("Otter", "eats", "Fish")])
