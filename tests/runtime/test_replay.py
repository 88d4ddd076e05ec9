import operator
import sys
from typing import Annotated

import attrs
import pydantic
import pytest

from flowcore import (
    START,
    Divergence,
    EffectError,
    FlowError,
    Graph,
    Patch,
    Recording,
    branch,
    each,
    loop,
    node,
    redact,
    replay,
    run,
    subflow,
)
from flowcore.core.machine import entry_of
from flowcore.effects import AskHuman, Chat, Emit, Extract, Hit, Search
from flowcore.testing import fake
from tests.core.values.samples import Colour, Point, Row
from tests.stories import Charge, Desk, Echo, Stage, Story, asks, fails, says


def recorded(flow):
    return run(flow, Story(), Desk().handlers, raises=False).recording


def test_one_changed_word_of_a_long_prompt_is_shown_at_its_address():
    def prompt(word):
        return asks("answer", text=f"{'Some context. ' * 200}Be {word} now. {'More context. ' * 200}")

    with pytest.raises(Divergence) as caught:
        replay(prompt("thorough"), recorded(prompt("brief")))
    assert caught.value.address == "answer/Echo#0"
    assert "Be brief now" in str(caught.value) and "Be thorough now" in str(caught.value)
    assert len(str(caught.value)) < 500


def twice(s):
    yield from Echo("a")
    yield from Echo("more")
    return Patch(log=("a",))


def emitting(value):
    return node(lambda s: (yield from Emit(value)) or Patch(), name="a")


@pytest.mark.parametrize(
    ("before", "after", "address", "message"),
    [
        (asks("a"), node(twice, name="a"), "a/Echo#1", "no such request"),
        (node(twice, name="a"), asks("a"), "a/Echo#1", "no longer reaches"),
        (says("a"), node(lambda s: Patch(log=("b",)), name="a"), "a", "patch.log"),
        (says("a"), node(lambda s: Patch().replace(log=("a",)), name="a"), "a", "replaced"),
        (says("a"), says("a") >> says("b"), "b", "that the recording does not"),
        (says("a") >> says("b"), says("a"), "b", "no longer reaches"),
        (says("a"), fails("a", KeyError("k")), "a", "It raised KeyError"),
        (fails("a", KeyError()), fails("a", ValueError()), "a", "ends differently"),
        (emitting(1), emitting(True), "a/Emit#0", "Emit request differs"),
        (loop(says("a"), until=lambda s: True), loop(says("a"), until=lambda s: False), "round:0/until:a", "until"),
        (branch(lambda s: 0, {0: says("a")}), branch(lambda s: 1, {1: says("a")}), "route:a", "route"),
        (each(lambda s: [1], lambda s, i: Patch()), each(lambda s: [2], lambda s, i: Patch()), "each/items:", "items"),
    ],
)
def test_any_other_request_patch_or_decision_is_a_divergence(before, after, address, message):
    with pytest.raises(Divergence, match=message) as caught:
        replay(after, recorded(before), raises=False)
    assert caught.value.address == address


def test_no_node_can_catch_a_divergence():
    with pytest.raises(Divergence):
        replay(asks("a", text="b").recover(lambda s, error: Patch()), recorded(asks("a")))


def test_a_failed_run_fails_again():
    failed = run(asks("a"), Story(), fake(Echo, EffectError("no", kind="refused")), raises=False)
    with pytest.raises(EffectError, match="no") as caught:
        replay(asks("a"), failed)
    assert caught.value.kind == "refused"


def test_replay_stops_where_the_recording_does():
    flow = asks("a") >> says("b") >> asks("c", Charge) >> says("d")
    entries = recorded(flow).entries
    runs = [replay(flow, Recording(entries[:end])) for end in range(1, len(entries) - 1)]
    assert {done.status for done in runs} == {"interrupted"}
    assert ["".join(done.last_state.log) for done in runs] == ["", "", "a", "ab", "ab", "ab", "abc"]


def test_a_handled_emit_replays():
    done = run(emitting("x"), Story(), fake(Emit, None))
    assert done.recording.effects[0].source == "handler"
    assert replay(emitting("x"), done.recording).status == "done"


def test_a_state_class_may_gain_an_optional_field_but_not_lose_one_or_change_a_reducer():
    def story(**fields):
        return attrs.make_class(
            "Story", {k: attrs.field(type=t, default=d) for k, (t, d) in fields.items()}, frozen=True
        )

    old = {field.name: (field.type, field.default) for field in attrs.fields(Story)}
    recording = recorded(says("a") >> says("b"))
    assert replay(says("a") >> says("b"), recording, state_type=story(**old, new=(int, 1))).state.new == 1
    with pytest.raises(Divergence, match="no longer has the field 'n'"):
        replay(says("a") >> says("b"), recording, state_type=story(log=old["log"]))
    with pytest.raises(Divergence, match="the last state differs"):
        replay(says("a") >> says("b"), recording, state_type=story(**old | {"log": (tuple[str, ...], ())}))


