"""What people ask of a journal that has been in use: what is there, what waits, what it cost, and to be forgotten."""

# ruff: noqa: F811

from datetime import UTC, date, datetime

import attrs
import pytest

from flowcore import Divergence, Handlers, JournalError, Patch, RunBusy, fork, node, resume, run
from flowcore.effects import AskHuman
from flowcore.journal import batches
from flowcore.journal.queue.claiming import Rest, put_back
from flowcore.journal.runs import deleting
from tests.journal.test_contract import (  # noqa: F401
    LONG,
    Talk,
    handlers,
    ids,
    interrupt,
    journal,
    meanwhile,
    outcome_of,
    rows,
    say,
    talk,
)


def said_at(journal, time, run_id, text="hi"):
    entries = say(None, text, run_id=run_id).recording.entries
    started, *rest = (attrs.evolve(entry, time=time) if hasattr(entry, "time") else entry for entry in entries)
    with journal.create(started) as writer:
        writer.write(rest)


def forked(journal, original, run_id, **options):
    return fork(talk, journal.recording(original), handlers, journal=journal, run_id=run_id, **options)


def test_a_summary_has_the_error_and_what_is_pending_and_reads_no_entry(journal, monkeypatch):
    failed, paused = say(journal, "fail", run_id="f"), say(journal, "ask", run_id="p")
    monkeypatch.setattr(batches, "_texts", None)
    f, p = journal.runs()
    assert (f.error, f.pending) == (failed.recording.ended.error, ())
    assert (f.error.message, f.error.node, p.error) == ("no", "talk", None)
    [pending] = p.pending
    assert (pending.id, pending.kind) == (paused.pending[0].id, "question")
    assert (pending.request["kind"], *pending.request["fields"].values())[:2] == ("AskHuman", "Well?")


def test_a_summary_follows_its_run_through_resumes_and_a_cancellation(journal):
    @node
    def twice(s: Talk):
        return Patch(lines=((yield from AskHuman("One?")), (yield from AskHuman("Two?"))))

    flow = twice.timeout(1000)
    first = run(flow, Talk(), journal=journal, run_id="r")
    assert journal.summary("r").wake_at == first.wake_at is not None
    with journal.claim("r") as writer:
        put_back(writer, "twice", Rest("paused", first.wake_at, "other code"))
    assert journal.summary("r").note == "other code"
    for answers, question in ({}, "One?"), ({first.pending[0].id: "a"}, "Two?"):
        resume(flow, journal, "r", answers=answers)
        assert question in journal.summary("r").pending[0].request["fields"].values()
    journal.cancel("r")
    summary = journal.summary("r")
    assert (summary.status, summary.pending, summary.wake_at, summary.note) == ("cancelled", (), None, None)


def test_runs_are_filtered_by_flow_time_and_waiting(journal):
    said_at(journal, 100.0, "old")
    said_at(journal, 200.0, "newer", "ask")
    flow = talk.named("support").retry().recover(lambda s, error: Patch())
    run(flow, Talk(say="x"), handlers, journal=journal, run_id="now", meta={"flow": "app.py:flow"})
    interrupt(journal, "lost")
    assert ids(journal, flow="support") == ids(journal, flow="app.py:flow") == ["now"]
    assert ids(journal, since=100, before=200) == ["old"]
    assert ids(journal, since=datetime.fromtimestamp(200, UTC), before=date(2000, 1, 1)) == ["newer"]
    assert (ids(journal, waiting=True), ids(journal, waiting=False)) == (["newer"], ["old", "now", "lost"])
    assert ids(journal, status="unfinished") == ["newer", "lost"]
    assert [journal.count(status=status) for status in (None, "unfinished", "interrupted", "running")] == [4, 2, 1, 0]
    assert journal.count(since=datetime.min, before=date.max) == 4


def test_a_question_that_makes_no_sense_is_refused_and_not_answered_with_nothing(journal):
    with pytest.raises(JournalError, match="since= takes a datetime"):
        journal.runs(since="yesterday")
    with pytest.raises(JournalError, match="flow= takes a flow's name"):
        journal.runs(flow=talk)
    with pytest.raises(TypeError, match="no filter 'statu'. Did you mean 'status'"):
        journal.count(statu="done")
    with pytest.raises(JournalError, match="takes the state's class"):
        journal.state(Talk(), thread="t")


def test_pages_miss_and_repeat_nothing_while_runs_are_added(journal):
    for n in range(7):
        say(journal, "x", run_id=f"r{n}", meta={"odd": n % 2})
    pages = [ids(journal, meta={"odd": 0}, last=3)]
    while pages[-1]:
        say(journal, "x", meta={"odd": 0})
        pages.append(ids(journal, meta={"odd": 0}, last=3, older_than=pages[-1][0]))
    assert pages == [["r2", "r4", "r6"], ["r0"], []]


