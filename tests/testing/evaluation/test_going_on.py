import pytest

from flowcore import Journal, JournalError, resume
from flowcore.effects import Chat
from flowcore.testing import evaluate
from tests.testing.evaluation.flows import Model, five_calls, recorded

CASES = recorded(five_calls(), 10)


def edited(word="finally"):
    return five_calls(last=lambda s: f"{word} {s.draft}")


def judged(run, _):
    return len((yield from Chat(f"judge {run.state.draft}")).text)


def evaluated(model, flow=None, **options):
    return evaluate(flow or edited(), CASES, {"new": model.handlers}, {"judged": judged}, out="out", **options)


def interrupt_after(calls, **options):
    def answer(prompt):
        if len(model.prompts) > calls:
            raise KeyboardInterrupt
        return prompt.upper()

    model = Model(answer)
    with pytest.raises(KeyboardInterrupt) as caught:
        evaluated(model, **options)
    assert "Start the evaluation again" in caught.value.__notes__[-1]


def test_an_interrupted_evaluation_goes_on_and_pays_for_no_run_or_judge_twice():
    interrupt_after(12, concurrency=1)  # Each case takes one call, and two of the judge.
    model, seen = Model(), []
    report = evaluated(model, progress=lambda *counts: seen.append(counts))
    assert (len(model.prompts), report.taken_up, seen) == (18, 4, [(done, 10) for done in range(11)])
    assert "4 runs came from an evaluation that was interrupted." in report.notes
    afresh = evaluated(model := Model())
    assert (len(model.prompts), afresh.taken_up) == (30, 0)
    assert afresh.variants["new"].scores == report.variants["new"].scores
    assert afresh.variants["new"].paid.tokens == report.variants["new"].paid.tokens


def test_runs_of_code_that_has_changed_since_the_interruption_are_made_again():
    interrupt_after(20)
    report = evaluated(Model(), edited("at last"))
    assert report.taken_up == 0
    assert {trial.recording.last_state["draft"][:7] for trial in report.trials[1::2]} == {"AT LAST"}


def test_a_kept_run_cannot_be_resumed_with_real_handlers():
    report = evaluated(Model(lambda prompt: 1 / 0 if prompt.startswith("finally") else prompt))
    with Journal("out/trials.db") as journal, pytest.raises(JournalError, match="can no longer resume"):
        resume(edited(), journal, report.trials[1].recording.run_id, Model().handlers)


def test_a_folder_that_cannot_be_written_is_refused_before_any_call(tmp_path):
    (tmp_path / "out").write_text("mine")
    with pytest.raises(JournalError, match="out cannot be written"):
        evaluated(model := Model())
    assert (model.prompts, (tmp_path / "out").read_text()) == ([], "mine")
