"""A state class that has changed since its values were stored."""

import dataclasses
import itertools
from typing import Annotated

import attrs
import pydantic
import pytest

from flowcore import (
    Divergence,
    FlowError,
    Handlers,
    Journal,
    Patch,
    Request,
    append,
    each,
    fork,
    node,
    replay,
    resume,
    run,
    subflow,
)
from flowcore.effects import AskHuman

Lines = Annotated[tuple[str, ...], append]
FORMER = {"notes": "lines", "euros": ("cents", lambda euros: round(euros * 100)), "tags": str.split, "debug": None}
serial = itertools.count(1).__next__


@attrs.frozen
class Old:
    notes: Lines = ("first",)
    euros: float = 1.5
    tags: str = "a b"
    debug: int = 0


@attrs.frozen
class New:
    lines: Lines = ()
    cents: int = 0
    tags: tuple[str, ...] = ()

    __former__ = FORMER


@dataclasses.dataclass(frozen=True)
class Data:
    lines: Lines = ()
    cents: int = 0
    tags: tuple[str, ...] = ()

    __former__ = FORMER


class Model(pydantic.BaseModel, frozen=True):
    lines: Lines = ()
    cents: int = 0
    tags: tuple[str, ...] = ()

    __former__ = FORMER


def writes(name, **fields):
    return node(lambda s: Patch(**fields), name=name)


@node
def wait(s):
    yield from AskHuman("Go on?", key="go")
    return Patch()


GO = {"go": "yes"}
OLD_FLOW = writes("note", notes=("second",), euros=2.0, debug=1) >> wait
NEW_FLOW = writes("note", lines=("second",), cents=200) >> wait


@pytest.mark.parametrize("cls", [New, Data, Model])
def test_declarations_serve_paused_runs_replays_forks_and_threads(cls):
    journal, expected = Journal(), cls(lines=("first", "second"), cents=200, tags=("a", "b"))
    run(OLD_FLOW, Old(), journal=journal, thread="idle", run_id="finished")
    finished = resume(OLD_FLOW, journal, "finished", answers=GO)
    run(OLD_FLOW, Old(), journal=journal, run_id="paused")
    done = resume(NEW_FLOW, journal, "paused", answers=GO, state_type=cls)
    assert done.state == journal.state(cls, thread="idle") == expected
    for recording in (done.recording, finished.recording):
        assert replay(NEW_FLOW, recording, state_type=cls).state == expected
        assert fork(NEW_FLOW, recording, state_type=cls).state == expected
    assert run(writes("next"), Patch(cls), journal=journal, thread="idle").state == expected


def test_a_replay_still_finds_another_value_in_a_renamed_field():
    with pytest.raises(Divergence, match="cents"):
        replay(writes("note", lines=("second",), cents=201) >> wait, run(OLD_FLOW, Old()), state_type=New)


def test_a_subflows_state_changes_too():
    def flow(body, cls):
        return subflow(body, lambda s: cls(), lambda last: Patch(debug=len(getattr(last, "lines", ()))))

    paused = run(flow(OLD_FLOW, Old), Old())
    assert resume(flow(NEW_FLOW, New), paused.journal, paused.id, answers=GO).state.debug == 2


def test_a_turn_that_was_cut_off_under_both_names_leaves_its_thread_whole():
    journal = Journal()
    run(OLD_FLOW, Old(), journal=journal, thread="t", run_id="r")
    flow = NEW_FLOW >> writes("more", lines=("third",)) >> wait
    paused = resume(flow, journal, "r", answers=GO, state_type=New)
    cut_off = type(paused.recording)(paused.recording.entries[:-1])
    assert cut_off.last_state == {"lines": ["first", "second", "third"], "cents": 200, "tags": ["a", "b"]}


def changed(former=None, **fields):
    declared = {name: attrs.field(type=tp, default=default) for name, (tp, default) in fields.items()}
    return attrs.make_class("Case", declared, frozen=True, class_body={"__former__": former} if former else None)


def next_turn(old, cls):
    journal = Journal()
    run(writes("first"), old, journal=journal, thread="t")
    return run(writes("second"), Patch(cls), journal=journal, thread="t").state


NAMED = changed(name=(str, "Ada"))()


@pytest.mark.parametrize(
    ("cls", "said"),
    [
        (
            changed(full_name=(str, "")),
            'add this line to Case: __former__ = {"name": None}. If it was renamed, put "full_name"',
        ),
        (changed({"older": None}, age=(int, 0)), 'add "name": None to Case.__former__'),
        (changed(name=(int, 0)), '__former__ = {"name": lambda old: ...}'),
        (changed({"name": int}, name=(int, 0)), "Case.__former__['name'] raised ValueError"),
        (changed({"name": ("n", str.upper)}, n=(int, 0)), "gave what does not fit 'n'"),
    ],
)
def test_the_error_shows_the_line_to_add(cls, said):
    with pytest.raises(Divergence) as refusal:
        next_turn(NAMED, cls)
    assert said in str(refusal.value)


@pytest.mark.parametrize(
    ("former", "match"),
    [
        ({"name": "ful_name"}, "Did you mean 'full_name'"),
        ({"full_name": None}, "still has"),
        ({"a": "b", "b": "a"}, "no field"),
        ({"name": 3}, "Give the field's new name"),
        (["name"], "must be a dict"),
    ],
)
def test_a_mistaken_declaration_is_refused_at_once(former, match):
    with pytest.raises(FlowError, match=match):
        run(writes("first"), changed(former, full_name=(str, ""))())


