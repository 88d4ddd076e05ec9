"""A support agent whose refunds wait for a person, for as long as that takes and across restarts.

    python examples/support_agent.py ask "Please refund order 1042."    # pauses, and the process ends
    python examples/support_agent.py approve                            # or: refuse

Runs are kept in support.db, and refunds in refunds.txt. FLOWCORE_MODEL picks the model, which is `local` by default.
"""

import os
import sys
from pathlib import Path
from typing import Annotated

import attrs

from flowcore import Journal, append, resume, run
from flowcore.effects import INJECTED, Injected, Message, tool
from flowcore.handlers import llm, toolbox
from flowcore.nodes import agent

ORDERS = {1042: "A blue kettle, $35, delivered on Monday.", 1043: "Two mugs, $12, not yet sent."}


@tool(safe_to_repeat=True)
def order_status(order: int) -> str:
    """Say what an order holds, and where it is."""
    return ORDERS.get(order, "There is no such order.")


@tool(approve=True)
def refund(order: int, ledger: Injected[Path] = INJECTED) -> str:
    """Refund an order."""
    if order not in ORDERS:
        return "There is no such order."
    with ledger.open("a") as file:
        print(order, file=file)
    return f"Order {order} is refunded."


@attrs.frozen
class Ticket:
    messages: Annotated[tuple[Message, ...], append] = ()


flow = agent([refund, order_status], system="You are a shop's support agent. Be brief.", max_turns=4)


def main(words: list[str], model) -> int:
    handlers = model | toolbox(refund, order_status, deps={"ledger": Path("refunds.txt")})
    with Journal("support.db") as journal:
        match words:
            case ["ask", text]:
                done = run(flow, Ticket((Message("user", text),)), handlers, journal=journal)
            case ["approve" | "refuse" as decision]:
                if not (waiting := journal.runs(status="paused", last=1)):
                    print("No refund is waiting.")
                    return 2
                done = resume(flow, journal, waiting[0].id, handlers)  # with no answer, this only says what is asked
                done = resume(flow, journal, done.id, handlers, answers={done.pending[0].id: decision == "approve"})
            case _:
                print(__doc__)
                return 2
    if done.status == "paused":
        print("Waiting for approval:", done.pending[0].request.question)
        return 3
    print(done.state.messages[-1].text)
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:], llm(os.environ.get("FLOWCORE_MODEL", "local"))))
