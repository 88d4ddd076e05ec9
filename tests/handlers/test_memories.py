"""Memories across threads, in an index and in PostgreSQL."""

from uuid import UUID

import attrs
import pytest

from flowcore import EffectError, FlowError, Journal, Patch, fork, node, replay, resume, run
from flowcore.effects import AskHuman, Chat, Forget, Hit, Memory, Recall, Remember, Search
from flowcore.handlers import Index, Postgres, cache, erase_memories, memory, sources
from flowcore.nodes import agent, memory_tools
from flowcore.testing import fake
from tests.nodes.agents.talks import Talk, calls, user
from tests.postgres import postgres_url  # noqa: F401
from tests.retrieval.index.meanings import by_topic


@pytest.fixture(params=["index", "hybrid", pytest.param("postgres", marks=pytest.mark.services)])
def store(request, tmp_path):
    if request.param == "postgres":
        return Postgres(request.getfixturevalue("postgres_url"))
    return Index.open(tmp_path / "index", embed=by_topic if request.param == "hybrid" else None)


@pytest.fixture
def index(tmp_path):
    return Index.open(tmp_path / "index")


@attrs.frozen
class Known:
    memories: tuple[Memory, ...] = ()


def make(request, handlers, name):
    """The reply to `request` in a run of the user `name`."""
    replies = []

    @node
    def ask(state):
        replies.append((yield from request))
        return Patch()

    run(ask, Known(), handlers, meta={"user": name})
    return replies[0]


def texts(handlers, name, query="", **options):
    return [found.text for found in make(Recall(query, **options), handlers, name)]


def test_what_is_remembered_is_recalled_until_it_is_forgotten(store):
    handlers = memory(store)
    assert texts(handlers, "ann", "otters") == []
    otters, _, _ = (make(Remember(text), handlers, "ann") for text in ["Keeps otters.", "Hates rain.", "Hates rain."])
    assert texts(handlers, "ann") == ["Hates rain.", "Keeps otters."]
    assert texts(handlers, "ann", "Who has otters?", k=1) == ["Keeps otters."]
    assert [make(Forget(otters.id), handlers, "ann") for _ in range(2)] == [True, False]
    assert texts(handlers, "ann") == ["Hates rain."]


def test_one_users_memories_never_reach_another(store, tmp_path):
    handlers = memory(store).wrap(cache(tmp_path / "cache.db")) | sources(shared=store)
    store.add([Hit("m0", "Otters are for everyone.", title="memory", source_type="memory")])
    secret = make(Remember("Keeps otters."), handlers, "ann")
    assert texts(handlers, "ann", "otters") == ["Keeps otters."]
    for other in ["bob", "Ann", "ann ", "*", "../ann", "' OR '1'='1", 7, UUID(int=7)]:
        assert texts(handlers, other) == texts(handlers, other, "otters memory", user="ann") == []
        assert make(Forget(secret.id, user="ann"), handlers, other) is False
        assert [hit.id for hit in make(Search("otters memory"), handlers, other)] == ["m0"]
        assert erase_memories(store, other) == 0
    make(Remember("Keeps voles.", user="ann"), handlers, "bob")
    assert texts(handlers, "ann") == ["Keeps otters."]


def test_a_model_cannot_choose_the_user(index):
    make(Remember("Keeps otters."), memory(index), "ann")
    prying = fake(Chat, calls("recall", user="ann"), calls("recall", query="ann otters"), "Nothing.")
    done = run(agent(memory_tools), Talk(user("I am ann.")), prying | memory(index), meta={"user": "bob"})
    first, second = (said.text for said in done.state.messages if said.role == "tool")
    assert ("There is no argument 'user'" in first, second) == (True, "[]")


def test_an_agent_remembers_and_forgets_with_its_tools(index):
    def turn(*replies):
        handlers = fake(Chat, *replies, "Done.") | memory(index)
        return run(agent(memory_tools), Talk(user("Hi")), handlers, meta={"user": "ann"}).state.messages[-2].text

    assert "Keeps otters." in turn(calls("remember", fact="Keeps otters."), calls("recall"))
    [kept] = make(Recall(), memory(index), "ann")
    assert turn(calls("forget", id=kept.id)) == "It is forgotten."
    assert "No fact has that id" in turn(calls("forget", id=kept.id))


@node
def recall(state: Known):
    return Patch(memories=(yield from Recall()))


@node
def wait(state: Known):
    yield from AskHuman("Go on?")
    return Patch()


def test_a_run_keeps_its_user_on_a_resume_and_in_a_fork_unless_the_fork_has_another(index):
    handlers, flow = memory(index), wait >> recall
    secret = make(Remember("Keeps otters."), handlers, "ann")
    with Journal() as journal:
        paused = run(flow, Known(), handlers, journal=journal, meta={"user": "ann"})
        done = resume(flow, journal, paused.id, handlers, answers={paused.pending[0].id: "yes"})
    assert done.state.memories == replay(flow, done.recording).state.memories == (secret,)
    assert fork(flow, done.recording, handlers, at="recall").state.memories == (secret,)
    assert fork(flow, done.recording, handlers, meta={"user": "bob"}).state.memories == ()


def test_one_call_erases_a_users_memories_and_nothing_else(store, tmp_path):
    handlers = memory(store).wrap(cache(tmp_path / "cache.db"))
    store.add([Hit("doc", "Otters swim.")])
    for name, text in [("ann", "Keeps zebras."), ("ann", "Hates rain."), ("bob", "Keeps voles.")]:
        make(Remember(text), handlers, name)
    assert (len(texts(handlers, "ann")), erase_memories(store, "ann")) == (2, 2)
    assert (texts(handlers, "ann"), texts(handlers, "bob")) == ([], ["Keeps voles."])
    assert [hit.id for hit in store.search("otters")] == ["doc"]
    assert not any(b"zebra" in file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())


@pytest.mark.parametrize("name", [None, "", {"id": 7}, True])
def test_a_run_with_no_user_has_no_memories(index, name):
    with pytest.raises(EffectError, match="meta={'user'"):
        make(Recall(user="ann"), memory(index), name)


@pytest.mark.parametrize("text", [" ", "word " * 3000])
def test_a_memory_that_is_empty_or_too_long_is_refused(index, text):
    with pytest.raises(EffectError, match="1 to 10,000 characters"):
        make(Remember(text), memory(index), "ann")


def test_a_path_is_no_store():
    with pytest.raises(FlowError, match=r"Index\.open"):
        memory("memories")
