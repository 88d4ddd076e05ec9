"""A simulated run as a short timeline: who asked what, what came back, and what was written."""

import os
import re
import traceback
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple
from zlib import crc32

import attrs

from flowcore.core import Checkpoint, Emit, JournalError, Request, Timeout, Usage
from flowcore.core.machine import DecisionDraft, Failure, Job, VisitDraft
from flowcore.core.values import MISSING, Field, fields_of, form_of, name_of
from flowcore.effects import CallTool, Hit, Message, Reply, ToolCall, ToolSpec
from flowcore.runtime.result import Run
from flowcore.testing.analysis.files import is_users
from flowcore.testing.simulator import Simulator

FOLDER = Path(".flowcore", "failures")

_FIRST_LINES, _LAST_LINES, _MOST_LINES = 6, 6, 24
_ITEMS = 4
_TEXT, _SAID, _REASON, _LINE = 48, 120, 80, 300  # in characters


class _Row(NamedTuple):
    address: str
    where: str
    what: str


@attrs.frozen
class Story:
    """A run from its beginning. `state` is its input, or `None` for a lone effect."""

    state: Any
    simulator: Simulator
    run: Run[Any]

    def tell(self, title: str = "The story", marked: Collection[str] = ()) -> str:
        """The timeline, and where its recording has been saved. What is at the `marked` addresses is never cut."""
        rows = [*([] if self.state is None else [_Row("", "input", shown(self.state))]), *self._rows(), self._end()]
        rows = _abridged(rows, marked, [*self._faults(), *getattr(self.simulator.outside, "unusual", ())])
        width = min(36, max(len(row.where) for row in rows))
        lines = [_printable(f"  {row.where:{width}}  {row.what}") for row in rows]
        return "\n".join([f"{title}:", *lines, *self._saved()])

    def _faults(self) -> list[str]:
        return [address for address, outcome in self.simulator.outcomes.items() if isinstance(outcome, Exception)]

    def _rows(self) -> Iterator[_Row]:
        for item in self.simulator.session.machine.log:
            if isinstance(item, Job) and item.kind.cls is not Checkpoint and "/backoff:" not in item.address:
                yield _Row(item.address, item.address.rpartition("/")[0], self._effect(item))
            elif isinstance(item, VisitDraft) and item.kind == "node":
                yield _Row(item.address, item.address, _patch(item))
            elif isinstance(item, DecisionDraft) and item.kind == "route":
                yield _Row(item.address, "route", f"takes {', '.join(map(repr, item.value)) or 'none'}")
            elif isinstance(item, DecisionDraft) and item.kind == "winner":
                yield _Row(item.address, item.address.rpartition("/")[0], f"arm {item.value} wins the race")

    def _effect(self, job: Job) -> str:
        if isinstance(job.request, Timeout):
            return f"times out after {job.request.seconds:g} s"
        if job.failure:
            return f"{shown(job.request)} {_failure(job.failure)}"
        if job.source == "retry":
            return f"{shown(job.request)} is not made again: the last attempt's reply stands"
        if job.kind.cls is Emit or job.address not in self.simulator.outcomes:
            return shown(job.request)
        return f"{shown(job.request)} -> {shown(self.simulator.outcomes[job.address])}"

    @property
    def culprit(self) -> str:
        """The name of the node that raised the run's error."""
        ended = self.run.recording.ended
        return ended.error.node if ended and ended.error else ""

    def _end(self) -> _Row:
        error = self.run.error
        if error is None:
            return _Row("", "end", self.run.status)
        where = self.simulator.session.ending.failed_node
        reason = f": {error}" * (len(str(error)) <= _REASON)
        return _Row("", where or "end", f"raises {type(error).__name__}{reason}")

    def _saved(self) -> list[str]:
        if self.state is None:
            return []
        recording = self.run.recording
        test = os.environ.get("PYTEST_CURRENT_TEST", "").rpartition(" ")[0].rpartition("::")[2]
        name = re.sub(r"[^\w-]+", "_", test or type(self.run.last_state).__name__, flags=re.ASCII).strip("_")[:80]
        path = FOLDER / f"{name}-{crc32(ascii(recording.entries).encode()):08x}.jsonl"
        try:
            recording.save(path)
        except JournalError as error:
            return [str(error)]
        return [f"Recording: {path}"]


def _abridged(rows: list[_Row], marked: Collection[str], unusual: Sequence[str]) -> list[_Row]:
    """The ends of a long story, and between them the rows that are `marked`, and as many new `unusual` ones as fit."""
    if len(rows) <= _MOST_LINES:
        return rows
    places = {row.address: place for place, row in enumerate(rows)}
    kept = {*range(_FIRST_LINES), *range(len(rows) - _LAST_LINES, len(rows))}
    kept |= {places[address] for address in marked if address in places}
    told = {rows[place].what for place in kept}
    for place in (places[address] for address in unusual if address in places):
        if rows[place].what not in told and len(kept) < _MOST_LINES - 4:
            kept.add(place)
            told.add(rows[place].what)
    short = []
    for is_kept, group in groupby(range(len(rows)), kept.__contains__):
        stretch = [rows[place] for place in group]
        short += stretch if is_kept or len(stretch) == 1 else [_Row("", "...", f"{len(stretch)} more lines")]
    return short


