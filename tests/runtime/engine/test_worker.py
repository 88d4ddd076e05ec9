"""What a worker on a journal takes, puts aside and leaves."""

import asyncio
import gc
import time

import pytest

from flowcore import (
    AnswerError,
    Engine,
    FlowError,
    Handlers,
    JournalError,
    Limits,
    Patch,
    RunAgain,
    RunBusy,
    ThreadBusy,
    aresume,
    arun,
    current_call,
    loop,
    node,
    nodes,
    parallel,
    replay,
    run,
)
from flowcore.core.machine import Due, Machine
from flowcore.effects import Chat, Reply
from flowcore.journal.database import Setback
from flowcore.journal.queue import claiming, orders, pieces
from flowcore.runtime.engine import hosting, names, steering, worker
from flowcore.viewer import as_text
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
    screen,
    until,
)

pytestmark = pytest.mark.anyio


@pytest.fixture
def engine(location, monkeypatch):
    monkeypatch.setattr(hosting, "_SHORT_WAIT", 0.0)
    monkeypatch.setattr(worker, "_SWEEP", 0.05)
    with (engine := Engine(location, poll=0.01)).journal:
        yield engine


async def reaches(engine, run_id, status):
    await until(lambda: engine.journal.summary(run_id).status == status)
    return engine.journal.summary(run_id)


def die_with(engine, flow, run_id):
    """Take a run as a worker does, and let go of it as a killed one does."""
    database = engine.journal.database
    with database.reading() as db:
        lost = [number for number, _ in claiming.orphans(database, db, flow.name, ())]
    [claim] = claiming.claim(database, flow.name, time.time(), 1, (), lost)
    assert claim.run_id == run_id
    claim.writer.release()


async def test_a_flow_needs_a_name_that_is_not_a_default(tmp_path):
    engine = Engine(tmp_path / "runs.db")
    for flow in (nodes.agent([]), nodes.agent([]).retry(), nodes.rag_chat, pay >> nap, nodes.llm_call()):
        with pytest.raises(FlowError, match="name of your own"):
            await engine.start(flow, Tab())
    assert set(nodes.__all__) - names.DEFAULT_NAMES <= {"RagChat", "rag_chat_with", "user_turn", "memory_tools"}


async def test_a_worker_takes_no_run_of_another_flow_or_of_plain_run(engine):
    plain = await arun(approve.timeout(0.05), Tab(1), World().handlers, journal=engine.journal)
    other = await engine.start(pay, Tab(2))
    async with engine.worker(approve, (world := World()).handlers):
        await engine.arun(approve, Tab(3), at=time.time() + 0.2)
        with pytest.raises(JournalError, match="no Engine started it"):
            await engine.answer(plain.id, {"pay": True})
    assert [engine.journal.summary(one).status for one in (plain.id, other)] == ["paused", "queued"]
    assert world.paid == []


async def test_a_plain_run_can_be_followed_but_not_cancelled_while_its_caller_holds_it(engine):
    world = World()
    running = asyncio.create_task(arun(held, Tab(1), world.handlers, journal=engine.journal, run_id="r"))
    await until(lambda: world.holding)
    with pytest.raises(RunBusy, match="only its caller"):
        await engine.cancel("r")
    world.gates["gate 1"].set()
    assert (await all_of(engine, "r"))[-1].status == (await running).status == "done"


async def test_a_worker_has_no_more_runs_than_its_concurrency(engine):
    ids = [await engine.start(held, Tab(n)) for n in range(3)]
    async with engine.worker(held, (world := World()).handlers, concurrency=2):
        await until(lambda: len(world.holding) == 2)
        assert engine.journal.summary(ids[2]).status == "queued"
        for n, run_id in enumerate(ids):
            world.gates[f"gate {n}"].set()
            await engine.wait(held, run_id)


async def test_each_run_can_have_handlers_of_its_own(engine):
    async def for_user(summary):
        return Handlers().on(Pay, lambda request: {"ann": "by Ann"}[summary.meta["user"]]) if summary.meta else 1 / 0

    async with engine.worker(pay, for_user):
        assert (await engine.arun(pay, Tab(), meta={"user": "ann"})).state.log == ("by Ann",)
        nobodys = await engine.start(pay, Tab())
        assert "ZeroDivisionError" in await until(lambda: engine.journal.summary(nobodys).note)


