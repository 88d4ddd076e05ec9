"""All that an evaluation found, as data. `tables` and `page` show it."""

from collections.abc import Mapping, Sequence
from typing import Any

import attrs

from flowcore.core import FlowError, did_you_mean
from flowcore.testing.evaluation.cases import RECORDED
from flowcore.testing.evaluation.comparing import Summary
from flowcore.testing.evaluation.trials import Trial
from flowcore.viewer.wording import counted

_ENOUGH_PAIRS = 20


@attrs.frozen(repr=False)
class Results:
    """`variants` has the baseline too, and `cases` has each case's input in a few words.

    `taken_up` counts the runs that an interrupted evaluation had made. `seconds` is how long this one took.
    """

    baseline: str
    variants: Mapping[str, Summary]
    cases: Mapping[str, str]
    trials: Sequence[Trial]
    dry_run: bool
    taken_up: int
    seconds: float

    @property
    def notes(self) -> list[str]:
        """What a reader of the figures must know."""
        notes = []
        for name, summary in self.variants.items():
            would_call = any(trial.variant == name and trial.status == "would_go_live" for trial in self.trials)
            if name != RECORDED and not (summary.paid.calls or would_call):
                notes.append(
                    f"{name!r} {'would make' if self.dry_run else 'made'} no live call, so its handlers play no part. "
                    "To compare models or indexes, name what is to go live, as in live=(Chat,)."
                )
            if summary.need_stand_in:
                notes.append(
                    f"{name!r} needs a stand-in on {counted(summary.need_stand_in, 'case')}, which cannot pass. "
                    "Answer the unsafe requests and the questions that are new with stand_ins=."
                )
        measures = [pair for summary in self.variants.values() for pair in summary.scores.items()]
        if few := dict.fromkeys(repr(score) for score, measure in measures if 1 < measure.pairs < _ENOUGH_PAIRS):
            notes.append(f"With fewer than {_ENOUGH_PAIRS} cases an interval is rough. That is so of {', '.join(few)}.")
        if self.taken_up:
            notes.append(f"{counted(self.taken_up, 'run')} came from an evaluation that was interrupted.")
        return notes

    def shortfalls(
        self, *, at_least: Mapping[str, float] | None = None, max_drop: Mapping[str, float] | None = None
    ) -> list[str]:
        """How the variants miss these thresholds, which are by score. It is empty if they all meet them.

        `at_least` bounds the mean, and `max_drop` how far below the baseline it may be. The baseline is held to them
        only if it stands alone. A case that could not be scored is a shortfall, unless its recording did no better.
        """
        at_least, max_drop = at_least or {}, max_drop or {}
        check_thresholds([*at_least, *max_drop], list(self.variants[self.baseline].scores))
        found = []
        for name in [name for name in self.variants if name != self.baseline] or [self.baseline]:
            scores = self.variants[name].scores
            if lost := self._lost(name):
                found.append(f"{name!r} could not be scored on {counted(len(lost), 'case')}, such as {lost[0]!r}.")
            for score, least in at_least.items():
                if (mean := scores[score].mean) is None:
                    found.append(f"{name!r} has no value of {score!r}.")
                elif _exceeds(least, mean):
                    found.append(f"{name!r} has a mean {score!r} of {mean:.4g}, which is below {least:g}.")
            for score, most in max_drop.items():
                if (difference := scores[score].difference) is None:
                    found.append(f"{name!r} has no case on which {score!r} can be compared with a baseline.")
                elif _exceeds(-difference, most):
                    found.append(f"{name!r} lowers {score!r} by {-difference:.4g}, which is more than {most:g}.")
        return found

    def as_json(self) -> dict[str, Any]:
        """All but the recordings, as data for `json.dumps`. Each trial has the id of its `run`."""
        data = attrs.asdict(self, filter=lambda field, _: field.name != "recording")
        for trial, shown in zip(self.trials, data["trials"], strict=True):
            shown["run"] = trial.recording and trial.recording.run_id
        return data | {"notes": self.notes}

    def _lost(self, variant: str) -> list[str]:
        unscored = (trial for trial in self.trials if trial.variant == variant and trial.problem)
        excused = {trial.case for trial in self.trials if trial.variant == RECORDED and _never_ended_well(trial)}
        return list(dict.fromkeys(trial.case for trial in unscored if trial.case not in excused))


def baselines(results: Results) -> dict[str, Trial]:
    """For each case, the trial that its others are shown beside."""
    return {trial.case: trial for trial in results.trials if trial.variant == results.baseline and not trial.repeat}


def check_thresholds(named: Sequence[str], scores: Sequence[str]) -> None:
    for name in named:
        if name not in scores:
            raise FlowError(f"A threshold is set on {name!r}, and no score has that name. {did_you_mean(name, scores)}")


def _never_ended_well(trial: Trial) -> bool:
    return trial.recording is not None and trial.recording.status != "done"


def _exceeds(value: float, bound: float) -> bool:
    """A score that is on its threshold but for rounding meets it."""
    return value - bound > 1e-12 * max(1.0, abs(bound))
