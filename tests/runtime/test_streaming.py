import json
import threading

import anyio
import pytest

from flowcore import (
    END,
    START,
    EffectError,
    FlowError,
    Graph,
    Handlers,
    Journal,
    NotDone,
    Patch,
    current_call,
    loop,
    node,
    run,
    stream,
    stream_resume,
)
from flowcore.effects import AskHuman, Chat, Emit, Reply
from flowcore.events import Token, TokenReset
from flowcore.runtime.streaming import BUFFERED
from flowcore.testing import fake
from tests.stories import Desk, Echo, Story, asks, flaky, says

talk = node(lambda s: Patch(text=(yield from Chat("hi")).text), name="talk")


def text_of(events):
    """What a consumer that follows tokens and resets ends up with."""
    texts = {}
    for event in events:
        if isinstance(event, Token):
            texts[event.address] = texts.get(event.address, "") + event.text
        elif isinstance(event, TokenReset):
            del texts[event.address]
    return "".join(texts.values())


def test_every_kind_of_event_comes_in_order_and_as_json(on_loop):
    @node
    def ask(s):
        yield from Emit({"step": (1, 2)})
        return Patch(text=(yield from AskHuman("?"))).goto(END)

    graph = Graph(Story).add_node("talk", talk.retry(delay=0, jitter=0)).add_node("ask", ask, goes_to=[END])
    flow, journal = (
        graph.add_edge(START, "talk").add_conditional_edges("talk", lambda s: "ask", ["ask"]).compile(),
        Journal(),
    )

    async def main():
        async with stream(flow, Story(), fake(Chat, flaky(), "hello"), journal=journal) as events:
            seen = [json.loads(event.to_json()) async for event in events]
        assert " ".join(event["type"] for event in seen) == (
            "node_started effect_started effect_finished node_finished retrying effect_started effect_finished "
            "node_started effect_started token effect_finished node_finished routed "
            "node_started emitted run_paused run_ended"
        )
        assert (seen[9]["text"], seen[-1]["status"], seen[0]["run_id"]) == ("hello", "paused", events.run.id)
        answers = {seen[-2]["pending"][0]["id"]: "yes"}
        async with stream_resume(flow, journal, events.run_id, answers=answers) as events:
            types = " ".join([event.type async for event in events])
        assert types == "node_started effect_started effect_finished node_finished routed run_ended"
        assert events.run.state.text == "yes"

    on_loop(main)


def test_after_a_dropped_stream_the_consumer_ends_with_exactly_the_final_text():
    tries = iter([("wr", "ong"), ("ri", "ght")])

    def model(request):
        chunks = next(tries)
        for chunk in chunks:
            current_call().token(chunk)
        if chunks[0] == "wr":
            raise ConnectionResetError
        return Reply("right!")

    events = []
    run(talk.retry(delay=0), Story(), Handlers().on(Chat, model), observers=[events.append])
    assert text_of(events) == "right!" and sum(isinstance(event, TokenReset) for event in events) == 1


def test_text_of_an_attempt_that_failed_later_is_taken_back_too():
    events, handlers = [], fake(Chat, "first", "second") | Desk(a=[flaky()]).handlers
    run((talk >> asks("a")).retry(delay=0), Story(), handlers, observers=events.append)
    assert text_of(events) == "second"


def test_observers_hear_a_threads_tokens_on_the_loops_thread(on_loop):
    def model(request):
        current_call().token("oops")
        current_call().reset()
        current_call().token("a")
        return Reply("a")

    async def main():
        threads = set()
        observers = [lambda event: threads.add(threading.get_ident())]
        async with stream(talk, Story(), Handlers().on(Chat, model), observers=observers) as events:
            assert text_of([event async for event in events]) == "a"
        assert threads == {threading.get_ident()}

    on_loop(main)


def test_an_observer_that_raises_does_not_fail_the_run(caplog):
    events = []
    assert run(says("a"), Story(), observers=[lambda event: 1 / 0, events.append]).status == "done"
    assert len(events) == 3 and "An observer failed" in caplog.text


def test_a_slow_consumer_holds_the_run_back_and_loses_nothing(on_loop):
    desk = Desk()

    async def main():
        async with stream(loop(asks("a"), until=lambda s: len(s.log) == 1000), Story(), desk.handlers) as events:
            await anyio.wait_all_tasks_blocked()
            assert len(desk.calls) < BUFFERED
            assert len([event async for event in events]) == 4001

    on_loop(main)


def test_unread_tokens_are_joined(on_loop):
    async def model(request):
        for number in range(10_000):
            current_call().token(f"{number} ")
        return Reply()

    async def main():
        async with stream(talk, Story(), Handlers().on(Chat, model)) as events:
            seen = [event async for event in events]
        assert len(seen) < BUFFERED + 9 and text_of(seen).split() == list(map(str, range(10_000)))

    on_loop(main)


@pytest.mark.parametrize(("on_exit", "status"), [("cancel", "cancelled"), ("finish", "done")])
def test_leaving_the_block_cancels_the_run_or_waits_for_it(on_loop, on_exit, status):
    async def answer(request):
        await anyio.sleep(60 if on_exit == "cancel" else 0.01)
        return ""

    async def main():
        async with stream(asks("a"), Story(), Handlers().on(Echo, answer), on_exit=on_exit) as events:
            await anext(events)
            with pytest.raises(NotDone):
                _ = events.run
        assert events.run.status == status

    on_loop(main)


def test_a_generator_that_holds_a_stream_can_be_closed_from_another_task(on_loop):
    journal = Journal()

    async def body():
        async with stream(
            asks("a"), Story(), Handlers().on(Echo, lambda _: anyio.sleep(60), inline=True), journal=journal
        ) as events:
            async for event in events:
                yield event

    async def main():
        await anext(chunks := body())
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(chunks.aclose)
        assert journal.runs()[0].status == "cancelled"

    on_loop(main)


def test_a_failure_is_raised_after_the_last_event(on_loop):
    async def main():
        seen = []
        with pytest.raises(EffectError):
            async with stream(asks("a"), Story(), fake(Echo, flaky())) as events:
                async for event in events:
                    seen.append(event)
        assert seen[-1].status == events.run.status == "failed"
        with pytest.raises(FlowError, match="runs once"):
            await events.__aenter__()
        with pytest.raises(FlowError, match="Enter the stream first"):
            await anext(stream(says("a"), Story()))
        with pytest.raises(FlowError, match="'cancel' or 'finish'"):
            stream(says("a"), Story(), on_exit="wait")

    on_loop(main)
