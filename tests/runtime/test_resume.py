import time

import attrs
import pytest

from flowcore import (
    AnswerError,
    Divergence,
    Effect,
    EffectError,
    FlowError,
    Handlers,
    Journal,
    JournalError,
    MissingHandler,
    NotDone,
    Patch,
    RunAgain,
    branch,
    current_call,
    each,
    node,
    parallel,
    perform,
    replay,
    resume,
    run,
    subflow,
    timeout,
)
from flowcore.effects import AskHuman, Emit
from flowcore.testing import fake
from tests.stories import Charge, Desk, Echo, Stage, Story, asks, fails, flaky, says


def question(name, text=None, reply=str, key=None):
    return node(lambda s: Patch(log=(str((yield from AskHuman(text or name, reply, key=key))),)), name=name)


class Crash(BaseException):
    pass


class Office:
    """One journal and one desk, and a run in them."""

    def __init__(self, flow, **faults):
        self.flow, self.desk, self.journal = flow, Desk(**faults), Journal()
        try:
            self.run = run(flow, Story(), self.desk.handlers, journal=self.journal, run_id="r", raises=False)
        except Crash:
            self.run = None

    def resume(self, *answers, flow=None, **options):
        flow = flow or self.flow
        options.setdefault(
            "answers", {p.id: a for p, a in zip(self.run.pending, answers, strict=False)} if answers else {}
        )
        self.run = resume(flow, self.journal, "r", self.desk.handlers, **options)
        assert self.run.recording == self.journal.recording("r")
        if flow is self.flow:
            assert replay(flow, self.run.recording, raises=False).last_state == self.run.last_state
        return self.run

    def refuses(self, error, message, *answers, **options):
        before = self.journal.recording("r"), self.journal.runs(), list(self.desk.calls)
        with pytest.raises(error, match=message):
            self.resume(*answers, **options)
        assert (self.journal.recording("r"), self.journal.runs(), self.desk.calls) == before


def test_a_node_that_asks_in_a_loop_logs_each_answer_once():
    @node
    def insist(s):
        while True:
            answer = yield from AskHuman("Password?")
            yield from Charge(answer)
            if answer == "good":
                return Patch(text=answer)

    office = Office(insist)
    assert [office.resume(answer).status for answer in ("bad", "worse", "good")] == ["paused", "paused", "done"]
    assert office.desk.calls == ["bad", "worse", "good"]


def test_answers_in_reverse_order_each_reach_their_own_question():
    office = Office(parallel(question("a"), question("b")))
    first, second = office.run.pending
    assert (first.kind, first.request) == ("question", AskHuman("a"))
    assert office.resume(answers={second.id: "B"}).pending == (first,)
    assert office.resume(answers={first.id: "A"}).state.log == ("A", "B")


def test_a_sibling_finishes_while_one_branch_asks_and_is_not_repeated():
    office = Office(parallel(question("q"), asks("a", Charge) >> asks("b")))
    assert office.run.last_state.log == ("a", "b")
    assert (office.resume("yes").state.log, office.desk.calls) == (("yes", "a", "b"), ["a", "b"])


def test_a_pause_performs_no_clean_up():
    @node
    def careful(s):
        try:
            return Patch(text=(yield from AskHuman("?")))
        finally:
            yield from Charge("tidy")

    office = Office(careful)
    assert office.desk.calls == []
    assert (office.resume("x").state.text, office.desk.calls) == ("x", ["tidy"])


def test_a_paused_run_has_no_final_state_and_says_how_to_go_on():
    paused = run(question("q"), Story())
    assert isinstance(paused.result.failure(), NotDone)
    with pytest.raises(NotDone, match="answers=.'q/AskHuman#0'"):
        _ = paused.state
    assert resume(question("q"), paused.journal, paused.id, answers={"q/AskHuman#0": "a"}).result.unwrap().log == ("a",)
    with pytest.raises(NotDone, match="fake.AskHuman"):
        perform(AskHuman("?"))