async def test_a_sleeping_run_holds_no_memory_and_keeps_its_deadline(engine):
    async with engine.worker(nap):
        sleeper = await reaches(engine, await engine.start(nap, Tab(seconds=3 * 86_400)), "sleeping")

        def machines():
            gc.collect()
            return [one for one in gc.get_objects() if type(one) is Machine and one.run_id == sleeper.id]

        await until(lambda: not machines())
        done = await engine.arun(nap, Tab(seconds=0.3))
    assert sleeper.wake_at == pytest.approx(sleeper.started + 3 * 86_400, abs=60)
    [due], [slept] = done.recording.standing(Due), done.recording.effects
    assert slept.time + 0.3 == pytest.approx(due.time, abs=1e-4) and done.recording.ended.time >= due.time
    assert replay(nap, done.recording).state == done.state


@pytest.mark.parametrize("limit", ["timeout", "seconds"])
async def test_a_time_limit_keeps_counting_through_the_sleeps_of_a_polling_loop(engine, limit):
    flow = loop(nap, until=lambda s: False).named("polling")
    flow, limits = (flow.timeout(0.4), None) if limit == "timeout" else (flow, Limits(seconds=0.4))
    async with engine.worker(flow):
        failed = await engine.arun(flow, Tab(seconds=0.15), limits=limits, raises=False)
    assert failed.status == "failed" and "0.4 s" in str(failed.error)


async def test_plain_resume_keeps_the_deadline_of_a_sleep(engine, monkeypatch):
    waiting = asyncio.create_task(arun(nap, Tab(seconds=1000), journal=engine.journal, run_id="r"))
    await until(lambda: engine.journal.summary("r") and engine.journal.recording("r").standing(Due))
    waiting.cancel()
    await asyncio.wait([waiting])
    later = hosting.Setup(clock=lambda: time.time() + 1000)
    monkeypatch.setattr("flowcore.runtime.entry.Setup", lambda *_, **__: later)
    assert (await asyncio.wait_for(aresume(nap, engine.journal, "r"), 30)).state.log == ("woke",)


async def test_an_answer_that_came_in_time_counts_though_no_worker_did(engine, monkeypatch):
    flow, now = approve.timeout(1000).named("patient"), time.time
    async with engine.worker(flow, (world := World()).handlers):
        prompt, late = [await engine.arun(flow, Tab(amount)) for amount in (5, 6)]
    await engine.answer(prompt.id, {"pay": False})
    assert (await engine.pending(prompt.id), engine.journal.summary(prompt.id).status) == ((), "queued")
    monkeypatch.setattr(time, "time", lambda: now() + 2000)
    await engine.answer(late.id, {"pay": False})
    async with engine.worker(flow, world.handlers):
        assert (await engine.wait(flow, prompt.id)).state.log == ("refused",)
        assert (await engine.wait(flow, late.id, raises=False)).error.kind == "timeout"


async def test_a_question_beside_a_sleep_is_listed_as_waiting(engine):
    flow = parallel(approve, nap).named("both")
    async with engine.worker(flow, (world := World()).handlers):
        sleeper = await reaches(engine, await engine.start(flow, Tab(5, seconds=1000)), "sleeping")
        assert sleeper.pending == await engine.pending(sleeper.id) != ()
        await engine.answer(sleeper.id, {"pay": True})
        await until(lambda: world.paid)
        again = await reaches(engine, sleeper.id, "sleeping")
    assert (again.pending, again.wake_at) == ((), pytest.approx(sleeper.wake_at, abs=1e-3))


async def test_many_followers_in_another_process_share_one_poll(engine, monkeypatch):
    other, glance, sizes = Engine(engine.journal), pieces.glance, []
    monkeypatch.setattr(pieces, "glance", lambda *given: sizes.append(len(given[2])) or glance(*given))
    async with engine.worker(chat, (world := World(slow=["a"])).handlers):
        ids = [await engine.start(chat, said("a")) for _ in range(10)]
        readers = [asyncio.create_task(all_of(other, run_id)) for run_id in ids * 5]
        await until(lambda: 10 in sizes)
        world.gates["a"].set()
        assert {screen(events) for events in await asyncio.gather(*readers)} == {"You said a."}
    assert max(sizes) == 10


