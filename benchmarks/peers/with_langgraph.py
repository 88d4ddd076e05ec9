import asyncio
import operator
from typing import Annotated, TypedDict
from uuid import uuid4

import work
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import END, START, StateGraph
from langgraph.types import Send


class Count(TypedDict):
    n: int


class Items(Count):
    items: Annotated[list, operator.add]


def add(state):
    return {"n": state["n"] + 1}


def count(state):
    return {"n": len(state["items"])}


def after(seconds, node):
    async def waits(state):
        await asyncio.sleep(seconds)
        return node(state)

    return waits


def chain(node):
    return StateGraph(Count).add_sequence([(name, node) for name in "abc"]).add_edge(START, "a").compile()


def cycle(node, rounds, schema=Count, saver=None):
    graph = StateGraph(schema).add_node("step", node).add_edge(START, "step")
    return graph.add_conditional_edges("step", lambda s: "step" if s["n"] < rounds else END).compile(checkpointer=saver)


def new_thread():
    return {"configurable": {"thread_id": uuid4().hex}}


def seq():
    app = chain(add)
    return work.best(lambda: app.invoke({"n": 0})["n"], 3)


def par():
    graph = StateGraph(Items).add_node("join", count)
    for index, name in enumerate("abcde"):
        graph.add_node(name, lambda _, index=index: {"items": [index]}).add_edge(START, name)
    app = graph.add_edge(list("abcde"), "join").compile()
    return work.best(lambda: app.invoke({"n": 0})["n"], 5)


def loop():
    app = cycle(add, work.ROUNDS)
    return work.best(lambda: app.invoke({"n": 0})["n"], work.ROUNDS, work.ROUNDS)


def fan():
    graph = StateGraph(Items).add_node("double", lambda item: {"items": [2 * item]})
    app = graph.add_conditional_edges(START, lambda s: [Send("double", item) for item in range(s["n"])]).compile()
    return work.best(lambda: sorted(app.invoke({"n": work.ITEMS})["items"]), work.DOUBLED, work.ITEMS)


def durable(synchronous):
    rounds = work.DURABLE_ROUNDS
    with SqliteSaver.from_conn_string(work.new_database()) as saver:
        saver.conn.execute(f"PRAGMA synchronous = {synchronous}")
        app = cycle(add, rounds, saver=saver)
        return work.best(lambda: app.invoke({"n": 0}, new_thread(), durability="sync")["n"], rounds, rounds)


def history():
    path, thread = work.new_database(), new_thread()
    with SqliteSaver.from_conn_string(path) as saver:
        app = cycle(lambda s: add(s) | {"items": [work.message(s["n"])]}, work.TURNS, Items, saver)
        app.invoke({"n": 0}, thread, durability="sync")
        assert app.get_state(thread).values["items"] == work.transcript()
    return work.bytes_beside(path)


def concurrent():
    app = chain(after(work.NAP, add))
    return work.at_once(lambda: app.ainvoke({"n": 0}), {"n": 3})


def uneven():
    graph = StateGraph(Items).add_node("join", count)
    for name, naps in zip("ab", work.UNEVEN, strict=True):
        graph.add_sequence([(f"{name}{i}", after(nap, lambda _: {"items": [1]})) for i, nap in enumerate(naps)])
        graph.add_edge(START, f"{name}0")
    app = graph.add_edge(["a1", "b1"], "join").compile()

    async def call():
        return (await app.ainvoke({"n": 0}))["n"]

    return work.best(call, 4)


work.main(
    "langgraph",
    {
        "seq": seq,
        "par": par,
        "loop": loop,
        "map": fan,
        "durable": lambda: durable("NORMAL"),
        "durable-synced": lambda: durable("FULL"),
        "history": history,
        "concurrent": concurrent,
        "uneven": uneven,
        "import": lambda: work.fresh_process("from langgraph.graph import StateGraph"),
    },
)
