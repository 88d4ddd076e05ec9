"""All that the command prints. Users', documents' and models' text stays text: it can send a terminal no command."""

import io
import json
import os
import re
import shlex
import shutil
import sys
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any, TextIO

# Control characters but for tab and newline, the marks that reorder text, and what UTF-8 cannot hold.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_WIPE_LINE = "\r\x1b[K"

_status_shown = False


def prepare() -> None:
    """Have a character that the output's encoding lacks come out as an escape, and not as a crash."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def safe(text: str) -> str:
    """`text` with each character that a terminal would obey spelled out, as in `\\x1b`."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str) -> str:
    """`safe`, for a name or a cell, which must not pass for a line or a column of its own."""
    return safe(text).replace("\n", "\\n").replace("\t", "\\t")


def as_options(values: Mapping[str, str]) -> str:
    """Options to suggest. They may come from anyone's recording, so pasted into a shell each is still one word."""
    return " ".join(f"--{name.replace('_', '-')} {shlex.quote(one_line(value))}" for name, value in values.items())


def is_terminal(stream: TextIO | None) -> bool:
    """Whether a person is at `stream`, and it can do more than print lines."""
    return stream is not None and stream.isatty() and os.environ.get("TERM") != "dumb"


def say(text: str = "", end: str = "\n") -> None:
    """Print a result."""
    status("")
    print(safe(text), end=end, flush=True)


def say_json(data: Any) -> None:
    """Print a result for a script: one line of ASCII JSON."""
    say(json.dumps(data))


def note(text: str, end: str = "\n") -> None:
    """Print progress, advice or an error."""
    status("")
    print(safe(text), end=end, file=sys.stderr, flush=True)


def status(text: str) -> None:
    """Show what is going on, in a line that the next output replaces. Only a terminal sees it."""
    global _status_shown
    if (text or _status_shown) and is_terminal(sys.stderr):
        from rich.cells import set_cell_size

        line = set_cell_size(one_line(text), shutil.get_terminal_size().columns - 1).rstrip()
        print(_WIPE_LINE + line, end="", file=sys.stderr, flush=True)
    _status_shown = bool(text)


def table(header: Sequence[str], rows: Iterable[Sequence[str]], colours: Mapping[str, str]) -> None:
    """Print columns under a header in a terminal, where `colours` are by a cell's text. A pipe gets tabs alone."""
    if not is_terminal(sys.stdout):
        for row in rows:
            say("\t".join(map(one_line, row)))
        return
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    grid = Table(*(Column(title, overflow="fold") for title in header), box=None, pad_edge=False)
    for row in rows:
        grid.add_row(*(Text(one_line(cell), style=colours.get(cell, "")) for cell in row))
    Console().print(grid)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def moment(seconds: float) -> str:
    try:
        return datetime.fromtimestamp(seconds).strftime("%Y-%m-%d %H:%M:%S")
    except (OverflowError, OSError, ValueError):
        return "no time that a calendar has"
