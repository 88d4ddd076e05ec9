"""What every journal does alike, whether it is in memory, in SQLite or in PostgreSQL."""

import asyncio
import secrets
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated

import attrs
import pytest

from flowcore import (
    EffectError,
    Handlers,
    Journal,
    JournalError,
    Patch,
    Request,
    RunAgain,
    RunBusy,
    ThreadBusy,
    append,
    arun,
    node,
    replay,
    resume,
    run,
)
from flowcore.effects import AskHuman
from flowcore.journal.journal import Writer


@attrs.frozen
class Talk:
    say: str = ""
    lines: Annotated[tuple[str, ...], append] = ()


@attrs.frozen
class Echo(Request[str]):
    text: str


@node
def talk(s: Talk):
    line = yield from (AskHuman("Well?") if s.say == "ask" else Echo(s.say))
    return Patch(lines=(line,))


def echo(request):
    if request.text == "fail":
        raise EffectError("no")
    return request.text


handlers = Handlers().on(Echo, echo)
LONG = "a passage that is worth sharing. " * 20


@pytest.fixture(params=["memory", "sqlite", pytest.param("postgres", marks=pytest.mark.services)])
def journal(request, tmp_path):
    location = {"memory": None, "sqlite": tmp_path / "runs.db"}.get(request.param)
    if request.param == "postgres":
        from tests.postgres import shared_server

        location = f"{shared_server().url()}?schema=test_{secrets.token_hex(6)}"  # It is quicker than a database.
    with Journal(location) as opened:
        yield opened


def say(journal, text, **options):
    return run(talk, Patch(Talk, say=text), handlers, journal=journal, raises=False, **options)


def interrupt(journal, run_id, thread=None):
    """Leave a run as a process does that dies in the middle of its unsafe effect."""
    started, opened, *_ = say(None, "hi", run_id=run_id).recording.entries
    with journal.create(attrs.evolve(started, thread=thread)) as writer:
        writer.write([opened])


def ids(journal, **filters):
    return [summary.id for summary in journal.runs(**filters)]


def rows(journal, table):
    with journal.database.reading() as db:
        return db.execute(f"SELECT count(*) FROM {table}").fetchall()[0][0]


def meanwhile(journal, look, **options):
    """Call `look` while a run is in the middle of its effect."""
    run(talk, Patch(Talk, say="x"), Handlers().on(Echo, lambda _: look() or "seen"), journal=journal, **options)


def outcome_of(action):
    try:
        return action()
    except JournalError as error:
        return error


@pytest.mark.parametrize("text", ["plain", "nul \0, lone \ud800, 字, 🙂", "'; DROP TABLE runs; -- %s ? \\", LONG * 500])
def test_a_recording_comes_back_as_it_went_in(journal, text):
    done = say(journal, text, run_id="it's 100% ?", meta={"text": text[:50]})
    stored = journal.recording(done.id)
    assert stored == done.recording
    assert replay(talk, stored).state.lines == (text,)
    summary = journal.summary(done.id)
    assert (summary.started, summary.ended) == (stored.started.time, stored.ended.time)
    assert (summary.flow, summary.meta) == ("talk", {"text": text[:50]})


def test_runs_are_listed_oldest_first_and_filtered(journal):
    say(journal, "hi", run_id="a", meta={"user": 1, "app": "x"}, thread="t")
    say(journal, "fail", run_id="b", meta={"user": 2})
    say(journal, "ask", run_id="c", meta={"user": 1}, thread="t")
    interrupt(journal, "d")
    assert [(each.id, each.status) for each in journal.runs()] == [
        ("a", "done"),
        ("b", "failed"),
        ("c", "paused"),
        ("d", "interrupted"),
    ]
    for status, expected in {"done": "a", "failed": "b", "paused": "c", "interrupted": "d", "running": ""}.items():
        assert ids(journal, status=status) == list(expected)
    assert ids(journal, thread="t") == ids(journal, meta={"user": 1}) == ["a", "c"]
    assert ids(journal, thread="t", status="done", meta={"app": "x"}) == ["a"]
    assert (ids(journal, last=2), ids(journal, last=1, meta={"user": 1}), ids(journal, last=0)) == (
        ["c", "d"],
        ["c"],
        [],
    )
    assert ids(journal, thread="\0") == []


