import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flowcore import START, FlowError, Graph, Patch, replay
from tests.core import graph_model
from tests.stories import Echo, Stage, Story


def build(edges, choose, rng):
    graph = Graph(Story)
    for name, targets in edges.items():
        if name == START:
            graph.add_conditional_edges(START, lambda s: choose(START, []), targets)
            continue
        waits, by_goto = rng.random() < 0.7, rng.random() < 0.5

        def visit(s, name=name, waits=waits, by_goto=by_goto):
            if waits:
                yield from Echo(f"{name} after {s.log}")
            patch = Patch(log=(name,))
            for target in choose(name, list(s.log)) if by_goto else ():
                patch = patch.goto(target)
            return patch

        graph.add_node(name, visit, goes_to=targets if by_goto else ())
        if not by_goto:
            graph.add_conditional_edges(name, lambda s, name=name: choose(name, list(s.log[:-1])), targets)
    return graph.compile()


@settings(max_examples=500)
@given(st.integers(), st.randoms())
def test_every_finishing_order_gives_what_the_model_does_and_replays(seed, order):
    edges, choose = graph_model.draw(rng := random.Random(seed))
    flow = build(edges, choose, rng)
    stage = Stage(flow, Story())
    while stage.calls:
        stage.finish(order.choice(stage.calls))
    done = stage.end()
    again = replay(flow, done.recording, raises=False)
    assert (again.status, again.last_state) == (done.status, done.last_state)
    try:
        expected = graph_model.run(edges, choose)
    except graph_model.EnteredTwice:
        with pytest.raises(FlowError, match="Put one node at its head"):
            _ = done.state
    else:
        assert list(done.state.log) == expected
        for visit in done.recording.visits:
            seen = done.recording.state_after(visit.address)["log"][:-1]
            asked = [e.request["text"] for e in done.recording.effects if e.address == f"{visit.address}/Echo#0"]
            assert asked in ([], [f"{visit.node} after {tuple(seen)}"])
