"""An engine's 1,000 runs on three workers, through 200 `kill -9`s and a crash of the database.

    python -m benchmarks.workers_chaos postgres
    python -m benchmarks.workers_chaos sqlite

Each run is one of four turns that are queued on a thread. It streams a reply, sleeps, charges, asks a question and
charges again. Most questions time out. Nothing but `start` is called until every run has ended, waits for a person, or
is queued behind one that does. A person then answers, each time twice, and settles what is in doubt by the ledger.
All along, some runs are read by followers that reconnect after every event or two.
"""

import argparse
import asyncio
import os
import random
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import ExitStack, aclosing, suppress
from pathlib import Path
from typing import Annotated

import attrs

from benchmarks.chaos import WORKERS, Charge, charge, fleet, receipt
from flowcore import (
    EffectError,
    Engine,
    Handlers,
    JournalError,
    Patch,
    RunAgain,
    append,
    current_call,
    node,
    replay,
    timeout,
)
from flowcore.effects import AskHuman, Chat, Reply, Sleep
from flowcore.events import RunEnded, Token, TokenReset

TURNS, FOLLOWED, LEASE = 4, 40, 2


@attrs.frozen
class Account:
    turn: int = 0
    paid: Annotated[tuple[str, ...], append] = ()


@node
def buy(s: Account):
    yield from Chat(f"Confirm order {s.turn}.")
    yield from Sleep(1.5 if s.turn % 3 == 0 else 0.1)
    yield from Charge(f"{s.turn}/goods")
    return Patch(paid=[f"{s.turn}/goods"])


@node
def tip(s: Account):
    question = AskHuman("Add a tip?", bool, key="tip")
    with suppress(EffectError):
        yield from question if s.turn % 20 == 19 else timeout(0.5, question)
    yield from Charge(f"{s.turn}/tip")
    return Patch(paid=[f"{s.turn}/tip"])


async def model(request):
    """No two calls say the same, so a follower must be told to take back what a killed one said."""
    words = [f"{os.urandom(3).hex()} " for _ in range(8)]
    for word in words:
        current_call().token(word)
        await asyncio.sleep(0.03)
    return Reply("".join(words))


flow = (buy >> tip).named("shop")
handlers = Handlers().on(Chat, model).on(Charge, charge)


async def patiently(call, *arguments, **options):
    while True:
        with suppress(JournalError):
            return await call(*arguments, **options)
        await asyncio.sleep(0.2)


async def keep_reconnecting(engine, run_id, chance):
    events = []

    async def read_some():
        async with aclosing(engine.follow(run_id, events[-1].cursor if events else None)) as following:
            async for event in following:
                events.append(event)
                if chance.random() < 0.6:
                    return
        await asyncio.sleep(0.5)

    while not (events and isinstance(events[-1], RunEnded) and events[-1].status != "paused"):
        await patiently(read_some)
    return events


def as_seen(events):
    """The recorded events, and the text that is left on the screen."""
    recorded, texts = [], defaultdict(str)
    for event in events:
        if isinstance(event, Token):
            texts[event.address] += event.text
        elif isinstance(event, TokenReset):
            del texts[event.address]
        elif not (isinstance(event, RunEnded) and event.status == "paused"):
            recorded.append(attrs.evolve(event, cursor=None).to_json())
    return recorded, texts


async def at_rest(engine):
    """The unfinished runs, once each waits for a person or is behind one that does."""
    while True:
        await asyncio.sleep(0.3)
        left, first = await patiently(asyncio.to_thread, engine.journal.runs, status="unfinished"), {}
        for run in left:
            first.setdefault(run.thread, run)
        if all(run.status == "paused" and run.wake_at is None for run in first.values()):
            return left


async def answer_all(engine, waiting, ledger):
    paid = set(ledger.read_text().split())
    for run in waiting:
        for one in await engine.pending(run.id):
            item = one.request["fields"].get("item")
            answer = True if one.kind == "question" else receipt(item) if item in paid else RunAgain()
            assert [await engine.answer(run.id, {one.id: answer}, token=one.token) for _ in "12"] == [True, False]


