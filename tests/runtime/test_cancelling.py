"""Cancelling is clean at every instant, and no run holds up another."""

import asyncio
import signal
import sqlite3
import threading
from contextlib import closing, suppress

import anyio
import pytest

from flowcore import (
    Handlers,
    Journal,
    Limits,
    Patch,
    Usage,
    aresume,
    arun,
    current_call,
    gather,
    loop,
    node,
    parallel,
    replay,
    resume,
    run,
    stream,
    timeout,
)
from flowcore.effects import AskHuman, Chat, Emit, Now, Reply, tool
from flowcore.handlers import toolbox
from flowcore.runtime import driver
from flowcore.runtime import tasks as tasks_module
from flowcore.runtime.streaming import BUFFERED
from tests.postgres import postgres_url  # noqa: F401
from tests.stories import Charge, Desk, Echo, Stage, Story, asks, says


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.services)])
def journal(request, tmp_path):
    with Journal(request.getfixturevalue("postgres_url") if request.param == "postgres" else tmp_path / "j.db") as made:
        yield made


async def slowly(request):
    await asyncio.sleep(0.002)
    return request.text


def test_a_turn_cancelled_once_or_twice_at_any_instant_frees_its_thread_and_replays(journal, monkeypatch):
    monkeypatch.setattr(driver, "_JOURNAL_PATIENCE", 30)
    flow, handlers = parallel(asks("a", Charge), asks("b")), Handlers().on(Echo, slowly).on(Charge, slowly)

    async def main():
        for instant in range(40):
            task = asyncio.create_task(arun(flow, Patch(Story), handlers, journal=journal, thread=str(instant)))
            for _ in range(1 + instant % 2):
                await asyncio.sleep(instant / 8000)
                task.cancel()
            await asyncio.wait([task])
            await arun(says("next"), Patch(Story), journal=journal, thread=str(instant))

    asyncio.run(main())
    assert journal.runs(status="cancelled") and not any(found.in_doubt for found in journal.runs())
    for found in journal.runs(status="cancelled"):
        assert replay(flow, journal.recording(found.id)).status == "cancelled"


def test_a_resume_that_is_cancelled_as_it_opens_leaves_the_run_as_it_was(journal):
    before = run(flow := asks("a", AskHuman) >> asks("b"), Story(), journal=journal, run_id="r").recording

    async def main():
        task = asyncio.create_task(aresume(flow, journal, "r", Desk().handlers, answers={"a/AskHuman#0": "yes"}))
        await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])
        assert task.cancelled()

    asyncio.run(main())
    assert (journal.recording("r"), journal.summary("r").status) == (before, "paused")


def test_ctrl_c_while_a_resume_or_a_replay_catches_up_is_no_divergence():
    presses = []

    @node
    def work(s):
        yield from Now()
        for press in presses:
            signal.default_int_handler(press, None)
        return Patch(text=(yield from AskHuman("?")))

    paused = run(work, Story(), journal=Journal())
    presses.append(signal.SIGINT)
    for again in (lambda: resume(work, paused.journal, paused.id), lambda: replay(work, paused.recording)):
        with pytest.raises(KeyboardInterrupt):
            again()
    assert paused.journal.recording(paused.id) == paused.recording


@pytest.mark.parametrize("streamed", [False, True])
def test_an_unsafe_call_gets_its_grace_when_the_event_loop_shuts_down(journal, streamed):
    async def main():
        async def bank(request):
            started.set()
            return await slowly(request)

        started, arguments = asyncio.Event(), (asks("pay", Charge) >> asks("too far"), Story())
        arguments += (Handlers().on(Charge, bank).on(Echo, slowly),)
        work = stream(*arguments, journal=journal).__aenter__() if streamed else arun(*arguments, journal=journal)
        task = asyncio.create_task(work)
        await started.wait()
        return task

    asyncio.run(main())
    recording = journal.recording(journal.runs()[0].id)
    assert (recording.status, [effect.reply for effect in recording.effects]) == ("cancelled", ["pay"])


@pytest.mark.parametrize("kind", [Echo, Charge])
@pytest.mark.parametrize("beside", [says("alone"), asks("other")])
@pytest.mark.parametrize(("seconds", "closed"), [(0.001, ["a"]), (60, [])])
def test_a_cancelled_handler_finishes_its_finally_within_the_grace(kind, beside, seconds, closed):
    done = []

    async def main():
        async def query(request):
            try:
                task.cancel() if request.text == "a" else None
                await asyncio.sleep(60)
            finally:
                await asyncio.sleep(seconds)
                done.extend({request.text} & {"a"})

        handlers = Handlers().on(Echo, query).on(Charge, query)
        task = asyncio.create_task(arun(parallel(asks("a", kind), beside), Story(), handlers, limits=Limits(grace=0.2)))
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(main())
    assert done == closed


