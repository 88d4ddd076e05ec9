"""`flowcore serve`."""

import asyncio
import signal

import pytest

from benchmarks import serving as benchmark
from examples.travel_desk import Database
from flowcore import Journal
from flowcore.cli import main
from tests.serve.bodies import ag_ui, ai_sdk, resuming, text_in, ticket_in
from tests.serve.servers import ROOT, Client, Process, until
from tests.serve.shop import noted

SHOP = str(ROOT / "tests/serve/shop.py")
DESK = """
from examples.travel_desk import handlers as database
from tests.examples.test_travel_desk import clerk, model

handlers = database() | model(clerk)
"""
CHANGED = """
from flowcore import Patch, node
from tests.serve.shop import State, flow, handlers

flow = (node(lambda s: Patch(), name="screen") >> flow).named("shop")
"""


def test_the_travel_desk_is_served_by_one_command(tmp_path):
    (tmp_path / "scripted.py").write_text(DESK)
    words = str(ROOT / "examples/travel_desk.py"), "--handlers=scripted.py", "--auth=tests.serve.shop:auth"
    with Process(tmp_path, *words, env={"FLOWCORE_TOKEN": "sesame"}) as server:
        client = Client(server.url, headers={"x-user": "ann"})
        assert client.get("/v1/models").status_code == 401
        client.headers["authorization"] = "Bearer sesame"
        asked = client.events(*ag_ui("Fly me to Oslo."))
        assert asked[-1]["outcome"]["interrupts"][0]["metadata"]["toolName"] == "book_flight"
        assert text_in(client.events(*resuming(ticket_in(asked))))
    rows = Database(tmp_path / "travel.db").rows("SELECT traveller, offer FROM bookings")
    assert [(row["traveller"], row["offer"]) for row in rows] == [("ann", 2)]


def test_sigterm_lets_an_unsafe_call_finish_and_a_failure_is_told_to_the_operator(tmp_path):
    with Process(tmp_path, SHOP) as server, Client(server.url) as client:
        client.events(*ai_sdk("fail"))
        run = client.start(message="ship slowly")
        until(lambda: noted(tmp_path))
        server.process.send_signal(signal.SIGTERM)
        until(lambda: "Stopping" in server.log.read_text())
        (tmp_path / "shipped").touch()
        assert server.process.wait(60) == 0
        assert "The key sk-secret was refused" in server.log.read_text()
    with Journal(tmp_path / ".flowcore/runs.db") as journal:
        effects = journal.recording(f"local:{run}").effects
    assert "On its way." in [effect.reply for effect in effects]


def test_a_run_that_the_new_code_strands_is_not_said_to_have_failed(tmp_path):
    with Process(tmp_path, SHOP) as server, Client(server.url) as client:
        paused = client.settled(client.start(message="refund"))
    (tmp_path / "changed.py").write_text(CHANGED)
    with Process(tmp_path, "changed.py") as server, Client(server.url) as client:
        answers = {paused["pending"][0]["id"]: True}
        client.post(f"/runs/{paused['id']}/answer", json={"token": paused["token"], "answers": answers})
        until(lambda: "This worker leaves run" in server.log.read_text())
        assert "failed" not in server.log.read_text()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--host=0.0.0.0"], "Set FLOWCORE_TOKEN, or add --auth"),
        (["--host="], "Set FLOWCORE_TOKEN, or add --auth"),
        (["--token="], "The token is empty"),
        (["--allow-host=chat.example.com"], "a token or an auth function"),
        (["--field=discont"], "Did you mean 'discount'"),
        (["--auth=tests.serve.shop:PROMPT"], "--auth takes a function"),
        (["--port=70000"], "Cannot listen"),
    ],
)
def test_bad_options_are_refused_before_it_listens(words, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("FLOWCORE_TOKEN", raising=False)
    assert main(["serve", "tests.serve.shop:flow", *words]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.services
def test_many_streams_at_once_lose_nothing():
    with benchmark.running(benchmark.Flowcore()) as port:
        assert asyncio.run(benchmark.at_once(port, 120)) == 0