def test_a_handler_can_answer_a_question_that_is_pending():
    paused = run(question("q"), Story())
    assert resume(question("q"), paused.journal, paused.id, fake(AskHuman, "handled")).state.log == ("handled",)


def test_an_answer_is_never_applied_to_a_different_question():
    Office(question("q", "delete?")).refuses(
        Divergence, r"(?s)key=.*delete\?.*email\?", "yes", flow=question("q", "email?")
    )


def test_a_keyed_question_can_be_reworded_and_answered_by_its_key():
    office = Office(question("q", "delete?", key="k"))
    office.refuses(AnswerError, "Give one answer", answers={"k": "a", "q/AskHuman#0": "b"})
    assert office.resume(answers={"k": "yes"}, flow=question("q", "Really delete?", key="k")).state.log == ("yes",)


def test_a_wrong_or_second_answer_changes_nothing():
    office = Office(question("a", reply=bool) >> question("b"))
    office.refuses(AnswerError, "expected bool, got str 'no'", "no")
    office.refuses(AnswerError, "takes an answer", RunAgain())
    office.refuses(AnswerError, "Did you mean 'a/AskHuman#0'", answers={"a/AskHuman": True})
    office.refuses(FlowError, "a dict from each pending id", answers=[True])
    office.resume(False)
    office.refuses(AnswerError, "answered already", answers={"a/AskHuman#0": True})
    assert office.resume("x").state.log == ("False", "x")
    office.refuses(AnswerError, "answered already", answers={"b/AskHuman#0": "y"})


def test_an_answer_can_be_json_for_its_type():
    @attrs.frozen
    class Verdict:
        stars: int

    assert Office(question("q", reply=Verdict)).resume({"stars": 3}).state.log[0].endswith("Verdict(stars=3)")


def patient(seconds):
    @node
    def wait(s):
        try:
            return Patch(text=(yield from timeout(seconds, AskHuman("?"))))
        except EffectError as error:
            return Patch(text=error.kind)

    return wait


def test_a_questions_timeout_runs_on_between_resumes():
    office = Office(patient(3600))
    wake_at = office.run.wake_at
    assert wake_at == pytest.approx(time.time() + 3600, abs=60)
    assert office.resume().wake_at == replay(office.flow, office.run.recording).wake_at == wake_at
    assert office.resume().wake_at == wake_at
    assert office.resume("in time").state.text == "in time"


def test_a_timeout_that_ran_out_fires_before_a_late_answer():
    journal = Journal()
    paused = Stage(patient(5), Story(), journal=journal).end()
    assert paused.wake_at == 1005
    done = resume(patient(5), journal, paused.id, answers={paused.pending[0].id: "late"})
    assert done.state.text == replay(patient(5), done.recording).state.text == "timeout"


def test_a_question_whose_timeout_failed_the_run_is_asked_again():
    flow, journal = question("q").timeout(5), Journal()
    paused = Stage(flow, Story(), journal=journal).end()
    assert resume(flow, journal, paused.id, raises=False).error.kind == "timeout"
    assert resume(flow, journal, paused.id).wake_at > time.time()


@pytest.mark.parametrize("fault", [Crash(), flaky()])
def test_an_unsafe_effect_that_may_have_happened_is_asked_about(fault):
    office = Office(asks("a") >> asks("pay", Charge) >> asks("b"), pay=[fault])
    assert office.journal.runs()[0].status == ("interrupted" if isinstance(fault, Crash) else "failed")
    [pending] = office.resume().pending
    assert (pending.kind, pending.request, office.resume().pending) == ("in_doubt", Charge("pay"), (pending,))
    assert (office.resume("receipt").state.log, office.desk.calls) == (("a", "receipt", "b"), ["a", "pay", "b"])


