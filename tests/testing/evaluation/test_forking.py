import attrs
import pytest

from flowcore import EffectError, FlowError, Journal, Patch, Recording, node, replay, run
from flowcore.effects import Chat, Extract, Sleep
from flowcore.steps import judge
from flowcore.testing import evaluate, fake
from tests.stories import Story
from tests.testing.evaluation.flows import Model, Ticket, asking, five_calls, length, passes, recorded


@pytest.fixture(scope="module")
def hundred():
    return recorded(five_calls(), 100)


def test_editing_the_last_prompt_of_100_runs_pays_for_100_calls(hundred):
    model = Model()
    report = evaluate(five_calls(last=lambda s: f"finally {s.draft}"), hundred, {"new": model.handlers})
    assert len(model.prompts) == 100 and all(prompt.startswith("finally") for prompt in model.prompts)
    new, old = report.variants["new"], report.variants["recorded"]
    assert (new.affected, new.paid.calls, new.paid.tokens) == (100, 100, 11_000)
    assert (new.per_run.calls, new.per_run.tokens) == (old.per_run.calls, old.per_run.tokens) == (5, 550)
    assert new.paid.dollars == pytest.approx(100 * (100 * 0.15 + 10 * 0.6) / 1e6)


def test_an_edit_that_touches_30_of_100_runs_pays_for_30(hundred):
    model = Model()
    flow = five_calls(last=lambda s: f"five {s.draft}" + "!" * (int(s.text[1:]) < 30))
    report = evaluate(flow, hundred, {"new": model.handlers}, {"length": length})
    measure = report.variants["new"].scores["length"]
    assert (len(model.prompts), report.variants["new"].affected, measure.better, measure.worse) == (30, 30, 30, ())
    assert measure.difference == pytest.approx(0.3)


def test_a_dry_run_counts_the_affected_cases_and_calls_nothing(tmp_path):
    model, scored = Model(), []
    flow = five_calls(first=lambda s: f"one {s.text}" + "!" * (s.text in ("t1", "t4")))
    scores = {"any": lambda *given: scored.append(given)}
    report = evaluate(flow, recorded(five_calls(), 6), {"new": model.handlers}, scores, dry_run=True, out="out")
    assert [trial.case for trial in report.trials if trial.affected] == ["r1", "r4"]
    assert (model.prompts, scored, report.notes, list(tmp_path.iterdir())) == ([], [], [], [])


def test_a_change_of_pure_code_affects_a_case_and_a_node_that_does_nothing_does_not():
    cases, model = recorded(five_calls(), 3), Model()
    variants = {
        "idle": (node(lambda s: Patch(), name="idle") >> five_calls(), model.handlers),
        "cut": (five_calls() >> node(lambda s: Patch(draft=s.draft[:4]), name="cut"), model.handlers),
    }
    report = evaluate(five_calls(), cases, variants, dry_run=True)
    assert [report.variants[name].affected for name in variants] == [0, 3]


def test_another_model_is_not_asked_until_its_requests_are_live_and_the_report_says_so():
    cases, other = recorded(five_calls(), 3), Model(str.lower)
    [note] = evaluate(five_calls(), cases, {"other": other.handlers}).notes
    assert "'other' made no live call" in note and "live=(Chat,)" in note
    assert evaluate(five_calls(), cases, {"other": other.handlers}, live=(Chat,)).notes == []
    assert len(other.prompts) == 15


def test_repeats_show_the_variance_and_count_as_one_case():
    replies = iter(["a", "aaa"] * 3)
    flow, noisy = asking("ask", lambda s: s.text), Model(lambda _: next(replies))
    report = evaluate(
        flow, recorded(flow, 3), {"noisy": noisy.handlers}, {"length": length}, live=Chat, repeats=2, concurrency=1
    )
    measure = report.variants["noisy"].scores["length"]
    assert (measure.mean, measure.cases, measure.pairs, measure.difference) == (2, 3, 3, 0)
    assert measure.spread == pytest.approx(2**0.5)


def test_input_states_are_compared_with_the_first_variant():
    flow, seen = asking("ask", lambda s: s.text), []
    variants = {"plain": Model().handlers, "twice": (asking("ask", lambda s: s.text * 2), Model().handlers)}
    scores = {"length": length, "original": lambda _, original: seen.append(original)}
    report = evaluate(flow, {"short": Ticket("a"), "long": Patch(text="bbb")}, variants, scores)
    assert (report.baseline, report.cases, seen) == ("plain", {"short": "a", "long": "bbb"}, [None] * 4)
    assert report.variants["twice"].scores["length"].difference == 2
    assert report.variants["twice"].scores["original"].mean is None


def test_a_case_may_be_a_run_a_file_or_a_turn_of_a_thread():
    flow, journal, model = asking("ask", lambda s: s.text + s.draft), Journal(), Model()
    first = run(flow, Patch(text="a"), model.handlers, journal=journal, thread="t")
    run(flow, Patch(text="b"), model.handlers, journal=journal, thread="t").recording.save("turn.jsonl")
    same = {"same": lambda run, original: run.state.draft == original.last_state["draft"]}
    report = evaluate(flow, [first, "turn.jsonl"], {"new": model.handlers}, same, live=(Chat,))
    assert (report.variants["new"].scores["same"].mean, list(report.cases.values())) == (1, ["a", "b"])
    assert replay(flow, report.trials[-1].recording).state.draft == "BA"
    assert len(journal.runs()) == 2


