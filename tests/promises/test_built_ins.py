"""Runs of the built-in nodes go on, whatever has been reworded since they were stored."""

import json

import pytest

from flowcore import Journal, fork, perform, replay, resume, run
from flowcore.effects import Allow, Deny
from flowcore.handlers import cache
from flowcore.testing import fake
from tests.promises.built_ins import CACHED, RUNS, SHOP, Talk, handlers, says
from tests.promises.conftest import stored_in


@pytest.fixture
def journal(folder):
    with Journal(folder / "built-ins.db") as journal:
        yield journal


def state_type(name):
    return Talk if RUNS[name][0] is SHOP or name == "intent_classifier" else None


def asked_about(journal):
    """Since format 2, an approval shows a tool's defaults too."""
    return {"cents": 500, "order": 7} if journal.recording("approval").started.edition > 1 else {"order": 7}


@pytest.mark.parametrize("name", RUNS)
def test_a_run_replays_and_its_fork_calls_nothing(journal, name):
    flow, recording = RUNS[name][0], journal.recording(name)
    again = replay(flow, recording, state_type=state_type(name), raises=False)
    since_format_2 = {"gated": "paused", "cut off": "failed"} if recording.started.edition > 1 else {}
    assert again.status == {"approval": "paused", **since_format_2}.get(name, "done")
    forked = fork(flow, recording, state_type=state_type(name), raises=False)
    assert (forked.status, forked.last_state) == (again.status, again.last_state)
    assert replay(flow, forked.recording, raises=False).last_state == again.last_state


@pytest.mark.parametrize("name", ["approval", "ask", "rag_chat", "intent_classifier"])
def test_a_failed_run_resumes_to_where_the_other_came(journal, name):
    flow = RUNS[name][0]
    resumed = resume(flow, journal, f"{name}, failed", handlers(), state_type=state_type(name))
    assert resumed.last_state == replay(flow, journal.recording(name), state_type=state_type(name)).last_state
    assert replay(flow, journal.recording(resumed.id), state_type=state_type(name)).status == resumed.status


def test_a_waiting_approval_takes_its_answer_and_its_thread_goes_on(journal):
    [pending] = resume(SHOP, journal, "approval", handlers(), state_type=Talk).pending
    assert pending.request.question == f"Run refund with {json.dumps(asked_about(journal))}?"
    done = resume(SHOP, journal, "approval", handlers(), answers={pending.id: True}, state_type=Talk)
    assert done.state.messages[-1].text == "I refunded 500 of order 7."
    assert replay(SHOP, journal.recording("approval"), state_type=Talk).state == done.state
    assert len(run(SHOP, says("refund"), handlers(), journal=journal, thread="approval").last_state.messages) == 6


def test_a_cache_still_answers(folder):
    for request, reply in CACHED:
        assert perform(request, fake(type(request)).wrap(cache(folder / "cache.db"))) == reply


@stored_in("format-1")
def test_a_new_turn_of_an_old_thread_has_todays_wording(journal):
    [pending] = run(SHOP, says("refund"), handlers(), journal=journal, thread="gated").pending
    assert pending.request.question == 'Run refund with {"cents": 500, "order": 7}?'


@stored_in("format-1")
def test_an_old_run_keeps_its_requests_but_acts_on_no_new_reply_that_was_cut_off(journal):
    failed = resume(SHOP, journal, "cut off, failed", handlers(), state_type=Talk, raises=False)
    assert (failed.error.kind, [effect.kind for effect in failed.recording.effects]) == ("truncated", ["Chat"])
    assert replay(SHOP, failed.recording, raises=False).error.kind == "truncated"


@stored_in("format-1")
def test_a_gate_in_an_old_run_sees_the_defaults_of_a_new_call(journal):
    paused = resume(SHOP, journal, "gated, failed", handlers(), state_type=Talk)
    assert [one.request.question for one in paused.pending] == ["Run purge with {}?"]
    assert replay(SHOP, paused.recording).pending == paused.pending


@pytest.mark.parametrize(
    ("answer", "told"),
    [(False, "A person refused"), (Deny("Too late."), "Too late."), (Allow({"order": 8, "cents": 5}), '"order": 8')],
)
def test_a_waiting_approval_has_its_call_and_takes_todays_answers_too(journal, answer, told):
    [pending] = resume(SHOP, journal, "approval", handlers(), state_type=Talk).pending
    assert (pending.call.name, pending.call.arguments) == ("refund", asked_about(journal))
    done = resume(SHOP, journal, "approval", handlers(), answers={pending.id: answer}, state_type=Talk)
    assert told in done.state.messages[-2].text
    assert replay(SHOP, journal.recording("approval"), state_type=Talk).state == done.state
