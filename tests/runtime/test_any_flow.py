"""Drawn flows of every combinator, under drawn faults and finishing orders, stopped at drawn moments."""

import random
import re
import zlib
from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from flowcore import (
    EffectError,
    Recording,
    RunAgain,
    replay,
)
from flowcore.core import without_attempts
from flowcore.core.machine import Outcome, entry_of
from flowcore.journal.forms import check_order
from flowcore.runtime import starting
from flowcore.runtime.options import Setup
from flowcore.runtime.starting import NewRun, fork_of, start_resume
from tests.runtime.drawn import drawn_flow
from tests.stories import Desk, Story

HANDLERS = Desk().handlers


class World:
    """Answers in a drawn order. It remembers, across crashes, the charges that really happened."""

    def __init__(self, rng, faults):
        self.rng, self.faults, self.now, self.charged = rng, faults, 0.0, Counter()

    def clock(self):
        return self.now

    def drive(self, session, steps=-1):
        """The run, or the entries that were written when it crashed after `steps` turns."""
        while True:
            session.advance()
            if session.over:
                return session.finish()
            if not steps:
                written = [*session.machine.earlier, *map(entry_of, session.machine.log)]
                session.machine.halt()
                return written
            steps -= 1
            for job in session.take():
                if not job.safe:
                    self.charged[without_attempts(job.address)] += 1
            if session.running and (session.due is None or self.rng.random() < 0.8):
                job = self.rng.choice(list(session.running))
                broken = self.faults and job.safe and zlib.crc32(job.address.encode()) % 4 == 0
                session.settle(job, job.request.text, EffectError("down", transient=True) if broken else None)
            else:
                self.now = max(self.now, session.due)

    def finish(self, flow, session, crashes):
        """Crash, answer and resume until the run ends. Every recording on the way must replay."""
        while True:
            ended = self.drive(session, self.rng.randrange(6) if crashes else -1)
            recording = Recording(ended, Story) if isinstance(ended, list) else ended.recording
            check_order(recording.entries)
            again = replay(flow, recording, raises=False)
            answers = {}
            if isinstance(ended, list):
                crashes -= 1
            else:
                assert (again.status, again.last_state) == (ended.status, ended.last_state)
                assert [p.id for p in again.pending] == [p.id for p in ended.pending]
                if ended.status != "paused":
                    return ended
                pending = self.rng.choice(ended.pending)
                answers = {pending.id: self.answer(pending)}
                self.now += self.rng.choice([0, 0, 5])
            session = start_resume(flow, recording, answers, Setup(HANDLERS, clock=self.clock))

    def answer(self, pending):
        if pending.kind == "question":
            return pending.request.question
        happened = self.charged[re.sub(r"~\d+$", "", without_attempts(pending.id))]
        return pending.request.text if happened else RunAgain()


def start(seed, timing, faults):
    flow = drawn_flow(seed, timing)
    world = World(random.Random(seed + 1), faults)
    return flow, world, starting.start(NewRun(flow, Story()), Setup(HANDLERS, clock=world.clock))


@settings(max_examples=150)
@given(st.integers(), st.integers())
def test_schedules_and_crashes_change_nothing(seed, schedule):
    flow, world, session = start(seed, timing=False, faults=False)
    unbroken = world.finish(flow, session, crashes=0)
    world = World(random.Random(schedule), faults=False)
    done = world.finish(flow, starting.start(NewRun(flow, Story()), Setup(HANDLERS, clock=world.clock)), crashes=4)
    assert done.state == unbroken.state
    assert set(world.charged.values()) <= {1}


@settings(max_examples=300)
@given(st.integers())
def test_under_faults_races_and_crashes_every_run_replays_and_charges_once(seed):
    flow, world, session = start(seed, timing=True, faults=True)
    done = world.finish(flow, session, crashes=3)
    assert done.status == "done" or isinstance(done.error, EffectError)
    if done.status == "failed":
        world.faults = False
        done = world.finish(flow, start_resume(flow, done.recording, {}, Setup(HANDLERS, clock=world.clock)), crashes=1)
        assert done.status == "done" or done.error.kind == "timeout"
    assert set(world.charged.values()) <= {1}


@settings(max_examples=100)
@given(st.integers())
def test_a_fork_that_changes_nothing_calls_nothing(seed):
    flow, world, session = start(seed, timing=False, faults=False)
    original = world.finish(flow, session, crashes=1)
    forked = world.drive(starting.start(fork_of(NewRun(flow, None), original.recording), Setup(HANDLERS)))
    assert forked.state == original.state
    assert {e.source for e in forked.recording.standing(Outcome)} <= {"fork", "machine"}
    assert replay(flow, forked.recording).state == original.state
