import base64
import random
from typing import Annotated

import attrs
import pytest

from flowcore import (
    FlowError,
    Journal,
    JournalError,
    Patch,
    Request,
    ThreadBusy,
    loop,
    merge,
    node,
    replay,
    resume,
    run,
)
from flowcore.effects import AskHuman, RunInfo
from flowcore.runtime.recorder import turns
from flowcore.testing import fake
from tests.stories import Desk, Stage, Story, asks, fails, says


def turn(journal, text, flow=None, **options):
    return run(flow or says("reply"), Patch(Story, log=(text,)), journal=journal, thread="t", **options)


@pytest.mark.parametrize("same_process", [True, False])
def test_each_turn_goes_on_from_the_last_state_and_replays_alone(tmp_path, same_process):
    for text in "abc":
        done = turn(tmp_path / "runs.db", text)
        if not same_process:
            turns.clear()
    assert done.state.log == ("a", "reply", "b", "reply", "c", "reply")
    assert replay(says("reply"), done.journal.recording(done.id)).state == done.state


def test_a_turn_after_a_failure_keeps_what_that_finished_and_closes_it():
    journal = Journal()
    failed = turn(journal, "a", says("half") >> fails("x", KeyError()), raises=False)
    assert turn(journal, "b").state.log == ("a", "half", "b", "reply")
    with pytest.raises(JournalError, match="a later turn of its thread has begun"):
        resume(says("half"), journal, failed.id)


def test_a_thread_is_busy_while_a_run_is_running_paused_or_interrupted():
    journal = Journal()
    paused = turn(journal, "a", node(lambda s: (yield from AskHuman("?"))))
    with pytest.raises(ThreadBusy, match="is paused. Resume it, or end it with journal.cancel"):
        turn(journal, "b")
    journal.cancel(paused.id)
    stage = Stage(
        says("half") >> asks("slow"), Patch(Story, log=("c",)), Desk().handlers, journal=journal, thread="t", run_id="r"
    )
    stage.session.recorder.write()
    with pytest.raises(ThreadBusy, match="is running"):
        turn(journal, "d")
    stage.session.recorder.close()
    with pytest.raises(ThreadBusy, match="is interrupted"):
        turn(journal, "d")
    journal.cancel("r")
    assert turn(journal, "e").state.log == ("a", "c", "half", "e", "reply")


def test_a_turn_that_is_sent_twice_is_taken_once():
    journal = Journal()
    first = turn(journal, "a", run_id="m1")
    turn(journal, "b", run_id="m2")
    assert turn(journal, "a", run_id="m1").state == first.state
    assert len(journal.runs(thread="t")) == 2
    with pytest.raises(JournalError, match="another input"):
        turn(journal, "other", run_id="m1")


def test_a_node_knows_its_thread():
    assert turn(Journal(), "a", node(lambda s: Patch(text=(yield from RunInfo()).thread))).state.text == "t"


def test_a_thread_needs_a_journal_a_class_and_after_its_first_turn_a_patch():
    journal = Journal()
    with pytest.raises(FlowError, match="Pass journal="):
        turn(None, "a")
    with pytest.raises(FlowError, match="Name it in the patch"):
        run(says("a"), Patch(n=1), journal=journal, thread="t")
    run(says("a"), Story(), journal=journal, thread="t")
    assert run(says("a"), Patch(n=1), journal=journal, thread="t").state == Story(("a", "a"), 1)
    with pytest.raises(FlowError, match="would wipe out"):
        run(says("a"), Story(), journal=journal, thread="t")


def message(number):
    return base64.b64encode(random.Random(number).randbytes(768)).decode()


@attrs.frozen
class Recall(Request[str]):
    safe_to_repeat = True
    history: tuple[str, ...]


@pytest.mark.parametrize("how", ["one run", "a thread", "a file"])
def test_twice_the_turns_take_twice_the_bytes_though_each_request_holds_the_history(tmp_path, how):
    talk = node(lambda s: Patch(log=((yield from Recall(s.log)),)))
    handlers = fake(Recall, lambda request: message(len(request.history)))

    def stored(count):
        path = tmp_path / str(count)
        with Journal(None if how == "a file" else path) as journal:
            for _ in range(count if how == "a thread" else 0):
                run(talk, Patch(Story), handlers, journal=journal, thread="t")
            if how != "a thread":
                done = run(loop(talk, until=lambda s: len(s.log) == count), Story(), handlers, journal=journal)
        if how == "a file":
            done.recording.save(path)
        return path.stat().st_size

    small, large = stored(200), stored(400)
    assert 1.8 < large / small < 2.1 and large < 400 * 3500


def test_a_growing_dict_is_stored_once_too(tmp_path):
    @attrs.frozen
    class Notes:
        facts: Annotated[dict[str, str], merge] = attrs.field(factory=dict)

    def stored(count):
        with Journal(tmp_path / str(count)) as journal:
            for number in range(count):
                run(
                    node(lambda s: Patch()),
                    Patch(Notes, facts={str(number): message(number)}),
                    journal=journal,
                    thread="t",
                )
        return (tmp_path / str(count)).stat().st_size

    assert stored(200) / stored(100) < 2.1
