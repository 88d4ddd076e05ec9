"""The runs that a release left waiting go on under changed code too."""

import pytest

from flowcore import Divergence, Journal, Patch, fork, node, replay, resume
from tests.promises import built_ins
from tests.promises.stored import FLOW, handlers
from tests.promises.test_stored import NOTES

CHANGED = node(lambda s: Patch(notes=("checked",)), name="check") >> FLOW


def test_a_paused_run_is_upgraded(folder):
    journal = Journal(folder / "runs.db")
    with pytest.raises(Divergence, match="upgrade=True"):
        resume(CHANGED, journal, "paused", handlers())
    done = resume(CHANGED, journal, "paused", handlers(), answers={"pay": True}, upgrade=True)
    assert (done.state.notes, done.upgrade.skipped) == ((*NOTES, "paid 3.00"), ("check",))
    assert replay(CHANGED, journal.recording("paused")).state == done.state


def test_a_paused_run_is_superseded_and_one_in_doubt_is_not(folder):
    journal = Journal(folder / "runs.db")
    with pytest.raises(Divergence, match="in doubt"):
        fork(CHANGED, journal.recording("in doubt"), handlers(), journal=journal, supersede=True)
    paused = fork(CHANGED, journal.recording("paused"), handlers(), journal=journal, supersede=True)
    done = resume(CHANGED, journal, paused.id, handlers(), answers={"pay": True})
    assert (done.state.notes, journal.summary("paused").status) == (("checked", *NOTES[1:], "paid 3.00"), "cancelled")


def test_an_agent_that_waits_for_approval_is_upgraded(folder):
    journal, options = Journal(folder / "built-ins.db"), {"state_type": built_ins.Talk}
    flow = node(lambda s: Patch(), name="first") >> built_ins.SHOP
    [pending] = resume(flow, journal, "approval", built_ins.handlers(), upgrade=True, **options).pending
    done = resume(flow, journal, "approval", built_ins.handlers(), answers={pending.id: True}, **options)
    assert (done.state.messages[-1].text, done.upgrade.skipped) == ("I refunded 500 of order 7.", ("first",))
    assert replay(flow, done.recording, **options).state == done.state
