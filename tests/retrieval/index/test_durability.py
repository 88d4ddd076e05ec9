"""Writers that meet, die, or find the files damaged."""

import shutil
import signal
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from flowcore.effects import Hit
from flowcore.handlers import Index, StoreError
from tests.retrieval.documents.samples import write

PRELUDE = """
import os, signal, sys
from flowcore.effects import Hit
from flowcore.handlers import Index
from flowcore.retrieval.documents import sync
from flowcore.retrieval.index.terms import Terms
index = Index.open(sys.argv[1])
def die(*_):
    os.kill(os.getpid(), signal.SIGKILL)
"""
DEATHS = {
    "between files": "sync._COMMIT_SECONDS = 0; index.sync(sys.argv[2], lambda done, *_: done == 6 and die())",
    "in a transaction": "sync._COMMIT_SECONDS = 99; index.sync(sys.argv[2], lambda done, *_: done == 6 and die())",
    "before the terms are committed": """
update = Terms.update
Terms.update = lambda self, stale, fresh: update(self, stale, (row for row in fresh if row[0] < 8 or die()))
index.sync(sys.argv[2])""",
    "after the terms are committed": """
update = Terms.update
Terms.update = lambda *given: die(update(*given))
index.sync(sys.argv[2])""",
}


def start(program, *arguments, **options):
    return subprocess.Popen([sys.executable, "-c", PRELUDE + program, *arguments], **options)


def texts(index, query="otters"):
    return sorted(hit.text for hit in index.search(query, 1000))


@pytest.fixture
def index(tmp_path):
    index = Index.open(tmp_path / "index")
    index.add([Hit("own", "Herons wade.")])
    return index


@pytest.mark.parametrize(("death", "kept"), list(zip(DEATHS, (6, 0, 10, 10), strict=True)))
def test_a_killed_sync_keeps_what_it_finished_and_the_next_does_the_rest(index, tmp_path, death, kept):
    files = {f"{number}.md": f"Otters {number}" for number in range(10)}
    folder = write(tmp_path / "notes", files)

    assert start(DEATHS[death], index.path, folder).wait() == -signal.SIGKILL

    assert texts(index) == list(files.values())[:kept]
    assert index.sync(folder).added == tuple(files)[kept:]
    assert (texts(index), texts(index, "herons")) == (list(files.values()), ["Herons wade."])


def test_two_processes_that_make_and_fill_one_index_lose_nothing(tmp_path):
    program = "for n in range(5): index.add([Hit(f'{sys.argv[2]}{n}', f'Otters {sys.argv[2]}{n}')])"
    writers = [start(program, tmp_path, name) for name in "ab"]
    assert [writer.wait() for writer in writers] == [0, 0]
    assert texts(Index.open(tmp_path)) == [f"Otters {name}{number}" for name in "ab" for number in range(5)]


def test_a_writer_that_waits_too_long_fails_clearly_while_searches_go_on(index, monkeypatch):
    monkeypatch.setattr("flowcore.handlers.stores.index.WAIT_SECONDS", 0.05)
    program = "index.add(Hit('a', print(flush=True) or input()) for _ in [1])"
    with start(program, index.path, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        with pytest.raises(StoreError, match="Another process is writing"):
            index.add([Hit("b", "Otters b")])
        assert texts(Index.open(index.path), "herons") == ["Herons wade."]
        writer.communicate(b"Otters a\n")
    assert texts(index) == ["Otters a"]


def test_threads_share_an_index_and_each_sees_its_own_write(index):
    def add_and_find(number):
        index.add([Hit(str(number), f"Otters {number}")])
        return texts(index, str(number))

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(add_and_find, range(12))) == [[f"Otters {number}"] for number in range(12)]


DAMAGE = {
    "gone": shutil.rmtree,
    "from another version": lambda terms: terms.rename(terms.with_name("terms-0-0123abcd")),
    "a torn list": lambda terms: (terms / "meta.json").write_text("{"),
    "a lost file": lambda terms: next(terms.glob("*.term")).unlink(),
    "an emptied file": lambda terms: next(terms.glob("*.idx")).write_bytes(b""),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damaged_terms_are_made_again(index, damage):
    DAMAGE[damage](next(index.path.glob("terms-*")))
    assert texts(Index.open(index.path), "herons") == ["Herons wade."]
    assert len(list(index.path.glob("terms-*"))) == 1


def test_terms_that_fail_in_use_say_how_to_mend_them(index):
    shutil.rmtree(next(index.path.glob("terms-*")))
    for use in (lambda: index.search("herons"), lambda: index.add([Hit("a", "Otters.")])):
        with pytest.raises(StoreError, match="open the index again"):
            use()
    assert texts(Index.open(index.path), "herons otters") == ["Herons wade.", "Otters."]


@pytest.mark.parametrize(
    ("sql", "problem"),
    [
        ("PRAGMA user_version = 99", "Upgrade flowcore"),
        ("CREATE TABLE mine (x)", "not part of a flowcore index"),
        (None, "is damaged"),
    ],
)
def test_a_catalog_that_cannot_be_read_is_an_error_and_is_left_as_it_was(tmp_path, sql, problem):
    file = tmp_path / "passages.db"
    if sql:
        with closing(sqlite3.connect(file)) as db:
            db.execute(sql)
    else:
        file.write_bytes(b"not a database" * 100)
    before = file.read_bytes()
    with pytest.raises(StoreError, match=problem):
        Index.open(tmp_path)
    assert file.read_bytes() == before
