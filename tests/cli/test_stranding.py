from pathlib import Path

import pytest

from tests.cli.programs import APPROVAL, JOURNAL, REFUND_OPTIONS, calls, edit, sql, start_refund, write

CHECK = ("check", "refund.py", "--pending")
OTHER = """
@attrs.frozen
class Survey:
    mood: str = ""

@node
def flow(s: Survey):
    return Patch(mood=(yield from AskHuman("How are you?")))
"""


@pytest.mark.parametrize(
    ("old", "new", "strands"),
    [
        ("Why refund", "Why return", False),  # a finished node
        ("Pay(s.amount)", "Pay(s.amount + 1)", False),  # a future one
        ("How much?", "What sum?", False),  # a question with a key
        ('f"Refund {s.order}?"', '"Sure?"', True),
        ("flow = explain", "flow = node(lambda s: Patch(), name='first') >> explain", True),
        ("parallel(approve, price)", "approve", True),
        ("    order: str", "    shop: str = required()\n    order: str", True),
    ],
)
def test_it_foretells_what_resume_does_and_touches_nothing(flowcore, old, new, strands):
    start_refund(flowcore, "--run-id", "r")
    edit("refund.py", old, new)
    before = Path(JOURNAL).read_bytes()
    checked = flowcore(*CHECK)
    assert (checked.code, checked.out.split("\n")[0]) == (
        strands,
        f"r (paused): {'stranded' if strands else 'can resume'}",
    )
    assert (Path(JOURNAL).read_bytes(), calls()) == (before, ["chat"])
    resumed = flowcore("resume", *REFUND_OPTIONS)
    assert resumed.code == (1 if strands else 3)
    assert not strands or checked.out.split("\n")[1].strip() in resumed.err


def test_finished_runs_are_left_out_and_other_flows_runs_are_not_judged(flowcore):
    start_refund(flowcore, "--run-id", "finished")
    flowcore("resume", *REFUND_OPTIONS, "--answer", f"{APPROVAL}=no", "--answer", "amount=0")
    flowcore("run", write("survey.py", OTHER), "--run-id", "theirs")
    start_refund(flowcore, "--run-id", "ours")
    checked = flowcore("check", Path("refund.py").rename("moved.py"), "--pending", "--json")
    assert (checked.code, {run["id"]: run["verdict"] for run in checked.json}) == (
        0,
        {"theirs": "another flow's", "ours": "can resume"},
    )


def test_a_damaged_run_is_reported_and_the_rest_are_still_checked(flowcore):
    start_refund(flowcore)
    sql("UPDATE batches SET text = '[{'")
    start_refund(flowcore)
    checked = flowcore(*CHECK, "--json")
    assert (checked.code, [run["verdict"] for run in checked.json]) == (1, ["unreadable", "can resume"])


@pytest.mark.parametrize(
    ("options", "said"),
    [(["--journal", "rnus.db"], "nothing was checked"), (["--set", "order=A7"], "simulates no run")],
)
def test_it_does_not_pass_for_having_checked_something_else(flowcore, options, said):
    start_refund(flowcore)
    flowcore(*CHECK, *options).refused(said)


def test_it_says_which_way_would_carry_each_run_on(flowcore):
    start_refund(flowcore, "--run-id", "r")
    edit("refund.py", "flow = explain", "flow = node(lambda s: Patch(), name='first') >> explain")
    checked = flowcore(*CHECK)
    assert checked.out.splitlines()[2:] == ["  --upgrade: yes, skipping first", "  --supersede: yes"]
    assert "With --upgrade, it would strand none." in checked.err
    checked = flowcore(*CHECK, "--upgrade", "--json")
    assert (checked.code, checked.json[0]["verdict"], checked.json[0]["ways"]) == (
        0,
        "can upgrade",
        ["upgrade", "supersede"],
    )
    resumed = flowcore("resume", *REFUND_OPTIONS, "--upgrade")
    assert (resumed.code, "Upgraded run r, skipping first." in resumed.err) == (3, True)
    assert flowcore(*CHECK).out == "r (paused): can resume\n"


def test_a_renamed_question_needs_its_mapping_and_is_answered_by_its_old_id(flowcore):
    start_refund(flowcore, "--run-id", "r")
    edit("refund.py", "parallel(approve,", "parallel(approve.named('confirm'),")
    assert flowcore(*CHECK, "--json").json[0]["ways"] == ["supersede"]
    flowcore(*CHECK, "--renamed", "approve=confrim").refused("Did you mean 'confirm'?")
    assert flowcore(*CHECK, "--renamed", "approve=confirm").code == 0
    answers = ("--answer", f"{APPROVAL}=yes", "--answer", "amount=5")
    assert flowcore("resume", *REFUND_OPTIONS, "--renamed", "approve=confirm", *answers).code == 0
    assert calls() == ["chat", "pay 5"]


def test_a_superseded_run_is_no_longer_pending(flowcore):
    start_refund(flowcore, "--run-id", "r")
    edit("refund.py", 'f"Refund {s.order}?"', '"Sure?"')
    forked = flowcore("fork", "r", *REFUND_OPTIONS, "--supersede")
    assert (forked.code, "Superseded run r: 1 reused" in forked.err) == (3, True)
    [left] = flowcore(*CHECK, "--json").json
    assert (left["id"] != "r", left["verdict"], calls()) == (True, "can resume", ["chat"])


def test_idle_threads_are_tried_too(flowcore):
    start_refund(flowcore, "--thread", "t")
    flowcore("resume", *REFUND_OPTIONS, "--answer", f"{APPROVAL}=no", "--answer", "amount=0")
    assert "0 unfinished runs and 1 idle thread" in flowcore(*CHECK).err
    edit("refund.py", '    reason: str = ""\n', "")
    checked = flowcore(*CHECK, "--upgrade")
    assert (checked.code, checked.out.splitlines()[0]) == (1, "thread t (idle): stranded")
    assert '__former__ = {"reason": None}' in checked.out
    edit("refund.py", "    amount: int = 0\n", '    amount: int = 0\n    __former__ = {"reason": None}\n')
    assert flowcore(*CHECK).code == 0
