"""Runs with a user's own types and tools go on, though these are now described and stored more fully."""

import pytest

from flowcore import Journal, fork, perform, replay, resume, run
from flowcore.effects import Chat, Extract
from flowcore.handlers import cache
from flowcore.testing import fake
from tests.promises import bad_calls
from tests.promises.conftest import stored_in
from tests.promises.own_types import FLOW, ORDER, START, Desk, Order, Parcel, book, handlers, photo


@pytest.fixture
def journal(folder):
    with Journal(folder / "own-types.db") as journal:
        yield journal


@pytest.mark.parametrize("name", ["approval", "question"])
def test_a_paused_run_replays_forks_and_resumes_to_its_end(journal, name):
    assert replay(FLOW, journal.recording(name)).status == fork(FLOW, journal.recording(name)).status == "paused"
    if name == "approval":
        resume(FLOW, journal, name, handlers(), answers={"serve/AskHuman#0": True})
    done = resume(FLOW, journal, name, handlers(), answers={"all": {}})
    assert done.state == Desk(ORDER, Parcel(2000), "Booked.")
    assert replay(FLOW, journal.recording(name)).state == done.state


def test_its_id_still_takes_the_same_input(journal):
    assert run(FLOW, START, handlers(), journal=journal, run_id="question").status == "paused"


def test_a_cache_still_answers(folder):
    cached = (fake(Chat) | fake(Extract)).wrap(cache(folder / "own-cache.db"))
    assert book.spec.description.endswith("Only on weekdays.")
    assert perform(Chat("What can you do?", tools=[book, photo]), cached).text == "Booked."
    assert perform(Extract(Order, "Some tea, please."), cached) == ORDER


@stored_in("format-1")
def test_bad_arguments_are_judged_as_they_were_and_requests_built_at_import_still_match(folder):
    flow, handlers = bad_calls.serve, bad_calls.handlers()
    with Journal(folder / "bad-calls.db") as journal:
        (approval,) = replay(flow, journal.recording("bad")).pending
        resume(flow, journal, "bad", handlers, answers={approval.id: True})
        assert resume(flow, journal, "bad", handlers, answers={"all": True}).state.said == "Done."
        assert replay(flow, journal.recording("bad")).status == "done"