async def test_a_payment_that_outlasts_the_grace_of_a_stopping_worker_stays_in_doubt(engine):
    started = []

    async def slow(request):
        started.append(request)
        await asyncio.Event().wait()

    async with engine.worker(pay, Handlers().on(Pay, slow)):
        run_id = await engine.start(pay, Tab(5), limits=Limits(grace=0))
        await until(lambda: started)
    async with engine.worker(pay, (world := World()).handlers):
        [doubt] = (await engine.wait(pay, run_id)).pending
        assert (doubt.kind, world.paid) == ("in_doubt", [])
        assert [await engine.answer(run_id, {doubt.id: RunAgain()}, token=doubt.token) for _ in "12"] == [True, False]
        await engine.wait(pay, run_id)
    assert world.paid == [5]


async def test_text_is_taken_back_when_another_worker_makes_the_call_again(engine):
    async def otherwise(request):
        current_call().token("Quite another reply.")
        return Reply("Quite another reply.")

    async with engine.worker(chat, World(slow=["a"]).handlers):
        run_id = await engine.start(chat, said("a"), limits=Limits(grace=0))
        seen = await read_to(engine, run_id, "You said ")
    async with engine.worker(chat, Handlers().on(Chat, otherwise)):
        rest = await all_of(engine, run_id, seen[-1].cursor)
    assert screen(seen + rest) == "Quite another reply."


async def test_a_run_that_keeps_killing_its_worker_is_failed_and_can_be_resumed(engine):
    for run_id, deaths in (("unlucky", hosting.MOST_DEATHS - 1), ("deadly", hosting.MOST_DEATHS)):
        await engine.start(pay, Tab(deaths), run_id=run_id)
        for _ in range(deaths):
            die_with(engine, pay, run_id)
        async with engine.worker(pay, (world := World()).handlers):
            ended = await engine.wait(pay, run_id, raises=False)
            assert (ended.status, world.paid) == (("done", [deaths]) if run_id == "unlucky" else ("failed", []))
    assert ended.error.kind == "worker_lost"
    async with engine.worker(pay, world.handlers):
        assert (await engine.aresume(pay, "deadly")).status == "done"


@pytest.mark.parametrize("upgrade", [False, True])
async def test_a_run_that_new_code_cannot_resume_is_left_with_its_answer_for_another_worker(engine, upgrade):
    @node
    def greet(s: Tab):
        return Patch()

    @node
    def audit(s: Tab):
        return Patch()

    old, new, world = (greet >> approve).named("shop"), (audit >> greet >> approve).named("shop"), World()
    async with engine.worker(old, world.handlers):
        paused = await engine.arun(old, Tab(5))
    await engine.answer(paused.id, {"pay": True})
    async with engine.worker(new, world.handlers):
        assert "parts from the recording" in await until(lambda: engine.journal.summary(paused.id).note)
        assert engine.journal.recording(paused.id) == paused.recording
        async with Engine(engine.journal).worker(flow := new if upgrade else old, world.handlers, upgrade=upgrade):
            await engine.wait(flow, paused.id)
    assert (world.paid, engine.journal.summary(paused.id).note) == ([5], None)


async def test_a_queued_turn_begins_when_its_thread_is_freed_by_other_means(engine):
    world = World()
    first = await asyncio.to_thread(run, approve, Patch(amount=1), world.handlers, journal=engine.journal, thread="t")
    second = await engine.start(approve, Patch(amount=2), thread="t", if_busy="queue")
    async with engine.worker(approve, world.handlers):
        await aresume(approve, engine.journal, first.id, world.handlers, answers={"pay": True})
        assert (await engine.wait(approve, second)).last_state == Tab(2, log=("paid 1",))


async def test_a_follower_is_told_when_its_run_is_deleted(engine):
    run_id = await engine.start(pay, Tab())
    following = asyncio.create_task(all_of(engine, run_id))
    await asyncio.sleep(0.05)
    engine.journal.delete(run_id)
    with pytest.raises(JournalError, match=r"deleted|no run"):
        await following


async def test_an_interrupted_turn_keeps_no_text_of_a_node_that_is_not_among_its_speakers(engine):
    async with engine.worker(chat, World(slow=["a"]).handlers):
        await read_to(engine, await engine.start(chat, said("a"), thread="t", meta={"speakers": []}), "You said ")
        done = await engine.arun(chat, said("b"), thread="t", if_busy="interrupt")
    assert [message.text for message in done.state.messages] == ["a", "b", "You said b."]


