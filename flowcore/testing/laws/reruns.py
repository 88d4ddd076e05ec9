"""The laws that try a run another way, with the same replies, and compare."""

import json
import math
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

from flowcore.core import AskHuman, Checkpoint, FlowcoreError, RunAgain, RunInfo, Timeout
from flowcore.core.machine import Decision, Job, Opened, Outcome
from flowcore.core.values import canonical, differences
from flowcore.journal import Recording
from flowcore.journal.forms import from_data, to_data
from flowcore.runtime import Run, replay
from flowcore.testing.laws.trial import Broken, Trial
from flowcore.testing.simulation.improviser import Improviser
from flowcore.testing.simulation.story import Story, raised, shown
from flowcore.testing.simulation.world import RUN_ID
from flowcore.testing.simulator import Simulator, is_deadline

Order: TypeAlias = Literal["same", "reverse", "any"]

CRASHES = "crashes"  # the key of the choice of where to crash
_MOST_CRASHES = 4  # tried for each run
_MOST_PAUSES = 12  # after these, questions are answered at once


def replays(trial: Trial) -> None:
    _replays(trial, trial.run, "replay", "A replay")


def takes_any_order(trial: Trial) -> None:
    if not trial.story.simulator.overlapped:
        return
    for order in ("reverse", "any"):
        simulator = Simulator(_again(trial, order)).begin(trial.flow, trial.state, RUN_ID, trial.limits)
        other = Story(trial.state, simulator, trial.drive(simulator))
        trial.require_accepted(other)
        if difference := _difference(trial.run, other.run):
            raise Broken(
                "order",
                f"The result depends on who finishes first, though the replies are the same.{difference}",
                {"One order": trial.story, "Another": other},
            )


def resumes(trial: Trial) -> None:
    if any(isinstance(job.request, AskHuman) for job in trial.story.simulator.calls):
        simulator = Simulator(_again(trial), pauses=True).begin(trial.flow, trial.state, RUN_ID, trial.limits)
        _ends_the_same(trial, simulator, "Pausing at each question")
    recording = trial.run.recording
    sizes = sorted({1, *trial.story.simulator.writes})
    stride = math.ceil(len(sizes) / _MOST_CRASHES)
    for size in sizes[trial.tape.at(CRASHES).vary(stride) :: stride]:
        left = Recording(recording.entries[:size], recording.state_class)
        what = f"A crash {_moment(left)}, and a resume,"
        simulator = Simulator(_again(trial)).resume(trial.flow, left, {})
        resumed = _ends_the_same(trial, simulator, what)
        made = _made(recording, left)
        for job in simulator.calls:
            if job.address in made:
                verdict = f"{what} repeats {shown(job.request)} at {job.address!r}."
                raise trial.broken("resume", verdict, None, job.address)
    if "replay" not in trial.subject.skip:
        _replays(trial, resumed, "resume", f"{what} gives a recording whose replay")


def _again(trial: Trial, order: Order = "same") -> "Again":
    return Again(trial.outside, trial.run.recording, order)


def _replays(trial: Trial, run: Run[Any], law: str, what: str) -> None:
    stored = (from_data(json.loads(json.dumps(to_data(entry)))) for entry in run.recording.entries)
    try:
        replay(trial.flow, Recording(stored, run.recording.state_class), raises=False)
    except FlowcoreError as error:
        verdict = f"{what} differs from the run: does a node keep something from one call to the next? {error}"
        raise trial.broken(law, verdict, error, getattr(error, "address", "")) from None


def _made(whole: Recording, left: Recording) -> set[str]:
    """The effects that a resume may not make: those that ended, and unsafe ones that began and went well."""
    begun = {entry.address for entry in left.standing(Opened) if entry.why == "started"}
    went_well = {outcome.address for outcome in whole.stored.effects if outcome.error is None}
    return {outcome.address for outcome in left.stored.effects if not outcome.cancelled} | (begun & went_well)