def test_mistakes_are_named(journal):
    say(journal, "hi", run_id="order-1")
    for action in (journal.recording, journal.cancel, journal.delete):
        with pytest.raises(JournalError, match="Did you mean 'order-1'"):
            action("order-l")
    with pytest.raises(JournalError, match="Did you mean 'paused'"):
        journal.runs(status="pause")
    assert journal.summary("nothing") is None


def test_a_live_run_has_one_owner(journal):
    seen = []

    def look():
        seen.append((ids(journal, status="running"), ids(journal, status="interrupted")))
        for action in (
            lambda: resume(talk, journal, "r", handlers),
            lambda: say(journal, "x", run_id="r", thread="t"),
            lambda: journal.cancel("r"),
            lambda: journal.delete("r"),
            lambda: journal.delete(thread="t"),
            lambda: say(journal, "next", thread="t"),
        ):
            seen.append(type(outcome_of(action)))

    meanwhile(journal, look, run_id="r", thread="t")
    assert seen == [(["r"], []), *[RunBusy] * 5, ThreadBusy]
    assert journal.recording("r").last_state["lines"] == ["seen"]


def test_of_many_who_resume_a_run_one_performs_its_effect(journal):
    interrupt(journal, "r")
    [doubt] = resume(talk, journal, "r", handlers).pending
    assert doubt.kind == "in_doubt"
    calls, together = [], threading.Barrier(8)

    def go(_):
        together.wait()
        counting = Handlers().on(Echo, lambda request: calls.append(request) or "once")
        try:
            return resume(talk, journal, "r", counting, answers={doubt.id: RunAgain()}).status
        except Exception as error:
            return type(error).__name__

    with ThreadPoolExecutor(8) as pool:
        ends = list(pool.map(go, range(8)))
    assert len(calls) == ends.count("done") == 1
    assert set(ends) <= {"done", "RunBusy", "AnswerError"}


def test_a_thread_goes_on_from_its_last_turn(journal):
    say(journal, "fail", thread="t", run_id="first")
    for turn in range(3):
        last = say(journal, f"{turn} {LONG}", thread="t")
    assert last.state.lines == tuple(f"{turn} {LONG}" for turn in range(3))
    assert journal.recording(last.id) == last.recording
    assert say(journal, "alone", thread="other").state.lines == ("alone",)
    with pytest.raises(JournalError, match="a later turn of its thread has begun"):
        resume(talk, journal, "first", handlers)


def test_turns_that_come_at_once_never_lose_each_other(journal):
    with ThreadPoolExecutor(8) as pool:
        ends = list(pool.map(lambda n: outcome_of(lambda: say(journal, str(n), thread="t")), range(24)))
    taken = [end for end in ends if not isinstance(end, ThreadBusy)]
    assert sorted(say(journal, "end", thread="t").state.lines) == sorted(["end", *(end.state.say for end in taken)])


@pytest.mark.parametrize("status", ["paused", "interrupted"])
def test_cancel_frees_a_thread_for_good(journal, status):
    say(journal, "ask", thread="t", run_id="r") if status == "paused" else interrupt(journal, "r", "t")
    with pytest.raises(ThreadBusy, match=status):
        say(journal, "next", thread="t")
    journal.cancel("r")
    assert journal.summary("r").status == journal.recording("r").status == "cancelled"
    with pytest.raises(JournalError, match="can no longer resume"):
        resume(talk, journal, "r", handlers)
    with pytest.raises(JournalError, match="Only a paused or interrupted"):
        journal.cancel("r")
    assert say(journal, "next", thread="t").state.lines == ("next",)


def test_delete_keeps_what_others_share_and_nothing_else(journal):
    kept = say(journal, LONG, run_id="kept")
    before = rows(journal, "blobs"), rows(journal, "batches")
    say(journal, LONG, run_id="twin")
    assert rows(journal, "blobs") == before[0] > 0
    for text in (LONG, f"private {LONG}", LONG):
        say(journal, text, thread="t")
    journal.delete("twin")
    journal.delete(thread="t")
    journal.delete(thread="no such \0")
    assert (rows(journal, "blobs"), rows(journal, "batches")) == before
    assert (ids(journal), journal.recording("kept")) == (["kept"], kept.recording)
    journal.delete("kept")
    assert [rows(journal, table) for table in ("runs", "batches", "blobs")] == [0, 0, 0]


