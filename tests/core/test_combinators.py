import enum

import attrs
import pytest

from flowcore import (
    CodecError,
    EffectError,
    FlowError,
    Patch,
    WriteConflict,
    branch,
    each,
    loop,
    node,
    parallel,
    replay,
    required,
    run,
    subflow,
)
from flowcore.effects import RunInfo
from tests.stories import Desk, Echo, Stage, Story, asks, fails, says


def sets(name, patch):
    return node(lambda s: patch, name=name)


def echo(s, item):
    return Patch(log=((yield from Echo(item)),))


def test_parallel_merges_in_the_order_given_whatever_finishes_first():
    flow = parallel(asks("a"), asks("b"), asks("c"))
    done = Stage(flow, Story()).finish("c").finish("b").finish("a").end()
    assert done.state.log == replay(flow, done.recording).state.log == ("a", "b", "c")


def test_branches_do_not_see_each_other():
    counts = node(lambda s: Patch(log=(str(len(s.log)),)))
    assert run(parallel(counts >> counts, counts) >> counts, Story()).state.log == ("0", "1", "0", "3")


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (Patch(n=1), Patch(n=1)),
        (Patch(log=("a",)), Patch().replace(log=())),
        (Patch().replace(log=()), Patch(log=("a",))),
    ],
)
def test_two_writes_of_one_field_conflict_if_either_overwrites(a, b):
    with pytest.raises(WriteConflict, match="'left' and 'right' both wrote"):
        run(
            parallel(
                sets("left", a), says("bystander").named("x") if "n" in a else sets("x", Patch()), sets("right", b)
            ),
            Story(),
        )


def test_a_failure_cancels_its_siblings_and_keeps_what_they_finished():
    flow = parallel(asks("a") >> asks("b"), asks("c"))
    done = Stage(flow, Story()).finish("a").finish("c", EffectError("no")).end()
    assert (done.status, done.last_state.log) == ("failed", ("a",))
    assert [(e.address, e.cancelled) for e in done.recording.effects][-1] == ("b/Echo#0", True)


def test_a_failure_is_raised_as_itself_with_a_note_of_where():
    mine = KeyError("mine")
    with pytest.raises(KeyError) as caught:
        run(parallel(asks("a"), fails("b", mine)), Story(), Desk().handlers, run_id="r1")
    assert caught.value is mine
    assert mine.__notes__ == ["in flowcore run r1, node 'b'"]


class Mood(enum.Enum):
    GLAD = "glad"


@pytest.mark.parametrize(("key", "taken"), [(True, "yes"), (Mood.GLAD, "glad"), (None, "none"), ("odd", "default")])
def test_a_branch_takes_the_case_of_its_key(key, taken):
    flow = branch(lambda s: key, {True: says("yes"), Mood.GLAD: says("glad"), None: says("none")}, says("default"))
    assert replay(flow, run(flow, Story()).recording).state.log == (taken,)


def test_a_key_with_no_case_names_the_cases():
    with pytest.raises(FlowError, match="got the key 'c', which has no case. Its cases are 'a', 'b'"):
        run(branch(lambda s: "c", {"a": says("a"), "b": says("b")}), Story())


def test_a_loop_runs_its_body_first_and_tells_it_the_round():
    def note(s):
        info = yield from RunInfo()
        return Patch(log=(f"{info.address} {info.round}",))

    flow = loop(node(note), until=lambda s: len(s.log) > 1) >> node(note) >> loop(says("once"), until=lambda s: True)
    assert run(flow, Story()).state.log == ("round:0/note 0", "round:1/note 1", "note~2 0", "once")


def test_each_merges_in_the_items_order_and_keeps_to_its_concurrency():
    stage = Stage(each(lambda s: list("abcd"), echo, concurrency=2), Story())
    assert stage.calls == ["a", "b"]
    assert stage.finish("b").calls == ["a", "c"]
    assert stage.finish("c").finish("d").finish("a").end().state.log == tuple("abcd")


def test_each_over_no_items_lets_the_next_node_run_once():
    assert run(each(lambda s: [], echo) >> says("reduce"), Story()).state.log == ("reduce",)


def test_items_are_addressed_by_their_keys():
    done = run(each(lambda s: ["a/b", "c"], echo, key=str.upper), Story(), Desk().handlers)
    assert [visit.address for visit in done.recording.visits] == ["echo/item=A%2FB", "echo/item=C"]