def test_a_handlers_own_timeouts_work_and_cancel_no_run():
    async def answer(request):
        with suppress(TimeoutError):
            async with asyncio.timeout(0):
                await asyncio.sleep(60)
        with anyio.move_on_after(0):
            await asyncio.sleep(60)
        with suppress(ExceptionGroup):
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(asyncio.wait_for(asyncio.sleep(60), 0.001))
        return request.text

    flow = asks("a") >> parallel(asks("b"), asks("c", Charge))
    assert run(flow, Story(), Handlers().on(Echo, answer).on(Charge, answer)).state.log == ("a", "b", "c")


@pytest.mark.parametrize(("kind", "reply"), [(Charge, "a"), (Echo, None)])
def test_a_program_that_cancels_all_its_tasks_cancels_the_run_and_spares_an_unsafe_call(kind, reply):
    async def main():
        async def answer(request):
            started.set()
            await asyncio.sleep(0.01 if kind is Charge else 60)
            return request.text

        started = asyncio.Event()
        task = asyncio.create_task(arun(asks("a", kind), Story(), Handlers().on(kind, answer), journal=journal))
        await started.wait()
        for other in asyncio.all_tasks() - {asyncio.current_task()}:
            other.cancel()
        await asyncio.wait([task])

    journal = Journal()
    asyncio.run(main())
    recording = journal.recording(journal.runs()[0].id)
    assert (recording.status, recording.effects[0].reply) == ("cancelled", reply)


def test_a_handler_that_raises_generator_exit_does_not_hang_the_run():
    async def answer(request):
        raise GeneratorExit

    with pytest.raises(GeneratorExit):
        run(parallel(asks("a"), asks("b")), Story(), Handlers().on(Echo, answer))


def test_a_clean_up_that_took_the_next_requests_address_does_not_strand_the_run():
    @node
    def work(s):
        try:
            return Patch(log=((yield from Charge("pay")), (yield from Echo("next"))))
        finally:
            yield from Echo("tidy")

    stage = Stage(work, Story(), journal=Journal())
    stage.session.cancel()
    stopped = stage.step().finish("pay").finish("tidy").end()
    done = resume(work, stopped.journal, stopped.id, (desk := Desk()).handlers)
    assert (desk.calls, replay(work, done.recording).state.log) == (["next", "tidy"], ("pay", "next"))


def test_the_plain_handlers_of_many_runs_share_a_bounded_number_of_threads(monkeypatch):
    monkeypatch.setattr(tasks_module, "_THREADS_FOR_HANDLERS", 4)
    threads = set()

    @tool
    def pay() -> str:
        threads.add(threading.get_ident())
        return str(threading.Event().wait(0.005))

    async def main():
        flow = node(lambda s: Patch(text=(yield from pay())))
        await asyncio.gather(*(arun(flow, Story(), toolbox(pay), limits=Limits(concurrency=2)) for _ in range(50)))

    asyncio.run(main())
    assert 1 < len(threads) <= 4


def test_a_second_cancellation_gives_a_clean_up_that_hangs_only_the_grace():
    @node
    def work(s):
        try:
            return Patch(text=(yield from Echo("work")))
        finally:
            yield from Echo("tidy")

    async def main():
        async def hang(request):
            task.cancel()
            await asyncio.sleep(60)

        options = {"journal": journal, "run_id": "r", "limits": Limits(grace=0.01)}
        task = asyncio.create_task(arun(work, Story(), Handlers().on(Echo, hang), **options))
        await asyncio.wait([task])

    journal = Journal()
    asyncio.run(main())
    assert journal.summary("r").status == replay(work, journal.recording("r")).status == "cancelled"
    resume(work, journal, "r", (desk := Desk()).handlers)
    assert desk.calls == ["work", "tidy"]


@pytest.mark.parametrize("plain", [False, True])
def test_replies_that_were_paid_for_count_and_are_not_asked_for_again(plain):
    returned, together = [], threading.Barrier(8)

    def reply(request):
        returned.append(request.prompt)
        return Reply("x", usage=Usage(1000, 0))

    async def awaited(request):
        await asyncio.sleep(0)
        return reply(request)

    handlers = Handlers().on(Chat, (lambda request: together.wait(20) * 0 or reply(request)) if plain else awaited)
    flow = node(lambda s: Patch(n=len((yield from gather(*map(Chat, "abcdefgh"))))))
    stopped = run(flow, Story(), handlers, limits=Limits(tokens=1500), raises=False)
    assert (stopped.status, stopped.usage.total_tokens, len(returned)) == ("failed", 8000, 8)
    done = resume(flow, stopped.journal, stopped.id, handlers, limits=Limits())
    assert (done.usage.total_tokens, len(returned), replay(flow, done.recording).state.n) == (8000, 8, 8)


