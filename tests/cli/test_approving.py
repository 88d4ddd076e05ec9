"""Approvals and limits in money, from the command line."""

from pathlib import Path

import pytest

SHOP = """
from typing import Annotated

import attrs

from flowcore import Usage, append
from flowcore.effects import Chat, Message, Reply, ToolCall, tool
from flowcore.handlers import toolbox
from flowcore.nodes import agent
from flowcore.testing import fake


@tool(approve=True)
def refund(dollars: int) -> str:
    return f"Paid {dollars}."


@attrs.frozen
class State:
    messages: Annotated[tuple[Message, ...], append] = (Message("user", "Refund me."),)


def model(chat):
    wish = Reply(tool_calls=(ToolCall("1", "refund", {"dollars": 90}),), usage=Usage(1000, 0))
    return chat.messages[-1].text if chat.messages[-1].role == "tool" else wish


flow = agent([refund])
handlers = fake(Chat, model) | toolbox(refund)
"""
OPTIONS = ("--handlers", "shop.py:handlers", "--state", "shop.py:State", "--json")
RUN, RESUME = ("run", "shop.py:flow", *OPTIONS), ("resume", "--flow", "shop.py:flow", *OPTIONS)


@pytest.fixture(autouse=True)
def shop(fresh_folder):
    Path("shop.py").write_text(SHOP)


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ("yes", "Paid 90."),
        ("No", "A person refused"),
        ('{"arguments": {"dollars": 40}}', "Paid 40."),
        ('{"reason": "Too late."}', "Too late."),
    ],
)
def test_an_approval_takes_other_arguments_or_a_reason(flowcore, text, told):
    [pending] = flowcore(*RUN).json["pending"]
    assert pending["call"] == {"id": "1", "name": "refund", "arguments": {"dollars": 90}}
    done = flowcore(*RESUME, "--answer", f"{pending['id']}={text}")
    assert told in done.json["state"]["messages"][-1]["content"]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("maybe", '{"reason": "..."}'),
        ('{"dollars": 40}', '{"arguments": {...}}'),
        ('{"arguments": {"dollars": "forty"}}', "Argument 'dollars'"),
        ('{"reason": ', "cannot be answered so"),
    ],
)
def test_a_wrong_answer_names_the_right_ones_and_the_call_still_waits(flowcore, text, said):
    [pending] = flowcore(*RUN).json["pending"]
    refused = flowcore(*RESUME, "--answer", f"{pending['id']}={text}")
    assert (refused.code, said in refused.err) == (2, True), refused
    assert flowcore(*RESUME).json["pending"] == [pending]


def test_a_limit_in_money_takes_prices(flowcore):
    assert "no price" in flowcore(*RUN, "--limit", "cost=0.5").json["error"]["message"]
    assert "has cost $1" in flowcore(*RESUME, "--limit", 'prices={"unknown": [1000, 0]}').json["error"]["message"]
    assert flowcore(*RESUME, "--limit", "cost=2").json["status"] == "paused"