def _ends_the_same(trial: Trial, simulator: Simulator, what: str) -> Run[Any]:
    """Drive a run to its end, answering what it pauses for as the first run was."""
    try:
        run, pauses = trial.drive(simulator), 0
        while run.status == "paused":
            simulator.pauses &= (pauses := pauses + 1) < _MOST_PAUSES
            run = simulator.resume(trial.flow, run.recording, _answers(trial, simulator, run)).drive()
    except FlowcoreError as error:
        raise trial.broken("resume", f"{what} is refused. {error}", error) from None
    if run.error and not trial.accepts(run.error):
        raise trial.broken("resume", f"{what} raises {raised(run.error)}", run.error)
    if difference := _difference(trial.run, run):
        verdict = f"{what} changes the result: does a node keep something outside the state?{difference}"
        raise trial.broken("resume", verdict)
    return run


def _answers(trial: Trial, simulator: Simulator, run: Run[Any]) -> dict[str, Any]:
    """For the first thing that is pending. No answer can stand for a failure, so such a call is made again."""
    jobs = [simulator.session.machine.pending[pending.id] for pending in run.pending]
    job = min(jobs, key=_again(trial).place)
    outcome = trial.outside.outcome(job, simulator.now)
    if not isinstance(outcome, Exception):
        return {job.waits_as.id: outcome}
    simulator.pauses = False
    return {} if job.waits_as.kind == "question" else {job.waits_as.id: RunAgain()}


class Again:
    """The outside of an earlier run once more: the same replies, and unless `in_time`, the same deadlines missed."""

    def __init__(self, outside: Improviser, earlier: Recording, order: Order, in_time: bool = False) -> None:
        self.outcome, self._outside, self._order = outside.outcome, outside, order
        self._places = {outcome.address: place for place, outcome in enumerate(earlier.stored.effects)}
        self._missed = {
            outcome.address
            for outcome in (() if in_time else earlier.stored.effects)
            if outcome.kind == Timeout.request_tag or (outcome.error and outcome.error.kind == "cancelled")
        }

    def place(self, job: Job) -> float:
        return self._places.get(job.address, math.inf)

    def next_to_end(self, calls: Sequence[Job], timer: Job | None) -> Job | None:
        if timer is not None and is_deadline(timer):
            if timer.address in self._missed and self.place(timer) <= min(map(self.place, calls)):
                return None
            timer = None
        if self._order == "any":
            return self._outside.next_to_end(calls, timer)
        first = (min if self._order == "same" else max)([*calls, timer] if timer else calls, key=self.place)
        return None if first is timer else first


def _difference(a: Run[Any], b: Run[Any]) -> str:
    """How two runs' results differ, unless timing had a say in them that it is meant to have."""
    if _timing(a.recording) != _timing(b.recording):
        return ""
    old, new = (
        {"status": run.status, **(run.recording.stored.last_state if run.error is None else {})} for run in (a, b)
    )
    return "".join(f"\n  {path}: {was} or {now}" for path, was, now in list(differences(old, new))[:5])


def _timing(recording: Recording) -> set[str]:
    """Who won each race, which timeouts ran out, what was cut short and how, and what a node knew of its deadline."""
    facts = {f"{made.address} {made.value}" for made in recording.standing(Decision) if made.kind == "winner"}
    for outcome in recording.standing(Outcome):
        if outcome.cancelled or outcome.kind in (Timeout.request_tag, RunInfo.request_tag):
            facts.add(canonical([outcome.address, outcome.error and outcome.error.in_doubt, outcome.reply]))
    return facts


def _moment(recording: Recording) -> str:
    for entry in reversed(recording.entries):
        if isinstance(entry, Opened):
            return f"during {entry.address!r}"
        if hasattr(entry, "node") and getattr(entry, "kind", "") != Checkpoint.request_tag:
            return f"after {entry.address!r}"  # type: ignore[union-attr]
    return "at the start"
