"""pydantic is the oracle: flowcore takes, refuses, describes and dumps a model as pydantic does."""

import enum
import functools
import json
import math
import operator
import re
from collections import deque
from datetime import date, datetime, timedelta
from decimal import Decimal
from ipaddress import IPv4Address
from typing import Annotated, Any, Generic, Literal, TypeVar
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

import attrs
import jsonschema
import pydantic as p
import pytest
from hypothesis import given, settings
from pydantic.alias_generators import to_camel
from typing_extensions import TypeAliasType, TypedDict

from flowcore import (
    END,
    START,
    CodecError,
    FlowError,
    Graph,
    Handlers,
    Journal,
    Patch,
    PatchError,
    append,
    each,
    node,
    parallel,
    replay,
    resume,
    run,
)
from flowcore.core.values import decode, encode, input_schema, parse, plain, untagged
from flowcore.effects import AskHuman, File, Hit, Image, Message, Reply, ToolCall, tool
from flowcore.testing import states, worlds

T = TypeVar("T")
Tree = TypeAliasType("Tree", "list[Tree] | int")


class Size(enum.Enum):
    SMALL = "s"


class Cat(p.BaseModel):
    kind: Literal["cat"] = "cat"
    lives: int = 9


class Dog(p.BaseModel):
    kind: Literal["dog"]


class Tag(p.BaseModel, frozen=True):
    name: str = ""


class Whole(p.BaseModel):
    order: int


class Part(p.BaseModel):
    order: int
    cents: int


class Page(p.BaseModel, Generic[T]):
    items: list[T]


class Folder(p.BaseModel):
    folders: list["Folder"] = []


class Row(TypedDict):
    n: int


@p.dataclasses.dataclass
class Checked:
    n: Annotated[int, p.AfterValidator(lambda n: n * 2)] = p.Field(1, ge=0, alias="N")


class Hooks(p.BaseModel):
    low: int
    high: int
    _span: int = p.PrivateAttr(0)

    @p.model_validator(mode="before")
    @classmethod
    def from_text(cls, data):
        return dict(zip(("low", "high"), data["range"].split("-"), strict=True)) if "range" in data else data

    @p.model_validator(mode="after")
    def ordered(self):
        assert self.low <= self.high
        self._span = self.high - self.low
        return self

    @p.computed_field
    def middle(self) -> float:
        return (self.low + self.high) / 2


class AsText(p.BaseModel):
    n: int

    @p.model_serializer
    def text(self):
        return f"#{self.n}"


class Cats(p.RootModel[list[Cat]]):
    def __iter__(self):
        return iter(self.root)

    @functools.cached_property
    def first(self):
        return object()

    def model_post_init(self, context):
        assert self.first


def one(tp, default=..., **config):
    return p.create_model("One", __config__=p.ConfigDict(**config), my_x=(tp, default))


def xs(*values):
    return [{"my_x": value} for value in values]