def test_content_is_counted_in_each_form_that_it_is_packed_in(journal):
    kept = say(journal, LONG, run_id="kept")
    with journal.database.reading() as db:
        before = db.execute("SELECT name, uses FROM blobs ORDER BY name").fetchall()
    mimics = [{"$": name} for name, _ in before] + [f'{{"$":"{name}"}}' for name, _ in before]
    meta = {
        "wide": {f"key {n}": f"{n % 3} {LONG}" for n in range(40)},
        "marks": [*mimics, {"$+": [LONG]}, {"$=": LONG}],
    }
    odd = say(journal, f"{LONG}\ud83d\ude00{LONG}", meta=meta)
    assert journal.recording(odd.id) == odd.recording
    journal.delete(odd.id)
    with journal.database.reading() as db:
        assert db.execute("SELECT name, uses FROM blobs ORDER BY name").fetchall() == before
    assert journal.recording("kept") == kept.recording


def test_runs_and_deletes_at_once_keep_the_counts_of_shared_content_right(journal):
    passages = [f"{n} {LONG}" for n in range(6)]

    def churn(seed):
        for turn in range(6):
            lines = tuple(passages[:: 1 if (seed + turn) % 2 else -1])
            done = run(talk, Talk(passages[turn], lines), handlers, journal=journal)
            assert journal.recording(done.id) == done.recording
            journal.delete(done.id)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(churn, range(6)))
    assert rows(journal, "blobs") == 0


def test_a_repeated_id_repeats_nothing(journal):
    first = say(journal, "hi", run_id="r")
    again = run(talk, Talk("hi"), Handlers().on(Echo, lambda _: pytest.fail("repeated")), journal=journal, run_id="r")
    assert (again.state, again.recording) == (first.state, first.recording)
    with pytest.raises(JournalError, match="another input"):
        say(journal, "other", run_id="r")
    journal.delete("r")
    assert say(journal, "other", run_id="r").state.lines == ("other",)


def test_one_id_started_many_times_at_once_runs_once(journal):
    calls = []
    counting = Handlers().on(Echo, lambda request: calls.append(request) or "once")
    with ThreadPoolExecutor(8) as pool:
        start = lambda: run(talk, Talk("hi"), counting, journal=journal, run_id="r")  # noqa: E731
        ends = list(pool.map(lambda _: outcome_of(start), range(8)))
    assert len(calls) == 1
    assert all(isinstance(end, RunBusy) or end.state.lines == ("once",) for end in ends)


def test_async_runs_share_a_journal(journal):
    async def main():
        return await asyncio.gather(*(arun(talk, Talk(str(n)), handlers, journal=journal) for n in range(40)))

    for done in asyncio.run(main()):
        assert journal.recording(done.id) == done.recording


def test_a_copy_of_a_run_is_replaced_by_a_later_one_and_cannot_resume(journal):
    paused = say(None, "ask", run_id="r")
    journal.copy(paused.recording)
    with pytest.raises(JournalError, match="it is a copy"):
        resume(talk, journal, "r", answers={paused.pending[0].id: "yes"})
    done = resume(talk, paused.journal, "r", answers={paused.pending[0].id: "yes"})
    journal.copy(done.recording)
    with pytest.raises(JournalError, match="has another run 'r'"):
        journal.copy(say(None, "other", run_id="r").recording)
    assert journal.recording("r") == done.recording


def test_a_copy_that_was_cut_short_cannot_resume_either(journal, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        recording = say(None, "hi", run_id="r").recording
        patch.setattr(Writer, "write", lambda *_: 1 / 0)
        journal.copy(recording)
    with pytest.raises(JournalError, match="it is a copy"):
        resume(talk, journal, "r", handlers)


def test_a_closed_journal_opens_again(journal):
    done = say(journal, "hi")
    journal.close()
    assert journal.recording(done.id) == done.recording
