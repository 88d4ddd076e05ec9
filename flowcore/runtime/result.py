"""What a run gives back."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, Literal

from typing_extensions import TypeVar

from flowcore.core import JournalError, NotDone
from flowcore.core.machine import (
    Doubts,
    Draft,
    Entry,
    Job,
    Log,
    Opened,
    OpenedDraft,
    Outcome,
    Pending,
    Started,
    Upgrade,
    entry_of,
)
from flowcore.display import Displayable
from flowcore.journal import Journal, Recording, RunUsage

if TYPE_CHECKING:
    from returns.result import Result

S = TypeVar("S", default=Any)


class Run(Displayable, Generic[S]):
    """A run that has ended or paused. Only the replay of a recording that stops short is "interrupted"."""

    id: str
    status: Literal["done", "paused", "failed", "cancelled", "interrupted"]
    last_state: S
    """The state as far as the run got, whatever its status."""
    error: BaseException | None = None
    pending: tuple[Pending, ...] = ()
    wake_at: float | None = None
    """When the first timeout of a pending question runs out, in seconds since the epoch."""

    def __init__(
        self,
        run_id: str,
        status: Literal["done", "paused", "failed", "cancelled", "interrupted"],
        last_state: S,
        log: Sequence[Entry | Draft],
    ) -> None:
        self.id, self.status, self.last_state, self._log = run_id, status, last_state, log

    @property
    def state(self) -> S:
        """The final state. Unless the run is done, this raises: read `last_state` for how far it got."""
        if self.status != "done":
            raise self._why_not()
        return self.last_state

    @property
    def result(self) -> "Result[S, Exception]":
        from returns.result import Failure, Success

        return Success(self.last_state) if self.status == "done" else Failure(self._why_not())

    @cached_property
    def recording(self) -> Recording:
        """All that the run did. A journaled run of over 10,000 entries reads this from its journal, on first use."""
        entries = [*map(entry_of, self._log)]
        if isinstance(self._log, Log) and self._log.dropped:
            entries = self._read_back(entries[0])[: self._log.size]
        return Recording(entries, type(self.last_state))

    def _read_back(self, started: Entry) -> list[Entry]:
        stored = self.journal.summary(self.id)
        if stored is None or not isinstance(started, Started) or stored.started != started.time:
            raise JournalError(
                f"Run {self.id!r} is too long to be kept in memory, and its journal no longer has it. "
                "Read .recording before you delete the run or the journal."
            )
        return [*self.journal.recording(self.id).entries]

    @cached_property
    def journal(self) -> Journal:
        """The journal that the run was given, or else one in memory that holds it."""
        journal, entries = Journal(), self.recording.entries
        with journal.create(self.recording.started) as writer:
            if entries[1:]:
                writer.write(list(entries[1:]))
        return journal

    @property
    def in_doubt(self) -> tuple[str, ...]:
        """The addresses of the unsafe effects that may or may not have happened. Even a done run can have some."""
        if isinstance(self._log, Log) and self._log.dropped:
            return Doubts(map(entry_of, self._log)).addresses
        unsafe = any(isinstance(item, Opened | OpenedDraft) for item in self._log)
        return self.recording.in_doubt if unsafe else ()

    @property
    def upgrade(self) -> Upgrade | None:
        """The nodes that were `skipped`, `removed` and `renamed`, if the run has been upgraded."""
        return self.recording.upgrade

    @cached_property
    def usage(self) -> RunUsage:
        return RunUsage.of(item for item in self._log if isinstance(item, Job | Outcome))

    def __repr__(self) -> str:
        waits = f", waiting for {', '.join(pending.id for pending in self.pending)}" if self.pending else ""
        doubts = f", in doubt: {', '.join(self.in_doubt)}" if self.in_doubt else ""
        return f"<Run {self.id}: {self.status}{waits}{doubts}>"

    def _why_not(self) -> Exception:
        if self.status == "failed" and isinstance(self.error, Exception):
            return self.error
        answers = f", answers={{{self.pending[0].id!r}: ...}}" if self.pending else ""
        return NotDone(
            f"Run {self.id!r} is {self.status}, so it has no final state. Read .last_state, "
            f"or go on with resume(flow, journal, {self.id!r}, handlers{answers})."
        )