FEATURES = {
    "coercion": (one(int), xs("36", 3.0, 3.5, None)),
    "strict": (one(int, strict=True), xs(1, "1")),
    "bounds": (one(int, p.Field(gt=0, multiple_of=2)), xs(2, 0, 3)),
    "text": (one(Annotated[str, p.StringConstraints(to_upper=True, pattern="^[a-zA-Z]+$")]), xs("ab", "1")),
    "alias": (one(int, p.Field(0, alias="X")), [{"X": 1}, {"my_x": 1}]),
    "two aliases": (one(int, p.Field(validation_alias="in", serialization_alias="out")), [{"in": 1}, {"out": 1}]),
    "alias path": (one(int, p.Field(validation_alias=p.AliasPath("a", 0))), [{"a": [1]}, {"my_x": 1}]),
    "alias choices": (one(int, p.Field(validation_alias=p.AliasChoices("a", "b"))), [{"b": 1}, {}]),
    "alias generator": (one(int, alias_generator=to_camel), [{"myX": 1}, {"my_x": 1}]),
    "extra allowed": (one(int, extra="allow"), [{"my_x": 1, "more": {"$set": [1]}}]),
    "extra forbidden": (one(int, extra="forbid"), [{"my_x": 1}, {"my_x": 1, "more": 2}]),
    "unset": (one(list[Cat], []), [{}, *xs([{}, {"lives": 9}])]),
    "factory": (one(UUID, p.Field(default_factory=lambda: UUID(int=1))), [{}]),
    "default of another type": (one(str, None), [{}]),
    "before": (one(Annotated[list[str], p.BeforeValidator(lambda text: text.split(","))]), xs("a,b")),
    "after": (one(Annotated[int, p.AfterValidator(lambda euros: euros * 100)]), xs(5)),
    "wrap": (one(Annotated[date, p.WrapValidator(lambda data, inner: inner(data))]), xs("2020-01-02", "x")),
    "model validators": (Hooks, [{"range": "1-3"}, {"low": 2, "high": 1}]),
    "serializer": (one(Annotated[float, p.PlainSerializer(round)]), xs(1.25)),
    "model serializer": (AsText, [{"n": 1}]),
    "smart union": (Whole | Part, [{"order": 7}, {"order": 7, "cents": 250}, {}]),
    "left to right": (one(int | str, p.Field(union_mode="left_to_right")), xs("1", "a")),
    "discriminator": (Annotated[Cat | Dog, p.Field(discriminator="kind")], [{"kind": "dog"}, {"kind": "cow"}]),
    "root": (p.RootModel[list[Cat]], [[{}], {"root": []}]),
    "own iteration": (Cats, [[{}]]),
    "set of models": (one(frozenset[Tag]), xs([{}])),
    "generic": (Page[Cat], [{"items": [{}]}, {"items": [1]}]),
    "recursive": (Folder, [{"folders": [{"folders": [{}]}]}, {"folders": [{"folders": [1]}]}]),
    "recursive alias": (Tree, [[1, [2, [3]]], [["x"]]]),
    "json value": (p.JsonValue, [{"a": [{"$set": [1]}]}, {"$tuple": [1]}, None]),
    "json text": (one(p.Json[list[int]]), xs("[1]", "[")),
    "any": (one(Any), xs({"$dict": [[1, 2]]}, {"$as": "x", "value": 1})),
    "enum": (one(Size), xs("s", "l")),
    "enum values": (one(Size, Size.SMALL, use_enum_values=True), [{}, *xs("s")]),
    "typed dict": (one(Row), xs({"n": 1}, {})),
    "dataclass": (Checked, [{"N": 2}, {"N": -1}, {}]),
    "url": (p.HttpUrl, ["https://example.com", "nothing"]),
    "aware": (p.AwareDatetime, ["2020-01-01T00:00:00Z", "2020-01-01T00:00:00"]),
    "constrained": (p.conlist(p.PositiveInt, max_length=1), [[1], [0], [1, 1]]),
    "duration": (one(timedelta), xs("PT1S", "soon")),
    "decimal": (one(Decimal, p.Field(decimal_places=1)), xs("1.5", 1.5)),
    "bytes": (one(p.Base64Bytes), xs("/w==")),
    "address": (one(IPv4Address), xs("10.0.0.1", "x")),
    "pattern": (one(re.Pattern), xs("a+", "(")),
    "containers": (one(tuple[deque[int], frozenset[int], dict[int, date]]), xs([[1], [2], {"3": "2020-01-02"}])),
}


def held(value):
    """A value with what `==` and `repr` leave out."""
    if isinstance(value, p.BaseModel):
        parts = {name: held(part) for name, part in vars(value).items() if name in type(value).model_fields}
        parts |= value.model_extra or {}
        return type(value), parts, value.model_fields_set, value.__pydantic_private__
    return [held(item) for item in value] if isinstance(value, list | frozenset) else repr(value)


