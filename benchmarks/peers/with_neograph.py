"""NeoGraph's C++ engine, with nodes in Python."""

import neograph_engine as ng
import work
from neograph_engine import END_NODE, START_NODE, ChannelWrite


class PythonNode(ng.GraphNode):
    def __init__(self, name, fn):
        super().__init__()
        self.name, self.fn = name, fn

    def get_name(self):
        return self.name

    def run(self, given):
        return self.fn(given.state)


def engine(nodes, edges, items=False, **more):
    ng.NodeFactory.register_type("python", lambda name, *_: PythonNode(name, nodes[name]))
    topology = {
        "schema_version": ng.TOPOLOGY_SCHEMA_VERSION,
        "name": "bench",
        "channels": {"n": {"reducer": "overwrite"}} | ({"items": {"reducer": "append"}} if items else {}),
        "nodes": {name: {"type": "python"} for name in nodes},
        "edges": [{"from": source, "to": target} for source, target in edges],
    }
    compiled = ng.GraphEngine.compile(topology | more, ng.NodeContext(), None)

    def call(channel="n", n=0):
        config = ng.RunConfig(thread_id="", input={"n": n}, max_steps=2 * work.ROUNDS)
        return compiled.run(config).output["channels"][channel]["value"]

    return call


def add(state):
    return [ChannelWrite("n", state.get("n") + 1)]


def seq():
    return work.best(engine(dict.fromkeys("abc", add), [(START_NODE, "a"), "ab", "bc", ("c", END_NODE)]), 3)


def par():
    nodes = {name: lambda _, index=index: [ChannelWrite("items", [index])] for index, name in enumerate("abcde")}
    edges = [*((START_NODE, name) for name in nodes), *((name, "join") for name in nodes), ("join", END_NODE)]
    return work.best(engine(nodes | {"join": lambda s: [ChannelWrite("n", len(s.get("items")))]}, edges, True), 5)


def loop():
    ng.ConditionRegistry.register_condition("more", lambda s: "yes" if s.get("n") < work.ROUNDS else "no")
    again = {"from": "step", "condition": "more", "routes": {"yes": "step", "no": END_NODE}}
    return work.best(engine({"step": add}, [(START_NODE, "step")], conditional_edges=[again]), work.ROUNDS, work.ROUNDS)


def fan():
    nodes = {
        "split": lambda s: ng.NodeResult(sends=[ng.Send("double", {"n": item}) for item in range(s.get("n"))]),
        "double": lambda s: [ChannelWrite("items", [2 * s.get("n")])],
    }
    call = engine(nodes, [(START_NODE, "split"), ("split", END_NODE)], True)
    return work.best(lambda: sorted(call("items", work.ITEMS)), work.DOUBLED, work.ITEMS)


work.main("neograph-engine", {"seq": seq, "par": par, "loop": loop, "map": fan})
