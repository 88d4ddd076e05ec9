"""A synced index, and runs that answered from it. Running this file on the release made them."""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from flowcore import EffectError, run
from flowcore.effects import Chat, Extract
from flowcore.handlers import Index, sources
from flowcore.nodes.ask import Question, ask
from flowcore.nodes.rag_chat import LARGE_PROMPTS, rag_chat, user_turn
from flowcore.steps.rag_chat import Reading
from flowcore.testing import fake

ASKED = "What is the notice period?"
FILES = {
    "acme/terms.md": "# Terms\n\n## Notice\n\nThe notice period is 30 days.",
    "umbrella/terms.html": "<h1>Terms</h1><p>The notice period is <s>30</s>90 days.</p>",
    "slides.jsonl": '{"text": "Give notice in writing.", "slide": 3}',
}
ANSWERS = ("The notice period is 31 days.", "It is 30 days [1-2]【3】.", EffectError("No key.", kind="auth"))
STARTS = {
    "ask": (ask, Question(question=ASKED)),
    "small": (rag_chat, user_turn(ASKED, enable_suggestions=False)),
    "large": (rag_chat, user_turn(ASKED, enable_suggestions=False, prompt_size=LARGE_PROMPTS)),
}


def handlers(index, answer):
    return sources(docs=index) | fake(Extract, Reading(ASKED, (), "question")) | fake(Chat, answer)


def write_files(folder):
    for name, text in FILES.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")
    return folder


def write(folder):
    index = Index.open(folder / "synced-index")
    with TemporaryDirectory() as files:
        index.sync(write_files(Path(files)))
    for name, (flow, start) in STARTS.items():
        for number, answer in enumerate(ANSWERS):
            journal, id = folder / "documents.db", f"{name}-{number}"
            run(flow, start, handlers(index, answer), journal=journal, run_id=id, raises=False)


if __name__ == "__main__":
    write(Path(sys.argv[1]))
