"""The law that a flow ends, whatever it is told, unless it is waiting for a person or for time to pass."""

import re
from typing import Any

import attrs

from flowcore.core import AskHuman, LimitExceeded, Limits, Sleep
from flowcore.core.machine import Job
from flowcore.core.values import fields_of, form_of
from flowcore.effects import CallTool, Reply, Search
from flowcore.testing.generation.tape import Tape
from flowcore.testing.laws.trial import Broken, Trial
from flowcore.testing.simulation.adversary import Relentless, Spent
from flowcore.testing.simulation.improviser import place_of
from flowcore.testing.simulation.story import Story, shown

_SHORT = 60  # rounds; most caps are lower, and so are found cheaply
_LONG = 1100  # rounds, besides the greatest count that the code or the state has
_MOST_COUNTED = 10_000
_MOST_SPENT = 3  # long runs of one search that may be given up
_WAITS = (AskHuman.request_tag, Sleep.request_tag)


def ends(trial: Trial) -> None:
    outside, limits = trial.outside, trial.limits
    if any(issubclass(LimitExceeded, allowed) for allowed in trial.subject.allow):
        return
    if trial.ran_out and not outside.was_hard:
        if not waits(trial.story):
            raise trial.broken(
                "termination",
                f"The flow does not end, whatever it is told. {str(trial.run.error).partition(': the limit')[0]}. "
                "Give the loop an exit. If it has one, pass the replies= that lead there, or higher limits=.",
                trial.run.error,
            )
    elif (trial.ran_out or outside.gave_in) and limits.tokens is None and limits.seconds is None:
        lines = frozenset(trial.tracer.steps)
        if lines not in trial.subject.known.ending and not waits(trial.story, outside.gave_in):
            _ends_if_it_stays_bad(trial)
            trial.subject.known.ending.add(lines)


def waits(story: Story, before: Job | None = None) -> bool:
    """Whether the run asked a person or slept, in the later half of what it did up to a request."""
    effects = story.run.recording.stored.effects
    end = next((place for place, made in enumerate(effects) if before and made.address == before.address), len(effects))
    return any(made.kind in _WAITS for made in effects[end // 2 : end])


def _ends_if_it_stays_bad(trial: Trial) -> None:
    """The run again, in a world that never gives in. A loop that outlasts a short run is given a long one."""
    try:
        outside = _relentless(trial, _SHORT)
        story = trial.another(outside, _with_usual_counts(trial), _limits(trial, _SHORT))
    except Spent:
        return
    trial.require_accepted(story)
    if not isinstance(story.run.error, LimitExceeded) or not outside.bad or waits(story):
        return
    often = max(map(len, outside.bad.values())) // 2
    lasting = [jobs[-1] for jobs in outside.bad.values() if len(jobs) > often]
    faults = [job for job in lasting if isinstance(story.simulator.outcomes.get(job.address), Exception)]
    key, known = (place_of(lasting[0].address), bool(faults)), trial.subject.known
    if key not in known.rounds and known.given_up < _MOST_SPENT:
        try:
            known.rounds[key] = _rounds_without_end(trial)
        except Spent:
            known.given_up += 1
    if rounds := known.rounds.get(key):
        causes = " and ".join(_habit(trial, job, outside.said[job.address][1]) for job in (faults or lasting)[:3])
        verdict = (
            f"A loop's exit may never come: it did not end in {rounds:,} rounds, in which {causes}. "
            f"Count the {'failures' if faults else 'rounds'} in the state, and leave the loop after a few. "
            "If it is meant to wait, have it Sleep or AskHuman."
        )
        raise Broken("termination", verdict, {"The story": story}, story.run.error)


def _rounds_without_end(trial: Trial) -> int:
    """How long a long run went on, or 0 if it ended. Raises `Spent` if it grew too big to tell."""
    state, hints = _with_usual_counts(trial), trial.subject.source.hints
    own = (getattr(state, field.name) for field in fields_of(form_of(type(state))))
    counts = [n for n in (*hints.numbers, *hints.counts, *own) if type(n) is int and _LONG // 2 < n <= _MOST_COUNTED]
    rounds = max(_LONG + max(counts, default=0), trial.limits.rounds)
    outside = _relentless(trial, rounds)
    try:
        story = trial.another(outside, state, _limits(trial, rounds))
    except Spent:
        reached = max(map(int, re.findall(r"(?:round:|#)(\d+)", outside.last)), default=0)
        if reached < max(_LONG, trial.limits.rounds):
            raise
        return reached
    trial.require_accepted(story)
    return rounds if isinstance(story.run.error, LimitExceeded) else 0


def _relentless(trial: Trial, rounds: int) -> Relentless:
    tape = Tape(trial.tape.made, None, trial.tape.samples)
    tape.hints = trial.tape.hints
    return Relentless(trial.subject.setting, tape, calls=40 * rounds)


def _limits(trial: Trial, rounds: int) -> Limits:
    return attrs.evolve(trial.limits, rounds=rounds, effects=max(4 * rounds, trial.limits.effects * (rounds > _SHORT)))


def _with_usual_counts(trial: Trial) -> Any:
    """The input, with no invented number in a field that has a default. Nobody sets `max_rounds` to -1."""
    if not trial.subject.guessed:
        return trial.state
    fields = fields_of(form_of(cls := type(trial.state)))
    kept = {
        field.alias: getattr(trial.state, field.name) for field in fields if type(field.default) not in (int, float)
    }
    try:
        return cls(**kept)
    except (ValueError, TypeError, AssertionError):  # A validator ties those fields to others.
        return trial.state


def _habit(trial: Trial, job: Job, outcome: Any) -> str:
    what = job.request.name if isinstance(job.request, CallTool) else type(job.request).__name__
    where = f"in {trial.named(job.node)}"
    if isinstance(outcome, Exception):
        return f"{what} {where} kept failing ({getattr(outcome, 'kind', type(outcome).__name__)})"
    if isinstance(job.request, Search):
        return f"Search {where} kept finding nothing"
    if isinstance(outcome, Reply) and outcome.tool_calls:
        return f"the model {where} kept calling tools"
    return f"the model {where} kept saying {shown(outcome.text if isinstance(outcome, Reply) else outcome)}"
