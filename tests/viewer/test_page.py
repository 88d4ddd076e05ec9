import json
import re
import shlex
import subprocess
import sys

import pytest
from IPython.core.formatters import DisplayFormatter

from flowcore import FlowError, Patch, branch, loop, node, run
from flowcore.effects import Chat, Message
from flowcore.testing.fakes import fake
from flowcore.viewer import ForkCommand, as_html
from flowcore.viewer.pool import Pool
from tests.viewer import runs
from tests.viewer.runs import Ledger, Talk, writes


def paired(*shown):
    data = runs.data_in(as_html(*shown))
    sides = [run["rows"] for run in data["runs"]]
    return [
        (
            [None if at is None else rows[at]["address"] for rows, at in zip(sides, pair["rows"], strict=True)],
            pair["differs"],
        )
        for pair in data["pairs"]
    ]


def test_the_page_names_nothing_outside_itself():
    page = as_html(runs.rag())
    assert set(re.findall(r"\w+://[^\"' )]+", page)) == {"http://www.w3.org/2000/svg"}
    assert "default-src 'none'" in page


def test_hostile_text_never_reaches_the_markup():
    page = as_html(runs.hostile())
    assert (page.count("</script>"), page.count("</svg>"), page.count("<img"), page.count("<!--")) == (2, 1, 0, 0)
    assert page.encode().decode().replace("\n", "").isprintable()
    assert runs.HOSTILE in runs.data_in(page)["pool"]


def test_a_conversations_page_grows_with_its_length_and_not_the_square():
    def turn(s):
        reply = yield from Chat([Message("system", "Go on."), *s.messages])
        return Patch(messages=(reply.message,))

    def size(turns):
        handlers = fake(Chat, lambda request: f"{len(request.prompt)} " + "words " * 50)
        done = run(loop(node(turn), until=lambda s: len(s.messages) == turns), Talk(), handlers)
        return len(json.dumps(runs.data_in(as_html(done))))

    assert size(200) < 2.1 * size(100)


def test_the_pool_keeps_apart_what_python_calls_equal():
    pool = Pool()
    values = [1, True, 1.0, "1", [1], [True], [1.0], {"1": 1}, {"1": True}, 2**53 + 1, None]
    assert len({pool.add(value) for value in values}) == len(values)
    assert ("integer", "9007199254740993") in pool.entries


def test_runs_that_part_ways_are_lined_up_again_after():
    flow = (
        writes("a")
        >> branch(lambda s: s.last, {"x": writes("x"), "y": writes("y")})
        >> node(lambda s: Patch(), name="z")
    )
    assert paired(run(flow, Ledger(last="x")), run(flow, Ledger(last="y"))) == [
        ([":input", ":input"], True),
        (["a", "a"], False),
        (["route:x", "route:x"], True),
        (["x", None], True),
        ([None, "y"], True),
        (["z", "z"], False),
        ([":result", ":result"], True),
    ]


def test_of_retried_work_the_last_attempts_are_compared():
    handlers = fake(Chat, "return policy opened headphones", "Yes.") | fake(
        runs.Search, lambda request: (runs.TICKET,) if request.source == "tickets" else (runs.RETURNS, runs.AUDIO)
    )
    smooth = run(runs.rag_flow(), runs.Question(runs.rag().started.input["question"]), handlers)
    pairs = paired(runs.rag(), smooth)
    assert (["attempt:2/tickets/Search#0", "tickets/Search#0"], False) in pairs
    assert (["tickets/Search#0", None], True) in pairs


def test_a_fork_command_keeps_each_word_whole():
    fork = ForkCommand("-a b", {"flow": "-it's $(x).py"})
    [shown] = runs.data_in(as_html(runs.hostile(), forks=[fork]))["runs"]
    row = next(row for row in shown["rows"] if row["type"] == "node")
    words = shlex.split(f"{shown['fork']['before']} {row['at']}{shown['fork']['after']}")
    assert words == ["flowcore", "fork", "--flow=-it's $(x).py", f"--at={row['address']}", "--", "-a b"]
    with pytest.raises(FlowError, match="one ForkCommand for each run"):
        as_html(runs.rag(), forks=[fork, fork])


def test_a_recording_cannot_put_a_control_character_in_the_command():
    done = run(writes("a"), Ledger(), meta={"flow": "x\x1b[201~\nrm"})
    assert ForkCommand.of(done.recording).options == {"flow": "FLOW"}


def test_ipython_shows_flows_runs_and_recordings():
    done = run(writes("a"), Ledger())
    flow, *others = (DisplayFormatter().format(thing)[0] for thing in (writes("a"), done, done.recording))
    assert (flow["image/svg+xml"][:4], flow["text/plain"]) == ("<svg", "<node a>")
    for bundle in others:
        assert bundle["text/html"].startswith('<iframe sandbox="allow-scripts"')
        assert done.id in bundle["text/html"]


def test_importing_flowcore_does_not_import_the_viewer():
    code = "import sys, flowcore; sys.exit(any(name.startswith(('flowcore.viewer', 'rich')) for name in sys.modules))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
