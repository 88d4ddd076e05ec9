"""A run whose flow has changed while it waited."""

import pytest

from flowcore import (
    END,
    START,
    Divergence,
    EffectError,
    FlowError,
    Graph,
    Journal,
    Patch,
    Recording,
    RunAgain,
    branch,
    fork,
    loop,
    node,
    parallel,
    redact,
    replay,
    resume,
    run,
    subflow,
)
from flowcore.effects import AskHuman, Sleep
from tests.stories import Charge, Desk, Stage, Story, asks, fails, flaky, says

a, b, c, new = map(says, ("a", "b", "c", "new"))
pay, bill = asks("pay", Charge), asks("bill", Charge, "pay")
SURE = {"sure": "yes"}


@node
def approve(s):
    return Patch(log=((yield from AskHuman(f"After {' '.join(s.log)}?", key="sure")),), text=" ".join(s.log))


@node
def confirm(s):
    return Patch(log=((yield from AskHuman(f"Confirm {' '.join(s.log)}?")),))


class Waiting:
    def __init__(self, flow, **faults):
        self.desk, self.journal = Desk(**faults), Journal()
        self.run = run(flow, Story(), self.desk.handlers, journal=self.journal, run_id="r", raises=False)

    def upgrade(self, flow, answers=SURE, **options):
        went = resume(flow, self.journal, "r", self.desk.handlers, answers=answers, upgrade=True, **options)
        assert replay(flow, self.journal.recording("r")).last_state == went.last_state
        return went

    def refused(self, flow, match, **options):
        before = self.journal.recording("r"), list(self.desk.calls)
        with pytest.raises(Divergence, match=match):
            resume(flow, self.journal, "r", self.desk.handlers, **{"upgrade": True} | options)
        assert (self.journal.recording("r"), self.desk.calls) == before


def chain(*names, **nodes):
    """A graph of conditional edges, each with one target."""
    graph = Graph(Story)
    for name in names:
        graph.add_node(name, nodes.get(name) or globals()[name])
    for source, target in zip((START, *names), (*names, END), strict=True):
        graph.add_conditional_edges(source, lambda s, target=target: target, [target])
    return graph.compile()


def test_new_nodes_in_the_past_are_skipped_and_those_in_the_future_run(tmp_path):
    waiting, flow = Waiting(a >> approve >> pay), new >> a >> b >> approve >> c >> pay
    waiting.refused(flow, r"upgrade=True.*supersede=True", upgrade=False)
    done = waiting.upgrade(flow)
    assert done.state.log == ("a", "yes", "c", "pay")
    assert (done.upgrade.skipped, done.upgrade.removed) == (("b", "new"), ())
    done.recording.save(tmp_path / "r.jsonl")
    assert Recording.load(tmp_path / "r.jsonl").upgrade == done.upgrade


@pytest.mark.parametrize(
    ("old", "flow", "log"),
    [
        (a >> b >> confirm, b >> confirm, "a b"),
        (a >> asks("b") >> confirm, a >> confirm, "a b"),
        (parallel(a, b, c) >> confirm, parallel(a, c) >> confirm, "a b c"),
        (parallel(a, b) >> confirm, a >> confirm, "a b"),
        (a >> parallel(b, confirm), a >> confirm, "a b"),
        (a >> b >> confirm, b >> a >> confirm, "a b"),
        (a >> confirm, confirm >> a, "a"),
        (parallel(a, b) >> confirm, parallel(b, a) >> confirm, "a b"),
        (a >> confirm, parallel(a, confirm), "a"),
        (subflow(a >> b >> confirm), subflow(b >> confirm), "a b"),
        (chain("a", "b", "confirm"), chain("a", "confirm"), "a b"),
        (chain("a", "confirm"), chain("new", "a", "b", "confirm"), "a"),
        (chain("a", "confirm"), chain("a", "confirm", confirm=new >> confirm), "a"),
        (chain("confirm", confirm=a >> confirm), chain("confirm"), "a"),
        (branch(lambda s: 0, {0: a, 1: b}) >> confirm, branch(lambda s: 1, {1: b}) >> confirm, "a"),
        (loop(a >> b, lambda s: len(s.log) > 3) >> confirm, loop(b, lambda s: True) >> confirm, "a b a b"),
        ((a >> fails("f", ValueError())).recover(lambda s, e: Patch()) >> confirm, b >> confirm, ""),
    ],
)
def test_the_pasts_writes_stand_in_their_order(old, flow, log):
    waiting = Waiting(old)
    done = waiting.upgrade(flow, {waiting.run.pending[0].id: "yes"})
    assert done.state.log == (*log.split(), "yes")
    assert done.recording.last_state["log"] == list(done.state.log)


