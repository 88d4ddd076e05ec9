"""What each released format stored must open, whole."""

from decimal import Decimal

from flowcore import Journal, Patch, Recording, RunAgain, Usage, node, replay, resume, run
from flowcore.handlers import Index
from tests.promises.stored import FLOW, PASSAGE, Order, handlers

NOTES = (PASSAGE, PASSAGE, "copy 1", "copy 2")


def test_a_recording_replays(folder):
    done = replay(FLOW, Recording.load(folder / "run.jsonl"))
    assert (done.state.notes, len(done.state.counts), done.usage) == ((*NOTES, "paid 3.00"), 80, Usage(18, 6))


def test_a_journals_runs_are_listed_and_replay(folder):
    journal = Journal(folder / "runs.db")
    statuses = {"done": "done", "paused": "paused", "in doubt": "failed", "fork": "paused"}
    assert {found.id: found.status for found in journal.runs()} == statuses
    assert {name: replay(FLOW, journal.recording(name), raises=False).status for name in statuses} == statuses
    assert journal.recording("done") == Recording.load(folder / "run.jsonl")
    assert [found.id for found in journal.runs(meta={"name": "paused"})] == ["paused"]


def test_a_journals_runs_and_threads_go_on(folder):
    path = folder / "runs.db"
    assert resume(FLOW, path, "paused", handlers(), answers={"pay": True}).state.notes == (*NOTES, "paid 3.00")
    assert resume(FLOW, path, "in doubt", handlers(), answers={"pay/Pay#0": "found"}).state.notes == (*NOTES, "found")
    assert resume(FLOW, path, "fork", handlers(), answers={"pay": True}).pending[0].kind == "unsafe"
    assert resume(FLOW, path, "fork", handlers(), answers={"pay/Pay#0": RunAgain()}).state.notes[-1] == "paid 4.00"
    assert run(node(lambda s: Patch()), Patch(Order, total=Decimal(1)), journal=path, thread="done").state.total == 4


def test_an_index_is_searched(folder):
    index = Index.open(folder / "index")
    assert [(hit.id, hit.title, hit.text) for hit in index.search("hunting owl")] == [("owls", "Owls", PASSAGE)]
    assert [hit.metadata["n"] for hit in index.search("绿茶")] == [1]
