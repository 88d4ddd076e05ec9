"""What a graph means, worked out one visit at a time, to test the real scheduler against.

`edges` maps START and each node, in declaration order, to the nodes that it may choose. `choose(node, seen)` is one
visit's choice, given the visits whose writes it sees. `run` gives all the visits in merge order.
"""

from flowcore import END, START


class EnteredTwice(Exception):
    pass


def run(edges, choose):
    distance_order = [START]
    for name in distance_order:
        for to in edges[name]:
            if to != END and to not in distance_order:
                distance_order.append(to)

    def one_pass(names, head, wanted, before):
        upstream = {(a, b) for a in names for b in edges[a] if b in names and b != head}
        for via in names:
            upstream |= {(a, b) for a in names for b in names if (a, via) in upstream and (via, b) in upstream}
        history, leaving, wanted, left = [], set(), set(wanted), list(names)
        while left:
            name = next(b for b in left if all((b, a) in upstream for a in left if (a, b) in upstream))
            cycle = [other for other in names if (name, other) in upstream and (other, name) in upstream]
            left = [other for other in left if other != name and other not in cycle]
            seen = before + [visit for source, visit in history if (source, name) in upstream]
            if cycle:
                visits, chosen = rounds(cycle, wanted.intersection(cycle), seen)
            else:
                visits, chosen = ([name], set(choose(name, seen))) if name in wanted else ([], set())
            history += [(name, visit) for visit in visits]
            inside = chosen.intersection(names) - {head}
            wanted, leaving = wanted | inside, leaving | (chosen - inside)
        return [visit for _, visit in history], leaving

    def rounds(cycle, wanted, before):
        if len(wanted) > 1:
            raise EnteredTwice
        head = next(name for name in distance_order if name in cycle)
        visits, leaving = [], set()
        while wanted:
            more, chosen = one_pass(cycle, head, wanted, before + visits)
            visits, wanted, leaving = visits + more, chosen & {head}, leaving | (chosen - {head})
        return visits, leaving

    return one_pass([name for name in edges if name != START], None, choose(START, []), [])[0]


def draw(rng):
    """A graph with cycles, and a `choose` that skips, takes several ways, and ends."""
    names = [f"n{index}" for index in range(rng.randint(1, 8))]
    back = rng.choice([0, 0.1, 0.4])
    edges = {START: rng.sample(names, rng.randint(1, min(3, len(names))))}
    for index, name in enumerate(names):
        edges[name] = [to for at, to in enumerate(names) if rng.random() < (0.4 if at > index else back)]
        rng.shuffle(edges[name])
    reached = [START]
    for name in reached:
        reached += [to for to in edges[name] if to not in reached]
    rng.shuffle(reached)
    edges, salt = {name: [*edges[name], END] for name in [START, *reached]}, rng.random()

    def choose(name, seen):
        chance = type(rng)(f"{salt}{name}{seen}")
        if len(seen) > 14:
            return [END]
        return [to for to in edges[name] if chance.random() < 0.7]

    return edges, choose
