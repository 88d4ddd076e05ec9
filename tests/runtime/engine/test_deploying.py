"""Workers with other code than their runs began under."""

import itertools

import anyio
import attrs
import pytest

from flowcore import Patch, afork, node, parallel, replay
from flowcore.effects import AskHuman
from tests.stories import Charge, Desk, Story, asks, says

pytestmark = pytest.mark.anyio

pay, approve = asks("pay", Charge), asks("approve", AskHuman)
OLD = (pay >> approve).named("sale")
NEW = (says("check") >> pay.named("bill") >> approve).named("sale")
TALK = says("said")
YES = {"approve/AskHuman#0": "yes"}


async def paused(engine, desk, flow=OLD, **options):
    async with engine.worker(flow, desk.handlers):
        return await engine.arun(flow, Patch(Story), run_id="r", **options)


async def test_a_worker_leaves_a_run_and_its_answer_for_one_that_upgrades(engine, connect):
    await paused(engine, desk := Desk())
    before = await engine.recording("r")
    await engine.answer("r", YES)
    async with connect().worker(NEW, desk.handlers, upgrade=True):
        with anyio.fail_after(30):
            while not (note := engine.journal.summary("r").note):
                await anyio.sleep(0.01)
    assert ("renamed={'pay'" in note, await engine.recording("r")) == (True, before)
    async with connect().worker(NEW, desk.handlers, upgrade=True, renamed={"pay": "bill"}):
        done, fresh = await engine.wait(NEW, "r"), await engine.arun(NEW, Story())
    assert (done.state.log, done.upgrade.skipped, fresh.upgrade) == (("pay", "yes"), ("check",), None)
    assert (replay(NEW, done.recording).state, desk.calls) == (done.state, ["pay", "pay"])  # Each run paid once.


async def test_a_token_outlives_the_renaming_of_its_question(engine):
    old, new = (parallel(approve, asks(name, AskHuman, "Sure?")).named("sale") for name in ("confirm", "check"))
    token = (await paused(engine, desk := Desk(), old)).pending[0].token
    async with engine.worker(new, desk.handlers, upgrade=True, renamed={"confirm": "check"}):
        await engine.aresume(new, "r", answers=YES)
        assert await engine.answer("r", {"confirm/AskHuman#0": "sure"}, token=token)
        assert (await engine.wait(new, "r")).state.log == ("yes", "sure")


async def test_a_superseding_fork_comes_before_the_turns_that_were_queued(engine):
    original = await paused(engine, desk := Desk(), thread="t")
    queued = await engine.start(OLD, Patch(Story, log=("second",)), thread="t", if_busy="queue")
    forked = await afork(NEW, original, desk.handlers, journal=engine.journal, supersede=True)
    async with engine.worker(NEW, desk.handlers):
        await engine.aresume(NEW, forked.id, answers=YES)
        await engine.wait(NEW, queued)
        done = await engine.aresume(NEW, queued, answers=YES)
    assert done.state.log == ("check", "pay", "yes", "second", "check", "pay", "yes")
    engine.journal.delete(before=2e10)
    assert ([run.id for run in engine.journal.runs()], engine.journal.state(Story, thread="t")) == (
        [queued],
        done.state,
    )


async def test_a_turn_that_replaces_a_superseding_fork_starts_from_before_both(engine):
    original = await paused(engine, desk := Desk(), TALK, thread="t")
    forked = await afork(TALK, original, desk.handlers, journal=engine.journal, supersede=True)
    async with engine.worker(TALK):
        assert (await engine.arun(TALK, Patch(Story), thread="t", replaces=forked.id)).state.log == ("said",)


async def test_a_queued_run_gets_one_value_for_a_field_that_it_gained(engine):
    @attrs.frozen
    class Numbered(Story):
        number: int = attrs.Factory(itertools.count(1).__next__)

    flow = (node(lambda s: Patch(n=getattr(s, "number", 0)), name="note") >> approve).named("sale")
    run_id = await engine.start(flow, Story())
    async with engine.worker(flow, state_type=Numbered):
        await engine.wait(flow, run_id, state_type=Numbered)
        done = await engine.aresume(flow, run_id, answers=YES, state_type=Numbered)
    assert done.state.n == done.state.number > 0
