import random

import pytest

from flowcore.effects import Hit
from flowcore.handlers import Index, StoreError


@pytest.fixture
def index(tmp_path):
    return Index.open(tmp_path / "index")


def ids(hits):
    return [hit.id for hit in hits]


SENTENCES = {
    "zh": "北京是中华人民共和国的首都",
    "ja": "私は毎朝コーヒーを飲みます",
    "th": "กรุงเทพมหานครเป็นเมืองหลวง",
    "ko": "서울은 대한민국의 수도이다",
    "ar": "القَاهِرَةُ هي عاصمة مصر",
    "he": "יְרוּשָׁלַיִם היא עיר עתיקה",
    "hi": "दिल्ली भारत की राजधानी है",
    "ru": "Москва является столицей России",
    "de": "Die Donaudampfschifffahrt begann an der Hauptstraße",
    "fr": "Un été à l'hôtel",
    "tr": "İstanbul büyük bir şehirdir",
    "en": "The otters were running to the WHO in 1984",
}


def test_any_language_is_searched_with_none_named(index):
    index.add(Hit(language, text) for language, text in SENTENCES.items())
    queries = {
        "zh": ["人民", "民共", "首都在哪里？"],
        "ja": ["毎朝", "ヒー", "ｺｰﾋｰ"],
        "th": ["มห", "เมือง"],
        "ko": ["수도"],
        "ar": ["القاهرة", "العاصمة"],
        "he": ["ירושלים"],
        "hi": ["राजधानी"],
        "ru": ["столица"],
        "de": ["Dampfschiff", "HAUPTSTRASSE"],
        "fr": ["ete", "hotel"],
        "tr": ["istanbul", "şehir"],
        "en": ["otter runs", "what is the WHO", "１９８４", "ottters"],
    }
    for language, asked in queries.items():
        for query in asked:
            assert ids(index.search(query)) == [language], query


def test_sharing_only_small_words_or_a_few_letters_is_no_match(index):
    index.add([Hit("a", "What is the station for?")])
    assert index.search("What is the population of Mars?") == ()


def test_a_passage_is_found_by_its_title_and_headings(index):
    index.add([Hit("a", "Text.", title="Otters", metadata={"headings": ["Rivers", "Food"]})])
    assert [ids(index.search(word)) for word in ("otters", "rivers", "food")] == [["a"]] * 3


def test_equal_scores_come_in_order_of_id_however_they_were_added(index):
    names = [f"{number:03}" for number in range(150)]
    shuffled = random.Random(0).sample(names, len(names))
    for start in range(0, 150, 30):
        index.add(Hit(name, "Otters eat fish in rivers.") for name in shuffled[start : start + 30])
    for k in (1, 7, 150, 10**20):
        assert ids(index.search("otters eat fish in rivers", k)) == names[:k]


def test_a_hit_comes_back_as_it_was_added_after_reopening(index):
    index.add([Hit("a", "Otters.", 9.0, "Title", "https://example.org", "book", {"pages": [1, 2], "by": {"é": None}})])
    [hit] = Index.open(index.path).search("otters")
    assert hit == Hit("a", "Otters.", hit.score, "Title", "https://example.org", "book", hit.metadata)
    assert hit.metadata == {"pages": [1, 2], "by": {"é": None}}


def test_an_id_is_replaced_and_removed(index):
    index.add([Hit("a b", "Otters."), Hit("a", "Herons.")])
    index.add([Hit("a b", "Beavers.")])
    assert (len(index), ids(index.search("otters")), ids(index.search("beavers"))) == (2, [], ["a b"])
    index.remove("a b")
    assert ids(index.search("beavers herons")) == ["a"]


def test_text_that_a_database_would_refuse_is_stored(index):
    index.add([Hit("a\ud800", "Otters\0eat \udc00" + "x" * 100_000, metadata={"note": "\ud800"})])
    assert ids(index.search("eat")) == ["a\ufffd"]


@pytest.mark.parametrize(
    ("bad", "problem"),
    [
        ("text", "not a str"),
        (Hit(1, "Text."), "id of the hit 1 must be a string"),
        (Hit("b", "Text.", metadata={"when": object()}), "metadata of 'b' cannot be stored"),
        (Hit("b", "Text.", metadata={"size": float("nan")}), "metadata of 'b' cannot be stored"),
    ],
)
def test_one_bad_hit_adds_none(index, bad, problem):
    with pytest.raises(StoreError, match=problem):
        index.add([Hit("a", "Otters."), bad])
    assert (len(index), index.search("otters")) == (0, ())


def test_a_file_in_place_of_the_folder_is_an_error(tmp_path):
    (tmp_path / "file").write_text("mine")
    with pytest.raises(StoreError, match="a file in the way"):
        Index.open(tmp_path / "file")


def test_a_tilde_means_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes/a.txt").write_text("Otters.")
    assert Index.open("~/index").sync("~/notes").added == ("a.txt",)
    assert sorted(child.name for child in tmp_path.iterdir()) == ["index", "notes"]


def test_a_users_index_is_seen_by_nobody_else(tmp_path):
    index = Index.open(tmp_path)
    index.for_user("../ann").add([Hit("a", "Otters.")])
    assert [len(store.search("otters")) for store in (index.for_user("../ann"), index.for_user("bo"), index)] == [
        1,
        0,
        0,
    ]
