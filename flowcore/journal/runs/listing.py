"""Finding the runs that match a filter, and giving their summaries."""

import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import date, datetime, time
from itertools import islice
from typing import Any, NamedTuple, TypeAlias

from flowcore.core import CodecError, JournalError, did_you_mean
from flowcore.core.machine import Entry, Started
from flowcore.core.values import encode
from flowcore.journal import batches
from flowcore.journal.database import Connection, Database
from flowcore.journal.runs import rows
from flowcore.journal.runs.summaries import STATUSES, UNFINISHED, Progress, RunSummary, Tally, is_on_temporal

Moment: TypeAlias = float | datetime | date
"""A time: seconds since the epoch, or a datetime or a date, which is local unless it has a time zone."""

_FIXED = "number, id, thread, flow, meta, started"
_ALL = f"{_FIXED}, forked_from, queue, {', '.join(Progress._fields)}"
_HAS_LABEL = "EXISTS (SELECT 1 FROM labels WHERE label = ? AND labels.number = runs.number)"
LABELLED = "number IN (SELECT number FROM labels WHERE label = ?)"
_WAITING = "pending IS NOT NULL AND status <> 'queued' AND status <> 'done'"
_BY_OWNER = ("running", "interrupted")  # No column tells these two apart.
_MOST_ROWS = (1 << 63) - 1


class Filter(NamedTuple):
    """`Journal.runs` describes these."""

    id: str | None = None
    status: str | None = None
    thread: str | None = None
    meta: Mapping[str, Any] | None = None
    flow: str | None = None
    since: Moment | None = None
    before: Moment | None = None
    waiting: bool | None = None
    forked_from: str | None = None
    older_than: str | None = None


def summaries(database: Database, wanted: Filter, last: int | None) -> list[RunSummary]:
    """The runs that match, newest first."""
    most = _MOST_ROWS if last is None else min(max(0, int(last)), _MOST_ROWS)
    by_owner = wanted.status in _BY_OWNER
    with database.reading() as db:
        found = list(_read(database, db, wanted, _MOST_ROWS if by_owner else most))
        ownerless = {n for n, run in found if _needs_owner(run) and not database.is_owned(db, n)}
    runs = (_without_owner(database, run) if number in ownerless else run for number, run in found)
    return list(islice((run for run in runs if not by_owner or wanted.status == run.status), most))


def count(database: Database, wanted: Filter) -> int:
    with database.reading() as db:
        if database.format(db) > 1 and wanted.status not in _BY_OWNER:
            where, values = conditions([*_tests(database, db, wanted), *_newer(wanted)])
            return int(db.execute(f"SELECT count(*) FROM runs WHERE {where}", values).fetchall()[0][0])
    return len(summaries(database, wanted, None))


def conditions(tests: list[tuple[Any, ...]]) -> tuple[str, list[Any]]:
    """The WHERE clause of `tests`, and its parameters. Each test is a condition, and then its own parameters."""
    return " AND ".join(test[0] for test in tests) or "TRUE", [value for test in tests for value in test[1:]]


def seconds(moment: Moment, name: str) -> float:
    if isinstance(moment, date):
        if moment.year in (date.min.year, date.max.year):  # Local time has no offset for these.
            return math.copysign(math.inf, moment.year - 1970)
        return (moment if isinstance(moment, datetime) else datetime.combine(moment, time())).timestamp()
    if isinstance(moment, bool) or not isinstance(moment, int | float) or math.isnan(moment):
        raise JournalError(f"{name}= takes a datetime, a date or seconds since the epoch, not {moment!r}.")
    return float(moment)


def encoded(meta: Mapping[str, Any] | None) -> dict[str, Any]:
    if not isinstance(meta, Mapping | None):
        raise JournalError(f'meta= takes a mapping, such as {{"user": "ann"}}, not a {type(meta).__name__}.')
    data: dict[str, Any] = encode(dict[str, Any], meta or {})
    return data


def summary_of(entries: Sequence[Entry]) -> RunSummary:
    """The summary of a run that no journal need have."""
    started = entries[0]
    assert isinstance(started, Started)
    fields = Tally(entries).progress.fields()
    fields |= {"meta": started.meta, "forked_from": started.forked_from}
    flow = rows.flow_name(started.flow)
    return RunSummary(started.run_id, thread=started.thread, flow=flow, started=started.time, **fields)


def _needs_owner(run: RunSummary) -> bool:
    return run.status == "running" and not is_on_temporal(run.queue)


def _without_owner(database: Database, run: RunSummary) -> RunSummary:
    """A run whose row says "running", and that has no owner, was interrupted, or else has ended since it was read."""
    with database.reading() as db:
        return next((again for _, again in _read(database, db, Filter(run.id), 1, "interrupted")), run)


