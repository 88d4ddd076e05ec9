from contextlib import suppress
from itertools import count

import attrs
import pytest

from flowcore import Effect, EffectError, Handlers, Patch, Request, diff, fork, gather, node, replay, resume, retry, run
from flowcore.effects import Allow, AskHuman, Chat, Deny, Emit, Forget, Memory, Message, Remember, Reply, ToolCall, tool
from flowcore.handlers import toolbox
from flowcore.nodes import agent
from flowcore.testing import evaluate, fake
from tests.promises.built_ins import Talk
from tests.testing.evaluation.flows import Charge, Model, Ticket, asking, billing, passes, recorded


@pytest.fixture
def real():
    """Handlers as production has them. No test may get as far as the charge or the person."""
    reached = []
    yield Model().handlers | fake(Charge, reached.append) | fake(AskHuman, reached.append)
    assert reached == []


def tried(flow, cases, handlers, **options):
    report = evaluate(flow, cases, {"new": handlers}, {"passes": passes}, **options)
    return report, [trial for trial in report.trials if trial.variant == "new"]


def receipts(trials):
    return [trial.recording.last_state["receipt"] for trial in trials]


def numbered():
    numbers = count(1)
    return fake(AskHuman, lambda _: True) | fake(Charge, lambda _: f"#{next(numbers)}")


def test_19_forks_that_would_pause_get_their_recorded_answers_and_outcomes(real):
    cases, flow = recorded(billing(), 19, numbered()), billing(prompt="Draft politely:")
    assert {fork(flow, case, Model().handlers).status for case in cases} == {"paused"}
    report, trials = tried(flow, cases, real)
    assert receipts(trials) == [f"#{number}" for number in range(1, 20)]
    assert (report.variants["new"].paid.calls, report.variants["new"].scores["passes"].mean) == (19, 1)
    assert diff(cases[0], trials[0].recording).live == ("draft/Chat#0",)
    assert trials[0].recording.in_doubt == () and replay(flow, trials[0].recording).state.receipt == "#1"


def test_no_handler_is_needed_for_what_never_goes_live():
    _, trials = tried(billing(prompt="New"), recorded(billing(), 1), Model().handlers)
    assert receipts(trials) == ["paid"]


def test_an_outcome_follows_its_request_to_another_address(real):
    _, trials = tried(billing(cents=(2, 1)), recorded(billing(cents=(1, 2)), 1, numbered()), real)
    assert receipts(trials) == ["#2 #1"]


@pytest.mark.parametrize("prompt", ["draft", "changed"])
@pytest.mark.parametrize("change", [{"cents": (600,)}, {"cents": (500, 500)}, {"question": "Really?"}], ids=str)
def test_a_new_request_needs_a_stand_in_and_never_passes(real, prompt, change):
    cases, flow = recorded(billing(), 2), billing(prompt, **change)
    report, trials = tried(flow, cases, real)
    assert [(trial.status, trial.scores) for trial in trials] == [("needs_stand_in", {})] * 2
    assert (report.variants["new"].need_stand_in, report.variants["new"].scores["passes"].mean) == (2, 0)
    assert "needs a stand-in on 2 cases" in str(report) and report.shortfalls()
    report, trials = tried(flow, cases, real, stand_ins=fake(Charge, lambda _: "as if") | fake(AskHuman, True, True))
    assert [trial.status for trial in trials] == ["done"] * 2 and not report.shortfalls()


def test_a_recorded_outcome_comes_before_a_stand_in(real):
    _, trials = tried(billing("new", cents=(500, 7)), recorded(billing(), 1), real, stand_ins=fake(Charge, "as if"))
    assert receipts(trials) == ["paid as if"]


def test_naming_an_unsafe_kind_as_live_does_not_let_it_through(real):
    _, trials = tried(billing(), recorded(billing(), 1), real, live=(Chat, Charge, AskHuman), repeats=2)
    assert receipts(trials) == ["paid", "paid"]


def test_an_input_state_has_no_unsafe_effect_either(real):
    _, [trial] = tried(billing(), [Ticket("a")], real, stand_ins=fake(AskHuman, True))
    assert trial.status == "needs_stand_in" and 'Charge {"cents": 500}' in trial.problem


def test_a_node_that_goes_on_without_its_charge_does_not_pass_and_pays_no_more():
    @node
    def careless(s: Ticket) -> Effect[Patch[Ticket]]:
        for request in (Charge(1), Chat("later")):
            with suppress(EffectError):
                yield from request
        return Patch()

    model = Model()
    report, [trial] = tried(careless, [Ticket("a")], model.handlers)
    assert (trial.recording.status, trial.status, model.prompts) == ("done", "needs_stand_in", [])
    assert report.variants["new"].scores["passes"].mean is None


def test_a_recorded_failure_is_given_again_on_every_attempt(real):
    @node
    def pay(s: Ticket) -> Effect[Patch[Ticket]]:
        try:
            return Patch(receipt=(yield from retry(lambda: Charge(1), attempts=2, backoff=0)))
        except EffectError as error:
            return Patch(receipt=error.kind)

    declined = EffectError("No.", kind="declined", transient=True, in_doubt=False)
    _, trials = tried(pay, recorded(pay, 1, fake(Charge, declined, declined)), real)
    assert (receipts(trials), trials[0].affected) == (["declined"], False)