@pytest.mark.parametrize("how", ["token", "plain", "resume"])
async def test_an_answer_that_another_overtakes_on_its_way_is_not_reported_as_taken(engine, monkeypatch, how):
    send, other = orders.send, Engine(engine.journal)

    def overtaken(*given):
        monkeypatch.setattr(orders, "send", send)
        other.resume(approve, paused.id, answers={"pay": False})
        return send(*given)

    async with engine.worker(approve, World().handlers):
        paused = await engine.arun(approve, Tab(5))
        monkeypatch.setattr(orders, "send", overtaken)
        if how == "token":
            assert await engine.answer(paused.id, {"pay": True}, token=paused.pending[0].token) is False
        else:
            with pytest.raises(AnswerError, match="answered already"):
                if how == "plain":
                    await engine.answer(paused.id, {"pay": True})
                else:
                    await engine.aresume(approve, paused.id, answers={"pay": True})
        assert (await engine.wait(approve, paused.id)).state.log == ("refused",)


async def test_a_start_that_was_cut_off_before_it_interrupted_does_so_when_it_is_repeated(engine, monkeypatch):
    again = {"thread": "t", "run_id": "second", "if_busy": "interrupt"}
    async with engine.worker(chat, World(slow=["a"]).handlers):
        await read_to(engine, await engine.start(chat, said("a"), thread="t"), "You said ")
        with monkeypatch.context() as cut_off:
            cut_off.setattr(steering, "interrupt", lambda *_: None)
            await engine.start(chat, said("b"), **again)
        done = await asyncio.wait_for(engine.arun(chat, said("b"), **again), 30)
    assert [message.text for message in done.state.messages] == ["a", "You said ", "b", "You said b."]


async def test_a_start_that_its_twin_overtakes_is_no_second_message(engine, monkeypatch):
    head = engine.journal.head

    def overtaken(thread):
        monkeypatch.setattr(engine.journal, "head", head)
        asyncio.run(Engine(engine.journal).start(chat, said("a"), thread="t", run_id="r"))
        return head(thread)

    monkeypatch.setattr(engine.journal, "head", overtaken)
    assert await engine.start(chat, said("a"), thread="t", run_id="r") == "r"


async def test_a_follower_that_comes_while_the_database_is_away_waits_for_it(engine, monkeypatch):
    await engine.cancel(run_id := await engine.start(pay, Tab()))
    glance = pieces.glance

    def away(*_):
        monkeypatch.setattr(pieces, "glance", glance)
        raise Setback("The server did not answer.")

    monkeypatch.setattr(pieces, "glance", away)
    assert [event.status for event in await all_of(engine, run_id)] == ["cancelled"]


async def test_a_look_up_of_handlers_that_hangs_does_not_keep_the_worker_from_stopping(engine):
    asked = asyncio.Event()

    async def hang(summary):
        asked.set()
        await asyncio.Event().wait()

    async with engine.worker(pay, hang):
        run_id = await engine.start(pay, Tab(5))
        await asked.wait()
    async with engine.worker(pay, World().handlers):
        assert (await engine.wait(pay, run_id)).state.log == ("paid 5",)


async def test_a_time_in_milliseconds_is_refused(tmp_path):
    for at in (time.time() * 1000, 10**400):
        with pytest.raises(FlowError, match="seconds since the epoch"):
            await Engine(tmp_path / "runs.db").start(pay, Tab(), at=at)


async def test_a_run_that_sleeps_past_the_end_of_the_calendar_can_be_shown(engine):
    async with engine.worker(nap):
        sleeper = await reaches(engine, await engine.start(nap, Tab(seconds=1e18)), "sleeping")
    assert "no end in sight" in as_text(engine.journal.recording(sleeper.id))


async def test_a_new_turn_does_not_pass_one_that_a_worker_has_claimed_but_not_begun(engine):
    world, later = World(), {"thread": "t", "if_busy": "queue"}
    first = await engine.start(pay, Patch(amount=1), thread="t")
    second = await engine.start(pay, Patch(amount=2), **later)
    await engine.cancel(first)
    die_with(engine, pay, second)
    with pytest.raises(ThreadBusy):
        await engine.start(pay, Patch(amount=3), thread="t")
    third = await engine.start(pay, Patch(amount=3), **later)
    async with engine.worker(pay, world.handlers):
        assert (await engine.wait(pay, third)).state.log == ("paid 2", "paid 3")
