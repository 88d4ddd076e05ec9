"""Drawn flows as data, so that they can be edited as a release would edit them."""

import random
from itertools import count
from typing import Annotated

import attrs

from flowcore import END, START, Graph, Patch, append, branch, each, loop, node, parallel, subflow
from flowcore.effects import AskHuman
from tests.stories import Charge, Echo

KINDS = {"echo": Echo, "charge": Charge, "ask": AskHuman}
WRAPS = ("retry", "timeout", "recover", "named", "loop", "subflow", "branch")
SHAPES = (">>", ">>", ">>", "parallel", "parallel", "either", "routed", "goto", "diamond", "cycle", *WRAPS[:-1])


@attrs.frozen
class Before:
    log: Annotated[tuple[str, ...], append] = ()
    scratch: Annotated[tuple[int, ...], append] = ()


@attrs.frozen
class After:
    lines: Annotated[tuple[str, ...], append] = ()
    gained: int = 0

    __former__ = {"log": "lines", "scratch": None}  # noqa: RUF012


@attrs.define(eq=False)
class Spec:
    """A leaf's `tag` is in its requests and its writes, and stays when it is renamed."""

    kind: str
    tag: str
    parts: list["Spec"] = attrs.field(factory=list)
    name: str = attrs.field(default=attrs.Factory(lambda self: self.tag, takes_self=True))
    link: tuple[str, ...] = attrs.field(
        default=attrs.Factory(lambda s: [p.tag for p in s.parts[1::2]], takes_self=True)
    )

    def walk(self):
        yield self
        for part in self.parts:
            yield from part.walk()

    def leaves(self):
        return [spec for spec in self.walk() if not spec.parts]

    def copy(self):
        return attrs.evolve(self, parts=[part.copy() for part in self.parts])

    def become(self, other):
        for field in attrs.fields(Spec):
            setattr(self, field.name, getattr(other, field.name))


def draw(rng, depth=3, names=None):
    names = names or count()
    tag = f"n{next(names)}"
    if not depth or (depth < 3 and rng.random() < 0.35):
        return Spec(rng.choice(["pure", "pure", "pure", "echo", "charge", "ask", "both", "each"]), tag)
    kind = rng.choice(SHAPES)
    size = 1 if kind in WRAPS else 2 if kind == "either" else rng.randint(2, 4)
    return Spec(kind, tag, [draw(rng, depth - 1, names) for _ in range(size)])


def build(spec, state):
    field = "log" if state is Before else "lines"

    def log(s):
        return getattr(s, field)

    def wrote(text):
        return Patch(**{field: (text,)}, **({"scratch": (1,)} if state is Before else {}))

    def visit(s, item=""):
        """Each request depends on all that the node sees, and on its order."""
        for kind in {"both": ("charge", "ask"), "each": ("charge",)}.get(spec.kind, (spec.kind,)):
            yield from KINDS[kind](f"{spec.tag}{item} after {' '.join(log(s))}")
        return wrote(spec.tag + item)

    def ticks(s):
        return log(s).count(spec.tag)

    parts, tick = [build(part, state) for part in spec.parts], node(lambda s: wrote(spec.tag), name=spec.name)
    match spec.kind:
        case "pure":
            return tick
        case "each":
            return each(lambda s: ["a", "b"], visit).named(spec.name)
        case "echo" | "charge" | "ask" | "both":
            return node(lambda s: visit(s), name=spec.name)
        case ">>":
            flow = parts[0]
            for part in parts[1:]:
                flow >>= part
            return flow
        case "parallel":
            return parallel(*parts)
        case "either":
            return branch(lambda s: len(log(s)) % 2, dict(enumerate(parts)))
        case "branch":
            return branch(lambda s: 0, {0: parts[0]})
        case "loop":
            return loop(parts[0] >> tick, until=lambda s: ticks(s) % 2 == 0)
        case "subflow":
            return subflow(parts[0]).named(spec.name)
        case "retry":
            return parts[0].retry(delay=0.1)
        case "timeout":
            return parts[0].timeout(1000)
        case "recover":

            def handler(s, error):
                yield from AskHuman(f"{spec.tag} failed")
                return wrote(spec.tag)

            handler.__name__ = spec.name
            return parts[0].recover(handler)
        case "named":
            return parts[0] if parts[0]._rename else parts[0].named(spec.name)
    return graph_of(spec, parts, Graph(state), tick, ticks)


