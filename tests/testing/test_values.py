import dataclasses
import enum
import re
import threading
from collections.abc import Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, NamedTuple, NotRequired, TypeVar
from uuid import UUID

import attrs
import jsonschema
import pydantic
import pytest
from annotated_types import Interval, Len, MinLen, MultipleOf
from hypothesis import strategies as st
from typing_extensions import TypedDict

from flowcore import FlowError, required
from flowcore.core.values import decode, encode
from flowcore.core.values.schema import json_schema
from flowcore.effects import Message
from flowcore.testing import states
from flowcore.testing.generation.arguments import arguments_for
from flowcore.testing.generation.drawing import thrown
from flowcore.testing.generation.values import inventor
from tests.testing.searching import collect

T = TypeVar("T")


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


@attrs.frozen
class Tree:
    name: str
    children: tuple["Tree", ...]
    parent: "Tree | None"


@dataclasses.dataclass
class Box(Generic[T]):
    content: T
    labels: list[str] = dataclasses.field(default_factory=list)


class Point(NamedTuple):
    x: float
    y: float = 0.0


class Row(TypedDict):
    key: int
    note: NotRequired[str]


class Order(pydantic.BaseModel):
    code: str = pydantic.Field(pattern=r"^[A-Z]{2}-\d{3}$", alias="orderCode")
    count: int = pydantic.Field(gt=0, lt=1000)
    price: Decimal = pydantic.Field(gt=Decimal(0))
    tags: list[str] | None = pydantic.Field(None, max_length=2)


@attrs.frozen
class Span:
    start: int
    end: int

    def __attrs_post_init__(self):
        if self.end <= self.start:
            raise ValueError("it ends before it starts")


def invented(tp, examples=40):
    return collect(lambda value: value, thrown(inventor(tp)), examples=examples)


TYPES = [
    *(str, int, float, bool, None, bytes, Decimal, Fraction, datetime, date, time, timedelta, UUID, Path, Any),
    *(Colour, Literal["a", 1], int | str | None, tuple[int, str], list[Colour], frozenset[int], set, dict),
    *(Mapping[int, list[str]], Tree, Box[Colour], Point, Row, Order, Span, pydantic.RootModel[list[int]]),
    tuple[Message, ...],
]


@pytest.mark.parametrize("tp", TYPES, ids=str)
def test_what_is_invented_is_of_its_type_and_can_be_recorded(tp):
    values = invented(tp, 25)
    assert [decode(tp, encode(tp, value)) for value in values] == values
    assert len(set(map(repr, values))) > 1 or tp is None


@pytest.mark.parametrize(
    ("tp", "edges"),
    [
        (Annotated[int, Interval(ge=1, le=5)], {1, 5}),
        (Annotated[int, Interval(gt=-20, lt=2**70)], {-19, 2**70 - 1}),
        (Annotated[int, Interval(gt=10, le=1000), MultipleOf(25)], {25, 1000}),
        (Annotated[float, Interval(ge=0, le=1)], {0.0, 1.0}),
        (Annotated[float, Interval(gt=0, lt=1)], set()),
        (Annotated[float | None, Interval(le=-3)], {None, -3.0}),
        (Annotated[str, Len(2, 3)], set()),
        (Annotated[list[bool], Len(1, 2)], set()),
        (Annotated[frozenset[str], MinLen(3)], set()),
    ],
    ids=str,
)
def test_bounds_are_kept_and_their_edges_are_tried(tp, edges):
    values = [encode(tp, value) for value in invented(tp, 60)]
    for value in values:
        jsonschema.validate(value, json_schema(tp))
    assert all(edge in values for edge in edges)


@pytest.mark.parametrize(
    "schema",
    [
        json_schema(Tree),
        json_schema(Box[dict[str, date]]),
        Order.model_json_schema(),
        {"properties": {"a": {"type": ["integer", "null"], "minimum": 3}, "b": {"const": 4}}, "required": ["a", "b"]},
        {"properties": {"a": {"type": "array", "items": {"enum": [1, 2, 3]}, "uniqueItems": True, "minItems": 2}}},
        {"properties": {"a": {"allOf": [{"type": "string"}, {"maxLength": 1}]}, "b": True}},
        {"properties": {"a": {"type": "string", "format": "uuid"}, "b": json_schema(tuple[int, bool])}},
    ],
)
def test_a_tools_arguments_fit_its_schema(schema):
    values = collect(lambda value: value, thrown(arguments_for(schema)), examples=25)
    validator = jsonschema.Draft202012Validator(schema, format_checker=jsonschema.FormatChecker())
    assert [error.message for value in values for error in validator.iter_errors(value)] == []
    assert len(set(map(repr, values))) > 3


@attrs.frozen
class Ask:
    question: str = required()
    answer: str = ""
    k: int = attrs.field(default=5, validator=attrs.validators.ge(1))


def test_a_state_has_its_inputs_invented_and_its_results_left_alone():
    drawn = collect(lambda state: state, states(Ask))
    assert {(state.answer, state.k) for state in drawn} == {("", 5)}
    assert {"", "text"} < {state.question for state in drawn}
    assert max(len(state.question) for state in drawn) > 10_000


def test_a_field_is_drawn_from_a_strategy_or_from_its_type_or_is_fixed():
    drawn = collect(lambda state: state, states(Ask, question=st.sampled_from("ab"), answer="yes", k=...), examples=50)
    assert {(state.question, state.answer) for state in drawn} == {("a", "yes"), ("b", "yes")}
    assert min(state.k for state in drawn) == 1 < max(state.k for state in drawn)


def test_with_no_field_required_any_may_be_an_input():
    @dataclasses.dataclass(frozen=True)
    class Loose:
        flag: bool = False
        colour: Colour = Colour.RED

    assert len(set(collect(lambda state: state, states(Loose)))) == 4


@attrs.frozen
class Holder:
    lock: threading.Event


@attrs.frozen
class Never:
    code: str = attrs.field(validator=attrs.validators.matches_re("sesame"))


@attrs.frozen
class Endless:
    rest: "Endless"


@pytest.mark.parametrize(
    ("tp", "said"),
    [
        (list[Holder], "State.thing.lock: flowcore does not know what a Event is made of"),
        (Never, "State.thing: Never refused 300 tries, the last with: 'code' must match regex"),
        (Endless, "State.thing: it must contain itself"),
        (Annotated[int, Interval(gt=3, lt=4)], "State.thing: no number is within its bounds"),
    ],
)
def test_a_type_that_nothing_can_be_invented_for_names_its_field_and_the_way_out(tp, said):
    cls = attrs.make_class("State", {"thing": attrs.field(type=tp)}, frozen=True)
    with pytest.raises(FlowError, match=re.escape(said) + r".*Give a strategy: states\(State, thing=strategy\)"):
        collect(lambda state: state, states(cls))


def test_states_refuses_a_misspelt_field_and_what_is_no_class():
    with pytest.raises(FlowError, match="Did you mean 'question'"):
        states(Ask, qestion="a")
    with pytest.raises(FlowError, match="takes the class of a state"):
        states(Ask(question="a"))
