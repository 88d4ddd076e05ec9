"""The tasks that runs work in, on asyncio and on trio.

Nothing but its driver cancels such a task. The caller's cancellation, or the event loop's shutdown, reaches a run as a
message, so it cannot come in the middle of a journal's write or an unsafe call.

This module is imported only once a run needs an event loop.
"""

import asyncio
import contextvars
import sys
import threading
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import partial
from typing import Any, Protocol, TypeAlias, TypeVar

import anyio
import anyio.from_thread
import anyio.lowlevel
import anyio.to_thread

from flowcore.core import Cancelled

T = TypeVar("T")

Work: TypeAlias = Callable[[], Coroutine[Any, Any, None]]

_THREADS_A_JOURNAL, _THREADS_FOR_HANDLERS = 10, 160
_INSISTENCE = 0.005  # A call that is out of time is cancelled again after this many seconds, until it ends.

_tasks: set["_Task"] = set()  # asyncio keeps only weak references to its tasks.
_scope: contextvars.ContextVar["_AsyncioScope"] = contextvars.ContextVar("flowcore.scope")
_limiters: anyio.lowlevel.RunVar[dict[str, anyio.CapacityLimiter]] = anyio.lowlevel.RunVar("flowcore.limiters")


class CallScope(Protocol):
    """The part of a task in which a handler is awaited. Any exception passes through it."""

    may_be_shutting_down: bool  # Someone else cancelled the task, and is perhaps cancelling all tasks.

    def cancel(self, *, grace: float, after: float = 0.0) -> None:
        """Cancel the handler `after` so many seconds, and give its `finally` blocks `grace` seconds to finish."""

    def __enter__(self) -> None: ...
    def __exit__(self, *raised: Any) -> None: ...


def spawn(work: Work, on_cancel: Callable[[], None]) -> None:
    """Start `work` outside any task group. `on_cancel` is called in place of cancelling it."""
    if _on_trio():
        sys.modules["trio"].lowlevel.spawn_system_task(_shielded, work, context=contextvars.copy_context())
    else:
        task = _Task(work())
        task.on_cancel = on_cancel
        _tasks.add(task)
        task.add_done_callback(_tasks.discard)


class Alarm:
    """What a driver waits on. Unlike anyio's timeouts, it cancels no task."""

    def __init__(self) -> None:
        self._event: Any = anyio.Event() if _on_trio() else asyncio.get_running_loop().create_future()

    def ring(self) -> None:
        if not isinstance(self._event, asyncio.Future):
            self._event.set()
        elif not self._event.done():
            self._event.set_result(None)

    async def wait(self, seconds: float | None) -> None:
        if not isinstance(self._event, asyncio.Future):
            with anyio.move_on_after(seconds):
                await self._event.wait()
            return
        timer = None if seconds is None else self._event.get_loop().call_later(seconds, self.ring)
        await self._event
        if timer is not None:
            timer.cancel()


def call_scope(is_spared: Callable[[], bool] | None) -> CallScope:
    """While `is_spared()`, only the handler itself and this scope can cancel the call."""
    return _TrioScope() if _on_trio() else _AsyncioScope(is_spared)


def is_cancellation(error: BaseException) -> bool:
    return isinstance(error, anyio.get_cancelled_exc_class())


async def on_journals_thread(journal: str, work: Callable[[], Any]) -> Any:
    """Each journal has a few threads of its own, so that one which is locked holds up no other."""
    return await anyio.to_thread.run_sync(work, limiter=_limiter(journal, _THREADS_A_JOURNAL))


async def on_a_thread(handler: Callable[[], Any], concurrency: int) -> Any:
    """The plain handlers of all an event loop's runs share some threads, and never fewer than one run may use."""
    limiter = _limiter("", max(concurrency, _THREADS_FOR_HANDLERS))
    return await anyio.to_thread.run_sync(handler, abandon_on_cancel=True, limiter=limiter)


def _limiter(name: str, at_least: int) -> anyio.CapacityLimiter:
    if (limiters := _limiters.get(None)) is None:
        _limiters.set(limiters := {})
    limiter = limiters.get(name) or limiters.setdefault(name, anyio.CapacityLimiter(at_least))
    if limiter.total_tokens < at_least:
        limiter.total_tokens = at_least
    return limiter