def test_a_failed_item_stops_those_that_have_not_begun():
    desk = Desk(b=[EffectError("no")])
    done = run(each(lambda s: list("abcd"), echo, concurrency=1), Story(), desk.handlers, raises=False)
    assert (desk.calls, done.last_state.log) == (["a", "b"], ("a",))


def test_items_that_overwrite_one_field_conflict():
    with pytest.raises(WriteConflict, match="'each/item:0' and 'each/item:1' both wrote 'n'"):
        run(each(lambda s: [1, 2], lambda s, item: Patch(n=item)), Story())


def test_a_wide_each_of_effects_replays():
    flow = each(lambda s: map(str, range(1000)), lambda s, item: echo(s, item) if item < "2" else Patch(log=(item,)))
    done = run(parallel(flow, asks("beside")), Story(), Desk().handlers)
    assert done.state.log == (*map(str, range(1000)), "beside")
    assert replay(parallel(flow, asks("beside")), done.recording).state == done.state


def decides(s):
    yield


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (parallel, "at least one"),
        (lambda: branch(len, {}), "a dict from each key"),
        (lambda: branch(len, {1: says("a"), "1": says("b")}), "read the same"),
        (lambda: loop(says("a"), until=decides), "makes no requests"),
        (lambda: each(list, echo, concurrency=0), "concurrency=1 or more"),
        (lambda: each(list, says("a")), r"a function of \(state, item\)"),
        (lambda: run(each(lambda s: {"a"}, echo), Story()), "in a fixed order"),
        (lambda: run(each(lambda s: "text", echo), Story()), "in a fixed order"),
        (lambda: run(each(lambda s: ["a", "a"], echo, key=str), Story()), "a text or number of its own"),
        (lambda: run(each(lambda s: ["a"], echo, key=lambda item: object()), Story()), "a text or number of its own"),
        (lambda: run(sets("a", Patch().goto("b")), Story()), "only in a node of a Graph"),
    ],
)
def test_a_malformed_combination_is_refused(make, message):
    with pytest.raises(FlowError, match=message):
        make()


def test_items_that_cannot_be_recorded_are_refused():
    with pytest.raises(CodecError, match="The items of each 'echo' cannot be recorded"):
        run(each(lambda s: [len], echo), Story())


@attrs.frozen
class Child:
    topic: str = required()
    found: str = ""
    log: tuple[str, ...] = ()


@node
def research(s: Child):
    return Patch(found=(yield from Echo(s.topic)).upper())


def test_a_nested_flow_gives_back_only_its_own_writes():
    assert run(says("p") >> subflow(says("s")), Story()).state.log == ("p", "s")
    assert run(parallel(subflow(says("s")), sets("x", Patch(n=1))), Story()).state == Story(("s",), 1)
    assert run(says("p") >> subflow(sets("s", Patch().replace(log=("s",)))), Story()).state.log == ("s",)


@pytest.mark.parametrize(
    "ways",
    [
        {"enter": lambda s: Child(topic=s.text), "leave": lambda c: Patch(text=c.found)},
        {"enter": {"text": "topic"}, "leave": {"found": "text"}},
    ],
)
def test_a_subflow_has_a_state_of_its_own(ways):
    flow = subflow(research, **ways).named("study")
    done = run(flow, Story(text="owls"), Desk().handlers)
    assert done.state == replay(flow, done.recording).state == Story(text="OWLS")
    assert done.recording.state_after("study/research") == {"topic": "owls", "found": "OWLS", "log": []}


def test_a_field_that_the_child_overwrites_reaches_the_parents_reducer_once():
    child = sets("a", Patch(log=("draft",))) >> sets("b", Patch(log=("final",)))
    flow = subflow(child, {"text": "topic"}, state=Child)
    assert run(says("p") >> flow, Story()).state.log == ("p", "final")


def test_a_map_of_a_field_that_is_not_there_is_refused_before_the_child_runs():
    desk = Desk()
    with pytest.raises(FlowError, match="maps 'fuond', which Child does not have. Did you mean 'found'"):
        run(subflow(research, {"text": "topic"}, {"fuond": "text"}), Story(), desk.handlers)
    assert desk.calls == []
