import io
import re
import shutil
import sys
from pathlib import Path

import pytest

from tests.cli.processes import CTRL_C, at_a_terminal, piped
from tests.cli.programs import recordings
from tests.handlers.models.server import KEY, Refuse, Say, refusing_url
from tests.retrieval.documents.samples import write

QUESTION = "When does the office open?"


def test_it_answers_with_sources_and_replays_with_model_and_index_gone(flowcore, model, notes):
    model.will(Say([" At ", "7:45 [1].\n"]))
    asked = flowcore("ask", notes, QUESTION, "-k", "1", *model.options)
    assert (asked.code, asked.out) == (0, "At 7:45 [1].\n\nSources:\n  [1] office.md: Office > Hours, line 5\n")
    assert "opens at 7:45" in model.body["messages"][-1]["content"]

    shutil.rmtree(notes)
    shutil.rmtree(".flowcore/indexes")
    replayed = flowcore("replay")
    assert (replayed.code, replayed.out, len(model.received)) == (0, asked.out, 1)
    assert KEY.encode() not in Path(".flowcore/runs.db").read_bytes()


def test_no_hits_says_so_and_calls_no_model(flowcore, model, notes):
    asked = flowcore("ask", notes, "zyzzyva", *model.options)
    assert (asked.code, model.received) == (0, [])
    assert asked.out.startswith("Nothing in the documents matches")


def test_each_question_sees_its_own_folder_as_it_is_now(flowcore, model, notes):
    model.will(Say("Yes [1]."))

    def sources(folder):
        return flowcore("ask", folder, "any", "soup", "--json", *model.options).json["state"]["sources"]

    shutil.copytree(notes, "other")
    assert sources(notes) == ["lunch.txt: line 1"]
    Path("notes/lunch.txt").rename("notes/menu.txt")
    assert (sources(notes), sources("other")) == (["menu.txt: line 1"], ["lunch.txt: line 1"])


def test_an_answer_that_cites_nothing_is_given_no_source(flowcore, model, notes):
    model.will(Say("The office opens at 7:45 on weekdays."))
    assert flowcore("ask", notes, QUESTION, *model.options).out.endswith("weekdays.\n\nThis answer cites no passage.\n")


def test_a_strong_model_reads_many_passages_each_under_its_path(flowcore, model):
    contract = "# Agreement\n\n## Termination\n\nThe notice period is {} days."
    names = ["acme", "globex", "initech", "umbrella", "wonka"]
    write(Path("contracts"), {f"{name}/contract.md": contract.format(days) for days, name in enumerate(names)})
    model.will(Say("Three days【1】."))
    asked = flowcore("ask", "contracts", "What is Umbrella's notice period?", *model.options)
    prompt = model.body["messages"][-1]["content"]
    assert prompt.startswith("[1] umbrella/contract.md: Agreement: Termination\nThe notice period is 3 days.")
    assert "[5] " in prompt
    assert asked.out.endswith("Sources:\n  [1] umbrella/contract.md: Agreement > Termination, line 5\n")


def test_a_question_comes_from_stdin_is_filtered_and_is_told_what_the_sync_removed(flowcore, model, notes, monkeypatch):
    write(Path(notes), {"hr/soup.md": "Soup costs 2 €.", "eng/soup.md": "Soup is free."})
    flowcore("index", notes)
    Path("notes/office.md").unlink()
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO("Is soup\r\n2 €?\r\n".encode("utf-16"))))
    model.will(Say("Yes [1]."))
    asked = flowcore("ask", notes, "-", "--where", "folder=hr/", *model.options)
    assert model.body["messages"][-1]["content"] == "[1] hr/soup.md\nSoup costs 2 €.\n\nQuestion: Is soup\n2 €?"
    assert "Removed 1 file from the index: office.md." in asked.err


def test_it_survives_a_429(flowcore, model, notes):
    model.will(Refuse(429, headers={"retry-after": "0"}), Say("At 7:45."))
    asked = flowcore("ask", notes, QUESTION, *model.options)
    assert (asked.code, asked.out.split("\n")[0], len(model.received)) == (0, "At 7:45.", 2)
    assert "attempt 2" in asked.err
    assert flowcore("replay").out == asked.out


def test_a_pipe_gets_only_the_answer_that_was_finished(flowcore, model, notes):
    model.will(Say(["At ", "noon"], then="drop"), Say("At 7:45."))
    assert flowcore("ask", notes, QUESTION, *model.options).out.startswith("At 7:45.\n\n")


def test_an_answer_that_is_empty_or_cut_short_is_called_so(flowcore, model, notes):
    model.will(Say("", finish="length"))
    asked = flowcore("ask", notes, QUESTION, *model.options)
    assert asked.out.startswith("The model gave no answer.")
    assert "stopped before the end" in asked.err


def test_models_and_documents_cannot_command_the_terminal(flowcore, model, notes):
    Path("notes/lunch.txt").unlink()
    Path("notes/\x1b[2Jsoup.md").write_text("# \x1b[31mSoup\n\nOn Fridays.")
    model.will(Say("\x1b]0;title\x07Fridays"))
    results = [flowcore("ask", notes, "soup", *model.options), flowcore("show"), flowcore("replay")]
    assert all("Fridays" in result.out and "\x1b" not in result.out + result.err for result in results)
    assert flowcore("replay", "--json").json["state"]["answer"] == "\x1b]0;title\x07Fridays"


