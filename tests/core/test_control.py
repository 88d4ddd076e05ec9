import httpx
import pytest
from returns.result import Failure, Success

from flowcore import (
    Cancelled,
    EffectError,
    FlowError,
    Handlers,
    LimitExceeded,
    Limits,
    Patch,
    attempt,
    current_call,
    gather,
    loop,
    node,
    parallel,
    perform,
    race,
    replay,
    retry,
    run,
    timeout,
)
from flowcore.effects import AskHuman, Now, Random, RunInfo, Sleep
from flowcore.testing import fake
from tests.stories import Charge, Desk, Echo, Stage, Story, asks, fails, flaky, says


def writing(make):
    """A node that writes what an effect gives."""
    return node(lambda s: Patch(text=str((yield from make()))), name="n")


def tidy(text, clean_up=Echo):
    try:
        return (yield from Echo(text))
    finally:
        yield from clean_up(f"tidy {text}")


def waits(done):
    return [effect.request["seconds"] for effect in done.recording.effects if effect.kind == "Sleep"]


def test_gathered_effects_each_get_their_own_outcome_live_and_replayed():
    flow = writing(lambda: gather(Echo("a"), Echo("b"), Echo("c")))
    done = Stage(flow, Story()).finish("c").finish("b").finish("a").end()
    assert done.state.text == replay(flow, done.recording).state.text == "('a', 'b', 'c')"
    assert perform(gather()) == ()


def test_a_race_goes_to_the_first_and_the_losers_clean_up():
    flow = writing(lambda: race(tidy("slow"), Echo("fast")))
    stage = Stage(flow, Story()).finish("fast")
    assert stage.calls == ["tidy slow"]
    assert replay(flow, stage.finish("tidy slow").end().recording).state.text == "fast"


def test_a_race_that_is_won_by_a_failure_fails():
    done = Stage(writing(lambda: race(Echo("a"), Echo("b"))), Story()).finish("b", EffectError("no")).end()
    assert done.error.message == "no"


def test_a_node_that_swallows_its_cancellation_still_writes_nothing():
    def stubborn(s):
        try:
            yield from Echo("a")
        except Cancelled:
            return Patch(log=("anyway",))

    assert Stage(parallel(node(stubborn), asks("b")), Story()).finish("b", flaky()).end().last_state.log == ()


def test_a_timeout_cancels_and_fails_and_replays():
    flow = writing(lambda: timeout(5, tidy("slow")))
    stage = Stage(flow, Story())
    assert stage.wait(4.9).calls == ["slow"]
    done = stage.wait(0.1).finish("tidy slow").end()
    again = replay(flow, done.recording, raises=False).error
    assert (again.kind, again.transient, again.in_doubt) == ("timeout", True, False)


def test_an_unsafe_effect_gets_its_grace_and_is_in_doubt_after_it():
    flow = asks("pay", Charge).timeout(1)
    in_time = Stage(flow, Story(), limits=Limits(grace=5)).wait(1).wait(4).finish("pay").end()
    too_late = Stage(flow, Story(), limits=Limits(grace=5)).wait(1).wait(5).end()
    assert (in_time.error.in_doubt, in_time.recording.effects[-1].reply) == (False, "pay")
    assert in_time.error.message.endswith("Its Charge finished all the same.")
    assert (too_late.error.in_doubt, too_late.recording.effects[-1].error.in_doubt) == (True, True)


def test_a_charge_that_finished_in_its_grace_is_not_made_again_by_a_retry():
    stage = Stage(asks("pay", Charge).timeout(1).retry(delay=0), Story()).wait(1).finish("pay").wait(0)
    assert stage.end().state.log == ("pay",)


def test_a_flow_that_times_out_writes_nothing():
    done = Stage(says("before") >> (says("a") >> asks("b")).timeout(1), Story()).wait(1).end()
    assert done.last_state.log == ("before",)


def test_a_timeout_stops_a_loop_that_never_waits():
    flow = loop(node(lambda s: Patch(n=s.n + 1)), until=lambda s: False).timeout(0.01)
    done = run(flow, Story(), limits=Limits(rounds=10**9), raises=False)
    assert replay(flow, done.recording, raises=False).error.kind == done.error.kind == "timeout"


@pytest.mark.parametrize("level", ["effect", "node"])
def test_backoff_grows_to_its_cap_and_honours_retry_after(level):
    options = {"attempts": 5, "delay": 1, "backoff": 3, "max_delay": 5, "jitter": 0}
    flow = writing(lambda: retry(Echo("a"), **options)) if level == "effect" else asks("a").retry(**options)
    stage = Stage(flow, Story())
    for error in (flaky(), flaky(), flaky(), EffectError("429", transient=True, retry_after=60)):
        stage.finish("a", error).wait(100)
    done = stage.finish("a").end()
    assert waits(done) == [1, 3, 5, 60]
    assert replay(flow, done.recording).state == done.state


