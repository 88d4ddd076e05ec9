"""A travel desk: a receptionist hands the traveller to specialists, whose bookings wait for approval.

    python examples/travel_desk.py "I need a flight from Basel to Oslo."
    python examples/travel_desk.py yes    # when a booking waits; or: no, or: no "It is too dear."

The offers and bookings are in travel.db, and the conversation is in desk-runs.db, so each command may be a new process.
FLOWCORE_MODEL picks the model, which is `local` by default.
"""

import os
import sqlite3
import sys
from contextlib import closing
from pathlib import Path
from typing import Annotated, Any, Literal

import attrs

from flowcore import Effect, Journal, Patch, append, current_call, resume, run
from flowcore.effects import INJECTED, Deny, Injected, Message, RunInfo, tool
from flowcore.handlers import llm, toolbox
from flowcore.nodes import agent, compact, team

Kind = Literal["flight", "hotel"]
Rows = list[dict[str, Any]]

TABLES = """
CREATE TABLE IF NOT EXISTS offers (id INTEGER PRIMARY KEY, kind TEXT, city TEXT, details TEXT, euros INTEGER);
CREATE TABLE IF NOT EXISTS bookings (key TEXT PRIMARY KEY, traveller TEXT, offer INTEGER, cancelled_by TEXT);
INSERT OR IGNORE INTO offers VALUES
    (1, 'flight', 'Oslo', 'From Basel, Monday 07:10', 140),
    (2, 'flight', 'Oslo', 'From Basel, Monday 18:45', 95),
    (3, 'flight', 'Porto', 'From Basel, Friday 12:20', 110),
    (4, 'hotel', 'Oslo', 'A room by the harbour, one night', 180),
    (5, 'hotel', 'Porto', 'A room in the old town, one night', 75);
"""


class Database:
    """Its tools run in the toolbox. No model is offered them, since they take the traveller's name on trust.

    Each write is marked with its call's idempotency key, so one that a crash cut off is safe to make again.
    """

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        with closing(sqlite3.connect(self.path)) as db:
            db.executescript(TABLES)

    def rows(self, sql: str, *values: object) -> Rows:
        with closing(sqlite3.connect(self.path)) as db, db:
            db.row_factory = sqlite3.Row
            return [dict(row) for row in db.execute(sql, values)]

    @tool(safe_to_repeat=True)
    def bookings_of(self, traveller: str) -> Rows:
        sql = "SELECT offers.* FROM bookings JOIN offers ON offer = id WHERE traveller = ? AND cancelled_by IS NULL"
        return self.rows(sql, traveller)

    @tool(safe_to_repeat=True)
    def add_booking(self, traveller: str, kind: Kind, offer: int) -> str:
        if not self.rows("SELECT id FROM offers WHERE id = ? AND kind = ?", offer, kind):
            return f"There is no {kind} {offer}. Search first."
        key = current_call().idempotency_key
        self.rows("INSERT OR IGNORE INTO bookings VALUES (?, ?, ?, NULL)", key, traveller, offer)
        return f"The {kind} {offer} is booked."

    @tool(safe_to_repeat=True)
    def drop_booking(self, traveller: str, offer: int) -> str:
        key = current_call().idempotency_key
        sql = "UPDATE bookings SET cancelled_by = ? WHERE traveller = ? AND offer = ? AND cancelled_by IS NULL"
        self.rows(sql, key, traveller, offer)
        was_booked = self.rows("SELECT key FROM bookings WHERE cancelled_by = ?", key)
        return "It is cancelled." if was_booked else "The traveller has no such booking."


def traveller() -> Effect[str, RunInfo]:
    """Who is served comes from the run's meta["user"], so a model cannot act for somebody else."""
    return (yield from RunInfo()).user or "guest"


@tool(safe_to_repeat=True)
def search(kind: Kind, city: str, db: Injected[Database] = INJECTED) -> Rows:
    """Find flights to a city, or hotels in it."""
    return db.rows("SELECT * FROM offers WHERE kind = ? AND lower(city) = lower(?)", kind, city.strip())


@tool(safe_to_repeat=True)
def my_bookings() -> Effect[Rows]:
    """List what the traveller has booked."""
    return (yield from Database.bookings_of((yield from traveller())))


@tool(approve=True)
def book_flight(offer: int) -> Effect[str]:
    """Book a flight by its id."""
    return (yield from Database.add_booking((yield from traveller()), "flight", offer))


@tool(approve=True)
def book_hotel(offer: int) -> Effect[str]:
    """Book a hotel by its id."""
    return (yield from Database.add_booking((yield from traveller()), "hotel", offer))


@tool(approve=True)
def cancel(offer: int) -> Effect[str]:
    """Cancel the traveller's booking of a flight or a hotel, by its id."""
    return (yield from Database.drop_booking((yield from traveller()), offer))


@attrs.frozen
class State:
    messages: Annotated[tuple[Message, ...], append] = ()


def clerk(job: str, tools: list[Any], **handoffs: str) -> Any:
    system = f"You work at a travel desk. {job} Be brief."
    return agent(tools, system, max_turns=6, handoffs=handoffs, context=compact(tokens=3000))


BACK = "Helps with all else."

flow = team(
    {
        "reception": clerk(
            "You list bookings, and hand all else to a specialist.",
            [my_bookings],
            flights="Finds, books and cancels flights.",
            hotels="Finds, books and cancels hotels.",
        ),
        "flights": clerk("You see to flights.", [search, book_flight, cancel, my_bookings], reception=BACK),
        "hotels": clerk("You see to hotels.", [search, book_hotel, cancel, my_bookings], reception=BACK),
    }
).named("travel_desk")


def handlers(database: Path = Path("travel.db")):
    """All but the model."""
    db = Database(database)
    return toolbox(search, db.bookings_of, db.add_booking, db.drop_booking, deps=db)


def main(words: list[str], model, user: str = "guest") -> int:
    everything = model | handlers()
    with Journal("desk-runs.db") as journal:
        # A turn that failed may fail again, so a new message leaves it behind.
        over = ("done", "cancelled", "failed") if words else ("done", "cancelled")
        unfinished = [turn for turn in journal.runs(thread=user, last=1) if turn.status not in over]
        # With no answer, a resume finishes what a crash cut off, or else only says what waits.
        done = resume(flow, journal, unfinished[0].id, everything) if unfinished else None
        match words, done.pending if done else ():
            case ["yes"], [waiting, *_]:
                done = resume(flow, journal, done.id, everything, answers={waiting.id: True})
            case ["no", *reason], [waiting, *_]:
                done = resume(flow, journal, done.id, everything, answers={waiting.id: Deny(" ".join(reason))})
            case [_, *_], ():
                said = Patch(State, messages=(Message("user", " ".join(words)),))
                done = run(flow, said, everything, journal=journal, thread=user, meta={"user": user})
    if done is None:
        print(__doc__)
        return 2
    if done.pending:
        call = done.pending[0].call
        print(f"Waiting for yes or no: {call.name} {dict(call.arguments)}")
        return 3
    answer = done.state.messages[-1]
    print(f"{answer.agent}: {answer.text}")
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:], llm(os.environ.get("FLOWCORE_MODEL", "local"))))