@pytest.fixture
def other_program(tmp_path):
    run(says("a"), Story(), journal=tmp_path / "j.db", run_id="old")
    with closing(sqlite3.connect(tmp_path / "j.db", isolation_level=None, check_same_thread=False)) as db:
        yield db


def test_a_locked_journal_holds_up_neither_the_loop_nor_another_journal_nor_a_timeout(other_program, tmp_path):
    journal = Journal(tmp_path / "j.db")
    other_program.execute("BEGIN IMMEDIATE")

    async def main():
        waiting = [asyncio.create_task(arun(says("a"), Story(), journal=journal)) for _ in range(30)]
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0.01):
                await arun(asks("a"), Story(), Desk().handlers, journal=journal, run_id="late")
        await arun(says("a"), Story(), journal=tmp_path / "other.db")
        assert len(journal.runs()) == 1
        other_program.execute("COMMIT")
        await asyncio.gather(*waiting)

    asyncio.run(main())
    assert (journal.summary("late").status, len(journal.runs(status="done"))) == ("cancelled", 31)


def test_runs_go_on_while_a_delete_waits_for_a_reader(other_program, tmp_path):
    journal = Journal(tmp_path / "j.db")
    other_program.execute("BEGIN")
    other_program.execute("SELECT * FROM runs").fetchall()
    (deleting := threading.Thread(target=journal.delete, args=("old",))).start()
    while journal.summary("old"):
        pass
    assert [run(says("a"), Story(), journal=journal).status for _ in range(20)] == ["done"] * 20
    assert deleting.is_alive()
    other_program.execute("COMMIT")
    deleting.join()


def test_many_unsafe_runs_share_a_few_threads(on_loop, tmp_path):
    journal, counts, before = Journal(tmp_path / "j.db"), [], threading.active_count()

    async def bank(request):
        counts.append(threading.active_count() - before)
        return ""

    async def main():
        async with anyio.create_task_group() as tasks:
            for _ in range(200):
                tasks.start_soon(lambda: arun(asks("a", Charge), Story(), Handlers().on(Charge, bank), journal=journal))

    on_loop(main)
    assert len(counts) == 200 and max(counts) <= 20


def test_a_loop_that_only_reads_the_clock_lets_other_tasks_in(on_loop):
    async def main():
        with anyio.move_on_after(0.01) as scope:
            await arun(
                loop(node(lambda s: (yield from Now()) and Patch()), until=lambda s: False),
                Story(),
                limits=Limits(rounds=10**9),
            )
        assert scope.cancelled_caught

    on_loop(main)


async def chatty(request):
    for _ in range(2 * BUFFERED):
        current_call().token("t")
    return Reply()


def twice():
    yield from Chat("first")
    return (yield from Chat("second"))


@pytest.mark.parametrize("limits", [Limits(), Limits(seconds=0.3)])
def test_a_slow_reader_makes_no_timeout_run_out(on_loop, limits):
    async def main():
        flow = node(lambda s: (yield from timeout(0.3, twice())) and Patch())
        async with stream(flow, Story(), Handlers().on(Chat, chatty), limits=limits) as events:
            await anyio.sleep(0.5)
            assert [event async for event in events][-1].status == "done"

    on_loop(main)


@pytest.mark.parametrize("request_", [Emit(0), Now()])
def test_a_slow_reader_holds_back_requests_that_need_no_handler(on_loop, request_):
    @node
    def busy(s):
        for _ in range(3000):
            yield from request_
        return Patch()

    async def main():
        seen = []
        async with stream(busy, Story(), observers=[seen.append]) as events:
            await anyio.wait_all_tasks_blocked()
            assert len(seen) <= 3 * BUFFERED
            assert len([event async for event in events]) > 3000
        assert replay(busy, events.run.recording).status == "done"

    on_loop(main)


def test_a_run_that_is_cut_short_in_its_clean_up_records_why_it_was_stopped():
    @node
    def work(s):
        try:
            yield from Echo("work")
        finally:
            yield from Echo("tidy")

    stage = Stage(work, Story(), limits=Limits(seconds=1))
    stage.now += 2
    assert stage.step().calls == ["tidy"]
    stage.session.machine.cut_short(KeyboardInterrupt())
    ended = stage.session.finish().recording.ended
    assert (ended.status, ended.error.type, ended.cut_short) == ("failed", "LimitExceeded", True)
