import sqlite3
from contextlib import closing

import duckdb
import pytest

from flowcore.effects import std
from tests.handlers.tools.calling import failure_of, result_of

NAME = "it's a shop #1.db"
ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT count(*) FROM n"


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("databases")
    for engine, connect in (("sqlite", sqlite3.connect), ("duckdb", duckdb.connect)):
        (root / engine).mkdir()
        with closing(connect(str(root / engine / NAME))) as connection:
            connection.execute("CREATE TABLE items (id INTEGER, name TEXT)")
            connection.execute("INSERT INTO items VALUES (1, 'nut & bolt'), (2, '<gear>'), (3, NULL)")
            connection.commit()
    (root / "other.csv").write_text("a\n1\n")
    return root


@pytest.fixture(params=["sqlite", "duckdb"])
def engine(request):
    return request.param


def query(engine, text, **options):
    return std.sql_query(f"{engine}/{NAME}", text, engine=engine, **options)


def test_rows_come_as_dicts(root, engine):
    assert result_of(query(engine, "SELECT * FROM items WHERE id < ? ORDER BY id;", params=[3]), root=root) == {
        "columns": ["id", "name"],
        "rows": [{"id": 1, "name": "nut & bolt"}, {"id": 2, "name": "<gear>"}],
        "row_count": 2,
        "truncated": False,
    }


def test_a_named_parameter_stays_a_value(root, engine):
    text = "'; DROP TABLE items; --"
    assert result_of(query(engine, "SELECT $x AS x", params={"x": text}), root=root)["rows"] == [{"x": text}]


@pytest.mark.parametrize(("most", "truncated"), [(2, True), (3, False)])
def test_rows_past_the_limit_are_left_out(root, engine, most, truncated):
    found = result_of(query(engine, "SELECT * FROM items", max_rows=most), root=root)
    assert (found["row_count"], found["truncated"]) == (most, truncated)


def test_rows_past_a_million_characters_are_left_out(root):
    found = result_of(query("sqlite", "SELECT hex(zeroblob(200000)) FROM items"), root=root)
    assert (found["row_count"], found["truncated"]) == (2, True)


def test_two_columns_of_one_name_both_survive(root, engine):
    assert result_of(query(engine, "SELECT 1 AS id, 2 AS id"), root=root)["rows"] == [{"id": 1, "id_2": 2}]


def test_values_that_json_lacks_come_as_text(root):
    text = "SELECT 1.50 AS a, DATE '2024-02-29' AS b, 'hi'::BLOB AS c, ['nan'::DOUBLE] AS d, {'k': 1} AS e"
    text += ", TIMESTAMPTZ '2024-02-29 12:00:00+00' AS f"
    row = dict(result_of(query("duckdb", text), root=root)["rows"][0])
    assert row.pop("f").startswith(("2024-02-29T", "2024-03-01T"))
    assert row == {"a": "1.50", "b": "2024-02-29", "c": "6869", "d": ["nan"], "e": {"k": 1}}


def test_a_model_can_learn_the_columns(root, engine):
    rows = result_of(query(engine, "SELECT name FROM pragma_table_info('items')"), root=root)["rows"]
    assert [row["name"] for row in rows] == ["id", "name"]


def test_full_text_and_json_tables_can_be_read(tmp_path):
    with closing(sqlite3.connect(tmp_path / "notes.db")) as connection:
        connection.executescript("CREATE VIRTUAL TABLE notes USING fts5(body); INSERT INTO notes VALUES ('red fox')")
    call = std.sql_query("notes.db", "SELECT body, value FROM notes('fox'), json_each('[7]')")
    assert result_of(call, root=tmp_path)["rows"] == [{"body": "red fox", "value": 7}]


@pytest.mark.parametrize(
    "text",
    [
        "DELETE FROM items RETURNING id",
        "CREATE TEMP TABLE more AS SELECT 1",
        "SELECT 1; DROP TABLE items",
        "ATTACH '{root}/new.db' AS other",
        "VACUUM INTO '{root}/new.db'",
        "PRAGMA user_version = 5",
        "COPY items TO '{root}/new.csv'",
        "SELECT * FROM read_csv('{root}/other.csv')",
    ],
)
def test_a_query_can_neither_write_nor_reach_another_file(root, engine, text):
    def files():
        return {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}

    before = files()
    assert failure_of(query(engine, text.format(root=root)), root=root).kind in ("denied", "sql")
    assert files() == before


def test_a_missing_database_is_reported_and_not_created(tmp_path, engine):
    assert failure_of(std.sql_query("gone.db", "SELECT 1", engine=engine), root=tmp_path).kind == "not_found"
    assert not any(tmp_path.iterdir())


def test_a_mistake_in_the_query_is_passed_on(root, engine):
    error = failure_of(query(engine, "SELECT * FROM itmes"), root=root)
    assert (error.kind, "itmes" in error.message) == ("sql", True)


def test_an_endless_query_is_stopped(root, engine):
    assert failure_of(query(engine, ENDLESS, timeout_s=0.1), root=root).kind == "timeout"
