"""Inventing text, numbers and other single values: a plain one first, and then those that real code trips on."""

import math
import re
import string
from collections.abc import Mapping
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from random import Random
from types import NoneType
from typing import Any, TypeAlias
from uuid import UUID

from hypothesis import strategies as st

from flowcore.testing.generation.dice import Dice, Inventor
from flowcore.testing.generation.flaws import in_a_sentence
from flowcore.testing.generation.patterns import matching

Bounds: TypeAlias = Mapping[str, Any]
"""The keywords of a JSON Schema that narrow a type."""

LONG_TEXT = "This goes on and on [12]. " * 400
# Each trap is in several of these, so that a hundred runs meet it even where few of them get that far.
_AWKWARD = (
    " \n",
    "42",
    "See [1] and [99].",
    "One line [2].\n\n- And {another} [0], [7].\n",
    '{"a": {b}} %s \\d ("c" <i>',
    "```json\n[9]\n```",
    " İß é 漢字 🙂 [1][30]",
    LONG_TEXT,
)
_CHARACTERS = string.printable + "\x00\x1b\x85\xa0²ßİı٣’…\u200b\u2028\u202e漢\ufeff🙂"
_FEW = 10  # a range of no more whole numbers than this is a set of cases

_CASES: dict[type, tuple[Any, ...]] = {NoneType: (None,), bool: (False, True)}
_FLAVOURS: dict[type, tuple[Any, ...]] = {
    bytes: (b"bytes", b"", b"\x00\xff\xfe"),
    date: (date(2030, 1, 1), date(2024, 2, 29), date(1969, 12, 31), date(2999, 12, 31)),
    time: (time(12), time(0), time(23, 59, 59, 999_999)),
    datetime: (
        datetime(2030, 1, 1, tzinfo=UTC),
        datetime(2024, 2, 29, 23, 59, 59, 999_999, timezone(timedelta(hours=-9, minutes=-30))),
        datetime(1969, 12, 31, tzinfo=UTC),
        datetime(2030, 1, 1),
    ),
    timedelta: (timedelta(seconds=1), timedelta(0), timedelta(microseconds=-1), timedelta(days=400)),
    UUID: tuple(UUID(int=number, version=4) for number in (1, 2, 2**128 - 1)),
}


class Unfit(Exception):
    """Nothing can be invented for a type. `path` grows as the error rises."""

    def __init__(self, problem: str) -> None:
        super().__init__(problem)
        self.problem, self.path = problem, ""

    def under(self, field: str) -> "Unfit":
        self.path = f".{field}{self.path}"
        return self


def scalar(cls: type, bounds: Bounds) -> Inventor:
    if cls is str:
        return text(bounds)
    if cls in (int, float):
        return number(cls, bounds)
    if cls in (Decimal, Fraction):
        plain = number(float, bounds)
        return lambda dice: cls(str(plain(dice)))
    if cls in _CASES:
        return lambda dice: dice.among(_CASES[cls])
    flavours = _FLAVOURS.get(cls) or tuple(map(cls, ("notes.txt", ".", "a folder/no suffix")))
    return lambda dice: dice.flavour(flavours)


def any_text(dice: Dice) -> str:
    hints = dice.hints
    match dice.vary(8 + bool(hints.words or hints.patterns) + bool(hints.patterns)):
        case 1:
            return ""
        case 2 | 3 if hints.words:
            return dice.flavour(hints.words)
        case 2 | 3 | 4 | 5 | 6:
            return dice.flavour(_AWKWARD)
        case 7:
            random = Random(dice.vary(256))
            return "".join(random.choices(_CHARACTERS, k=random.randint(1, 12)))
        case 8 if hints.words:
            return in_a_sentence(dice.flavour(hints.words), dice)
        case 8 | 9:
            return matching(dice)
    return "text"


def text(bounds: Bounds) -> Inventor:
    least, most = sizes(bounds)
    if "pattern" in bounds:
        try:
            pattern = re.compile(bounds["pattern"])
        except re.error as error:
            raise Unfit(f"Python cannot read its pattern ({error})") from None
        matches = st.from_regex(pattern, fullmatch=True, alphabet=st.characters(codec="ascii"))
        fitting = matches.filter(lambda found: least <= len(found) <= most)
        return lambda dice: dice.draw(fitting)
    if not least and most == math.inf:
        return any_text
    return lambda dice: (whole := any_text(dice).ljust(least, "x"))[: int(min(most, len(whole)))]


def sizes(bounds: Bounds) -> tuple[int, float]:
    """The least and the greatest length."""
    units = ("Length", "Items", "Properties")
    least = max(bounds.get(f"min{unit}", 0) for unit in units)
    most = min(bounds.get(f"max{unit}", math.inf) for unit in units)
    if least > most:
        raise Unfit("no length is within its bounds")
    return least, most


def number(cls: type, bounds: Bounds) -> Inventor:
    """Never NaN or infinite: JSON has neither, so no model or tool gives one."""
    step = bounds.get("multipleOf") or (1 if cls is int else None)
    low, high = _edge(bounds, "minimum", 1, step), -_edge(bounds, "maximum", -1, step)
    if low > high:
        raise Unfit("no number is within its bounds")

    def fitted(value: float) -> Any:
        return cls(min(high, max(low, round(value / step) * step if step else value)))

    if cls is int and step and (high - low) / step < _FEW:
        few = sorted(range(int(low), int(high) + 1, int(step) or 1), key=abs)
        return lambda dice: dice.among(few)
    edges = list(dict.fromkeys(fitted(edge) for edge in (0, low, high, 1) if math.isfinite(edge)))
    usual = (-1, 2, 3, 10, 100, 2500) if cls is int else (0.5, -1, 0.1, 0.999, 1e-9, 100.25, 1e9)
    middle = [low + (high - low) * share for share in (0.25, 0.5, 0.75) if math.isfinite(high - low)]
    others = list(dict.fromkeys(map(fitted, (*middle, *usual))))
    nudges = (0, step or 0.01, -(step or 0.01))

    def invent(dice: Dice) -> Any:
        match dice.vary(5):
            case 2 if dice.hints.numbers:
                return fitted(dice.flavour(dice.hints.numbers) + dice.flavour(nudges))
            case 2 | 3:
                return dice.flavour(others)
            case 4:
                return fitted(edges[0] + (dice.vary(201) - 100) * (step or 0.01))
        return dice.among(edges)

    return invent


def _edge(bounds: Bounds, name: str, sign: int, step: float | None) -> float:
    """The least number that the bound allows, times `sign`."""
    edge: float = sign * bounds.get(name, -sign * math.inf)
    beyond: Any = bounds.get(f"exclusive{name.title()}")
    if type(beyond) in (int, float):
        beyond *= sign
        edge = max(edge, (beyond // step + 1) * step if step else beyond + max(1e-9, abs(beyond) * 1e-9))
    return -(-edge // step) * step if step and math.isfinite(edge) else edge