def test_like_requests_at_once_keep_their_own_outcomes(real):
    @node
    def pay(s: Ticket) -> Effect[Patch[Ticket]]:
        return Patch(receipt=" ".join((yield from gather(Charge(1), Charge(1), Charge(1)))))

    cases = recorded(asking("ask", lambda s: "old") >> pay, 1, numbered())
    assert receipts(tried(asking("ask", lambda s: "new") >> pay, cases, real)[1]) == ["#1 #2 #3"]


def test_a_safe_tool_goes_live_an_unsafe_one_does_not_and_a_toolbox_that_lacks_it_is_no_stand_in():
    calls = []

    @tool(safe_to_repeat=True)
    def look_up(text: str) -> str:
        """Find an order."""
        calls.append("look_up")
        return text

    @tool
    def refund(order: str) -> int:
        """Refund an order."""
        calls.append("refund")
        return 5

    def refunding(query, order):
        def step(s: Ticket) -> Effect[Patch[Ticket]]:
            yield from look_up(query)
            return Patch(receipt=str((yield from refund(order)) + 1))

        return node(step)

    cases = recorded(refunding("a", "o1"), 1, tools := toolbox(look_up, refund))
    assert receipts(tried(refunding("b", "o1"), cases, tools)[1]) == ["6"]
    assert tried(refunding("a", "o2"), cases, tools, stand_ins=toolbox(look_up))[1][0].status == "needs_stand_in"
    assert calls == ["look_up", "refund", "look_up"]


def test_a_score_cannot_charge_either(real):
    report = evaluate(asking("ask", lambda s: "a"), [Ticket("a")], {"new": real}, {"odd": lambda *_: Charge(1)})
    assert "no stand-in answers Charge" in report.trials[0].problem


def test_a_safe_request_with_no_handler_fails_its_case():
    _, [trial] = tried(billing("new"), recorded(billing(), 1), Handlers())
    assert trial.status == "failed" and "No handler answers Chat" in trial.problem


def test_a_paused_recording_is_no_baseline_and_no_fault_of_the_variant(real):
    paused = run(billing(), Ticket("a"), Model().handlers | fake(Charge)).recording
    report, _ = tried(billing(), [paused, *recorded(billing(), 1)], real)
    assert [trial.status for trial in report.trials] == ["unfinished", "needs_stand_in", "done", "done"]
    assert report.variants["new"].scores["passes"].pairs == 1
    assert report.shortfalls(max_drop={"passes": 0}) == []


def test_no_users_memories_are_changed():
    def noting(text):
        def note(s: Ticket) -> Effect[Patch[Ticket]]:
            yield from Forget("old")
            return Patch(receipt=(yield from Remember(text)).id)

        return node(note, name=f"note {text}")  # Under another name, the fork has nothing at these addresses.

    written, store = [], fake(Forget, lambda _: True) | fake(Remember, lambda request: Memory("m1", request.text))
    cases = [run(noting("tea"), Ticket("a"), store, meta={"user": "ann"})]
    real = fake(Forget, written.append) | fake(Remember, written.append)
    assert receipts(tried(noting("tea").named("renamed"), cases, real)[1]) == ["m1"]
    assert (tried(noting("coffee"), cases, real)[1][0].status, written) == ("needs_stand_in", [])


@pytest.mark.parametrize("answer", [True, False, Deny("Too much."), Allow(arguments={"cents": 1})], ids=str)
def test_an_agent_with_a_new_prompt_gets_the_recorded_approval(answer):
    paid = []

    @tool(approve=True)
    def refund(cents: int) -> str:
        """Pay an order back."""
        paid.append(cents)
        return f"refunded {cents}"

    def reply(chat):
        last, call = chat.messages[-1], ToolCall(chat.system, "refund", {"cents": 5})
        return last.text if last.role == "tool" else Reply(tool_calls=(call,))

    handlers, old = fake(Chat, reply) | toolbox(refund), agent([refund], "old")
    paused = run(old, Talk((Message("user", "Refund me."),)), handlers)
    done = resume(old, paused.journal, paused.id, handlers, answers={paused.pending[0].id: answer})
    paid.clear()
    report, [trial] = tried(agent([refund], "new"), [done], handlers)
    assert (trial.status, paid, report.variants["new"].paid.calls) == ("done", [], 2)
    assert trial.recording.last_state["messages"][-1]["content"] == done.state.messages[-1].text


def test_no_real_user_hears_of_an_evaluated_runs_progress():
    @node
    def tell(s: Ticket):
        yield from Emit("Working on it.")
        return Patch()

    heard = []
    _, [trial] = tried(tell, [Ticket("a")], fake(Emit, heard.append))
    assert (trial.status, heard) == ("done", [])


def test_a_recorded_reply_that_no_longer_fits_is_named_as_the_cause(real):
    def paying(reply):
        @attrs.frozen
        class Pay(Request[reply]):
            request_tag = "Pay"

        @node
        def pay(s: Ticket):
            return Patch(receipt=str((yield from Pay())))

        return pay, Pay

    (old, old_pay), (new, _) = paying(str), paying(int)
    _, [trial] = tried(new, recorded(old, 1, fake(old_pay, lambda _: "paid")), real)
    assert trial.status == "needs_stand_in"
    assert "no longer fits its type: expected int" in trial.problem
