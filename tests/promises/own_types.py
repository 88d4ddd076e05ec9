"""Runs of a user's own nodes, types and tools, and a cache, as a release stored them. They are never written again.

python -m tests.promises.own_types NEW_FOLDER
"""

import dataclasses
import sys
from datetime import date
from pathlib import Path
from typing import Annotated, Any

import attrs
from pydantic import BaseModel, Field, JsonValue

from flowcore import Journal, Patch, Request, node, resume, run
from flowcore.effects import AskHuman, Chat, Extract, Image, Message, tool
from flowcore.handlers import cache, toolbox
from flowcore.testing import fake


class Line(BaseModel):
    item: str = Field(alias="Item", description="What was bought.")
    count: int = Field(1, ge=1)


class Order(BaseModel):
    """What a customer wants."""

    lines: list[Line] = []
    due: date | None = None
    extra: JsonValue = None


@dataclasses.dataclass(frozen=True)
class Parcel:
    grams: int
    heavy: bool = dataclasses.field(init=False)

    def __post_init__(self):
        object.__setattr__(self, "heavy", self.grams > 1000)


class Approve:
    @attrs.frozen
    class Action:
        order: int


class Cancel:
    @attrs.frozen
    class Action:
        order: int


@attrs.frozen
class Desk:
    order: Order | None = None
    parcel: Parcel | None = None
    said: str = ""


@tool(approve=True)
def book(order: Order, action: Approve.Action | Cancel.Action, tags: Any, days: int = Field(3, le=7)) -> dict[int, Any]:
    """Book an order.

    Args:
        order: All of it.

    Only on weekdays.
    """
    return {len(order.lines): tags}


@tool(safe_to_repeat=True)
def photo(parcel: Annotated[Parcel, "What to show."]) -> Image:
    return Image(b"\x89PNG")


@attrs.frozen
class Decide(Request[str]):
    value: Approve.Action | Cancel.Action


SPECS = (book.spec, photo.spec)
ORDER = Order(lines=[Line(Item="tea")])


@node
def prepare(desk: Desk):
    return Patch(Desk, order=ORDER, parcel=Parcel(2000))


@node
def serve(desk: Desk):
    order = yield from Extract(Order, "Some tea, please.")
    yield from Chat("What can you do?", tools=[book, photo])
    yield from Decide(Approve.Action(7))
    booking = book.request(order, Approve.Action(7), ("a", {"$set": 1}))
    booked = yield from (yield from booking.approval())
    shown = photo.request(desk.parcel)
    told = [Message("user", booking.observation(booked)), Message("user", shown.observation((yield from shown)))]
    reply = yield from Chat(told, tools=SPECS)
    yield from AskHuman("Is that all?", Order, key="all")
    return Patch(Desk, said=reply.text)


FLOW, START = prepare >> serve, Desk(Order())


def handlers():
    return (
        fake(Chat, lambda _: "Booked.")
        | fake(Extract, lambda _: ORDER)
        | fake(Decide, lambda _: "ok")
        | toolbox(book, photo)
    )


def write(folder):
    with Journal(folder / "own-types.db") as journal:
        for name in ("approval", "question"):
            paused = run(FLOW, START, handlers().wrap(cache(folder / "own-cache.db")), journal=journal, run_id=name)
        resume(FLOW, journal, "question", handlers(), answers={paused.pending[0].id: True})
    (folder / "own-types.db-owners").unlink()


if __name__ == "__main__":
    write(Path(sys.argv[1]))
