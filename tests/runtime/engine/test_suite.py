"""What holds wherever runs go on with nobody holding them."""

import asyncio
import signal
import time
from contextlib import aclosing, suppress

import pytest

from flowcore import (
    AnswerError,
    EffectError,
    FlowError,
    Handlers,
    JournalError,
    Patch,
    RunBusy,
    ThreadBusy,
    node,
    parallel,
    replay,
)
from flowcore.effects import Emit
from flowcore.events import RunEnded, RunPaused
from tests.runtime.engine.flows import (
    Pay,
    Tab,
    Talk,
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
    twice,
    until,
)

pytestmark = pytest.mark.anyio


@pytest.fixture(params=["sqlite", *(pytest.param(at, marks=pytest.mark.services) for at in ("postgres", "temporal"))])
def home(request):
    return request.param


def texts(run):
    return [message.text for message in run.last_state.messages]


async def test_a_run_waits_for_a_worker_and_then_replays(engine, connect):
    world, run_id = World(), await engine.start(pay, Tab(5))
    async with connect().worker(pay, world.handlers):
        done = await engine.wait(pay, run_id)
    assert (done.state.log, world.paid) == (("paid 5",), [5])
    assert replay(pay, await engine.recording(run_id)).state == done.state


async def test_a_known_id_starts_nothing_and_takes_no_other_input(engine):
    async with engine.worker(pay, (world := World()).handlers):
        for _ in range(2):
            await engine.arun(pay, Tab(5), run_id="once")
        with pytest.raises(JournalError, match="another input"):
            await engine.start(pay, Tab(6), run_id="once")
    assert world.paid == [5]


async def test_a_run_that_failed_can_be_resumed(engine):
    replies = [EffectError("The bank is closed.", in_doubt=False), "paid"]

    def bank(request):
        if isinstance(reply := replies.pop(0), Exception):
            raise reply
        return reply

    async with engine.worker(pay, Handlers().on(Pay, bank)):
        with pytest.raises(EffectError, match="closed"):
            await engine.arun(pay, Tab(5), run_id="r")
        assert (await engine.aresume(pay, "r")).state.log == ("paid",)


async def test_a_run_starts_no_earlier_than_its_time(engine):
    async with engine.worker(pay, World().handlers):
        done = await engine.arun(pay, Tab(5), at=(at := time.time() + 0.3))
    assert done.recording.effects[0].time >= at


async def test_a_repeated_answer_does_not_approve_the_next_payment(engine, connect):
    async with engine.worker(twice, (world := World()).handlers):
        paused, other = await engine.arun(twice, Tab(5)), connect()
        [first] = await other.pending(paused.id)
        assert first.token == paused.pending[0].token
        taken = await asyncio.gather(*(other.answer(paused.id, {"pay": True}, token=first.token) for _ in range(2)))
        [second] = (await engine.wait(twice, paused.id)).pending
        assert not await other.answer(paused.id, {"pay": True}, token=first.token)
        assert (any(taken), world.paid) == (True, [5])

        assert await other.answer(paused.id, {"pay": False}, token=second.token)
        assert (await other.wait(twice, paused.id)).state.log == ("paid 5", "refused")
        assert not await other.answer(paused.id, {"pay": True}, token=second.token)
        with pytest.raises(AnswerError, match="has ended"):
            await other.answer(paused.id, {"pay": True})


async def test_a_wrong_answer_is_refused_and_the_run_still_waits(engine, connect):
    async with engine.worker(approve, World().handlers):
        paused, another = [await engine.arun(approve, Tab(5)) for _ in range(2)]
        token = paused.pending[0].token
        for client in (engine, connect()):
            with pytest.raises(AnswerError, match="cannot take this answer"):
                await client.answer(paused.id, {"pay": "perhaps"}, token=token)
            with pytest.raises(AnswerError, match="not the id of anything pending"):
                await client.answer(paused.id, {"pat": True})
            for wrong in (another.pending[0].token, "9" * 50, ""):
                with pytest.raises(AnswerError, match="not the token"):
                    await client.answer(paused.id, {"pay": True}, token=wrong)
        assert await engine.answer(paused.id, {"pay": True}, token=token)
        assert (await engine.wait(approve, paused.id)).state.log == ("paid 5",)


@pytest.mark.parametrize("other", [held, nap])
async def test_a_question_can_be_answered_while_another_branch_works_or_sleeps(engine, connect, other):
    flow, world, client = parallel(approve, other).named("both"), World(), connect()
    async with engine.worker(flow, world.handlers):
        run_id = await engine.start(flow, Tab(5, seconds=1000))
        [question] = await until(lambda: client.pending(run_id))
        await client.answer(run_id, {"pay": True}, token=question.token)
        await until(lambda: world.paid == [5])
        assert await client.pending(run_id) == ()
        await client.cancel(run_id)
        assert (await client.wait(flow, run_id)).status == "cancelled"


