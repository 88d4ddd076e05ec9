"""Dice whose choices are written down, so that a search can keep a run, vary it and shrink it."""

from collections.abc import Mapping, Sequence
from copy import copy
from random import Random
from typing import TypeAlias, TypeVar

from hypothesis.strategies import SearchStrategy

from flowcore.testing.generation.dice import Dice
from flowcore.testing.generation.drawing import INVENTORS
from flowcore.testing.generation.sampling import Samples, drawn_with

T = TypeVar("T")

Choices: TypeAlias = Mapping[str, Sequence[int]]
"""The choices of a run, by what they were for. One reply can so be changed while all the others stay as they were."""


class Tape(Dice):
    """Makes the `given` choices. Where they end, `random` makes more, or without it they are the plainest."""

    def __init__(self, given: Choices, random: Random | None, samples: Samples) -> None:
        self.given, self.random, self.samples = given, random, samples
        self.made: dict[str, list[int]] = {}
        self._key, self._place = "", 0

    def at(self, key: str) -> Dice:
        """Asked for the same key again, it makes the same choices again."""
        strand = copy(self)
        strand._key, strand._place = key, 0
        return strand

    def choose(self, cases: int) -> int:
        if cases < 2:
            return 0
        made, given = self.made.setdefault(self._key, []), self.given.get(self._key, ())
        if self._place == len(made):
            fresh = self.random.randrange(cases) if self.random else 0
            made.append(given[self._place] % cases if self._place < len(given) else fresh)
        choice = made[self._place] % cases
        self._place += 1
        self.turns += choice > 0
        return choice

    def draw(self, strategy: SearchStrategy[T]) -> T:
        return INVENTORS[strategy](self) if strategy in INVENTORS else self.among(self.samples.of(strategy))

    def draw_once(self, strategy: SearchStrategy[T]) -> T:
        seed = self.choose(1 << 16)
        found = drawn_with(strategy, Random(seed) if seed else None)
        return found[0] if found else self.draw(strategy)
