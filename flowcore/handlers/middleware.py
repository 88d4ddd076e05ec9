"""Middleware for `Handlers.wrap`: pacing, and a second choice."""

import math
import threading
from collections import deque
from time import monotonic
from typing import Any

import attrs
from anyio import sleep

from flowcore.core import Call, EffectError, FlowError, Handlers, Middleware, Next, Usage, current_call
from flowcore.effects.chat import Chat, Extract
from flowcore.effects.search import Embed
from flowcore.handlers.models.exchange import revised

MINUTE = 60.0
POLL = 0.05  # seconds. Waiters may be on different loops, so they look rather than being woken
BYTES_PER_TOKEN = 4


def rate_limit(*, rpm: float | None = None, tpm: float | None = None) -> Middleware:
    """Start requests evenly spaced at `rpm` a minute, and spend at most `tpm` tokens in any minute.

    Requests wait their turn. One limiter counts for every handler, run and thread that it is used in.
    """
    if rpm is None and tpm is None:
        raise FlowError("rate_limit needs a limit: rpm= (requests a minute), tpm= (tokens a minute), or both.")
    for name, limit in (("rpm", rpm), ("tpm", tpm)):
        if limit is not None and (isinstance(limit, bool) or not isinstance(limit, int | float) or not limit > 0):
            raise FlowError(f"rate_limit's {name} must be a number above 0, not {limit!r}.")
    pacer = _Pacer(MINUTE / (rpm or math.inf), tpm or math.inf)

    async def limited(request: Any, call_next: Next) -> Any:
        call, ticket = current_call(), _Ticket(_estimate(request) if tpm else 0)
        await pacer.admit(ticket)
        before, outcome = call.usage, None
        try:
            return (outcome := await call_next(request))
        except EffectError as error:
            outcome = error
            raise
        finally:
            spent = call.usage.total_tokens - before.total_tokens or _usage_of(outcome).total_tokens
            if spent or isinstance(outcome, EffectError):  # otherwise the cost is unknown, and the estimate stands
                pacer.settle(ticket, spent)

    return limited


def fallback(other: Handlers[Any]) -> Middleware:
    """When a request fails, let `other` answer it. An unsafe request is handed on only if it surely did not happen."""
    if not isinstance(other, Handlers):
        raise FlowError(f"fallback takes handlers, as in fallback(llm(...)), not a {type(other).__name__}.")

    async def falling_back(request: Any, call_next: Next) -> Any:
        call = current_call()
        before = call.usage
        try:
            return await call_next(request)
        except Exception as error:
            not_done = isinstance(error, EffectError) and error.doubt_stated and not error.in_doubt
            if not ((request.is_safe() or not_done) and other.find(type(request))):
                raise
            first = error if isinstance(error, EffectError) else EffectError(f"{type(error).__name__}: {error}")
        before = _charge(call, before, first)
        call.reset()
        try:
            reply = await call.invoke(other, request)
        except EffectError as second:
            _charge(call, before, second)
            # Trying again starts with the first choice, so it may help if either failure will pass.
            hopeful = first if first.transient and not second.transient and request.is_safe() else second
            message = f"{first.message} The fallback failed too: {second.message}"
            raise revised(hopeful, message=message, usage=first.usage + second.usage, partial=second.partial) from None
        _charge(call, before, reply)
        return reply

    return falling_back


def _charge(call: Call, before: Usage, outcome: Any) -> Usage:
    """Report what a handler spent and did not report: a call is charged for only one outcome, and there are two."""
    if call.usage == before and _usage_of(outcome).total_tokens:
        call.report(_usage_of(outcome))
    return call.usage


def _usage_of(outcome: Any) -> Usage:
    usage = getattr(outcome, "usage", None)
    return usage if isinstance(usage, Usage) else Usage()


def _estimate(request: Any) -> int:
    if isinstance(request, Chat | Extract):
        texts, reply = [message.text for message in request.messages], request.max_tokens or 0
    else:
        texts, reply = list(request.texts) if isinstance(request, Embed) else [], 0
    return math.ceil(sum(len(text.encode(errors="replace")) for text in texts) / BYTES_PER_TOKEN) + reply


@attrs.define(eq=False)
class _Ticket:
    """A request's claim on the token budget: an estimate, until its cost is known."""

    tokens: int
    started: float = 0.0
    counted: bool = False


class _Pacer:
    """First come, first served. `_spent` is the sum of the tickets in `_recent`, those of the last minute."""

    def __init__(self, gap: float, tpm: float) -> None:
        self._gap, self._tpm = gap, tpm
        self._lock = threading.Lock()
        self._waiting: deque[_Ticket] = deque()
        self._recent: deque[_Ticket] = deque()
        self._spent = 0
        self._next_start = -math.inf

    async def admit(self, ticket: _Ticket) -> None:
        with self._lock:
            self._waiting.append(ticket)
        try:
            while delay := self._try(ticket):
                await sleep(delay)
        finally:
            with self._lock:
                self._waiting.remove(ticket)

    def settle(self, ticket: _Ticket, tokens: int) -> None:
        with self._lock:
            self._spent += tokens - ticket.tokens if ticket.counted else 0
            ticket.tokens = tokens

    def _try(self, ticket: _Ticket) -> float:
        """Start `ticket` and give 0, or give the seconds to wait before asking again."""
        with self._lock:
            now = monotonic()
            while self._recent and self._recent[0].started <= now - MINUTE:
                expired = self._recent.popleft()
                expired.counted = False
                self._spent -= expired.tokens
            wait = max(0.0, self._next_start - now)
            # A request that is larger than the whole budget goes alone; it would otherwise wait for ever.
            over_budget = self._spent and self._spent + self._waiting[0].tokens > self._tpm
            if ahead := self._waiting.index(ticket):
                return min(1.0, max(wait + (ahead - 1) * self._gap, POLL if over_budget else POLL / 50))
            if wait or over_budget:
                return wait or POLL
            ticket.started, ticket.counted, self._next_start = now, True, now + self._gap
            self._recent.append(ticket)
            self._spent += ticket.tokens
            return 0.0
