"""Runs of the built-in nodes, and a cache, as a release stored them. Those of a release are never written again.

python -m tests.promises.built_ins NEW_FOLDER
"""

import sys
from pathlib import Path
from typing import Annotated

import attrs

from flowcore import EffectError, Journal, Patch, Usage, append, perform, run
from flowcore.effects import Chat, Embed, Extract, Hit, Message, Reply, Search, ToolCall, tool
from flowcore.handlers import cache, toolbox
from flowcore.nodes import agent, intent_classifier
from flowcore.nodes.ask import Question, ask
from flowcore.nodes.rag_chat import rag_chat, user_turn
from flowcore.steps.rag_chat import Reading, Suggestions
from flowcore.testing import fake

ASKED = "How long is the warranty?"
HITS = (
    Hit("k#2", "The warranty lasts three years.", 2.0, "Kettle", "acme/kettle.pdf", "document", {"page": 2}),
    Hit("k#3", "Descale it with vinegar.", 1.0, "Kettle", "acme/care.md", "document", {"headings": ["Care"]}),
)


@attrs.frozen
class Talk:
    messages: Annotated[tuple[Message, ...], append] = ()
    route: str = ""


@tool(approve=True)
def refund(order: int, cents: int = 500) -> str:
    """Pay an order back.

    Args:
        order: The order's number.
        cents: How much.

    Returns:
        What was done.

    Only for orders of this year.
    """
    return f"refunded {cents} of order {order}"


@tool
def purge(folder: str = "everything") -> str:
    """Delete a folder's records."""
    return f"purged {folder}"


def gate(state, call):
    return "ask" if call.arguments.get("folder") == "everything" else "allow"


def says(text):
    return Patch(Talk, messages=(Message("user", text),))


def answer(request):
    """A model that calls the tool which the user names. It is cut off if the user says so."""
    last = request.messages[-1]
    if request.tools and last.role == "user":
        name, _, how = last.text.partition(" ")
        call = ToolCall("", name, {"order": 7} if name == "refund" else {})
        return Reply("", (call,), Usage(20, 5), "length" if how else "tool_calls")
    if last.role == "tool":
        return Reply(f"I {last.text}.", usage=Usage(30, 6))
    return Reply("billing" if last.text == "My invoice is wrong" else "Three years [1].", usage=Usage(9, 3))


def extract(request):
    if request.schema is Suggestions:
        return Suggestions(("Which vinegar?",))
    return Reading(message=ASKED, search=(), kind="question")


def handlers():
    return fake(Chat, answer) | fake(Extract, extract) | fake(Search, lambda _: HITS) | toolbox(refund, purge)


SHOP = agent([refund, purge], "Be brief.", gate=gate)

RUNS = {
    "approval": (SHOP, says("refund")),
    "gated": (SHOP, says("purge")),
    "cut off": (SHOP, says("purge and be cut off")),
    "ask": (ask, Question(question=ASKED)),
    "rag_chat": (rag_chat, user_turn(ASKED)),
    "intent_classifier": (intent_classifier(["billing", "repairs"]), says("My invoice is wrong")),
}

CACHED = [
    (Chat(ASKED, system="Be brief.", model="small", max_tokens=50), Reply("Three years.", (ToolCall("1", "refund"),))),
    (Extract(Suggestions, ASKED), Suggestions(("Which vinegar?",))),
    (Search(ASKED, k=2), HITS),
    (Embed((ASKED,)), ((0.5, 0.25),)),
]


def write(folder):
    down = handlers() | fake(Chat, EffectError("The model is down."))
    with Journal(folder / "built-ins.db") as journal:
        for name, (flow, state) in RUNS.items():
            run(flow, state, handlers(), journal=journal, run_id=name, thread=name, raises=False)
            run(flow, state, down, journal=journal, run_id=f"{name}, failed", raises=False)
    (folder / "built-ins.db-owners").unlink()
    for request, reply in CACHED:
        perform(request, fake(type(request), lambda _, reply=reply: reply).wrap(cache(folder / "cache.db")))


if __name__ == "__main__":
    write(Path(sys.argv[1]))
