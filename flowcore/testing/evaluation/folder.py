"""The folder of an evaluation. It has each finished run, and a mark for as long as the evaluation is unfinished.

Only an unfinished evaluation is taken up again. Nothing can tell whether the model or the index behind some handlers
has changed, so the runs of a finished one might be stale.
"""

from os import PathLike
from pathlib import Path

from flowcore.core import JournalError
from flowcore.journal import Journal, Recording

JOURNAL = "trials.db"


class Folder:
    def __init__(self, path: str | PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self._mark = self.path / "unfinished"
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            if not self._mark.exists():
                for suffix in ("", "-wal", "-shm"):
                    (self.path / f"{JOURNAL}{suffix}").unlink(missing_ok=True)
                self._mark.write_text(f"An evaluation that is started in this folder goes on from {JOURNAL}.\n")
        except OSError as error:
            raise JournalError(f"{self.path} cannot be written: {error.strerror}. Name another folder.") from None
        self.journal = Journal(self.path / JOURNAL)

    def find(self, run_id: str) -> Recording | None:
        summary = self.journal.summary(run_id)
        return self.journal.recording(run_id) if summary and summary.status == "done" else None

    def keep(self, recording: Recording) -> None:
        """A copy cannot be resumed, so nobody can later give one of these runs the real handlers."""
        if self.journal.summary(recording.run_id):
            self.journal.delete(recording.run_id)
        self.journal.copy(recording)

    def finish(self) -> None:
        self._mark.unlink(missing_ok=True)