def graph_of(spec, parts, graph, tick, ticks):
    names = [flow.name if flow._rename else part.name for flow, part in zip(parts, spec.parts, strict=True)]
    following = dict(zip([START, *names], [*names, END], strict=True))
    for name, part, own in zip(names, parts, spec.parts, strict=True):
        to = following[name]
        if spec.kind == "goto" and own.kind == "pure":
            graph.add_node(name, lambda s, part=part, to=to: part._fn(s).goto(to), goes_to=[to])
            del following[name]
        else:
            graph.add_node(name, part)
    if spec.kind == "diamond":  # One node leads to all the others, and the fourth of those also waits for the second.
        following = {START: spec.name}
        graph.add_node(spec.name, tick)
        for name in names:
            graph.add_edge(spec.name, name)
        if len(linked := [name for name, own in zip(names, spec.parts, strict=True) if own.tag in spec.link]) == 2:
            graph.add_edge(*linked)
    if spec.kind == "cycle":
        following[names[-1]] = spec.name
        graph.add_node(spec.name, tick)
        graph.add_conditional_edges(spec.name, lambda s: names[0] if ticks(s) % 2 else END, [names[0], END])
    for source, target in following.items():
        if spec.kind == "routed":
            graph.add_conditional_edges(source, lambda s, to=target: to, [target])
        else:
            graph.add_edge(source, target)
    return graph.compile()


def edit(rng: random.Random, spec, how, tag):
    """Change `spec` in one way, if it has a place for that. Give the nodes that were renamed."""
    holders = [one for one in spec.walk() if len(one.parts) > 1 and one.kind != "either"]
    if how == "insert":
        new = Spec(rng.choice(["pure", "echo", "charge", "ask", "each"]), tag)
        if holders and rng.random() < 0.7:
            parts = rng.choice(holders).parts
            parts.insert(rng.randint(0, len(parts)), new)
        else:
            wrap(rng.choice(unnamed(spec)), lambda old: Spec(">>", f"{tag}s", rng.sample([new, old], 2)))
    elif how in ("remove", "remove pure"):
        found = [(h, p) for h in holders for p in h.parts if how == "remove" or p.kind == "pure"]
        found = [(h, p) for h, p in found if len(h.parts) > 2 or h.kind != ">>" or h in unnamed(spec)]
        if found:
            holder, part = rng.choice(found)
            holder.parts.remove(part)
    elif how in ("rename", "rename untold"):
        leaf = rng.choice(spec.leaves())
        was, leaf.name = leaf.name, tag
        return {was: tag} if how == "rename" else {}
    elif how == "wrap":
        wrap(rng.choice(list(spec.walk())), lambda old: Spec(rng.choice(WRAPS), tag, [old]))
    elif how == "reorder" and holders:
        rng.shuffle(rng.choice(holders).parts)
    elif how == "rejoin" and holders:
        rng.choice(holders).kind = rng.choice([">>", "parallel"])
    return {}


def unnamed(spec):
    """A graph's node that becomes a sequence, or stops being one, needs `renamed=` to say which part it is."""
    found = [part for one in spec.walk() if one.kind in ("routed", "goto", "diamond", "cycle") for part in one.parts]
    for one in found:
        found += one.parts if len(one.parts) == 1 and one.kind not in ("loop", "subflow") else ()
    return [one for one in spec.walk() if one not in found]


def wrap(spec, around):
    spec.become(around(spec.copy()))
