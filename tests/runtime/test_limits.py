import time

import pytest

from flowcore import (
    START,
    Graph,
    Handlers,
    Journal,
    LimitExceeded,
    Limits,
    Patch,
    Usage,
    current_call,
    each,
    loop,
    node,
    replay,
    resume,
    run,
)
from flowcore.effects import Chat, Emit, Reply
from flowcore.testing import fake
from tests.stories import Charge, Desk, Echo, Stage, Story, asks

count = node(lambda s: Patch(n=s.n + 1), name="count")
cycle = Graph(Story).add_node("count", count).add_edge(START, "count")
cycle.add_conditional_edges("count", lambda s: ["count"] * (s.n < 8), ["count"])


@pytest.mark.parametrize("flow", [loop(count, until=lambda s: s.n == 8), cycle.compile()])
def test_a_loop_stops_at_the_limit_keeps_its_state_and_resumes_under_a_higher_one(flow):
    journal = Journal()
    stopped = run(flow, Story(), journal=journal, limits=Limits(rounds=5), raises=False)
    assert (type(stopped.error), stopped.last_state.n) == (LimitExceeded, 5)
    assert replay(flow, stopped.recording, raises=False).last_state.n == 5
    for limits in (None, Limits(rounds=2)):
        with pytest.raises(LimitExceeded, match="Resume the run under a higher one"):
            resume(flow, journal, stopped.id, limits=limits)
    assert resume(flow, journal, stopped.id, limits=Limits(rounds=8)).state.n == 8
    assert replay(flow, journal.recording(stopped.id)).state.n == 8


@pytest.mark.parametrize("kind", [Echo, Emit])
def test_effects_count_per_visit_and_across_resumes(kind):
    @node
    def talk(s):
        for turn in range(5):
            yield from kind(str(turn))
        return Patch()

    desk, journal = Desk(), Journal()
    assert run(talk >> talk, Story(), Desk().handlers, limits=Limits(effects=5)).status == "done"
    stopped = run(talk, Story(), desk.handlers, journal=journal, limits=Limits(effects=3), raises=False)
    assert isinstance(replay(talk, stopped.recording, raises=False).error, LimitExceeded)
    assert resume(talk, journal, stopped.id, desk.handlers, limits=Limits(effects=4), raises=False).status == "failed"
    assert resume(talk, journal, stopped.id, desk.handlers, limits=Limits(effects=5)).status == "done"
    assert desk.calls == (list("01234") if kind is Echo else [])


def test_a_node_that_will_not_be_stopped_is_stopped():
    @node
    def stubborn(s):
        while True:
            try:
                yield from Echo("again")
            except BaseException as error:
                if isinstance(error, GeneratorExit):
                    raise

    stopped = run(stubborn, Story(), Desk().handlers, limits=Limits(effects=3), raises=False)
    assert isinstance(stopped.error, LimitExceeded)
    assert isinstance(replay(stubborn, stopped.recording, raises=False).error, LimitExceeded)


def test_a_clean_up_that_has_no_handler_does_not_hang_the_run():
    @node
    def tidy(s):
        try:
            yield from Echo("a")
        finally:
            yield from Charge("b")

    assert "makes Echo requests" in str(run(tidy, Story(), raises=False).error)


def test_tokens_count_for_the_whole_run():
    talk = node(lambda s: Patch(log=((yield from Chat("hi")).text,)))
    flow, journal = loop(talk, until=lambda s: len(s.log) == 5), Journal()
    model = fake(Chat, lambda _: Reply("ok", usage=Usage(6, 4)))
    stopped = run(flow, Story(), model, journal=journal, limits=Limits(tokens=25), raises=False)
    assert (stopped.usage.total_tokens, type(stopped.error)) == (30, LimitExceeded)
    assert resume(flow, journal, stopped.id, model, limits=Limits(tokens=35), raises=False).usage.total_tokens == 40
    assert resume(flow, journal, stopped.id, model, limits=Limits()).usage == Usage(30, 20)


def test_the_deadline_cancels_what_is_under_way_and_starts_again_on_resume():
    flow, journal = asks("a") >> asks("b"), Journal()
    stopped = Stage(flow, Story(), journal=journal, limits=Limits(seconds=10)).wait(6).finish("a").wait(4).end()
    assert (type(stopped.error), stopped.last_state.log) == (LimitExceeded, ("a",))
    assert resume(flow, journal, stopped.id, Desk().handlers).state.log == ("a", "b")


def test_the_deadline_stops_pure_nodes_too():
    with pytest.raises(LimitExceeded, match="seconds=0.01"):
        run(loop(count, until=lambda s: False), Story(), limits=Limits(seconds=0.01, rounds=10**9))


def test_a_handler_knows_the_nearest_deadline():
    handlers = Handlers().on(Echo, lambda _: str(round((current_call().deadline - time.time()) / 100)))
    flow = asks("a").timeout(200).timeout(900) >> asks("b")
    assert run(flow, Story(), handlers, limits=Limits(seconds=500)).state.log == ("2", "5")


def test_concurrency_caps_the_calls_in_flight():
    flow = each(lambda s: list("abc"), lambda s, item: Patch(log=((yield from Echo(item)),)))
    stage = Stage(flow, Story(), limits=Limits(concurrency=2))
    assert (stage.calls, stage.finish("a").calls) == (["a", "b"], ["b", "c"])
