import copy
import dataclasses
import operator
from typing import Annotated
from uuid import uuid4

import attrs
import pydantic
import pytest

from flowcore import (
    CodecError,
    FlowError,
    Patch,
    PatchError,
    append,
    merge,
    node,
    parallel,
    replay,
    required,
    resume,
    run,
)
from flowcore.effects import AskHuman, Chat
from tests.stories import Story


@attrs.frozen
class QA:
    question: str = required()
    answer: str = ""


class Draft(pydantic.BaseModel):
    lines: list[str] = []


@dataclasses.dataclass(frozen=True)
class Shelf:
    books: Annotated[list[str], append] = dataclasses.field(default_factory=list)
    counts: Annotated[dict[str, int], merge] = dataclasses.field(default_factory=dict)
    numbers: Annotated[dict[int, int], merge] = dataclasses.field(default_factory=dict)
    tags: Annotated[set[str], merge] = dataclasses.field(default_factory=set)
    total: Annotated[int, operator.add] = 0
    draft: Draft | None = None


def writes(**fields):
    return node(lambda s: Patch(**fields), name="writer")


def test_a_misspelt_field_names_the_node_the_field_and_the_nearest():
    with pytest.raises(PatchError) as caught:
        run(node(lambda s: Patch(anwser="x"), name="answer"), QA(question="?"))
    assert str(caught.value) == "node 'answer' wrote 'anwser', which QA does not have. Did you mean 'answer'?"


async def fetch():
    pass


def step():
    yield from Chat("hi")


@pytest.mark.parametrize(
    ("fn", "message"),
    [
        (lambda s: s, "returned the state"),
        (lambda s: {"n": 1}, "returned the dict"),
        (lambda s: None, "returned None"),
        (lambda s: Chat("hi"), "Add `yield from`"),
        (lambda s: Patch(text=Chat("hi")), "Add `yield from`"),
        (lambda s: Patch(log=Chat("hi")), "Add `yield from` before it.\n"),
        (lambda s: Patch(text=step()), "step.* Add `yield from`"),
        (lambda s: Patch(text=fetch()), "coroutine. Make it a @tool"),
        (lambda s: Patch(n="1"), "expected int, got str"),
        (lambda s: Patch(n=True), "expected int, got bool"),
        (lambda s: Patch(log="one"), r"write log=\(item,\)"),
        (lambda s: Patch(QA, answer=""), "a patch for QA, but the state is a Story"),
        (lambda s: Patch({"n": 1}), r"Write Patch\(Story, field=value\)"),
    ],
)
def test_what_is_no_patch_of_this_state_is_refused_with_the_fix(fn, message):
    with pytest.raises(PatchError, match=message):
        run(node(fn), Story())


@pytest.mark.parametrize("state", [{"n": 1}, attrs.make_class("Loose", ["n"])(1), "text"])
def test_a_state_must_be_a_frozen_record(state):
    with pytest.raises(FlowError, match="frozen attrs class or dataclass"):
        run(writes(), state)


def test_a_first_state_is_checked_too():
    with pytest.raises(CodecError, match=r"expected int, got str '1' \(at \.n\)"):
        run(writes(), Story(n="1"))
    with pytest.raises(FlowError, match=r"Write Story\(\.\.\.\)"):
        run(writes(), Story)


def test_a_required_field_is_mandatory_but_a_patch_may_leave_it_out():
    with pytest.raises(TypeError, match="question"):
        QA()
    assert run(writes(answer="!"), QA(question="?")).state == QA(question="?", answer="!")
    assert run(writes(), Patch(QA, question="?")).state == QA(question="?")
    with pytest.raises(PatchError, match="gives no 'question'"):
        run(writes(), Patch(QA, answer="!"))


def test_each_reducer_reduces_and_the_recording_knows_the_result_without_the_code():
    def wave(n):
        return writes(books=[str(n)], counts={"a": n, str(n): n}, numbers={n: n}, tags={str(n)}, total=n)

    done = run(wave(1) >> parallel(wave(2), wave(3)) >> wave(4), Shelf())
    counts = {"a": 4, "1": 1, "2": 2, "3": 3, "4": 4}
    assert done.state == Shelf(list("1234"), counts, {n: n for n in (1, 2, 3, 4)}, set("1234"), 10)
    assert done.recording.state_after("writer~4") == done.recording.last_state
    assert done.recording.state_after("writer~3")["total"] == 4