def _read(
    database: Database, db: Connection, wanted: Filter, most: int, running: str = "running"
) -> Iterator[tuple[int, RunSummary]]:
    """Each run's number and summary, in which a row's "running" is given as `running`."""
    tests = list(_tests(database, db, wanted))
    if database.format(db) < 2:
        found: Iterable[Any] = islice(_of_format_1(db, wanted, tests), most)
    else:
        found = _select(db, _ALL, tests + _newer(wanted), most)
    for number, run_id, thread, flow, meta, started, forked_from, queue, status, *progress in found:
        try:
            fields = Progress(running if status == "running" else status, *progress).fields()
            fields |= {"meta": json.loads(meta), "forked_from": forked_from, "queue": queue}
        except (CodecError, ValueError, TypeError):
            raise rows.damaged(database, run_id, "its summary cannot be read") from None
        yield number, RunSummary(id=run_id, thread=thread, flow=flow, started=started, **fields)


def _select(db: Connection, columns: str, tests: list[tuple[Any, ...]], most: int) -> list[Any]:
    where, values = conditions(tests)
    return db.execute(f"SELECT {columns} FROM runs WHERE {where} ORDER BY number DESC LIMIT {most}", values).fetchall()


def _tests(database: Database, db: Connection, wanted: Filter) -> Iterator[tuple[Any, ...]]:
    """The conditions on the columns that every format has."""
    if (status := wanted.status) not in (None, *(known := (*STATUSES, "unfinished"))):
        raise JournalError(f"A run has no status {status!r}. {did_you_mean(str(status), known)}")
    if not isinstance(wanted.flow, str | None):
        raise JournalError(f"flow= takes a flow's name, such as flow.name, not a {type(wanted.flow).__name__}.")
    for column, value in {"id": wanted.id, "thread": wanted.thread}.items():
        if value is not None:
            yield f"{column} = ?", rows.text(value)
    if status is not None:
        stored = UNFINISHED if status == "unfinished" else ["running" if status == "interrupted" else status]
        yield f"status IN ({', '.join('?' * len(stored))})", *stored
    if status not in (None, "done"):
        yield ("status <> 'done'",)  # SQLite uses a partial index only if the query repeats its condition.
    if wanted.since is not None:
        yield "started >= ?", seconds(wanted.since, "since")
    if wanted.before is not None:
        yield "started < ?", seconds(wanted.before, "before")
    if wanted.older_than is not None:
        yield "number < ?", rows.find(database, db, wanted.older_than).number


def _newer(wanted: Filter) -> list[tuple[Any, ...]]:
    """The conditions that need format 2."""
    # One label may be that of most runs, so SQLite is to start from any narrower index that there is.
    narrowed = wanted.thread or wanted.waiting or wanted.status not in (None, "done")
    labelled = _HAS_LABEL if narrowed else LABELLED
    tests: list[tuple[Any, ...]] = [(labelled, label) for label in rows.labels(encoded(wanted.meta))]
    if wanted.flow is not None:  # The command line keeps the name that it was given for a flow in `meta`.
        tests.append((f"(flow = ? OR {_HAS_LABEL})", rows.text(wanted.flow), *rows.labels({"flow": wanted.flow})))
    if wanted.waiting is not None:
        tests.append((_WAITING if wanted.waiting else f"NOT ({_WAITING})",))
    if wanted.forked_from is not None:
        tests.append(("forked_from = ?", rows.text(wanted.forked_from)))
    return tests


def _of_format_1(db: Connection, wanted: Filter, tests: list[tuple[Any, ...]]) -> Iterator[tuple[Any, ...]]:
    """The rows as format 2 would have them. Only the runs that are asked for have their entries read."""
    labels = set(rows.labels(encoded(wanted.meta)))
    if wanted.waiting is not None:
        tests = [*tests, ("status = 'paused'" if wanted.waiting else "status <> 'paused'",)]
    if wanted.forked_from is not None:
        tests = [*tests, ("(SELECT text FROM batches WHERE key = number << 32) LIKE ?", '%"forked_from":%')]
    for *fixed, status, ended in _select(db, f"{_FIXED}, status, ended", tests, _MOST_ROWS):
        number, _, _, flow, meta, _ = fixed
        if labels and not labels.issubset(rows.labels(json.loads(meta))):
            continue
        if wanted.flow in (None, flow) or wanted.flow == json.loads(meta).get("flow"):
            started, progress = recount(db, number, status, ended)
            if wanted.forked_from in (None, forked_from := started and started.forked_from):
                yield *fixed, forked_from, None, *progress


def recount(db: Connection, number: int, status: str, ended: float | None) -> tuple[Started | None, Progress]:
    """What a row of format 1 lacks, from its run's entries. A damaged run has only what its row says."""
    try:
        entries = batches.skim(db, number)
    except CodecError:
        entries = []
    started = next((entry for entry in entries if isinstance(entry, Started)), None)
    return started, Tally(entries).progress._replace(status=status, ended=ended)
