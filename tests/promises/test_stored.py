"""What each released format stored must open, whole."""

import sqlite3
from contextlib import closing
from decimal import Decimal

import pytest

from flowcore import Journal, Patch, Recording, RunAgain, Usage, node, replay, resume, run
from flowcore.handlers import Index
from flowcore.testing import fake
from tests.promises import built_ins, doubts
from tests.promises.built_ins import says
from tests.promises.conftest import stored_in
from tests.promises.stored import FLOW, PASSAGE, Order, Pay, handlers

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


@stored_in("format-1")
def test_reading_leaves_a_journal_in_its_format_and_the_first_write_raises_that(folder):
    def version():
        with closing(sqlite3.connect(folder / "runs.db")) as db:
            return db.execute("PRAGMA user_version").fetchone()[0]

    with Journal(folder / "runs.db") as journal:
        before = [(found, journal.recording(found.id)) for found in journal.runs()]
        assert version() == 1
        run(node(lambda s: Patch()), Order(), journal=journal)
        assert (version(), [(found, journal.recording(found.id)) for found in journal.runs()[:-1]]) == (2, before)


@pytest.mark.parametrize(("name", "flow"), [("cut off", doubts.pay), ("race", doubts.hedge)])
@stored_in("format-1")
def test_an_effect_that_may_have_happened_is_asked_about_whatever_the_release_thought(folder, name, flow):
    paused = resume(flow, folder / "doubts.db", name, fake(Pay), state_type=Order)
    assert [(one.kind, one.request) for one in paused.pending] == [("in_doubt", Pay(Decimal(1)))]
    done = resume(flow, folder / "doubts.db", name, answers={paused.pending[0].id: "found"}, state_type=Order)
    assert replay(flow, done.recording, state_type=Order).state.notes == ("found",)


@stored_in("format-1")
def test_a_call_that_the_release_dropped_from_a_thread_is_not_repeated_unasked(folder):
    turn = run(doubts.FORGETFUL, says("purge"), built_ins.handlers(), journal=folder / "doubts.db", thread="recovered")
    assert "may repeat it" in turn.pending[0].request.question
