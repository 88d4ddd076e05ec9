"""Classes are drawn as well as values. Each value is the same live, resumed and replayed, or is refused at once."""

import dataclasses
import functools
import itertools
import threading
from datetime import datetime
from decimal import Decimal
from typing import Annotated, Any, Literal

import attrs
import pydantic
import pytest
from hypothesis import event, given, settings
from hypothesis import strategies as st

from flowcore import FlowcoreError, Handlers, Journal, Patch, Request, node, replay, resume, run
from flowcore.effects import AskHuman

serial = itertools.count()

KEYS = st.sampled_from(["a", "$set", "$dict", "$as", "value", "$model", "$attributes", "$dump", "$class"])
ANYTHING = st.recursive(
    st.none() | st.integers() | st.text(max_size=2) | st.binary(max_size=2),
    lambda inner: st.lists(inner, max_size=2) | st.tuples(inner) | st.dictionaries(KEYS, inner, max_size=2),
    max_leaves=4,
)

# Each has a type, its values, and a change that gives another result when it is made twice.
LEAVES = [
    (int, st.integers(-999, 999), lambda n: n * 100),
    (str, st.text(max_size=3), lambda text: f"<{text}>"),
    (float, st.floats(), lambda x: x / 2),
    (Decimal, st.decimals(-9, 9, places=2), lambda d: d + 1),
    (datetime, st.datetimes(datetime(2000, 1, 1), datetime(2030, 1, 1)).map(lambda d: d.replace(fold=0)), lambda d: d),
    (list[int], st.lists(st.integers(), max_size=2), lambda items: [*items, 0]),
    (tuple[str, ...], st.text("ab,", max_size=4).map(lambda text: (text,)), lambda given: (*given[0].split(","), "")),
    (dict[int, str], st.dictionaries(st.integers(), st.just("x"), max_size=2), lambda d: {**d, len(d): "y"}),
    (Literal["a", "b"], st.sampled_from("ab"), {"a": "b", "b": "a"}.get),
    (Any, ANYTHING, lambda value: [value]),
]
FEATURES = ["plain", "default", "converter", "post_init", "validator", "alias", "private", "outside", "hidden", "lock"]


@attrs.frozen
class Drawn:
    """A type, and the strategy for its values."""

    type: Any
    values: Any
    change: Any = attrs.field(default=lambda value: value)


def attrs_class(fields, frozen):
    declared, after = {}, []
    for name, feature, part, default in fields:
        field = functools.partial(attrs.field, type=part.type)
        match feature:
            case "converter":
                declared[name] = field(converter=part.change)
            case "validator":
                declared[name] = field(validator=lambda *_: None)
            case "alias" | "private":
                declared[f"_{name}"] = field(alias=name)
            case "default":
                declared[name] = field(factory=lambda default=default: default)
            case "outside":
                declared[name] = attrs.field(type=int, init=False, factory=lambda: next(serial))
            case "lock":
                declared[name] = attrs.field(init=False, factory=threading.Lock)
            case _:
                declared[name] = field()
                after.append((name, feature, part))
    body = {"__attrs_post_init__": post_init(after)} if any(feature != "plain" for _, feature, _ in after) else {}
    return attrs.make_class("Thing", declared, class_body=body, frozen=frozen, kw_only=True)


def data_class(fields, frozen):
    declared, after = [], []
    for name, feature, part, default in fields:
        match feature:
            case "default":
                declared.append((name, part.type, dataclasses.field(default_factory=lambda default=default: default)))
            case "outside":
                declared.append((name, int, dataclasses.field(init=False, default_factory=lambda: next(serial))))
            case "lock":
                declared.append((name, Any, dataclasses.field(init=False, default_factory=threading.Lock)))
            case _:
                declared.append((name, part.type))
                after.append((name, feature, part))
    body = {"__post_init__": post_init(after)}
    return dataclasses.make_dataclass("Thing", declared, namespace=body, frozen=frozen, kw_only=True)


def post_init(fields):
    def hook(self):
        for name, feature, part in fields:
            if feature in ("post_init", "converter"):
                object.__setattr__(self, name, part.change(getattr(self, name)))
            elif feature == "hidden":
                object.__setattr__(self, f"_{name}_seen", next(serial))

    return hook


def model_class(fields, frozen):
    types, body = {}, {}
    for name, feature, part, default in fields:
        types[name] = part.type
        match feature:
            case "converter":
                types[name] = Annotated[part.type, pydantic.BeforeValidator(part.change)]
            case "validator" | "post_init":
                types[name] = Annotated[part.type, pydantic.AfterValidator(part.change)]
            case "alias":
                body[name] = pydantic.Field(serialization_alias=name.upper())
            case "default":
                body[name] = pydantic.Field(default_factory=lambda default=default: default)
            case "hidden":
                body[name] = pydantic.Field(default_factory=lambda default=default: default, exclude=True)
            case "private" | "outside":
                body[f"_{name}"] = pydantic.PrivateAttr(default_factory=lambda: next(serial))
            case "lock":
                body[f"_{name}"] = pydantic.PrivateAttr(default_factory=threading.Lock)
    config = pydantic.ConfigDict(frozen=frozen, arbitrary_types_allowed=True)
    return type("Thing", (pydantic.BaseModel,), {"__annotations__": types, "model_config": config, **body})


