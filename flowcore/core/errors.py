"""Everything that flowcore raises."""

from collections.abc import Iterable
from typing import Any

from flowcore.core.usage import Usage


class FlowcoreError(Exception):
    """The base of flowcore's errors. Its message says what to do, so the command line prints it with no traceback."""


class FlowError(FlowcoreError):
    """A flow is malformed, or was given something that it cannot run with."""


class MissingHandler(FlowError):
    """A node makes a request that none of the run's handlers answers."""


class MissingExtra(FlowcoreError, ImportError):
    """A feature needs an optional dependency that is not installed."""

    def __init__(self, feature: str, extra: str) -> None:
        super().__init__(f"{feature} needs flowcore's {extra!r} extra. Install it: pip install 'flowcore[{extra}]'")
        self._given = (feature, extra)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._given


class PatchError(FlowcoreError):
    """A node returned something that cannot be written to the state."""


class WriteConflict(PatchError):
    """Two nodes that may run at once wrote one field, and at least one of them overwrote it."""


class CodecError(FlowcoreError):
    """A value is not of its declared type, or would not come back from a recording as it went in."""


class LimitExceeded(FlowcoreError):
    """The run reached one of its `Limits`. It can be resumed under higher ones."""


class Divergence(FlowcoreError):
    """The code no longer does what the recording says it did. `address` is where they part."""

    def __init__(self, message: str, address: str = "") -> None:
        super().__init__(message)
        self.address = address


def divergence(address: str, how: str) -> Divergence:
    return Divergence(f"The code parts from the recording at {repr(address) if address else 'its end'}: {how}", address)


class JournalError(FlowcoreError):
    """A journal or a recording cannot be read or written, or does not hold what was asked for."""


class RunBusy(JournalError):
    """The run has a live owner."""


class ThreadBusy(JournalError):
    """The thread's previous run has not ended."""


class AnswerError(FlowcoreError):
    """An answer is of the wrong type, or its question is not waiting for one."""


class NotDone(FlowcoreError):
    """A run's result was read, but the run is paused or was cancelled."""


class Cancelled(BaseException):
    """Thrown at a node's `yield` when its work is no longer wanted. Effects in its `finally` still run."""


class Halt(BaseException):
    """Unwinds the nodes of a run that goes no further. Unlike `Cancelled`, it lets no clean-up effect run."""


class EffectError(FlowcoreError):
    """An effect failed. A node sees the same error live and replayed.

    `transient` says that trying again may help, after `retry_after` seconds if the server named a time.
    `in_doubt` says that an unsafe effect may have happened all the same; left out, it follows `transient`
    for unsafe effects. `partial` is the text that had arrived, and `usage` what the failure cost.
    """

    # These also serve a subclass whose constructor does not call this one.
    message, kind, partial = "", "error", ""
    transient = in_doubt = doubt_stated = False
    retry_after: float | None = None
    usage = Usage()
    address = ""  # This is the effect that failed, unless a step raised the error itself.
    unconfirmed = False  # This is set by flowcore: see `Failure`.

    def __init__(
        self,
        message: str,
        *,
        kind: str = "error",
        transient: bool = False,
        in_doubt: bool | None = None,
        retry_after: float | None = None,
        usage: Usage | None = None,
        partial: str = "",
    ) -> None:
        super().__init__(message)
        self.message = message
        self.kind = kind
        self.transient = transient
        self.in_doubt = bool(in_doubt)
        self.doubt_stated = in_doubt is not None
        self.retry_after = retry_after
        self.usage = usage or Usage()
        self.partial = partial


def text_of(error: BaseException) -> str:
    """An exception's message, even if its `__str__` is broken."""
    try:
        return str(error)
    except Exception:
        return "(its message cannot be read)"


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """The end of an error message: the nearest known name, or else the names that there are."""
    from difflib import get_close_matches

    names = list(known)
    by_case = {name.casefold(): name for name in names}
    if close := get_close_matches(word.casefold(), by_case, n=1):
        return f"Did you mean {by_case[close[0]]!r}?"
    shown = ", ".join(map(repr, names[:20])) + (", ..." if len(names) > 20 else "")
    return f"Choose from: {shown}." if names else "There are none to choose from."