def stored(tp, value):
    return decode(tp, json.loads(json.dumps(encode(tp, value), allow_nan=False)))


@pytest.mark.parametrize(("tp", "inputs"), FEATURES.values(), ids=FEATURES)
def test_a_type_means_what_pydantic_says(tp, inputs):
    oracle = p.TypeAdapter(tp)
    ours, theirs = (jsonschema.Draft202012Validator(schema) for schema in (input_schema(tp), oracle.json_schema()))
    for data in inputs:
        if list(ours.iter_errors(data)) != [] and theirs.is_valid(data):  # Ours refuses keys that would be ignored.
            assert "Additional properties" in str([(e.message, e.context) for e in ours.iter_errors(data)])
        assert theirs.is_valid(data) or not ours.is_valid(data)
        try:
            wanted = oracle.validate_json(json.dumps(data))
        except p.ValidationError:
            with pytest.raises(CodecError):
                parse(tp, data)
            continue
        assert held(parse(tp, data)) == held(wanted) == held(stored(tp, wanted))
        if isinstance(wanted, p.BaseModel):
            assert plain(wanted) == wanted.model_dump(mode="json", by_alias=True, warnings=False)


@pytest.mark.parametrize(
    ("tp", "value"),
    [
        (Any, (1, Decimal(2))),
        (float, math.inf),
        (bytes, b"\xff"),
        (datetime, datetime(2020, 6, 1, tzinfo=ZoneInfo("Europe/Paris"))),
        (p.AwareDatetime, datetime(2020, 6, 1, tzinfo=ZoneInfo("Europe/Paris"))),
        (Whole | Part, Part(order=7, cents=250)),
        (str, "lone \ud800"),
    ],
)
def test_what_a_dump_loses_is_kept_beside_it(tp, value):
    model = one(tp).model_construct(my_x=value)
    assert held(stored(type(model), model)) == held(model)
    assert not re.search(r'"\$', json.dumps([untagged(encode(type(model), model)), plain(model)], allow_nan=False))


@pytest.mark.parametrize(
    "model", [one(p.SecretStr)(my_x="hunter2"), one(str, p.Field("", exclude=True))(my_x="hunter2")]
)
def test_a_secret_is_refused_and_not_quoted(model):
    with pytest.raises(CodecError, match=r"One\.my_x would not come back") as caught:
        encode(type(model), model)
    assert "hunter2" not in str(caught.value)


def test_a_model_and_a_record_in_one_union_are_told_apart_by_what_fits():
    partial = attrs.make_class("Partial", {"order": attrs.field(type=int), "cents": attrs.field(type=int)})
    assert parse(Whole | partial, {"order": 7, "cents": 250}) == partial(7, 250)
    assert parse(list[Whole] | list[Part], [{"order": 7, "cents": 250}]) == [Part(order=7, cents=250)]


class Basket(p.BaseModel, frozen=True, alias_generator=to_camel):
    shopper_name: Annotated[str, p.AfterValidator(lambda name: f"Dear {name}")]
    items: Annotated[list[Cat], append] = []
    total: Annotated[int, operator.add, p.Field(le=10)] = 0
    id: UUID = p.Field(default_factory=uuid4)
    site: p.HttpUrl | None = None
    _count: int = 0

    @p.model_validator(mode="before")
    @classmethod
    def as_given(cls, data):
        return data

    @p.model_validator(mode="after")
    def counted(self):
        self._count = len(self.items)
        return self


@node
def add(basket: Basket):
    return Patch(Basket, items=[Cat()], total=2, site=p.HttpUrl("https://example.com"))


@node
def rename(basket: Basket):
    return Patch(Basket, shopperName=(yield from AskHuman("Who?", key="who")))


