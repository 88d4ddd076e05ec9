"""Dice that Hypothesis throws, for the strategies that users put in their own tests."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from hypothesis import strategies as st

from flowcore.testing.generation.dice import Dice, Inventor

T = TypeVar("T")

_MOST_LISTED = 256  # cases

INVENTORS: WeakKeyDictionary[st.SearchStrategy[Any], Inventor] = WeakKeyDictionary()
"""What each strategy of `thrown` was made from, so that other dice can be thrown for it."""


class Drawn(Dice):
    """Its choices are numbered from `first`. Dice that one test has side by side should start far apart."""

    def __init__(self, draw: st.DrawFn, first: int = 0) -> None:
        self._draw, self._count = draw, first

    def choose(self, cases: int) -> int:
        if cases < 2:
            return 0
        self._count += 1
        drawn = self._draw(_choices(self._count, cases) if cases <= _MOST_LISTED else st.integers(0, cases - 1))
        choice = drawn if isinstance(drawn, int) else cases - 1
        self.turns += choice > 0
        return choice

    def draw(self, strategy: st.SearchStrategy[T]) -> T:
        self.turns += 1
        return self._draw(strategy)


@lru_cache(4096)
def _choices(number: int, cases: int) -> st.SearchStrategy[Any]:
    """The strategy for one choice of a run, which Hypothesis must not take for that of another.

    It spends most examples on copying a value over another from a like strategy. That suits lists and trees, but here
    it would make a hundred runs of thirty stories. It tells samplers apart only by the strategies among their elements,
    so the last case is stood for by one that spells out `number`.
    """
    badge = st.tuples(*(st.booleans() if bit == "1" else st.none() for bit in f"{number:b}"))
    return st.sampled_from([*range(cases - 1), badge])


def thrown(make: Callable[[Dice], T]) -> st.SearchStrategy[T]:
    """The strategy of what `make` makes with Hypothesis's dice."""
    strategy = _invented(make)
    INVENTORS[strategy] = make
    return strategy


@st.composite
def _invented(draw: st.DrawFn, make: Callable[[Dice], T]) -> T:
    return make(Drawn(draw))
