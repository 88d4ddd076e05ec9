"""Awkward values, each with the type that it is declared as."""

import dataclasses
import enum
from collections.abc import Mapping, Sequence
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from pathlib import PurePosixPath
from typing import Annotated, Any, Generic, Literal, NamedTuple, NewType, NotRequired, TypedDict, TypeVar
from uuid import UUID
from zoneinfo import ZoneInfo

import attrs
import pydantic
from typing_extensions import TypeAliasType

from flowcore import Patch, Request, node

T = TypeVar("T")
Name = NewType("Name", str)
Pair = TypeAliasType("Pair", tuple[T, T], type_params=(T,))


class Colour(enum.StrEnum):
    RED = "red"


class Access(enum.Flag):
    READ = 1
    WRITE = 2


class Corner(enum.Enum):
    ORIGIN = (0, 0)


class Point(NamedTuple):
    x: int
    tags: list[str] = []  # noqa: RUF012


class Row(TypedDict):
    name: str
    age: NotRequired[int]


class Model(pydantic.BaseModel):
    name: str = pydantic.Field(alias="Name", description="What it is called")
    seen: set[int] = set()
    inner: dict[str, list[int]] = {}


@attrs.frozen
class Tree:
    children: "tuple[Tree, ...]" = ()


@attrs.frozen
class Twig:
    children: tuple[int, ...] = ()


@dataclasses.dataclass
class Box(Generic[T]):
    item: T
    notes: list[str] = dataclasses.field(default_factory=list)


VALUES = [
    (Colour, Colour.RED),
    (Access, Access.READ | Access.WRITE),
    (Corner, Corner.ORIGIN),
    (set[tuple[int, str]], {(2, "b"), (1, "a")}),
    (frozenset[str], frozenset("ab")),
    (dict[int, str], {2: "b", -1: "a"}),
    (Mapping[tuple[int, int], bool], {(1, 2): True}),
    (dict[str, int], {"$dict": 1}),
    (dict[str, str], {"$": "not a blob"}),
    (Decimal, Decimal("1.10")),
    (Fraction, Fraction(1, 3)),
    (bytes, b"\x00\xff"),
    (float, float("nan")),
    (float, float("-inf")),
    (float, -0.0),
    (int, 7**2000),
    (str, "lone \ud800 surrogate \u2028 \x00 \r\n"),
    (datetime, datetime(2020, 10, 25, 2, 30, tzinfo=ZoneInfo("Europe/Paris"), fold=1)),
    (str, "two halves " + chr(0xD83D) + chr(0xDE00)),
    (dict[str, int], {str(number): number for number in range(100)}),
    (datetime, datetime(2020, 1, 1, tzinfo=UTC)),
    (date, date(2020, 1, 2)),
    (time, time(3, 4)),
    (timedelta, timedelta(days=-1, microseconds=1)),
    (UUID, UUID(int=5)),
    (PurePosixPath, PurePosixPath("a/b")),
    (Literal["a", 1, True], True),
    (Name, Name("n")),
    (Pair[int], (1, 2)),
    (Sequence[int], (1, 2)),
    (Annotated[int, ["unhashable"]], 1),
    (str | Decimal, Decimal(1)),
    (int | float, 1.0),
    (Literal["a"] | int, "a"),
    (Colour | None, Colour.RED),
    (Tree | Twig, Twig()),
    (list[int] | tuple[int, ...], (1,)),
    (Point, Point(1, ["a"])),
    (Row, {"name": "n"}),
    (Model, Model(Name="n", seen={3, 1}, inner={"a": [1]})),
    (Tree, Tree((Tree((Tree(),)),))),
    (Box[Decimal], Box(Decimal(2), ["a"])),
    (Any, {"a": [1, 2.0, (None, b"x")], 3: {Decimal(1)}, "n": float("inf"), "big": 7**2000}),
]


def story(index):
    """A flow that asks for one of the values and writes it, its first state, and its request."""
    tp, _ = VALUES[index]
    state = attrs.make_class("Holder", {"value": attrs.field(type=tuple[tp, ...], default=())}, frozen=True)
    request = attrs.frozen(type(Request)("Fetch", (Request,), {"reply_type": lambda self: tp}))

    def hold(s):
        return Patch(value=((yield from request()),))

    return node(hold), state(), request


def seen(value):
    """A value's text and class, in a form that does not depend on the order of sets."""
    if isinstance(value, set | frozenset):
        return f"{isinstance(value, set)} {sorted(map(repr, value))}"
    return ascii(value)
