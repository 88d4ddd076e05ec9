import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import count

import attrs
import pytest

from flowcore import EffectError, Handlers, Request, Usage, perform, run
from flowcore.effects import AskHuman, Chat, Extract, Hit, Reply, Search
from flowcore.handlers import cache, caching, sources
from tests.handlers.models.flows import Talk, ask, failure


@attrs.frozen
class Charge(Request[str]):
    pass


@attrs.frozen
class Tags:
    names: frozenset[str]


@pytest.fixture
def file(tmp_path):
    return tmp_path / "replies.db"


@pytest.fixture
def counting():
    """Handlers whose every reply is the next number."""
    numbers = map(str, count(1))
    handlers = Handlers().on(Chat, lambda _: Reply(next(numbers), usage=Usage(7, 3)))
    handlers = handlers.on(Extract, lambda _: Tags(frozenset({next(numbers)})))
    return handlers.on(Charge, lambda _: next(numbers)).on(AskHuman, lambda _: next(numbers))


def test_the_same_request_is_paid_for_once(file, counting):
    first, second = (run(ask, Talk(), counting.wrap(cache(file))) for _ in range(2))
    assert [(done.state.answer, done.usage.total_tokens) for done in (first, second)] == [("1", 10), ("1", 0)]


def test_another_request_or_namespace_is_asked_afresh(file, counting):
    asked = [(Chat("a"), ""), (Chat("a", temperature=1.0), ""), (Chat("a"), "other"), (Chat("a"), "")]
    texts = [perform(chat, counting.wrap(cache(file, namespace=name))).text for chat, name in asked]
    assert texts == ["1", "2", "3", "1"]


def test_a_reply_comes_back_as_its_declared_type(tmp_path, counting):
    handlers = counting.wrap(cache(tmp_path / "new" / "folder.db"))
    assert [perform(Extract(Tags, "a\ud800"), handlers) for _ in range(2)] == [Tags(frozenset("1"))] * 2


@pytest.mark.parametrize("effect", [Charge(), AskHuman("Sure?")])
def test_unsafe_requests_and_questions_are_never_cached(file, counting, effect):
    assert [perform(effect, counting.wrap(cache(file))) for _ in range(2)] == ["1", "2"]


def test_a_search_that_lacked_a_source_is_made_again(file):
    @attrs.define
    class Shelf:
        name: str
        up: bool = True

        def search(self, query, k=5, *, where=None):
            if not self.up:
                raise ConnectionError("it is offline")
            return (Hit(self.name, query),)

    flaky, found = Shelf("b"), []
    handlers = sources(a=Shelf("a"), b=flaky).wrap(cache(file))
    for flaky.up in (False, True, False):
        found.append([hit.id for hit in perform(Search("otters"), handlers)])
    assert found == [["a"], ["a", "b"], ["a", "b"]]


def test_a_failure_is_not_kept(file, counting):
    def fail(_):
        raise EffectError("down")

    failure(Chat("a"), Handlers().on(Chat, fail).wrap(cache(file)))
    assert perform(Chat("a"), counting.wrap(cache(file))).text == "1"


def execute(file, statement):
    with closing(sqlite3.connect(file, isolation_level=None)) as database:
        database.execute(statement)


def test_an_entry_that_no_longer_reads_is_replaced(file, counting):
    handlers = counting.wrap(cache(file))
    perform(Chat("a"), handlers)
    execute(file, """UPDATE replies SET reply = '{"txt": 1}'""")
    assert [perform(Chat("a"), handlers).text for _ in range(2)] == ["2", "2"]


@pytest.mark.parametrize("cause", ["not a database", "some other database", "a newer flowcore"])
def test_a_file_that_is_not_this_cache_is_refused_and_left_as_it_was(file, counting, cause):
    if cause == "not a database":
        file.write_text("My notes. " * 100)
    elif cause == "some other database":
        execute(file, "CREATE TABLE runs (id)")
    else:
        perform(Chat("a"), counting.wrap(cache(file)))
        execute(file, f"PRAGMA user_version = {caching.VERSION + 1}")
    before = file.read_bytes()
    assert cause in failure(Chat("a"), counting.wrap(cache(file))).message
    assert file.read_bytes() == before


def test_a_reply_outlives_a_cache_that_cannot_be_written(file, counting, caplog):
    perform(Chat("a"), counting.wrap(cache(file)))
    execute(file, "CREATE TRIGGER full BEFORE INSERT ON replies BEGIN SELECT RAISE(FAIL, 'disk full'); END")
    assert perform(Chat("b"), counting.wrap(cache(file))).text == "2"
    assert "disk full" in caplog.text


def test_threads_can_make_and_fill_one_cache_together(file):
    echo = Handlers().on(Chat, lambda chat: Reply(chat.prompt)).wrap(cache(file))
    prompts = list("abcdefgh")
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda prompt: perform(Chat(prompt), echo), prompts))
    only_cached = Handlers().on(Chat, lambda _: Reply("missed")).wrap(cache(file))
    assert [perform(Chat(prompt), only_cached).text for prompt in prompts] == prompts
