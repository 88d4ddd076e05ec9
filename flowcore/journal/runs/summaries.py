"""A run's summary, and the columns of its row that let a journal give it without reading the run's entries."""

import json
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import attrs

from flowcore.core import Usage
from flowcore.core.machine import Closed, Doubts, Ended, Entry, Failure, Opened, Outcome, Pending, Resumed
from flowcore.core.values import decode, untagged, writer
from flowcore.journal.spending import list_price

UNFINISHED = ("queued", "running", "sleeping", "interrupted", "paused")
ENDED = ("done", "failed", "cancelled")
STATUSES = UNFINISHED + ENDED
HAS_ENDED = f"IN {ENDED}"  # This follows `status` in SQL.

ON_TEMPORAL = "temporal:"
"""The queue of a run that lives on Temporal is this, and then its task queue."""

_NO_USAGE = Usage()


@attrs.frozen
class RunSummary:
    """A line of `Journal.runs`. Times are in seconds since the epoch, and `in_doubt` is as `Run` has it.

    `cost` is in US dollars, or None if a call has no known price. The request of each `pending` is JSON data, as
    `{"kind": ..., "fields": ...}`. `queue` is the flow's name if an `Engine` started the run, and so a worker will take
    it. `note` says why a worker left it as it was.
    """

    id: str
    status: str
    thread: str | None
    flow: str
    meta: Mapping[str, Any]
    started: float
    ended: float | None
    in_doubt: tuple[str, ...] = ()
    error: Failure | None = None
    usage: Usage = _NO_USAGE
    cost: float | None = 0.0
    pending: tuple[Pending, ...] = ()
    wake_at: float | None = None
    forked_from: str | None = None
    queue: str | None = None
    note: str | None = None


def is_on_temporal(queue: str | None) -> bool:
    return queue is not None and queue.startswith(ON_TEMPORAL)


def plain_request(kind: str, data: Any) -> dict[str, Any]:
    """A stored request as plain JSON, for a reader that does not have its class."""
    return {"kind": kind, "fields": untagged(data, attributes=False)}


class Progress(NamedTuple):
    """The columns of a run's row that change as it goes, as they are stored."""

    status: str = "running"
    ended: float | None = None
    in_doubt: str | None = None
    error: str | None = None
    usage: str | None = None
    cost: float | None = 0.0
    pending: str | None = None
    wake_at: float | None = None
    note: str | None = None

    def fields(self) -> dict[str, Any]:
        """These columns as `RunSummary` has them. While a run is running, its unsafe calls are not in doubt."""
        from flowcore.effects import ToolCall  # A program that only runs flows need not wait for that import.

        pending = json.loads(self.pending) if self.pending and self.status != "queued" else ()  # It has been answered.
        return self._asdict() | {
            "in_doubt": tuple(json.loads(self.in_doubt)) if self.in_doubt and self.status != "running" else (),
            "error": self.error and decode(Failure, json.loads(self.error)),
            "usage": Usage(**json.loads(self.usage)) if self.usage else _NO_USAGE,
            "pending": tuple(Pending(*one, call=call and ToolCall(**call)) for *one, call in pending),
        }


SET_PROGRESS = ", ".join(f"{column} = ?" for column in Progress._fields)


class Tally:
    """What a run has come to, after the entries that it has been shown."""

    def __init__(self, entries: Iterable[Entry] = ()) -> None:
        self._doubts = Doubts()
        self._usage = _NO_USAGE
        self._cost: float | None = 0.0
        self._opened: dict[str, Opened] = {}
        self._end: Ended | Closed | None = None
        self.update(entries)

    def update(self, entries: Iterable[Entry]) -> None:
        self._doubts.update(entries := tuple(entries))
        for entry in entries:
            if isinstance(entry, Outcome) and entry.error is None:
                self._opened.pop(entry.address, None)
            if isinstance(entry, Outcome) and (entry.usage.total_tokens or entry.cost):
                self._usage += entry.usage
                cost = entry.cost
                if cost is None and self._cost is not None and entry.model:  # Format 1 recorded none.
                    cost = list_price(entry.model, entry.usage, entry.time)
                self._cost = None if cost is None or self._cost is None else self._cost + cost
            elif isinstance(entry, Opened):
                self._opened[entry.address] = entry
            elif isinstance(entry, Resumed) and entry.upgrade:
                self._opened = {entry.upgrade.moved.get(at, at): opened for at, opened in self._opened.items()}
            self._end = entry if isinstance(entry, Ended | Closed) else None

    @property
    def progress(self) -> Progress:
        end, doubts = self._end, self._doubts.addresses
        so_far = Progress(
            in_doubt=json.dumps(doubts) if doubts else None, usage=_stored(self._usage, _NO_USAGE), cost=self._cost
        )
        if end is None:
            return so_far
        if isinstance(end, Closed):
            return so_far._replace(status="cancelled", ended=end.time)
        pending = [(one.id, one.kind, self._request(one.address), one.call) for one in end.pending]
        return so_far._replace(
            status=end.status,
            ended=end.time,
            error=_stored(end.error, None),
            pending=json.dumps(pending) if pending else None,
            wake_at=end.wake_at if end.status == "paused" else None,
        )

    def _request(self, address: str) -> Any:
        opened = self._opened.get(address)
        return opened and plain_request(opened.kind, opened.request)


def _stored(value: Any, usual: Any) -> str | None:
    return None if value == usual else json.dumps(writer(type(value), True)(value))
