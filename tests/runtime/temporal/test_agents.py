"""An agent's approvals, sub-agents, budgets and user, on a real Temporal server."""

import asyncio
import uuid
from datetime import timedelta

import pytest

from flowcore import AnswerError, Budget, Limits, replay, steps
from flowcore.effects import RunInfo, tool
from flowcore.handlers import toolbox
from flowcore.nodes import agent
from flowcore.runtime.temporal import Temporal
from tests.nodes.agents.talks import Talk, insatiable, model, user
from tests.temporal import shared_server

pytestmark = pytest.mark.services


@tool(approve=True)
def pay(dollars: int = 90) -> str:
    return f"Paid {dollars}."


@tool
def buy():
    yield from steps.agent("Pay.", [pay])
    return (yield from RunInfo()).user


def test_a_sub_agents_call_is_changed_by_a_person_and_a_budget_in_money_ends_the_run():
    flow, handlers = agent([buy], budget=Budget(cost=2)), model(insatiable, tokens=1000, name="mine") | toolbox(pay)

    async def main():
        temporal = Temporal(shared_server().address, queue=uuid.uuid4().hex)
        async with temporal.worker(flow, handlers, state_type=Talk, graceful_shutdown_timeout=timedelta(0)):
            limits = Limits(prices={"mine": (1000, 0)})
            paused = await temporal.arun(flow, Talk(user("Buy.")), meta={"user": "ann"}, limits=limits)
            [pending] = paused.pending
            assert (pending.call.name, pending.call.arguments) == ("pay", {"dollars": 90})
            with pytest.raises(AnswerError, match="an approval takes"):
                await temporal.aresume(flow, paused.id, answers={pending.id: {}})
            return await temporal.aresume(flow, paused.id, answers={pending.id: {"arguments": {"dollars": 5}}})

    done = asyncio.run(asyncio.wait_for(main(), 90))
    assert [effect.reply for effect in done.recording.effects if effect.kind == "CallTool"] == ["Paid 5."]
    assert (done.state.messages[2].text, done.usage.cost()) == ("ann", 4)
    assert replay(flow, done.recording).state == done.state
