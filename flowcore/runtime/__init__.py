"""Running flows: the entry points, and the drivers that feed the machine."""

from typing import TYPE_CHECKING

from flowcore.runtime.entry import afork, aperform, aresume, arun, fork, perform, redact, replay, resume, run
from flowcore.runtime.result import Run
from flowcore.runtime.streaming import Stream, stream, stream_resume

if TYPE_CHECKING:
    from flowcore.runtime.engine import Engine
else:

    def __getattr__(name: str) -> object:
        """An engine needs asyncio, which takes longer to import than most runs take."""
        if name != "Engine":
            raise AttributeError(f"module 'flowcore.runtime' has no attribute {name!r}")
        from flowcore.runtime.engine import Engine

        return Engine


__all__ = [
    "Engine",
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
