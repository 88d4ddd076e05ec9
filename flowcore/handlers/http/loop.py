"""The event loop that owns the process's connections.

A connection belongs to the loop that opened it, and every `run` has a loop of its own. So all exchanges happen on one
loop in a background thread, and a run on any loop or thread awaits them. Nodes and observers stay on
their own loop, so a slow one holds up no other run's exchange.
"""

import math
import os
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import anyio
from anyio.from_thread import BlockingPortal
from anyio.lowlevel import current_token

P = ParamSpec("P")
T = TypeVar("T")
Item = TypeVar("Item")

_shared: dict[tuple[Any, ...], Any] = {}
_making: dict[int, Any] = {}  # A fork may copy a lock that another thread holds.


def per_process(make: Callable[P, T]) -> Callable[P, T]:
    """Make one value for each set of arguments. A forked child makes its own, and leaves its parent's alone."""

    @wraps(make)
    def get(*args: P.args, **kwargs: P.kwargs) -> T:
        key = (os.getpid(), make, *args)
        if key not in _shared:
            with _making.setdefault(os.getpid(), threading.RLock()):
                if key not in _shared:
                    _shared[key] = make(*args, **kwargs)
        made: T = _shared[key]
        return made

    return get


class _ThreadEach(ThreadPoolExecutor):
    """Where names are looked up. A pool would fill with slow ones, and takes no work once the main thread has ended."""

    def submit(self, work: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        future: Future[T] = Future()
        future.set_running_or_notify_cancel()

        def perform() -> None:
            try:
                future.set_result(work(*args, **kwargs))
            except BaseException as error:
                future.set_exception(error)

        threading.Thread(target=perform, daemon=True).start()
        return future


@per_process
def _portal() -> BlockingPortal:
    started: Future[BlockingPortal] = Future()

    async def serve() -> None:
        import asyncio

        asyncio.get_running_loop().set_default_executor(_ThreadEach())
        async with BlockingPortal() as portal:
            started.set_result(portal)
            await portal.sleep_until_stopped()

    threading.Thread(target=anyio.run, args=(serve,), name="flowcore-http", daemon=True).start()
    return started.result()


def run_blocking(work: Callable[[], Awaitable[T]]) -> T:
    """Run `work` on the shared loop, from plain code."""
    future = _portal().start_task_soon(work)
    try:
        return future.result()
    finally:
        future.cancel()


async def run(work: Callable[[], Awaitable[T]]) -> T:
    """Run `work` on the shared loop. Cancelling the caller cancels it."""
    return await relay(lambda _: work(), lambda _: None)


async def relay(work: Callable[[Callable[[Item], None]], Awaitable[T]], take: Callable[[Item], None]) -> T:
    """Run `work(emit)` on the shared loop, and pass what it emits to `take` on the caller's."""
    sender, items = anyio.create_memory_object_stream[Item](math.inf)
    # anyio's own way into a loop waits for that loop, and one that is busy would then hold up every exchange.
    home: Any = current_token().native_token
    schedule = getattr(home, "call_soon_threadsafe", None) or home.run_sync_soon

    def at_home(action: Callable[..., None], *args: Any) -> None:
        with suppress(RuntimeError):  # The caller's loop has ended.
            schedule(action, *args)

    def deliver(item: Item) -> None:
        with suppress(anyio.ClosedResourceError):  # The caller has left.
            sender.send_nowait(item)

    with sender, items:
        future = _portal().start_task_soon(work, lambda item: at_home(deliver, item))
        future.add_done_callback(lambda _: at_home(sender.close))
        try:
            async for item in items:
                take(item)
            return future.result()
        finally:
            future.cancel()
