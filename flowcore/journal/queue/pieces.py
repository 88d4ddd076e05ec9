"""The text of calls in flight, for followers in other processes, and the one query by which those watch their runs.

Pieces are no part of a recording. They are written a few times a second, and dropped when their worker lets go of the
run. Each belongs to one `life` of its run, which is the position of the entry that the session began with.
"""

import json
from collections.abc import Collection, Iterable, Sequence
from typing import Literal, NamedTuple

from flowcore.journal.database import Connection, Database, persist
from flowcore.journal.queue.claiming import listed
from flowcore.journal.runs.summaries import ENDED

_BITS = 28  # A key is a life, and then a count of this many bits.
_ROWS_A_STATEMENT = 300


class Piece(NamedTuple):
    """More of the text or the reasoning of the effect at `address`, or the `"reset"` that takes both back."""

    address: str
    node: str
    kind: Literal["text", "reasoning", "reset"]
    text: str = ""


class Glance(NamedTuple):
    """How far a run has got. It is `settled` if it has ended or paused, and nothing is about to go on with it."""

    batches: int
    last_key: int
    unbegun: bool
    settled: bool


def key_of(life: int, count: int) -> int:
    return life << _BITS | count


def store(database: Database, new: Sequence[tuple[int, int, Sequence[Piece]]], over: Iterable[tuple[int, int]]) -> None:
    """Add `new` pieces by run and key, and drop those of the runs and lives that are `over`."""
    values = [(number, key, json.dumps(some)) for number, key, some in new]

    def transact() -> None:
        with database.writing() as db:
            for number, life in over:
                db.execute("DELETE FROM pieces WHERE number = ? AND key < ?", (number, key_of(life + 1, 0)))
            for start in range(0, len(values), _ROWS_A_STATEMENT):
                some = values[start : start + _ROWS_A_STATEMENT]
                insert = f"INSERT INTO pieces VALUES {', '.join(['(?, ?, ?)'] * len(some))} ON CONFLICT DO NOTHING"
                db.execute(insert, [value for row in some for value in row])

    persist(transact)


def read(db: Connection, number: int, after: int) -> list[tuple[int, Piece]]:
    """A run's pieces after a key, each with its life."""
    found = db.execute("SELECT key, text FROM pieces WHERE number = ? AND key > ? ORDER BY key", (number, after))
    return [(key >> _BITS, Piece(*piece)) for key, text in found.fetchall() for piece in json.loads(text)]


def glance(database: Database, db: Connection, numbers: Collection[int]) -> dict[int, Glance]:
    """A run that has been deleted is left out."""
    newer = """coalesce((SELECT max(key) FROM pieces WHERE pieces.number = runs.number), -1), unbegun,
        EXISTS (SELECT 1 FROM orders WHERE orders.number = runs.number AND refusal IS NULL)"""
    found = db.execute(f"""
        SELECT number, status,
        (SELECT max(key) FROM batches WHERE key >= runs.number << 32 AND key < (runs.number + 1) << 32),
        {newer if database.format(db) > 1 else "-1, 0, FALSE"} FROM runs WHERE number IN ({listed(numbers)})
    """).fetchall()
    glances = {}
    for number, status, last_batch, last_key, unbegun, has_orders in found:
        has_stopped = status in ENDED or (status == "paused" and not has_orders)
        settled = has_stopped and not database.is_owned(db, number)
        glances[number] = Glance((last_batch or 0) - (number << 32) + 1, last_key, bool(unbegun), settled)
    return glances
