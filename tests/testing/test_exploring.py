from typing import Literal

import attrs
import pytest
from hypothesis import strategies as st

from flowcore import END, START, FlowError, Graph, Patch, branch, loop, node, parallel, replay, subflow
from flowcore.effects import AskHuman, Chat, Embed, Extract
from flowcore.testing import check_flow, explore
from tests.testing.planted import PLANTED, Job, refund, says
from tests.testing.searching import recordings_in

JOB = Job(question="Why?")


@attrs.frozen
class Sorted:
    label: Literal["a", "b", "c"]
    urgent: bool


@node
def sort(s: Job):
    found = yield from Extract(Sorted, s.question)
    return Patch(label=found.label, rounds=int(found.urgent))


def test_each_combination_of_labels_and_booleans_is_run_once():
    seen = []
    report = explore(sort, JOB, lambda run: seen.append((run.state.label, run.state.rounds)), faults=False)
    assert sorted(seen) == [(label, urgent) for label in "abc" for urgent in (0, 1)]
    assert str(report) == "6 runs, which is every combination: 6 done, 0 failed with an EffectError."


def test_each_fault_is_tried():
    @node
    def pay(s: Job):
        return Patch(answer=(yield from refund(1)))

    errors = []
    report = explore(pay, JOB, lambda run: errors.append(run.error))
    assert (report.runs, report.done) == (4, 1)
    assert {(e.transient, e.in_doubt) for e in errors if e} == {(True, False), (False, False), (True, True)}


def test_each_order_is_tried():
    def embeds(s):
        yield from Embed(("a",))
        return Patch()

    orders = []
    flow = parallel(*(node(embeds, name=name) for name in "abcd"))
    explore(flow, JOB, lambda run: orders.append("".join(v.node for v in run.recording.visits)), faults=False)
    assert len(orders) == len(set(orders)) == 24


@pytest.mark.parametrize("given", [["x", "y", "z"], st.sampled_from("xyz")])
def test_given_replies_are_each_tried(given):
    @node
    def chat(s: Job):
        return Patch(answer=(yield from Chat(s.question)).text)

    seen = []
    explore(chat, JOB, lambda run: seen.append(run.state.answer), faults=False, replies={Chat: given})
    assert sorted(seen) == ["x", "y", "z"]


def test_a_bound_that_cut_the_search_short_is_reported():
    assert attrs.astuple(explore(sort >> sort, JOB, depth=3, faults=False)) == (18, 18, (), False)
    assert attrs.astuple(explore(sort >> sort, JOB, depth=4, faults=False)) == (36, 36, (), True)
    assert attrs.astuple(explore(sort >> sort, JOB, max_runs=7, faults=False)) == (7, 7, (), False)


def test_a_loop_until_a_person_says_stop_ends():
    @node
    def ask(s: Job):
        return Patch(rounds=int((yield from AskHuman("Stop?", bool))))

    report = explore(loop(ask, until=lambda s: s.rounds), JOB)
    assert (report.done, report.complete) == (5, False)


def test_routes_never_taken_are_named_wherever_they_are():
    def by_label(s):
        return s.label

    cases = branch(by_label, {label: says(label) for label in "abcd"}, default=says("other"))
    graph = (
        Graph(Job)
        .add_node("sort", sort.retry())
        .add_node("jump", lambda s: Patch().goto("end" if s.label == "b" else "near"), goes_to=["near", "far", "end"])
        .add_node("near", subflow(cases))
        .add_node("far", says("far"))
        .add_node("end", says("end"))
        .add_conditional_edges(START, lambda s: "sort", ["sort", END])
        .add_conditional_edges("sort", lambda s: "jump", ["jump", "far"])
        .compile()
    )
    assert set(explore(loop(graph, until=lambda s: True), JOB, depth=5).untaken) == {
        "START -> END",
        "sort -> far",
        "jump -> far",
        "near/by_label -> b",
        "near/by_label -> d",
        "near/by_label -> (default)",
    }


def test_a_broken_invariant_tells_the_story_with_the_fewest_turns():
    def never_c(run):
        assert run.last_state.label != "c", "sorted under c"

    flow = sort >> sort
    with pytest.raises(AssertionError, match="The invariant does not hold: AssertionError: sorted under c") as caught:
        explore(flow, JOB, never_c)
    [recording] = recordings_in(caught.value)
    assert [effect.reply for effect in recording.effects] == [{"label": label, "urgent": False} for label in "ac"]
    assert replay(flow, recording).state.label == "c"


def test_an_exception_in_the_flow_is_a_failure():
    with pytest.raises(AssertionError, match="has no case"):
        explore(PLANTED["unhandled_label"].build(False), JOB)


def test_an_invariant_cannot_pass_by_checking_nothing():
    async def awaited(run):
        raise AssertionError

    with pytest.raises(AssertionError, match="it returned False"):
        explore(sort, JOB, lambda run: run.last_state.label != "b")
    with pytest.raises(AssertionError, match=r"Check run\.status first"):
        explore(sort, JOB, lambda run: run.state)
    with pytest.raises(FlowError, match="plain function"):
        explore(sort, JOB, awaited)
    with pytest.raises(FlowError, match="depth=1 or more"):
        explore(sort, JOB, depth=0)


@pytest.mark.parametrize("nothing", ["", (), 0])
def test_an_invariant_that_returns_an_empty_value_does_not_hold(nothing):
    with pytest.raises(AssertionError, match="it returned"):
        explore(sort, JOB, lambda run: run.status == "failed" or nothing)


def test_an_error_that_quotes_a_model_sends_the_terminal_no_command():
    def refuse(_):
        raise ValueError("\x1b[2J")

    for search in (
        lambda: explore(sort, JOB, refuse),
        lambda: explore(node(refuse), JOB),
        lambda: check_flow(node(refuse), JOB),
    ):
        with pytest.raises(AssertionError, match=r"ValueError: \\x1b") as failure:
            search()
        assert "\x1b" not in str(failure.value)