def test_the_result_names_a_removed_node():
    assert Waiting(a >> b >> approve).upgrade(b >> approve).upgrade.removed == ("a",)


def test_a_renamed_node_does_not_charge_again():
    waiting = Waiting(pay >> approve)
    waiting.refused(bill >> approve, r"'pay' made the unsafe effect Charge, and it is gone.*renamed=\{'pay': ")
    waiting.refused(approve >> bill, "'pay' made the unsafe effect")
    done = waiting.upgrade(bill >> approve, renamed={"pay": "bill"})
    assert (done.state.log, waiting.desk.calls) == (("pay", "yes"), ["pay"])
    assert done.upgrade.renamed == {"pay": "bill"}
    assert [effect.address for effect in done.recording.effects] == ["bill/Charge#0", "approve/AskHuman#0"]


def test_a_renamed_question_stays_open_and_takes_an_answer_by_either_id():
    for name in ("confirm/AskHuman#0", "check/AskHuman#0"):
        waiting, flow = Waiting(a >> confirm), a >> confirm.named("check")
        waiting.refused(flow, "'confirm' has a question open, and it is gone")
        assert waiting.upgrade(flow, {name: "yes"}, renamed={"confirm": "check"}).state.log == ("a", "yes")


def test_a_doubt_follows_its_node_to_its_new_name():
    waiting = Waiting(a >> pay, pay=[EffectError("lost", in_doubt=True)])
    waiting.refused(a >> bill, "'pay' made the unsafe effect")
    paused = waiting.upgrade(a >> bill, {}, renamed={"pay": "bill"})
    summary = waiting.journal.summary("r")
    assert paused.in_doubt == summary.in_doubt == ("bill/Charge#0",)
    assert (summary.pending[0].request["fields"], waiting.desk.calls) == ({"text": "pay"}, ["pay"])
    done = resume(a >> bill, waiting.journal, "r", waiting.desk.handlers, answers={"bill/Charge#0": RunAgain()})
    assert (done.state.log, done.in_doubt) == (("a", "pay"), ())


@pytest.mark.parametrize(
    ("old", "flow", "match"),
    [
        (pay >> approve, approve >> pay, "no longer where the run came to it"),
        (pay >> approve, approve >> loop(pay, lambda s: True), "no longer where the run came to it"),
        (pay >> approve, subflow(pay >> a) >> approve, "it is gone"),
        (pay >> approve, pay >> pay >> approve, "more or fewer nodes of that name"),
        ((pay >> fails("f", ValueError())).recover(lambda s, e: Patch()) >> approve, approve >> bill, "it is gone"),
        (a >> approve >> b, b >> a >> approve, "had yet to run"),
        (a >> approve >> (gate := branch(lambda s: 0, {0: b})), a >> gate >> approve, "had yet to run"),
        (chain("pay", "approve"), chain("pay", "approve", pay=a >> bill), "it is gone"),
        (confirm, asks("confirm", AskHuman, "Something else?"), "request differs.*supersede=True"),
    ],
)
def test_what_could_repeat_or_lose_something_is_refused(old, flow, match):
    Waiting(old).refused(flow, match)


def test_namesakes_are_told_apart_by_their_neighbours_or_by_the_caller():
    first, tip = (asks("pay", Charge, text) for text in ("first", "tip"))
    waiting = Waiting(a >> first >> approve)
    assert waiting.upgrade(tip >> a >> first >> approve).upgrade.skipped == ("pay",)
    waiting = Waiting(first >> approve)
    assert waiting.upgrade(tip >> first >> approve, renamed={"pay": "pay~2"}).state.log == ("first", "yes")
    assert waiting.desk.calls == ["first"]