def test_jitter_is_an_effect():
    handlers = Desk(a=[flaky()]).handlers | fake(Random, 0.0) | fake(Sleep, None)
    assert waits(run(asks("a").retry(delay=10, jitter=0.2), Story(), handlers)) == [8]


@pytest.mark.parametrize(
    ("kind", "errors", "calls"),
    [
        (Echo, [flaky()] * 9, 3),
        (Echo, [ConnectionError()] * 9, 3),
        (Echo, [EffectError("401")], 1),
        (Echo, [ValueError("bug")], 1),
        (Charge, [flaky()], 1),
        (Echo, [httpx.ReadTimeout("slow"), ExceptionGroup("", [httpx.RemoteProtocolError("cut")])] * 9, 3),
        (Charge, [TimeoutError()], 1),
        (Charge, [EffectError("never sent", transient=True, in_doubt=False)] * 9, 3),
    ],
)
@pytest.mark.parametrize("level", ["effect", "node"])
def test_only_transient_errors_that_are_not_in_doubt_are_retried(level, kind, errors, calls):
    desk = Desk(a=errors)
    flow = writing(lambda: retry(lambda: kind("a"), delay=0)) if level == "effect" else asks("a", kind).retry(delay=0)
    with pytest.raises(EffectError):
        run(flow, Story(), desk.handlers)
    assert len(desk.calls) == calls


def checkout():
    yield from Echo("quote")
    yield from AskHuman("Pay?")
    yield from Charge("card")
    yield from Echo("aside")
    return (yield from Echo("thanks"))


@pytest.mark.parametrize(
    "flow",
    [
        writing(checkout).retry(delay=0),
        writing(lambda: retry(checkout, delay=0)),
        writing(checkout).retry(1).retry(delay=0),
    ],
)
def test_a_retry_reuses_the_charge_the_answer_and_all_that_led_to_them(flow):
    desk = Desk(thanks=[flaky(), flaky()])
    done = run(flow, Story(), desk.handlers | fake(AskHuman, "yes"))
    assert desk.calls == ["quote", "card", *["aside", "thanks"] * 3]
    assert replay(flow, done.recording).state.text == "thanks"


def test_a_retry_does_not_reuse_what_did_not_lead_to_the_charge():
    desk = Desk(last=[flaky()])
    run((parallel(asks("card", Charge), asks("beside")) >> asks("last")).retry(delay=0), Story(), desk.handlers)
    assert sorted(desk.calls) == ["beside", "beside", "card", "last", "last"]


def test_an_outer_retry_goes_through_the_inner_ones_attempts_as_they_went():
    pay = node(lambda s: Patch(log=((yield from Charge(f"pay {s.log}")),)))
    price = asks("price").timeout(1).retry(delay=0).recover(lambda s, error: Patch(log=("default",)))
    stage = Stage((price >> pay >> asks("last")).retry(delay=0), Story()).wait(1).wait(0).finish("price")
    assert stage.finish("pay ('price',)").finish("last", flaky()).wait(0).calls == ["last"]


def test_an_inner_attempt_that_made_more_requests_shifts_nothing():
    def step():
        if (yield from Echo("which")) == "long":
            yield from Echo("extra")

    def buy():
        yield from retry(step, delay=0)
        yield from Charge((yield from Echo("price")))
        yield from Echo("last")

    handlers = fake(Echo, "long", flaky(), "short", "10", flaky(), "ok") | fake(Charge, "only once")
    assert run(writing(buy).retry(delay=0), Story(), handlers).status == "done"


def test_a_retry_refuses_an_unsafe_request_that_has_changed():
    desk, serial = Desk(last=[flaky()]), iter("12")
    with pytest.raises(FlowError, match="another Charge request than on its last attempt"):
        run((writing(lambda: Charge(next(serial))) >> asks("last")).retry(delay=0), Story(), desk.handlers)
    assert desk.calls == ["1", "last"]


def test_an_attempt_whose_clean_up_was_unsafe_is_the_last():
    flow = (asks("charge", Charge) >> writing(lambda: tidy("ship", Charge))).timeout(1).retry(delay=0)
    done = Stage(flow, Story()).finish("charge").wait(1).finish("tidy ship").end()
    assert done.error.kind == replay(flow, done.recording, raises=False).error.kind == "timeout"