def test_a_terminal_sees_the_answer_as_it_comes_and_ctrl_c_keeps_what_came(flowcore, model, notes):
    model.will(Say(["At ", "noon"], then="drop"), Say(["At ", "\x1b[5mseven"], then="stall"))
    with at_a_terminal("ask", notes, QUESTION, *model.options) as terminal:
        terminal.expect("indexing 0/2: lunch.txt")
        terminal.expect("At noon\n(That answer broke off.)")
        terminal.expect(r"At \x1b[5mseven")
        terminal.type(CTRL_C)
        assert terminal.wait() == 130
    [cancelled] = recordings()
    assert (cancelled.status, cancelled.effects[-1].error.partial) == ("cancelled", "At \x1b[5mseven")
    model.will(Say("At 7:45."))
    assert flowcore("resume", *model.options).out.startswith("At 7:45.\n")


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["gone", QUESTION], "The folder 'gone' does not exist"),
        (["notes/lunch.txt", QUESTION], "Give the folder that holds it"),
        (["empty", QUESTION], "holds no document"),
        (["notes", "  "], "The question is empty"),
        (["notes", QUESTION, "-k", "0"], "from 1 to"),
        (["notes", QUESTION, "--where", "hr"], "KEY=VALUE"),
        (["notes", QUESTION, "--encoding", "klingon"], "no encoding 'klingon'"),
        (["notes", QUESTION, "--passage-bytes", "5"], "bytes from 100"),
        (["notes", QUESTION, "--model", "opnai/gpt"], "Did you mean 'openai'?"),
        (["notes", QUESTION, "--model", "gpt-4o"], "provider/model"),
        (["notes", QUESTION, "--model", "m", "--base-url", "localhost"], "http://"),
        (["notes", QUESTION, "--journal", "notes/lunch.txt"], "lunch.txt"),
        (["notes", QUESTION, "--index", "notes/lunch.txt"], "a file in the way"),
    ],
)
def test_bad_input_starts_no_run(flowcore, notes, words, said):
    Path("empty").mkdir()
    flowcore("ask", *words).refused(said)
    assert (recordings(), Path("notes/lunch.txt").read_text()) == ([], "Soup is served on Fridays.\n")


@pytest.mark.parametrize(
    ("refusal", "said"),
    [
        (Refuse(404), "has no model 'tiny'"),
        (Refuse(401, f"bad key {KEY}"), "Check the key in FLOWCORE_TEST_KEY"),
        (Refuse(400, "maximum context length is 8 tokens"), "found the prompt too long"),
    ],
)
def test_a_refusal_that_is_the_users_to_fix_is_bad_input_and_the_run_can_go_on(flowcore, model, notes, refusal, said):
    model.will(refusal, Say("At 7:45."))
    refused = flowcore("ask", notes, QUESTION, *model.options)
    refused.refused(said)
    assert (len(model.received), KEY in refused.err) == (1, False)
    suggested = refused.err.split("Go on with: flowcore ")[1].split()
    assert flowcore(*suggested).out.startswith("At 7:45.\n")


def test_an_unset_key_is_named(flowcore, model, notes):
    options = ("--model", "tiny", "--base-url", model.url, "--api-key-env", "AN_UNSET_KEY")
    flowcore("ask", notes, QUESTION, *options).refused("Set the environment variable AN_UNSET_KEY")
    assert model.received == []


def test_a_server_that_is_down_fails_the_run_and_loses_nothing(flowcore, model, notes):
    model.will(Say("At 7:45."))
    flowcore("ask", notes, QUESTION, *model.options)
    [earlier] = recordings()
    with refusing_url() as url:
        failed = flowcore("ask", notes, QUESTION, "--model", "tiny", "--base-url", url)
    failed.refused("could not connect", "Check that the server is up", code=1)
    assert (recordings()[0], recordings()[1].status) == (earlier, "failed")
    assert flowcore("replay").code == 1
    flowcore("resume").refused(f"--base-url {url}. Give that again")
    assert flowcore("resume", "--base-url", model.url).out.startswith("At 7:45.\n")


def test_a_fork_with_another_question_searches_the_same_index(flowcore, model, notes):
    model.will(Say("At 7:45."), Say("Fridays [1]."))
    flowcore("ask", notes, QUESTION, *model.options)
    assert flowcore("fork", "--set", "question=soup", *model.options).out.endswith("  [1] lunch.txt: line 1\n")


@pytest.mark.services
def test_the_local_model_answers_and_the_run_replays_without_it(notes, tmp_path):
    asked = piped("ask", notes, QUESTION)
    assert asked.code == 0, asked.err
    answer, sources = asked.out.split("\n\nSources:\n")
    assert ("7:45" in answer, sources.split("\n")[0]) == (
        True,
        "  office.md: Office > Hours, line 5 (matched by wording)",
    )

    shutil.rmtree(notes)
    shutil.rmtree(".flowcore/indexes")
    replayed = piped("replay", HF_HOME=str(tmp_path / "none"), HF_HUB_CACHE=str(tmp_path / "none"), HF_HUB_OFFLINE="1")
    assert (replayed.code, replayed.out) == (0, asked.out)


@pytest.mark.services
def test_the_demo_gets_the_right_answer_from_the_docs():
    root = Path(__file__).parents[2]
    [question] = re.findall(r'flowcore ask docs "(.*)"', (root / "Makefile").read_text())
    asked = piped("ask", root / "docs", question)
    assert "flowcore view" in asked.out.partition("\n\n")[0], asked.err
