"""Recordings, and the stores that keep them."""

from flowcore.core.machine import (
    Closed,
    Decision,
    Ended,
    Entry,
    Opened,
    Outcome,
    Raised,
    Resumed,
    Started,
    Stopped,
    Visit,
)
from flowcore.journal.comparison import Diff, Difference, diff
from flowcore.journal.journal import Journal
from flowcore.journal.recording import Recording
from flowcore.journal.runs.summaries import RunSummary
from flowcore.journal.spending import RunUsage

__all__ = [
    "Closed",
    "Decision",
    "Diff",
    "Difference",
    "Ended",
    "Entry",
    "Journal",
    "Opened",
    "Outcome",
    "Raised",
    "Recording",
    "Resumed",
    "RunSummary",
    "RunUsage",
    "Started",
    "Stopped",
    "Visit",
    "diff",
]
