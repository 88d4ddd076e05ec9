import io
import json
import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from flowcore import Journal
from tests.cli.processes import COMMAND, CTRL_C, CTRL_D, at_a_terminal, piped
from tests.handlers.models.server import Refuse, Say
from tests.retrieval.documents.samples import pdf, word, write

OPENS = "When does the office open?"
ANSWER = Say(["At 7:45", " [1]."])
SOURCES = "\nSources:\n  [1] office.md, Hours, line 5\n"


def answering(model, *answers):
    """Have the server read each message as a question, suggest one, and give `answers` in turn."""
    left = list(answers or [ANSWER])

    def reply(body):
        system, last = body["messages"][0]["content"], body["messages"][-1]["content"]
        if '"title": "Reading"' in system:
            return Say(json.dumps({"message": last.rpartition("Last message: ")[2], "search": [], "kind": "question"}))
        if '"title": "Suggestions"' in system:
            return Say('{"questions": ["Where do bicycles go?"]}')
        model.prompts.append([message["content"] for message in body["messages"]])
        return left.pop(0) if left[1:] else left[0]

    model.prompts, model.script = [], [reply]
    return model.options


def stdin(data):
    return io.TextIOWrapper(io.BufferedReader(io.BytesIO(data)))


@pytest.fixture
def chat(flowcore, notes, monkeypatch):
    def call(typed, *words):
        data = typed.encode() if isinstance(typed, str) else typed
        monkeypatch.setattr(sys, "stdin", stdin(data))
        return flowcore("chat", notes, *words)

    return call


def turns(result):
    return [json.loads(line) for line in result.out.splitlines()]


@pytest.mark.parametrize("given", [("--where", "folder=eng"), ("--set", 'retrieval={"where": {"folder": "eng"}}')])
def test_a_thread_keeps_its_filter_until_it_is_given_another(chat, model, notes, given):
    write(Path(notes), {"eng/oncall.md": "On call pay is 200 euros.", "hr/pay.md": "Senior pay is 120,000 euros."})

    def cited(*words):
        [turn] = turns(chat("What is the pay?", "--json", *words, *answering(model, Say("So much [1-2]."))))
        return sorted(citation["url"] for citation in turn["citations"])

    assert cited("--thread", "ann", *given) == cited("--thread", "ann") == cited() == ["eng/oncall.md"]
    assert cited("--thread", "ann", "--where", "folder=hr") == ["hr/pay.md"]
    assert cited("--new") == ["eng/oncall.md", "hr/pay.md"]


def test_a_piped_question_gets_its_answer_sources_and_suggestions(chat, model):
    result = chat(f"\n{OPENS}\n", *answering(model))
    assert (result.code, result.out) == (
        0,
        f"> {OPENS}\nAt 7:45 [1].\n{SOURCES}\nYou could ask:\n  1. Where do bicycles go?\n",
    )


def test_the_folders_last_thread_goes_on_unless_another_is_asked_for(chat, model):
    options = [*answering(model), "--json"]
    threads = [chat(OPENS, *options, *more).json["thread"] for more in ([], [], ["--new"], [], ["--thread", "mine"])]
    assert [len(prompt) for prompt in model.prompts] == [2, 4, 2, 4, 2]
    assert threads[0] == threads[1] != threads[2] == threads[3] != threads[4] == "mine"


def test_another_folder_has_another_thread(chat, flowcore, model, monkeypatch):
    first = chat(OPENS, *answering(model), "--json").json["thread"]
    write(Path("other"), {"a.md": "The office is shut."})
    monkeypatch.setattr(sys, "stdin", stdin(OPENS.encode()))
    assert flowcore("chat", "other", *model.options, "--json").json["thread"] != first


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_questions_are_read_however_they_were_saved(chat, model, encoding):
    result = chat("Is the café open?\r\n\r\nAnd the office?".encode(encoding), *answering(model), "--json")
    assert [turn["question"] for turn in turns(result)] == ["Is the café open?", "And the office?"]


def test_a_piped_question_is_answered_before_the_pipe_closes(flowcore, notes, model, monkeypatch):
    reading, writing = os.pipe()
    options = answering(model)
    [reply] = model.script

    with open(reading) as pipe, open(writing, "w") as feed:
        print(OPENS, file=feed, flush=True)
        model.script = [lambda body: feed.close() or reply(body)]
        giving_up = threading.Timer(120, feed.close)
        giving_up.start()
        monkeypatch.setattr(sys, "stdin", pipe)
        assert flowcore("chat", notes, *options).code == 0
        assert giving_up.is_alive()
        giving_up.cancel()


def test_a_turn_replays_with_no_flow_named(chat, flowcore, model):
    chat(f"{OPENS}\n{OPENS}", *answering(model), "-k", "1", "--set", "style_prompt=Rhyme.")
    calls = len(model.received)
    assert flowcore("replay", "--json").json["state"]["answer"] == "At 7:45 [1]."
    assert (len(model.received), "Rhyme." in model.prompts[0][0]) == (calls, True)


def test_nothing_found_and_nothing_cited_are_said(chat, model):
    out = chat(f"Unicorns?\n{OPENS}", *answering(model, Say("No idea.")), "--no-suggestions").out
    assert out.index("Nothing in the documents matches") < out.index("cites no passage")
    assert "Sources" not in out
    assert "You could ask" not in out


def test_a_failed_question_does_not_stop_the_next_but_a_bad_key_does(chat, model):
    result = chat(f"{OPENS}\n{OPENS}", *answering(model, Refuse(400, "not that"), ANSWER), "--json")
    assert (result.code, [turn["status"] for turn in turns(result)]) == (1, ["failed", "done"])
    result = chat(f"{OPENS}\n{OPENS}", *answering(model, Refuse(401)), "--json")
    assert (result.code, len(turns(result)), result.err.count("error: ")) == (2, 1, 1)


