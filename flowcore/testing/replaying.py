"""Replaying all of a flow's runs in a journal, to see before a deploy which of them the code no longer fits."""

import multiprocessing
import os
import re
import signal
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack
from functools import partial
from itertools import pairwise
from typing import Any, Literal, NamedTuple

import attrs

from flowcore.core import Divergence, FlowError, JournalError, Node, text_of
from flowcore.core.flow import check_node
from flowcore.core.values import brief
from flowcore.journal import Journal, Recording
from flowcore.runtime import replay
from flowcore.runtime.options import JournalLike, Setup
from flowcore.runtime.starting import recorded_input
from flowcore.testing.progress import Progress
from flowcore.viewer.wording import counted, visible

_RUNS_A_TASK = 25
_IDS_SHOWN = 3
_COUNTED = re.compile(r"(?:^|(?<=/))(attempt:[^/]*/)|(?:^|(?<=/))(round:|item[:=]|send:|arm:)[^/]*|(#)\d+$")


@attrs.frozen
class Parting:
    """The `runs` that part from the code at one place and in one way. `example` is the first one's difference.

    In `where`, a `*` stands for any round of a loop, any item, or any count of a node's requests.
    """

    where: str
    how: str
    runs: tuple[str, ...]
    example: str


@attrs.frozen(repr=False)
class Replays:
    """The ids of the runs that replay the `same`, and of `other_flows`. `groups` has the rest, the largest first."""

    same: tuple[str, ...]
    groups: tuple[Parting, ...]
    other_flows: tuple[str, ...]

    def __repr__(self) -> str:
        parts, differ = [], sum(len(group.runs) for group in self.groups)
        for group in self.groups:
            more = len(group.runs) - _IDS_SHOWN
            lines = [
                f"{counted(len(group.runs), 'run')} at {group.where}: {group.how}",
                f"  {', '.join(group.runs[:_IDS_SHOWN])}" + f" and {more:,} more" * (more > 0),
                *(f"  {line}" for line in group.example.split("\n")),
            ]
            parts.append("\n".join(map(visible, lines)))
        total = f"{len(self.same):,} of {len(self.same) + differ:,} runs replay as they were recorded."
        others = f" Left out as another flow's: {len(self.other_flows):,}." * bool(self.other_flows)
        return "\n\n".join([*parts, total + others])


class _Verdict(NamedTuple):
    kind: Literal["same", "other", "parts"]
    where: str = ""
    how: str = ""
    message: str = ""


def replay_all(
    flow: Node[Any, Any],
    journal: JournalLike,
    /,
    *,
    state_type: type | None = None,
    processes: int | None = None,
    progress: Callable[[int, int], object] | None = None,
    **filters: Any,
) -> Replays:
    """Replay each run of `flow` that `journal.runs(**filters)` lists, and group those that the code no longer fits.

    It calls no handler and writes nothing. The work is shared among `processes`, by default one for each core. To find
    no run of the flow is an error, so that a wrong path or filter cannot pass for a journal in which all is well.
    """
    check_node(flow, "replay_all")
    if processes is not None and (type(processes) is not int or processes < 1):
        raise FlowError(f"processes takes a whole number of at least 1, not {brief(processes)}.")
    with ExitStack() as held:
        store = journal if isinstance(journal, Journal) else held.enter_context(Journal(journal))
        ids = [run.id for run in store.runs(**filters)]
        report = progress or held.enter_context(Progress("Replayed", "runs"))
        check = partial(_verdict, flow, store, state_type, filters.get("flow") is not None)
        verdicts: list[_Verdict] = []
        for verdict in _on_all_cores(check, ids, processes or _cores(), held):
            verdicts.append(verdict)
            report(len(verdicts), len(ids))
    found = _grouped(dict(zip(ids, verdicts, strict=True)))
    if not (found.same or found.groups):
        what = f"The {len(ids):,} runs found in {store.database.name} are another flow's" if ids else ""
        raise JournalError(
            f"{what or f'No run was found in {store.database.name}'}, so nothing was replayed. "
            "Check the journal's path, the filters and the flow's name."
        )
    return found


