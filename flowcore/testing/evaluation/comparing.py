"""From trials to each variant's figures. A case counts once, as the mean of its repeats."""

from collections.abc import Mapping, Sequence
from statistics import fmean

import attrs

from flowcore.testing.evaluation.statistics import interval, spread
from flowcore.testing.evaluation.trials import Spending, Trial


@attrs.frozen
class Change:
    """A case's score for the baseline, and for a variant."""

    case: str
    was: float
    now: float


@attrs.frozen
class Measure:
    """One score of one variant. `mean` is over its `cases`, and `spread` is the standard deviation between repeats.

    `difference` and its 95% `interval` are over the `pairs`, which are the cases that the baseline has a score for too.
    Of those, `better` counts the ones that rose, and `worse` lists the ones that fell, the furthest first.
    """

    mean: float | None
    cases: int
    spread: float | None
    difference: float | None = None
    interval: tuple[float, float] | None = None
    pairs: int = 0
    better: int = 0
    worse: tuple[Change, ...] = ()


@attrs.frozen
class Summary:
    """One variant. The counts are of cases. `paid` and `judging` are totals, and `per_run` is a whole run's mean."""

    scores: Mapping[str, Measure]
    affected: int
    failed: int
    need_stand_in: int
    paid: Spending
    judging: Spending
    per_run: Spending | None


def summaries(trials: Sequence[Trial], scores: Sequence[str], baseline: str) -> dict[str, Summary]:
    by_variant: dict[str, list[Trial]] = {}
    for trial in trials:
        by_variant.setdefault(trial.variant, []).append(trial)
    measures: dict[str, dict[str, Measure]] = {variant: {} for variant in by_variant}
    for score in scores:
        is_pass_or_fail = {type(trial.scores.get(score)) for trial in trials} - {type(None)} == {bool}
        values = {variant: _values(own, score, is_pass_or_fail) for variant, own in by_variant.items()}
        for variant, own in values.items():
            measures[variant][score] = _measure(own, {} if variant == baseline else values[baseline])
    return {variant: _summary(own, measures[variant]) for variant, own in by_variant.items()}


def _values(trials: Sequence[Trial], score: str, is_pass_or_fail: bool) -> dict[str, list[float]]:
    """Each case's values. A run that could not be scored has not passed, but no number can be made up for it."""
    values: dict[str, list[float]] = {}
    for trial in trials:
        value = trial.scores.get(score, False if is_pass_or_fail and trial.status != "unfinished" else None)
        if value is not None:
            values.setdefault(trial.case, []).append(float(value))
    return values


def _measure(own: Mapping[str, list[float]], baseline: Mapping[str, list[float]]) -> Measure:
    means = {case: _mean(values) for case, values in own.items()}
    measure = Measure(fmean(means.values()) if means else None, len(means), spread(own.values()))
    pairs = [Change(case, _mean(baseline[case]), now) for case, now in means.items() if case in baseline]
    if not pairs:
        return measure
    differences = [pair.now - pair.was for pair in pairs]
    return attrs.evolve(
        measure,
        difference=fmean(differences),
        interval=interval(differences),
        pairs=len(pairs),
        better=sum(pair.now > pair.was for pair in pairs),
        worse=tuple(sorted((pair for pair in pairs if pair.now < pair.was), key=lambda pair: pair.now - pair.was)),
    )


def _mean(values: Sequence[float]) -> float:
    """Rounding must not make three repeats of 0.1 differ from one."""
    return values[0] if len(set(values)) == 1 else fmean(values)


def _summary(trials: Sequence[Trial], scores: Mapping[str, Measure]) -> Summary:
    done = [trial.whole for trial in trials if trial.status == "done"]
    return Summary(
        scores,
        affected=len({trial.case for trial in trials if trial.affected}),
        failed=len({trial.case for trial in trials if trial.status == "failed"}),
        need_stand_in=len({trial.case for trial in trials if trial.status == "needs_stand_in"}),
        paid=sum((trial.paid for trial in trials), Spending()),
        judging=sum((trial.judging for trial in trials), Spending()),
        per_run=sum(done, Spending()) / len(done) if done else None,
    )
