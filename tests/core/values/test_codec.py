import subprocess
import sys
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from typing import Annotated, Any, Literal

import attrs
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowcore import CodecError, Handlers, run
from flowcore.core.values import decode, describe, encode, identity
from flowcore.core.values.declared import name_of
from flowcore.core.values.schema import json_schema
from flowcore.effects import AskHuman, Chat, Extract, Search
from tests.core.values.samples import VALUES, Access, Box, Colour, Model, Point, Row, Tree, Twig, seen, story

REPLAY = """
import sys
from flowcore import Journal, Recording, replay
from tests.core.values.samples import VALUES, seen, story
for index in range(len(VALUES)):
    flow, state, _ = story(index)
    stored = Journal(f"{sys.argv[1]}/runs.db").recording(str(index))
    for recording in (stored, Recording.load(f"{sys.argv[1]}/{index}")):
        print(seen(replay(flow, recording, state_type=type(state)).state.value[0]))
"""


def test_awkward_values_are_the_same_in_a_new_process(tmp_path):
    for index, (_, value) in enumerate(VALUES):
        flow, state, request = story(index)
        handlers = Handlers().on(request, lambda _, value=value: value)
        done = run(flow, state, handlers, journal=tmp_path / "runs.db", run_id=str(index))
        assert seen(done.state.value[0]) == seen(value)
        done.recording.save(tmp_path / str(index))
    replayed = subprocess.check_output([sys.executable, "-c", REPLAY, tmp_path], text=True).splitlines()
    assert replayed == [seen(value) for _, value in VALUES for _ in range(2)]


class Subtree(Tree):
    pass


class Lossy(pydantic.BaseModel):
    anything: Any


def itself():
    loop = []
    loop.append(loop)
    return loop


@pytest.mark.parametrize(
    ("tp", "value", "message"),
    [
        (bool, "false", "expected bool"),
        (str, None, "expected str, got None"),
        (int, 3.9, "expected int"),
        (Colour, "red", "expected Colour"),
        (Literal[1], True, r"expected Literal\[1\]"),
        (list[str], "ab", "expected list"),
        (tuple[int, int], (1,), "expected tuple"),
        (dict[str, int], {"a": "b"}, r"at \['a'\]"),
        (dict[str, int], [], "expected dict"),
        (list[int] | None, [1, "a"], r"at \[1\]"),
        (Row, {}, "needs the key 'name'"),
        (Row, {"name": "", "odd": 1}, "has no key 'odd'"),
        (Row, 1, "expected Row"),
        (Tree, Subtree(), "declare a union of the subclasses"),
        (Model, {"Name": "n"}, "expected Model"),
        (Lossy, Lossy(anything=object()), "Lossy.anything would not come back from JSON"),
        (Any, Colour.RED, "Declare the type as Colour"),
        (Any, Tree(), "a Tree cannot be recorded here"),
        (Any, itself(), "contains itself"),
        (Callable[[], int], int, "cannot be recorded"),
    ],
)
def test_what_would_not_come_back_is_refused_when_written(tp, value, message):
    with pytest.raises(CodecError, match=message):
        encode(tp, value)


@pytest.mark.parametrize(
    ("tp", "data", "message"),
    [
        (bool, "false", "expected bool"),
        (str, None, "expected str"),
        (int, 3.9, "expected int"),
        (int, {"$int": "zz"}, "expected int"),
        (float, "1", "expected float"),
        (Decimal, "x", "decimal number"),
        (Access, 8, "one of 1, 2"),
        (set[Any], [[1]], "expected set"),
        (Tree, {"children": [{"children": 1}]}, r"at \.children\[0\]\.children"),
        (Tree, {"leaves": 1}, "no field 'leaves'"),
        (Point, {}, "needs the field 'x'"),
        (Tree | None, {"children": 1}, r"at \.children"),
        (Model, {"Name": 1}, r"at \.Name"),
        (Callable[[], int], "os.system", "cannot be read"),
    ],
)
def test_nothing_is_coerced_when_read(tp, data, message):
    with pytest.raises(CodecError, match=message):
        decode(tp, data)


