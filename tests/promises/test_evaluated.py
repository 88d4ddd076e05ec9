"""Released journals can be replayed whole and evaluated on, and stay as they were."""

import pytest

from flowcore import Handlers, Journal
from flowcore.effects import AskHuman, CallTool, Chat, Extract, Search
from flowcore.testing import evaluate, fake, replay_all
from tests.promises import built_ins, stored


def test_all_runs_replay_and_the_journal_is_not_migrated(folder):
    before = (folder / "runs.db").read_bytes()
    found = replay_all(stored.FLOW, folder / "runs.db")
    assert (found.same, found.groups) == (("done", "paused", "in doubt", "fork"), ())
    assert (folder / "runs.db").read_bytes() == before


def test_a_recorded_answer_and_payment_serve_a_run_whose_model_goes_live(folder):
    paid, cases = [], [folder / "run.jsonl"]
    handlers = stored.handlers() | fake(stored.Pay, paid.append)
    same = evaluate(stored.FLOW, cases, {"same": Handlers()}).variants["same"]
    assert (same.affected, same.failed, same.need_stand_in) == (0, 0, 0)
    _, live = evaluate(stored.FLOW, cases, {"live": handlers}, live=(Chat,)).trials
    assert (live.status, live.recording.last_state["notes"][-1], paid) == ("done", "paid 3.00", [])


# A new reply is checked as it is today: a gate sees a tool's defaults, and a call that was cut off is refused.
ENDS = {"approval": "needs_stand_in", "gated": "needs_stand_in", "cut off": "failed"}


@pytest.mark.parametrize("name", built_ins.RUNS)
def test_the_built_in_nodes_run_again_with_no_unsafe_call(folder, name):
    (flow, _), unsafe = built_ins.RUNS[name], []
    handlers = built_ins.handlers() | fake(CallTool, unsafe.append) | fake(AskHuman, unsafe.append)
    with Journal(folder / "built-ins.db") as journal:
        cases = [journal.recording(name)]
    state_type = None if name in ("ask", "rag_chat") else built_ins.Talk
    _, new = evaluate(flow, cases, {"new": handlers}, live=(Chat, Extract, Search), state_type=state_type).trials
    assert (new.status, unsafe) == (ENDS.get(name, "done"), [])
    assert new.paid.calls > 0