def test_a_later_attempt_and_a_deadline_outlive_a_new_first_node():
    def flow(body):
        return (body >> pay >> asks("call") >> approve).timeout(60).retry(delay=0)

    waiting = Waiting(flow(a), call=[flaky()])
    paused = waiting.upgrade(flow(new >> a), {})
    assert paused.wake_at == waiting.run.wake_at
    assert waiting.upgrade(flow(new >> a)).state.log == ("a", "pay", "call", "yes")
    assert waiting.desk.calls == ["pay", "call", "call"]


def test_a_node_that_sleeps_has_begun_and_keeps_its_deadline_when_renamed():
    @node
    def nap(s):
        yield from Sleep(0.01)
        return Patch(log=("woke",))

    journal = Journal()
    stage = Stage(a >> nap, Story(), journal=journal, run_id="r")
    stage.session.recorder.write()
    stage.session.recorder.close()
    done = resume(a >> new >> nap.named("rest"), journal, "r", upgrade=True, renamed={"nap": "rest"})
    assert (done.state.log, done.recording.effects[0].time) == (("a", "woke"), pytest.approx(1000.0))


def test_a_new_node_runs_in_a_loops_later_rounds_only():
    def flow(body):
        return loop(body, until=lambda s: s.log.count("yes") == 2)

    waiting = Waiting(flow(a >> approve))
    assert waiting.upgrade(flow(new >> approve)).upgrade.skipped == ("round:0/new",)
    done = resume(flow(new >> approve), waiting.journal, "r", answers=SURE)
    assert done.state.log == replay(flow(new >> approve), done.recording).state.log == ("a", "yes", "new", "yes")


def test_a_node_added_before_one_that_failed_runs():
    waiting = Waiting(a >> asks("call"), call=[EffectError("no key")])
    assert waiting.upgrade(a >> new >> asks("call"), {}).state.log == ("a", "new", "call")


def test_a_flow_that_a_node_calls_is_upgraded_too():
    def caller(inner):
        return node(lambda s: inner(s), name="caller")

    assert Waiting(caller(a >> b >> approve)).upgrade(caller(new >> b >> approve)).state.log == ("a", "b", "yes")


def test_a_run_is_upgraded_again_by_each_release():
    waiting = Waiting(a >> pay >> approve)
    waiting.upgrade(new >> bill >> approve, {}, renamed={"pay": "bill"})
    done = waiting.upgrade(new >> b >> bill.named("charge") >> approve, renamed={"pay": "charge", "bill": "charge"})
    assert (done.state.log, waiting.desk.calls) == (("a", "pay", "yes"), ["pay"])
    assert (done.upgrade.skipped, done.upgrade.removed) == (("b", "new"), ("a",))


def test_a_replay_takes_the_past_as_recorded_and_still_checks_the_rest():
    edited = node(lambda s: Patch(log=("edited",)), name="a")
    done = Waiting(a >> approve >> b).upgrade(edited >> approve >> b)
    with pytest.raises(Divergence, match="at 'b'"):
        replay(edited >> approve >> edited.named("b"), done.recording)
    with pytest.raises(FlowError, match="was upgraded"):
        redact(edited >> approve >> b, done.recording, str.upper)
    assert fork(edited >> approve >> b, done.recording).state.log == ("edited", "yes", "b")


def test_a_run_that_needs_no_upgrade_gets_none():
    assert Waiting(a >> approve).upgrade(a >> approve, renamed={"older": "a"}).upgrade is None
    assert Waiting(a >> approve).upgrade(a >> approve >> new).upgrade is None


@pytest.mark.parametrize(
    ("options", "match"),
    [
        ({"renamed": {"a": "b"}}, "Pass upgrade=True"),
        ({"upgrade": True, "renamed": {"a": "aprove"}}, "Did you mean 'approve'"),
        ({"upgrade": True, "renamed": ["a", "b"]}, "is a dict"),
    ],
)
def test_a_mistaken_mapping_is_explained(options, match):
    with pytest.raises(FlowError, match=match):
        resume(b >> approve, Waiting(a >> approve).journal, "r", **options)


