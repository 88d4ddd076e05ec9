"""What is particular to runs on Temporal that have a copy in a journal."""

import asyncio
import sqlite3
from contextlib import aclosing, closing

import pytest

from flowcore import (
    AnswerError,
    EffectError,
    Engine,
    FlowError,
    Handlers,
    JournalError,
    Patch,
    ThreadBusy,
    gather,
    loop,
    node,
    resume,
)
from flowcore.journal import Resumed
from flowcore.journal.queue.adding import Place
from flowcore.nodes import agent
from flowcore.runtime.engine import turns
from flowcore.runtime.starting import NewRun
from flowcore.runtime.temporal import Temporal, driver, service
from tests.postgres import shared_server
from tests.runtime.engine.flows import (
    Pay,
    Tab,
    World,
    all_of,
    approve,
    chat,
    held,
    nap,
    pay,
    read_to,
    said,
    twice,
    until,
)

pytestmark = [pytest.mark.anyio, pytest.mark.services]


@pytest.fixture
def home():
    return "temporal"


@pytest.fixture
def location(request, tmp_path):
    return shared_server().new_database() if hasattr(request, "param") else str(tmp_path / "runs.db")


def status(engine, run_id):
    return engine.journal.summary(run_id).status


@pytest.mark.parametrize("location", ["postgres"], indirect=True)
async def test_the_copy_is_the_recording_however_often_it_is_made(engine, connect):
    async with engine.worker(chat, (world := World(slow=["a"])).handlers), connect().worker(chat, world.handlers):
        first, last = [await engine.start(chat, said(text), thread="t", if_busy="queue") for text in "ab"]
        await read_to(connect(), first, "You said ")
        await until(lambda: (status(engine, first), status(engine, last)) == ("running", "queued"))
        world.gates["a"].set()
        await all_of(engine, last)
        for run_id in (first, last):
            await engine._server.outcome(run_id)
            recording = await engine._server.so_far(run_id)
            assert engine.journal.recording(run_id) == recording
            await engine._shared.keep(recording)
            assert engine.journal.recording(run_id) == recording
    assert world.asked == ["a", "b"]


async def test_a_follower_that_keeps_reconnecting_gets_a_long_run_once_though_no_worker_remembers_it(
    engine, monkeypatch
):
    monkeypatch.setattr(driver, "_EVENTS", 40)

    @node
    def pay_many(s: Tab):
        return Patch(log=(yield from gather(*map(Pay, range(len(s.log), len(s.log) + 4)))))

    flow, events = loop(pay_many, until=lambda s: len(s.log) == 16).named("long"), []
    async with engine.worker(flow, (world := World()).handlers, max_cached_workflows=0):
        run_id = await engine.start(flow, Tab())
        while not events or events[-1].type != "run_ended":
            async with aclosing(engine.follow(run_id, events[-1].cursor if events else None)) as following:
                events.append(await anext(following))
        recording = await engine._server.outcome(run_id)
    assert (events, engine.journal.recording(run_id)) == (await all_of(engine, run_id), recording)
    assert sorted(world.paid) == list(range(16))
    assert any(isinstance(entry, Resumed) for entry in recording.entries), "Its history never filled."


async def test_only_temporal_goes_on_with_a_copy_and_an_engine_reaches_it_there(engine, location):
    async with engine.worker(twice, (world := World()).handlers):
        paused, other = await engine.arun(twice, Tab(5)), Engine(location)
        for direct in (engine.journal.cancel, lambda run_id: resume(twice, location, run_id, world.handlers)):
            with pytest.raises(JournalError, match="is Temporal's"):
                direct(paused.id)
        with pytest.raises(AnswerError, match="cannot take this answer"):
            await other.answer(paused.id, {"pay": "perhaps"})
        assert status(engine, paused.id) == "paused"
        await other.answer(paused.id, {"pay": True}, token=paused.pending[0].token)
        assert (await other.wait(twice, paused.id)).last_state.log == ("paid 5",)
        await other.cancel(paused.id)
        assert (await other.wait(twice, paused.id)).status == "cancelled"


async def test_a_run_whose_client_died_before_temporal_had_it_is_started_by_a_worker(engine):
    place = Place(f"temporal:{engine.queue_for(pay)}", 0.0)
    run_id, _ = turns.enqueue(engine.journal, NewRun(pay, Tab(5)), None, turns.Turn(), place)
    async with engine.worker(pay, (world := World()).handlers):
        await until(lambda: status(engine, run_id) == "done")
    assert world.paid == [5]