def way_back() -> Callable[[Callable[[], None]], None]:
    """What any thread can use to have a function called on this event loop."""
    home, token = threading.get_ident(), anyio.lowlevel.current_token()

    def call(fn: Callable[[], None]) -> None:
        try:
            fn() if threading.get_ident() == home else anyio.from_thread.run_sync(fn, token=token)
        except RuntimeError:  # The loop has gone.
            raise Cancelled from None

    return call


def on_a_loop(work: Callable[[], Coroutine[Any, Any, T]]) -> T:
    """A thread has only one event loop, so where one is running, as in a notebook, the new one gets another thread."""
    if not _in_a_loop():
        return anyio.run(work)
    with anyio.from_thread.start_blocking_portal() as portal:
        result: T = portal.call(work)
    return result


def _in_a_loop() -> bool:
    with suppress(RuntimeError):
        return bool(asyncio.get_running_loop())
    return _on_trio()


def _on_trio() -> bool:
    """A handler's thread may be half way through importing trio, which then has no `lowlevel` yet."""
    lowlevel = getattr(sys.modules.get("trio"), "lowlevel", None)
    return lowlevel is not None and bool(lowlevel.in_trio_task())


async def _shielded(work: Work) -> None:
    with anyio.CancelScope(shield=True):
        await work()


class _Task(asyncio.Task[None]):
    """asyncio has no shield against `cancel`, which it calls on every task as it shuts down."""

    on_cancel: Callable[[], None]
    scope: "_AsyncioScope | None" = None  # It is set while the task awaits a handler.

    def cancel(self, msg: Any = None) -> bool:
        # `asyncio.run` shuts down while its loop stands still.
        if self.scope is None or not self.get_loop().is_running():
            self.on_cancel()
            return False
        return self.scope.pass_on(msg)


class _AsyncioScope:
    """It cancels once, as asyncio does. anyio's scopes would cancel each `await` of the handler's clean-up too."""

    may_be_shutting_down = False
    _task: Any = None
    _timer: asyncio.Handle | None = None
    _foreign: asyncio.Handle | None = None

    def __init__(self, is_spared: Callable[[], bool] | None) -> None:
        self._loop, self._is_spared = asyncio.get_running_loop(), is_spared

    def cancel(self, *, grace: float, after: float = 0.0) -> None:
        if self._timer is not None:
            self._timer.cancel()
        later = partial(self._loop.call_later, after) if after else self._loop.call_soon
        self._timer = later(self._cancel_now, grace)

    def pass_on(self, msg: Any) -> bool:
        """A handler's own timeouts and task groups work by cancelling its task, and do so from its own context."""
        if self._is_spared is None or _scope.get(None) is self:
            return asyncio.Task.cancel(self._task, msg)
        # If this is a program that cancels all its tasks, it will have cancelled the run too by the loop's next turn.
        self._foreign = self._foreign or self._loop.call_soon(self._cancel_unless_spared, msg)
        return True

    def _cancel_unless_spared(self, msg: Any) -> None:
        self._foreign = None
        if self._is_spared and not self._is_spared():
            asyncio.Task.cancel(self._task, msg)

    def _cancel_now(self, grace: float) -> None:
        if self._task is not None:
            asyncio.Task.cancel(self._task)
        self.cancel(grace=0, after=max(grace, _INSISTENCE))

    def __enter__(self) -> None:
        self._task = asyncio.current_task()
        self._task.scope = self
        if self._is_spared is not None:  # Such a call has a task, and so a context, of its own.
            _scope.set(self)

    def __exit__(self, *raised: Any) -> None:
        self._task.scope, self.may_be_shutting_down = None, self._task.cancelling() > 0
        while self._task.uncancel():
            pass
        for handle in (self._timer, self._foreign):
            if handle is not None:
                handle.cancel()


class _TrioScope:
    """On trio a handler shields its own clean-up, and bounds it too."""

    may_be_shutting_down = False

    def __init__(self) -> None:
        self._scope = anyio.CancelScope()

    def cancel(self, *, grace: float, after: float = 0.0) -> None:
        self._scope.deadline = anyio.current_time() + after

    def __enter__(self) -> None:
        self._scope.__enter__()

    def __exit__(self, *raised: Any) -> None:
        self._scope.__exit__(*raised)
