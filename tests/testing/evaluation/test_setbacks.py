"""Recorded runs that went on from a timeout, a failure or a lost race."""

import anyio
import pytest

from flowcore import EffectError, Handlers, Patch, node, race, replay, resume, retry, run, timeout
from flowcore.effects import AskHuman, Chat, Reply, Sleep
from flowcore.testing import evaluate, fake
from tests.testing.evaluation.flows import Model, Ticket


async def hangs_if_slow(request):
    if isinstance(request, AskHuman) or request.prompt == "slow":
        await anyio.sleep_forever()
    return Reply(request.prompt)


SLOW = Handlers().on(Chat, hangs_if_slow).on(AskHuman, hangs_if_slow)


def trying(effect):
    @node
    def attempt(s: Ticket):
        try:
            yield from effect()
        except EffectError as error:
            return Patch(draft=error.kind)
        return Patch(draft="in time")

    return attempt


def tried(flow, original, **options):
    """The baseline, the trial, and the prompts that went live."""
    model = Model()
    baseline, trial = evaluate(flow, [original], {"new": model.handlers}, **options).trials
    assert replay(flow, trial.recording).status == "done"
    return baseline, trial, model.prompts


@pytest.mark.parametrize(
    "effect",
    [
        lambda: timeout(0.001, Chat("slow")),
        lambda: timeout(0.001, AskHuman("Charge?")),
        lambda: timeout(1e6, timeout(0.001, Chat("slow"))),
        lambda: retry(lambda: timeout(0.001, Chat("slow")), delay=0),
        lambda: race(Chat("slow"), Chat("quick")),
    ],
)
def test_code_that_has_not_changed_goes_the_same_way_for_nothing(effect):
    original = run(trying(effect), Ticket("a"), SLOW)
    baseline, trial, prompts = tried(trying(effect), original)
    assert (trial.status, trial.affected, prompts) == ("done", False, [])
    assert (trial.recording.last_state["draft"], trial.whole.calls) == (original.state.draft, baseline.whole.calls)


def test_an_approval_that_expired_while_its_run_was_paused_needs_no_stand_in(tmp_path):
    flow, journal = trying(lambda: timeout(0.2, AskHuman("Charge?"))), tmp_path / "runs.db"
    original = run(flow, Ticket("a"), journal=journal)
    while original.status == "paused":
        original = resume(flow, journal, original.id)
    _, trial, _ = tried(flow, original)
    assert (trial.status, trial.affected, trial.recording.last_state["draft"]) == ("done", False, "timeout")


@pytest.mark.parametrize(
    ("effect", "options", "paid"),
    [
        (lambda: timeout(1e6, Chat("slow")), {}, "slow"),
        (lambda: Chat("slow"), {}, "slow"),
        (lambda: timeout(0.001, Chat("other")), {}, "other"),
        (lambda: timeout(0.001, Chat("slow")), {"live": (Chat,)}, "slow"),
    ],
)
def test_a_call_that_timed_out_is_made_again_if_it_might_now_finish(effect, options, paid):
    original = run(trying(lambda: timeout(0.001, Chat("slow"))), Ticket("a"), SLOW)
    _, trial, _ = tried(trying(effect), original, **options)
    [call] = [one for one in trial.recording.stored.effects if one.kind == "Chat"]
    assert (trial.affected, call.source, call.request["prompt"]) == (True, "handler", paid)


def test_a_race_that_was_retried_is_won_as_in_its_last_attempt():
    down = iter([EffectError("Down.", transient=True)])
    winners = ["a", "b"]

    async def answer(chat):
        if chat.prompt == "check":
            winners.pop(0)
            if error := next(down, None):
                raise error
        elif chat.prompt != winners[0]:
            await anyio.sleep_forever()
        return Reply(chat.prompt)

    @node
    def pick(s: Ticket):
        winner = yield from race(Chat("a"), Chat("b"))
        yield from Chat("check")
        return Patch(draft=winner.text)

    flow = pick.retry(delay=0)
    original = run(flow, Ticket("a"), Handlers().on(Chat, answer))
    _, trial, prompts = tried(flow, original)
    assert (original.state.draft, trial.recording.last_state["draft"], prompts) == ("b", "b", [])


def test_every_attempt_of_a_retry_that_gave_up_is_reused_and_none_is_waited_for():
    def both():
        yield from Chat("fine")
        yield from Chat("down")

    flow = trying(lambda: retry(both, delay=1e6, max_delay=1e6))
    flaky = fake(Chat, lambda chat: EffectError("Down.", transient=True) if chat.prompt == "down" else "ok")
    _, trial, prompts = tried(flow, run(flow, Ticket("a"), flaky | fake(Sleep, lambda _: None)))
    assert (trial.affected, prompts) == (False, [])
