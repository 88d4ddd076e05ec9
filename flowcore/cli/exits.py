"""Exit codes, and the one message that an error becomes."""

import os
import sysconfig
import traceback
from pathlib import Path

from flowcore.cli import terminal
from flowcore.core import Divergence, EffectError, FlowcoreError, LimitExceeded, MissingHandler, PatchError, text_of

DONE, FAILED, BAD_INPUT, PAUSED = range(4)
INTERRUPTED = 130  # as a shell reports SIGINT

_USERS_TO_FIX = frozenset({"auth", "too_long", "unknown_model", "unknown_source", "missing_handler"})
_AS_OPTIONS: dict[type, str] = {
    MissingHandler: " Here, name yours with --handlers file.py:name; --folder FOLDER answers Search.",
    LimitExceeded: " Here, that is --limit NAME=VALUE.",
}
_LIBRARIES = (str(Path(__file__).parents[1]) + os.sep, sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"), "<")


class UsageError(FlowcoreError):
    """The command line asks for what cannot be done."""


def complain(error: BaseException) -> int:
    """Print `error`, and give its exit code. FLOWCORE_DEBUG=1 adds the traceback."""
    if os.environ.get("FLOWCORE_DEBUG", "0") not in ("", "0"):
        terminal.note("".join(traceback.format_exception(error)))
    terminal.note(f"error: {explain(error)}")
    return code_of(error)


def code_of(error: BaseException) -> int:
    if isinstance(error, EffectError):
        return BAD_INPUT if error.kind in _USERS_TO_FIX else FAILED
    if isinstance(error, Divergence | LimitExceeded | PatchError):
        return FAILED
    return BAD_INPUT if isinstance(error, FlowcoreError) else FAILED


def explain(error: BaseException) -> str:
    """flowcore's errors say what to do. Any other is a bug, and so is shown with the user's line that led to it."""
    if isinstance(error, FlowcoreError):
        return f"{text_of(error)}{_AS_OPTIONS.get(type(error), '')}"
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(_LIBRARIES)]
    where = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
    return f"{type(error).__name__}: {text_of(error)}{where}. Set FLOWCORE_DEBUG=1 for the traceback."
