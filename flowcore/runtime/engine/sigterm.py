"""SIGTERM stops all the workers of a program, and then the program, unless that handles the signal itself."""

import asyncio
import signal
import sys
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

_EXIT_CODE = 128 + signal.SIGTERM


class _Ending:
    """The handler that the workers on the main thread share. `blocks` has each one's task, and what stops it."""

    def __init__(self) -> None:
        self.blocks: list[tuple[asyncio.Task[Any], Callable[[], None]]] = []
        self.has_begun = False
        self.tasks: set[asyncio.Task[Any]] = set()  # The signal has cancelled these.
        self._loop = asyncio.get_running_loop()

    def __call__(self, number: int, _: object) -> None:
        if self.has_begun:  # A second signal does not wait.
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
        self._loop.call_soon_threadsafe(self._begin)

    def _begin(self) -> None:
        if self.has_begun:
            return
        self.has_begun = True
        for _, stop in self.blocks:
            stop()
        self.tasks = {task for task, _ in self.blocks}
        for task in self.tasks:
            task.cancel()
        self.exit_if_last()

    def exit_if_last(self) -> None:
        """`asyncio.run` then cancels what is left of the program, so its `finally` blocks run."""
        if not self.blocks:
            self._loop.call_soon(sys.exit, _EXIT_CODE)


def _shared_ending() -> _Ending | None:
    """There is none off the main thread, or if the program has a handler of its own."""
    if threading.current_thread() is not threading.main_thread():
        return None
    if signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
        signal.signal(signal.SIGTERM, _Ending())
    handler = signal.getsignal(signal.SIGTERM)
    return handler if isinstance(handler, _Ending) else None


@asynccontextmanager
async def ending_on_sigterm(stop: Callable[[], None] = lambda: None) -> AsyncIterator[None]:
    """SIGTERM calls `stop` and cancels this block. The program ends once all such blocks have been left."""
    task, shared = asyncio.current_task(), _shared_ending()
    if task is None or shared is None:
        yield
        return
    ending: _Ending = shared
    ending.blocks.append(block := (task, stop))
    if ending.has_begun:
        ending.tasks.add(task)
        task.cancel()
    try:
        yield
    except asyncio.CancelledError:
        if not ending.has_begun:
            raise
    finally:
        ending.blocks.remove(block)
        if not ending.blocks and signal.getsignal(signal.SIGTERM) is ending:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
        if ending.has_begun and ending.tasks != {task}:
            ending.exit_if_last()
    if ending.has_begun:
        if any(other is task for other, _ in ending.blocks):
            raise asyncio.CancelledError
        if ending.tasks == {task}:
            raise SystemExit(_EXIT_CODE)
        # If this task ended now, its parent might cancel the other workers again, and so cut off their effects.
        await asyncio.Event().wait()
