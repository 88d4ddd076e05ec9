"""A long run lets go of what its journal has, and nothing that it gives back shows that."""

import gc

import attrs
import pytest

from flowcore import (
    END,
    START,
    EffectError,
    Graph,
    Handlers,
    Journal,
    JournalError,
    Patch,
    Request,
    Usage,
    attempt,
    current_call,
    loop,
    node,
    replay,
    resume,
    run,
)
from flowcore.core.machine import Job, VisitDraft, forgotten
from flowcore.effects import AskHuman
from flowcore.runtime import recorder


@attrs.frozen
class Count:
    n: int = 0
    lost: int = 0


@attrs.frozen
class Pay(Request[int]):
    n: int


def pay(request):
    if request.n == 7:
        raise EffectError("The line went dead.", in_doubt=True)
    if request.n % 50 == 0:
        current_call().report(Usage(input_tokens=3), model="m", cost=0.5)
    return request.n


@node
def step(s):
    yield from attempt(Pay(s.n))
    return Patch(n=s.n + 1)


def as_a_loop(rounds):
    return loop(step, until=lambda s: s.n == rounds)


def as_a_graph(rounds):
    graph = Graph(Count).add_node("step", step).add_edge(START, "step")
    return graph.add_conditional_edges("step", lambda s: END if s.n == rounds else "step", ["step", END]).compile()


@pytest.fixture(autouse=True)
def short_memory(monkeypatch):
    monkeypatch.setattr(recorder, "_ENTRIES_HELD", 20)


@pytest.fixture
def journal(tmp_path):
    with Journal(tmp_path / "runs.db") as journal:
        yield journal


@pytest.mark.parametrize("cycle", [as_a_loop, as_a_graph])
def test_what_a_journaled_loop_holds_does_not_grow(cycle, journal):
    held = []

    def counting(request):
        if request.n in (20, 120):
            gc.collect()
            held.append(sum(type(one) in (Job, VisitDraft) for one in gc.get_objects()))
        return request.n

    run(cycle(121), Count(), Handlers().on(Pay, counting), journal=journal)
    assert held[1] - held[0] < 20


def test_a_long_run_still_has_its_recording_its_usage_and_its_doubts(journal):
    done = run(as_a_loop(120), Count(), Handlers().on(Pay, pay), journal=journal)
    journal.close()
    assert (done.usage.input_tokens, done.usage.cost(), done.in_doubt) == (9, 1.5, ("round:7/step/Pay#0",))
    assert len(done.recording.effects) == 120
    assert replay(as_a_loop(120), done.recording).state == done.state


def test_its_recording_ends_where_it_paused_whatever_came_later(journal):
    flow = as_a_loop(30) >> node(lambda _: Patch(n=len((yield from AskHuman("Why?")))))
    paused = run(flow, Count(), Handlers().on(Pay, pay), journal=journal)
    stored = journal.recording(paused.id)
    resume(flow, journal, paused.id, answers={paused.pending[0].id: "So."})
    assert paused.recording == stored


def test_the_recording_of_a_long_run_that_was_deleted_says_why_it_is_gone(journal):
    done = run(as_a_loop(30), Count(), Handlers().on(Pay, pay), journal=journal)
    journal.delete(done.id)
    with pytest.raises(JournalError, match="Read .recording before you delete"):
        _ = done.recording


def test_a_flow_around_a_loop_takes_back_all_its_rounds():
    flow = (as_a_loop(3) >> node(lambda _: 1 / 0)).recover(lambda s, _: Patch(lost=s.n))
    done = run(flow, Count(), Handlers().on(Pay, pay))
    [undo] = [entry.value for entry in done.recording.entries if getattr(entry, "kind", "") == "undo"]
    assert (done.state, len(undo["visits"]), len(undo["effects"])) == (Count(), 3, 3)


def test_an_action_that_was_taken_back_is_known_many_rounds_later():
    risky = (step >> node(lambda s: Patch() if s.n != 2 else 1 / 0)).recover(lambda s, _: Patch(n=s.n + 1))
    flow = loop(risky, until=lambda s: s.n == 6) >> node(lambda _: Patch(lost=len((yield from forgotten()))))
    assert run(flow, Count(), Handlers().on(Pay, pay)).state == Count(6, lost=1)