async def test_a_question_times_out_with_nobody_calling(engine):
    flow = approve.timeout(0.3).recover(lambda s, error: Patch(log=["too late"])).named("hurried")
    async with engine.worker(flow, World().handlers):
        run_id = await engine.start(flow, Tab(5))

        async def is_done():
            return (await engine.recording(run_id)).status == "done"

        await until(is_done)
        assert (await engine.wait(flow, run_id)).state.log == ("too late",)


async def test_another_process_cancels_a_run_and_its_clean_up_runs(engine, connect):
    async with engine.worker(held, (world := World()).handlers):
        run_id = await engine.start(held, Tab(5))
        await until(lambda: world.holding)
        await connect().cancel(run_id)
        assert ((await engine.wait(held, run_id)).status, world.paid) == ("cancelled", [-5])
        await engine.cancel(run_id)


async def test_a_paused_run_that_is_cancelled_ends_for_good(engine):
    async with engine.worker(approve, World().handlers):
        paused = await engine.arun(approve, Tab(5))
        await engine.cancel(paused.id)
        assert (await engine.wait(approve, paused.id)).status == "cancelled"
        assert (await all_of(engine, paused.id))[-1].status == "cancelled"


def test_sigterm_lets_an_effect_finish_and_another_worker_goes_on(engine, connect):
    async def slow_bank(request):
        assert signal.getsignal(signal.SIGTERM) is not signal.SIG_DFL
        signal.raise_signal(signal.SIGTERM)
        await asyncio.sleep(0.1)
        return "paid late"

    async def first():
        await engine.start(flow, Tab(5), run_id="r")
        async with engine.worker(flow, Handlers().on(Pay, slow_bank)):
            await asyncio.sleep(30)

    async def second():
        async with (other := connect()).worker(flow, World().handlers):
            return await other.wait(flow, "r")

    flow = (pay >> pay).named("both")
    with pytest.raises(SystemExit, match="143"):
        asyncio.run(first())
    assert asyncio.run(second()).state.log == ("paid late", "paid 5")


async def test_a_user_is_erased_for_good_but_not_while_a_run_of_theirs_is_running(engine):
    async with engine.worker(held, (world := World()).handlers):
        run_id = await engine.start(held, Tab(5), meta={"user": "ann"})
        await until(lambda: world.holding and engine.journal.count(status="running"))
        with pytest.raises(RunBusy):
            engine.journal.delete(meta={"user": "ann"})
        world.gates["gate 5"].set()
        await engine.wait(held, run_id)
    assert engine.journal.delete(meta={"user": "ann"}) == 1
    with suppress(JournalError):  # Temporal still has the run until its retention passes.
        await engine.wait(held, run_id)
    assert engine.journal.runs() == []


# Threads.


async def test_a_busy_thread_rejects_a_turn_or_queues_it_in_order(engine):
    async with engine.worker(chat, (world := World(slow=["a"])).handlers):
        await engine.start(chat, said("a"), thread="t")
        with pytest.raises(ThreadBusy):
            await engine.start(chat, said("lost"), thread="t")
        with pytest.raises(FlowError, match="if_busy is"):
            await engine.start(chat, said("lost"), thread="t", if_busy="wait")
        ids = [await engine.start(chat, said(text), thread="t", if_busy="queue", run_id=text) for text in "bcbd"]
        await engine.cancel("c")
        world.gates["a"].set()
        done = await engine.wait(chat, ids[-1])
        assert (await engine.wait(chat, "c")).status == "cancelled"
    assert texts(done) == ["a", "You said a.", "b", "You said b.", "d", "You said d."]
    assert replay(chat, done.recording).state == done.state == engine.journal.state(Talk, thread="t")


async def test_an_interrupted_turn_keeps_the_text_that_its_user_had_seen(engine, connect):
    async with engine.worker(chat, World(slow=["a"]).handlers):
        first, client = await engine.start(chat, said("a"), thread="t"), connect()
        await read_to(client, first, "You said ")
        await client.start(chat, said("b"), thread="t", if_busy="queue")
        for _ in range(2):
            done = await client.arun(chat, said("c"), thread="t", if_busy="interrupt", run_id="c")
        assert screen(events := await all_of(client, first)) == "You said "
    assert events[-1].status == "cancelled"
    assert texts(done) == ["a", "You said ", "b", "c", "You said c."]