def test_records_inside_the_state_may_gain_optional_fields_too():
    def version(**gained):
        note = attrs.make_class("Note", {"text": attrs.field(type=str), **gained}, frozen=True)
        notes = attrs.field(type=Annotated[tuple[note, ...], operator.add], default=())
        state = attrs.make_class("Notes", {"notes": notes, **gained}, frozen=True)
        write = node(lambda s: Patch(notes=(note("a"),)))
        graph = Graph(state).add_node("copy", subflow(write)).add_edge(START, "split")
        graph.add_node("split", lambda s: Patch().send("copy", Patch(notes=(note("sent"),))), goes_to=["copy"])
        return write >> graph.compile(), state

    flow, state = version()
    recording = run(flow, state()).recording
    flow, state = version(stars=attrs.field(type=int, default=3))
    assert [note.stars for note in replay(flow, recording, state_type=state).state.notes] == [3, 3]


def test_nothing_that_a_recording_names_is_imported():
    started, *rest = recorded(says("a")).entries
    with pytest.raises(FlowError, match="pass state_type="):
        replay(says("a"), Recording([attrs.evolve(started, state_type="this:NeverSeen"), *rest]))
    stranger = attrs.make_class("Namesake", ["other"], frozen=True)
    run(node(lambda s: Patch()), stranger(1))
    with pytest.raises(FlowError, match="pass state_type="):
        replay(says("a"), Recording([attrs.evolve(started, state_type="elsewhere:Namesake"), *rest]))
    assert "this" not in sys.modules
    with pytest.raises(FlowError, match="Give a Recording"):
        replay(says("a"), 5)


class Person(pydantic.BaseModel):
    name: str


@attrs.frozen
class Found:
    colour: Colour
    who: Person | None
    point: Point
    row: Row
    names: frozenset[str]
    pair: tuple[str, int]


def test_a_redacted_recording_holds_no_secret_and_still_replays(tmp_path):
    def look_up(s, name):
        hits = yield from Search(name)
        found = yield from Extract(Found, f"Who is {name}? {hits[0].text}")
        return Patch(log=(f"{found.who.name} {found.colour}",))

    def confirm(s):
        try:
            yield from Chat(str(s.log))
        except EffectError as error:
            yield from AskHuman(error.message)

    flow = each(lambda s: [s.text], look_up, key=str) >> node(confirm)
    found = Found(
        Colour.RED, Person(name="alice"), Point(1, ["alice"]), {"name": "alice"}, frozenset({"alice"}), ("alice", 1)
    )
    hits = (Hit("1", "alice lives here", metadata={"alice": ["alice"]}),)
    handlers = fake(Search, hits) | fake(Extract, found) | fake(Chat, EffectError("alice?", partial="alice"))
    done = run(flow, Story(text="alice"), handlers, meta={"user": "alice"})
    redact(flow, done.recording, lambda text: text.replace("alice", "X").replace("red", "X")).save(tmp_path / "r")
    assert "alice" not in (tmp_path / "r").read_text()
    again = replay(flow, tmp_path / "r")
    assert (again.last_state, again.pending[0].request.question) == (Story(("X red",), text="X"), "X?")


def test_items_keep_their_outcomes_when_redaction_changes_their_keys():
    flow = each(lambda s: s.log, lambda s, item: Patch(log=((yield from Echo(item)),)), key=len)
    recording = run(flow, Story(("a", "bb")), Desk().handlers).recording
    assert replay(flow, redact(flow, recording, lambda text: text * 2)).state.log == ("aa", "bbbb") * 2


def test_a_redaction_that_changes_the_path_says_where():
    flow = branch(lambda s: s.text, {"a": asks("a")}, asks("b"))
    recording = run(flow, Story(text="a"), Desk().handlers).recording
    with pytest.raises(Divergence, match="b/Echo#0"):
        redact(flow, recording, str.upper)
    with pytest.raises(FlowError, match="must give a string"):
        redact(flow, recording, len)


def test_a_recording_that_stops_during_an_unsafe_call_gains_nothing():
    pay = asks("pay", Charge)
    stage = Stage(pay, Story())
    stage.session.cancel()
    stage.step()
    entries = [entry_of(item) for item in stage.session.machine.log]
    assert not replay(pay, Recording(entries[:2])).pending
    kinds = [type(entry).__name__ for entry in redact(pay, Recording(entries), str.upper).entries]
    assert kinds == ["Started", "Opened", "Stopped"]
