"""Flows and handlers whose progress a test controls."""

import asyncio
import time
from collections import defaultdict
from contextlib import aclosing
from typing import Annotated

import attrs

from flowcore import Handlers, Patch, Request, append, current_call, loop, node
from flowcore.effects import AskHuman, Chat, Message, Reply, Sleep
from flowcore.events import Token, TokenReset
from flowcore.nodes import agent


@attrs.frozen
class Tab:
    amount: int = 0
    seconds: float = 0.0
    log: Annotated[tuple[str, ...], append] = ()


@attrs.frozen
class Talk:
    messages: Annotated[tuple[Message, ...], append] = ()


@attrs.frozen
class Pay(Request[str]):
    amount: int


@attrs.frozen
class Hold(Request[str]):
    """It ends when the test opens the gate of this name."""

    safe_to_repeat = True
    gate: str


@node
def pay(s: Tab):
    return Patch(log=[(yield from Pay(s.amount))])


@node
def approve(s: Tab):
    agreed = yield from AskHuman(f"Pay {s.amount}?", bool, key="pay")
    return Patch(log=[(yield from Pay(s.amount)) if agreed else "refused"])


@node
def nap(s: Tab):
    yield from Sleep(s.seconds)
    return Patch(log=["woke"])


@node
def held(s: Tab):
    try:
        return Patch(log=[(yield from Hold(f"gate {s.amount}"))])
    finally:
        yield from Pay(-s.amount)


twice = loop(approve, until=lambda s: len(s.log) == 2).named("twice")
chat = agent([]).named("chat")


def said(text):
    return Patch(Talk, messages=[Message("user", text)])


class World:
    """The model says "You said X.", and waits before the last word if X is among the `slow` ones."""

    def __init__(self, slow=()):
        self.paid, self.holding, self.asked = [], [], []
        self.gates = defaultdict(asyncio.Event)
        self._slow = slow
        self.handlers = Handlers().on(Pay, self._pay).on(Hold, self._hold).on(Chat, self._chat)

    async def _pay(self, request):
        self.paid.append(request.amount)
        return f"paid {request.amount}"

    async def _hold(self, request):
        self.holding.append(request.gate)
        await self.gates[request.gate].wait()
        return request.gate

    async def _chat(self, request):
        self.asked.append(last := request.messages[-1].text)
        for word in ("You ", "said "):
            current_call().token(word)
        if last in self._slow:
            await self.gates[last].wait()
        current_call().token(f"{last}.")
        return Reply(f"You said {last}.")


async def until(condition, seconds=30):
    give_up = time.monotonic() + seconds
    while not (found := await found if asyncio.iscoroutine(found := condition()) else found):
        assert time.monotonic() < give_up, "The condition never came true."
        await asyncio.sleep(0.005)
    return found


def screen(events):
    """The text that a user has after these events."""
    texts = defaultdict(str)
    for event in events:
        if isinstance(event, Token):
            texts[event.address] += event.text
        elif isinstance(event, TokenReset):
            del texts[event.address]
    return "".join(texts.values())


async def read_to(engine, run_id, text, after=None):
    """The events until the screen shows `text`."""
    events = []
    async with aclosing(engine.follow(run_id, after)) as following:
        async for event in following:
            events.append(event)
            if screen(events) == text:
                return events
    raise AssertionError(f"The run ended with {screen(events)!r}.")


async def all_of(engine, run_id, after=None):
    return [event async for event in engine.follow(run_id, after)]
