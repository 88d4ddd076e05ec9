"""What happens to users' own types in the rest of a run: events, answers, redaction, threads and memory."""

import dataclasses
import gc
import json
import re
import weakref
from typing import Any

import attrs
import pydantic
import pytest

from flowcore import Divergence, Handlers, Journal, Patch, Request, diff, node, redact, replay, resume, run, steps
from flowcore.cli import main
from flowcore.core.values import Sent, accepted, decode, encode
from flowcore.effects import AskHuman, Emit, Extract
from flowcore.testing import fake
from flowcore.viewer import as_html, as_text

TAG = re.compile(r"\$(as|class|dict|tuple|float|bytes|model|dump|attributes)\b")


class Approve:
    @attrs.frozen
    class Action:
        order: int


class Cancel:
    @attrs.frozen
    class Action:
        order: int


class Person(pydantic.BaseModel):
    name: str = ""
    email: str = ""
    change: Any = None
    _nickname: str = ""


@dataclasses.dataclass
class Upload:
    name: str
    owner: str = dataclasses.field(default="", init=False)

    def __post_init__(self):
        self.pattern = re.compile(self.name)


@attrs.frozen
class Desk:
    action: Approve.Action | Cancel.Action | None = None
    anything: Any = None
    person: Person | None = None
    upload: Upload | None = None


def filled():
    person, upload = Person(name="Ann", change={"$set": [1]}), Upload("Ann.tif")
    person._nickname = upload.owner = "Annie"
    return {"action": Cancel.Action(7), "anything": {1: (b"a", float("inf"))}, "person": person, "upload": upload}


SHOWN = {
    "action": {"order": 7},
    "anything": {"1": ["YQ==", "inf"]},
    "person": {"name": "Ann", "email": "", "change": {"$set": [1]}},
    "upload": {"name": "Ann.tif", "owner": "Annie"},
}


@node
def fill(desk: Desk):
    yield from Emit(filled())
    return Patch(Desk, **filled())


def test_events_are_plain_json():
    events = []
    run(fill, Desk(), observers=[lambda event: events.append(json.loads(event.to_json()))])
    by_type = {event["type"]: event for event in events}
    assert by_type["emitted"]["value"] == {op["name"]: op["value"] for op in by_type["node_finished"]["patch"]} == SHOWN
    assert [key for key in by_type["run_ended"]["usage"] if key.startswith("_")] == []


def test_the_command_line_and_the_viewer_show_plain_json(tmp_path, capsys):
    done = run(fill, Desk(), journal=tmp_path / "runs.db")
    assert main(["show", done.id, "--json", "--journal", str(tmp_path / "runs.db")]) == 0
    printed = capsys.readouterr().out
    assert json.loads(printed)["state"] == SHOWN
    assert not TAG.search(printed + as_text(done.recording) + as_html(done.recording))


def test_a_diff_minds_the_class_and_shows_no_tag():
    a, b = (run(node(lambda s: Patch()), Desk(kind.Action(7))) for kind in (Approve, Cancel))
    assert "of another class" in str(diff(a.recording, b.recording))
    assert not TAG.search(str(diff(a.recording, b.recording)))


def test_a_thread_and_a_finished_run_give_back_all_that_a_value_held(tmp_path):
    idle = node(lambda desk: Patch(), name="idle")
    with Journal(tmp_path / "runs.db") as journal:
        run(fill, Desk(), journal=journal, run_id="first", thread="t")
    with Journal(tmp_path / "runs.db") as journal:
        for done in (resume(fill, journal, "first"), run(idle, Patch(Desk), journal=journal, thread="t")):
            assert (done.state.action, done.state.upload.owner) == (Cancel.Action(7), "Annie")
            assert (done.state.person._nickname, done.state.person.model_fields_set) == ("Annie", {"name", "change"})


def test_redaction_reaches_attributes_outside_the_fields(tmp_path):
    idle = node(lambda desk: Patch(), name="idle")
    redacted = redact(idle, run(idle, Desk(**filled())).recording, lambda text: text.replace("Ann", "X"))
    redacted.save(tmp_path / "run.jsonl")
    assert "Ann" not in (tmp_path / "run.jsonl").read_text()
    assert replay(idle, redacted).state.upload.pattern.pattern == "X.tif"


def asking(doc, note, field="description", key="k"):
    form = pydantic.create_model("Form", __doc__=doc, **{field: (str, pydantic.Field(description=note))})
    return node(lambda desk: Patch(anything=getattr((yield from AskHuman("Well?", form, key=key)), field)), name="ask")


def test_rewording_a_reply_class_strands_no_question_that_has_a_key():
    paused = run(asking("A form.", "What?"), Desk(), journal=(journal := Journal()))
    with pytest.raises(Divergence):
        resume(asking("A form.", "What?", field="other"), journal, paused.id, answers={"k": {"other": "x"}})
    done = resume(asking("The form.", "Say what."), journal, paused.id, answers={"k": {"description": "x"}})
    assert done.state.anything == "x"


@pytest.mark.parametrize("name", SHOWN)
def test_an_answer_that_is_sent_to_a_worker_arrives_as_it_is(name):
    tp, value = attrs.fields_dict(Desk)[name].type, {1: 2} if name == "anything" else filled()[name]
    assert encode(tp, accepted(tp, decode(Sent, encode(Sent, Sent.of(value))))) == encode(tp, value)


def test_an_answer_in_json_is_never_read_as_tags():
    assert accepted(dict[str, Any] | Person, {"$as": "Person", "value": {}}) == {"$as": "Person", "value": {}}
    assert accepted(Desk, {"anything": {"$tuple": [1]}}).anything == {"$tuple": [1]}


def test_classes_made_at_run_time_are_freed():
    def use():
        reply = pydantic.create_model("Reply", n=(int, 0))
        state = dataclasses.make_dataclass("State", [("n", int, 0)], frozen=True)
        request = attrs.frozen(type(Request)("Fetch", (Request,), {"reply_type": lambda self: reply}))

        def fetch(s):
            return Patch(n=(yield from request()).n + (yield from Extract(reply, "")).n)

        handlers = Handlers().on(request, lambda _: reply(), inline=True) | fake(Extract, reply())
        run(node(fetch), state(), handlers, journal=Journal())
        return [weakref.ref(cls) for cls in (reply, state, request)]

    references = use()
    gc.collect()
    assert [reference() for reference in references] == [None] * 3


def test_classify_keeps_only_its_latest_sets_of_labels():
    schemas = weakref.WeakSet()
    handlers = fake(Extract, lambda asked: schemas.add(asked.schema) or asked.schema(verdict="a", confidence=1))
    for n in range(100):
        run(node(lambda s, n=n: (yield from steps.classify("", ["a", f"b{n}"])) and Patch()), Desk(), handlers)
    gc.collect()
    assert len(schemas) <= 64
