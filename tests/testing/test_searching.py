import gc
import re
import subprocess
import sys
import time
import traceback
from contextlib import suppress
from pathlib import Path

import attrs
import pytest
from hypothesis import assume, note
from hypothesis import strategies as st

from flowcore import EffectError, FlowError, Journal, LimitExceeded, Patch, loop, node, run
from flowcore.effects import Chat, Reply, Search, Sleep, ToolCall
from flowcore.testing import check_flow, fake, states
from tests.testing.planted import PLANTED, Job, retrieve, stock
from tests.testing.reported import BUGS, SOUND, mail

JOB = Job(question="Why?")


def line_of(fn, offset=0):
    return fn.__code__.co_firstlineno + offset


def test_coverage_leads_through_gates_that_chance_would_not_pass():
    @node
    def safe(s: Job):
        if (yield from stock("a")) != 11:
            return Patch()
        if (yield from stock("b")) != 22:
            return Patch()
        if (yield from stock("c")) != 33:
            return Patch()
        raise RuntimeError("open")

    digits = {stock: [0, 11, 22, 33, *range(40, 56)]}  # One run in 8,000 gets through by chance.
    with pytest.raises(AssertionError, match="RuntimeError: open"):
        check_flow(safe, JOB, replies=digits, faults=False, examples=200)


def test_the_same_seed_makes_the_same_search():
    first, again, other = (check_flow(retrieve, seed=seed, examples=40) for seed in (1, 1, 2))
    assert first == again != other


def test_the_report_names_the_lines_that_never_ran():
    def count(s: Job):
        if len(s.hits) > 3:
            label = "many"
            return Patch(label=label)
        if len(s.hits) > 4:
            return Patch()  # pragma: no cover
        return Patch()

    report = check_flow(retrieve >> node(count), examples=10)
    assert report.unreached == (f"test_searching.py:{line_of(count, 2)}-{line_of(count, 3)} in count",)
    assert f"Never run: {report.unreached[0]}" in str(report)


def test_methods_that_a_flow_never_names_are_not_reported_as_never_run():
    assert check_flow(BUGS["parser_is_an_object"][0](True), examples=20).unreached == ()


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("one_error_hides_another", r"merged: '.+' or '.+' is lost\..*skip=\['lost_writes'\]"),
        ("fallback_sends_again", r"twice: at 'send/.+' and at 'once_more/.+'"),
    ],
)
def test_a_verdict_says_what_was_lost_or_repeated(name, said):
    with pytest.raises(AssertionError, match=said):
        check_flow(BUGS[name][0](False))


def test_the_report_remarks_on_what_may_be_meant():
    @node
    def shrug(s: Job):
        with suppress(EffectError):
            yield from Chat("Answer {question}" + "".join(hit.text for hit in s.hits) * 15)
        return Patch()

    remarks = "\n".join(check_flow(retrieve >> shrug, examples=40).remarks)
    assert "A fault is swallowed: Chat fails in node 'shrug' (test_searching.py:" in remarks
    assert "'{question}' in it, never filled in" in remarks
    assert "When results are long" in remarks


def test_a_repeat_that_is_left_to_the_model_gets_a_remark():
    def model(chat):
        if any(message.text == "sent" for message in chat.messages[1:]):
            return "It is sent."
        return Reply(tool_calls=(ToolCall(f"call_{len(chat.messages)}", "mail", {"to": "ada"}),))

    report = check_flow(SOUND["leaves_a_repeat_to_the_model"](), replies={Chat: model, mail: "sent"}, examples=40)
    assert "A model can have node 'agent'" in str(report)


def test_a_fault_that_is_retried_or_told_is_not_swallowed():
    told = retrieve.retry().recover(lambda s, error: Patch(answer=f"Sorry: {error}"))
    assert check_flow(told, examples=40).remarks == ()


def test_pytest_shows_what_was_not_tested_in_its_summary_from_another_process_too():
    Path("test_it.py").write_text(
        "import attrs\nfrom flowcore import Patch, node\nfrom flowcore.testing import check_flow\n"
        "@attrs.frozen\nclass S:\n    n: int = 0\n"
        "def step(s):\n    if s.n:\n        return Patch(n=0)\n    return Patch()\n"
        "def test_flow():\n    check_flow(node(step), S())\n"
    )
    done = subprocess.run([sys.executable, "-m", "pytest", "-q", "-n", "1"], capture_output=True, text=True)
    assert "test_it.py::test_flow\n  Never run: test_it.py:9 in step\n1 passed" in done.stdout


def test_an_invariant_that_reads_the_state_passes_over_runs_that_failed():
    report = check_flow(retrieve, invariant=lambda done: len(done.state.hits) <= 3, examples=30)
    assert 0 < report.done < report.runs
    with pytest.raises(AssertionError, match=r"(?s)it returned False.*Search\('text', k=3\) fails"):
        check_flow(retrieve, invariant=lambda done: done.status == "done")


