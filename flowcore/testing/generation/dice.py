"""Where a simulation's choices come from: Hypothesis, a fixed seed, or a list that `explore` works through.

All that is invented is invented through these few methods, and 0 is always the plainest choice. So a failure shrinks to
a plain story, and one inventor serves both the random search and the exhaustive one.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from itertools import count
from random import Random
from typing import Any, TypeAlias, TypeVar
from zlib import crc32

from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from hypothesis.errors import StopTest, UnsatisfiedAssumption
from hypothesis.internal.conjecture.data import ConjectureData

from flowcore.testing.analysis.hints import Hints

T = TypeVar("T")

_SAMPLES = 10


class Dice(ABC):
    hints = Hints()
    depth = 0  # how many values the one being invented lies within

    @abstractmethod
    def choose(self, cases: int) -> int:
        """One of so many cases, each of which `explore` tries."""

    @abstractmethod
    def draw(self, strategy: st.SearchStrategy[T]) -> T: ...

    @abstractmethod
    def draw_with(self, strategy: st.SearchStrategy[T], random: Random) -> T:
        """A value that `random` picks, and that no shrinking will change."""

    def vary(self, cases: int) -> int:
        """One of so many flavours of a case, of which `explore` takes the first."""
        return self.choose(cases)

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
    """Hypothesis chooses.

    Choices are drawn bare, and no two spans share a label. Hypothesis spends most examples on copying a span over
    its namesakes, which suits lists and trees, but here would make a hundred runs of a dozen stories.
    """

    def __init__(self, data: ConjectureData) -> None:
        self._data, self._spans = data, count(1)

    def choose(self, cases: int) -> int:
        return self._data.draw_integer(0, cases - 1) if cases > 1 else 0

    def maybe(self, percent: int) -> bool:
        return self._data.draw_boolean(percent / 100)

    def draw(self, strategy: st.SearchStrategy[T]) -> T:
        return self._data.draw(strategy)

    def draw_with(self, strategy: st.SearchStrategy[T], random: Random) -> T:
        try:
            return ConjectureData(random=random).draw(strategy)
        except (StopTest, UnsatisfiedAssumption):
            return self.draw(strategy)

    def together(self, make: Callable[[Dice], T]) -> T:
        self._data.start_span(next(self._spans))
        try:
            return make(self)
        finally:
            self._data.stop_span()


class Thrown(st.SearchStrategy[T]):
    """The strategy of what `make` makes with Hypothesis's dice. It may keep them, and throw them later."""

    def __init__(self, name: str, make: Callable[[Dice], T]) -> None:
        super().__init__()
        self._name, self._make = name, make

    def do_draw(self, data: ConjectureData) -> T:
        return self._make(Drawn(data))

    def calc_label(self) -> int:
        return crc32(ascii(self._name).encode())

    def __repr__(self) -> str:
        return self._name


class Restless(Dice):
    """Deals each choice from a shuffled deck, so that every case soon comes up, and a loop finds its exit."""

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

    def choose(self, cases: int) -> int:
        if cases < 2:
            return 0
        place = len(self.counts)
        self.counts.append(cases)
        return self.given[place] if place < len(self.given) else 0

    def vary(self, cases: int) -> int:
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
