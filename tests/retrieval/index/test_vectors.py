import pytest

from flowcore.effects import Hit
from flowcore.handlers import Index, StoreError
from tests.retrieval.documents.samples import write
from tests.retrieval.index.meanings import Counted, by_topic

HITS = [Hit("car", "A red car."), Hit("dog", "A red dog."), Hit("van", "A van, model XK42.")]


def ids(index, query):
    return [hit.id for hit in index.search(query)]


def test_hybrid_search_finds_by_meaning_and_by_words_and_both_is_best(tmp_path):
    index = Index.open(tmp_path, by_topic)
    index.add(HITS)
    assert (ids(index, "automobile"), ids(index, "XK42")) == (["car"], ["van"])
    assert ids(index, "red puppy") == ["dog", "car"]


def test_an_index_of_words_becomes_hybrid_when_opened_with_embed(tmp_path):
    Index.open(tmp_path).add(HITS)
    hybrid = Index.open(tmp_path, by_topic)
    assert ids(hybrid, "puppy") == ["dog"]
    Index.open(tmp_path).add([Hit("otter", "An otter.")])
    assert (ids(hybrid, "mustelid"), ids(Index.open(tmp_path), "mustelid")) == (["otter"], [])


def test_only_new_text_is_embedded(tmp_path):
    folder, embed = write(tmp_path / "notes", {"a.md": "# T\nA car.\n## U\nA dog."}), Counted()
    index, steps = Index.open(tmp_path / "index", embed), []
    index.sync(folder, lambda *step: steps.append(step))
    assert steps[-2:] == [(0, 2, "embedding"), (2, 2, "")]
    embed.texts.clear()
    index.sync(write(folder, {"a.md": "# T\nAn otter.\n## U\nA dog."}))
    assert embed.texts == ["a\nT\nAn otter."]
    assert ids(index, "automobile") == []


@pytest.mark.parametrize("change", [lambda vector: vector[::-1], lambda vector: [*vector, 0]])
def test_another_model_embeds_everything_again(tmp_path, change):
    Index.open(tmp_path, by_topic).add(HITS)
    assert ids(Index.open(tmp_path, lambda texts: map(change, by_topic(texts))), "automobile") == ["car"]


def test_embedding_that_failed_part_way_goes_on_from_there(tmp_path):
    embed = Counted()

    def failing(texts):
        if embed.texts:
            raise ConnectionError("down")
        return embed(texts)

    with pytest.raises(ConnectionError):
        Index.open(tmp_path, failing).add(Hit(str(number), f"Car {number}") for number in range(100))
    assert len(Index.open(tmp_path, embed).search("automobile", 100)) == 100
    assert len(embed.texts) == 100 + 2  # one to recognise the model, and the query


@pytest.mark.parametrize(
    ("embed", "problem"),
    [
        (lambda texts: [0.5, 0.5, 0.5], "list of vectors"),
        (lambda texts: [[1.0]], "1 vectors for 3 texts"),
        (lambda texts: [[1.0] * len(text) for text in texts], "Use one model"),
        (lambda texts: [[float("nan")] for _ in texts], "NaN"),
        (True, "takes"),
    ],
)
def test_a_bad_embedding_function_is_explained(tmp_path, embed, problem):
    with pytest.raises(StoreError, match=problem):
        Index.open(tmp_path, embed).add(HITS)


@pytest.mark.services
def test_the_local_model_finds_a_passage_that_shares_no_word_with_the_query(tmp_path):
    index = Index.open(tmp_path, "local")
    index.add([Hit("vet", "Take a sick puppy to the vet."), Hit("tax", "Returns are due in April.")])
    assert (ids(index, "my dog feels ill")[0], ids(Index.open(tmp_path), "my dog feels ill")) == ("vet", [])
    assert Index.open(tmp_path).embedded_with == "local"