@st.composite
def classes(draw, depth=0, frozen=None):
    kind = draw(st.sampled_from([attrs_class, data_class, model_class]))
    fields = []
    for name in "abc"[: draw(st.integers(1, 3))]:
        part = draw(types(depth + 1, kind))
        fields.append((name, draw(st.sampled_from(FEATURES)), part, draw(part.values)))
    cls = kind(fields, draw(st.booleans()) if frozen is None else frozen)
    taken = [field for field in fields if kind is model_class or field[1] not in ("outside", "lock")]
    needed = {name: part.values for name, feature, part, _ in taken if feature != "default"}
    optional = {name: part.values for name, feature, part, _ in taken if feature == "default"}
    return Drawn(cls, st.fixed_dictionaries(needed, optional=optional).map(lambda given: cls(**given)))


@st.composite
def types(draw, depth=0, inside=None):
    shape = draw(st.sampled_from(["class", "union", "list"] + ["leaf"] * 9 * depth)) if depth < 2 else "leaf"
    if shape == "leaf":
        return Drawn(*draw(st.sampled_from(LEAVES)))
    one = draw(classes(depth))
    if inside is model_class and dataclasses.is_dataclass(one.type):  # pydantic refuses some of these itself.
        return Drawn(*LEAVES[0])
    if shape == "list":
        return Drawn(list[one.type], st.lists(one.values, min_size=1, max_size=2))
    if shape == "union" and inside is not model_class:
        other = draw(classes(depth))
        return Drawn(one.type | other.type | None, one.values | other.values)
    return one


def anatomy(value):
    """All that a value holds, worked out with no help from flowcore."""
    if isinstance(value, pydantic.BaseModel):
        held = {**vars(value), **(value.__pydantic_private__ or {})}
        return type(value), anatomy(dict(sorted(held.items()))), sorted(value.model_fields_set)
    if type(value).__name__ == "Thing":
        return type(value), anatomy(dict(sorted(vars(value).items())))
    if isinstance(value, dict):
        return {repr(key): anatomy(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return isinstance(value, tuple), [anatomy(item) for item in value]
    return "a lock" if isinstance(value, type(threading.Lock())) else repr(value)


def holds_excluded(value):
    if isinstance(value, pydantic.BaseModel):
        return any(f.exclude for f in type(value).model_fields.values()) or holds_excluded(list(vars(value).values()))
    if type(value).__name__ == "Thing":
        return holds_excluded(list(vars(value).values()))
    return isinstance(value, list) and any(map(holds_excluded, value))


def ends(flow, state, handlers, folder):
    """The last states of a run that never pauses, of one that is resumed from a file, and of that one's replay."""
    live = run(flow, state, handlers.on(AskHuman, lambda _: True))
    with Journal(folder / "runs.db") as journal:
        paused = run(flow, state, handlers, journal=journal)
        resumed = resume(flow, journal, paused.id, handlers, answers={"go": True}, state_type=type(state))
        return live.state, resumed.state, replay(flow, journal.recording(paused.id), state_type=type(state)).state


def refused_at_once(flow, state, handlers):
    try:
        run(flow, state, handlers)
    except FlowcoreError as error:
        event("refused")
        return str(error)
    event("kept")
    return None


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("journal")


@settings(max_examples=100)
@given(st.data())
def test_a_value_of_any_class_comes_back_as_it_went_in(folder, data):
    drawn = data.draw(types())
    value = data.draw(drawn.values)
    holder = tuple[drawn.type, ...]
    state = attrs.make_class("Holder", {name: attrs.field(type=holder, default=()) for name in "xyz"}, frozen=True)
    fetch = attrs.frozen(type(Request)("Fetch", (Request,), {"reply_type": lambda self: drawn.type}))

    def before(s):
        return Patch(y=((yield from fetch()),))

    def across(s):
        reply = yield from fetch()
        yield from AskHuman("Go?", bool, key="go")
        return Patch(z=(reply,))

    flow, handlers = node(before) >> node(across), Handlers().on(fetch, lambda _: value, inline=True)
    if why := refused_at_once(flow, state(x=(value,)), handlers):
        assert holds_excluded(value), why
        return
    for end in ends(flow, state(x=(value,)), handlers, folder):
        assert [anatomy(end.x[0]), anatomy(end.y[0]), anatomy(end.z[0])] == [anatomy(value)] * 3


@settings(max_examples=100)
@given(st.data())
def test_a_state_of_any_class_is_the_same_live_resumed_and_replayed(folder, data):
    drawn = data.draw(classes(frozen=True))
    state, other = data.draw(drawn.values), data.draw(drawn.values)
    name = data.draw(st.sampled_from([name for name in "abc" if hasattr(state, name)] or [None]))
    write = node(lambda s: Patch(**({name: getattr(other, name)} if name else {})), name="write")

    def wait(s):
        yield from AskHuman("Go?", bool, key="go")
        return Patch()

    if refused_at_once(write >> write >> node(wait), state, Handlers()):
        return
    live, resumed, replayed = ends(write >> node(wait) >> write, state, Handlers(), folder)
    assert anatomy(live) == anatomy(resumed) == anatomy(replayed)
    untouched = [key for key in vars(state) if key != name]
    assert [anatomy(getattr(live, key)) for key in untouched] == [anatomy(getattr(state, key)) for key in untouched]
