"""The flows and handlers that the tests run, here and in worker processes."""

import asyncio
import base64
import os
import random
import signal
from collections import Counter
from pathlib import Path
from typing import Annotated, Literal

import attrs

from flowcore import (
    END,
    START,
    EffectError,
    Graph,
    Handlers,
    Patch,
    Request,
    append,
    attempt,
    current_call,
    each,
    gather,
    loop,
    node,
    parallel,
    race,
    subflow,
    timeout,
)
from flowcore.effects import AskHuman, Chat, Emit, Extract, Now, Random, Reply, RunInfo, Sleep, Usage, tool
from flowcore.handlers import toolbox


@attrs.frozen
class Work:
    n: int = 0
    text: str = ""
    log: Annotated[tuple[str, ...], append] = ()


@attrs.frozen
class Wait(Request[str]):
    safe_to_repeat = True
    text: str
    seconds: float = 0.0


@attrs.frozen
class Flaky(Request[int]):
    """Fails until it has been made so many times."""

    safe_to_repeat = True
    times: int
    transient: bool = True


@attrs.frozen
class Charge(Request[str]):
    what: str
    seconds: float = 0.0


@attrs.frozen
class Noise(Request[str]):
    """Text that does not compress."""

    safe_to_repeat = True
    size: int


@attrs.frozen
class Verdict:
    label: Literal["good", "bad"]


calls = Counter()


def note(what):
    """Count a call, and with FLOWCORE_TEST_LEDGER write it where other processes see it."""
    calls[key := (current_call().run_id, what)] += 1
    if ledger := os.environ.get("FLOWCORE_TEST_LEDGER"):
        with Path(ledger).open("a") as file:
            file.write(f"{what}\n")
        return Path(ledger).read_text().split().count(what)
    return calls[key]


async def wait(request):
    first = note(request.text) == 1
    try:
        await asyncio.sleep(request.seconds if first else 0)
    except asyncio.CancelledError:
        note(f"{request.text}-stopped")
        raise
    return request.text


def flaky(request):
    if (made := note("flaky")) < request.times:
        raise EffectError("Not now.", kind="busy", transient=request.transient)
    return made


async def charge(request):
    await asyncio.sleep(request.seconds if note(request.what) == 1 else 0)
    if request.what == "freeze":
        os.kill(os.getpid(), signal.SIGSTOP)
    return f"charged {request.what}"


def noise(request):
    return base64.b64encode(random.Random(request.size).randbytes(request.size * 3 // 4)).decode()


@tool(safe_to_repeat=True)
def prices(names: list[str]) -> dict[str, float | None]:
    return {name: len(name) / 2 for name in names}


handlers = (
    Handlers()
    .on(Wait, wait)
    .on(Flaky, flaky)
    .on(Charge, charge)
    .on(Noise, noise)
    .on(Chat, lambda request: Reply(request.messages[-1].content.upper(), usage=Usage(3, 4)))
    .on(Extract, lambda request: request.schema("good"))
) | toolbox(prices)


def logs(name, effect):
    """A node that logs what `effect(state)` gives."""

    def step(s: Work):
        return Patch(log=(str((yield from effect(s))),))

    return node(step, name=name)


@node
def count(s: Work):
    return Patch(n=s.n + 1, log=((yield from Wait(f"round-{s.n}")),))


def fan_out():
    graph = Graph(Work)

    @node
    def plan(s: Work):
        return Patch().send("piece", Patch(n=3)).send("piece", Patch(n=1)).send("piece", Patch(n=2))

    graph.add_node("plan", plan, goes_to=("piece",))
    graph.add_node("piece", logs("piece", lambda s: Wait(f"piece-{s.n}", s.n / 20)))
    graph.add_node("join", logs("join", lambda s: Wait(f"after-{len(s.log)}")))
    graph.add_edge(START, "plan")
    graph.add_edge("piece", "join")
    graph.add_edge("join", END)
    return graph.compile()


def typed(s):
    made_here = attrs.make_class("Mood", {"label": attrs.field(type=Literal["good", "odd"])}, frozen=True)
    return (
        yield from gather(
            Extract(Verdict, "well?"), Extract(made_here, "well?"), prices(["zebra", "ant", "\ud800\0"]), Chat("hi")
        )
    )


def own_doings(s):
    before, chance, info = yield from gather(Now(), Random(), RunInfo())
    yield from Emit("halfway")
    yield from Sleep(0.05)
    return (yield from Now()) - before >= 0.05, 0 <= chance < 1, info.address


def tidy(s):
    try:
        yield from Wait("long", 60)
    finally:
        made_here = attrs.make_class("Mood", {"label": attrs.field(type=str)}, frozen=True)
        yield from Charge(f"refund-{(yield from Extract(made_here, 'why?')).label}")


def failure_of(effect):
    error = (yield from attempt(effect)).failure()
    return error.kind, error.transient, error.in_doubt, error.message


def item(s, name):
    return Patch(log=((yield from Wait(name)),))


@node
def tick(s: Work):
    return Patch(n=s.n + 1)


@node
def broken(s: Work):
    raise ZeroDivisionError("in a node")


ask = logs("ask", lambda s: AskHuman("Good?", Verdict, key="good"))
pay = logs("pay", lambda s: Charge("card"))

FLOWS = {
    "loop": loop(count, until=lambda s: s.n == 4),
    "pure": loop(tick, until=lambda s: s.n == 6000),
    "race": logs("race", lambda s: race(Wait("slow", 60), Wait("fast"), Sleep(60))),
    "grace": logs("race", lambda s: race(Charge("card", 0.3), Sleep(0.05))) >> count,
    "sends": fan_out(),
    "each": each(lambda s: list("abcde"), item, concurrency=2),
    "retry": (pay >> logs("flaky", lambda s: Flaky(3))).retry(attempts=3, delay=0.01),
    "recover": logs("flaky", lambda s: Flaky(9)).retry(attempts=2, delay=0.01).recover(lambda s, e: Patch(text=e.kind)),
    "timeout": logs("late", lambda s: failure_of(timeout(0.2, Wait("never", 60)))),
    "subflow": subflow(count >> count, enter=lambda s: Work(n=7), leave=lambda child: Patch(log=child.log)),
    "typed": logs("typed", typed),
    "builtins": logs("own", own_doings),
    "questions": pay >> parallel(ask, logs("name", lambda s: AskHuman("Name?")), count) >> count,
}

approval = pay >> ask
freezing = logs("charge", lambda s: Charge("freeze"))
slow = parallel(logs("charge", lambda s: Charge("card", 60)), logs("read", lambda s: Wait("page", 60))) >> count