def test_a_pipe_gets_no_part_of_an_answer_that_broke_off(chat, model):
    result = chat(OPENS, *answering(model, Say("Never", then="drop"), ANSWER))
    assert ("Never" in result.out, result.out.count("At 7:45")) == (False, 1)


def test_a_models_text_sends_the_terminal_no_command(chat, model):
    assert "\x1b" not in chat(OPENS, *answering(model, Say("At 7:45\x1b[2J"))).out


OWN = """
from flowcore import Patch
from flowcore.handlers import Index, sources
from flowcore.nodes.rag_chat import rag_chat_with

class Archive:
    def search(self, query, k=5, *, where=None):
        raise ConnectionError("it is offline")

index = Index.open("index")
index.sync("notes")
handlers = sources(docs=index, archive=Archive())
flow = rag_chat_with(suggest=lambda s: Patch(search_suggestions=("Mine?",)))
"""


def test_a_source_that_is_down_is_named_in_the_result(chat, model):
    Path("own.py").write_text(OWN)
    options = [*answering(model), "--handlers", "own.py", "--flow", "own.py"]
    out = chat(OPENS, *options).out
    assert all(part in out for part in ("'archive' failed", SOURCES, "1. Mine?"))
    assert list(chat(OPENS, *options, "--json").json["failed_sources"]) == ["archive"]


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["-k", "0"], "-k takes"),
        (["--new", "--thread", "t"], "either"),
        (["--set", "identty=x"], "'identity'"),
        (["--set", "max_web_results=-1"], "max_web_results"),
        (["--set", 'retrieval={"mmr": 2}'], "mmr"),
        (["--flow", "ask"], "no chat"),
        (["--thread", ""], "thread"),
    ],
)
def test_bad_options_are_refused(chat, model, words, said):
    chat(OPENS, *answering(model), "--json", *words).refused(said)


def test_no_input_asks_no_model(chat):
    result = chat("")
    assert (result.code, result.out, "no question" in result.err) == (0, "", True)


def test_at_a_terminal_answers_stream_and_ctrl_c_stops_only_the_answer(notes, model):
    with at_a_terminal("chat", notes, *answering(model, Say("Well now", then="stall"), ANSWER)) as screen:
        screen.answer("Ctrl-D", f"{OPENS}\n")
        screen.expect("Well now")
        screen.type(CTRL_C)
        screen.answer("(Stopped.)", f"{OPENS}\n")
        screen.answer("1. Where do bicycles go?", "1\n")
        screen.answer("Sources:", "/new\n")
        screen.answer("new conversation", CTRL_D)
        assert screen.wait() == 0
    assert screen.screen.count("At 7:45 [1].") == 2
    assert model.prompts[-1][-1].endswith("Question: Where do bicycles go?")
    assert [run.status for run in Journal(".flowcore/runs.db").runs()] == ["cancelled", "done", "done"]


def test_a_thread_is_busy_while_it_answers_and_goes_on_after_a_kill(chat, notes, model):
    with at_a_terminal("chat", notes, *answering(model, Say("Well now", then="stall"), ANSWER)) as screen:
        screen.answer("Ctrl-D", f"{OPENS}\n")
        screen.expect("Well now")
        chat(OPENS, *model.options, "--json").refused("busy", "--new")
    result = chat(OPENS, *model.options)
    assert (result.code, f'last about "{OPENS}"' in result.err) == (0, True)


def travel_policy(document):
    document.add_heading("Travel policy", 0)
    document.add_heading("Approval", 1)
    document.add_paragraph("Travel expenses are approved by Marta Lindqvist. Claims must be sent within 30 days.")
    document.add_heading("Hotels", 1)
    document.add_paragraph("A hotel may cost up to 140 euros a night. Breakfast is not paid for.")


@pytest.mark.services
def test_the_local_model_chats_over_real_documents_across_a_restart_and_replays():
    manual = pdf(
        "The Heron kettle holds 1.7 litres and boils in four minutes. Keep its base dry.",
        "The warranty on the Heron kettle lasts three years from the date of purchase.",
        "To descale the Heron kettle, fill it with equal parts water and white vinegar, and leave it for one hour.",
        title="Heron kettle manual",
    )
    office = "# Office\n\n## Coffee machine\n\nDescale the coffee machine with the blue tablets.\n"
    write(Path("files"), {"kettle.pdf": manual, "travel.docx": word(travel_policy), "office.md": office})

    def process(typed, *words):
        command = [*COMMAND, "chat", "files", "--json", *words]
        done = subprocess.run(command, input=typed, capture_output=True, text=True, check=True)
        print(done.stdout)
        return [json.loads(line) for line in done.stdout.splitlines()]

    first = process("Who approves travel expenses?\nHow long is the Heron kettle's warranty?\n", "--no-suggestions")
    chat = [*first, *process("And how do I descale it?\n")]

    for turn, said in zip(chat, ["Lindqvist", "three years", "vinegar"], strict=True):
        assert said in turn["answer"]
        replayed = piped("replay", turn["id"], "--json", HF_HOME="no-models", HF_HUB_OFFLINE="1")
        assert (replayed.code, replayed.json["state"]["answer"]) == (0, turn["answer"])
    assert len(replayed.json["state"]["messages"]) == 6
    assert [[(cited["url"], cited["place"]) for cited in turn["citations"]] for turn in chat] == [
        [("travel.docx", "Approval")],
        [("kettle.pdf", "page 2")],
        [("kettle.pdf", "page 3")],
    ]
    assert chat[-1]["warnings"] == []
