import lancedb
import pytest

from flowcore.effects import Hit
from flowcore.handlers import LanceDB, StoreError
from tests.handlers.stores.filled import lance, lance_rows


def ids(hits):
    return [hit.id for hit in hits]


def test_the_index_is_built_once_and_later_changes_are_seen(tmp_path):
    store = lance(tmp_path, [Hit("a", "Otters eat fish.")])
    assert ids(store.search("otters")) == ["a"]
    table = lancedb.connect(tmp_path).open_table("vectors")
    table.add(lance_rows([Hit("b", "Otters sleep.")]))
    table.delete("id = 'a'")
    assert ids(store.search("otters")) == ids(LanceDB(tmp_path).search("otters")) == ["b"]
    assert lancedb.connect(tmp_path).open_table("vectors").version == table.version


def test_words_are_found_in_scripts_with_no_spaces(tmp_path):
    store = lance(tmp_path, [Hit("zh", "北京是中国的首都也是文化中心"), Hit("th", "กรุงเทพมหานครเป็นเมืองหลวง")])
    assert (ids(store.search("首都")), ids(store.search("เมืองหลวง"))) == (["zh"], ["th"])


def test_a_table_needs_only_an_id_and_a_text_and_may_be_empty(tmp_path):
    db = lancedb.connect(tmp_path)
    table = db.create_table("plain", [{"id": 7, "text": "Otters."}, {"id": 8, "text": None}])
    db.create_table("empty", schema=table.schema)
    assert [(hit.id, hit.text) for hit in LanceDB(tmp_path, "plain").search("otters")] == [("7", "Otters.")]
    assert LanceDB(tmp_path, "empty").search("otters") == ()


def test_a_table_past_the_first_page_of_names_is_found(tmp_path):
    db = lancedb.connect(tmp_path)
    for number in range(100):
        db.create_table(f"other{number}", [{"id": 1}])
    assert ids(lance(tmp_path, [Hit("a", "Otters.")]).search("otters")) == ["a"]


def test_what_is_missing_is_named_and_not_made(tmp_path):
    with pytest.raises(StoreError, match="no LanceDB database"):
        LanceDB(tmp_path / "gone")
    assert list(tmp_path.iterdir()) == []
    lancedb.connect(tmp_path).create_table("vector", [{"id": "a", "body": "Otters."}])
    with pytest.raises(StoreError, match="Did you mean 'vector'"):
        LanceDB(tmp_path)
    with pytest.raises(StoreError, match="needs the columns id and text"):
        LanceDB(tmp_path, "vector")
