"""The flow behind the stored files, and how they were written. Those of a released format are never written again.

python -m tests.promises.stored NEW_FOLDER
"""

import operator
import sys
from decimal import Decimal
from pathlib import Path
from typing import Annotated

import attrs

from flowcore import (
    START,
    EffectError,
    Graph,
    Journal,
    Patch,
    Request,
    Usage,
    append,
    branch,
    each,
    fork,
    loop,
    merge,
    node,
    parallel,
    race,
    resume,
    run,
    subflow,
)
from flowcore.effects import AskHuman, Chat, Emit, Extract, Hit, Now, Reply, Search, Sleep
from flowcore.handlers import Index
from flowcore.testing import fake

PASSAGE = "Owls hunt at night, and hear their prey beneath the snow. " * 8


@attrs.frozen
class Order:
    notes: Annotated[tuple[str, ...], append] = ()
    hits: tuple[Hit, ...] = ()
    counts: Annotated[dict[str, int], merge] = attrs.field(factory=dict)
    total: Annotated[Decimal, operator.add] = Decimal(0)
    copy: int = 0


@attrs.frozen
class Price:
    amount: Decimal


@attrs.frozen
class Pay(Request[str]):
    amount: Decimal


@node
def find(s: Order):
    yield from Emit({"at": (yield from Now()) > 0})
    return Patch(hits=(yield from race(Search("owls", k=2), Sleep(60))))


def price(s: Order, item: str):
    return Patch(total=(yield from Extract(Price, item)).amount, counts={f"{item}{n}": n for n in range(40)})


@node
def talk(s: Order):
    return Patch(notes=((yield from Chat(PASSAGE, system="Be brief.")).text,))


@node
def pay(s: Order):
    yield from AskHuman("Pay?", bool, key="pay")
    return Patch(notes=((yield from Pay(s.total)),))


graph = Graph(Order).add_node("copy", lambda s: Patch(notes=(f"copy {s.copy}",))).add_edge(START, "split")
graph.add_node("split", lambda s: Patch().send("copy", Patch(copy=1), Patch(copy=2)), goes_to=["copy"])

FLOW = (
    parallel(find, each(lambda s: ["tea", "jam"], price, key=str))
    >> loop(talk.retry(delay=0), until=lambda s: len(s.notes) > 1)
    >> branch(lambda s: bool(s.hits), {True: subflow(graph.compile())})
    >> pay.timeout(1e10)
)


def handlers():
    model = fake(Chat, EffectError("busy", transient=True), *[Reply(PASSAGE, usage=Usage(9, 3))] * 2)
    model |= fake(Extract, lambda _: Price(Decimal("1.50")))
    return model | fake(Search, (Hit("1", PASSAGE),)) | fake(Pay, lambda request: f"paid {request.amount}")


def write_runs(journal):
    for name in ("done", "paused", "in doubt"):
        run(FLOW, Patch(Order), handlers(), journal=journal, run_id=name, thread=name, meta={"name": name})
    done = resume(FLOW, journal, "done", handlers(), answers={"pay": True})
    cut_off = handlers() | fake(Pay, TimeoutError())
    resume(FLOW, journal, "in doubt", cut_off, answers={"pay": True}, raises=False)
    fork(FLOW, done, at="pay", patch=Patch(total=Decimal(1)), journal=journal, run_id="fork")
    return done


def write(folder):
    with Journal(folder / "runs.db") as journal:
        done = write_runs(journal)
    (folder / "runs.db-owners").unlink()
    done.recording.save(folder / "run.jsonl")
    Index.open(folder / "index").add([Hit("owls", PASSAGE, title="Owls"), Hit("tea", "绿茶很好喝", metadata={"n": 1})])


if __name__ == "__main__":
    write(Path(sys.argv[1]))