KEYS = ["$dict", "$as", "$int", "$set", "$model", "$attributes", "$class", "repairs", "value", "children", "x"]
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=2),
    max_leaves=6,
)


@given(JSON)
def test_any_data_is_read_or_refused_clearly(data):
    for tp, _ in VALUES:
        try:
            value = decode(tp, data)
        except CodecError:
            continue
        assert seen(decode(tp, encode(tp, value))) == seen(value) or isinstance(value, dict | list)


@pytest.mark.parametrize(
    "entries", [1, [1], [[[], False, 1]], [[["nowhere", "x"], True, 1]], [["__class__", False, 1]]]
)
def test_damaged_attributes_are_refused(entries):
    for tp, data in [
        (Model, {"Name": "n", "$model": {"repairs": entries}}),
        (Box, {"item": 1, "$attributes": entries}),
    ]:
        with pytest.raises(CodecError, match="stored attributes no longer fit"):
            decode(tp, data)


def test_a_huge_fraction_and_keys_that_json_would_join_come_back():
    for tp, value in [
        (Fraction, Fraction(10**5000, 3)),
        (dict[str, int], {chr(0xD83D) + chr(0xDE00): 1, "\U0001f600": 2}),
    ]:
        assert decode(tp, encode(tp, value)) == value
    assert list(encode(tp, value)) == ["$dict"]


def test_data_nested_too_deep_is_refused():
    data = {}
    for _ in range(5000):
        data = {"children": [data]}
    with pytest.raises(CodecError, match="nested too deep"):
        decode(Tree, data)


def test_values_near_their_type_become_it():
    assert [encode(float, 1), encode(str, Colour.RED), encode(tuple[int, ...], range(2))] == [1.0, "red", [0, 1]]


def test_requests_are_the_same_whatever_their_defaults_and_set_order():
    assert identity(Chat("hi")) == identity(Chat("hi", tools=(), model=None)) == '["Chat",{"prompt":"hi"}]'
    assert identity(Search("q", where={"a": {1, 9, 17}, "b": 1})) == identity(
        Search("q", where={"b": 1, "a": {17, 9, 1}})
    )
    assert identity(AskHuman("Sure?", key="k")) == identity(AskHuman("Really?", key="k")) != identity(AskHuman("Sure?"))
    assert identity(Extract(Tree, "x")) != identity(Extract(Twig, "x"))
    assert describe(Box(1)) == {"item": 1}


def test_a_schema_is_in_flowcores_own_form():
    @attrs.frozen
    class Order:
        """What was bought."""

        size: Annotated[int, pydantic.Field(ge=1), "How many"]
        colour: Colour = Colour.RED
        corners: tuple[float, float] | None = None

    assert json_schema(Order) == {
        "type": "object",
        "title": "Order",
        "description": "What was bought.",
        "properties": {
            "size": {"type": "integer", "minimum": 1, "description": "How many"},
            "colour": {"type": "string", "enum": ["red"], "default": "red"},
            "corners": {
                "anyOf": [
                    {"type": "array", "prefixItems": [{"type": "number"}] * 2, "minItems": 2, "maxItems": 2},
                    {"type": "null"},
                ],
                "default": None,
            },
        },
        "required": ["size"],
        "additionalProperties": False,
    }
    assert json_schema(Tree)["$defs"]["Tree"]["properties"]["children"]["items"] == {"$ref": "#/$defs/Tree"}
    assert json_schema(Model)["properties"]["Name"] == {"type": "string", "description": "What it is called"}


def test_a_type_is_named_as_its_author_wrote_it():
    assert (
        name_of(dict[str, tuple[Any, ...]] | Literal["a"] | None) == "dict[str, tuple[Any, ...]] | Literal['a'] | None"
    )


def test_an_annotation_that_names_nothing_says_where_to_define_it():
    @attrs.frozen
    class Lost:
        part: "Nowhere"  # noqa: F821

    with pytest.raises(CodecError, match="at the top of a module"):
        encode(Lost, Lost(1))
