import shlex
import time
from pathlib import Path

import pytest

from flowcore import Journal
from tests.cli.processes import CTRL_C, CTRL_D, at_a_terminal, piped
from tests.cli.programs import APPROVAL, JOURNAL, REFUND_OPTIONS, calls, edit, recordings, start_refund

RESUME = ("resume", *REFUND_OPTIONS)
ANSWERS = ("--answer", f"{APPROVAL}=yes", "--answer", "amount=30")


@pytest.fixture
def paused(flowcore):
    return start_refund(flowcore)


@pytest.fixture
def in_doubt(paused):
    assert piped(*RESUME, *ANSWERS, DIE_WHILE_PAYING="1").code == 9


def test_a_pause_lists_its_questions_and_the_command_that_answers_one(flowcore, paused):
    assert paused.out == f"{APPROVAL}: Refund A7? (yes or no)\nprice/AskHuman#0: How much? (a whole number)\n"
    suggested = shlex.split(paused.err.split("Go on with: flowcore ")[1].replace("VALUE", "no"))
    half = flowcore(*suggested, "--json")
    assert (half.code, [pending["id"] for pending in half.json["pending"]]) == (3, ["price/AskHuman#0"])
    done = flowcore(*RESUME, "--answer", "amount=30", "--json")
    assert (done.code, done.json["state"]["approved"], calls()) == (0, False, ["chat"])


def test_a_script_that_gives_no_answer_is_asked_nothing(flowcore, paused):
    again = flowcore(*RESUME)
    assert (again.code, again.out) == (3, paused.out)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (["--answer", f"{APPROVAL}=maybe"], "takes yes or no"),
        (["--answer", f"{APPROVAL}=yes", "--answer", "amount=3.5"], "takes a whole number"),
        (["--answer", "aprove/AskHuman#0=yes"], f"Did you mean '{APPROVAL}'?"),
        (["--answer", "yes"], "ID=VALUE"),
        (["--answer", "amount=1", "--answer", "amount=2"], "twice"),
        (["--answer", "amount=1", "--answer", "price/AskHuman#0=2"], "Give one answer"),
        (["--again", APPROVAL], "it takes --answer"),
        (["--answer", "x=1", "--again", "x"], "both --answer and --again"),
        (["nope"], "There is no run 'nope'"),
        (["refund.py"], "flowcore fork"),
    ],
)
def test_a_wrong_answer_leaves_the_run_as_it_was(flowcore, paused, options, said):
    before = recordings()
    flowcore(*RESUME, *options).refused(said)
    assert recordings() == before
    assert flowcore(*RESUME, *ANSWERS).code == 0


def test_a_second_answer_is_refused(flowcore, paused):
    flowcore(*RESUME, "--answer", f"{APPROVAL}=yes")
    flowcore(*RESUME, "--answer", f"{APPROVAL}=no").refused("answered already")
    assert flowcore(*RESUME, "--answer", "amount=30").code == 0
    flowcore(*RESUME, "--answer", "amount=31").refused("answered already")
    assert (flowcore(*RESUME).code, calls()) == (0, ["chat", "pay 30"])


def test_an_answer_is_not_applied_to_a_question_that_has_changed(flowcore, paused):
    before = recordings()
    edit("refund.py", 'f"Refund {s.order}?"', 'f"Delete {s.order}?"')
    flowcore(*RESUME, *ANSWERS).refused("Delete", code=1)
    flowcore(*RESUME).refused("Delete", code=1)
    assert recordings() == before


def test_it_says_which_flow_it_needs(flowcore, paused):
    flowcore("resume").refused("--flow refund.py")


def test_a_run_with_a_live_owner_is_left_to_it(flowcore, paused):
    [before] = recordings()
    with Journal(JOURNAL) as journal, journal.claim(before.run_id):
        flowcore(*RESUME, *ANSWERS).refused("live owner")
    assert recordings() == [before]


