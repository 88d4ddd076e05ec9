"""Whether code can take up a run where it stopped. Finding out calls no handler and writes nothing."""

import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from flowcore.cli import exits, options, terminal
from flowcore.cli.exits import UsageError
from flowcore.cli.loading import Loaded
from flowcore.core import JournalError, Limits
from flowcore.core.machine import Pending
from flowcore.journal import Journal, Recording, RunSummary
from flowcore.journal.journal import is_url
from flowcore.runtime import starting
from flowcore.runtime.options import Setup, any_but_built_ins

_UNFINISHED = ("paused", "interrupted", "running")


def rehearse(loaded: Loaded, recording: Recording, limits: Limits | None = None) -> list[Pending]:
    """Do the part of a resume that comes before anything goes live, and give what the run then waits for.

    What would refuse the resume is raised.
    """
    # At the time 0 no question has timed out yet, so each is still there to say what type its answer has.
    setup = Setup(limits=limits, state_type=loaded.state_type, clock=lambda: 0.0, find=any_but_built_ins)
    with redirect_stdout(sys.stderr):
        return starting.rehearse(loaded.flow, recording, {}, setup)


def check_pending(loaded: Loaded, args: Namespace) -> int:
    """`flowcore check FLOW --pending`. A mistyped journal must not pass for one in which all is well."""
    named_file = args.journal != options.DEFAULT_JOURNAL and not is_url(args.journal)
    if named_file and not Path(args.journal).expanduser().exists():
        raise UsageError(f"There is no journal {args.journal}, so nothing was checked. Check the path.")
    with options.journal(args) as journal:
        runs = sorted((run for status in _UNFINISHED for run in journal.runs(status=status)), key=lambda r: r.started)
        found = [{"id": run.id, "status": run.status, **_verdict(loaded, args.flow, journal, run)} for run in runs]
    stranded = sum(run["verdict"] in ("stranded", "unreadable") for run in found)
    if args.json:
        terminal.say_json(found)
    else:
        for run in found:
            why = run["reason"] and f"\n{run['reason']}".replace("\n", "\n  ")
            terminal.say(terminal.one_line(f"{run['id']} ({run['status']}): {run['verdict']}") + why)
    checked = terminal.count(sum(run["verdict"] != "another flow's" for run in found), "unfinished run")
    terminal.note(f"This flow has {checked} in {journal.database.name}. This code strands {stranded or 'none'}.")
    return exits.FAILED if stranded else exits.DONE


def _verdict(loaded: Loaded, spec: str, journal: Journal, run: RunSummary) -> dict[str, str]:
    try:
        recording = journal.recording(run.id)
        if run.meta.get("flow") != spec and not _is_of(loaded, recording):
            return {"verdict": "another flow's", "reason": ""}
        rehearse(loaded, recording)
    except JournalError as error:
        return {"verdict": "unreadable", "reason": str(error)}
    except Exception as error:  # a Divergence, or the state class's own refusal of what was recorded
        return {"verdict": "stranded", "reason": exits.explain(error)}
    return {"verdict": "can resume", "reason": ""}


def _is_of(loaded: Loaded, recording: Recording) -> bool:
    """Names decide where both flows have one. Otherwise any likeness counts: a false alarm beats a missed run."""
    was, now = recording.started.flow, loaded.flow.compiled.shape
    if was.get("type") == now.get("type") == "group":
        return bool(was.get("name") == now.get("name"))
    classes = {cls.__qualname__ for cls in (*loaded.flow.compiled.states, loaded.state_type) if cls}
    return recording.started.state_type.rpartition(":")[2] in classes or not set(_names(was)).isdisjoint(_names(now))


def _names(shape: Any) -> Iterator[str]:
    if isinstance(shape, dict) and shape.get("type") == "node":
        yield shape["name"]
    elif isinstance(shape, dict | list):
        for part in shape.values() if isinstance(shape, dict) else shape:
            yield from _names(part)
