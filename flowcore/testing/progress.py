"""How far a long job has got, on the standard error."""

import sys
import time
from typing import Self


class Progress:
    """A terminal has one line that changes. A log gets a line now and then, and none if the job is quick."""

    def __init__(self, verb: str, things: str) -> None:
        self._verb, self._things = verb, things
        self._in_place = sys.stderr is not None and sys.stderr.isatty()
        self._pause = 0.1 if self._in_place else 10.0
        self._due, self._width = time.monotonic() + (0 if self._in_place else self._pause), 0

    def __call__(self, done: int, total: int) -> None:
        if (now := time.monotonic()) >= self._due:
            line = f"{self._verb} {done:,} of {total:,} {self._things}"
            self._due, self._width = now + self._pause, len(line)
            print(line, end="\r" if self._in_place else "\n", file=sys.stderr, flush=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._in_place:
            print(" " * self._width, end="\r", file=sys.stderr, flush=True)