def test_a_reducer_that_breaks_its_type_is_named():
    @attrs.frozen
    class Odd:
        n: Annotated[int, lambda old, new: str(new)] = 0

    with pytest.raises(PatchError, match="The reducer of 'n' gave a value that does not fit"):
        run(writes(n=1), Odd())


@pytest.mark.parametrize(
    "change",
    [
        lambda s: s.books.append("b"),
        lambda s: s.counts.update(b=1),
        lambda s: s.tags.add("b"),
        lambda s: s.draft.lines.append("b"),
    ],
)
def test_changing_a_container_inside_the_state_is_refused(change):
    given = Shelf(["a"], {"a": 1}, tags={"a"}, draft=Draft())
    with pytest.raises(TypeError, match="read-only"):
        run(node(change), given)
    assert given == Shelf(["a"], {"a": 1}, tags={"a"}, draft=Draft())


def test_a_copy_of_a_read_only_container_can_be_changed():
    state = run(writes(), Shelf(["a"], {"a": 1}, tags={"a"})).state
    assert [type(copy.deepcopy(part)) for part in (state.books, state.counts, state.tags)] == [list, dict, set]
    assert repr(state.tags) == "{'a'}"


def test_changing_a_value_later_changes_neither_the_record_nor_the_callers_input():
    mine, books = Draft(lines=["first"]), ["a"]

    def meddle(s):
        s.draft.lines = ["first", "meddled"]
        return Patch(books=books)

    flow = node(meddle)
    done = run(flow, Shelf(draft=mine))
    books.append("b")
    done.state.draft.lines.append("later")
    assert mine.lines == ["first"]
    assert done.recording.started.input["draft"] == {"lines": ["first"]}
    assert done.recording.last_state["draft"] == {"lines": ["first", "meddled"]}
    assert done.state.books == done.recording.visits[0].writes[0].value == ["a"]


@attrs.frozen
class Converted:
    cents: int = attrs.field(converter=lambda euros: euros * 100)
    tags: list[str] = attrs.field(default="a,b", converter=lambda text: text.split(","))
    count: int = 1
    total: int = attrs.field(init=False)
    id: str = attrs.field(init=False)

    def __attrs_post_init__(self):
        object.__setattr__(self, "total", self.cents * self.count)
        object.__setattr__(self, "id", uuid4().hex)


@dataclasses.dataclass(frozen=True)
class Adjusted:
    cents: int
    count: int = 1
    total: int = dataclasses.field(init=False)

    def __post_init__(self):
        object.__setattr__(self, "cents", self.cents * 100)
        object.__setattr__(self, "total", self.cents)
        object.__setattr__(self, "id", uuid4().hex)


@pytest.mark.parametrize(
    ("cls", "write", "wanted"),
    [
        (Converted, {"count": 2}, (500, 1000)),
        (Converted, {"cents": 7}, (700, 700)),
        (Adjusted, {"count": 2}, (500, 500)),
        (Adjusted, {"cents": 7}, (700, 700)),
        (Adjusted, {"cents": 500}, (50_000, 50_000)),
    ],
)
def test_a_state_converts_what_is_written_and_nothing_twice(cls, write, wanted, tmp_path):
    @node
    def ask(state):
        yield from AskHuman("Go?", bool, key="go")
        return Patch(count=state.count)

    flow, first, path = node(lambda s: Patch(**write)) >> ask, cls(5), tmp_path / "runs.db"
    paused = run(flow, first, journal=path, thread="t")
    done = resume(flow, path, paused.id, answers={"go": True})
    next_turn = run(node(lambda s: Patch()), Patch(cls), journal=path, thread="t")
    for state in (paused.last_state, done.state, replay(flow, done.recording).state, next_turn.state):
        assert (state.cents, state.total, state.id) == (*wanted, first.id)
    assert "$" not in str(done.recording.last_state) + str(done.recording)


def test_a_write_that_would_derive_from_a_value_converted_twice_is_refused():
    @dataclasses.dataclass(frozen=True)
    class Order(Adjusted):
        def __post_init__(self):
            super().__post_init__()
            object.__setattr__(self, "total", self.cents * self.count)

    with pytest.raises(CodecError, match="for this Order that spoils 'total'"):
        run(node(lambda s: Patch(count=2)), Order(5))


def test_a_state_with_a_converter_may_cache_its_hash():
    cents = attrs.field(type=int, converter=lambda euros: euros * 100)
    cls = attrs.make_class("Sale", {"cents": cents, "count": attrs.field(type=int)}, frozen=True, cache_hash=True)
    assert {run(node(lambda s: Patch(count=2)), cls(5, 1)).state} == {cls(5, 2)}
