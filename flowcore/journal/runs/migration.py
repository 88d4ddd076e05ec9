"""Bringing a journal of format 1 to format 2, inside the transaction of its first write.

A process of the release that wrote format 1 checks the format only when it connects. So the tables of format 2 refuse
what such a process would write: a batch with no checksum, and the deletion of a row that is not marked "deleted".
"""

import json
from collections.abc import Iterable
from contextlib import suppress

from flowcore.core import JournalError
from flowcore.journal import batches
from flowcore.journal.database import Connection, Database
from flowcore.journal.runs import rows
from flowcore.journal.runs.listing import recount
from flowcore.journal.runs.summaries import ON_TEMPORAL, SET_PROGRESS

COLUMNS = (
    *("in_doubt text", "error text", "usage text", "cost double precision DEFAULT 0", "pending text"),
    *("wake_at double precision", "note text", "forked_from text", "origin text", "queue text"),
    "place bigint",
    *(f"{column} integer NOT NULL DEFAULT 0" for column in ("tries", "blocked", "unbegun", "copied")),
)
"""What format 2 adds to `runs`, in words that both databases take."""

UNSENT = f"substr(queue, 1, {len(ON_TEMPORAL)}) = '{ON_TEMPORAL}' AND copied = 0 AND status = 'queued'"
ADDITIONS = (
    f"CREATE INDEX runs_by_place ON runs (thread, ({rows.PLACE}), number) WHERE thread IS NOT NULL",
    f"CREATE INDEX runs_unsent ON runs (queue) WHERE {UNSENT}",
    "CREATE INDEX runs_by_original ON runs (forked_from) WHERE forked_from IS NOT NULL",
    "CREATE INDEX runs_by_origin ON runs (origin) WHERE origin IS NOT NULL",
    "CREATE INDEX runs_due ON runs (queue, wake_at) WHERE queue IS NOT NULL AND wake_at IS NOT NULL AND blocked = 0",
    "CREATE INDEX runs_taken ON runs (queue) WHERE queue IS NOT NULL AND status = 'running'",
    "CREATE INDEX runs_blocked ON runs (queue) WHERE blocked = 1",
    """CREATE TABLE orders (number bigint NOT NULL, id text NOT NULL, kind text NOT NULL, text text NOT NULL,
    time double precision NOT NULL, refusal text, PRIMARY KEY (number, id))""",
    "CREATE TABLE pieces (number bigint NOT NULL, key bigint NOT NULL, text text NOT NULL, PRIMARY KEY (number, key))",
)
REFUSAL = "a newer flowcore has brought this journal to format 2, so upgrade flowcore here too"

_PAGE = "SELECT number, status, ended, meta FROM runs WHERE number > ? ORDER BY number LIMIT 1000"


def refuse_if_owned(database: Database, owned: Iterable[str]) -> None:
    """`owned` has the ids of the runs that have a live owner. In a journal of format 1, each is an older process."""
    if ids := list(owned):
        more = f" and {len(ids) - 3} more" if len(ids) > 3 else ""
        raise JournalError(
            f"{database.name} has format 1, which the first write changes, and a process of an older flowcore is still "
            f"running {', '.join(map(repr, ids[:3]))}{more} in it. Stop every process of the older release that uses "
            "this journal, or let its runs end, and try again. Nothing was changed."
        )


def fill(db: Connection) -> None:
    """Give each run of format 1 its summary, its labels and its checksums."""
    number = 0
    while page := db.execute(_PAGE, (number,)).fetchall():
        for number, status, ended, meta in page:
            started, progress = recount(db, number, status, ended)
            lineage = rows.lineage(db, started) if started else (None, None)
            update = f"UPDATE runs SET {SET_PROGRESS}, forked_from = ?, origin = ? WHERE number = ?"
            db.execute(update, (*progress, *lineage, number))
            with suppress(ValueError, AttributeError):  # One damaged run does not hold up the others.
                rows.label(db, number, json.loads(meta))
    batches.add_checksums(db)