def test_one_judge_scores_all_variants_and_is_not_asked_twice_about_the_same_text():
    def verdict(request):
        asked.append(request.prompt)
        return request.reply_type()(rationale="", verdict="pass", score=0.25 if "!" in request.prompt else 0.75)

    asked, scores = [], {"good": lambda run, _: judge(run.state.draft, "It is calm.")}
    flow = five_calls(last=lambda s: f"five {s.draft}" + "!" * (s.text == "t2"))
    cases = recorded(five_calls(), 4)
    report = evaluate(flow, cases, {"new": Model().handlers}, scores, judge_with=fake(Extract, verdict))
    assert len(asked) == 5
    assert [summary.judging.calls for summary in report.variants.values()] == [4, 1]
    [worse] = report.variants["new"].scores["good"].worse
    assert (worse.case, worse.was, worse.now) == ("r2", 0.75, 0.25)
    with pytest.raises(FlowError, match="The score 'good' needs a handler. Give it one as judge_with="):
        evaluate(flow, cases, {"new": Model().handlers}, scores)


def test_a_failed_run_or_judge_passes_nothing_and_gets_no_number():
    def answer(prompt):
        return 1 / 0 if prompt == "t1" else prompt

    flow = asking("ask", lambda s: s.text)
    scores = {"passes": passes, "length": length}
    report = evaluate(flow, recorded(flow, 4), {"new": Model(answer).handlers}, scores, live=(Chat,))
    new = report.variants["new"]
    assert (new.failed, new.scores["passes"].mean, new.scores["length"].cases) == (1, 0.75, 3)
    assert "ZeroDivisionError" in str(report)
    assert report.shortfalls(max_drop={"length": 0}) == ["'new' could not be scored on 1 case, such as 'r1'."]

    def agrees(run, _):
        return bool((yield from Chat(run.state.text)).text)

    report = evaluate(flow, recorded(flow, 4), {"new": Model(answer).handlers}, {"agrees": agrees})
    assert report.variants["new"].scores["agrees"].mean == 0.75
    assert "The score 'agrees' failed" in str(report) and report.shortfalls()


def test_a_recording_whose_input_no_longer_fits_fails_alone(tmp_path):
    flow = asking("ask", lambda s: s.text)
    good, bad = recorded(flow, 2)
    bad = Recording([attrs.evolve(bad.started, input={"text": 5}), *bad.entries[1:]])
    report = evaluate(flow, [good, bad], {"new": Model().handlers}, {"passes": passes}, out=tmp_path)
    assert [trial.status for trial in report.trials if trial.variant == "new"] == ["done", "failed"]
    assert "no longer fits Ticket" in str(report)


def test_a_bug_in_a_score_is_raised_with_its_case():
    with pytest.raises(KeyError) as caught:
        evaluate(five_calls(), [Ticket("a")], {"new": Model().handlers}, {"odd": lambda run, _: {}[run.state.text]})
    assert "the score 'odd' of 'new' on the case '1'" in caught.value.__notes__[-1]


def test_a_journal_or_its_summaries_are_shown_the_way_to_recordings():
    with Journal(":memory:") as journal:
        run(five_calls(), Ticket("a"), Model().handlers, journal=journal)
        for cases in (journal, journal.runs()):
            with pytest.raises(FlowError, match=r"journal\.recording\(run\.id\)"):
                evaluate(five_calls(), cases, {"new": Model().handlers})


@node
def telling(s: Story):
    return Patch()


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"cases": []}, "There are no cases"),
        ({"cases": "runs.db"}, "cases takes a list"),
        ({"cases": [{"text": "a"}]}, "Case 1 is neither a recording nor an input"),
        ({"cases": ["Where is my parcel?"]}, "Case 1 is neither a recording nor an input"),
        ({"cases": recorded(five_calls(), 1) * 2}, "Two cases are called 'r0'"),
        ({"variants": {"new": (telling, Model().handlers)}}, "'new' cannot take the cases"),
        ({"variants": Model().handlers}, "variants takes a dict"),
        ({"variants": {"new": five_calls()}}, r"must be Handlers or \(flow, handlers\)"),
        ({"variants": {"recorded": Model().handlers}}, "cannot be called 'recorded'"),
        ({"scores": [length]}, "scores takes a dict"),
        ({"scores": {"text": lambda run, _: "good"}}, "The score 'text' gave 'good'"),
        ({"scores": {"nan": lambda run, _: float("nan")}}, "must give a finite number"),
        ({"repeats": 0}, "repeats takes a whole number"),
        ({"live": "Chat"}, "live takes classes of request"),
        ({"stand_ins": {}}, "stand_ins takes Handlers"),
    ],
)
def test_bad_input_is_named(given, message):
    with pytest.raises(FlowError, match=message):
        evaluate(five_calls(), **{"cases": [Ticket("a")], "variants": {"new": Model().handlers}} | given)


def test_a_failure_that_the_run_went_on_from_is_reused_and_one_that_ended_it_is_not():
    ask = asking("ask", lambda s: s.text)
    excused, down = ask.recover(lambda s, error: Patch(draft="sorry")), fake(Chat, lambda _: EffectError("Down."))

    def calls(flow, **options):
        return evaluate(flow, recorded(flow, 1, down), {"new": Model().handlers}, **options).variants["new"].paid.calls

    assert (calls(excused), calls(excused, live=(Chat,)), calls(ask)) == (0, 1, 1)


def test_a_sleep_is_not_waited_for_if_it_is_recorded_or_answered():
    @node
    def wait(s: Ticket):
        yield from Sleep(1e6)
        return Patch()

    old, new = (asking("ask", lambda s, word=word: word) >> wait for word in ("old", "new"))
    awake = fake(Sleep, lambda _: None)
    assert evaluate(new, recorded(old, 1, awake), {"new": Model().handlers}).trials[-1].status == "done"
    assert evaluate(new, [Ticket("a")], {"new": Model().handlers | awake}).trials[-1].status == "done"
    assert evaluate(wait >> new, [Ticket("a")], {"new": Model().handlers}, dry_run=True).variants["new"].affected == 1
