"""The public `run` and `arun`, with their defaults: every write is checked, and every run is recorded."""

import asyncio
import statistics
import time
from typing import Annotated

import attrs
import work

from flowcore import (
    END,
    START,
    Graph,
    Handlers,
    Journal,
    Patch,
    Request,
    append,
    arun,
    each,
    loop,
    node,
    parallel,
    run,
)


@attrs.frozen
class Count:
    n: int = 0


@attrs.frozen
class Items:
    n: int = 0
    items: Annotated[tuple[int, ...], append] = ()


@attrs.frozen
class Talk:
    messages: Annotated[tuple[str, ...], append] = ()


@attrs.frozen
class Add(Request[int]):
    safe_to_repeat = True
    n: int


@attrs.frozen
class AddOnce(Request[int]):
    n: int


@attrs.frozen
class Nap(Request[None]):
    safe_to_repeat = True
    seconds: float


async def nap(request):
    await asyncio.sleep(request.seconds)


HANDLERS = Handlers().on(Add, lambda r: r.n + 1, inline=True).on(AddOnce, lambda r: r.n + 1).on(Nap, nap)

add = node(lambda s: Patch(Count, n=s.n + 1))
count = node(lambda s: Patch(Items, n=len(s.items)))
workers = [node(lambda _, index=index: Patch(Items, items=(index,))) for index in range(5)]


def asking(kind):
    return node(lambda s: Patch(Count, n=(yield from kind(s.n))))


def after(seconds, fn):
    return node(lambda s: (yield from Nap(seconds)) or fn(s))


def graph(state, nodes, edges):
    built = Graph(state)
    for name, step in nodes.items():
        built.add_node(name, step)
    for edge in edges:
        built.add_edge(*edge)
    return built


def to_n(flow, state, n, per=1, **options):
    return work.best(lambda: run(flow, state(), HANDLERS, **options).state.n, n, per)


def par_graph():
    edges = [*((START, name) for name in "abcde"), (list("abcde"), "join")]
    return to_n(graph(Items, dict(zip("abcde", workers, strict=True), join=count), edges).compile(), Items, 5)


def loop_graph():
    cycle = graph(Count, {"a": add}, [(START, "a")])
    cycle.add_conditional_edges("a", lambda s: "a" if s.n < work.ROUNDS else END, ["a", END])
    return to_n(cycle.compile(), Count, work.ROUNDS, work.ROUNDS)


def doubles(flow):
    return work.best(lambda: sorted(run(flow, Items(work.ITEMS)).state.items), work.DOUBLED, work.ITEMS)


def map_graph():
    sends = Graph(Items).add_node("double", lambda s: Patch(Items, items=(2 * s.n,))).add_edge(START, "split")
    sends.add_node("split", lambda s: Patch().send("double", *(Patch(n=n) for n in range(s.n))), goes_to=["double"])
    return doubles(sends.compile())


def durable(kind):
    rounds = work.DURABLE_ROUNDS
    with Journal(work.new_database()) as journal:
        return to_n(loop(asking(kind), until=lambda s: s.n == rounds), Count, rounds, rounds, journal=journal)


say = node(lambda s: Patch(Talk, messages=(work.message(len(s.messages)),)))


def history():
    done = run(loop(say, until=lambda s: len(s.messages) == work.TURNS), Talk(), journal=(path := work.new_database()))
    size = work.bytes_beside(path)
    assert Journal(path).recording(done.id).last_state["messages"] == work.transcript()
    return size


def thread():
    seconds = []
    with Journal(path := work.new_database()) as journal:
        for _ in range(work.TURNS):
            start = time.perf_counter()
            done = run(say, Patch(Talk), journal=journal, thread="chat")
            seconds.append(time.perf_counter() - start)
    size = work.bytes_beside(path)
    assert Journal(path).recording(done.id).last_state["messages"] == work.transcript()
    return size | {"slowdown": statistics.median(seconds[-11:]) / statistics.median(seconds[44:55])}


def concurrent():
    step = after(work.NAP, lambda s: Patch(Count, n=s.n + 1))
    flow = step >> step >> step

    async def call():
        return (await arun(flow, Count(), HANDLERS)).state.n

    return work.at_once(call, 3)


def uneven():
    a, b = ([after(seconds, lambda _: Patch(Items, items=(1,))) for seconds in naps] for naps in work.UNEVEN)
    edges = [(START, "a0"), (START, "b0"), ("a0", "a1"), ("b0", "b1"), (["a1", "b1"], "join")]
    flow = graph(Items, {"a0": a[0], "a1": a[1], "b0": b[0], "b1": b[1], "join": count}, edges).compile()

    async def call():
        return (await arun(flow, Items(), HANDLERS)).state.n

    return work.best(call, 4)


HELP = "from flowcore.cli import main\ntry: main(['--help'])\nexcept SystemExit: pass"

work.main(
    "flowcore",
    {
        "seq": lambda: to_n(add >> add >> add, Count, 3),
        "seq-graph": lambda: to_n(
            graph(Count, dict.fromkeys("abc", add), [(START, "a"), "ab", "bc"]).compile(), Count, 3
        ),
        "seq-effects": lambda: to_n(asking(Add) >> asking(Add) >> asking(Add), Count, 3),
        "par": lambda: to_n(parallel(*workers) >> count, Items, 5),
        "par-graph": par_graph,
        "loop": lambda: to_n(loop(add, until=lambda s: s.n == work.ROUNDS), Count, work.ROUNDS, work.ROUNDS),
        "loop-graph": loop_graph,
        "map": lambda: doubles(each(lambda s: range(s.n), lambda _, item: Patch(Items, items=(2 * item,)))),
        "map-graph": map_graph,
        "durable": lambda: durable(Add),
        "durable-synced": lambda: durable(AddOnce),
        "history": history,
        "thread": thread,
        "concurrent": concurrent,
        "uneven": uneven,
        "import": lambda: work.fresh_process("import flowcore"),
        "import-run": lambda: work.fresh_process("from flowcore import node, run"),
        "help": lambda: work.fresh_process(HELP),
    },
)
