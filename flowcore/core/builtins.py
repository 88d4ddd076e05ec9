"""The requests that need no handler: time, chance, progress and questions."""

import math
from collections.abc import Mapping
from typing import Any, Protocol, TypeAlias, overload

import attrs
from typing_extensions import TypeVar

from flowcore.core.editions import ADDED
from flowcore.core.errors import CodecError, FlowError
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
    # This is the run's `meta["user"]`.
    user: str | None = attrs.field(default=None, kw_only=True, eq=False, metadata=ADDED)
    # The whole run has spent these. The cost is in US dollars, and is None once a model has had no known price.
    tokens: int = attrs.field(default=0, kw_only=True, eq=False, metadata=ADDED)
    cost: float | None = attrs.field(default=0.0, kw_only=True, eq=False, metadata=ADDED)
    # This says whether one of the budgets around the node is spent.
    over_budget: bool = attrs.field(default=False, kw_only=True, eq=False, metadata=ADDED)


@attrs.frozen
class RunInfo(Request[RunDetails]):
    """Which run this is, and where in it."""

    safe_to_repeat = True


@attrs.frozen
class Allow:
    """The answer that approves a tool call. With `arguments`, the tool gets those in place of the model's."""

    arguments: Mapping[str, Any] | None = attrs.field(default=None, hash=False)


@attrs.frozen
class Deny:
    """The answer that refuses a tool call. The model is told the `reason`."""

    reason: str = ""

    def __bool__(self) -> bool:
        return False


class Proposal(Protocol):
    """The tool call that a question asks leave for."""

    @property
    def call(self) -> Any: ...

    def check(self, arguments: Mapping[str, Any], /) -> None:
        """Raise `CodecError` unless the tool takes these."""


@attrs.frozen(init=False)
class AskHuman(Request[T]):
    """Ask a person for a value of the type `reply`. Unless a handler answers, the run pauses.

    With a `key`, the question can be reworded without stranding the runs that wait on it.
    """

    safe_to_repeat = True
    question: str
    reply: type[T] = str  # type: ignore[assignment]
    key: str | None = None
    # An approval has this. It is not recorded, since it says no more than the question does.
    proposal: Proposal | None = attrs.field(default=None, eq=False, repr=False, metadata={"recorded": False, **ADDED})

    @overload
    def __init__(self: "AskHuman[str]", question: str, *, key: str | None = None) -> None: ...
    @overload
    def __init__(self, question: str, reply: type[T], *, key: str | None = None) -> None: ...
    @overload
    def __init__(
        self: "AskHuman[Any]", question: str, reply: Any, *, key: str | None = None, proposal: Proposal | None = None
    ) -> None: ...
    def __init__(
        self, question: str, reply: Any = str, *, key: str | None = None, proposal: Proposal | None = None
    ) -> None:
        self.__attrs_init__(question, reply, key, proposal)

    def reply_type(self) -> Any:
        return self.reply

    def _recorded_type(self) -> Any:
        return self.reply_type() if self.proposal is None else bool | Allow | Deny

    @property
    def call(self) -> Any:
        """The `ToolCall` that this asks leave for, or None if it is no approval."""
        return self.proposal and self.proposal.call

    def as_reply(self, value: Any, /) -> Any:
        if self.proposal is None or not isinstance(value, Mapping):
            return value
        # A misspelt refusal must never be read as an approval with nothing changed.
        if value.keys() == {"arguments"} and isinstance(value["arguments"], Mapping):
            return Allow(value["arguments"])
        if value.keys() == {"reason"}:
            return Deny(value["reason"])
        raise CodecError('an approval takes true, false, {"arguments": {...}} to allow, or {"reason": "..."} to deny')


@attrs.frozen
class RunAgain:
    """The answer that performs an effect which is in doubt, or an unsafe one that paused a fork."""


Builtin: TypeAlias = Now | Random | Sleep | Emit | RunInfo | AskHuman[Any]
NEED_NO_HANDLER = frozenset({Now, Random, Sleep, Timeout, Checkpoint, Emit, RunInfo, AskHuman})
