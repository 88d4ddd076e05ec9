"""A job: one request, from when a node makes it until it has an outcome. `jobs` moves it through its phases."""

from collections.abc import Iterator
from typing import Any

import attrs

from flowcore.core.builtins import NEED_NO_HANDLER, Allow, AskHuman, Checkpoint, Emit, Sleep, Timeout
from flowcore.core.editions import edition
from flowcore.core.errors import AnswerError, Cancelled, CodecError, EffectError, FlowError, MissingHandler
from flowcore.core.machine.entries import NO_USAGE, Failure, Forgotten, Opened, Outcome, Waiting
from flowcore.core.request import Request
from flowcore.core.usage import Usage
from flowcore.core.values import (
    PRIMITIVES,
    Admit,
    Matches,
    Mismatch,
    Sent,
    accepted,
    admitter,
    brief,
    can_change,
    decode,
    form_of,
    identity_of,
    in_format_1,
    is_former_self,
    name_of,
    per_type,
    writer,
)

NO_SLOT = "The effect was cancelled while it waited for a slot."


class ReplyType:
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
def _reply_type(tp: Any) -> ReplyType:
    return ReplyType(tp)


class RequestType:
    """All that is worked out once for a class of request."""

    def __init__(self, example: Request[Any]) -> None:
        cls = type(example)
        if form_of(cls).kind != "record":
            raise FlowError(f"The request {cls.__name__} has no fields to record. Declare it with @attrs.frozen.")
        self.cls, self.tag = cls, cls.request_tag
        self.admit, self.write, self.mutable = admitter(cls, True), writer(cls, True), can_change(cls)
        self.builtin = not NEED_NO_HANDLER.isdisjoint(cls.__mro__)
        self.takes_a_slot = cls not in (Sleep, Timeout, Checkpoint)  # The slots are those of `Limits.concurrency`.
        self.quiet = cls in (Emit, Timeout, Checkpoint)  # Observers hear of no such effect.
        # It is None where the reply's type depends on the request's fields.
        self.reply = ReplyType(example.reply_type()) if cls.reply_type is Request.reply_type else None


def type_of(request: Any, node: str) -> RequestType:
    """It is kept on the request's class, so that the two are freed together."""
    kind: RequestType | None = getattr(request, "_flowcore_type", None)
    if kind is None or kind.cls is not type(request):
        if not isinstance(request, Request):
            raise FlowError(
                f"node {node!r} yielded {brief(request)}, which is no request. Use `yield from` on effects."
            )
        type.__setattr__(type(request), "_flowcore_type", kind := RequestType(request))
    return kind


@attrs.define
class Meter:
    """What is measured of a job. This is the only part of one that a driver writes to."""

    started: float | None = None
    seconds: float = 0.0
    due: float | None = None  # This is when a timeout runs out.
    usage: Usage = NO_USAGE
    model: str | None = None
    cost: float | None = None


