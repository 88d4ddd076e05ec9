import sqlite3
from contextlib import closing

import pytest

from flowcore.effects import Hit
from flowcore.handlers import SqliteDoc, StoreError
from tests.handlers.stores.filled import sqlite_doc


def test_each_distinct_word_adds_n_over_n_plus_one(tmp_path):
    store = sqlite_doc(tmp_path / "a b?#.db", [Hit("a", "STRASSE straße Straße fish"), Hit("b", "fish"), Hit("c", "x")])
    assert [(hit.id, hit.score) for hit in store.search("straße fish fish")] == [("a", 3 / 4 + 1 / 2), ("b", 1 / 2)]


def test_every_row_is_scanned_unless_there_is_a_limit(tmp_path):
    hits = [*(Hit(f"{number:03}", "hay") for number in range(300)), Hit("last", "needle")]
    assert [hit.id for hit in sqlite_doc(tmp_path / "docs.db", hits).search("needle")] == ["last"]
    assert SqliteDoc(tmp_path / "docs.db", scan_limit=256).search("needle") == ()


def test_rows_that_are_not_text_are_passed_over_and_damaged_metadata_is_named(tmp_path):
    store = sqlite_doc(tmp_path / "docs.db", [])
    rows = [
        ("binary", b"otters", 0, None),
        ("null", None, 1, None),
        ("ok", b"otters\xff", 1, None),
        ("bad", "x", 1, "{"),
    ]
    with closing(sqlite3.connect(tmp_path / "docs.db")) as db, db:
        db.executemany("INSERT INTO documents VALUES (?, ?, ?, ?, '')", rows)
    assert [hit.id for hit in store.search("otters")] == ["ok"]
    with pytest.raises(StoreError, match="metadata of 'bad' is not JSON"):
        store.search("x")


def test_a_missing_database_is_an_error_and_is_not_made(tmp_path):
    with pytest.raises(StoreError, match="no sqlite_doc database"):
        SqliteDoc(tmp_path / "docs.db")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("content", ["", "not a database"])
def test_another_kind_of_file_is_an_error(tmp_path, content):
    (tmp_path / "docs.db").write_text(content)
    with pytest.raises(StoreError, match="needs the table documents"):
        SqliteDoc(tmp_path / "docs.db")
