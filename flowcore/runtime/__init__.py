"""Running flows: the entry points, and the drivers that feed the machine."""

from flowcore.runtime.entry import afork, aperform, aresume, arun, fork, perform, redact, replay, resume, run
from flowcore.runtime.result import Run
from flowcore.runtime.streaming import Stream, stream, stream_resume

__all__ = [
    "Run",
    "Stream",
    "afork",
    "aperform",
    "aresume",
    "arun",
    "fork",
    "perform",
    "redact",
    "replay",
    "resume",
    "run",
    "stream",
    "stream_resume",
]
