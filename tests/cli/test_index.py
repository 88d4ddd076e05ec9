import json
from pathlib import Path

from flowcore.handlers import Index
from tests.handlers.models.server import Raw, Say


def test_each_skip_is_listed_with_its_reason_and_the_rest_is_indexed(flowcore, notes):
    Path("notes/blank.md").touch()
    Path("notes/photo.png").write_bytes(b"\x89PNG\0")
    indexed = flowcore("index", notes, "--index", "here")
    assert indexed.out.splitlines() == [
        "skipped blank.md: it is empty",
        "skipped photo.png: flowcore does not read .png files without OCR",
        f"Files: 2 added, 0 updated, 0 removed, 0 unchanged, 2 skipped. 3 passages in {Path('here').resolve()}.",
    ]
    assert [hit.url for hit in Index.open("here").search("soup")] == ["lunch.txt"]


def test_only_what_changed_is_read_again_however_the_folder_is_spelled(flowcore, notes):
    flowcore("index", notes)
    Path("notes/lunch.txt").unlink()
    report = flowcore("index", Path(notes).resolve() / ".." / notes, "--json").json
    assert (report["removed"], report["unchanged"], report["passages"]) == (["lunch.txt"], ["office.md"], 2)


def test_a_missing_folder_makes_no_index(flowcore):
    flowcore("index", "gone").refused("does not exist")
    assert not Path(".flowcore").exists()


def test_a_folder_with_nothing_to_read_says_why(flowcore):
    Path("scans").mkdir()
    for number in range(7):
        Path(f"scans/{number}.png").write_bytes(b"\0")
    indexed = flowcore("index", "scans")
    assert (indexed.code, indexed.out.count("does not read .png")) == (2, 7)
    flowcore("ask", "scans", "what").refused("skipped 4.png", "and 2 more", "holds no document")


def test_an_index_that_was_made_hybrid_is_searched_by_meaning_from_then_on(flowcore, model, notes, monkeypatch):
    def serve(body):
        if "input" not in body:
            return Say("Fridays [1].")
        vectors = [[1.0, 0.0] if "Soup" in text or "broth" in text else [0.0, 1.0] for text in body["input"]]
        data = [{"object": "embedding", "index": at, "embedding": vector} for at, vector in enumerate(vectors)]
        usage = {"prompt_tokens": 1, "total_tokens": 1}
        return Raw(json.dumps({"object": "list", "model": "e", "data": data, "usage": usage}), "application/json")

    def sources():
        return flowcore("ask", notes, "broth", "-k", "1", "--json", *model.options).json["state"]["sources"]

    model.will(serve)
    monkeypatch.setenv("OPENAI_BASE_URL", model.url)
    assert sources() == []
    assert flowcore("index", notes, "--hybrid", "--embed", "openai/e").out.endswith("embedded with openai/e.\n")
    assert sources() == ["lunch.txt: line 1"]
