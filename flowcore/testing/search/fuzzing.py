"""The search for a run that breaks a law: new runs, and variations of those that reached something new."""

import time
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from random import Random
from typing import Any

import attrs
from hypothesis.errors import UnsatisfiedAssumption

from flowcore.core.values import state_type
from flowcore.effects import Reply
from flowcore.testing.analysis.lines import Step
from flowcore.testing.generation.sampling import Samples
from flowcore.testing.generation.tape import Choices, Tape
from flowcore.testing.laws.judging import QUICK, THOROUGH, judge
from flowcore.testing.laws.reruns import CRASHES
from flowcore.testing.laws.trial import Broken, Subject, Trial
from flowcore.testing.search.corpus import Case
from flowcore.testing.search.report import Tally
from flowcore.testing.search.shrinking import shrunk
from flowcore.testing.simulation.adversary import MOOD, MOODS
from flowcore.testing.simulation.improviser import place_of

_VARIATIONS = 12  # the most for each example
_WORK, _LEAST_WORK = 80, 16  # requests for each example: that the search may make, and that variations always may
_SAMPLES = 100  # values of each of the user's strategies, for each so many examples
# The laws that make a run again are slow. They get each run that reached something new. Of the other examples they get
# the first few and then one in four, unless it made more than so many requests.
_ALL_THOROUGH, _LONG_RUN = 24, 16


@attrs.frozen
class _Kept:
    case: Case
    features: frozenset[Hashable]
    work: int


class Search:
    """`failure` has the smallest run that breaks a law, once one is found."""

    def __init__(self, subject: Subject, seed: int | None) -> None:
        self.subject, self.tally = subject, Tally(subject.flow)
        self.failure: tuple[Case, Broken] | None = None
        self.steps: set[Step] = set()
        self.remarks: dict[Any, str] = {}
        self.tried = 0  # how many of the cases that come first
        self._kept: list[_Kept] = []
        self._random = Random(seed)
        self._seen: Counter[Hashable] = Counter()
        self._changed: Counter[str] = Counter()  # how often a choice at each place was varied
        self._samples: dict[int, Samples] = {}
        self._work = self._varying = 0  # all the work so far, and that which went into variations

    @property
    def cases(self) -> list[Case]:
        """The run that failed, if one did, and those that reached something new."""
        return [*([self.failure[0]] if self.failure else []), *(kept.case for kept in self._kept)]

    def run(self, first: Iterable[Case], examples: int, seconds: float) -> None:
        """Try the cases that come `first`, and then new runs until there have been `examples` and time is up."""
        deadline, seed = time.monotonic() + seconds, 0
        for case in first:
            self._try(case, None, is_example=False, thorough=True)
            self.tried += 1
            if self.failure:
                return
        number = 0
        while not self.failure and (number < examples or time.monotonic() < deadline):
            if number % _SAMPLES == 0:
                seed = self._random.getrandbits(32)
            thorough = number < _ALL_THOROUGH or number % 4 == 0
            trial = self._try(Case(seed, {}), self._random if number else None, is_example=True, thorough=thorough)
            if trial and trial.tape.made.keys() <= {CRASHES}:
                return  # There is nothing to choose, so every run is this one.
            number += 1
            self._vary(number)

    def _vary(self, examples: int) -> None:
        while self._kept and not self.failure:
            is_spent = self._work >= _WORK * examples and self._varying >= _LEAST_WORK * examples
            if is_spent or self.tally.variations >= _VARIATIONS * examples:
                return
            weights = [sum(1 / self._seen[f] for f in kept.features) / (24 + kept.work) for kept in self._kept]
            [parent] = self._random.choices(self._kept, weights)
            trial = self._try(attrs.evolve(parent.case, choices=self._varied(parent.case.choices)), self._random, False)
            if trial is None:
                return
            self._varying += trial.work

    def _varied(self, choices: Choices) -> Choices:
        """`choices` with one thing changed. What is left out is chosen anew as the run goes."""
        random, varied = self._random, dict(choices)
        places = Counter(map(place_of, choices))
        if not places or (max(places.values()) > 1 and random.random() < 0.08):
            return varied | {MOOD: [MOODS.index("stuck")], "stuck on": [random.randrange(4)]}
        # A place that few runs reach has had few changes, and so gets the more. So does a reply of many choices.
        weights = [
            min(len(made), 6) / places[place_of(key)] / (4 + self._changed[place_of(key)]) ** 0.5
            for key, made in choices.items()
        ]
        for key in random.choices(list(choices), weights, k=random.choice((1, 1, 1, 2))):
            self._changed[place_of(key)] += 1
            old, spot = choices[key], random.randrange(len(choices[key]))
            varied[key] = random.choice(
                ((), old[:spot], old[:spot], [*old[:spot], random.getrandbits(16), *old[spot + 1 :]])
            )
        return varied

    def _try(self, case: Case, random: Random | None, is_example: bool, thorough: bool = False) -> Trial | None:
        try:
            trial = self._trial(case, random)
        except UnsatisfiedAssumption:  # A function in `replies` called `assume`.
            return None
        case = _case_of(trial)  # It is taken before the laws add choices of their own.
        features = frozenset(_features(trial))
        is_new, work = not features.issubset(self._seen), trial.work
        self._seen.update(features)
        try:
            judge(trial, QUICK)
            if is_new or (thorough and len(trial.story.simulator.calls) <= _LONG_RUN):
                judge(trial, THOROUGH)
        except UnsatisfiedAssumption:
            return None
        except Broken as broken:
            self.failure = shrunk(_case_of(trial), broken, lambda case: self._trial(case, None))
            return None
        self._work += trial.work
        if is_new:
            self._kept.append(_Kept(case, features, work))
        self.tally.add(trial.story, is_example)
        self.steps |= trial.tracer.steps
        self.remarks = trial.remarks | self.remarks
        return trial

    def _trial(self, case: Case, random: Random | None) -> Trial:
        samples = self._samples.setdefault(case.seed, Samples(_SAMPLES, case.seed))
        return Trial(self.subject, Tape(case.choices, random, samples))


def _case_of(trial: Trial) -> Case:
    return Case(trial.tape.samples.seed, {key: tuple(made) for key, made in trial.tape.made.items()})


def _features(trial: Trial) -> Iterator[Hashable]:
    """What tells one run from another. Lines come first, but much is decided within a line, or by how often it runs."""
    yield from trial.tracer.steps
    simulator = trial.story.simulator
    places = Counter(place_of(job.address) for job in simulator.calls)
    yield from ((place, min(count.bit_length(), 4)) for place, count in places.items())
    yield from ((place_of(address), _sort_of(outcome)) for address, outcome in simulator.outcomes.items())
    if trial.run.status == "done":
        state = trial.run.last_state
        yield from ((slot.key, _sort_of(getattr(state, slot.name))) for slot in state_type(type(state)).slots.values())


def _sort_of(value: Any) -> Hashable:
    if isinstance(value, Exception):
        is_too_long = getattr(value, "kind", "") == "too_long"
        return getattr(value, "transient", None), getattr(value, "in_doubt", None), is_too_long
    if isinstance(value, Reply):
        return "calls", min(len(value.tool_calls), 2)
    if isinstance(value, tuple | list | dict | frozenset):
        return "items", min(len(value), 2)
    return type(value).__name__, bool(value) if isinstance(value, str | int | float) else None