def _patch(visited: VisitDraft) -> str:
    writes = [f"{one.slot.key}={shown(one.slot.read(one.slot.data(one.snapshot)))}" for one in visited.changes]
    moves = [*visited.moves.goto, *visited.moves.sends] if visited.moves else []
    return f"writes {', '.join(writes) or 'nothing'}" + (f", goes to {', '.join(moves)}" if moves else "")


def _failure(failure: Failure) -> str:
    if failure.kind == "cancelled":
        return "is cancelled" + (", but may have happened" if failure.in_doubt else "")
    how = "in doubt" if failure.in_doubt else "transient" if failure.transient else "permanent"
    return f"fails ({failure.kind}, {how})"


def raised(error: BaseException, otherwise: str = "") -> str:
    """An error, and the last line of the user's code that it came through, if it came through one."""
    own = [frame for frame in traceback.extract_tb(error.__traceback__) if is_users(frame.filename)]
    where = f" ({Path(own[-1].filename).name}:{own[-1].lineno})" if own else otherwise
    return plain(f"{type(error).__name__}: {error}{where}")


def without_our_frames(error: BaseException) -> BaseException:
    """`error`, with a traceback that begins in the user's code, or with none if it never came through that."""
    link = error.__traceback__
    while link is not None and not is_users(link.tb_frame.f_code.co_filename):
        link = link.tb_next
    return error.with_traceback(link)


def plain(text: str) -> str:
    """`text` with what a terminal would obey spelled out. An error may quote a model."""
    return "".join(char if char.isprintable() or char == "\n" else ascii(char)[1:-1] for char in text)


def shown(value: Any) -> str:
    """`value` as it would be written, with long parts cut and defaults left out."""
    if type(value) is str:
        return repr(value) if len(value) <= _TEXT else f"{value[: _TEXT - 16]!r}... ({len(value)} characters)"
    if isinstance(value, Reply) and _TEXT < len(value.text) <= _SAID and not value.tool_calls:
        return f"Reply({value.text!r}{f', finish_reason={value.finish_reason!r}' * (value.finish_reason != 'stop')})"
    if isinstance(value, ToolSpec):
        return value.name
    if isinstance(value, ToolCall | CallTool):
        return f"{value.name}({_arguments(value.arguments)})"
    if isinstance(value, Message):
        said = [shown(value.content)] * bool(value.content or not value.tool_calls)
        return f"<{value.role}: {', '.join([*said, *map(shown, value.tool_calls)])}>"
    if isinstance(value, type) or hasattr(value, "__origin__"):
        return name_of(value)
    form = form_of(type(value))
    if form.kind in ("record", "model"):
        bare = isinstance(value, Request | Reply | Hit)  # whose leading fields everyone knows
        parts = [f"{field.alias}=" * (not (bare and leads)) + shown(part) for field, part, leads in _telling(value)]
        return f"{type(value).__name__}({', '.join(parts)})"
    if isinstance(value, Mapping):
        return "{" + _few([f"{shown(key)}: {shown(part)}" for key, part in value.items()]) + "}"
    if isinstance(value, tuple):
        return f"({_few(list(map(shown, value)))}{',' * (len(value) == 1)})"
    return f"[{_few(list(map(shown, value)))}]" if isinstance(value, list) else repr(value)


def _arguments(arguments: Mapping[str, Any] | str) -> str:
    if isinstance(arguments, str):
        return shown(arguments)
    return ", ".join(f"{name}={shown(value)}" for name, value in arguments.items())


def _telling(value: Any) -> Iterator[tuple[Field, Any, bool]]:
    """The fields that are worth showing, their values, and whether they lead."""
    for field in fields_of(form_of(type(value))):
        part = getattr(value, field.name)
        if field.required or (isinstance(value, Reply) and field.name == "text"):
            yield field, part, True
        elif field.metadata.get("recorded", True) and not _is_usual(field, part):
            yield field, part, False


def _is_usual(field: Field, part: Any) -> bool:
    if field.default is MISSING:  # it has a factory
        return part in ((), [], {}) or isinstance(part, Usage) or shown(part) == f"{type(part).__name__}()"
    return bool(part == field.default) or (field.name, part) == ("finish_reason", "tool_calls")


def _few(parts: list[str]) -> str:
    """The last one is kept too, since in a conversation that is the one which is new."""
    left_out = len(parts) - _ITEMS + 1
    return ", ".join(parts if left_out < 2 else [*parts[: _ITEMS - 2], f"... {left_out} more", parts[-1]])


def _printable(line: str) -> str:
    """Keeps both ends of a long line: a request begins it, and its reply ends it."""
    line = line if len(line) <= _LINE else f"{line[: _LINE // 2]} ... {line[-_LINE // 2 :]}"
    return plain(line).replace("\n", "\\n")
