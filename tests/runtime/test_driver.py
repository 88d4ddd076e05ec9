import asyncio
import contextvars
import gc
import threading
import weakref

import anyio
import pytest

from flowcore import (
    Cancelled,
    EffectError,
    FlowError,
    Handlers,
    Journal,
    Limits,
    Patch,
    Usage,
    afork,
    aperform,
    aresume,
    arun,
    current_call,
    each,
    gather,
    loop,
    node,
    parallel,
    perform,
    race,
    replay,
    run,
)
from flowcore.effects import Sleep
from tests.stories import Charge, Desk, Echo, Story, asks, says

mine = contextvars.ContextVar("mine")


async def slowly(request):
    await anyio.sleep(0.001)
    return request.text


def test_a_thousand_runs_of_one_flow_see_only_their_own_data(on_loop):
    step = node(lambda s: Patch(log=((yield from Echo(s.text)),)))
    flow, handlers, logs = step >> parallel(step, step), Handlers().on(Echo, slowly), {}

    async def one(text):
        logs[text] = (await arun(flow, Story(text=text), handlers)).state.log

    async def main():
        async with anyio.create_task_group() as tasks:
            for number in range(1000):
                tasks.start_soon(one, str(number))

    on_loop(main)
    assert logs == {str(number): (str(number),) * 3 for number in range(1000)}


def test_plain_handlers_overlap_on_threads_beyond_anyios_own_limit(on_loop):
    together = threading.Barrier(60)
    handlers = Handlers().on(Echo, lambda request: str(together.wait(20)))
    flow = each(lambda s: range(60), lambda s, item: Patch(log=((yield from Echo("")),)))

    async def main():
        assert len(set((await arun(flow, Story(), handlers)).state.log)) == 60

    on_loop(main)
    assert len(run(flow, Story(), handlers).state.log) == 60


def test_a_lone_plain_call_stays_on_the_callers_thread_unless_that_has_a_loop(on_loop):
    where = Handlers().on(Echo, lambda _: threading.current_thread().name)
    inline = Handlers().on(Echo, lambda _: threading.current_thread().name, inline=True)

    async def main():
        assert await aperform(Echo(""), where) != "MainThread"
        assert await aperform(gather(Echo(""), Echo("")), inline) == ("MainThread",) * 2

    assert perform(Echo(""), where) == threading.current_thread().name
    on_loop(main)


def test_handlers_see_the_callers_context_and_run_works_inside_a_loop(on_loop):
    async def read(_):
        return mine.get()

    handlers = Handlers().on(Echo, read).on(Charge, lambda _: mine.get())
    flow = parallel(asks("a"), asks("b", Charge)) >> asks("c")

    async def main():
        mine.set("mine")
        assert (
            (await arun(flow, Story(), handlers)).state.log == run(flow, Story(), handlers).state.log == ("mine",) * 3
        )

    on_loop(main)


@pytest.mark.parametrize("inline", [False, True])
def test_a_plain_function_may_give_an_awaitable(inline):
    handlers = Handlers().on(Echo, lambda request: slowly(request), inline=inline)
    assert run(asks("a") >> parallel(asks("b"), asks("c")), Story(), handlers).state.log == ("a", "b", "c")


def test_the_loser_of_a_race_is_cancelled_at_once(on_loop):
    async def answer(request):
        await (anyio.sleep_forever() if request.text == "never" else anyio.sleep(0))
        return request.text

    async def main():
        assert await aperform(race(Echo("never"), Echo("soon"), Sleep(1e9)), Handlers().on(Echo, answer)) == "soon"

    on_loop(main)


@node
def careful(s):
    try:
        return Patch(text=(yield from Echo("work")))
    finally:
        yield from Echo("tidy")


@pytest.mark.parametrize("flow", [careful, parallel(careful, asks("beside"))])
def test_the_callers_cancellation_cleans_up_keeps_the_chunks_and_can_be_resumed(on_loop, flow):
    journal, calls = Journal(), []

    async def main():
        async def answer(request):
            calls.append(request.text)
            if request.text == "work":
                for chunk in "abc":
                    current_call().token(chunk)
                scope.cancel()
            await anyio.sleep(0.001 if request.text == "tidy" else 60)
            return ""

        with anyio.CancelScope() as scope:
            await arun(flow, Story(), Handlers().on(Echo, answer), journal=journal, run_id="r")
        recording = journal.recording("r")
        assert (scope.cancelled_caught, recording.status, calls[-1]) == (True, "cancelled", "tidy")
        [work] = [effect for effect in recording.effects if effect.request["text"] == "work"]
        assert (work.cancelled, work.error.partial) == (True, "abc")
        assert isinstance(replay(flow, recording).error, Cancelled)
        done = await aresume(flow, journal, "r", Desk().handlers)
        assert (await afork(flow, done.recording)).state.text == done.state.text == "work"

    on_loop(main)


