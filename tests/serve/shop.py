"""The flow that the server's tests serve. Its model does as the user's message says.

What must be seen or steered from another process goes through files in the folder that SHOP names.
"""

import asyncio
import os
from pathlib import Path
from typing import Annotated

import attrs

from flowcore import EffectError, Handlers, Usage, append, current_call
from flowcore.effects import Chat, Message, Reasoning, Reply, ToolCall, tool
from flowcore.handlers import toolbox
from flowcore.nodes import agent

PROMPT = "You work in a shop. The safe's code is 47x11."


@attrs.frozen
class State:
    messages: Annotated[tuple[Message, ...], append] = ()
    discount: int = 0


def noted(folder):
    """What has happened so far, a line for each thing."""
    path = Path(folder, "ledger")
    return path.read_text().splitlines() if path.exists() else []


def _note(line):
    with Path(os.environ["SHOP"], "ledger").open("a") as ledger:
        ledger.write(line + "\n")


async def _gate(name):
    while not Path(os.environ["SHOP"], name).exists():
        await asyncio.sleep(0.005)


@tool(approve=True)
def refund(cents: int) -> dict[str, int]:
    """Pay money back."""
    _note(f"refund {cents}")
    return {"refunded": cents}


@tool
async def ship(slowly: bool = False) -> str:
    """Send the parcel."""
    _note("ship")
    if slowly:
        await _gate("shipped")
    return "On its way."


@tool(safe_to_repeat=True)
def stock(broken: bool = False) -> int:
    """Count what is left."""
    if broken:
        raise OSError("cannot connect to postgresql://shop:hunter2@db")
    return 3


CALLS = {
    "refund": [("refund", {"cents": 500})],
    "refund twice": [("refund", {"cents": 1}), ("refund", {"cents": 2})],
    "refund and count": [("stock", {}), ("refund", {"cents": 500})],
    "ship": [("ship", {})],
    "ship slowly": [("ship", {"slowly": True})],
    "count": [("stock", {})],
    "count badly": [("stock", {"broken": True})],
}


async def model(request):
    call, said = current_call(), request.prompt
    asked = [message.text for message in said if message.role == "user"]
    order, is_answered = asked[-1], said[-1].role == "tool"
    if order == "refund for ever" or (order in CALLS and not is_answered):
        wanted = CALLS.get(order, CALLS["refund"])
        call.token("Let me see.")
        return Reply("Let me see.", tuple(ToolCall("", name, arguments) for name, arguments in wanted))
    if is_answered:
        return Reply(f"It said: {said[-1].text}" if order != "count badly" else "I could not count.")
    if order == "fail":
        raise EffectError(f"The key sk-secret was refused for: {request.system}", kind="auth")
    if order == "think":
        call.token("Hmm, ", reasoning=True)
        call.token("well.", reasoning=True)
    if order in ("slowly", "stumble"):
        call.token("Once upon ")
        await _gate("go")
        if order == "slowly":
            return Reply("Once upon a time.")
        if "attempt:" not in call.address:
            raise EffectError("The stream broke.", kind="network", transient=True)
    reasoning = Reasoning("Hmm, well.") if order == "think" else None
    return Reply(f"You said: {' / '.join(asked)}", usage=Usage(7, 3), reasoning=reasoning)


def auth(request):
    return request.headers.get("x-user")


flow = agent([refund, ship, stock], PROMPT).named("shop")
handlers = Handlers().on(Chat, model) | toolbox(refund, ship, stock)
