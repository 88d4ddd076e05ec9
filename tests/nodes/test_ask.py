from flowcore import EffectError, replay, run
from flowcore.effects import Chat, Hit, Search
from flowcore.nodes.ask import Question, ask
from flowcore.nodes.registry import registered_flow
from flowcore.testing import check_flow, fake, states

HOURS = [Hit(f"office.md#{n}", f"part {n}", url="office.md", metadata={"headings": ["Hours"]}) for n in (1, 2)]


def test_the_answer_comes_with_each_source_once():
    done = run(
        ask, Question(question="When?", numbered=True), fake(Search, tuple(HOURS)) | fake(Chat, " At eight [1-2].\n")
    )
    assert (done.state.answer, done.state.sources) == ("At eight [1-2].", ("office.md: Hours",))
    assert replay(registered_flow(done.recording.started.flow["name"]), done.recording).state == done.state


def test_no_hits_means_no_model_call_and_no_stale_answer():
    done = run(ask, Question(question="When?", answer="old", sources=("old",)), fake(Search, ()) | fake(Chat))
    assert (done.state.answer, done.state.sources) == ("", ())


def test_a_busy_model_is_asked_again_without_a_second_search():
    busy = EffectError("429", kind="rate_limit", transient=True, retry_after=0)
    done = run(ask, Question(question="When?"), fake(Search, tuple(HOURS)) | fake(Chat, busy, "At eight."))
    assert [e.kind for e in done.recording.effects if e.source == "handler"] == ["Search", "Chat", "Chat"]
    assert done.state.answer == "At eight."


def test_it_keeps_the_laws_of_every_flow():
    check_flow(ask, states(Question))