def test_declarations_chain_and_are_inherited():
    base = changed({"name": ("names", str.split), "names": ("count", len)}, count=(int, 0))
    assert next_turn(NAMED, attrs.frozen(type("Sub", (base,), {"__former__": {"other": None}}))).count == 1


def test_two_stored_fields_are_not_merged_in_silence():
    with pytest.raises(Divergence, match="both 'a' and 'b' are stored"):
        next_turn(changed(a=(int, 1), b=(int, 2))(), changed({"a": "b"}, b=(int, 0)))


def test_a_class_inside_the_state_declares_its_own():
    old = changed(people=(tuple[type(NAMED), ...], (NAMED,)))()
    with pytest.raises(Divergence, match=r'__former__ = {"name": None}.*put "who"'):
        next_turn(old, changed(people=(tuple[changed(who=(str, attrs.NOTHING)), ...], ())))
    person = changed({"name": "who"}, who=(str, ""))
    assert next_turn(old, changed(people=(tuple[person, ...], ()))).people == (person("Ada"),)


@pytest.mark.parametrize("where", ["the input", "a record in the input", "a patch", "a subflow"])
def test_a_gained_fields_factory_is_called_once_for_a_run(where):
    seen = set()

    def release(**gained):
        item = changed(name=(str, ""), **gained)
        state = changed(item=(item, item()), **gained if where in ("the input", "a subflow") else {})

        @node
        def look(s):
            if gained:
                seen.add(getattr(s, "id", None) or s.item.id)
            for _ in range(3):
                yield from AskHuman("Go on?", key="go")
            return Patch()

        flow = writes("write", item=item("written")) >> look if where == "a patch" else look
        return subflow(flow, lambda s: state(), lambda s: Patch()) if where == "a subflow" else flow, state

    flow, state = release()
    paused = run(flow, state())
    flow, state = release(id=(int, attrs.Factory(serial)))
    for _ in range(3):
        done = resume(flow, paused.journal, paused.id, answers=GO, state_type=state)
    if where.endswith("input"):
        assert replay(flow, done.recording, state_type=state).state == done.state
    assert (done.status, len(seen)) == ("done", 1)


def test_a_model_inside_the_state_declares_its_own():
    assert next_turn(changed(part=(Old, Old()))(), changed(part=(Model, Model()))).part == Model(
        lines=("first",), cents=150, tags=("a", "b")
    )


@attrs.frozen
class Plain:
    notes: tuple[str, ...] = ("first",)


@pytest.mark.parametrize("inside", [False, True])
def test_what_overwrote_a_field_still_does_once_it_has_a_reducer(inside):
    def flow(body, cls):
        return subflow(body, lambda s: cls(), lambda last: Patch().replace(notes=last.notes)) if inside else body

    paused = run(flow(writes("note", notes=("first", "second")) >> wait, Plain), Plain())
    changed_flow = flow(
        writes("note", notes=("second",)) >> wait >> writes("more", notes=("third",)) >> wait.named("last"), Old
    )
    for upgrade in (True, False):
        done = resume(changed_flow, paused.journal, paused.id, answers=GO, state_type=Old, upgrade=upgrade)
    assert done.state.notes == replay(changed_flow, done.recording, state_type=Old).state.notes
    assert done.state.notes == ("first", "second", "third")


def test_what_a_reducer_combined_is_not_lost_with_the_reducer():
    plain = changed({"notes": ("text", " ".join), "euros": None, "tags": None, "debug": None}, text=(str, ""))
    paused, flow = run(OLD_FLOW, Old()), writes("note", text="first second") >> wait
    with pytest.raises(Divergence, match="'notes', which has lost its reducer.*supersede=True"):
        resume(flow, paused.journal, paused.id, answers=GO, state_type=plain, upgrade=True)
    paused = run(OLD_FLOW, Old(notes=()))
    assert resume(flow, paused.journal, paused.id, answers=GO, state_type=plain).state.text == "second"


def test_a_changed_class_is_recognised_among_items_and_in_requests():
    def release(line, first):
        @attrs.frozen
        class Send(Request[None]):
            lines: tuple[line, ...]

        def send(s, item):
            yield from Send((item,))
            yield from AskHuman("Go on?", key="go")
            return Patch()

        handlers = Handlers().on(Send, sent.append)
        return each(lambda s: s.lines, send), changed(lines=(tuple[line, ...], (line(*first),))), handlers

    sent = []
    flow, state, handlers = release(changed(name=(str, ""), euros=(float, 1.0)), ("pen", 0.0))
    paused = run(flow, state(), handlers)
    former = {"name": "title", "euros": ("cents", lambda euros: round(euros * 100))}
    line = changed(former, title=(str, ""), cents=(int, 0), id=(int, attrs.Factory(serial)))
    flow, state, handlers = release(line, ())
    done = resume(flow, paused.journal, paused.id, handlers, answers=GO, state_type=state)
    assert replay(flow, done.recording, state_type=state).state == done.state
    assert fork(flow, done.recording, handlers, state_type=state).state == done.state
    assert (done.state.lines[0].title, len(sent)) == ("pen", 1)
    other = state((attrs.evolve(done.state.lines[0], cents=1),))
    assert [one.kind for one in fork(flow, done.recording, handlers, state=other).pending] == ["unsafe"]
