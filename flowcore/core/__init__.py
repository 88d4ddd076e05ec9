"""The semantics: no I/O, clock, threads or `await`."""

from flowcore.core.builtins import AskHuman, Builtin, Emit, Now, Random, RunAgain, RunDetails, RunInfo, Sleep
from flowcore.core.errors import (
    Cancelled,
    CodecError,
    EffectError,
    FlowcoreError,
    FlowError,
    MissingExtra,
    did_you_mean,
)
from flowcore.core.handlers import Call, Handlers, current_call
from flowcore.core.request import Effect, Request, unrecorded
from flowcore.core.usage import Usage
