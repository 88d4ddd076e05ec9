"""Making a failing run as plain as it can be, while it breaks the same law in the same way."""

import re
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

import attrs
from hypothesis.errors import UnsatisfiedAssumption

from flowcore.testing.generation.tape import Choices
from flowcore.testing.laws.judging import judge
from flowcore.testing.laws.trial import Broken, Trial
from flowcore.testing.search.corpus import Case

_MOST_WORK = 30_000  # in requests


def shrunk(case: Case, broken: Broken, run: Callable[[Case], Trial]) -> tuple[Case, Broken]:
    """A flow that keeps something between runs may fail only once, and then that run is the best there is."""
    laws = dict.fromkeys(["purity", "errors", broken.found_by])
    work, tried = 0, set[str]()
    best = _trimmed(case.choices)
    improved = True
    while improved:
        improved = False
        for choices in _plainer(best):
            if work > _MOST_WORK or repr(choices) in tried:
                continue
            tried.add(repr(choices))
            with suppress(UnsatisfiedAssumption):
                trial = run(attrs.evolve(case, choices=choices))
                try:
                    judge(trial, laws)
                except Broken as again:
                    if improved := _kind_of(again) == _kind_of(broken) and _length(again) <= _length(broken):
                        best, broken = _trimmed(trial.tape.made), again
                work += trial.work
            if improved:
                break
    return attrs.evolve(case, choices=best), broken


def _kind_of(broken: Broken) -> object:
    if broken.law != "errors" or broken.cause is None:
        return broken.law
    lines = [line for _, line in traceback.walk_tb(broken.cause.__traceback__)]
    return type(broken.cause), lines[-1:]


def _length(broken: Broken) -> int:
    return 0 if broken.law == "termination" else sum(len(story.simulator.calls) for story in broken.stories.values())


def _trimmed(choices: Choices) -> dict[str, tuple[int, ...]]:
    """Without the plainest choices at the ends, which a run makes anyway."""
    ends = {
        key: max((place + 1 for place, choice in enumerate(made) if choice), default=0) for key, made in choices.items()
    }
    return {key: tuple(choices[key][:end]) for key, end in ends.items() if end}


def _plainer(choices: Choices) -> Iterator[Choices]:
    """The boldest changes come first."""
    keys, size = list(choices), len(choices)
    while size:
        for start in range(0, len(keys), size):
            yield {key: choices[key] for key in keys[:start] + keys[start + size :]}
        size //= 2
    for key in keys:
        if (earlier := _earlier(key)) != key:  # What went wrong in a late round or item may do so in the first.
            yield {other: made for other, made in choices.items() if other != key} | {earlier: choices[key]}
    for key in keys:
        yield from ({**choices, key: made} for made in _smaller(choices[key]))


def _earlier(key: str) -> str:
    return re.sub(r"(?<=round:)\d+|(?<=item:)\d+", "0", key)


def _smaller(made: Sequence[int]) -> Iterator[Sequence[int]]:
    yield from (made[:end] for end in range(1, len(made)))
    yield from ((*made[:place], *made[place + size :]) for size in (4, 3, 2, 1) for place in range(len(made) - size))
    for place, choice in enumerate(made):
        lower = range(choice) if choice <= 8 else (*range(8), choice // 2)
        yield from ((*made[:place], less, *made[place + 1 :]) for less in lower)
