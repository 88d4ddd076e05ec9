"""Drawn flows of every combinator. With `timing`, they have races, timeouts and recoveries too."""

import random

from flowcore import (
    START,
    EffectError,
    Graph,
    Patch,
    branch,
    each,
    gather,
    loop,
    node,
    parallel,
    race,
    retry,
    subflow,
    timeout,
)
from flowcore.effects import AskHuman, Emit, Sleep
from tests.stories import Charge, Echo, Story


def drawn_flow(seed, timing, depth=3, second=1.0):
    """Its sleeps and timeouts take a few of `second`."""
    return flow_of(random.Random(seed), depth, timing and second, iter(range(10_000)))


def effect(rng, text, depth, timing):
    """What gives the same text on every schedule, unless `timing` may have a say."""
    shapes = ["echo", "echo", "charge", "ask", "sleep"] + ["gather", "retry", "two"] * (depth > 0)
    shape = rng.choice(shapes + ["race", "race", "timeout", "catch", "tidy"] * bool(timing and depth > 0))
    if shape in ("gather", "race", "two"):
        a, b = (effect(rng, f"{text}.{arm}", depth - 1, timing) for arm in "ab")
    elif shape in ("retry", "timeout", "catch", "tidy"):
        a = effect(rng, text, depth - 1, timing)

    def work():
        match shape:
            case "echo" | "charge" | "ask":
                return (yield from {"echo": Echo, "charge": Charge, "ask": AskHuman}[shape](text))
            case "sleep":
                yield from Emit(text)
                return (yield from Sleep(timing or 1)) or text
            case "gather":
                return "".join((yield from gather(a(), b())))
            case "two":
                return (yield from a()) + (yield from b())
            case "race":
                return (yield from race(a(), b()))
            case "retry":
                return (yield from retry(a, delay=timing / 5))
            case "catch":
                try:
                    return (yield from a())
                except EffectError:
                    return (yield from Echo(f"{text} failed"))
            case "tidy":
                try:
                    return (yield from a())
                finally:
                    yield from Echo(f"{text} tidy")
        return (yield from timeout(2 * timing, a()))

    return work


def flow_of(rng, depth, timing, names):
    name = f"n{next(names)}"
    shapes = [">>", ">>", "parallel", "branch", "loop", "each", "subflow", "retry", "recover", "graph"]
    shape = rng.choice(
        ["node", "pure", *shapes, *["timeout", "recover"] * bool(timing)] if depth else ["node", "node", "pure"]
    )
    work = effect(rng, name, 2, timing)
    if shape == "pure":
        return node(lambda s: Patch(log=(name,)), name=name)
    if shape in ("node", "each"):

        def visit(s, item=""):
            return Patch(log=(f"{item}{(yield from work())}@{len(s.log)}",))

        return node(visit, name=name) if shape == "node" else each(lambda s: ["a", "b"], visit, concurrency=2)
    a, b = flow_of(rng, depth - 1, timing, names), flow_of(rng, depth - 1, timing, names)
    match shape:
        case ">>":
            return a >> b
        case "parallel":
            return parallel(a, b)
        case "branch":
            return branch(lambda s: len(s.log) % 2, {0: a, 1: b})
        case "loop":
            return loop(a >> node(lambda s: Patch(log=(name,))), until=lambda s: s.log.count(name) % 2 == 0)
        case "subflow":
            return subflow(a >> b)
        case "retry":
            return (a >> b).retry(delay=timing / 5)
        case "recover":
            return (a >> b).recover(lambda s, error: Patch(log=(f"recovered {name}",))) if timing else a.retry(delay=0)
        case "timeout":
            return (a >> b).timeout(3 * timing)
    graph = Graph(Story).add_node("split", lambda s: Patch().send("a", Patch(n=1), Patch(n=2)), goes_to=["a"])
    graph.add_node("a", a).add_node("b", b).add_edge(START, "split").add_edge(START, "b")
    return graph.compile()
