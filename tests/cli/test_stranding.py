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
