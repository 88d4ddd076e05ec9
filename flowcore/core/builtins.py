"""The requests that need no handler: time, chance, progress and questions."""

import math
from typing import Any, TypeAlias, overload

import attrs
from typing_extensions import TypeVar

from flowcore.core.errors import FlowError
from flowcore.core.request import Request

T = TypeVar("T", default=Any)


def check_seconds(seconds: float, what: str) -> float:
    """`seconds` as a float, if it is a length of time."""
    if isinstance(seconds, bool) or not isinstance(seconds, int | float) or math.isnan(seconds):
        raise FlowError(f"{what} takes a number of seconds, not {seconds!r}.")
    return float(seconds)


@attrs.frozen
class Now(Request[float]):
    """The time, in seconds since the epoch."""

    safe_to_repeat = True


@attrs.frozen
class Random(Request[float]):
    """A number from 0 up to, but not including, 1."""

    safe_to_repeat = True


@attrs.frozen
class Sleep(Request[None]):
    """Wait. Replays and simulations do not."""

    safe_to_repeat = True
    seconds: float

    def __attrs_post_init__(self) -> None:
        check_seconds(self.seconds, "Sleep")


@attrs.frozen
class Timeout(Request[None]):
    """The timer behind `timeout`. It is recorded only when it runs out, or guards a question."""

    safe_to_repeat = True
    seconds: float


@attrs.frozen
class Checkpoint(Request[None]):
    """A break in a long stretch of pure nodes, at which timers, limits and cancellation take effect."""

    safe_to_repeat = True
    request_tag = "Breath"  # This is its name in recordings.


@attrs.frozen
class Emit(Request[None]):
    """Tell observers and streams about progress."""

    safe_to_repeat = True
    value: Any


@attrs.frozen
class RunDetails:
    """The reply to `RunInfo`. `round` counts the innermost loop from 0; `deadline` is in seconds since the epoch."""

    run_id: str
    thread: str | None
    address: str
    round: int
    deadline: float | None


@attrs.frozen
class RunInfo(Request[RunDetails]):
    """Which run this is, and where in it."""

    safe_to_repeat = True


@attrs.frozen(init=False)
class AskHuman(Request[T]):
    """Ask a person for a value of the type `reply`. Unless a handler answers, the run pauses.

    With a `key`, the question can be reworded without stranding the runs that wait on it.
    """

    safe_to_repeat = True
    question: str
    reply: type[T] = str  # type: ignore[assignment]
    key: str | None = None

    @overload
    def __init__(self: "AskHuman[str]", question: str, *, key: str | None = None) -> None: ...
    @overload
    def __init__(self, question: str, reply: type[T], *, key: str | None = None) -> None: ...
    @overload
    def __init__(self: "AskHuman[Any]", question: str, reply: Any, *, key: str | None = None) -> None: ...
    def __init__(self, question: str, reply: Any = str, *, key: str | None = None) -> None:
        self.__attrs_init__(question, reply, key)

    def reply_type(self) -> Any:
        return self.reply


@attrs.frozen
class RunAgain:
    """The answer that performs an effect which is in doubt, or an unsafe one that paused a fork."""


Builtin: TypeAlias = Now | Random | Sleep | Emit | RunInfo | AskHuman[Any]
NEED_NO_HANDLER = frozenset({Now, Random, Sleep, Timeout, Checkpoint, Emit, RunInfo, AskHuman})