def test_a_forgotten_handlers_option_costs_no_answer(flowcore, paused):
    flowcore("resume", "--flow", "refund.py", *ANSWERS).refused("--handlers")
    assert (flowcore(*RESUME).code, calls()) == (0, ["chat", "pay 30"])


def test_an_answer_that_comes_after_its_timeout_is_said_to_be_unused(flowcore, paused):
    asking = 'AskHuman("How much?", int, key="amount")'
    edit("refund.py", f"(yield from {asking})", f"(yield from attempt(timeout(0.2, {asking}))).value_or(5)")
    waiting = flowcore("run", "refund.py", "--handlers", "refund.py", "--set", "order=B8", "--json")
    assert "times out at" in waiting.err
    while time.time() <= waiting.json["wake_at"]:
        time.sleep(0.02)
    late = flowcore(*RESUME, *ANSWERS)
    assert ("too late" in late.err, calls()[-1]) == (True, "pay 5")


def test_at_a_terminal_it_asks_until_each_answer_fits(paused):
    with at_a_terminal(*RESUME) as terminal:
        terminal.answer("Refund A7? (yes or no)", "perhaps\n")
        terminal.answer("takes yes or no", "Y\n")
        terminal.answer("How much?", "30\n")
        assert terminal.wait() == 0
    assert ("receipt: r-1" in terminal.screen, calls()) == (True, ["chat", "pay 30"])


@pytest.mark.parametrize(("key", "code"), [(CTRL_D, 3), (CTRL_C, 130), ("\n", 3)])
def test_leaving_halfway_keeps_the_answers_so_far(paused, key, code):
    with at_a_terminal(*RESUME) as terminal:
        terminal.answer("Refund A7?", "yes\n")
        terminal.answer("How much?", key)
        assert terminal.wait() == code
    assert [pending.id for pending in recordings()[0].ended.pending] == ["price/AskHuman#0"]


def test_an_effect_in_doubt_is_not_repeated_but_takes_its_real_result(flowcore, in_doubt):
    assert flowcore("runs").out.split("\t")[1] == "interrupted"
    asked = flowcore(*RESUME)
    assert (asked.code, asked.out) == (
        3,
        'pay/Pay#0: Pay {"amount": 30} was started, and may or may not have happened.\n',
    )
    assert "If it did not, give --again 'pay/Pay#0'" in asked.err
    suggested = shlex.split(asked.err.split("Go on with: flowcore ")[1].replace("VALUE", "0042"))
    assert "receipt: 0042" in flowcore(*suggested).out
    assert calls() == ["chat", "pay 30"]


def test_an_effect_in_doubt_is_done_again_on_request(flowcore, in_doubt):
    assert flowcore(*RESUME, "--again", "pay/Pay#0").code == 0
    assert calls() == ["chat", "pay 30", "pay 30"]


@pytest.mark.parametrize(("typed", "payments"), [("again\n", 2), ("result\nr-0\n", 1)])
def test_at_a_terminal_a_person_settles_an_effect_in_doubt(in_doubt, typed, payments):
    with at_a_terminal(*RESUME) as terminal:
        terminal.answer("may or may not have happened", "y\n")
        terminal.answer("Type 'again' or 'result'", typed)
        assert terminal.wait() == 0
    assert calls().count("pay 30") == payments


def test_a_full_disk_stops_the_run_before_its_unsafe_effect(flowcore, paused):
    Path("full.py").write_text(
        "import resource, signal\nfrom refund import handlers\n"
        "signal.signal(signal.SIGXFSZ, signal.SIG_IGN)\nresource.setrlimit(resource.RLIMIT_FSIZE, (1, 1))\n"
    )
    before = recordings()
    piped("resume", "--flow", "refund.py", "--handlers", "full.py", *ANSWERS).refused("runs.db")
    assert (recordings(), calls()) == (before, ["chat"])
    assert flowcore(*RESUME, *ANSWERS).code == 0
