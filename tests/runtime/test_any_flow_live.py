"""Drawn flows under the live driver, whose handlers raise anything, with a crash or a cancellation at every step.

The bank keeps its own books. What it knows is compared with what the run says, and not with the journal's word for it.
"""

import asyncio
import http.client
import os
import random
import re
import smtplib
import ssl
from collections import Counter
from itertools import count

import pytest

from flowcore import EffectError, Handlers, Journal, Limits, RunAgain, aresume, arun, current_call, replay
from flowcore.core import without_attempts
from flowcore.journal.writer import Writer
from tests.runtime.drawn import drawn_flow
from tests.stories import Charge, Echo, Story

FLOWS = int(os.environ.get("FLOWCORE_FLOWS", 12))
SECOND = 0.002


class NoSuchOrder(Exception):
    pass


class Crash(BaseException):
    pass


def wrapped():
    error = ValueError("The reply is not JSON.")
    error.__cause__ = EOFError()
    return error


UNCLEAR = [
    lambda: http.client.IncompleteRead(b"rec", 4),
    ssl.SSLEOFError,
    smtplib.SMTPServerDisconnected,
    RuntimeError,
    asyncio.CancelledError,
    wrapped,
    lambda: ExceptionGroup("two", [KeyError()]),
    lambda: EffectError("timed out", transient=True),
]
REFUSALS = [ValueError, KeyError, NoSuchOrder]
DECLINED = [lambda: EffectError("declined"), lambda: EffectError("busy", transient=True, in_doubt=False)]


class Bank:
    """It stops the run at the step `moment`, in the given `way`. Steps are the ends of each call and each write."""

    def __init__(self, seed, way, moment):
        self.seed, self.way, self.moment, self.steps = seed, way, moment, count()
        self.starts, self.leave = Counter(), Counter()
        self.under_way, self.unclear, self.lost_in_crash = set(), set(), set()
        self.is_dead = self.was_stopped = False
        self.handlers = Handlers().on(Echo, self.echo).on(Charge, self.charge)

    def step(self):
        if next(self.steps) == self.moment:
            self.was_stopped = True
            if self.way == "crash":
                self.is_dead, self.lost_in_crash = True, set(self.under_way)
            else:
                self.task.cancel()
                if self.way == "cancel twice":
                    asyncio.get_running_loop().call_later(self.moment % 3 * SECOND, self.task.cancel)
        if self.is_dead:
            raise Crash

    async def take_a_while(self, rng):
        await asyncio.sleep(rng.choice([0, 0, 0, SECOND, 4 * SECOND]))

    async def echo(self, request):
        self.step()
        address = current_call().address
        self.leave[address] += 1
        rng = random.Random(f"{self.seed} {address} {self.leave[address]}")
        await self.take_a_while(rng)
        self.step()
        if rng.random() < 0.15:
            raise rng.choice([ConnectionResetError, ConnectionResetError, ValueError])
        return request.text

    async def charge(self, request):
        self.step()
        key = without_attempts(current_call().address)
        self.starts[key] += 1
        rng = random.Random(f"{self.seed} {key} {self.starts[key]}")
        self.under_way.add(key)
        self.unclear.add(key)
        try:
            await self.take_a_while(rng)
            self.step()
        finally:
            self.under_way.discard(key)
        fault = rng.choice([None, None, None, UNCLEAR, UNCLEAR, REFUSALS, DECLINED])
        if fault is not UNCLEAR:
            self.unclear.discard(key)
        self.leave[key] += fault is DECLINED  # Only an EffectError vouches that it may start again.
        if fault:
            raise rng.choice(fault)()
        return request.text

    def answer(self, pending, rng):
        if pending.kind == "question":
            return pending.request.question
        key, again = without_attempts(re.sub(r"~\d+$", "", pending.id)), rng.random() < 0.5
        self.unclear.discard(key)
        self.lost_in_crash.discard(key)
        self.leave[key] += again
        return RunAgain() if again else pending.request.text

    def check(self, flow, journal):
        twice = {key for key, times in self.starts.items() if times > 1 + self.leave[key]}
        assert not twice, "an unsafe effect started twice, and nobody was asked"
        summary = journal.summary("r")
        assert self.unclear <= set(map(without_attempts, summary.in_doubt)), "an effect in doubt went unreported"
        assert summary.status != "done" or not self.lost_in_crash, "the run got past a crash's doubt unasked"
        assert summary.status != "interrupted" or self.way == "crash"
        assert summary.in_doubt == journal.recording("r").in_doubt
        replay(flow, journal.recording("r"), raises=False, state_type=Story)

    async def see_through(self, flow):
        journal, answers, rng = Journal(), {}, random.Random(self.moment)
        options = {"raises": False, "limits": Limits(grace=2 * SECOND)}
        for _ in range(40):
            if journal.summary("r") is None:
                work = arun(flow, Story(), self.handlers, journal=journal, run_id="r", **options)
            else:
                work = aresume(flow, journal, "r", self.handlers, answers=answers, state_type=Story, **options)
            self.task, self.is_dead, answers = asyncio.ensure_future(work), False, {}
            try:
                run = await self.task
            except (Crash, asyncio.CancelledError):
                run = None
            self.check(flow, journal)
            if run is not None:
                assert run.in_doubt == journal.summary("r").in_doubt
                if run.status == "done":
                    break
                answers = {one.id: self.answer(one, rng) for one in rng.sample(run.pending, len(run.pending[:1]))}
        assert asyncio.all_tasks() == {asyncio.current_task()}


@pytest.fixture
def every_step(monkeypatch):
    banks, write = [], Writer.write

    def mortal(writer, entries, **options):
        banks[-1].step()
        write(writer, entries, **options)
        banks[-1].step()

    async def try_each(seed, way):
        flow = drawn_flow(seed, timing=True, depth=1 + seed % 2, second=SECOND)
        for moment in range(60):
            banks.append(Bank(seed, way, moment))
            await banks[-1].see_through(flow)
            if not banks[-1].was_stopped:
                break

    monkeypatch.setattr(Writer, "write", mortal)
    return lambda seed, way: asyncio.run(try_each(seed, way))


@pytest.mark.parametrize("seed", range(FLOWS))
@pytest.mark.parametrize("way", ["crash", "cancel", "cancel twice"])
def test_no_unsafe_effect_starts_twice_unasked_and_no_doubt_goes_unreported(every_step, way, seed):
    every_step(seed, way)
