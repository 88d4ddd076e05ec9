"""What replay, resume and fork have in common: a recording's entries by address, and a fork's patch."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from flowcore.core.addresses import without_attempts
from flowcore.core.builtins import AskHuman
from flowcore.core.errors import CodecError, divergence
from flowcore.core.flow import Site, commit, recorded_patch
from flowcore.core.machine import (
    Closed,
    Decision,
    Ended,
    Entry,
    Fiber,
    ForkPatch,
    Job,
    Open,
    Opened,
    Outcome,
    Past,
    Resumed,
    Started,
    Steps,
    Stopped,
    Visit,
    Write,
    amended,
    standing,
)
from flowcore.core.values import Matches, Patch, explain


class RecordedPast(Past):
    """Each table has an entry with its position in the recording. A resume that is `coming` has its say already."""

    def __init__(self, entries: Sequence[Entry], coming: Resumed | None = None) -> None:
        stands = list(standing([*entries, coming] if coming else entries))
        entries = amended([*entries, coming])[:-1] if coming else amended(entries)
        started = entries[0]
        assert isinstance(started, Started)
        self.entries, self.started = entries, started
        last = next(entry for entry in reversed(entries) if not isinstance(entry, Closed))
        self.ended = last if isinstance(last, Ended) else None
        self.outcomes: dict[str, tuple[int, Outcome]] = {}
        self.visits: dict[str, tuple[int, Visit]] = {}
        self.decisions: dict[str, tuple[int, Decision]] = {}
        self.opened: dict[str, list[tuple[int, Opened]]] = {}
        self.stops: list[tuple[int, Stopped]] = []
        self.fork_patch = started.fork_patch
        self.matches = Matches()
        self._patched: set[str] = set()
        for position, entry in stands:
            if isinstance(entry, Outcome | Visit | Decision):
                self.table_of(entry)[entry.address] = (position, entry)
            elif isinstance(entry, Opened):
                self.opened.setdefault(entry.address, []).append((position, entry))
            elif isinstance(entry, Stopped):
                self.stops.append((position, entry))

    def was_handled(self, emit: Job) -> bool | None:
        outcome = self.outcome_at(emit.address)
        return None if outcome is None else (outcome.source != "machine" or outcome.error is not None)

    def deadline(self, timer: Job) -> Opened | None:
        return next(reversed(self.opened_at(timer.address)), None)

    def enter(self, fiber: Fiber, address: str, name: str, write: Callable[[Patch[Any]], object]) -> Steps[None] | None:
        self.reach(fiber, address, name)
        return None

    def reach(self, fiber: Fiber, address: str, name: str) -> None:
        """Write a fork's patch if it belongs here, on every attempt."""
        patch = self.fork_patch
        if patch is None or address in self._patched or not is_at(patch.at, patch.by_name, address, name):
            return
        if {without_attempts(earlier) for earlier in self._patched} <= {without_attempts(address)}:
            self._patched.add(address)
            entry = Visit(f"{address}#patch", name, (), self.patch_writes(fiber, patch))
            write_again(fiber, entry, partial(commit, fiber, Site(name, "", Patch, kind="patch"), entry.address))

    def patch_writes(self, fiber: Fiber, patch: ForkPatch) -> tuple[Write, ...]:
        return patch.writes

    def table_of(self, entry: Outcome | Visit | Decision) -> dict[str, Any]:
        if isinstance(entry, Outcome):
            return self.outcomes
        return self.visits if isinstance(entry, Visit) else self.decisions

    def outcome_at(self, address: str) -> Outcome | None:
        _, outcome = self.outcomes.get(address, (0, None))
        return outcome

    def opened_at(self, address: str) -> list[Opened]:
        return [entry for _, entry in self.opened.get(address, ())]

    def check(self, job: Job, entry: Outcome | Opened, advice: str = "") -> None:
        """Raise `Divergence` unless `job` is the request that was recorded."""
        if not job.repeats(entry, self.matches):
            keyed = " Give a question a key= to be free to reword it." if entry.kind == AskHuman.request_tag else ""
            how = f"the {entry.kind} request differs.{keyed}{advice}{explain(entry.request, job.request_data)}"
            raise divergence(job.address, how)

    def still_open(self, job: Job) -> Open:
        """Leave `job` waiting as the recording does."""
        *_, last = opened = self.opened_at(job.address)
        self.check(job, last)
        assert last.why != "deadline"
        starts = sum(entry.why == "started" for entry in opened) if last.why == "started" else 0
        return Open(last.why, not self.logs_again, last.time if starts else None, starts)


def shape_of(entries: Sequence[Entry]) -> Any:
    """The shape of the flow that last had the run."""
    return next(entry.flow for entry in reversed(entries) if isinstance(entry, Started | Resumed) and entry.flow)


def write_again(fiber: Fiber, entry: Visit, write: Callable[[Patch[Any]], object]) -> None:
    try:
        patch = recorded_patch(fiber.schema, entry)
    except CodecError as error:
        raise fiber.scheduler.abort(divergence(entry.address, f"its recorded patch cannot be read: {error}.")) from None
    write(patch)


def is_at(at: str, by_name: bool, address: str, name: str) -> bool:
    return name == at if by_name else f"{without_attempts(address)}/".startswith(f"{at}/")
