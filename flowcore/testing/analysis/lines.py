"""Which lines of a flow's code a run passes through, and which no run did.

coverage.py cannot say this for each of a thousand runs, since it gives its data only by way of a database.
"""

import linecache
import os
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import groupby
from types import CodeType, FrameType
from typing import Any, TypeAlias

from flowcore.testing.analysis.files import is_users
from flowcore.testing.analysis.functions import codes

Step: TypeAlias = tuple[str, int, int]
"""A file, a line of it, and the line that ran next."""


class Tracer:
    """While it is entered, it notes the steps that code in `files`, or any of the user's, takes."""

    def __init__(self, files: Collection[str]) -> None:
        self.steps: set[Step] = set()
        self._watched = dict.fromkeys(files, True)

    def __enter__(self) -> None:
        self._outer = sys.gettrace()
        sys.settrace(self._on_call)

    def __exit__(self, *_: object) -> None:
        sys.settrace(self._outer)

    def _on_call(self, frame: FrameType, event: str, _: Any) -> Callable[..., Any] | None:
        file = frame.f_code.co_filename
        if (watched := self._watched.get(file)) is None:
            watched = self._watched[file] = is_users(file) and not file.startswith("<")
        return self._follower(file, frame.f_lineno) if watched else None

    def _follower(self, file: str, last: int) -> Callable[..., Any]:
        def on_line(frame: FrameType, event: str, _: Any) -> Any:
            nonlocal last
            if event == "line":
                self.steps.add((file, last, last := frame.f_lineno))
            return on_line

        return on_line


def never_run(functions: Iterable[CodeType], steps: Iterable[Step]) -> Iterator[str]:
    """The stretches of the user's `functions` that no step reached, as in `"qa.py:12-14 in answer"`."""
    reached = {(file, line) for file, _, line in steps}
    for code in sorted(set(functions), key=lambda code: (code.co_filename, code.co_firstlineno)):
        file = code.co_filename
        if is_users(file) and linecache.getline(file, code.co_firstlineno):
            ran = {line: (file, line) in reached or _needs_no_run(file, line) for line in _lines(code)}
            for is_run, group in groupby(ran, ran.get):
                first, *rest = group
                if not is_run:
                    yield f"{os.path.basename(file)}:{first}{f'-{rest[-1]}' if rest else ''} in {code.co_name}"


def _lines(function: CodeType) -> list[int]:
    lines = {line for code in codes(function) for _, _, line in code.co_lines() if line}
    return sorted(lines if function.co_name == "<lambda>" else lines - {function.co_firstlineno})


def _needs_no_run(file: str, line: int) -> bool:
    return "pragma: no cover" in linecache.getline(file, line)