@pytest.mark.parametrize(("grace", "reply"), [(30, "paid"), (0, None)])
def test_an_unsafe_call_outlives_a_native_cancellation_by_its_grace(grace, reply):
    journal = Journal()

    async def main():
        async def charge(request):
            task.cancel()
            await asyncio.sleep(0.01 if grace else 60)
            return "paid"

        options = {"journal": journal, "run_id": "r", "limits": Limits(grace=grace)}
        task = asyncio.create_task(arun(asks("pay", Charge), Story(), Handlers().on(Charge, charge), **options))
        with pytest.raises(asyncio.CancelledError):
            await task
        assert len(asyncio.all_tasks()) == 1

    asyncio.run(main())
    [effect] = journal.recording("r").effects
    assert (effect.reply, bool(effect.error and effect.error.in_doubt)) == (reply, not reply)


def test_a_handler_cannot_disguise_the_callers_cancellation_or_pass_its_own_off_as_one():
    async def disguises(request):
        caller.cancel()
        try:
            await asyncio.sleep(60)
        except asyncio.CancelledError:
            raise ConnectionError from None

    async def cancelled_inside(request):
        raise asyncio.CancelledError

    async def main():
        nonlocal caller
        caller = asyncio.current_task()
        await arun(asks("a").recover(lambda s, error: Patch()), Story(), Handlers().on(Echo, disguises))

    caller = None
    with pytest.raises(asyncio.CancelledError):
        asyncio.run(main())
    assert run(asks("a"), Story(), Handlers().on(Echo, cancelled_inside), raises=False).error.kind == "cancelled"


def test_a_blocked_handler_is_told_that_it_is_cancelled():
    told = threading.Event()

    def spin(request):
        try:
            while True:
                current_call().token("x")
                told.wait(0.001)
        finally:
            told.set()

    assert run(asks("a").timeout(0.02), Story(), Handlers().on(Echo, spin), raises=False).error.kind == "timeout"
    assert told.wait(10)


@pytest.mark.parametrize("body", [node(lambda s: Patch()), asks("a")])
def test_a_run_that_never_waits_still_lets_other_tasks_in(on_loop, body):
    async def main():
        flag = []

        async def other():
            flag.append(True)

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(other)
            assert (await arun(loop(body, until=lambda s: flag), Story(), Desk().handlers)).status == "done"

    on_loop(main)


def test_an_exit_in_a_handler_comes_out_as_itself_and_leaves_the_run_interrupted(on_loop):
    async def answer(request):
        await anyio.sleep(0 if request.text == "a" else 60)
        raise SystemExit(3)

    async def main():
        journal = Journal()
        with pytest.raises(SystemExit):
            await arun(parallel(asks("a"), asks("b")), Story(), Handlers().on(Echo, answer), journal=journal)
        assert journal.runs()[0].status == "interrupted"

    on_loop(main)


def test_ctrl_c_in_a_node_or_a_handler_cancels_the_run_and_it_resumes():
    def interrupt(_):
        raise KeyboardInterrupt

    for flow, handlers in [(asks("a"), Handlers().on(Echo, interrupt)), (node(interrupt, name="a"), Handlers())]:
        journal = Journal()
        with pytest.raises(KeyboardInterrupt):
            run(flow, Story(), handlers, journal=journal, run_id="r", raises=False)
        assert journal.runs()[0].status == "cancelled"
        assert anyio.run(aresume, asks("a"), journal, "r", Desk().handlers).state.log == ("a",)


def test_usage_is_told_apart_by_node_and_model_and_priced():
    def answer(request):
        current_call().report(Usage(1000, 100), model=f"maker/{request.text}")
        if request.text == "big":
            raise EffectError("cut short")
        return ""

    flow = asks("a", text="small") >> asks("a", text="small") >> asks("b", text="big")
    usage = run(flow, Story(), Handlers().on(Echo, answer), raises=False).usage
    assert usage == Usage(3000, 300) and usage.by("node") == {"a": Usage(2000, 200), "b": Usage(1000, 100)}
    assert usage.cost({"small": (1, 10), "maker/big": (100, 0)}) == pytest.approx(0.104)
    with pytest.raises(FlowError, match="no price for the model 'maker/big'"):
        usage.cost({"small": (1, 10)})


def test_a_finished_run_does_not_keep_its_observers_alive():
    def observer(event):
        pass

    alive = weakref.ref(observer)
    done = run(says("a"), Story(), observers=[observer])
    del observer
    gc.collect()
    assert (done.status, alive()) == ("done", None)
