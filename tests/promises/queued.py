"""Runs that wait for a worker, an upgraded run and a team's thread, which only format 2 and later ones can hold.

python -m tests.promises.queued NEW_FOLDER
"""

import asyncio
import sys
from pathlib import Path
from typing import Annotated

import attrs

from flowcore import Budget, Engine, Journal, Patch, append, node, resume, run
from flowcore.effects import AskHuman, Chat, Message, Recall, Remember, Reply, Sleep, ToolCall, tool
from flowcore.handlers import Index, memory, toolbox
from flowcore.nodes import agent, compact, team
from flowcore.testing import fake

CENTURY = 100 * 365 * 86_400


@attrs.frozen
class Job:
    nap: int = 0
    answers: Annotated[tuple[str, ...], append] = ()


@node
def wait(s: Job):
    yield from Sleep(s.nap)
    return Patch()


@node
def ask(s: Job):
    return Patch(answers=((yield from AskHuman("Why?", key="why")),))


FLOW = (wait >> ask).named("jobs")
GUARDED = (node(lambda _: Patch(answers=("guard",)), name="guard") >> wait >> ask).named("jobs")


@attrs.frozen
class Talk:
    messages: Annotated[tuple[Message, ...], append] = ()


@tool(approve=True)
def refund(order: int) -> str:
    """Refund an order."""
    return f"Refunded {order}."


TEAM = team(
    {
        "desk": agent(handoffs=["billing"], context=compact(tokens=400)),
        "billing": agent([refund], context=compact(tokens=400), budget=Budget(tokens=10_000)),
    }
)


def answer(chat):
    offered, last = [spec.name for spec in chat.tools], chat.messages[-1]
    if not offered or "bees" in last.text or "Refunded" in last.text:
        return "I see."
    return Reply(
        tool_calls=(ToolCall(str(len(chat.messages)), offered[0], {"order": 7} if "refund" in offered else {}),)
    )


HANDLERS = fake(Chat, answer) | toolbox(refund)
remember = node(lambda _: (yield from Remember("Ann keeps bees.")) and Patch())
recall = node(lambda _: Patch(answers=[found.text for found in (yield from Recall("bees"))]))


async def write_queue(journal):
    engine = Engine(journal)
    async with engine.worker(FLOW):
        await engine.start(FLOW, Job(nap=CENTURY), run_id="sleeping")
        await engine.arun(FLOW, Patch(Job), run_id="answered", thread="t")
        while journal.summary("sleeping").status != "sleeping":
            await asyncio.sleep(0.01)
    await engine.answer("answered", {"why": "first"})
    await engine.start(FLOW, Patch(Job, answers=("second",)), run_id="behind", thread="t", if_busy="queue")
    await engine.start(FLOW, Job(), run_id="queued")


def write(folder):
    with Journal(folder / "queued.db") as journal:
        asyncio.run(write_queue(journal))
        run(FLOW, Job(), journal=journal, run_id="upgraded")
        resume(GUARDED, journal, "upgraded", upgrade=True)
        for number, text in enumerate([*["Chat about bees. " * 20] * 5, "My money back!"]):
            turn = Patch(Talk, messages=(Message("user", text),))
            run(TEAM, turn, HANDLERS, journal=journal, thread="team", run_id=f"turn {number}")
    (folder / "queued.db-owners").unlink()
    run(remember, Job(), memory(Index.open(folder / "memories")), meta={"user": "ann"})


if __name__ == "__main__":
    write(Path(sys.argv[1]))
