"""One call of a handler: what it may know and report, and how plain, async and wrapped handlers are invoked."""

import math
import threading
from collections.abc import Callable
from functools import partial
from hashlib import blake2b
from inspect import isawaitable
from typing import Any

from flowcore.core import CURRENT_CALL, Cancelled, EffectError, Handler, Handlers, Request, Usage, events
from flowcore.core.addresses import without_attempts
from flowcore.core.job import Job, Phase
from flowcore.runtime.session import Session

_NEVER_AWAITED = frozenset({str, int, float, bool, tuple, list, dict, type(None)})


def needs_awaiting(reply: object) -> bool:
    return type(reply) not in _NEVER_AWAITED and isawaitable(reply)


def idempotency_key(run_id: str, address: str) -> str:
    return blake2b(ascii((run_id, without_attempts(address))).encode(), digest_size=16).hexdigest()


class LiveCall:
    """What `current_call()` gives."""

    _home: tuple[int, Any] | None = None  # the thread of the event loop, and the token that reaches it

    def __init__(self, session: Session, job: Job) -> None:
        self._session, self._job = session, job

    @property
    def run_id(self) -> str:
        return self._session.machine.run_id

    @property
    def address(self) -> str:
        return self._job.address

    @property
    def deadline(self) -> float | None:
        return self._session.deadline_of(self._job.timer)

    @property
    def idempotency_key(self) -> str:
        return idempotency_key(self.run_id, self.address)

    @property
    def cancelled(self) -> bool:
        return self._job.abandoned or self._job.phase is not Phase.STARTED

    @property
    def usage(self) -> Usage:
        return self._job.usage

    def token(self, text: str, *, reasoning: bool = False) -> None:
        if self.cancelled:
            raise Cancelled
        if text:
            self._at_home(self._think if reasoning else self._add, text)

    def reset(self) -> None:
        self._at_home(self._add, None)

    def report(self, usage: Usage | None = None, *, model: str | None = None) -> None:
        if self._job.phase is Phase.STARTED:  # What a cancelled call has cost counts too.
            job = self._job
            job.usage, job.model = job.usage + usage if usage else job.usage, model or job.model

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
            if self._session.machine.watch:
                from anyio.lowlevel import current_token

                self._home = (threading.get_ident(), current_token())
            if begun is not None:
                return await begun
            handler = job.handler
            if handler.is_async and not handler.middleware:
                return await handler.fn(job.request)
            return await self._through(handler, 0, job.request)
        finally:
            CURRENT_CALL.reset(outer)

    async def _through(self, handler: Handler, depth: int, request: Any) -> Any:
        if depth < len(handler.middleware):
            return await handler.middleware[depth](request, partial(self._through, handler, depth + 1))
        if handler.is_async or handler.inline:
            reply = handler.fn(request)
        else:
            reply = await _in_thread(partial(handler.fn, request))
        return await reply if isawaitable(reply) else reply

    def _at_home(self, action: Callable[[Any], None], value: Any) -> None:
        """Observers are called on one thread only."""
        if self._home is None or self._home[0] == threading.get_ident():
            action(value)
            return
        import anyio.from_thread

        try:
            anyio.from_thread.run_sync(action, value, token=self._home[1])
        except RuntimeError:  # the loop has gone
            raise Cancelled from None

    def _think(self, text: str) -> None:
        job, watch = self._job, self._session.machine.watch
        if watch and not self.cancelled:
            job.pieces = job.pieces or [""]  # Observers now have something to drop if this call fails.
            watch(events.ReasoningToken(self.run_id, job.address, job.node, text))

    def _add(self, text: str | None) -> None:
        job, watch = self._job, self._session.machine.watch
        if self.cancelled or not (text or job.pieces):
            return
        if text and job.pieces:
            job.pieces.append(text)
        else:
            job.pieces = [text] if text else None
        if watch:
            where = (self.run_id, job.address, job.node)
            watch(events.Token(*where, text) if text else events.TokenReset(*where))


async def _in_thread(fn: Callable[[], Any]) -> Any:
    """`Limits.concurrency` bounds these threads, so anyio's shared limit of 40 must not."""
    import anyio.to_thread

    return await anyio.to_thread.run_sync(fn, abandon_on_cancel=True, limiter=anyio.CapacityLimiter(math.inf))