async def test_a_worker_is_not_troubled_when_another_begins_a_queued_turn_first(engine, monkeypatch):
    async with engine.worker(pay, (world := World()).handlers):
        done = await engine.arun(pay, Patch(amount=5), thread="t")
    find = engine._shared.copies.find
    stale = [find(done.id)._replace(unbegun=True)]
    monkeypatch.setattr(engine._shared.copies, "find", lambda run_id: stale.pop() if stale else find(run_id))
    await engine._shared._begin(pay, done.id, None)
    assert (stale, world.paid, engine.journal.recording(done.id)) == ([], [5], done.recording)


async def test_what_only_an_engines_worker_takes_is_refused_by_name(engine):
    for name, value in {"observers": [print], "upgrade": True, "renamed": {"a": "b"}}.items():
        with pytest.raises(FlowError, match=f"takes no {name}="):
            async with engine.worker(nap, **{name: value}):
                pass


async def test_a_copy_that_was_restored_from_a_backup_catches_up(engine, location):
    async with engine.worker(twice, World().handlers):
        with closing(sqlite3.connect(location)) as live, closing(sqlite3.connect(":memory:")) as backup:
            paused = await engine.arun(twice, Tab(5))
            live.backup(backup)
            await engine.aresume(twice, paused.id, answers={"pay": True})
            backup.backup(live)
        await (plain := Temporal(engine.address)).answer(paused.id, {"pay": False})
        done = await plain.wait(twice, paused.id)
    assert engine.journal.recording(paused.id) == done.recording


async def test_a_run_that_is_deleted_from_the_journal_goes_on_and_stays_deleted(engine):
    async with engine.worker(held, (world := World()).handlers):
        run_id = await engine.start(held, Tab(5))
        await until(lambda: world.holding)
        engine.journal.delete(run_id)
        world.gates["gate 5"].set()
        assert ((await engine.wait(held, run_id)).status, engine.journal.runs()) == ("done", [])


async def test_a_sleep_shows_and_cancel_frees_the_thread_of_a_run_that_an_operator_terminated(engine):
    async with engine.worker(nap):
        run_id = await engine.start(nap, Patch(seconds=1000.0), thread="t")
        await until(lambda: status(engine, run_id) == "sleeping")
        summary = engine.journal.summary(run_id)
        assert summary.wake_at == pytest.approx(summary.started + 1000, abs=60)
        await (await engine._server.handle(run_id)).terminate()
        with pytest.raises(ThreadBusy, match="sleeping on Temporal"):
            await engine.start(nap, Patch(), thread="t")
        await engine.cancel(run_id)
        assert (await engine.arun(nap, Patch(seconds=0.0), thread="t")).state.log == ("woke",)
        with pytest.raises(JournalError, match="can no longer resume"):
            await engine.aresume(nap, run_id)


@pytest.mark.parametrize("has_journal", [True, False])
async def test_handlers_are_chosen_by_the_runs_summary(engine, has_journal):
    async def for_user(summary):
        key = {"ann": "key 1"}[summary.meta["user"]]
        return Handlers().on(Pay, lambda request: key)

    engine = engine if has_journal else Temporal(engine.address)
    async with engine.worker(pay, for_user, concurrency=2):
        ann, bob = await asyncio.gather(
            *(engine.arun(pay, Tab(5), meta={"user": user}, raises=False) for user in ("ann", "bob"))
        )
    assert (ann.state.log, type(bob.error), bob.in_doubt) == (("key 1",), EffectError, ())
    assert "gives this run's handlers failed: KeyError" in str(bob.error)


async def test_tokens_and_a_later_start_need_no_journal_but_threads_and_following_do(engine):
    plain = Temporal(engine.address)
    async with plain.worker(approve, (world := World()).handlers):
        later, paused = await plain.start(approve, Tab(6), at=4e9), await plain.arun(approve, Tab(5))
        answer = {"run_id": paused.id, "answers": {"pay": True}, "token": paused.pending[0].token}
        assert [await plain.answer(**answer) for _ in range(2)] == [True, False]
        await plain.wait(approve, paused.id)
        assert await plain.pending(later) == ()
        await plain.cancel(later)
        assert ((await plain.wait(approve, later)).status, world.paid) == ("cancelled", [5])
        # This worker has no journal, so the client that waits makes the copy.
        assert status(engine, (await engine.arun(approve, Tab(7))).id) == "paused"
    with pytest.raises(FlowError, match="add journal="):
        await plain.start(approve, Patch(), thread="t")
    with pytest.raises(FlowError, match="add journal="):
        plain.follow(paused.id)


async def test_a_default_name_is_warned_of(engine, caplog, monkeypatch):
    monkeypatch.setattr(service, "_warned", {})
    queues = {engine.queue_for(flow) for flow in (chat, chat.named("other"), pay >> nap)}
    Temporal(engine.address, queue="own").queue_for(agent([]))
    assert (len(queues), caplog.text) == (3, "")
    assert engine.queue_for(agent([], "Be brief.")) == engine.queue_for(agent([], "Be rude."))
    assert "'agent' is a default name" in caplog.text
