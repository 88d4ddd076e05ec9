"""One call of a handler: what it may know and report, and how plain, async and wrapped handlers are invoked."""

import math
from collections.abc import Callable
from functools import partial
from hashlib import blake2b
from inspect import isawaitable
from typing import Any

from flowcore.core import (
    CURRENT_CALL,
    Cancelled,
    EffectError,
    FlowError,
    Handler,
    Handlers,
    Request,
    Usage,
    without_attempts,
)
from flowcore.core.machine import STARTED, Job
from flowcore.runtime.session import Session

_NEVER_AWAITED = frozenset({str, int, float, bool, tuple, list, dict, type(None)})


def needs_awaiting(reply: object) -> bool:
    return type(reply) not in _NEVER_AWAITED and isawaitable(reply)


def idempotency_key(run_id: str, address: str) -> str:
    return blake2b(ascii((run_id, without_attempts(address))).encode(), digest_size=16).hexdigest()


class LiveCall:
    """What `current_call()` gives. A worker that performs another process's effect gives that effect's `address`."""

    abandoned = False  # The driver has told the handler to stop.
    _on_loop: Callable[..., None] | None = None  # This calls a function on the thread that observers are called on.

    def __init__(self, session: Session, job: Job, address: str | None = None) -> None:
        self._session, self._job = session, job
        self.run_id, self.address = session.machine.run_id, address or job.address

    @property
    def deadline(self) -> float | None:
        return self._session.deadline_of(self._job)

    @property
    def idempotency_key(self) -> str:
        return idempotency_key(self.run_id, self.address)

    @property
    def cancelled(self) -> bool:
        return self.abandoned or self._job.phase is not STARTED

    @property
    def usage(self) -> Usage:
        return self._job.usage

    def token(self, text: str, *, reasoning: bool = False) -> None:
        if self.cancelled:
            raise Cancelled
        if text:
            self._tell(text, reasoning)

    def reset(self) -> None:
        self._tell(None, False)

    def report(self, usage: Usage | None = None, *, model: str | None = None, cost: float | None = None) -> None:
        if cost is not None and not (isinstance(cost, int | float) and 0 <= cost < math.inf):
            raise FlowError(f"report takes a cost in US dollars, of 0 or more, not {cost!r:.80}.")
        if self._job.phase is STARTED:  # What a cancelled call has cost counts too.
            meter = self._job.meter
            meter.usage, meter.model = meter.usage + usage if usage else meter.usage, model or meter.model
            meter.cost = meter.cost if cost is None else (meter.cost or 0.0) + cost

    async def invoke(self, handlers: Handlers[Any], request: Request[Any]) -> Any:
        handler = handlers.find(type(request))
        if handler is None:
            raise EffectError(f"{handlers!r} cannot answer a {type(request).__name__}.", kind="missing_handler")
        return await self._through(handler, 0, request)

    # For drivers.

    def call(self) -> Any:
        """Call a plain handler on this thread. What it gives may still need awaiting."""
        job, outer = self._job, CURRENT_CALL.set(self)
        try:
            return job.handler.fn(job.request)
        finally:
            CURRENT_CALL.reset(outer)

    async def acall(self, begun: Any = None) -> Any:
        """Call any handler from an event loop, or await what `call` has `begun`."""
        job, outer = self._job, CURRENT_CALL.set(self)
        try:
            if self._session.machine.log.watch:
                from flowcore.runtime.tasks import way_back

                self._on_loop = way_back()
            return await (self._through(job.handler, 0, job.request) if begun is None else begun)
        finally:
            CURRENT_CALL.reset(outer)

    async def _through(self, handler: Handler, depth: int, request: Any) -> Any:
        if depth < len(handler.middleware):
            return await handler.middleware[depth](request, partial(self._through, handler, depth + 1))
        if handler.is_async or handler.inline:
            reply = handler.fn(request)
        else:
            from flowcore.runtime.tasks import on_a_thread

            reply = await on_a_thread(partial(handler.fn, request), self._session.machine.limits.concurrency)
        return await reply if needs_awaiting(reply) else reply

    def _tell(self, text: str | None, reasoning: bool) -> None:
        def tell() -> None:
            if not self.cancelled:
                self._session.machine.log.stream(self._job, text, reasoning)

        tell() if self._on_loop is None else self._on_loop(tell)
