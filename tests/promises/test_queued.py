import asyncio

from flowcore import Engine, Journal, replay, resume, run
from flowcore.effects import Allow
from flowcore.handlers import Index, memory
from tests.promises.conftest import stored_in
from tests.promises.queued import CENTURY, FLOW, GUARDED, HANDLERS, TEAM, Job, Talk, recall

pytestmark = stored_in("format-2")


def test_a_worker_takes_up_what_was_queued_and_answered(folder):
    async def work():
        async with engine.worker(FLOW):
            return [await engine.wait(FLOW, name) for name in ("answered", "behind", "queued")]

    engine = Engine(folder / "queued.db")
    assert [(one.status, one.last_state.answers) for one in asyncio.run(work())] == [
        ("done", ("first",)),
        ("paused", ("first", "second")),
        ("paused", ()),
    ]
    sleeping = engine.journal.summary("sleeping")
    assert (sleeping.status, round((sleeping.wake_at - sleeping.started) / CENTURY, 3)) == ("sleeping", 1)


def test_an_upgraded_run_goes_on_and_replays(folder):
    done = resume(GUARDED, folder / "queued.db", "upgraded", answers={"why": "so"})
    assert (replay(GUARDED, done.recording).state.answers, done.upgrade.skipped) == (("so",), ("guard",))


def test_a_teams_thread_replays_and_takes_its_approval(folder):
    journal = Journal(folder / "queued.db")
    turns = [replay(TEAM, journal.recording(turn.id), state_type=Talk) for turn in journal.runs(thread="team")]
    assert [turn.status for turn in turns] == [*["done"] * 5, "paused"]
    changed = {turns[-1].pending[0].id: Allow(arguments={"order": 8})}
    done = resume(TEAM, journal, turns[-1].id, HANDLERS, answers=changed, state_type=Talk)
    assert done.state.messages[-1].agent == "billing" and "Refunded 8." in done.state.messages[-2].text


def test_memories_are_recalled(folder):
    done = run(recall, Job(), memory(Index.open(folder / "memories")), meta={"user": "ann"})
    assert done.state.answers == ("Ann keeps bees.",)
