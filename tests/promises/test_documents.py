import pytest

from flowcore import replay, resume
from flowcore.handlers import Index
from flowcore.journal import Journal
from tests.promises.conftest import stored_in
from tests.promises.documents import FILES, STARTS, handlers, write_files


@stored_in("format-1")
def test_a_synced_index_opens_whole_and_its_next_sync_reads_every_file_again(folder):
    index = Index.open(folder / "synced-index")
    assert sorted(hit.url for hit in index.search("notice")) == sorted(FILES)
    assert index.sync(write_files(folder / "files")).updated == ("acme/terms.md", "umbrella/terms.html")
    assert index.search("Umbrella's notice")[0].text == "The notice period is ~~30~~90 days."


@pytest.mark.parametrize("name", STARTS)
def test_runs_over_documents_replay_and_resume_with_their_old_labels_and_citations(folder, name):
    flow, index = STARTS[name][0], Index.open(folder / "synced-index")
    with Journal(folder / "documents.db") as journal:
        assert [replay(flow, journal.recording(f"{name}-{number}")).status for number in (0, 1)] == ["done", "done"]
        assert resume(flow, journal, f"{name}-2", handlers(index, "30 days.")).state.answer == "30 days."
