"""The laws by their names, in the order in which a run is held to them."""

from collections.abc import Callable, Iterable
from typing import Any

from flowcore.runtime import Run
from flowcore.testing.laws import conversations, remarks, repeats, reruns, termination, writes
from flowcore.testing.laws.trial import Broken, Trial
from flowcore.testing.simulation.story import plain, shown


def _is_pure(trial: Trial) -> None:
    if trial.impurity:
        raise trial.broken("purity", f"The flow is not pure: {trial.impurity}")


def _keeps_invariants(trial: Trial) -> None:
    for invariant in () if trial.ran_out else trial.subject.invariants:
        verdict, failure = breach(invariant, trial.run)
        # One that reads the state of a failed run has nothing to say about that run.
        if verdict and (failure is None or failure is not trial.run.error):
            raise trial.broken("invariant", verdict, failure)


def breach(invariant: Callable[[Run[Any]], object], run: Run[Any]) -> tuple[str, Exception | None]:
    """How an invariant fails on a run, if it does, and what it raised."""
    try:
        result = invariant(run)
        if result is None or result:
            return "", None
    except Exception as failure:
        said = f"{type(failure).__name__}: {failure}".removesuffix(": ")
        return f"The invariant does not hold: {plain(said)}", failure
    return f"The invariant does not hold: it returned {shown(result)}.", None


QUICK: dict[str, Callable[[Trial], None]] = {
    "purity": _is_pure,
    "errors": lambda trial: trial.require_accepted(trial.story),
    "termination": termination.ends,
    "tool_results": conversations.answers_every_tool_call,
    "in_doubt": repeats.repeats_nothing_in_doubt,
    "lost_writes": writes.keeps_concurrent_writes,
    "invariant": _keeps_invariants,
}
THOROUGH: dict[str, Callable[[Trial], None]] = {
    "replay": reruns.replays,
    "order": reruns.takes_any_order,
    "resume": reruns.resumes,
    "next_turn": conversations.starts_another_turn,
    "doubled_writes": writes.appends_only_what_is_new,
    "remarks": remarks.remark,
}
NAMES = tuple(name for name in QUICK | THOROUGH if name not in ("invariant", "remarks"))


def judge(trial: Trial, laws: Iterable[str]) -> None:
    """Raises `Broken`. A run that a limit cut short is no run to make again."""
    for name in laws:
        if name not in trial.subject.skip and (name in QUICK or not trial.ran_out):
            try:
                (QUICK.get(name) or THOROUGH[name])(trial)
            except Broken as broken:
                broken.found_by = name
                raise