def test_a_frozen_model_is_a_state_with_reducers_and_validators():
    flow, journal, first = add >> add >> rename >> add, Journal(), Basket(shopperName="Ann")
    paused = run(flow, first, journal=journal)
    assert (paused.last_state.shopper_name, paused.last_state.total, paused.last_state._count) == ("Dear Ann", 4, 2)
    done = resume(flow, journal, paused.id, answers={"who": "Bo"})
    assert (done.state.shopper_name, done.state.id, done.state._count) == ("Dear Bo", first.id, 3)
    assert replay(flow, journal.recording(done.id)).state == done.state
    with pytest.raises(TypeError, match="read-only"):
        done.state.items.append(Cat())


def test_a_model_state_merges_branches_and_goes_on_in_a_thread():
    count, journal = node(lambda basket: Patch(total=1), name="count"), Journal()
    run(parallel(count, count), Patch(Basket, shopper_name="Ann"), journal=journal, thread="t")
    state = run(count, Patch(Basket), journal=journal, thread="t").state
    assert (state.shopper_name, state.total) == ("Dear Ann", 3)


def test_a_model_state_refuses_what_its_validators_do():
    with pytest.raises(PatchError, match="Basket refused the write to 'total': Input should be less than or equal"):
        run(add, Basket(shopperName="Ann", total=9))


def test_a_state_of_another_kind_is_refused_with_the_lines_that_convert_it():
    class Talk(TypedDict):
        lines: Annotated[list[str], operator.add]

    with pytest.raises(FlowError, match=r"model_config = pydantic.ConfigDict\(frozen=True\)"):
        run(node(lambda s: Patch()), Cat())
    with pytest.raises(
        FlowError, match=r"@attrs.frozen.*\n    class Talk:\n        lines: Annotated\[list\[str\], add"
    ):
        run(node(lambda s: Patch()), Patch(Talk, lines=[]))
    with pytest.raises(FlowError, match=r"state.field for state\['field'\]"):
        run(node(lambda s: Patch()), Talk(lines=[]))


def test_the_testing_kit_invents_and_runs_a_model_state():
    @settings(max_examples=20)
    @given(states(Basket, total=..., items=...), worlds())
    def renames(basket, world):
        assert basket.total <= 10
        assert world.run(rename, basket).state.shopper_name.startswith("Dear ")

    renames()


def test_a_recording_shows_plain_json_and_keeps_the_stored_form_apart():
    class Shop(p.BaseModel, frozen=True):
        pet: Cat | Dog = Cat()
        notes: Annotated[dict[str, Any], lambda old, new: old | new] = {}

    @node
    def adopt(shop: Shop):
        pet = yield from AskHuman("Which?", Cat)
        return Patch(Shop, pet=pet, notes={"pair": (1, 2), "change": {"$set": 1}})

    recording = run(adopt, Shop(), Handlers().on(AskHuman, lambda _: Cat(lives=3))).recording
    wanted = {"pet": {"kind": "cat", "lives": 3}, "notes": {"pair": [1, 2], "change": {"$set": 1}}}
    (visit,), (effect,) = recording.visits, recording.effects
    assert recording.last_state == recording.state_after(visit.address) == wanted
    assert {write.field: write.value for write in visit.writes} == wanted
    assert (visit.values, effect.reply) == ({"notes": wanted["notes"]}, wanted["pet"])
    assert decode(Cat | Dog, recording.stored.last_state["pet"]).model_fields_set == {"lives"}


MASKED = Annotated[str, p.PlainSerializer(lambda key: "***" + key[-2:])]


class Login(p.BaseModel, frozen=True):
    my_x: str = ""

    @p.model_serializer
    def nothing(self):
        return {}


