"""What a run has spent: recorded with each outcome, limited in money, and budgeted in parts."""

import attrs
import pytest

from flowcore import (
    END,
    START,
    Budget,
    FlowError,
    Graph,
    Handlers,
    Journal,
    LimitExceeded,
    Limits,
    Patch,
    Usage,
    current_call,
    gather,
    loop,
    node,
    perform,
    replay,
    resume,
    run,
    within,
)
from flowcore.effects import AskHuman, Chat, Reply, RunInfo
from flowcore.testing import check_flow

MINE = {"mine": (1000, 0)}  # A call of a thousand tokens costs a dollar.


@attrs.frozen
class Count:
    calls: int = 0


@node
def ask(count: Count):
    yield from Chat("Go on.")
    return Patch(calls=count.calls + 1)


@node
def wait(count: Count):
    yield from AskHuman("More?")
    return Patch()


five = loop(ask, until=lambda count: count.calls >= 5)


def model(name, made=None, **report):
    def chat(request):
        current_call().report(Usage(1000, 0), model=name, **report)
        if made is not None:
            made.append(request)
        return Reply("ok")

    return Handlers().on(Chat, chat, inline=True)


@pytest.fixture
def journal(tmp_path):
    with Journal(tmp_path / "runs.db") as journal:
        yield journal


def test_each_outcome_has_its_list_price_and_a_replay_reads_no_prices(journal, monkeypatch):
    done = run(five, Count(), model("gpt-4o-mini-2024-07-18"), journal=journal)
    recording = journal.recording(done.id)
    assert [effect.cost for effect in recording.effects] == [pytest.approx(0.00015)] * 5
    monkeypatch.delattr("genai_prices.calc_price")
    assert replay(five, recording).usage.cost() == recording.usage.cost() == pytest.approx(0.00075)


def test_a_limit_in_money_stops_the_run_and_counts_across_resumes(journal):
    made = []
    with pytest.raises(LimitExceeded, match=r"has cost \$3: the limit is Limits\(cost=2.5\)"):
        run(five, Count(), model("mine", made), journal=journal, run_id="r", limits=Limits(cost=2.5, prices=MINE))
    with pytest.raises(LimitExceeded):
        resume(five, journal, "r", model("mine", made))
    assert len(made) == 3
    done = resume(five, journal, "r", model("mine", made), limits=Limits(cost=5, prices=MINE))
    assert (done.usage.cost(), len(made)) == (5, 5)


@pytest.mark.parametrize("name", ["mine", None])
@pytest.mark.parametrize(("flow", "limits"), [(ask, Limits(cost=9)), (ask.within(Budget(cost=9)), Limits())])
def test_a_model_with_no_price_is_an_error_until_it_is_given_one(journal, flow, limits, name):
    made, known_as = [], name or "unknown"
    with pytest.raises(LimitExceeded, match=f"no price for the model '{known_as}'"):
        run(flow, Count(), model(name, made), journal=journal, run_id="r", limits=limits)
    assert replay(flow, journal.recording("r"), raises=False).status == "failed"
    done = resume(flow, journal, "r", model(name, made), limits=attrs.evolve(limits, prices={known_as: (1, 1)}))
    assert (done.state.calls, len(made)) == (1, 1)
    assert replay(flow, journal.recording("r")).state == done.state


def test_a_call_that_had_no_price_counts_once_it_has_one(journal):
    flow = ask >> wait >> five
    paused = run(flow, Count(), model("mine"), journal=journal)
    answers = {paused.pending[0].id: "yes"}
    with pytest.raises(LimitExceeded, match=r"has cost \$2"):
        resume(flow, journal, paused.id, model("mine"), answers=answers, limits=Limits(cost=1.5, prices=MINE))


def test_a_handler_may_say_what_it_cost():
    done = run(five, Count(), model("mine", cost=0.25), limits=Limits(cost=9))
    assert done.usage.cost() == 1.25


def test_run_info_tells_what_has_been_spent():
    def spent():
        yield from gather(Chat("a"), Chat("b"))
        info = yield from RunInfo()
        return info.tokens, info.cost

    assert perform(spent(), model("mine"), limits=Limits(prices=MINE)) == (2000, 2.0)
    assert perform(spent(), model("mine")) == (2000, None)


@pytest.mark.parametrize("budget", [Budget(tokens=2500), Budget(cost=2.5), Budget(tokens=9000, cost=3)])
def test_a_loop_ends_when_its_budget_is_spent_and_the_flow_goes_on(budget):
    flow = ask >> five.within(budget) >> ask
    done = run(flow, Count(), model("mine"), limits=Limits(prices=MINE))
    assert done.state.calls == 1 + 3 + 1
    assert replay(flow, done.recording).state == done.state


@pytest.mark.parametrize(("ends_with_budget", "calls"), [(True, 3 + 1 + 1), (False, 9 + 1 + 1)])
def test_a_cycle_has_one_last_round_when_its_budget_is_spent_and_takes_no_edge_that_was_not_chosen(
    ends_with_budget, calls
):
    graph = Graph(Count).add_node("draft", ask).add_node("send", ask).add_edge(START, "draft").add_edge("send", END)
    graph.add_conditional_edges("draft", lambda count: "send" if count.calls >= 9 else "draft", ["send", "draft"])
    flow = graph.compile(ends_with_budget=ends_with_budget).within(Budget(tokens=2500)) >> ask
    done = run(flow, Count(), model("mine"))
    assert done.state.calls == calls
    assert replay(flow, done.recording).state == done.state


def test_the_last_round_of_a_cycle_is_the_same_across_resumes(journal):
    graph = Graph(Count).add_node("work", ask >> wait).add_edge(START, "work")
    flow = graph.add_conditional_edges("work", lambda _: "work", ["work", END]).compile().within(Budget(tokens=2500))
    done = run(flow, Count(), model("mine"), journal=journal)
    while done.pending:
        done = resume(flow, journal, done.id, model("mine"), answers={done.pending[0].id: "yes"})
    assert (done.status, done.state.calls) == ("done", 4)


def test_a_budget_counts_across_resumes(journal):
    flow = loop(ask >> wait, until=lambda count: count.calls >= 9).within(Budget(tokens=2500))
    done = run(flow, Count(), model("mine"), journal=journal)
    while done.pending:
        done = resume(flow, journal, done.id, model("mine"), answers={done.pending[0].id: "yes"})
    assert done.state.calls == 3


def test_work_counts_against_every_budget_around_it_and_no_other():
    def spend():
        yield from Chat("a")
        return (yield from RunInfo()).over_budget

    def both():
        return (yield from within(Budget(tokens=1000), spend())), (yield from within(Budget(tokens=1500), spend()))

    assert perform(both(), model("mine")) == (True, False)
    assert perform(within(Budget(tokens=2000), both()), model("mine")) == (True, True)


def test_a_budget_in_money_can_be_simulated():
    check_flow(loop(ask, until=lambda count: False).within(Budget(cost=0.001)), Count(), examples=5)


@pytest.mark.parametrize(
    ("mistake", "says"),
    [
        (Budget, "needs an amount"),
        (lambda: Budget(cost=-1), r"Budget\(cost=...\) takes a number"),
        (lambda: Limits(cost=float("nan")), r"Limits\(cost=...\) takes a number"),
        (lambda: Limits(prices={"mine": 3}), "a million input and a million output"),
        (lambda: ask.within(1000), r"Budget\(tokens="),
    ],
)
def test_a_wrong_amount_is_named(mistake, says):
    with pytest.raises(FlowError, match=says):
        mistake()
