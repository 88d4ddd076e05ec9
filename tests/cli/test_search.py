from pathlib import Path

from tests.retrieval.documents.samples import write


def test_it_prints_the_passages_with_their_places(flowcore, notes):
    found = flowcore("search", notes, "office", "bicycles", "-k", "2")
    assert (found.code, found.out.split("\n\n")) == (
        0,
        [
            "office.md: Office > Parking, line 9\n  Bicycles go in the basement.",
            "office.md: Office > Hours, line 5\n  The office opens at 7:45 on weekdays.\n",
        ],
    )
    nothing = flowcore("search", notes, "zyzzyva")
    assert (nothing.code, nothing.out, "Nothing in the documents" in nothing.err) == (0, "", True)


def test_where_takes_front_matter_of_any_type(flowcore, notes):
    write(Path(notes), {"a.md": "---\nyear: 2024\ndraft: true\n---\nSoup.", "b.md": "---\nyear: '2025'\n---\nSoup."})

    def found(*conditions):
        words = [word for condition in conditions for word in ("--where", condition)]
        return sorted(hit["url"] for hit in flowcore("search", notes, "soup", "--json", *words).json)

    assert found("year=2024", "year=2025") == ["a.md", "b.md"]
    assert found("year=2024", "year=2025", "draft=true") == ["a.md"]


def test_the_index_remembers_what_to_include_until_it_is_told_otherwise(flowcore, notes):
    write(Path(notes), {"app.py": "def brew(): ...", ".env": "BREW=1"})
    assert "1 file ignored" in flowcore("index", notes, "--include", "*.py").out
    assert flowcore("search", notes, "brew").out == "app.py: line 1\n  def brew(): ...\n"
    assert flowcore("search", notes, "brew", "--include", "").out == flowcore("search", notes, "brew").out == ""
