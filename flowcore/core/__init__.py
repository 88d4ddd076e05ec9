"""The semantics: no I/O, clock, threads or `await`. `flowcore` exports what users need of it."""

from flowcore.core.builtins import AskHuman, Builtin, Emit, Now, Random, RunAgain, RunDetails, RunInfo, Sleep
from flowcore.core.combinators import branch, each, loop, parallel
from flowcore.core.control import attempt, gather, race, retry, timeout
from flowcore.core.errors import (
    AnswerError,
    Cancelled,
    CodecError,
    Divergence,
    EffectError,
    FlowcoreError,
    FlowError,
    JournalError,
    LimitExceeded,
    MissingExtra,
    MissingHandler,
    NotDone,
    PatchError,
    RunBusy,
    ThreadBusy,
    WriteConflict,
    did_you_mean,
)
from flowcore.core.events import Pending
from flowcore.core.flows import Node, node
from flowcore.core.graph import Graph
from flowcore.core.handlers import Call, Handlers, current_call
from flowcore.core.limits import Limits
from flowcore.core.patch import Patch, required
from flowcore.core.request import Effect, Request, unrecorded
from flowcore.core.state import append, merge
from flowcore.core.subflows import subflow
from flowcore.core.traversal import END, START
from flowcore.core.usage import Usage

__all__ = [
    "END",
    "START",
    "AnswerError",
    "AskHuman",
    "Builtin",
    "Call",
    "Cancelled",
    "CodecError",
    "Divergence",
    "Effect",
    "EffectError",
    "Emit",
    "FlowError",
    "FlowcoreError",
    "Graph",
    "Handlers",
    "JournalError",
    "LimitExceeded",
    "Limits",
    "MissingExtra",
    "MissingHandler",
    "Node",
    "NotDone",
    "Now",
    "Patch",
    "PatchError",
    "Pending",
    "Random",
    "Request",
    "RunAgain",
    "RunBusy",
    "RunDetails",
    "RunInfo",
    "Sleep",
    "ThreadBusy",
    "Usage",
    "WriteConflict",
    "append",
    "attempt",
    "branch",
    "current_call",
    "did_you_mean",
    "each",
    "gather",
    "loop",
    "merge",
    "node",
    "parallel",
    "race",
    "required",
    "retry",
    "subflow",
    "timeout",
    "unrecorded",
]
