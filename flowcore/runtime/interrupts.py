"""Signals: putting off Ctrl-C during a write or an unsafe call, and letting SIGTERM stop a worker gently."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


class CtrlC:
    """It takes over the signal at the first `hold`, if Python's own handler has it, and keeps it until `restore`."""

    def __init__(self) -> None:
        self._installed: bool | None = None
        self._patience = 0.0
        self._pressed = False
        self._again: threading.Timer | None = None

    def hold(self, seconds: float) -> None:
        """Until `release`, a press waits for up to `seconds`. A second press does not."""
        if self._installed is None:
            on_main = threading.current_thread() is threading.main_thread()
            self._installed = on_main and signal.getsignal(signal.SIGINT) is signal.default_int_handler
            if self._installed:
                signal.signal(signal.SIGINT, self._on_press)
        self._patience = seconds

    def release(self) -> bool:
        """Whether a press is waiting."""
        self._patience = 0.0
        if self._again is not None:
            self._again.cancel()
        pressed, self._pressed = self._pressed, False
        return pressed

    def restore(self) -> None:
        if self._installed:
            signal.signal(signal.SIGINT, signal.default_int_handler)
        self._installed = None

    def _on_press(self, *_: object) -> None:
        if self._pressed or not self._patience:
            self._pressed = False
            raise KeyboardInterrupt
        self._pressed = True
        if self._patience < threading.TIMEOUT_MAX and hasattr(signal, "pthread_kill"):
            self._again = threading.Timer(self._patience, signal.pthread_kill, (threading.get_ident(), signal.SIGINT))
            self._again.start()


@contextmanager
def ending_on_sigterm() -> Iterator[None]:
    """Unless the program handles SIGTERM itself, it leaves the block as Ctrl-C would, and then ends the program."""
    import asyncio  # A run that never waits does not load it.

    loop, task = asyncio.get_running_loop(), asyncio.current_task()
    on_main = threading.current_thread() is threading.main_thread()
    if task is None or not on_main or signal.getsignal(signal.SIGTERM) is not signal.SIG_DFL:
        yield
        return
    came: list[int] = []

    def on_signal(number: int, _: object) -> None:
        came.append(number)
        loop.call_soon_threadsafe(task.cancel)

    signal.signal(signal.SIGTERM, on_signal)
    try:
        yield
    except asyncio.CancelledError:
        if not came:
            raise
    finally:
        if signal.getsignal(signal.SIGTERM) is on_signal:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
    if came:
        raise SystemExit(128 + signal.SIGTERM)
