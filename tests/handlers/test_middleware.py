import time
from concurrent.futures import ThreadPoolExecutor

import anyio
import attrs
import pytest
import trio
from trio.testing import MockClock

from flowcore import EffectError, FlowError, Handlers, Request, Usage, aperform, current_call, perform, run
from flowcore.effects import Chat, Reply
from flowcore.handlers import fallback, middleware, rate_limit
from tests.handlers.models.flows import Talk, ask, failure


@pytest.fixture
def starts(monkeypatch):
    """When each of some requests, all made at once, starts on a virtual clock."""
    monkeypatch.setattr(middleware, "monotonic", trio.current_time)

    def of(limit, requests, cost=0, give_up=()):
        started = []

        async def answer(_):
            started.append(trio.current_time())
            return Reply(usage=Usage(cost))

        async def make(at, request):
            await trio.sleep(at / 1000)
            with trio.move_on_after(0.5 if at in give_up else 1000):
                await aperform(request, Handlers().on(Chat, answer).wrap(limit))

        async def main():
            async with trio.open_nursery() as tasks:
                for at, request in enumerate(requests):
                    tasks.start_soon(make, at, request)

        trio.run(main, clock=MockClock(autojump_threshold=0))
        return [round(at) for at in started]

    return of


def test_requests_are_evenly_spaced(starts):
    assert starts(rate_limit(rpm=30), [Chat("a")] * 4) == [0, 2, 4, 6]


def test_a_cancelled_request_gives_up_its_place(starts):
    assert starts(rate_limit(rpm=30), [Chat("a")] * 4, give_up={1, 2}) == [0, 2]


def test_tokens_are_counted_as_they_were_really_spent(starts):
    assert starts(rate_limit(tpm=100), [Chat("a")] * 3, cost=50) == [0, 0, 60]


def test_an_estimate_is_given_back_once_the_cost_is_known(starts):
    assert starts(rate_limit(tpm=100), [Chat("a", max_tokens=80)] * 3, cost=5) == [0, 0, 0]


def test_a_request_larger_than_the_budget_goes_alone_and_is_not_overtaken(starts):
    assert starts(rate_limit(tpm=100), [Chat("a"), Chat("a" * 4000), Chat("a")]) == [0, 60, 120]


def test_one_limiter_counts_across_threads_and_loops():
    handlers = Handlers().on(Chat, lambda _: Reply()).wrap(rate_limit(rpm=3000))
    began = time.monotonic()
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda b: anyio.run(aperform, Chat("a"), handlers, backend=b), ["asyncio", "trio"] * 3))
    assert time.monotonic() - began >= 5 * 0.02


@pytest.mark.parametrize("limits", [{}, {"rpm": 0}, {"tpm": -1}, {"rpm": "60"}, {"rpm": float("nan")}])
def test_a_limit_must_be_a_positive_number(limits):
    with pytest.raises(FlowError, match=r"rpm|tpm"):
        rate_limit(**limits)


@attrs.frozen
class Charge(Request[str]):
    pass


def failing(kind, error):
    def fail(_):
        current_call().token("Wro")
        raise error

    return Handlers().on(kind, fail)


SPARE = Handlers().on(Chat, lambda _: Reply("spare", usage=Usage(5, 5))).on(Charge, lambda _: "charged")


def test_a_fallback_is_not_asked_while_the_first_choice_works():
    assert perform(Chat("a"), Handlers().on(Chat, lambda _: Reply("first")).wrap(fallback(SPARE))).text == "first"


def test_a_fallback_takes_back_the_text_and_both_costs_count():
    seen = []
    handlers = failing(Chat, EffectError("down", usage=Usage(1, 1))).wrap(fallback(SPARE))
    done = run(ask, Talk(), handlers, observers=[seen.append])
    assert (done.state.answer, done.usage.total_tokens) == ("spare", 12)
    texts = [getattr(event, "text", "<reset>") for event in seen if type(event).__name__.startswith("Token")]
    assert texts == ["Wro", "<reset>", "spare"]


def test_any_exception_of_a_safe_request_falls_back():
    assert perform(Chat("a"), failing(Chat, OSError("gone")).wrap(fallback(SPARE))).text == "spare"


@pytest.mark.parametrize("error", [EffectError("lost", transient=True), EffectError("lost"), OSError("lost")])
def test_an_unsafe_request_that_may_have_happened_is_not_done_again(error):
    assert "lost" in failure(Charge(), failing(Charge, error).wrap(fallback(SPARE))).message


def test_an_unsafe_request_that_surely_did_not_happen_falls_back():
    assert perform(Charge(), failing(Charge, EffectError("shut", in_doubt=False)).wrap(fallback(SPARE))) == "charged"


def test_a_fallback_that_cannot_answer_leaves_the_error_alone():
    assert failure(Chat("a"), failing(Chat, EffectError("down")).wrap(fallback(Handlers()))).message == "down"


def test_when_both_fail_the_error_tells_of_both_and_keeps_any_hope():
    busy = failing(Chat, EffectError("Busy.", kind="rate_limit", transient=True, retry_after=2))
    error = failure(Chat("a"), busy.wrap(fallback(failing(Chat, EffectError("No key.", kind="auth")))))
    assert (error.message, error.transient, error.retry_after) == ("Busy. The fallback failed too: No key.", True, 2)
