"""Whether code can take up a run where it stopped. Finding out calls no handler and writes nothing."""

import sys
from argparse import Namespace
from collections.abc import Iterator, Mapping
from contextlib import redirect_stdout
from functools import partial
from typing import Any

import attrs

from flowcore.cli import exits, options, terminal, upgrading
from flowcore.cli.loading import Loaded
from flowcore.core import JournalError, Limits
from flowcore.core.machine import Pending
from flowcore.journal import Journal, Recording, RunSummary
from flowcore.journal.runs import threads
from flowcore.journal.runs.summaries import UNFINISHED
from flowcore.runtime import starting
from flowcore.runtime.options import Setup, any_but_built_ins
from flowcore.runtime.states import read_state, recorded_schema
from flowcore.runtime.ways import WAYS, Outlook, outlook, upgrade_of
from flowcore.testing.replaying import is_of

_PAGE = 1000
_OTHERS = "another flow's"


def rehearse(
    loaded: Loaded,
    recording: Recording,
    limits: Limits | None = None,
    *,
    upgrade: bool = False,
    renamed: Mapping[str, str] | None = None,
) -> list[Pending]:
    """Do the part of a resume that comes before anything goes live, and give what the run then waits for.

    What would refuse the resume is raised. What an upgrade moves is given under its old id too.
    """
    # At the time 0 no question has timed out yet, so each is still there to say what type its answer has.
    setup = Setup(
        limits=limits,
        state_type=loaded.state_type,
        clock=lambda: 0.0,
        find=any_but_built_ins,
        upgrade=upgrade,
        renamed=renamed,
    )
    with redirect_stdout(sys.stderr):
        machine = starting.start_resume(loaded.flow, recording, {}, setup).machine
        pending = starting.go_through(machine)
    made = upgrade_of(machine)
    old = {now: was for was, now in made.moved.items()} if made else {}
    return [*pending, *(attrs.evolve(one, id=old[one.id]) for one in pending if one.id in old)]


def check_pending(loaded: Loaded, args: Namespace) -> int:
    """`flowcore check FLOW --pending`."""
    options.require_journal(args, "nothing was checked")
    starting.check_upgrade(loaded.flow, Setup(**upgrading.keywords(args)))
    with options.journal(args) as journal, redirect_stdout(sys.stderr):
        judge = partial(_judged, loaded, args, journal)
        runs = [judge(run) for run in journal.runs(status="unfinished")]
        idle = [found for run in _last_turns(journal) if (found := judge(run))["verdict"] != _OTHERS]
    stuck = [thread for thread in idle if _is_stranded(thread)]
    if args.json:
        terminal.say_json([*runs, *stuck])
    else:
        _show(runs, stuck)
    stranded = sum(map(_is_stranded, runs)) + len(stuck)
    checked = terminal.count(sum(run["verdict"] != _OTHERS for run in runs), "unfinished run")
    checked += f" and {terminal.count(len(idle), 'idle thread')}" if idle else ""
    terminal.note(f"This flow has {checked} in {journal.database.name}. This code strands {stranded or 'none'}.")
    if upgradable := sum(_is_stranded(run) and "upgrade" in run["ways"] for run in runs):
        terminal.note(f"With --upgrade, it would strand {stranded - upgradable or 'none'}.")
    return exits.FAILED if stranded else exits.DONE


def _last_turns(journal: Journal) -> Iterator[RunSummary]:
    """The last turn of each thread in which that has ended."""
    names: dict[str | None, None] = {}
    page = journal.runs(last=_PAGE)
    while page:
        names |= dict.fromkeys(run.thread for run in page)
        page = journal.runs(last=_PAGE, older_than=page[0].id)
    for thread in filter(None, names):
        with journal.database.reading() as db:
            head, status = threads.last_turn(journal.database, db, thread) or (None, "")
        if head and status not in UNFINISHED and (last := journal.summary(head.run_id)):
            yield last


def _judged(loaded: Loaded, args: Namespace, journal: Journal, run: RunSummary) -> dict[str, Any]:
    found: dict[str, Any] = {"id": run.id, "status": run.status, "thread": run.thread}
    found |= {"reason": "", "ways": [], "notes": {}}
    try:
        recording = journal.recording(run.id)
        if run.meta.get("flow") != args.flow and not is_of(loaded.flow, recording, loaded.state_type):
            return found | {"verdict": _OTHERS}
        started = recording.started
        has_only_its_patch = run.status == "queued" and started.patch is not None and not started.input
        if run.status in UNFINISHED and not has_only_its_patch:
            return found | _ways(loaded, recording, **upgrading.keywords(args))
        schema = recorded_schema(loaded.flow.compiled, recording, loaded.state_type)
        if has_only_its_patch:  # It waits for the turn before it.
            schema.read({write.field: write.value for write in started.patch or ()})
        else:
            read_state(schema, recording.stored.last_state, run.id)
    except JournalError as error:
        return found | {"verdict": "unreadable", "reason": str(error)}
    except Exception as error:  # It is a Divergence, or the state class's own refusal of what was recorded.
        return found | {"verdict": "stranded", "reason": exits.explain(error)}
    return found | {"verdict": "can resume", "ways": ["resume"]}


def _ways(loaded: Loaded, recording: Recording, upgrade: bool, renamed: Mapping[str, str]) -> dict[str, Any]:
    """The other ways are tried only for a run that a plain resume would refuse."""
    by = partial(outlook, loaded.flow, recording, state_type=loaded.state_type, renamed=renamed)
    found = {"resume": by("resume")}
    if found["resume"].error or upgrade:
        found["upgrade"] = by("upgrade")
    if found["resume"].error:
        found["supersede"] = by("supersede")
    error = found["upgrade" if upgrade else "resume"].error
    return {
        "verdict": "stranded" if error else "can upgrade" if found["resume"].error else "can resume",
        "reason": exits.explain(error) if error else "",
        "ways": [way for way in WAYS if way in found and found[way].error is None],
        "notes": {way: _note(found[way], error) for way in WAYS[1:] if found["resume"].error},
    }


def _note(found: Outlook, told: Exception | None) -> str:
    if found.is_unsure:
        return "perhaps, since it makes live calls before it comes to an unsafe effect that has happened"
    if found.error is not None:
        return "no, for the same reason" if str(found.error) == str(told) else f"no. {exits.explain(found.error)}"
    return "yes" + (upgrading.described(found.upgrade) if found.upgrade else "")


def _is_stranded(run: dict[str, Any]) -> bool:
    return run["verdict"] in ("stranded", "unreadable")


def _show(runs: list[dict[str, Any]], stuck: list[dict[str, Any]]) -> None:
    titles = [f"{run['id']} ({run['status']})" for run in runs] + [f"thread {run['thread']} (idle)" for run in stuck]
    for title, run in zip(titles, [*runs, *stuck], strict=True):
        lines = [run["reason"], *(f"--{way}: {note}" for way, note in run["notes"].items())]
        why = "".join(f"\n{line}" for line in lines if line).replace("\n", "\n  ")
        terminal.say(terminal.one_line(f"{title}: {run['verdict']}") + why)