@attrs.define(eq=False)
class Job:
    """Once it has ended, it is the draft of its `Outcome`. The machine hands its `handler` back, and never calls it."""

    kind: RequestType
    request: Request[Any]
    address: str
    node: str
    safe: bool
    timer: "Job | None"  # This is the nearest timeout around it.
    round: int
    meter: Meter
    _request_data: Any  # It is there from the start if the request could be changed.
    phase: str = "new"
    handler: Any = None
    waits_as: Waiting = None  # type: ignore[assignment]  # It is set when the job is parked.
    allowed: bool = False  # A person has said that it is to start.
    times_started: int = 0
    has_deadline_entry: bool = False  # It is a timeout around a question, and so runs on between resumes.
    no_slot: bool = False  # It was cancelled in the queue.
    clean_up: bool = False  # It is unsafe, and was made after a cancellation.
    pieces: list[str] | None = None  # This is the text that observers have had of the reply.
    source: Any = "handler"
    failure: Failure | None = None
    edition: int | None = None  # `Outcome` describes this.
    cancelled: bool = False  # Its node was no longer waiting when it ended.
    _reply: Any = None
    _reply_data: Any = None

    @property
    def time(self) -> float | None:
        return self.meter.started

    @property
    def usage(self) -> Usage:
        return self.meter.usage

    @property
    def model(self) -> str | None:
        return self.meter.model

    @property
    def cost(self) -> float | None:
        return self.meter.cost

    @property
    def streamed(self) -> str:
        return "".join(self.pieces or ())

    @property
    def request_data(self) -> Any:
        return self.kind.write(self.request) if self._request_data is None else self._request_data

    @property
    def replies(self) -> ReplyType:
        return self.kind.reply or _reply_type(self.request._recorded_type())

    def timers(self) -> Iterator["Job"]:
        """The timeouts around it, innermost first."""
        timer = self.timer
        while timer is not None:
            yield timer
            timer = timer.timer

    def repeats(self, entry: Outcome | Opened | Forgotten, matches: Matches | None = None) -> bool:
        """Whether `entry` is of the same request. Whoever compares a whole run's requests keeps their `matches`."""
        whole = entry.request, self.request_data
        was, now = matches.trimmed(*whole) if matches else whole
        if edition() < 2:
            was, now = in_format_1(was), in_format_1(now)
        is_same = identity_of(entry.kind, was) == identity_of(self.kind.tag, now)
        if is_same and matches:
            matches.add(*whole)
        return is_same or (entry.kind == self.kind.tag and is_former_self(entry.request, self.request, whole[1]))

    def accept(self, value: Any) -> Any:
        """A reply that a person gave, as a value of its type or as JSON data for one."""
        proposal = self.request.proposal if isinstance(self.request, AskHuman) else None
        try:
            if proposal and isinstance(value, Sent) and value.cls is None:
                value = decode(Any, value.data)  # JSON from another process must be read as strictly as any other.
            answer = accepted(self.replies.type, self.request.as_reply(value))
            if proposal and isinstance(answer, Allow) and answer.arguments is not None:
                proposal.check(answer.arguments)
            return answer
        except CodecError as error:
            raise AnswerError(f"{self.address!r} cannot take this answer: {error}. Nothing was changed.") from None

    def keep(self, reply: Any) -> Any:
        """Check and record a reply, and give what the node is to see."""
        replies = self.kind.reply or self.replies
        if type(reply) is replies.plain:
            self._reply = reply
            return reply
        if self.usage is NO_USAGE and self.source == "handler" and type(usage := getattr(reply, "usage", 0)) is Usage:
            self.meter.usage = usage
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

    def fail(self, error: EffectError | Cancelled) -> EffectError:
        """Record a failure, and give what the node is to see. An unsafe job that is cut off once begun is in doubt."""
        began = not self.safe and self.meter.started is not None
        if isinstance(error, Cancelled):
            error = EffectError(
                NO_SLOT if self.no_slot else "The effect was cancelled.", kind="cancelled", in_doubt=began
            )
        if not self.usage.total_tokens and isinstance(error.usage, Usage):
            self.meter.usage = error.usage
        failure = Failure.of(error)
        doubt = failure.in_doubt or (began and failure.transient and not error.doubt_stated)
        self.failure = attrs.evolve(failure, in_doubt=doubt, partial=failure.partial or self.streamed)
        seen: Any = self.failure.error(self.address, self.usage)
        seen.__cause__ = error.__cause__
        return seen.with_traceback(error.__traceback__)  # type: ignore[no-any-return]

    def adopt(self, outcome: Outcome, reused_by: str | None) -> tuple[Any, BaseException | None]:
        """Take a stored outcome, and give the reply or the error. One that a retry or a fork reuses costs nothing.

        This raises `CodecError` or `Mismatch`, and changes nothing, if the reply no longer fits its type.
        """
        reply = None if outcome.error else self.replies.read(outcome.reply)
        meter, self.source, self.failure = self.meter, reused_by or outcome.source, outcome.error
        self.edition = outcome.edition
        reply, meter.model = None if outcome.error else self.keep(reply), outcome.model
        if reused_by is None:
            meter.started, meter.seconds, meter.usage = outcome.time, outcome.seconds, outcome.usage
            meter.cost = outcome.cost
        return reply, outcome.error.error(self.address, meter.usage) if outcome.error else None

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
            self.meter.started,
            round(self.meter.seconds, 6),
            self.usage,
            self.model,
            self.source,
            self.clean_up,
            self.edition,
            self.cost,
        )


def missing_handler(cls: type, node: str) -> MissingHandler:
    name = cls.__name__
    return MissingHandler(
        f"node {node!r} makes {name} requests, and no handler answers them. "
        f"Add one: handlers | Handlers().on({name}, fn), or fake({name}, ...) in a test."
    )
