"""A job: one request, from when a node makes it until it has an outcome, and then its record."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import attrs

from flowcore.core.builtins import NEED_NO_HANDLER, Breath, Emit, Sleep, Timeout
from flowcore.core.entries import NO_USAGE, Failure, Forgotten, Opened, Outcome
from flowcore.core.errors import AnswerError, Cancelled, CodecError, EffectError, FlowError, MissingHandler
from flowcore.core.failures import as_effect_error
from flowcore.core.request import Request
from flowcore.core.usage import Usage
from flowcore.core.values import (
    PRIMITIVES,
    Admit,
    Mismatch,
    accepted,
    admitter,
    brief,
    can_change,
    decode,
    explain,
    form_of,
    identity_of,
    in_format_1,
    name_of,
    per_type,
    writer,
)

if TYPE_CHECKING:
    from flowcore.core.fiber import Fiber, Frame

NO_SLOT = "The effect was cancelled while it waited for a slot."


class Phase:
    """Not an enum, whose members are several times as slow to read."""

    NEW = "new"  # waits its turn, or will never start
    KNOWN = "known"  # its outcome is on the agenda
    PARKED = "parked"  # waits for a person
    STARTED = "started"  # the driver has it
    OVER = "over"


class Reply:
    """How replies of one type are checked and kept."""

    def __init__(self, tp: Any) -> None:
        self.type = tp
        self.admit: Admit = admitter(tp)
        self.write = writer(tp)
        self.plain = tp if tp in PRIMITIVES else None
        # Such a reply is encoded at once, and its node gets a copy of its own to change.
        self.mutable = can_change(tp, containers=True)

    def read(self, data: Any) -> Any:
        value = decode(self.type, data)
        return value if self.mutable else self.admit(value, 0)


@per_type
def _replies(tp: Any) -> Reply:
    return Reply(tp)


class Kind:
    """All that is worked out once for a class of request."""

    def __init__(self, cls: type[Request[Any]]) -> None:
        if form_of(cls).kind != "record":
            raise FlowError(f"The request {cls.__name__} has no fields to record. Declare it with @attrs.frozen.")
        self.cls, self.tag = cls, cls.request_tag
        self.first = f"{self.tag}#0"  # the end of the address of a node's first
        self.admit = admitter(cls, True)
        self.write = writer(cls, True)
        self.mutable = can_change(cls)
        self.builtin = not NEED_NO_HANDLER.isdisjoint(cls.__mro__)
        self.counted = cls not in (Sleep, Timeout, Breath)  # against `Limits.concurrency`
        self.quiet = cls in (Emit, Timeout, Breath)  # observers hear of no such effect
        self.reply: Reply | None = None  # where it is the same for every request


@per_type
def _kind(cls: type[Request[Any]]) -> Kind:
    return Kind(cls)


def kind_of(request: object, node: str) -> Kind:
    if not isinstance(request, Request):
        raise FlowError(f"node {node!r} yielded {brief(request)}, which is no request. Use `yield from` on effects.")
    kind = _kind(type(request))
    if kind.reply is None and type(request).reply_type is Request.reply_type:
        kind.reply = Reply(request.reply_type())
    return kind


class Job:
    """The driver reads `request`, `address`, `safe` and `handler`, and fills in the timing, usage and model."""

    # Few jobs change these, so they cost nothing until one does.
    due: float | None = None  # when a timer runs out
    noted = False  # whether the recording has this timer's deadline
    waits_as: Any = None  # its `Waiting`, while parked
    log_size = -1  # when a breath began
    model: str | None = None
    clean_up = False  # whether it is unsafe, and was made after a cancellation
    pieces: list[str] | None = None  # of the text that observers have had
    source: Any = "handler"
    failure: Failure | None = None
    cancelled = False
    allowed = False  # A person has said that it is to start.
    no_slot = False  # It was cancelled in the queue.
    abandoned = False  # Its handler has been told to stop.
    _request_data: Any = None
    _reply_data: Any = None

    def __init__(self, fiber: "Fiber", kind: Kind, request: Request[Any], address: str, node: str) -> None:
        try:
            self.request: Request[Any] = kind.admit(request, 0)
        except Mismatch as error:
            raise CodecError(f"node {node!r} made a {kind.tag} that cannot be recorded: {error}.") from None
        self.fiber, self.kind, self.address = fiber, kind, address
        self.node, self.phase, self.safe = node, Phase.NEW, request.is_safe()
        self.timer = fiber.timer  # the nearest timeout around it
        self.handler: Any = None
        self.time: float | None = None
        self.seconds = 0.0
        self.usage: Usage = NO_USAGE
        self.order = 0  # its place among the outcomes
        self._reply: Any = None
        if not self.safe:
            self.clean_up = fiber.in_clean_up()
        if kind.mutable:
            self._request_data = kind.write(self.request)

    @property
    def streamed(self) -> str:
        return "".join(self.pieces or ())

    @property
    def request_data(self) -> Any:
        return self.kind.write(self.request) if self._request_data is None else self._request_data

    @property
    def replies(self) -> Reply:
        return self.kind.reply or _replies(self.request.reply_type())

    def timers(self) -> Iterator["Job"]:
        """The timeouts around it, innermost first."""
        timer = self.timer
        while timer is not None:
            yield timer
            timer = timer.timer

    def repeats(self, entry: Outcome | Opened | Forgotten) -> bool:
        """Whether `entry` is of the same request."""
        was, now = entry.request, self.request_data
        if self.fiber.machine.edition < 2:
            was, now = in_format_1(was), in_format_1(now)
        return identity_of(entry.kind, was) == identity_of(self.kind.tag, now)

    def accept(self, value: Any) -> Any:
        """A reply that a person gave, as a value of its type or as JSON data for one."""
        try:
            return accepted(self.replies.type, self.request.as_reply(value))
        except CodecError as error:
            raise AnswerError(f"{self.address!r} cannot take this answer: {error}. Nothing was changed.") from None

    def keep(self, reply: Any) -> Any:
        """Check and record a reply, and give what the node is to see."""
        replies = self.kind.reply or self.replies
        if type(reply) is replies.plain:
            self._reply = reply
            return reply
        if self.usage is NO_USAGE and self.source == "handler" and type(usage := getattr(reply, "usage", 0)) is Usage:
            self.usage = usage
        try:
            self._reply = reply = replies.admit(reply, 0)
        except Mismatch as error:
            raise EffectError(
                f"The handler of {self.kind.tag} must give a {name_of(replies.type)}: {error}.",
                kind="bad_reply",
                in_doubt=not self.safe,
            ) from None
        if replies.mutable:
            self._reply, self._reply_data = None, replies.write(reply)
            return replies.read(self._reply_data)
        return reply

    def fail(self, error: BaseException) -> BaseException:
        """Record a failure, and give what the node is to see."""
        began = not self.safe and self.time is not None
        if isinstance(error, Cancelled):
            told = EffectError(
                NO_SLOT if self.no_slot else "The effect was cancelled.", kind="cancelled", in_doubt=began
            )
        else:
            told = error if isinstance(error, EffectError) else as_effect_error(error, unsafe=began)
        if not self.usage.total_tokens and isinstance(told.usage, Usage):
            self.usage = told.usage
        failure = Failure.of(told)
        doubt = failure.in_doubt or (began and failure.transient and not told.doubt_stated)
        self.failure = attrs.evolve(failure, in_doubt=doubt, partial=failure.partial or self.streamed)
        seen = self.failure.error(self.address, self.usage)
        seen.__cause__ = error.__cause__ if told is error else error
        return seen.with_traceback(error.__traceback__) if told is error else seen

    def opened(self, why: Any) -> Opened:
        time = self.due if why == "deadline" else self.time
        return Opened(self.address, self.node, self.kind.tag, self.request_data, why, time)

    def entry(self) -> Outcome:
        return Outcome(
            self.address,
            self.node,
            self.kind.tag,
            self.request_data,
            self._reply_data if self._reply is None else self.replies.write(self._reply),
            self.failure,
            self.safe,
            self.cancelled,
            self.time,
            round(self.seconds, 6),
            self.usage,
            self.model,
            self.source,
            self.clean_up,
        )


@attrs.define
class Opening:
    """The draft of an `Opened`. A timer's deadline is known only once the driver has started it."""

    job: Job
    why: str

    def entry(self) -> Opened:
        return self.job.opened(self.why)


def changed_on_retry(job: Job, earlier: Outcome) -> FlowError:
    return FlowError(
        f"node {job.node!r} made another {job.kind.tag} request than on its last attempt, and making both is unsafe. "
        f"Take ids, time and chance from RunInfo, Now and Random.{explain(earlier.request, job.request_data)}"
    )


def undeclared(cls: type, frame: "Frame") -> FlowError:
    declared = " | ".join(allowed.__name__ for allowed in frame.allowed or ()) or "no requests"
    return FlowError(
        f"node {frame.node!r} made a {cls.__name__} request, but its annotation declares {declared}. "
        f"Add {cls.__name__} to its Effect[...]."
    )


def missing_handler(cls: type, node: str) -> MissingHandler:
    name = cls.__name__
    return MissingHandler(
        f"node {node!r} makes {name} requests, and no handler answers them. "
        f"Add one: handlers | Handlers().on({name}, fn), or fake({name}, ...) in a test."
    )
