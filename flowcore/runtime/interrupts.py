"""Putting off Ctrl-C while plain code writes the journal or makes an unsafe call."""

import signal
import threading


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