def test_an_allowed_error_is_no_fault_but_any_other_is():
    @node
    def insist(s: Job):
        if not s.hits:
            raise ValueError("Nothing was found.")
        return Patch()

    assert check_flow(retrieve >> insist, allow=(ValueError,), examples=30).allowed
    with pytest.raises(AssertionError, match="raised ValueError"):
        check_flow(retrieve >> insist, allow=KeyError)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("agents_hand_off_for_ever", {"skip": "termination"}),
        ("agents_hand_off_for_ever", {"allow": LimitExceeded}),
        ("fallback_sends_again", {"skip": ["in_doubt"]}),
        ("one_error_hides_another", {"skip": ["lost_writes"]}),
        ("whole_history_is_appended", {"skip": ["doubled_writes"]}),
        ("refusal_leaves_a_call_open", {"skip": ["next_turn"]}),
        ("score_in_a_tag", {"skip": ["errors"]}),
        ("tool_that_does_not_exist", {"bad_calls": False}),
        ("hidden_clock", {"skip": ["purity"]}),
        ("finishing_order", {"skip": ["order", "resume"]}),
        ("tool_call_with_no_result", {"skip": ["tool_results"]}),
    ],
)
def test_a_law_can_be_left_out(name, options):
    build = BUGS[name][0] if name in BUGS else PLANTED[name].build
    assert check_flow(build(False), examples=25, **options).done


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"skip": ["ordr"]}, "Did you mean 'order'"),
        ({"allow": "ValueError"}, "classes of exception"),
        ({"invariant": "answer"}, "plain function of a Run"),
        ({"minutes": -1}, "minutes=0 or more"),
        ({"like": []}, "no run in it"),
        ({"corpus": __file__}, "no corpus that can be read"),
    ],
)
def test_options_that_cannot_be_meant_are_refused(options, said):
    with pytest.raises(FlowError, match=said):
        check_flow(retrieve, **options)


def test_a_loop_that_is_meant_to_go_on_passes_if_it_sleeps():
    watch = loop(node(lambda s: (yield from Sleep(60)) or Patch()), until=lambda s: False)
    assert check_flow(watch, JOB).allowed == 1


def test_a_cap_that_is_an_input_is_not_invented_away():
    @attrs.frozen
    class Capped:
        most: int = 3
        rounds: int = 0

    @node
    def step(s: Capped):
        stop = "DONE" in (yield from Chat("Say DONE.")).text
        return Patch(rounds=s.most if stop else s.rounds + 1)

    assert check_flow(loop(step, until=lambda s: s.rounds == s.most), faults=False).done


def test_every_run_of_a_journal_is_a_start():
    seen, journal = set(), Journal()
    for question in "abc":
        run(retrieve, Job(question=question), fake(Search, ()), journal=journal)
    check_flow(retrieve >> node(lambda s: seen.add(s.question) or Patch()), like=journal, examples=1)
    assert seen == set("abc")


@pytest.mark.filterwarnings("error")
def test_a_users_strategies_are_drawn_from_and_shrunk_and_may_assume():
    def reply(chat):
        note(chat.prompt)
        assume(len(chat.prompt) != 1)
        return st.sampled_from(["no", chat.prompt])

    @node
    def echo(s: Job):
        assert len((yield from Chat(s.question)).text) < 3
        return Patch()

    with pytest.raises(AssertionError, match=r"Chat\('xxx'\) -> Reply\('xxx'\)"):
        check_flow(echo, states(Job, question=st.text("x", max_size=6)), replies={Chat: reply})


def test_a_long_story_keeps_the_line_that_matters():
    @node
    def tally(s: Job):
        if s.rounds != 20:
            return Patch(rounds=s.rounds + 1)
        return Patch(rounds=21, label=(yield from Chat("Name it.")).text)

    flow = loop(tally, until=lambda s: s.rounds == 40) >> node(lambda s: Patch(answer=s.label[0]))
    with pytest.raises(AssertionError) as caught:
        check_flow(flow, JOB)
    assert re.search(r"more lines\n  round:20/tally +Chat\('Name it.'\) -> Reply\(''", str(caught.value))
    assert len(str(caught.value).splitlines()) < 25


def test_a_failure_points_at_the_users_code():
    def slip(s: Job):
        return Patch(anwser="")

    with pytest.raises(AssertionError, match=rf"PatchError.*\(test_searching\.py:{line_of(slip)}\)"):
        check_flow(node(slip))
    with pytest.raises(AssertionError) as caught:
        check_flow(PLANTED["first_of_no_hits"].build(False))
    assert [frame.name for frame in traceback.extract_tb(caught.value.__cause__.__traceback__)] == ["answer"]


def test_a_tracer_that_was_there_is_put_back():
    def tracer(*_):
        return None

    outer = sys.gettrace()
    sys.settrace(tracer)
    try:
        check_flow(retrieve, examples=2)
        assert sys.gettrace() is tracer
    finally:
        sys.settrace(outer)


def test_a_monitor_that_times_the_garbage_collector_is_no_hidden_effect():
    times = []
    gc.callbacks.append(lambda *_: times.append(time.monotonic()))
    try:
        assert check_flow(node(lambda s: Patch(rounds=0 * gc.collect(0))), JOB).done
    finally:
        gc.callbacks.pop()
    assert times
