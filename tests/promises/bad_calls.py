"""A run whose model calls a tool in many wrong and doubtful ways, as a release stored it. It is never written again.

python -m tests.promises.bad_calls NEW_FOLDER
"""

import dataclasses
import sys
from datetime import date
from pathlib import Path
from typing import Annotated, Any

import attrs
from annotated_types import Ge, MultipleOf, Predicate
from pydantic import BaseModel, Field

from flowcore import Journal, Patch, node, run
from flowcore.effects import AskHuman, Chat, Reply, ToolCall, tool
from flowcore.handlers import toolbox
from flowcore.steps import react
from flowcore.testing import fake


class Guest(BaseModel):
    name: str
    age: int = Field(0, ge=0)


class Pet(BaseModel):
    legs: int


@dataclasses.dataclass
class Room:
    floor: Annotated[int, Ge(1)]
    beds: int = 1

    def __post_init__(self):
        if self.beds > 4:
            raise ValueError("too many beds")


@attrs.frozen
class Desk:
    said: str = ""


@tool(safe_to_repeat=True)
def book(
    guest: Guest | None = None,
    who: Guest | Pet | None = None,
    room: Room | None = None,
    rooms: list[Room] = (),
    nights: int = Field(1, le=7),
    hour: Annotated[int, Field(le=23)] = 0,
    even: Annotated[int, MultipleOf(2), Predicate(bool)] = 2,
    rates: dict[float, int] | None = None,
    days: dict[int, date] | None = None,
    price: float = 0,
    note: Any = None,
) -> str:
    return "Booked."


@tool(approve=True)
def pay(cards: Any, tip: int = 0) -> str:
    return "Paid."


@tool(safe_to_repeat=True)
def greet(name: str = Field(description="Whom.")) -> str:
    """Greet a guest.

    Args:
        name: Whom.

    Be brief.
    """
    return "Hello."


VALUES = {
    "guest": [{"name": "A", "age": "36"}, {"name": 1, "age": -1}, {}, {"name": "A", "x": 1}, "A"],
    "who": [{"legs": "4"}, {"legs": 4}, {}, 3],
    "room": [{"floor": 0}, {}, {"floor": 1, "x": 1}, {"floor": 1, "beds": 9}, {"floor": "1"}, []],
    "rooms": [[{"floor": 0}], [{}], [{"floor": 1, "beds": 9}], [{"floor": 0, "x": 1}]],
    "nights": [9, "3"],
    "hour": [24, "3", 3.0],
    "even": [3, 0],
    "rates": [{"1.5": 1}, {"$dict": [[1.5, 1]]}],
    "days": [{"1": "2020-01-01"}, {"1": "soon"}, {"x": "2020-01-01"}, {" 1": "2020-01-01"}],
    "price": [{"$float": "inf"}, "1"],
    "note": [{"$set": 1}, {"$set": [1]}],
    "nothing": [1],
}
CALLS = [ToolCall("", "book", {name: value}) for name, values in VALUES.items() for value in values]
CALLS += [ToolCall("", "greet", {}), ToolCall("", "book", "{")]

# These are built before any run, and so under today's edition.
OPENING = Chat("What can you do?", tools=[book, greet])
PAYMENT, NOTE = pay.request(("visa", {"$set": 1})), book(note=(1, 2))


@node
def serve(desk: Desk):
    yield from OPENING
    yield from NOTE
    reaction = yield from react("Book a room.", [book, greet])
    yield from (yield from PAYMENT.approval())
    yield from AskHuman("Is that all?", bool, key="all")
    return Patch(Desk, said=reaction.answer)


def handlers():
    def reply(chat):
        return Reply("Done.") if chat.messages[-1].role == "tool" else Reply(tool_calls=tuple(CALLS))

    return fake(Chat, reply) | toolbox(book, greet, pay)


if __name__ == "__main__":
    with Journal(Path(sys.argv[1]) / "bad-calls.db") as journal:
        run(serve, Desk(), handlers(), journal=journal, run_id="bad")
    (Path(sys.argv[1]) / "bad-calls.db-owners").unlink()
