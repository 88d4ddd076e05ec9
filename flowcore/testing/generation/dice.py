"""Where a simulation's choices come from. All that is invented is invented through these few methods.

0 is always the plainest choice. So a failure shrinks to a plain story, and one inventor serves every kind of search.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from random import Random
from typing import Any, TypeAlias, TypeVar

from hypothesis.strategies import SearchStrategy

from flowcore.testing.analysis.hints import Hints
from flowcore.testing.generation.sampling import Samples, drawn_with

T = TypeVar("T")


class Dice(ABC):
    hints = Hints()
    depth = 0  # how many values the one being invented lies within
    is_careful = False  # whether a model seldom strays from the form that it is asked for
    is_restless = False  # whether it is after the exit of a loop
    turns = 0  # how many of its choices so far were not the plainest

    @abstractmethod
    def choose(self, cases: int) -> int:
        """One of so many cases, each of which `explore` tries."""

    @abstractmethod
    def draw(self, strategy: SearchStrategy[T]) -> T: ...

    def draw_once(self, strategy: SearchStrategy[T]) -> T:
        """A value of a strategy that was made for this one draw."""
        return self.draw(strategy)

    def draw_with(self, strategy: SearchStrategy[T], random: Random) -> T:
        """A value that `random` picks, and that no shrinking will change."""
        found = drawn_with(strategy, random)
        return found[0] if found else self.draw(strategy)

    def vary(self, cases: int) -> int:
        """One of so many flavours of a case, of which `explore` takes the first."""
        return self.choose(cases)

    def maybe(self, percent: int) -> bool:
        """Two cases, where true is the less plain."""
        return self.choose(100) >= 100 - percent

    def among(self, cases: Sequence[T]) -> T:
        return cases[self.choose(len(cases))]

    def flavour(self, flavours: Sequence[T]) -> T:
        return flavours[self.vary(len(flavours))]

    def at(self, key: str) -> "Dice":
        """The dice for one thing, such as the reply at an address."""
        return self


Inventor: TypeAlias = Callable[[Dice], Any]


class Restless(Dice):
    """Deals each choice from a shuffled deck, so that every case soon comes up, and a loop finds its exit."""

    is_restless = True

    def __init__(self, source: Dice, seed: int) -> None:
        self._source, self._random, self.hints = source, Random(seed), source.hints
        self._decks: dict[tuple[int, int], list[int]] = {}
        self._place = 0

    def choose(self, cases: int) -> int:
        self._place += 1
        deck = self._decks.setdefault((self._place, cases), [])
        if not deck:
            deck += self._random.sample(range(cases), min(cases, 256))
        return deck.pop()

    def maybe(self, percent: int) -> bool:
        """The deck is small, so that the rarer case soon comes up too."""
        return self.choose(20) >= 20 - percent // 5

    def draw(self, strategy: SearchStrategy[T]) -> T:
        return self.draw_with(strategy, self._random)

    def draw_with(self, strategy: SearchStrategy[T], random: Random) -> T:
        return self._source.draw_with(strategy, random)

    def at(self, key: str) -> Dice:
        self._place = 0
        return self


class Listed(Dice):
    """Makes the choices in `given`, and then the plainest. `counts` has how many cases each choice had."""

    def __init__(self, given: Sequence[int], samples: Samples) -> None:
        self.given, self._samples = given, samples
        self.counts: list[int] = []

    def choose(self, cases: int) -> int:
        if cases < 2:
            return 0
        place = len(self.counts)
        self.counts.append(cases)
        choice = self.given[place] if place < len(self.given) else 0
        self.turns += choice > 0
        return choice

    def vary(self, cases: int) -> int:
        return 0

    def maybe(self, percent: int) -> bool:
        return self.choose(2) == 1

    def draw(self, strategy: SearchStrategy[T]) -> T:
        return self.among(self._samples.of(strategy))

    def draw_with(self, strategy: SearchStrategy[T], random: Random) -> T:
        return random.choice(self._samples.of(strategy))