def test_run_again_runs_it_with_the_same_key_and_a_second_doubt_has_a_new_id():
    keys = []

    def charge(request):
        keys.append(current_call().idempotency_key)
        raise Crash

    office = Office(asks("pay", Charge), pay=[Crash()])
    first = office.resume().pending[0].id
    for name in (first, f"{first}~2"):
        with pytest.raises(Crash):
            resume(office.flow, office.journal, "r", Handlers().on(Charge, charge), answers={name: RunAgain()})
        office.refuses(AnswerError, "not the id of anything pending", answers={name: RunAgain()})
    assert keys[0] == keys[1]
    assert office.resume(answers={f"{first}~3": RunAgain()}).state.log == ("pay",)


def test_what_failed_or_was_cancelled_as_the_run_ended_is_tried_again():
    flow, journal, desk = parallel(asks("a"), asks("b"), asks("c", Charge)), Journal(), Desk()
    failed = Stage(flow, Story(), journal=journal).finish("a", EffectError("no")).finish("c").end()
    assert resume(flow, journal, failed.id, desk.handlers).state.log == ("a", "b", "c")
    assert desk.calls == ["a", "b"]


def test_a_charge_that_was_declined_is_tried_again_and_is_not_in_doubt():
    assert Office(asks("pay", Charge), pay=[EffectError("declined")]).resume().state.log == ("pay",)


def test_a_failed_request_or_a_bug_can_be_mended_before_the_resume():
    assert Office(asks("a", text="bad"), bad=[EffectError("no")]).resume(flow=asks("a")).state.log == ("a",)
    office = Office(parallel(asks("a") >> fails("b", KeyError()), question("q")))
    assert office.resume(flow=parallel(asks("a") >> says("b"), question("q"))).last_state.log == ("a", "b")


def cleaning(kind):
    @node
    def work(s):
        try:
            return Patch(text=(yield from Echo("work")))
        finally:
            yield from kind("tidy")

    return work


def test_a_safe_clean_up_is_done_again_but_after_an_unsafe_one_it_says_to_fork():
    office = Office(cleaning(Echo), work=[flaky()])
    assert (office.resume().state.text, office.desk.calls) == ("work", ["work", "tidy"] * 2)
    Office(cleaning(Charge), work=[flaky()]).refuses(Divergence, "Fork the run instead")


def test_a_bug_after_a_failure_was_dealt_with_can_be_mended():
    def selling(then):
        def sell(s):
            try:
                yield from Charge("card")
            except EffectError:
                yield from Charge("invoice")
                return then()

        return node(sell)

    office = Office(selling(lambda: {}["typo"]), card=[EffectError("declined")])
    assert (office.resume(flow=selling(Patch)).status, office.desk.calls) == ("done", ["card", "invoice"])


def test_a_resume_that_lacks_a_handler_does_not_use_up_the_answer():
    @node
    def pay(s) -> Effect[Patch, Charge]:
        return Patch(text=(yield from Charge("pay")))

    office = Office(question("q") >> pay >> question("last"))
    with pytest.raises(MissingHandler):
        resume(office.flow, office.journal, "r", answers={"q/AskHuman#0": "yes"})
    office.resume("yes")
    assert resume(office.flow, office.journal, "r", answers={"last/AskHuman#0": "yes"}).status == "done"


def broken(name):
    return fails(name, AssertionError("a finished node ran again"))


def never(*_):
    raise AssertionError("a decision was made again")


def test_editing_a_finished_or_a_future_node_strands_no_run():
    def flow(first, key, items, last):
        echoes = each(items, lambda s, item: Patch(log=((yield from Echo(item)),)))
        return first.retry(delay=0) >> branch(key, {1: echoes}) >> question("q") >> last

    office = Office(flow(asks("a"), lambda s: 1, lambda s: ["i"], says("old")), a=[flaky()])
    assert office.resume("yes", flow=flow(broken("a"), never, never, says("new"))).state.log == ("a", "i", "yes", "new")