@pytest.mark.parametrize(
    ("cls", "secret"),
    [
        (one(MASKED, "", frozen=True), "hunter2"),
        (one(list[MASKED], [], frozen=True), ["hunter2"]),
        (one(Annotated[str, p.PlainSerializer(lambda _: "*", when_used="json")], "", frozen=True), "hunter2"),
        (one(Annotated[bytes, p.PlainSerializer(len)], b"", frozen=True), b"hunter2"),
        (one(Annotated[int, p.PlainSerializer(lambda _: 0)], 0, frozen=True), 4711),
        (one(Annotated[dict[str, str], p.PlainSerializer(list)], {}, frozen=True), {"key": "hunter2"}),
        (one(str, p.Field("", exclude=True), frozen=True), "hunter2"),
        (one(str, p.Field("", exclude_if=bool), frozen=True), "hunter2"),
        (Login, "hunter2"),
    ],
)
def test_what_a_serializer_hides_reaches_no_journal(cls, secret):
    with pytest.raises(CodecError, match="may be a secret"):
        encode(list[cls], [cls(my_x=secret)])
    with pytest.raises(CodecError, match="may be a secret"):
        run(node(lambda s: Patch()), cls(my_x=secret))
    journal = Journal()
    failed = run(node(lambda s: Patch(my_x=secret)), cls(), journal=journal, raises=False)
    assert "may be a secret" in str(failed.error)
    assert not re.search("hunter2|aHVudGVyMg|value=4711", repr(journal.recording(failed.id).entries))


def test_a_serializer_that_hides_nothing_is_no_reason_to_refuse_a_state():
    cls = one(p.Base64Bytes, b"", frozen=True)
    assert run(node(lambda s: Patch()), cls(my_x="/w==")).state.my_x == b"\xff"


def test_a_model_holds_flowcores_own_records_with_no_configuration():
    class Talk(p.BaseModel, frozen=True):
        messages: Annotated[list[Message], append] = []
        found: list[Hit | Reply | str] = []

    said = [Message("user", ["See:", Image(b"\xff"), File(b"%PDF")]), Message("assistant", "", (ToolCall("1", "f"),))]
    talk, journal = Talk(messages=said, found=[Reply("Hi."), "a", Hit("1", "text")]), Journal()
    assert Talk.model_validate_json(talk.model_dump_json(warnings="error")) == talk == stored(Talk, talk)
    jsonschema.validate(plain(talk), Talk.model_json_schema())
    with pytest.raises(p.ValidationError, match="expected one of 'system'"):
        Talk(messages=[{"role": "nobody", "content": ""}])

    @node
    def listen(talk: Talk):
        return Patch(Talk, messages=[Message("user", (yield from AskHuman("Yes?", key="say")))])

    done = resume(listen, journal, run(listen, talk, journal=journal).id, answers={"say": "Bye."})
    assert done.state.messages == [*said, Message("user", "Bye.")] == replay(listen, done.recording).state.messages


def test_an_image_in_a_model_reaches_a_model_as_one_and_unmasks_nothing():
    class Shot(p.BaseModel):
        photo: Image
        key: MASKED

    @tool
    def shoot() -> Shot: ...

    told = shoot.request().content(Shot(photo=Image(b"\xff"), key="hunter2"))
    assert told == ('{"photo": "[image 1: image/png]", "key": "***r2"}', Image(b"\xff"))


def test_a_masked_value_is_refused_before_a_send_or_an_item_records_it():
    cls = one(MASKED, "", frozen=True)
    graph = Graph(cls)
    graph.add_node("a", lambda s: Patch().send("b", Patch(my_x="hunter2")), goes_to=["b"])
    graph.add_node("b", lambda s: Patch())
    graph.add_edge(START, "a")
    graph.add_edge("b", END)
    for flow in (graph.compile(), each(lambda s: [1], lambda s, item: Patch(my_x="hunter2"))):
        failed = run(flow, cls(), raises=False)
        assert "may be a secret" in str(failed.error)
        assert "hunter2" not in repr(failed.recording.entries)


def test_what_a_subclass_adds_is_not_quoted():
    class Admin(Tag):
        password: str

    cls = one(Tag)
    with pytest.raises(CodecError, match="Declare a union of the subclasses") as caught:
        encode(cls, cls(my_x=Admin(password="hunter2")))
    assert "hunter2" not in str(caught.value)
