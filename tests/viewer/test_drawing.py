import random
from itertools import combinations
from xml.etree import ElementTree

import pytest

from flowcore import END, START, Graph, JournalError, Patch, branch, each, loop, node, parallel, run
from flowcore.viewer import as_mermaid, as_svg
from flowcore.viewer.diagram import diagram_of
from flowcore.viewer.layout import lay_out
from flowcore.viewer.story import story_of
from flowcore.viewer.trail import Trail
from tests.viewer import runs
from tests.viewer.runs import Ledger, writes


def named(box):
    return box.label or box.kind


def arrows(flow):
    return {(named(a.source), a.label, named(a.target)) for a in diagram_of(flow.compiled.shape).arrows}


def trail_of(recording):
    trail = Trail(diagram_of(recording.started.flow), recording, story_of(recording))
    marks = {named(box): tuple(mark) for box, mark in trail.marks.items()}
    return marks, {f"{named(arrow.source)} > {named(arrow.target)}" for arrow in trail.taken}


def test_a_graph_as_mermaid():
    assert as_mermaid(runs.agent_flow()).splitlines() == [
        "flowchart TD",
        '  n0(["start"])',
        '  n1["think"]',
        '  n2["act"]',
        '  n3(["end"])',
        "  n0 --> n1",
        '  n1 -.->|"tools"| n2',
        '  n1 -.->|"done"| n3',
        "  n2 --> n1",
    ]
    assert as_mermaid(runs.agent()) == as_mermaid(runs.agent_flow())


def test_wrappers_are_notes_and_subflows_are_frames():
    assert '["tickets (3 tries)"]' in as_mermaid(runs.rag_flow())
    text = as_mermaid(runs.tangled_flow())
    assert [line.partition("[")[2] for line in text.splitlines() if "subgraph" in line] == ['"5 s limit"]', '"child"]']
    assert '-.->|"on error"|' in text


def test_combinators_become_arrows():
    a, b, c, d = map(writes, "abcd")
    flow = loop(parallel(a, b), until=lambda s: True) >> branch(lambda s: 1, {1: c}, default=d)
    assert arrows(flow) == {
        ("start", "", "junction"),
        ("junction", "", "a"),
        ("junction", "", "b"),
        ("a", "", "until done"),
        ("b", "", "until done"),
        ("until done", "again", "junction"),
        ("until done", "", "branch"),
        ("branch", "1", "c"),
        ("branch", "otherwise", "d"),
        ("c", "", "end"),
        ("d", "", "end"),
    }


def test_a_name_is_only_a_name():
    flow = node(lambda s: Patch(), name='"] --> <b>`x`#1;\n%%') >> node(lambda s: Patch(), name="end")
    assert '["#34;#93; --#62; #60;b#62;#96;x#96;#35;1#59;#92;n#37;#37;"]' in as_mermaid(flow)
    picture = as_svg(runs.hostile_flow() >> writes("日本語"))
    assert picture.isascii()
    tags = {element.tag.partition("}")[2] for element in ElementTree.fromstring(picture).iter()}
    assert tags == {"svg", "style", "g", "rect", "path", "text", "title"}


def test_the_trail_follows_the_choices_that_were_made():
    marks, taken = trail_of(runs.rag())
    assert (marks["tickets"], marks["decline"], marks["end"][0]) == (("done", 1, 1, 1), ("skipped", 0, 0, 1), "done")
    assert {arrow for arrow in taken if "found >" in arrow} == {"found > answer"}
    marks, taken = trail_of(runs.agent())
    assert marks["think"] == ("done", 3, 0, 3)
    assert taken == {"start > think", "think > act", "act > think", "think > end"}


def test_the_trail_stops_at_a_failure():
    marks, taken = trail_of(runs.failed())
    assert [marks[name][0] for name in ("terms", "risks", "dates", "report")] == [
        "done",
        "failed",
        "cancelled",
        "skipped",
    ]
    assert taken == {"start > classify", "classify > terms", "classify > risks", "classify > dates"}


