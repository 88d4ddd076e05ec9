"""Where a simulation's choices come from: Hypothesis, a fixed seed, or a list that `explore` works through.

All that is invented is invented through these few methods, and 0 is always the plainest choice. So a failure shrinks to
a plain story, and one inventor serves both the random search and the exhaustive one.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cache
from random import Random
from typing import Any, TypeAlias, TypeVar

from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from hypothesis.errors import StopTest, UnsatisfiedAssumption
from hypothesis.internal.conjecture.data import ConjectureData

from flowcore.testing.hints import Hints

T = TypeVar("T")

_SAMPLES = 10


class Dice(ABC):
    hints = Hints()
    depth = 0  # how many values the one being invented lies within

    @abstractmethod
    def choose(self, count: int) -> int:
        """One of `count` cases, each of which `explore` tries."""

    @abstractmethod
    def draw(self, strategy: st.SearchStrategy[T]) -> T: ...

    @abstractmethod
    def draw_with(self, strategy: st.SearchStrategy[T], random: Random) -> T:
        """A value that `random` picks, and that no shrinking will change."""

    def vary(self, count: int) -> int:
        """One of `count` flavours of a case, of which `explore` takes the first."""
        return self.choose(count)

    def maybe(self, percent: int) -> bool:
        """Two cases, where true is the less plain."""
        return self.choose(20) >= 20 - percent // 5

    def among(self, cases: Sequence[T]) -> T:
        return cases[self.choose(len(cases))]

    def flavour(self, flavours: Sequence[T]) -> T:
        return flavours[self.vary(len(flavours))]

    def together(self, make: Callable[["Dice"], T]) -> T:
        """`make(self)`, whose choices belong together and may be shrunk away as one."""
        return make(self)


Inventor: TypeAlias = Callable[[Dice], Any]


class Drawn(Dice):
    """Hypothesis chooses."""

    def __init__(self, draw: st.DrawFn) -> None:
        self._draw = draw

    def choose(self, count: int) -> int:
        return self._draw(_below(count)) if count > 1 else 0

    def draw(self, strategy: st.SearchStrategy[T]) -> T:
        return self._draw(strategy)

    def draw_with(self, strategy: st.SearchStrategy[T], random: Random) -> T:
        try:
            return ConjectureData(random=random).draw(strategy)
        except (StopTest, UnsatisfiedAssumption):
            return self._draw(strategy)

    def together(self, make: Callable[[Dice], T]) -> T:
        return self._draw(_Span(self, make))  # type: ignore[no-any-return]


class _Span(st.SearchStrategy[Any]):
    def __init__(self, dice: Dice, make: Inventor) -> None:
        super().__init__()
        self._dice, self._make = dice, make

    def do_draw(self, data: object) -> Any:
        return self._make(self._dice)


@cache
def _below(count: int) -> st.SearchStrategy[int]:
    return st.integers(0, count - 1)


class Restless(Dice):
    """Deals each choice from a shuffled deck, so that every case soon comes up, and a loop finds its exit."""

    def __init__(self, source: Dice, seed: int) -> None:
        self._source, self._random, self.hints = source, Random(seed), source.hints
        self._decks: dict[tuple[int, int], list[int]] = {}
        self._place = 0

    def choose(self, count: int) -> int:
        self._place += 1
        deck = self._decks.setdefault((self._place, count), [])
        if not deck:
            deck += self._random.sample(range(count), min(count, 256))
        return deck.pop()

    def draw(self, strategy: st.SearchStrategy[T]) -> T:
        return self.draw_with(strategy, self._random)

    def draw_with(self, strategy: st.SearchStrategy[T], random: Random) -> T:
        return self._source.draw_with(strategy, random)

    def together(self, make: Callable[[Dice], T]) -> T:
        self._place = 0
        return make(self)


class Listed(Dice):
    """Makes the choices in `given`, and then the plainest. `counts` has how many cases each choice had."""

    def __init__(self, given: Sequence[int], samples: dict[Any, list[Any]]) -> None:
        self.given, self._samples = given, samples
        self.counts: list[int] = []

    def choose(self, count: int) -> int:
        if count < 2:
            return 0
        place = len(self.counts)
        self.counts.append(count)
        return self.given[place] if place < len(self.given) else 0

    def vary(self, count: int) -> int:
        return 0

    def maybe(self, percent: int) -> bool:
        return self.choose(2) == 1

    def draw(self, strategy: st.SearchStrategy[T]) -> T:
        return self.among(self._sample(strategy))

    def draw_with(self, strategy: st.SearchStrategy[T], random: Random) -> T:
        return random.choice(self._sample(strategy))

    def _sample(self, strategy: st.SearchStrategy[T]) -> list[T]:
        """The same few values every time. They are all that a small strategy has."""
        if strategy not in self._samples:
            found: dict[str, T] = {}

            @settings(
                max_examples=_SAMPLES,
                derandomize=True,
                deadline=None,
                phases=[Phase.generate],
                suppress_health_check=list(HealthCheck),
            )
            @given(strategy)
            def collect(value: T) -> None:
                found.setdefault(repr(value), value)

            collect()
            self._samples[strategy] = list(found.values())
        return self._samples[strategy]