def routed(target, targets):
    graph = Graph(Story).add_node("a", a).add_node("b", b).add_node("approve", approve)
    graph.add_edge(START, "a").add_conditional_edges("a", lambda s: target, targets).add_edge("b", "approve")
    return (graph.add_node("new", new).add_edge("new", "b") if "new" in targets else graph).compile()


@pytest.mark.parametrize(
    ("old", "flow"),
    [
        (routed("b", ["b"]), routed("new", ["new"])),
        (routed("b", ["b"]), routed("new", ["new", "b"])),
        (a >> branch(lambda s: 0, {0: b}) >> approve, a >> branch(lambda s: 1, {0: b, 1: new}) >> approve),
    ],
)
def test_a_node_added_behind_a_conditional_edge_is_noticed(old, flow):
    waiting = Waiting(old)
    waiting.refused(flow, "no longer goes straight there.*upgrade=True", upgrade=False)
    done = waiting.upgrade(flow)
    assert (done.state.log, done.upgrade.skipped) == (("a", "b", "yes"), ("new",))


def test_a_new_target_that_the_run_would_not_have_taken_strands_nothing():
    flow = routed("b", ["new", "b"])
    done = resume(flow, Waiting(routed("b", ["b"])).journal, "r", answers=SURE)
    assert replay(flow, done.recording).state.log == ("a", "b", "yes")


def going(target, targets):
    graph = Graph(Story).add_node("a", lambda s: Patch().goto(target), goes_to=targets).add_node("approve", approve)
    graph.add_edge(START, "a")
    return (graph.add_node("new", new).add_edge("new", "approve") if "new" in targets else graph).compile()


def given_up(flow):
    return (flow >> fails("broken", ValueError())).recover(lambda s, error: Patch()) >> approve


@pytest.mark.parametrize(
    ("old", "flow", "skipped"),
    [
        (going("approve", ["approve"]), going("new", ["new", "approve"]), "new"),
        (subflow(a >> b) >> approve, subflow(a >> new >> b) >> approve, "subflow/new"),
        (given_up(a), given_up(new >> a), "new"),
    ],
)
def test_a_node_added_where_a_resume_does_not_go_is_noticed(old, flow, skipped):
    waiting = Waiting(old)
    waiting.refused(flow, "changed where this run has been already.*upgrade=True", upgrade=False)
    assert waiting.upgrade(flow).upgrade.skipped == (skipped,)


def test_a_goto_that_the_run_would_not_have_taken_strands_nothing():
    journal = Waiting(going("approve", ["approve"])).journal
    assert resume(going("approve", ["new", "approve"]), journal, "r", answers=SURE).state.log == ("yes",)


def test_a_new_node_that_a_past_route_leads_past_still_runs_where_it_is_ahead():
    graph = Graph(Story).add_node("a", a).add_node("b", b).add_node("approve", approve).add_node("new", new)
    graph.add_edge(START, "a").add_conditional_edges("a", lambda s: "new", ["new", "b"]).add_edge("b", "approve")
    done = Waiting(routed("b", ["b"])).upgrade(graph.add_edge("approve", "new").compile())
    assert (done.state.log, done.upgrade.skipped) == (("a", "b", "yes", "new"), ())


def test_an_upgraded_run_still_notices_a_change_to_its_past():
    waiting = Waiting(a >> b >> approve)
    waiting.upgrade(new >> a >> b >> approve, answers={})
    waiting.refused(c >> new >> a >> b >> approve, "upgrade=True", upgrade=False)
    assert resume(new >> a >> b >> approve >> c, waiting.journal, "r", answers=SURE).state.log == ("a", "b", "yes", "c")


def test_an_upgrade_does_not_refuse_a_run_that_replays():
    assert Waiting(a >> approve).upgrade(a >> approve >> approve).last_state.log == ("a", "yes")


def test_a_removed_arm_stays_behind_one_that_has_a_timeout():
    waiting = Waiting(parallel(pay.timeout(9), b) >> approve)
    assert waiting.upgrade(pay.timeout(9) >> approve).state.log == ("pay", "b", "yes")
