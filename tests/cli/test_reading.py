"""The commands that only read a journal: runs, show, replay and diff."""

import re
from pathlib import Path

import pytest

from tests.cli.processes import at_a_terminal
from tests.cli.programs import JOURNAL, calls, edit, recordings, sql, start_refund, write

GREET = """
@attrs.frozen
class Greeting:
    name: str = ""
    text: str = ""

@node
def greet(s: Greeting):
    return Patch(text=f"Hello, {s.name}")

flow = greet
"""
READERS = [["show"], ["replay"], ["diff"], ["resume"], ["fork"]]


@pytest.fixture
def greet(flowcore):
    write("greet.py", GREET)
    return lambda run_id, name="Ada", *more: flowcore(
        "run", "greet.py", "--run-id", run_id, f"--set=name={name}", *more
    )


def test_a_pipe_gets_one_plain_line_a_run(flowcore, greet):
    greet("first", "Ada", "--thread", "t")
    start_refund(flowcore, "--run-id", "second")
    rows = [line.split("\t") for line in flowcore("runs").out.splitlines()]
    assert [row[:3] + row[5:] for row in rows] == [
        ["first", "done", "greet.py", "t"],
        ["second", "paused", "refund.py", ""],
    ]
    for options, found in [("--status=Paused", "second"), ("--thread=t", "first"), ("--last=1", "second")]:
        assert [run["id"] for run in flowcore("runs", options, "--json").json] == [found]
    flowcore("runs", "--status", "pased").refused("Did you mean 'paused'?")


def test_a_terminal_gets_columns_and_lines_that_fit(flowcore, greet):
    greet("[red]a", "x" * 300)
    with at_a_terminal("runs") as terminal:
        assert terminal.wait() == 0
    header, row = re.sub(r"\x1b\[[\d;]*m", "", terminal.screen).splitlines()
    assert (row.split()[0], header.index("status")) == ("[red]a", row.index("done"))
    with at_a_terminal("show", columns=60) as terminal:
        assert terminal.wait() == 0
    assert max(map(len, terminal.screen.splitlines())) == 60
    assert "x" * 300 in flowcore("show").out


def test_a_run_is_the_latest_or_is_named_by_the_start_of_its_id(flowcore, greet):
    for run_id in ("abc", "abcd", "abxy"):
        greet(run_id)
    named = {(): "abxy", ("abc",): "abc", ("abx",): "abxy"}
    assert {words: flowcore("show", *words, "--json").json["id"] for words in named} == named
    flowcore("show", "ab").refused("3 runs begin with 'ab'")


def test_a_saved_recording_is_shown_and_replayed_with_no_journal(flowcore, greet):
    done, shown = greet("a"), flowcore("show").out
    flowcore("show", "--save", "greet.py").refused(".jsonl")
    assert flowcore("show", "--save", "a.jsonl").code == 0
    Path(JOURNAL).write_text("damaged")
    assert flowcore("show", "a.jsonl").out == shown
    assert flowcore("replay", "a.jsonl", "--flow", "greet.py").out == done.out


def test_replay_shows_the_word_that_changed(flowcore):
    paused = start_refund(flowcore)
    same = flowcore("replay", "--flow", "refund.py")
    assert (same.code, same.out) == (3, paused.out)
    edit("refund.py", "Why refund", "Why return")
    diverged = flowcore("replay", "--flow", "refund.py")
    diverged.refused("explain/Chat#0", "return", code=1)
    assert ("as recorded" in diverged.err, calls()) == (False, ["chat"])


def test_diff_compares_the_last_two_unless_told_otherwise(flowcore, greet):
    greet("a")
    flowcore("diff").refused("no other run")
    greet("b")
    greet("c", "Grace")
    pairs = {(): ["b", "c"], ("a",): ["a", "c"], ("c",): ["b", "c"], ("b", "a"): ["b", "a"]}
    assert {words: flowcore("diff", *words, "--json").json["runs"] for words in pairs} == pairs
    assert "The runs did the same." in flowcore("diff", "a", "b").out
    assert [flowcore("diff", *words).code for words in ([], ["--exit-code"], ["a", "b", "--exit-code"])] == [0, 1, 0]


@pytest.mark.parametrize("words", READERS, ids=" ".join)
def test_an_unknown_run_is_refused_and_makes_no_journal(flowcore, greet, words):
    flowcore(*words).refused("There are no runs in")
    assert (flowcore("runs").code, Path(".flowcore").exists()) == (0, False)
    greet("a")
    flowcore(*words, "b").refused("There is no run 'b'", "flowcore runs")


def not_a_journal():
    Path(JOURNAL).unlink()
    sql("CREATE TABLE customers (name TEXT)")


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (lambda: Path(JOURNAL).write_bytes(b"not a database" * 100), "runs.db"),
        (lambda: Path(JOURNAL).write_bytes(Path(JOURNAL).read_bytes()[:5000]), "damaged"),
        (lambda: sql("PRAGMA user_version = 99"), "Upgrade flowcore"),
        (not_a_journal, "journal"),
    ],
    ids=["garbage", "truncated", "newer", "another database"],
)
def test_a_journal_that_cannot_be_used_is_refused_and_left_as_it_was(flowcore, greet, notes, damage, said):
    greet("a")
    damage()
    before = Path(JOURNAL).read_bytes()
    for words in [*READERS, ["runs"], ["run", "greet.py"], ["ask", notes, "soup"], ["check", "greet.py", "--pending"]]:
        flowcore(*words).refused(said)
    assert Path(JOURNAL).read_bytes() == before


def test_one_damaged_run_leaves_the_others_readable(flowcore, greet):
    greet("a")
    sql("UPDATE batches SET text = '[{'")
    greet("b")
    flowcore("show", "a").refused("damaged")
    assert flowcore("replay", "b", "--flow", "greet.py").code == 0


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (lambda text: text[:-40], "is damaged at line"),
        (lambda text: re.sub(r'"version": \d+', '"version": 99', text), "Upgrade flowcore"),
        (lambda text: "", "not a flowcore recording"),
    ],
)
def test_a_recording_that_cannot_be_read_is_refused(flowcore, greet, damage, said):
    greet("a")
    recordings()[0].save("a.jsonl")
    Path("a.jsonl").write_text(damage(Path("a.jsonl").read_text()))
    flowcore("replay", "a.jsonl", "--flow", "greet.py").refused(said)
    flowcore("show", "gone.jsonl").refused("Check the path")


def test_runs_are_filtered_paged_and_deleted(flowcore, greet):
    def listed(*options):
        return [run["id"] for run in flowcore("runs", *options, "--json").json]

    for run_id in "abc":
        greet(run_id, "Ada", "--thread", "t")
    start_refund(flowcore, "--run-id", "d")
    assert listed("--waiting") == listed("--flow=refund.py") == listed("--meta", 'flow:="refund.py"') == ["d"]
    assert listed("--last=2", "--older-than=c", "--since=1h") == ["a", "b"]
    assert listed("--before=2001-02-03") == []
    assert flowcore("runs", "--waiting", "--json").json[0]["pending"][0]["kind"] == "question"
    flowcore("runs", "--since=yesterday").refused("an age such as")
    flowcore("delete").refused("Say what to delete")
    flowcore("delete", "--meta=user").refused("KEY=TEXT")
    flowcore("delete", "--meta=user=a", "--meta=user=b").refused("twice")
    assert (flowcore("delete", "--before=0s").out, listed()) == ("Deleted 2 runs.\n", ["c", "d"])
    assert (flowcore("delete", "--meta=flow=greet.py", "--json").json, listed()) == ({"deleted": 1}, ["d"])
