"""How a process tells the workers of others that there is work: by PostgreSQL's LISTEN and NOTIFY.

A bell only spares a worker the wait for its next look, so nothing is lost if it is not heard. SQLite has none.
"""

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from flowcore.core import JournalError
from flowcore.journal.database import Database
from flowcore.journal.sharing import hash_of

_CHANNEL = "flowcore"
_NAP = 1.0


def ring(database: Database, db: Any, queue: str) -> None:
    """Ring once the transaction has been committed.

    Inside it, NOTIFY would hold a lock of the whole server until the commit is on disk, so commits would go one by one.
    """
    if database.remote:
        db.afterwards.append(("SELECT pg_notify(?, ?)", (_CHANNEL, hash_of(queue))))


def listen(database: Any, queue: str, on_ring: Callable[[], None], stop: threading.Event) -> None:
    """Call `on_ring` for each ring, and whenever one may have been missed, until `stop` is set."""
    import psycopg

    name = hash_of(queue)
    while not stop.is_set():
        with suppress(JournalError, psycopg.Error), database.connect() as link:
            link.execute(f"LISTEN {_CHANNEL}")
            on_ring()
            while not stop.is_set():
                for notice in link.notifies(timeout=_NAP):
                    if notice.payload == name and not stop.is_set():
                        on_ring()
        stop.wait(_NAP)