def test_a_timeout_stops_a_node_that_only_asks_the_time():
    def spin():
        while True:
            yield from Now()

    assert run(writing(spin).timeout(0.01), Story(), limits=Limits(effects=10**9), raises=False).error.kind == "timeout"


def test_an_error_that_led_to_an_unsafe_clean_up_is_not_retried():
    desk = Desk(a=[flaky()])
    assert run(writing(lambda: tidy("a", Charge)).retry(delay=0), Story(), desk.handlers, raises=False).error.transient
    assert desk.calls == ["a", "tidy a"]


def test_the_idempotency_key_is_the_same_on_every_attempt_and_differs_between_effects():
    keys = []

    def charge(request):
        keys.append(current_call().idempotency_key)
        if len(keys) == 1:
            raise EffectError("never sent", transient=True, in_doubt=False)
        return ""

    def twice():
        yield from retry(Charge("a"), delay=0)
        yield from Charge("a")

    for _ in range(2):
        run(writing(twice), Story(), Handlers().on(Charge, charge))
    assert keys[0] == keys[1] and len(set(keys)) == 4


def test_retry_and_recover_see_the_state_that_the_flow_started_with():
    desk = Desk(b=[flaky(), flaky()])
    flow = (says("a") >> asks("b")).retry(2, delay=0).recover(lambda s, error: Patch(log=(f"{s.log} {error}",)))
    done = run(says("before") >> flow, Story(), desk.handlers)
    assert done.state.log == ("before", "('before',) try again")


def test_recover_catches_a_nodes_own_exception_but_no_limit():
    def excuse(s, error):
        return Patch(text=(yield from Echo(repr(error))))

    assert run(fails("a", KeyError(1)).recover(excuse), Story(), Desk().handlers).state.text == "KeyError(1)"
    for flow in (loop(says("a"), until=lambda s: False), fails("a", LimitExceeded("own"))):
        with pytest.raises(LimitExceeded):
            run(flow.recover(excuse), Story(), Desk().handlers, limits=Limits(rounds=2))


def test_a_handlers_exception_reaches_the_node_alike_live_and_replayed():
    def look():
        error = (yield from attempt(Echo("a"))).failure()
        return error.kind, error.message, error.transient

    done = run(writing(look), Story(), fake(Echo, ConnectionResetError("gone")))
    assert done.state.text == "('ConnectionResetError', 'ConnectionResetError: gone', True)"
    assert replay(writing(look), done.recording).state == done.state


def test_attempt_gives_a_result():
    assert perform(attempt(Echo("a")), Desk().handlers) == Success("a")
    assert isinstance(perform(attempt(Echo("a")), fake(Echo, flaky())), Failure)


def test_time_chance_and_the_run_need_no_handler_and_replay():
    flow = writing(lambda: timeout(60, gather(Now(), Random(), Sleep(2), RunInfo())))
    done = Stage(flow, Story(), run_id="r").wait(2).end()
    assert done.state.text.startswith("(1000.0, 0.")
    assert "run_id='r', thread=None, address='n/arm:0.3', round=0, deadline=1060.0" in done.state.text
    assert replay(flow, done.recording).state == done.state


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: gather([Echo("a")]), r"unpack a list with \*"),
        (lambda: gather(checkout), "Call it first"),
        (race, "at least one"),
        (lambda: timeout("5", Echo("a")), "a number of seconds"),
        (lambda: retry(checkout()), r"retry\(lambda"),
        (lambda: retry(checkout, 0), "attempts=1 or more"),
        (lambda: retry(checkout, jitter=2), "jitter from 0 to 1"),
        (lambda: Sleep(float("nan")), "a number of seconds"),
        (lambda: Limits(rounds=0), "at least 1"),
        (current_call, "only inside a handler"),
    ],
)
def test_a_misuse_says_what_to_write(make, message):
    with pytest.raises(FlowError, match=message):
        perform(make())


def test_a_retry_repeats_a_timeout_whose_effect_finished_within_its_grace():
    @node
    def order(s):
        try:
            got = yield from timeout(1, Charge("pay"))
        except EffectError:
            got = yield from Charge("refund")
        yield from Echo("look up")
        return Patch(text=got)

    stage = Stage(order.retry(2, delay=0), Story())
    stage.now += 1.5
    stage.step()
    stage.finish("pay")
    stage.finish("refund")
    stage.finish("look up", flaky())
    stage.step()
    assert stage.calls == ["look up"]
    stage.finish("look up")
    assert stage.session.finish().state.text == "refund"