def test_meta_matches_as_python_compares_it(journal):
    values = [1, "1", None, {"a": 1, "b": [2]}, LONG * 200, "nul \0 \ud800", 1.5]
    for n, value in enumerate(values):
        say(journal, "x", run_id=str(n), meta={"v": value, "same": "yes"})
    asked = [1.0, "1", None, {"b": [2.0], "a": 1}, *values[4:]]
    assert [ids(journal, meta={"v": value, "same": "yes"}) for value in asked] == [[str(n)] for n in range(7)]
    assert ids(journal, meta={"v": 1, "same": "no"}) == ids(journal, meta={"absent": None}) == []


def test_a_threads_state_is_typed_and_is_that_of_its_last_turn_so_far(journal):
    assert journal.state(Talk, thread="t") is None
    say(journal, "one", thread="t")
    assert journal.state(Talk, thread="t") == Talk("one", ("one",))
    seen = []
    meanwhile(journal, lambda: seen.append(journal.state(Talk, thread="t")), thread="t")
    say(journal, "ask", thread="t")
    assert [*seen, journal.state(Talk, thread="t")] == [Talk("x", ("one",)), Talk("ask", ("one", "seen"))]
    with pytest.raises(Divergence, match="thread 't' does not fit Other"):
        journal.state(attrs.make_class("Other", {"say": attrs.field(type=int)}, frozen=True), thread="t")


def test_a_fork_inherits_meta_and_is_found_by_its_original(journal):
    say(journal, "x", run_id="r", meta={"user": "ann", "try": 1, "model": "m"})
    forked(journal, "r", "f", meta={"try": 2, "model": None})
    assert (journal.summary("f").meta, journal.summary("f").forked_from) == ({"user": "ann", "try": 2}, "r")
    assert ids(journal, forked_from="r") == ["f"]


@pytest.mark.parametrize("whose", [{"meta": {"user": "ann"}}, {"thread": "t"}])
def test_forks_go_with_their_user_or_thread_and_nothing_of_them_is_left(journal, whose, monkeypatch):
    monkeypatch.setattr(deleting, "_AT_ONCE", 2)
    say(journal, LONG, run_id="bob's", meta={"user": "bob"})
    before = [rows(journal, table) for table in ("runs", "batches", "blobs", "labels")]
    for run_id in "ab":
        say(journal, LONG + run_id, run_id=run_id, thread="t", meta={"user": "ann"})
    forked(journal, "b", "between", allow_unsafe=True)
    forked(journal, "between", "orphan", allow_unsafe=True)
    forked(journal, "orphan", "relabelled", meta={"user": "tester"}, allow_unsafe=True)
    assert journal.delete("between") == 1
    assert journal.delete(**whose) == 4
    assert [rows(journal, table) for table in ("runs", "batches", "blobs", "labels")] == before
    assert journal.recording("bob's").status == "done"


@pytest.mark.parametrize("what", [{}, {"meta": {}}, {"meta": {}, "before": 1e12}, {"run_id": "r", "meta": {"a": 1}}])
def test_a_deletion_that_does_not_say_whose_is_refused(journal, what):
    say(journal, "x", run_id="r")
    with pytest.raises(JournalError, match="Say wh"):
        journal.delete(**what)
    assert ids(journal) == ["r"]


def test_a_user_with_a_running_run_loses_nothing(journal, monkeypatch):
    monkeypatch.setattr(deleting, "_AT_ONCE", 1)
    say(journal, "x", meta={"user": "ann"})
    seen = []
    meanwhile(
        journal, lambda: seen.append(outcome_of(lambda: journal.delete(meta={"user": "ann"}))), meta={"user": "ann"}
    )
    assert (type(seen[0]), journal.count()) == (RunBusy, 2)


def test_deleting_by_age_spares_unfinished_runs_and_a_threads_last_state(journal):
    for run_id, text, thread in [("t1", "a", "t"), ("t2", "b", "t"), ("u1", "a", "u"), ("u2", "ask", "u")]:
        say(journal, text, run_id=run_id, thread=thread)
    for text in ("hi", "fail", "ask"):
        say(journal, text, run_id=text)
    interrupt(journal, "lost")
    said_at(journal, 2e12, "later")
    assert journal.delete(before=1e12) == 3
    assert ids(journal) == ["t2", "u1", "u2", "ask", "lost", "later"]
    assert say(journal, "c", thread="t").state.lines == ("a", "b", "c")


def test_a_fork_that_supersedes_a_turn_closes_it_and_takes_its_place(journal):
    started = say(journal, "ask", run_id="old", thread="t").recording.started
    with journal.claim("old") as old, journal.create(attrs.evolve(started, run_id="new"), supersedes=old):
        pass
    assert [(run.id, run.status) for run in journal.runs(thread="t")] == [("old", "cancelled"), ("new", "interrupted")]
    with journal.claim("old") as old, pytest.raises(JournalError, match="cannot be superseded"):
        journal.create(attrs.evolve(started, run_id="again"), supersedes=old)
    assert resume(talk, journal, "new", Handlers()).status == "paused"
