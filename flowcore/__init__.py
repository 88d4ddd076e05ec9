"""LLM pipelines and agents as pure functions: test them with no model, resume them safely, replay them exactly."""

from importlib import import_module
from typing import TYPE_CHECKING

from flowcore.display import Displayable as _Displayable

if TYPE_CHECKING:
    from flowcore.core import (
        END,
        START,
        AnswerError,
        Budget,
        Cancelled,
        CodecError,
        Divergence,
        Effect,
        EffectError,
        FlowcoreError,
        FlowError,
        Graph,
        Handlers,
        JournalError,
        LimitExceeded,
        Limits,
        MissingExtra,
        MissingHandler,
        Node,
        NotDone,
        Patch,
        PatchError,
        Pending,
        Request,
        RunAgain,
        RunBusy,
        ThreadBusy,
        Usage,
        WriteConflict,
        append,
        attempt,
        branch,
        current_call,
        each,
        gather,
        loop,
        merge,
        node,
        parallel,
        race,
        required,
        retry,
        subflow,
        timeout,
        within,
    )
    from flowcore.journal import Journal, Recording, diff
    from flowcore.runtime import (
        Engine,
        Run,
        Stream,
        afork,
        aperform,
        aresume,
        arun,
        fork,
        perform,
        redact,
        replay,
        resume,
        run,
        stream,
        stream_resume,
    )
else:

    def __getattr__(name: str) -> object:
        """Each package is imported when it is first needed: `flowcore --help` needs none, and a module of nodes one."""
        for package in ("core", "journal", "runtime") if name in __all__ else ():
            if name in (module := import_module(f"flowcore.{package}")).__all__:
                return globals().setdefault(name, getattr(module, name))
        raise AttributeError(f"module 'flowcore' has no attribute {name!r}", name=name, obj=import_module(__name__))

    def __dir__() -> list[str]:
        return list(__all__)


def _draw(subject: object) -> dict[str, str]:
    from flowcore.viewer.notebook import bundle_of

    return bundle_of(subject)


_Displayable._draw = _draw

__all__ = [
    "END",
    "START",
    "AnswerError",
    "Budget",
    "Cancelled",
    "CodecError",
    "Divergence",
    "Effect",
    "EffectError",
    "Engine",
    "FlowError",
    "FlowcoreError",
    "Graph",
    "Handlers",
    "Journal",
    "JournalError",
    "LimitExceeded",
    "Limits",
    "MissingExtra",
    "MissingHandler",
    "Node",
    "NotDone",
    "Patch",
    "PatchError",
    "Pending",
    "Recording",
    "Request",
    "Run",
    "RunAgain",
    "RunBusy",
    "Stream",
    "ThreadBusy",
    "Usage",
    "WriteConflict",
    "afork",
    "aperform",
    "append",
    "aresume",
    "arun",
    "attempt",
    "branch",
    "current_call",
    "diff",
    "each",
    "fork",
    "gather",
    "loop",
    "merge",
    "node",
    "parallel",
    "perform",
    "race",
    "redact",
    "replay",
    "required",
    "resume",
    "retry",
    "run",
    "stream",
    "stream_resume",
    "subflow",
    "timeout",
    "within",
]