def is_of(flow: Node[Any, Any], recording: Recording, state_type: type | None) -> bool:
    """Names decide where both flows have one. Otherwise any likeness counts: a false alarm beats a missed run."""
    was, now = recording.started.flow, flow.compiled.shape
    if was.get("type") == now.get("type") == "group":
        return bool(was.get("name") == now.get("name"))
    classes = {cls.__qualname__ for cls in (*flow.compiled.states, state_type) if cls}
    return recording.started.state_type.rpartition(":")[2] in classes or bool(node_names(was) & node_names(now))


def node_names(shape: Any) -> set[str]:
    if isinstance(shape, dict) and shape.get("type") == "node":
        return {shape["name"]}
    parts = shape.values() if isinstance(shape, dict) else shape if isinstance(shape, list) else ()
    return {name for part in parts for name in node_names(part)}


def _verdict(flow: Node[Any, Any], journal: Journal, state_type: type | None, named: bool, run_id: str) -> _Verdict:
    """Runs that were asked for by their flow's name are all replayed, since the flow may have been renamed."""
    try:
        recording = journal.recording(run_id)
    except JournalError as error:
        return _Verdict("parts", "the start", "the recording cannot be read", str(error))
    if not (named or is_of(flow, recording, state_type)):
        return _Verdict("other")
    try:
        recorded_input(flow, recording, Setup(state_type=state_type))
    except Exception as error:  # The state's class may have validators of its own.
        return _Verdict("parts", "the start", "the input cannot be read", text_of(error))
    try:
        replay(flow, recording, state_type=state_type, raises=False)
    except Divergence as error:
        where = _COUNTED.sub(lambda found: "" if found[1] else f"{found[2] or found[3]}*", error.address)
        return _Verdict("parts", where or "the end", _how(str(error), error.address), str(error))
    return _Verdict("same")


def _how(message: str, address: str) -> str:
    """What a difference has in common with others of its cause: its first words, and the field that differs."""
    first, *lines = message.split("\n")
    said = first.split(f"{address!r}: " if address else "its end: ", 1)[-1].split(": ")[0]
    said = re.sub(r"\. (?!It raised).*", "", said).rstrip(".")
    paths = [line.strip() for line, after in pairwise(lines) if after.startswith("    recorded: ")]
    field = ".".join(re.sub(r"\[\d+\]", "[*]", paths[0]).split(".")[:2]) if paths else ""
    return f"{said} ({field})" if field else said


def _grouped(verdicts: dict[str, _Verdict]) -> Replays:
    groups: dict[tuple[str, str], list[str]] = {}
    for run_id, verdict in verdicts.items():
        if verdict.kind == "parts":
            groups.setdefault((verdict.where, verdict.how), []).append(run_id)
    partings = [Parting(*key, tuple(ids), verdicts[ids[0]].message) for key, ids in groups.items()]
    return Replays(
        tuple(run_id for run_id, verdict in verdicts.items() if verdict.kind == "same"),
        tuple(sorted(partings, key=lambda group: -len(group.runs))),
        tuple(run_id for run_id, verdict in verdicts.items() if verdict.kind == "other"),
    )


# A flow is made of closures, which cannot be pickled. So the processes are forked, and inherit it.

_inherited: list[Callable[[str], _Verdict]] = []


def _on_all_cores(
    check: Callable[[str], _Verdict], ids: Sequence[str], processes: int, held: ExitStack
) -> Iterator[_Verdict]:
    processes = min(processes, len(ids) // _RUNS_A_TASK)
    if processes < 2 or "fork" not in multiprocessing.get_all_start_methods():
        yield from map(check, ids)
        return
    pool = ProcessPoolExecutor(processes, multiprocessing.get_context("fork"), _inherit, (check,))
    held.callback(pool.shutdown, cancel_futures=True)
    try:
        yield from pool.map(_check_in_child, ids, chunksize=_RUNS_A_TASK)
    except BrokenProcessPool:
        raise FlowError("A process died while it replayed runs. Replay them in one process to see why.") from None


def _inherit(check: Callable[[str], _Verdict]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which then hands out no more.
    _inherited[:] = [check]


def _check_in_child(run_id: str) -> _Verdict:
    return _inherited[0](run_id)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
