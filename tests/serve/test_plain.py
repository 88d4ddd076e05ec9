"""The JSON routes, with a flow that is no chat."""

from typing import Annotated

import attrs
import pytest

from flowcore import Patch, append, loop, node, race, required
from flowcore.effects import AskHuman, Chat, Emit, Message, Sleep
from tests.serve import shop
from tests.serve.servers import data_of, serving, until


@attrs.frozen
class Order:
    topic: str = required()
    copies: int = attrs.field(default=1, validator=attrs.validators.ge(1))
    texts: Annotated[tuple[str, ...], append] = ()
    margin: float = 0.3


@node
def write(s: Order):
    yield from Emit("writing")
    return Patch(Order, texts=((yield from Chat((Message("user", s.topic),))).text,))


@node
def sign(s: Order):
    yield from Emit("private")
    return Patch(Order, texts=((yield from AskHuman("Sign as?")),), margin=0.5)


FLOW = (write >> sign).named("printing")


@pytest.fixture
def client(folder):
    with serving(FLOW, shop.handlers, inputs=["copies"], fields=["texts"], steps=["write"]) as client:
        yield client


def answer(client, run, value):
    body = {"token": run["token"], "answers": {run["pending"][0]["id"]: value}}
    return client.post(f"/runs/{run['id']}/answer", json=body)


def test_a_run_is_started_read_and_answered(client):
    run = client.settled(client.start(input={"topic": "hi", "copies": 2}))
    assert (run["status"], run["state"]) == ("paused", {"texts": ["You said: hi"]})
    assert [(one["question"], one["schema"]) for one in run["pending"]] == [("Sign as?", {"type": "string"})]
    assert answer(client, run, 5).status_code == 400
    assert [answer(client, run, name).json() for name in ("Ada", "Bob")] == [{"repeated": False}, {"repeated": True}]
    done = client.settled(run["id"])
    assert (done["status"], done["state"], done["pending"]) == ("done", {"texts": ["You said: hi", "Ada"]}, [])


@node
def confirm(s: Order):
    return Patch(Order, copies=2 if (yield from AskHuman("Twice?", bool, key="twice")) else 3)


@pytest.mark.parametrize(("yes", "copies"), [(True, 2), (False, 3)])
def test_a_question_may_be_answered_by_its_key(yes, copies):
    with serving(confirm, fields=["copies"]) as client:
        run = client.settled(client.start(input={"topic": "hi"}))
        path, body = f"/runs/{run['id']}/answer", {"token": run["token"], "answers": {"twice": yes}}
        assert [client.post(path, json=body).json()["repeated"] for _ in range(2)] == [False, True]
        assert client.settled(run["id"])["state"] == {"copies": copies}


@node
def offer(s: Order):
    yield from Emit("asking")
    yield from race(AskHuman("Take it?", bool), Sleep(3600))
    return Patch(Order)


def test_a_follower_is_told_of_a_question_that_waits_beside_a_sleep():
    with serving(offer, steps=["offer"]) as client:
        run = client.start(input={"topic": "hi"})
        lines = client.get(f"/runs/{run}/events").text.splitlines()
        _, paused, ended = data_of(lines)
        assert (paused["pending"][0]["question"], ended["status"]) == ("Take it?", "paused")
        answer(client, {"id": run, **paused}, True)
        rest = client.events(f"/runs/{run}/events", headers={"last-event-id": lines[0].removeprefix("id: ")})
    assert [one.get("status", one["type"]) for one in rest] == ["node_finished", "done"]


@node
def copy(s: Order):
    return Patch(Order, copies=s.copies + 1)


def test_a_follower_that_is_far_behind_gets_only_the_latest_states():
    with serving(loop(copy, until=lambda s: s.copies == 200).named("copying"), fields=["copies"]) as client:
        run = client.settled(client.start(input={"topic": "hi"}))
        events = client.events(f"/runs/{run['id']}/events")
    assert [one["state"]["copies"] for one in events if "state" in one] == list(range(151, 201))


def test_a_follower_sees_only_what_is_listed(client):
    run = client.settled(client.start(input={"topic": "hi"}))
    answer(client, run, "Ada")
    events = client.events(f"/runs/{run['id']}/events")
    assert [one["type"] for one in events] == ["emitted", "token", "node_finished", "run_paused", "state", "run_ended"]
    assert [one["state"]["texts"] for one in events if "state" in one] == [["You said: hi"], ["You said: hi", "Ada"]]
    assert [word for word in ("private", "margin") if word in str(events)] == []


def test_a_follower_that_reconnects_after_each_event_misses_and_repeats_nothing(client, folder):
    path, seen, headers = f"/runs/{client.start(input={'topic': 'slowly'})}/events", [], {}
    while True:
        with client.stream("GET", path, headers=headers) as response:
            if response.status_code == 204:
                break
            lines = response.iter_lines()
            headers = {"last-event-id": next(lines).removeprefix("id: ")}
            seen.append(next(data_of(lines)))
        if seen[-1]["type"] == "token":
            (folder / "go").touch()
    told = [one.get("text", one["type"]) for one in seen]
    assert told == ["emitted", "Once upon ", "a time.", "node_finished", "run_paused", "run_ended"]


@pytest.mark.parametrize(("topic", "cursor"), [("hi", "nonsense"), ("hi", "999.0"), ("slowly", "nonsense")])
def test_a_wrong_last_event_id_is_refused(client, cursor, topic):
    run = client.start(input={"topic": topic})
    until(lambda: client.get(f"/runs/{run}").json()["status"] == ("paused" if topic == "hi" else "running"))
    response = client.get(f"/runs/{run}/events", headers={"last-event-id": cursor})
    assert (response.status_code, "Last-Event-ID" in response.text) == (400, True)


@pytest.mark.parametrize("topic", ["hi", "slowly"])
def test_a_run_can_be_cancelled_twice(client, topic):
    run = client.start(input={"topic": topic})
    assert [client.post(f"/runs/{run}/cancel").status_code for _ in range(2)] == [204, 204]
    assert client.settled(run)["status"] == "cancelled"


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({}, "topic"),
        ({"topic": 1}, "'topic' does not fit"),
        ({"topic": "hi", "copies": 0}, "copies"),
        ({"topic": "hi", "margin": 0}, "It takes: copies, topic"),
    ],
)
def test_an_input_that_does_not_fit_is_told_why(client, given, cause):
    response = client.post("/runs", json={"input": given})
    assert (response.status_code, cause in response.json()["error"]["message"]) == (400, True), response.text
    assert client.journal.runs() == []


def test_an_id_is_taken_once_and_only_for_one_input(client):
    assert [client.start(input={"topic": "hi"}, id="r") for _ in range(2)] == ["r", "r"]
    assert client.post("/runs", json={"input": {"topic": "other"}, "id": "r"}).status_code == 409
    assert len(client.journal.runs()) == 1


def test_a_busy_thread_rejects_a_turn_or_queues_it(client):
    first = client.settled(client.start(input={"topic": "one"}, thread="t"))
    assert client.post("/runs", json={"input": {"topic": "two"}, "thread": "t"}).status_code == 409
    second = client.start(input={"topic": "two"}, thread="t", if_busy="queue")
    assert client.get(f"/runs/{second}").json()["status"] == "queued"
    answer(client, first, "Ada")
    assert client.settled(second)["state"]["texts"] == ["You said: one", "Ada", "You said: two"]