def test_the_trail_goes_through_frames_sends_and_recoveries():
    marks, taken = trail_of(runs.tangled())
    assert (marks["item"], marks["work"], marks["idle"][0]) == (("done", 4, 0, 4), ("done", 2, 0, 2), "skipped")
    assert {"until done > item", "frame > fallback", "plan > work", "child > confirm"} <= taken
    assert not {"frame > child", "plan > idle", "confirm > after"} & taken


def test_an_arrow_between_two_visited_nodes_is_taken_only_if_it_was_chosen():
    graph = Graph(Ledger).add_node("a", writes("a")).add_node("b", writes("b")).add_node("c", writes("c"))
    graph.add_edge(START, "a").add_conditional_edges("a", lambda s: "b", ["b", "c"]).add_edge("b", "c")
    assert trail_of(run(graph.compile(), Ledger()).recording)[1] == {"start > a", "a > b", "b > c", "c > end"}


def test_nested_loops_keep_their_own_trails():
    def inner(s):
        return True

    def outer(s):
        return len(s.log) > 1

    taken = trail_of(run(loop(loop(writes("a"), until=inner), until=outer), Ledger()).recording)[1]
    assert ("until outer > a" in taken, "until inner > a" in taken) == (True, False)


def test_a_node_that_raised_and_was_recovered_is_marked_though_it_left_no_entry():
    flow = node(lambda s: 1 / 0, name="bad").recover(lambda s, error: Patch())
    marks, taken = trail_of(run(flow, Ledger()).recording)
    assert (marks["bad"][0], taken) == ("failed", {"start > bad", "bad > recover", "recover > end"})


@pytest.mark.parametrize("shape", [{}, [], {"type": "sequence", "parts": []}, {"type": "branch", "id": 1}])
def test_a_damaged_shape_is_refused(shape):
    with pytest.raises(JournalError, match="shape of its flow is damaged"):
        diagram_of(shape)


def test_an_each_of_nothing_is_passed_through():
    flow = each(lambda s: [], lambda s, item: Patch()) >> writes("a")
    assert trail_of(run(flow, Ledger()).recording)[1] == {"start > each", "each > a", "a > end"}


@pytest.mark.parametrize("seed", range(30))
def test_boxes_never_overlap_and_arrows_join_them(seed):
    chance = random.Random(seed)
    names = [f"n{number}" for number in range(chance.randint(1, 30))]
    edges = [[chance.choice([START, *names[:index]]), name, "edge"] for index, name in enumerate(names)]
    edges += [[chance.choice(names), chance.choice([*names, END]), "route"] for _ in names]
    nodes = {name: {"type": "node", "name": name, "id": name} for name in names}
    diagram = diagram_of({"type": "graph", "nodes": nodes, "edges": edges, "labels": []})
    layout = lay_out(diagram, {box: (chance.randint(10, 200), 30) for box in diagram.boxes}, lambda text: (0, 0))
    for a, b in combinations(layout.spots.values(), 2):
        assert abs(a.x - b.x) > (a.width + b.width) / 2 or abs(a.y - b.y) > 30
    for arrow in diagram.arrows:
        points = layout.routes[arrow].points
        for (x, y), spot in ((points[0], layout.spots[arrow.source]), (points[-1], layout.spots[arrow.target])):
            assert abs(x - spot.x) <= spot.width / 2 + 1e-6
            assert abs(y - spot.y) <= 15 + 1e-6
        assert all(-1e-6 <= x <= layout.width + 1e-6 for x, _ in points)


def test_a_long_flow_that_can_end_anywhere_is_drawn_in_linear_space():
    def size(count):
        graph = Graph(Ledger).add_edge(START, "0")
        for number in range(count):
            graph.add_node(str(number), lambda s: Patch(), goes_to=[END, *[str(number + 1)] * (number + 1 < count)])
        return len(as_svg(graph))

    assert size(1200) < 11 * size(120)
