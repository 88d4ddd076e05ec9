import io
from pathlib import Path

import pytest

from tests.cli.processes import CTRL_C, at_a_terminal
from tests.cli.programs import ESSAY, edit, recordings, write
from tests.handlers.models.server import Say

COUNT = """
@attrs.frozen
class Count:
    to: int = attrs.field(validator=attrs.validators.ge(0))
    seen: Annotated[tuple[int, ...], append] = ()

@node
def step(s: Count):
    return Patch(seen=(len(s.seen) + 1,))

flow = loop(step, until=lambda s: len(s.seen) >= s.to)
"""

NAP = """
@attrs.frozen
class Nap:
    found: int = -1

@node
def flow(s: Nap):
    try:
        return Patch(found=len((yield from Search("sheep"))))
    finally:
        yield from Emit("cleaning up")

def search(request):
    print("napping")
    time.sleep(600)
    return ()

handlers = Handlers().on(Search, search)
"""


@pytest.fixture
def count():
    return write("count.py", COUNT)


def test_the_state_goes_to_stdout_and_the_rest_to_stderr(flowcore, count):
    edit(count, "    return Patch", "    print('debugging')\n    yield from Emit('one more')\n    return Patch")
    done = flowcore("run", count, "--set", "to=2")
    assert (done.code, done.out) == (0, "to: 2\nseen: [1, 2]\n")
    assert done.err == "debugging\nstep: one more\n" * 2 + f"Run {recordings()[0].run_id} is done.\n"
    assert flowcore("run", count, "--set", "to=1", "--json").json["state"] == {"to": 1, "seen": [1]}


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ([], "Add: --set to=VALUE"),
        (["--set", "to"], "FIELD=VALUE"),
        (["--set", "too=1"], "Did you mean 'to'?"),
        (["--set", "to=many"], "a whole number"),
        (["--set", "to=-1"], "Count refuses"),
        (["--set", "to=1", "--set", "to=2"], "twice"),
        (["--set", "to=1", "--limit", "round=2"], "Did you mean 'rounds'?"),
        (["--set", "to=1", "--limit", "rounds=0"], "at least 1"),
        (["--set", "to=1", "--base-url", "http://127.0.0.1/v1"], "--model"),
        (["--set", "to=1", "--index", "nowhere"], "There is no index"),
    ],
)
def test_bad_options_start_no_run(flowcore, count, options, said):
    flowcore("run", count, *options).refused(said)
    assert not Path(".flowcore").exists()


def test_a_run_that_reaches_a_limit_resumes_under_a_higher_one(flowcore, count):
    flowcore("run", count, "--set", "to=3", "--limit", "rounds=2").refused("--limit NAME=VALUE", code=1)
    assert flowcore("resume", "--flow", count).code == 1
    assert flowcore("resume", "--flow", count, "--limit", "rounds=5").out == "to: 3\nseen: [1, 2, 3]\n"


def test_a_bug_in_a_node_is_shown_with_its_line_and_a_traceback_only_on_request(flowcore, count, monkeypatch):
    edit(count, "len(s.seen) + 1", "1 // 0")
    flowcore("run", count, "--set", "to=1").refused("ZeroDivisionError", "count.py, line 15", "step'", code=1)
    failed = flowcore("run", count, "--set", "to=1", "--json")
    assert (failed.code, failed.json["status"], failed.json["error"]["type"]) == (1, "failed", "ZeroDivisionError")
    monkeypatch.setenv("FLOWCORE_DEBUG", "1")
    assert "Traceback" in flowcore("run", count, "--set", "to=1").err


def test_a_node_that_exits_does_not_pass_for_a_run_that_is_done(flowcore, count):
    edit(count, "    return Patch", "    raise SystemExit(0)\n    return Patch")
    flowcore("run", count, "--set", "to=1").refused("SystemExit", "count.py, line 15", code=1)


def test_a_missing_handler_says_which_option_gives_one(flowcore):
    flowcore("run", "ask", "--set", "question=when").refused("Search", "--folder FOLDER")


def test_a_registered_flow_searches_the_folder_that_is_named(flowcore, model, notes):
    model.will(Say("Fridays."))
    done = flowcore("run", "ask", "--set", "question=soup", "--folder", notes, *model.options)
    assert done.out == "Fridays.\n\nSources:\n  lunch.txt: line 1 (matched by wording)\n"


def test_a_threads_later_turn_patches_its_last_state(flowcore, count):
    flowcore("run", count, "--thread", "t", "--set", "to=1")
    assert flowcore("run", count, "--thread", "t").out == "to: 1\nseen: [1, 2]\n"


def test_a_known_run_id_repeats_nothing_and_refuses_another_input(flowcore, model):
    model.will(Say("x"))
    words = ("run", write("essay.py", ESSAY), "--run-id", "once", *model.options, "--set")
    assert flowcore(*words, "topic=bees").out == flowcore(*words, "topic=bees").out != ""
    flowcore(*words, "topic=ants").refused("another input")
    assert len(model.received) == 3


def test_the_model_comes_from_the_environment_unless_one_is_named(flowcore, model, monkeypatch):
    model.will(Say("x"))
    monkeypatch.setenv("FLOWCORE_MODEL", "usual")
    words = ("run", write("essay.py", ESSAY), "--set", "topic=bees", "--base-url", model.url)
    flowcore(*words)
    flowcore(*words, "--model", "named")
    assert [call.body["model"] for call in model.received] == ["usual"] * 3 + ["named"] * 3


def test_ctrl_c_cancels_the_run_which_cleans_up_and_then_resumes(flowcore):
    options = (write("nap.py", NAP), "--handlers", "nap.py")
    with at_a_terminal("run", *options) as terminal:
        terminal.expect("flow: Search ...")
        terminal.expect("napping")
        terminal.type(CTRL_C)
        terminal.expect("flow: cleaning up")
        assert terminal.wait() == 130
    [cancelled] = recordings()
    assert cancelled.status == "cancelled"
    assert f"Cancelled. Go on with: flowcore resume {cancelled.run_id} --flow nap.py --handlers" in terminal.screen
    edit("nap.py", "sleep(600)", "sleep(0)")
    assert flowcore("resume", "--flow", *options).out == "found: 0\n"


BATCH = """
@attrs.frozen
class Batch:
    texts: tuple[str, ...] = required()
    k: int = 0

@node
def flow(s: Batch):
    return Patch(texts=s.texts[-1:])
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_input_comes_from_a_file_and_set_wins(flowcore, encoding):
    Path("in.json").write_text('{"texts": ["a", "é漢"],\r\n"k": 1}', encoding=encoding)
    done = flowcore("run", write("batch.py", BATCH), "--input", "in.json", "--set", "k=2", "--json")
    assert done.json["state"] == {"texts": ["é漢"], "k": 2}


def test_input_comes_from_a_pipe(flowcore, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b'{"texts": ["a"]}')))
    assert flowcore("run", write("batch.py", BATCH), "--input", "-", "--json").json["state"]["texts"] == ["a"]


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (None, "cannot be read"),
        ("texts: []", "takes JSON"),
        ("[" * 100_000, "takes JSON"),
        ('["a"]', "an object of the state's fields"),
        ('{"text": []}', "Did you mean 'texts'?"),
        ('{"texts": [1]}', "'texts' that does not fit"),
        ("{}", "--set texts=VALUE"),
    ],
    ids=range(7),
)
@pytest.mark.usefixtures("collector_off")
def test_a_bad_input_file_is_refused(flowcore, content, said):
    if content is not None:
        Path("in.json").write_text(content)
    flowcore("run", write("batch.py", BATCH), "--input", "in.json").refused(said)
