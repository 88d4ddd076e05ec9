"""A user's program. Each line that ends in `# rejected` is a mistake that mypy and pyright must both report."""

from typing import Annotated, assert_type

import attrs
import pydantic
from returns.result import Result

from flowcore import (
    START,
    Effect,
    EffectError,
    Graph,
    Handlers,
    Patch,
    Request,
    Run,
    append,
    arun,
    attempt,
    branch,
    each,
    gather,
    loop,
    node,
    parallel,
    perform,
    race,
    replay,
    required,
    retry,
    run,
    subflow,
    timeout,
)
from flowcore.effects import AskHuman, Chat, Extract, Hit, Now, Reply, Search
from flowcore.handlers import Index, llm, sources
from flowcore.testing import fake


@attrs.frozen
class QA:
    question: str = required()
    hits: Annotated[tuple[Hit, ...], append] = ()
    answer: str = ""


class Basket(pydantic.BaseModel, frozen=True):
    shopper: str = required()
    items: Annotated[list[str], append] = []


@attrs.frozen
class Other:
    n: int = 0


@attrs.frozen
class Charge(Request[int]):
    cents: int


@node
def retrieve(s: QA) -> Effect[Patch[QA], Search]:
    return Patch(QA, hits=(yield from Search(s.question, k=5)))


@node
def answer(s: QA) -> Effect[Patch[QA], Chat]:
    return Patch(QA, answer=(yield from Chat(s.question)).text)


@node
def loosely_typed(s: QA) -> Effect[Patch]:
    return Patch(answer=(yield from Chat(s.question)).text)


@node
def tidy(s: QA) -> Patch[QA]:
    return Patch(QA, answer=s.answer.strip())


@node(name="clock")
def stamp(s: QA) -> Effect[Patch[QA], Now]:
    return Patch(QA, answer=str((yield from Now())))


@node
def count(s: Other) -> Patch[Other]:
    return Patch(Other, n=s.n + 1)


def look_up(s: QA, word: str) -> Effect[Patch[QA], Search]:
    return Patch(QA, hits=(yield from Search(word)))


def control() -> Effect[None, Chat | Charge | Extract[Other] | AskHuman[bool]]:
    assert_type((yield from gather(Chat("a"), Charge(1))), tuple[Reply, int])
    assert_type((yield from race(Chat("a"), Charge(1))), Reply | int)
    assert_type((yield from timeout(1, Chat("a"))), Reply)
    assert_type((yield from retry(lambda: Chat("a"))), Reply)
    assert_type((yield from attempt(Charge(1))), Result[int, EffectError])
    assert_type((yield from Extract(Other, "a")), Other)
    assert_type((yield from AskHuman("Sure?", bool)), bool)


def undeclared_effect(s: QA) -> Effect[Patch[QA], Chat]:
    hits = yield from Search(s.question)  # rejected
    yield from timeout(1, Charge(1))  # rejected
    return Patch(QA, hits=hits)


def patch_of_another_state(s: QA) -> Patch[QA]:
    return Patch(Other, n=1)  # rejected


async def main() -> None:
    chat = Handlers().on(Chat, lambda r: Reply("hello"))
    search = Handlers().on(Search, lambda r: (Hit("1", r.query),))
    flow, state = retrieve >> answer >> tidy, QA(question="?")
    assert_type(run(flow, state, chat | search), Run[QA])
    assert_type((await arun(flow, state, search | chat)).state, QA)
    assert_type(replay(flow, "run.jsonl").state, QA)
    assert_type(perform(answer(state), fake(Chat, "hello")), Patch[QA])
    run(flow, Patch(QA, question="?"), llm("local") | sources(docs=Index.open("index")), journal="runs.db", thread="t")
    run(tidy >> stamp, state)
    run(loosely_typed, state, chat)
    run(loop(parallel(retrieve, answer).retry().timeout(5), until=lambda s: s.answer), state, chat | search)
    run(branch(lambda s: s.answer, {"": answer, "more": retrieve}), state, chat | search)
    run(Graph(QA).add_node("a", answer).add_edge(START, "a").compile(), state, chat)
    run(tidy >> subflow(count, enter={}, leave={}), state)
    words = each(lambda s: s.question.split(), look_up)
    run(words, state, search)

    run(flow, state, chat)  # rejected
    run(flow, state, Handlers())  # rejected
    run(flow, state)  # rejected
    run(words, state, chat)  # rejected
    run(parallel(retrieve, answer).retry(), state, llm("local"))  # rejected
    run(flow, "not a QA", chat | search)  # rejected
    run(flow, state, chat | search, jounral="runs.db")  # rejected
    _ = tidy >> count  # rejected
    Handlers().on(Chat, lambda r: 42)  # rejected
    Patch(QA, anser="misspelt")  # rejected
    Patch(QA, answer=42)  # rejected
    assert_type(Patch(Basket, items=["tea"]), Patch[Basket])
    Patch(Basket, itmes=["tea"])  # rejected
    Patch(Basket, items=[1])  # rejected
