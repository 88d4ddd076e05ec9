"""The `recorded` fixture: a test replays its own recording, which a pytest option makes with the real handlers."""

import os
import re
import shlex
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar
from zlib import crc32

import pytest

from flowcore.core import Divergence, Handlers, JournalError, Limits, Node, Patch
from flowcore.core.flow import check_node
from flowcore.core.values import explain, same_data
from flowcore.journal import Recording
from flowcore.runtime import Run, replay, run
from flowcore.runtime.entry import checked
from flowcore.runtime.options import NO_HANDLERS, Observer
from flowcore.runtime.states import first_state, read_state

S = TypeVar("S")


class Recorded:
    """One test's recordings. They are kept in `recordings/<module>/`, beside the test's file."""

    def __init__(self, request: pytest.FixtureRequest) -> None:
        self._test, self._config = request.node, request.config
        self._name = request.node.nodeid.partition("::")[2]
        self._mode = request.config.getoption("flowcore_record")
        self.paths: list[Path] = []  # one for each run so far

    def run(
        self,
        flow: Node[S, Any],
        state: S | Patch[S],
        handlers: Handlers[Any] | Callable[[], Handlers[Any]] = NO_HANDLERS,
        *,
        raises: bool = True,
        limits: Limits | None = None,
        observers: Iterable[Observer] = (),
    ) -> Run[S]:
        """Replay this run's recording. Only under `--flowcore-record` are `handlers` called, to make it.

        They may be a function that returns them, so that a replay opens no index or connection.
        A run that fails is recorded only with `raises=False`, so that a missing key overwrites nothing.
        """
        __tracebackhide__ = True
        self.paths.append(path := self._next_path())
        if self._mode == "all" or (self._mode == "missing" and not path.exists()):
            live = handlers() if callable(handlers) else handlers
            done = run(flow, state, live, raises=raises, limits=limits, observers=observers)
            done.recording.save(path)
            return done
        if not path.exists():
            pytest.fail(f"There is no recording {path}.\nMake it: {self._command('missing')}", pytrace=False)
        try:
            return checked(_replayed(flow, state, Recording.load(path), observers), raises)
        except Divergence as error:
            problem = f"The recording {path} is stale. {error}"
        except JournalError as error:
            problem = str(error)
        pytest.fail(f"{problem}\nIf that is as it should be, record it again: {self._command('all')}", pytrace=False)

    def _next_path(self) -> Path:
        """Where a test's name had to change to be a file's on any system, a checksum keeps it apart from others."""
        name = self._name.replace("::", ".")
        plain = re.sub(r"[^A-Za-z0-9_.-]+", "-", name).strip("-")[:100]
        plain += "" if plain == name else f"-{crc32(ascii(name).encode()):08x}"
        number = f".{len(self.paths) + 1}" if self.paths else ""
        file: Path = self._test.path
        return file.parent / "recordings" / file.stem / f"{plain}{number}.jsonl"

    def _command(self, mode: str) -> str:
        file = os.path.relpath(self._test.path, self._config.invocation_params.dir)
        return f"pytest {shlex.quote(f'{file}::{self._name}')} --flowcore-record={mode}"


def _replayed(flow: Node[S, Any], given: Any, recording: Recording, observers: Iterable[Observer]) -> Run[S]:
    schema, state = first_state(check_node(flow, "recorded.run").compiled, given)
    was, now = schema.encode(read_state(schema, recording.started.input, recording.run_id)), schema.encode(state)
    if not same_data(was, now, recording.started.edition):
        raise Divergence(f"The input differs.{explain(was, now)}")
    if recording.ended is None:
        raise Divergence("It stops before the run's end.")
    return replay(flow, recording, raises=False, observers=observers, state_type=schema.cls)
