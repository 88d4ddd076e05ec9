import re
import shlex
import traceback
import webbrowser
from argparse import Namespace
from pathlib import Path

import attrs
import pytest

from flowcore import Patch, Recording, node
from flowcore.cli import view
from flowcore.effects import Search
from flowcore.testing import check_flow, states
from tests.cli.processes import piped
from tests.cli.programs import recordings
from tests.handlers.models.server import Say
from tests.viewer import runs

PROGRAM = """
import pathlib, attrs
from flowcore import Patch, each, gather, loop, node, subflow
from flowcore.effects import Chat
from flowcore.testing.fakes import fake

pathlib.Path("imported").touch()

@attrs.frozen
class State:
    text: str = ""

@node(name="-it's $HOME")
def first(s: State):
    yield from gather(Chat("a"), Chat("b"))
    return Patch(text=s.text + "x")

def item(s, word):
    yield from Chat(word)
    return Patch()

flow = loop(first, until=lambda s: s.text == "xx") >> subflow(each(lambda s: ["p/q"], item, key=str)).named("child")
handlers = fake(Chat, lambda request: "ok")
"""


@pytest.fixture
def opened(monkeypatch):
    urls = []
    monkeypatch.setattr(webbrowser, "open", lambda url: urls.append(url) or True)
    return urls


@pytest.fixture
def recorded(flowcore):
    Path("my flow.py").write_text(PROGRAM)

    def record(*words):
        assert flowcore("run", "my flow.py", "--handlers", "my flow.py", *words).code == 0

    return record


def data_of(result):
    assert result.code == 0, result
    return runs.data_in(Path(result.out.strip()).read_text(encoding="utf-8"))


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--thread", "nobody"], "There is no thread 'nobody'"),
        (["old", "--thread", "t"], "takes no RUN"),
        (["--serve", "--out", "a.html"], "takes no --out"),
        (["--port", "8000"], "--port is for --serve"),
        (["--serve", "--port", "70000"], "Cannot listen on port 70000"),
        (["--serve", "--journal", "mistyped.db"], "There is no journal mistyped.db"),
        (["--serve", "missing"], "There is no run 'missing'"),
    ],
)
def test_a_thread_or_a_server_that_cannot_be_had_says_why(flowcore, recorded, opened, words, said):
    recorded("--run-id", "old")
    result = flowcore("view", *words)
    assert (result.code, opened) == (2, [])
    assert said in result.err
    assert ".." not in result.err


def test_the_latest_run_is_written_and_opened(flowcore, recorded, opened):
    recorded("--run-id", "old")
    recorded("--run-id", "../new")
    result = flowcore("view")
    assert result.out == ".flowcore/views/___new.html\n"
    assert [run["id"] for run in data_of(result)["runs"]] == ["../new"]
    assert opened == [Path(result.out.strip()).resolve().as_uri()]


def test_two_runs_go_to_the_file_that_was_named(flowcore, recorded, opened):
    recorded("--run-id", "one")
    runs.rag().save("two.jsonl")
    result = flowcore("view", "on", "two.jsonl", "--no-open", "--out", "pages/both.HTML")
    assert (result.out, opened) == ("pages/both.HTML\n", [])
    assert [run["id"] for run in data_of(result)["runs"]] == ["one", "7f3a9c21"]


def test_a_failing_propertys_recording_opens(flowcore):
    @node
    def first_hit(s: runs.Question):
        return Patch(answer=(yield from Search(s.question))[0].text)

    with pytest.raises(AssertionError) as failure:
        check_flow(first_hit, states(runs.Question))
    [saved] = set(re.findall(r"Recording: (.*\.jsonl)", "".join(traceback.format_exception(failure.value))))
    [run] = data_of(flowcore("view", saved, "--no-open"))["runs"]
    assert [(row["title"], row["status"]) for row in run["rows"][1:3]] == [("first_hit", "failed"), ("Search", "done")]


def test_viewing_imports_none_of_the_users_code(recorded):
    recorded()
    Path("imported").unlink()
    assert piped("view", "--no-open", "--flow", "my flow.py", "--handlers", "my flow.py").code == 0
    assert not Path("imported").exists()


def test_with_no_browser_it_says_so(flowcore, recorded, monkeypatch):
    recorded()
    monkeypatch.setattr(webbrowser, "open", lambda url: False)
    result = flowcore("view")
    assert (result.code, result.err) == (0, "No browser could be started. Open the file in one.\n")


def test_each_steps_command_forks_from_that_step(flowcore, recorded):
    recorded("--run-id=-odd id", "--journal", "other runs.db")
    [run] = data_of(flowcore("view", "--no-open", "--journal", "other runs.db", "--handlers", "my flow.py"))["runs"]
    reused = []
    for row in (row for row in run["rows"] if row["type"] in ("node", "effect")):
        program, *words = shlex.split(f"{run['fork']['before']} {row['at']}{run['fork']['after']}")
        result = flowcore(*words)
        assert (program, result.code) == ("flowcore", 0), result
        reused.append(int(result.err.partition("-odd id: ")[2][0]))
    assert reused == [0, 0, 1, 2, 2, 3, 4, 4, 4]


def test_a_registered_flow_needs_no_naming(flowcore, model, notes):
    model.will(Say("At 7:45."), Say("Early."))
    assert flowcore("ask", notes, "When does the office open?", *model.options).code == 0
    [run] = data_of(flowcore("view", "--no-open"))["runs"]
    command = f"{run['fork']['before']} {run['rows'][-2]['at']}"
    assert "--flow" not in command
    assert "Early." in flowcore(*shlex.split(command)[1:], *model.options).out


def test_a_journals_url_stays_out_of_the_command():
    args = Namespace(flow=None, handlers=None, journal="postgresql://me:secret@localhost/runs")
    parts = view._fork(args, None, runs.rag()).parts()
    assert "secret" not in str(parts)
    assert "FLOWCORE_JOURNAL" in parts["hint"]


def test_mistakes_get_one_message(flowcore, recorded):
    flowcore("view").refused("There are no runs")
    recorded()
    flowcore("view", "nothing").refused("no run 'nothing'")
    flowcore("view", "--out", ".flowcore/runs.db").refused("ends in .html")
    flowcore("view", "--out", "my flow.py/page.html").refused("cannot be written", "--out")
    Path("cut.jsonl").write_text("{")
    flowcore("view", "cut.jsonl").refused("not a flowcore recording")


def test_draw_prints_mermaid_or_svg(flowcore):
    Path("my flow.py").write_text(PROGRAM)
    assert flowcore("draw", "my flow.py").out.startswith('flowchart TD\n  n0(["start"])\n  n1["#45;it#39;s #36;HOME"]')
    assert flowcore("draw", "ask", "--svg").out.startswith("<svg")
    flowcore("draw", "nothing.py").refused("no file 'nothing.py'")


@pytest.mark.parametrize("shape", [{}, {"type": "group", "id": "g"}, {"type": "node", "id": "n", "name": None}])
def test_a_damaged_shape_is_bad_input(flowcore, recorded, shape):
    recorded()
    started, *rest = recordings()[0].entries
    Recording([attrs.evolve(started, flow=shape, meta={}), *rest]).save("run.jsonl")
    flowcore("view", "run.jsonl", "--no-open").refused("shape of its flow is damaged")
