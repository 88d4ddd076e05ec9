"""Drawn flows, stopped at a drawn moment, edited, and carried on in each way that there is."""

import random
import zlib
from collections import Counter

import pytest

from flowcore import Divergence, EffectError, Journal, RunAgain, replay
from flowcore.runtime.options import Setup
from flowcore.runtime.starting import NewRun, fork_of
from flowcore.runtime.stored import open_resume, open_run
from flowcore.runtime.superseding import open_superseding
from flowcore.runtime.ways import outlook
from tests.runtime.edited import After, Before, Spec, build, draw, edit
from tests.stories import Desk

HANDLERS = Desk().handlers
ALWAYS_GO_ON = ("insert", "remove pure", "rename")
EDITS = (*ALWAYS_GO_ON, "remove", "rename untold", "wrap", "reorder", "rejoin")


class World:
    """Answers in a drawn order, and fails some safe calls. It remembers the charges that really happened."""

    def __init__(self, seed):
        self.rng, self.now, self.journal = random.Random(seed), 0.0, Journal()
        self.charged, self.faults = [], seed % 3 == 0

    def setup(self, state, **options):
        return Setup(HANDLERS, clock=lambda: self.now, state_type=state, **options)

    def drive(self, session, steps=-1):
        """The run, or None if its process was lost after `steps` turns."""
        try:
            while True:
                session.advance()
                if session.over:
                    return session.finish()
                session.recorder.write()
                if not steps:
                    return session.machine.halt()
                steps -= 1
                self.charged += [job.request.text for job in session.take() if not job.safe]
                if not session.running:
                    self.now = max(self.now, session.due)
                    continue
                job = self.rng.choice(list(session.running))
                broken = self.faults and job.safe and zlib.crc32(job.address.encode()) % 3 == 0
                session.settle(job, job.request.text, EffectError("down", transient=True) if broken else None)
        finally:
            if session.recorder:
                session.recorder.close()

    def resume(self, flow, state, run, steps=-1, run_id="r", **options):
        pending = self.rng.choice(run.pending) if run and run.pending else None
        answers = {pending.id: self.answer(pending)} if pending else {}
        return self.drive(open_resume(flow, self.journal, run_id, answers, self.setup(state, **options)), steps)

    def answer(self, pending):
        if pending.kind == "question":
            return "yes"
        return "paid" if pending.kind == "in_doubt" and pending.request.text in self.charged else RunAgain()

    def stop_anywhere(self, flow, state, run=None, run_id="r"):
        for _ in range(self.rng.randrange(4)):
            if run is None or not any(getattr(one.request, "question", "").startswith("last") for one in run.pending):
                run = self.resume(flow, state, run, self.rng.randrange(8), run_id)
        return run

    def finish(self, flow, state, run):
        """Every recording on the way must replay."""
        self.faults = False
        while True:
            again = replay(flow, self.journal.recording(run.id), raises=False, state_type=state)
            assert (again.status, again.last_state) == (run.status, run.last_state)
            if run.status == "done":
                return run
            assert run.status == "paused" or isinstance(run.error, EffectError), run.error
            run = self.resume(flow, state, run, run_id=run.id)


def stopped(seed):
    """A flow that ends with a question, so that there is always something left to do."""
    world, rng = World(seed), random.Random(seed)
    spec = Spec(">>", "all", [draw(rng), Spec("ask", "last")])
    flow = build(spec, Before)
    session = open_run(NewRun(flow, Before(), "r"), world.setup(None), world.journal)
    run = world.stop_anywhere(flow, Before, world.drive(session, rng.randrange(12)))
    return world, rng, spec, run


def carry_on(world, flow, state, way, renamed, steps=-1):
    if way == "supersede":
        given = world.journal.recording("r")

        def of(recording):
            return fork_of(NewRun(flow, None, "fork"), recording, state_type=state, supersede=True)

        return world.drive(open_superseding(of, given, world.setup(None), world.journal))
    options = {"upgrade": True, "renamed": renamed} if way == "upgrade" else {}
    return world.resume(flow, state, None, steps, **options)


def times_charged(texts):
    return Counter(text.split()[0] for text in texts)


def most_charges(spec, times=1):
    """A loop has two rounds, and may have a third if it was put around a node that had run."""
    if not spec.parts:
        tags = {"charge": [""], "both": [""], "each": ["a", "b"]}.get(spec.kind, [])
        return Counter({spec.tag + item: times for item in tags})
    rounds = 2 if spec.kind in ("loop", "cycle") else 1
    return sum((most_charges(part, times * rounds) for part in spec.parts), Counter())


def try_a_change(seed, edits, way, releases=1):
    world, rng, spec, run = stopped(seed)
    for release in range(1, releases):
        renamed = edit(rng, spec, rng.choice(ALWAYS_GO_ON), f"release{release}")
        run = carry_on(world, flow := build(spec, Before), Before, "upgrade", renamed, steps=rng.randrange(3))
        run = world.stop_anywhere(flow, Before, run)
    before, old, renamed = world.journal.recording("r"), spec.copy(), {}
    for number, how in enumerate(edits):
        for was, now in edit(rng, spec, how, f"new{number}").items():
            renamed[next((first for first, to in renamed.items() if to == was), was)] = now
    renamed = {was: now for was, now in renamed.items() if now in {leaf.name for leaf in spec.leaves()}}
    state = rng.choice([Before, After])
    flow, charged, world.faults = build(spec, state), list(world.charged), False
    foretold = outlook(flow, before, way, state_type=state, renamed=renamed)
    try:
        run = carry_on(world, flow, state, way, renamed)
    except Divergence as refusal:
        assert (world.journal.recording("r"), world.charged, len(world.journal.runs())) == (before, charged, 1)
        assert foretold.error is not None
        return refusal
    assert foretold.error is None or foretold.is_unsure
    done = world.finish(flow, state, run)
    assert not times_charged(world.charged) - (most_charges(old) | most_charges(spec))
    happened = [one for one in before.effects if not one.safe and not one.error]
    assert not Counter(one.request["text"] for one in happened) - Counter(
        one.request["text"] for one in done.recording.effects if not one.safe
    )
    if way == "upgrade" and set(edits) <= set(ALWAYS_GO_ON):
        check_that_the_past_stands(before, done, state)
    return "went on"


def check_that_the_past_stands(before, done, state):
    lines = done.state.log if state is Before else done.state.lines
    undone = {at for one in done.recording.entries if getattr(one, "kind", "") == "undo" for at in one.value["visits"]}
    if not undone and before.status != "failed":
        assert not Counter(before.last_state["log"]) - Counter(lines)
    assert list(lines) == done.recording.last_state["log" if state is Before else "lines"]


@pytest.mark.parametrize("how", ALWAYS_GO_ON)
def test_these_changes_always_go_on_under_upgrade(how):
    for seed in range(18):
        assert try_a_change(seed, [how], "upgrade", releases=1 + seed % 3) == "went on", seed


@pytest.mark.parametrize("way", ["resume", "upgrade", "supersede"])
def test_a_changed_run_goes_on_or_is_refused_untouched_as_was_foretold(way):
    found = Counter()
    for seed in range(30):
        edits = random.Random(seed).choices(EDITS, k=1 + seed % 3)
        found[try_a_change(seed, edits, way) == "went on"] += 1
    assert min(found[True], found[False]) > 2