async def test_an_interruption_ends_a_pause(engine):
    async with engine.worker(approve, (world := World()).handlers):
        first = await engine.arun(approve, Patch(amount=5), thread="t")
        second = await engine.arun(approve, Patch(amount=6), thread="t", if_busy="interrupt")
        assert not await engine.answer(first.id, {"pay": True}, token=first.pending[0].token)
        await engine.aresume(approve, second.id, answers={"pay": True})
    assert world.paid == [6]


async def test_the_last_turn_can_be_replaced_again_and_again(engine):
    async with engine.worker(chat, World(slow=["c"]).handlers):
        first = await engine.arun(chat, said("a"), thread="t")
        second = await engine.arun(chat, said("b"), thread="t")
        with pytest.raises(ThreadBusy, match="not the last turn"):
            await engine.start(chat, said("x"), thread="t", replaces=first.id, if_busy="queue")
        third = await engine.start(chat, said("c"), thread="t", replaces=second.id)
        await read_to(engine, third, "You said ")
        done = await engine.arun(chat, said("d"), thread="t", replaces=third, if_busy="interrupt")
    assert texts(done) == ["a", "You said a.", "d", "You said d."]


async def test_a_replacement_asks_before_it_repeats_a_payment(engine):
    async with engine.worker(pay, (world := World()).handlers):
        first = await engine.arun(pay, Patch(amount=5), thread="t")
        again = await engine.arun(pay, Patch(amount=5), thread="t", replaces=first.id)
    assert ([one.kind for one in again.pending], again.last_state.log, world.paid) == (["unsafe"], (), [5])


# Following.


async def test_a_follower_gets_the_same_events_before_during_and_after_a_run(engine, connect):
    @node
    def tell(s: Tab):
        yield from Emit({"amount": s.amount})
        return Patch()

    flow = (tell >> pay).named("told")
    run_id = await engine.start(flow, Tab(5))
    early = [asyncio.create_task(all_of(client, run_id)) for client in (engine, connect())]
    async with engine.worker(flow, World().handlers):
        here, there = await asyncio.gather(*early)
    late = await all_of(connect(), run_id)
    assert [e.to_json() for e in here] == [e.to_json() for e in there] == [e.to_json() for e in late]
    kinds = ["emitted", "node_finished", "effect_started", "effect_finished", "node_finished", "run_ended"]
    assert [event.type for event in late] == kinds
    assert (late[0].value, late[3].reply, late[4].patch) == ({"amount": 5}, "paid 5", Patch(log=["paid 5"]))
    for place, event in enumerate(late):
        assert await all_of(engine, run_id, event.cursor) == late[place + 1 :]


async def test_tokens_come_live_and_a_follower_that_comes_back_gets_just_the_rest(engine, connect):
    async with engine.worker(chat, (world := World(slow=["a"])).handlers):
        run_id = await engine.start(chat, said("a"))
        seen = [await read_to(client, run_id, "You said ") for client in (engine, connect(), connect())]
        assert [event.text for event in seen[-1]] == ["You said "]
        rests = [asyncio.create_task(all_of(connect(), run_id, events[-1].cursor)) for events in seen]
        world.gates["a"].set()
        for rest in await asyncio.gather(*rests):
            assert (screen(rest), rest[-1].status) == ("a.", "done")
    assert screen(await all_of(engine, run_id, seen[0][-1].cursor)) == "a."
    assert screen(await all_of(engine, run_id)) == "You said a."


async def test_following_stops_at_a_pause_and_goes_on_from_it_once_it_is_answered(engine, connect):
    async with engine.worker(approve, World().handlers):
        run_id, client = await engine.start(approve, Tab(5)), connect()
        *_, pause, end = await all_of(client, run_id)
        assert (type(pause), type(end), end.status) == (RunPaused, RunEnded, "paused")
        assert await all_of(client, run_id, end.cursor) == []
        await client.answer(run_id, {"pay": True}, token=pause.pending[0].token)
        rest = await all_of(client, run_id, end.cursor)
    whole = await all_of(client, run_id)
    assert rest[-1].status == "done"
    assert whole[whole.index(pause) + 1 :] == rest


async def test_following_refuses_what_is_no_run_and_no_cursor(engine):
    async with engine.worker(pay, World().handlers):
        done = await engine.arun(pay, Tab(5))
    with pytest.raises(JournalError, match="no run"):
        await all_of(engine, "nothing")
    for after in ("yesterday", "999.0", 3):
        with pytest.raises(FlowError, match="cursor"):
            async with aclosing(engine.follow(done.id, after)) as events:
                await anext(events)
