"""Text that one of the flow's regular expressions matches."""

import re
from contextlib import suppress
from functools import lru_cache
from itertools import takewhile
from random import Random

from hypothesis import strategies as st
from hypothesis.errors import InvalidArgument

from flowcore.testing.generation.dice import Dice
from flowcore.testing.generation.sampling import drawn_with

_TRIES, _KEPT = 32, 12  # matches of each pattern
_LETTERS = "aetx0179 "
_ANY = st.characters(codec="utf-8")


def matching(dice: Dice) -> str:
    matches = _matches(dice.flavour(dice.hints.patterns))
    return matches[dice.vary(_KEPT) * len(matches) // _KEPT]


@lru_cache(1024)
def _matches(pattern: re.Pattern[str]) -> list[str]:
    """The shorter half of some matches, in a few plain letters and the pattern's own where those will do."""
    plain = set(_LETTERS + pattern.pattern + "\n" * (r"\n" in pattern.pattern)) - set("\\^$?+*|()[]{}")
    for alphabet in (st.sampled_from(sorted(plain | _escaped(pattern))), _ANY):
        with suppress(InvalidArgument, NotImplementedError):  # The alphabet lacks a letter, or the syntax is too new.
            strategy = st.from_regex(pattern, fullmatch=True, alphabet=alphabet)
            tries = takewhile(bool, (drawn_with(strategy, Random(seed)) for seed in range(_TRIES)))
            if found := sorted({match for [match] in tries}, key=lambda match: (len(match), match)):
                return found[: max(_KEPT, len(found) // 2)]
    return ["text"]


def _escaped(pattern: re.Pattern[str]) -> set[str]:
    return set(re.findall(r"\\(\W)", pattern.pattern))
