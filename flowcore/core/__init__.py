"""The semantics: no I/O, clock, threads or `await`. `flowcore` exports what users need of it."""

from flowcore.core.actions import forgotten
from flowcore.core.builtins import (
    NEED_NO_HANDLER,
    AskHuman,
    Breath,
    Builtin,
    Emit,
    Now,
    Random,
    RunAgain,
    RunDetails,
    RunInfo,
    Sleep,
    Timeout,
)
from flowcore.core.combinators import branch, each, loop, parallel
from flowcore.core.control import attempt, gather, race, retry, timeout
from flowcore.core.editions import edition
from flowcore.core.entries import Forgotten
from flowcore.core.errors import (
    AnswerError,
    Cancelled,
    CodecError,
    Divergence,
    EffectError,
    FlowcoreError,
    FlowError,
    Halt,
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
    text_of,
)
from flowcore.core.events import Pending
from flowcore.core.failures import as_effect_error
from flowcore.core.flows import Node, node
from flowcore.core.graph import Graph
from flowcore.core.handlers import CURRENT_CALL, Call, Handler, Handlers, Middleware, Next, current_call
from flowcore.core.limits import Limits
from flowcore.core.request import Asks, Effect, Request, Work, unrecorded
from flowcore.core.secrecy import spills_password
from flowcore.core.subflows import subflow
from flowcore.core.traversal import END, START
from flowcore.core.usage import Usage
from flowcore.core.values import Patch, append, merge, required

__all__ = [
    "CURRENT_CALL",
    "END",
    "NEED_NO_HANDLER",
    "START",
    "AnswerError",
    "AskHuman",
    "Asks",
    "Breath",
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
    "Forgotten",
    "Graph",
    "Halt",
    "Handler",
    "Handlers",
    "JournalError",
    "LimitExceeded",
    "Limits",
    "Middleware",
    "MissingExtra",
    "MissingHandler",
    "Next",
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
    "Timeout",
    "Usage",
    "Work",
    "WriteConflict",
    "append",
    "as_effect_error",
    "attempt",
    "branch",
    "current_call",
    "did_you_mean",
    "each",
    "edition",
    "forgotten",
    "gather",
    "loop",
    "merge",
    "node",
    "parallel",
    "race",
    "required",
    "retry",
    "spills_password",
    "subflow",
    "text_of",
    "timeout",
    "unrecorded",
]
