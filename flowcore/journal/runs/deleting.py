"""Deleting runs: one, a thread's, a user's, or the old ones."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from flowcore.core import JournalError, RunBusy
from flowcore.journal import batches
from flowcore.journal.database import Connection, Database, persist
from flowcore.journal.runs import rows
from flowcore.journal.runs.listing import LABELLED, Moment, conditions, encoded, seconds
from flowcore.journal.runs.summaries import HAS_ENDED

# So many runs go in one transaction. Runs that are under way then wait for a moment at most.
_AT_ONCE = 500


# A thread's last state is that of its last finished turn, whatever turns are under way after it.
_IS_OLD = f"""ended < ? AND status {HAS_ENDED} AND (thread IS NULL OR unbegun = 1 OR EXISTS (
    SELECT 1 FROM runs AS later WHERE later.thread = runs.thread
    AND ({rows.PLACE}, number) > (coalesce(runs.place, runs.number), runs.number)
    AND later.status {HAS_ENDED} AND later.unbegun = 0
))"""


class _Doomed(NamedTuple):
    number: int
    id: str
    status: str
    meta: str


def delete(
    database: Database, run_id: str | None, thread: str | None, meta: Mapping[str, Any] | None, before: Moment | None
) -> int:
    if (run_id is None) == (thread is None and meta is None and before is None):
        raise JournalError("Say what to delete: either a run's id, or any of thread=, meta= and before=.")
    labels = rows.labels(encoded(meta))
    if meta is not None and not labels:
        raise JournalError('An empty meta= would match every run. Say whose runs to delete, as in {"user": "ann"}.')
    tests: list[tuple[Any, ...]] = [(LABELLED, one) for one in labels]
    if run_id is not None:
        tests.append(("id = ?", rows.text(run_id)))
    if thread is not None:
        tests.append(("(thread = ? OR origin = ?)", rows.text(thread), rows.text(thread)))
    if before is not None:
        tests.append((_IS_OLD, seconds(before, "before")))
    deletion = _Deletion(database, run_id, thread, tests, sparing=before is not None)
    count, left = persist(deletion.begin)
    for start in range(0, len(left), _AT_ONCE):
        count += persist(partial(deletion.go_on, left[start : start + _AT_ONCE]))
    database.scrub()
    return count


class _Deletion(NamedTuple):
    """One that is `sparing` passes over a run that has an owner. Any other is refused if there is one."""

    database: Database
    run_id: str | None
    thread: str | None
    tests: list[tuple[Any, ...]]
    sparing: bool

    def begin(self) -> tuple[int, Sequence[_Doomed]]:
        """Find the runs and delete the first of them. Give how many that was, and those that are left."""
        with self.database.writing() as db:
            if self.thread is not None:
                self.database.exclude(db, f"thread:{self.thread}")
            if self.run_id is not None:
                rows.find(self.database, db, self.run_id)
            found = self._matching(db)
            for run in found[_AT_ONCE:]:
                if run.status == "running":
                    self._is_free(db, run)
            return self._remove(db, found[:_AT_ONCE]), found[_AT_ONCE:]

    def go_on(self, runs: Sequence[_Doomed]) -> int:
        with self.database.writing() as db:
            return self._remove(db, runs)

    def _matching(self, db: Connection) -> list[_Doomed]:
        """Forks come before their originals, so a deletion that was cut short finds the rest when it is repeated."""
        where, values = conditions(self.tests)
        forks = "UNION SELECT runs.id FROM runs JOIN found ON runs.forked_from = found.id"
        query = f"""
            WITH RECURSIVE found (id) AS (
                SELECT id FROM runs WHERE {where} {"" if self.sparing or self.run_id is not None else forks}
            )
            SELECT number, id, status, meta FROM runs WHERE id IN (SELECT id FROM found)
            ORDER BY CASE WHEN forked_from IS NULL THEN number ELSE -number END
        """
        return [_Doomed(*row) for row in db.execute(query, values).fetchall()]

    def _is_free(self, db: Connection, run: _Doomed) -> bool:
        self.database.exclude(db, f"run:{run.id}")
        owned = self.database.is_owned(db, run.number)
        # A copy can always be deleted by its id, since its Temporal may be gone for good.
        if not owned and run.status == "running" and self.run_id is None:
            owned = rows.is_temporals(self.database, db, run.number)
        if owned and not self.sparing:
            raise RunBusy(f"Run {run.id!r} is running, so nothing was deleted. Wait for it to end, or cancel it.")
        return not owned

    def _remove(self, db: Connection, runs: Sequence[_Doomed]) -> int:
        # A run that had failed may have been resumed since it was found.
        mark = f"UPDATE runs SET status = 'deleted' WHERE number = ? {f'AND status {HAS_ENDED}' * self.sparing}"
        gone = []
        for run in runs:
            if self._is_free(db, run) and db.execute(f"{mark} RETURNING number", (run.number,)).fetchall():
                gone.append(run.number)
                with suppress(ValueError, AttributeError):  # A damaged run can still be deleted.
                    for label in rows.labels(json.loads(run.meta)):
                        db.execute("DELETE FROM labels WHERE label = ? AND number = ?", (label, run.number))
                for table in ("orders", "pieces", "runs"):
                    db.execute(f"DELETE FROM {table} WHERE number = ?", (run.number,))
        batches.delete(db, gone)
        return len(gone)
