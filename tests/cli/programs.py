"""Flows as a user would write them, and the means to put them in files."""

import sqlite3
from contextlib import closing
from pathlib import Path
from textwrap import dedent

from flowcore import Journal

JOURNAL = ".flowcore/runs.db"

IMPORTS = """\
import os, time
from pathlib import Path
from typing import Annotated, Literal
import attrs
from flowcore import *
from flowcore.effects import *
"""

REFUND = """
@attrs.frozen
class Refund:
    order: str = required()
    reason: str = ""
    approved: bool = False
    amount: int = 0
    receipt: str = ""

@attrs.frozen
class Pay(Request[str]):
    amount: int

@node
def explain(s: Refund):
    return Patch(reason=(yield from Chat(f"Why refund {s.order}?")).text)

@node
def approve(s: Refund):
    return Patch(approved=(yield from AskHuman(f"Refund {s.order}?", bool)))

@node
def price(s: Refund):
    return Patch(amount=(yield from AskHuman("How much?", int, key="amount")))

@node
def pay(s: Refund):
    return Patch(receipt=(yield from Pay(s.amount)) if s.approved else "none")

flow = explain >> parallel(approve, price) >> pay

def log(line):
    with open("calls.log", "a") as file:
        print(line, file=file)

def chat(request):
    log("chat")
    return Reply("damaged")

def paying(request):
    log(f"pay {request.amount}")
    if os.environ.get("DIE_WHILE_PAYING"):
        os._exit(9)
    return "r-1"

handlers = Handlers().on(Chat, chat).on(Pay, paying)
"""
REFUND_OPTIONS = ("--flow", "refund.py", "--handlers", "refund.py")
APPROVAL = "approve/AskHuman#0"

ESSAY = """
@attrs.frozen
class Essay:
    topic: str = required()
    fact: str = ""
    line: str = ""
    title: str = ""

@node
def recall(s: Essay):
    return Patch(fact=(yield from Chat(f"Give one short fact about {s.topic}.", max_tokens=16)).text)

@node
def write(s: Essay):
    return Patch(line=(yield from Chat(f"Say this more simply: {s.fact}", max_tokens=16)).text)

@node
def name(s: Essay):
    return Patch(title=(yield from Chat(f"Give a sober title for: {s.line}", max_tokens=16)).text)

flow = recall >> write >> name
"""


def write(name, source):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(IMPORTS + dedent(source))
    return name


def edit(name, old, new):
    source = Path(name).read_text()
    assert old in source
    Path(name).write_text(source.replace(old, new))


def calls():
    """What the refund's handlers have done."""
    return Path("calls.log").read_text().splitlines()


def start_refund(flowcore, *options):
    write("refund.py", REFUND)
    paused = flowcore("run", "refund.py", "--handlers", "refund.py", "--set", "order=A7", *options)
    assert paused.code == 3, paused
    return paused


def recordings():
    with Journal(JOURNAL) as journal:
        return [journal.recording(run.id) for run in journal.runs()]


def sql(statement):
    with closing(sqlite3.connect(JOURNAL)) as db, db:
        db.execute(statement)