def test_editing_a_node_whose_failure_was_recovered_strands_no_run():
    office = Office(asks("a").recover(lambda s, e: Patch(log=("excuse",))) >> question("q"), a=[flaky()])
    edited = asks("a", text="new").recover(lambda s, e: never()) >> question("q")
    assert office.resume("yes", flow=edited).state.log == ("excuse", "yes")


def test_an_emit_can_come_and_go_in_an_unfinished_node():
    def asking(*values):
        def q(s):
            for value in values:
                yield from Emit(value)
            return Patch(text=(yield from AskHuman("?")))

        return node(q)

    office = Office(asking(1, 2))
    assert office.resume(flow=asking(3)).status == "paused"
    assert office.resume("x", flow=asking(4, 5, 6)).state.text == "x"


def test_a_subflow_goes_on_from_its_recorded_input():
    def flow(text):
        return subflow(says("a") >> question("q"), lambda s: Story(text=text), lambda child: Patch(text=child.text))

    assert Office(flow("then")).resume("yes", flow=flow("now")).state.text == "then"


@pytest.mark.parametrize("thread", [None, "t"])
def test_a_run_pauses_in_a_subflow_whose_state_is_of_another_class(thread):
    @attrs.frozen
    class Draft:
        log: tuple[str, ...] = ()
        pages: int = 0

    flow, journal = says("a") >> subflow(question("q"), state=Draft), Journal()
    paused = run(flow, Story(), journal=journal, thread=thread)
    assert journal.recording(paused.id).last_state == {"log": ["a"], "n": 0, "text": ""}
    assert resume(flow, journal, paused.id, answers={paused.pending[0].id: "yes"}).state.log == ("a", "yes")


@pytest.mark.parametrize(
    ("edited", "message"),
    [
        (says("new") >> asks("a") >> question("q"), "it followed the start. It would now follow 'new'"),
        (asks("new") >> asks("a") >> question("q"), "puts new work before it"),
        (question("q"), "'a/Echo#0'.* does not come to that"),
        (asks("a"), "'q/AskHuman#0'.* does not come to that"),
    ],
)
def test_a_change_before_what_has_finished_is_refused_and_leaves_the_run_as_it_was(edited, message):
    office = Office(asks("a") >> question("q"))
    office.refuses(Divergence, message, flow=edited)
    assert office.resume("yes").status == "done"


def test_other_items_for_an_unfinished_each_are_refused():
    def flow(*items):
        return each(lambda s: items, lambda s, item: Patch(log=((yield from AskHuman("?")),)))

    Office(flow("a", "b")).refuses(Divergence, "items", flow=flow("b", "a"))


def test_resuming_what_is_done_runs_nothing_and_what_is_unknown_or_cancelled_is_refused():
    office = Office(asks("a"))
    assert office.resume(flow=broken("a")).state.log == ("a",)
    with pytest.raises(JournalError, match="There is no run 'q'"):
        resume(asks("a"), office.journal, "q")
    office = Office(question("q"))
    office.journal.cancel("r")
    office.refuses(JournalError, "cancelled for good", "yes")
    assert run(office.flow, Story(), journal=office.journal, run_id="r").status == "cancelled"


def test_a_run_id_with_the_same_input_gives_that_run_and_with_another_is_refused(tmp_path):
    desk = Desk(bad=[flaky()])
    for flow in (asks("a", Charge), asks("bad"), asks("b") >> question("q")):
        path = tmp_path / f"{len(desk.calls)}.db"
        first, again = (run(flow, Story(), desk.handlers, journal=path, run_id="r", raises=False) for _ in range(2))
        assert (again.status, again.last_state, again.pending) == (first.status, first.last_state, first.pending)
        assert len(again.journal.runs()) == 1
    assert desk.calls == ["a", "bad", "b"]
    with pytest.raises(JournalError, match="with another input"):
        run(flow, Story(n=1), desk.handlers, journal=path, run_id="r")