async def trial(location, restart, ledger, runs, kills, seed):
    engine, readers, chance, followers = Engine(location), [Engine(location), Engine(location)], random.Random(seed), {}
    serve = ["flowcore", "worker", f"{__name__}:flow", f"--handlers={__name__}:handlers", f"--journal={location}"]
    with fleet(serve, ledger) as workers:
        for blow in range(kills):
            while ledger.with_name("workers.log").read_text().count("Serving") < WORKERS + blow:
                await asyncio.sleep(0.05)
            for turn in range(runs * blow // kills, runs * (blow + 1) // kills):
                where = {"run_id": f"order-{turn}", "thread": f"account-{turn // TURNS}", "if_busy": "queue"}
                run_id = await patiently(engine.start, flow, Patch(Account, turn=turn), **where)
                if turn % max(1, runs // FOLLOWED) == 0:
                    reading = keep_reconnecting(chance.choice(readers), run_id, chance)
                    followers[run_id] = asyncio.create_task(reading)
            # A blow falls soon after a charge, so that it finds work under way however slow the machine is.
            size, give_up = ledger.stat().st_size, time.monotonic() + 10
            while ledger.stat().st_size == size and time.monotonic() < give_up:
                await asyncio.sleep(0.01)
            await asyncio.sleep(chance.uniform(0, 0.4))
            workers.kill(blow % WORKERS)
            if blow == kills // 2:
                await asyncio.to_thread(restart)
        left = alone = await at_rest(engine)
        assert max(Counter(ledger.read_text().split()).values()) == 1, "a charge was repeated"
        while left:
            await answer_all(engine, [run for run in left if run.status == "paused"], ledger)
            left = await at_rest(engine)
        resets = 0
        for run_id, reading in followers.items():
            events = await reading
            assert as_seen(events) == as_seen([event async for event in engine.follow(run_id)]), run_id
            resets += sum(isinstance(event, TokenReset) for event in events)

    charged = ledger.read_text().split()
    for first in range(0, runs, TURNS):
        turns = range(first, min(runs, first + TURNS))
        items = [f"{turn}/{what}" for turn in turns for what in ("goods", "tip")]
        assert (made := [item for item in charged if item in items]) == items, made
        states = [replay(flow, engine.journal.recording(f"order-{turn}")).state for turn in turns]
        assert list(states[-1].paid) == items
    for one in (engine, *readers):
        one.journal.close()
    waits = Counter(run.pending[0].kind if run.pending else "behind" for run in alone)
    return (
        f"{runs} runs, {kills} kills. With no call from outside, {runs - len(alone)} ended, {waits['question']} asked "
        f"a question, {waits['in_doubt']} were in doubt, and {waits['behind']} were queued behind those. "
        f"Once answered, all were done: {len(charged)} charges, each made once and in its thread's order. "
        f"{len(followers)} followers missed and repeated nothing, and had text taken back {resets} times."
    )


def chaos(database, runs=1000, kills=200, seed=0, patience=1800):
    """Raises `AssertionError` unless all is well, and gives a line to print."""
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        (ledger := Path(folder, "ledger")).touch()
        location, server = str(Path(folder, "runs.db")), None
        if database == "postgres":
            from tests.postgres import running_server

            server = stack.enter_context(running_server())
            location = f"{server.url()}?lease={LEASE}"

        def restart():
            if server is not None:
                server.stop("immediate")
                time.sleep(1)
                server.start()

        return asyncio.run(asyncio.wait_for(trial(location, restart, ledger, runs, kills, seed), patience))


if __name__ == "__main__":
    from benchmarks import workers_chaos as module  # so that the classes have the name that workers know them by

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("database", choices=["postgres", "sqlite"])
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    print(module.chaos(args.database, args.runs, args.kills, args.seed))
