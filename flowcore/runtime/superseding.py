"""Storing a fork in its original's place. The original is owned throughout, so it cannot go on meanwhile."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

from flowcore.core import FlowError, JournalError
from flowcore.core.history import Superseding
from flowcore.core.machine import Log, Started, entry_of
from flowcore.journal import Journal, Recording
from flowcore.journal.writer import Writer
from flowcore.runtime.options import JournalLike, Setup
from flowcore.runtime.recorder import Recorder, borrow
from flowcore.runtime.session import Session
from flowcore.runtime.starting import NewRun, start


def open_superseding(
    fork_of: Callable[[Recording], NewRun], given: Recording, setup: Setup, journal: JournalLike | None
) -> Session:
    if journal is None:
        raise FlowError("supersede=True replaces a run in its journal. Pass that as journal=.")
    with ExitStack() as held:
        store, run_id = borrow(journal, held), given.run_id
        original = held.enter_context(store.claim(run_id))
        recording = store.recording(run_id)  # The one that was given may lack the run's latest effects.
        if recording.started != given.started:
            raise JournalError(f"The run {run_id!r} in {store.database.name} is another than this recording's.")
        if original.closed:
            raise JournalError(
                f"Run {run_id!r} is closed: it was superseded or cancelled for good, a later turn of its thread has "
                "begun, or it is a copy from Temporal. Fork it without supersede=True."
            )
        new = fork_of(Recording(recording.entries, given.state_class))
        assert isinstance(new.fork, Superseding)
        session = start(new, setup._replace(limits=setup.limits or recording.limits))
        recorder = _Successor(store, original, new.fork, session.machine.log, held.pop_all())
    session.recorder, session.journal = recorder, store
    return session


class _Successor(Recorder):
    """It writes nothing until the fork has all the original's unsafe effects. Then one transaction swaps the two."""

    def __init__(self, journal: Journal, original: Writer, past: Superseding, log: Log, held: ExitStack) -> None:
        super().__init__(original, log, 0, held)
        self._create, self._past = partial(journal.create, supersedes=original), past
        self._original = original

    @property
    def is_behind(self) -> bool:
        return super().is_behind and not self._past.holds_back()

    def write(self, sync: bool = False) -> None:
        if self.is_behind and not self.written:
            self.is_open = False
            started, *entries = map(entry_of, self._log)
            assert isinstance(started, Started)
            self._writer = self._held.enter_context(self._create(started, entries=entries))
            self._original.release()
            self.is_open, self.written = True, 1 + len(entries)
        super().write(sync)
