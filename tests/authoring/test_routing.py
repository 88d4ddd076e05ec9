import json
from itertools import islice, pairwise

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from flowcore import LimitExceeded, Limits, replay, resume, run
from flowcore.authoring import YamlError
from tests.nodes.scripts import extracts

IN_ONE_FOLDER = [HealthCheck.function_scoped_fixture, HealthCheck.too_slow]


def visited(done):
    return [visit.node for visit in done.recording.visits]


def ir(nodes, rules, **state):
    """Each node writes its value to the field x."""
    return json.dumps(
        {
            "ir_version": "1.0.0",
            "id": "graph:test",
            "state_schema": state,
            "nodes": [{"id": id, "kind": "template", "config": {"template": x, "out": "x"}} for id, x in nodes.items()],
            "rules": [{"id": f"r{n}", "when": when, "then": then} for n, (when, then) in enumerate(rules)],
        }
    )


def goto(target):
    return {"kind": "goto", "target": target}


HALT = {"kind": "halt"}


def by_the_book(nodes, rules):
    """The nodes that run, by the plainest reading of the rules."""
    names = list(nodes)
    at, first = names[0], True
    while at:
        yield at
        facts = {"node": at, "x": nodes[at]}
        held = [then for when, then in rules if (first if when == "(initial-fact)" else when.items() <= facts.items())]
        actions, first = [action for then in held for action in then], False
        following = dict(pairwise(names)).get(at)
        at = None if HALT in actions else actions[0]["target"] if actions else following


@st.composite
def files(draw):
    values = st.sampled_from("pq")
    nodes = {f"n{n}": draw(values) for n in range(draw(st.integers(1, 7)))}
    names = st.sampled_from(list(nodes))
    both = st.fixed_dictionaries({"node": names}, optional={"x": values})
    when = st.one_of(both, both.map(dict), st.fixed_dictionaries({"x": values}), st.just("(initial-fact)"))
    action = st.integers(0, 5).flatmap(lambda n: names.map(goto) if n < 5 else st.just(HALT))
    return nodes, draw(st.lists(st.tuples(when, st.lists(action, max_size=2)), max_size=10))


@settings(max_examples=80, suppress_health_check=IN_ONE_FOLDER)
@given(files())
def test_any_rules_run_the_nodes_that_a_plain_reading_does(loaded, file):
    flow, expected = loaded(ir(*file)), list(islice(by_the_book(*file), 12))
    done = run(flow.flow, flow.State(), limits=Limits(rounds=12), raises=False)
    assert [name.removesuffix(" again") for name in visited(done)][:12] == expected
    assert done.status == "done" if len(expected) < 12 else isinstance(done.error, LimitExceeded | None)
    assert replay(flow.flow, done.recording, raises=False).last_state == done.last_state


@pytest.mark.parametrize(
    ("when", "holds"),
    [
        ("(node-id (id a))", True),
        ("(node-id (id b))", False),
        ('?n <- ( node-id (id a) )\n  (x (value "say \\"hi\\"")) ', True),
        ('(node-id (id a)) (x (value "other"))', False),
        ('(node-id (id a)) (flag (value "False"))', True),
        ({"node": "a", "n": 0, "flag": False}, True),
        ({"node": "a", "n": "0", "flag": "no"}, True),
        ({"node": "a", "n": 0, "flag": True}, False),
    ],
)
def test_a_condition_compares_fields_as_text(loaded, when, holds):
    file = loaded(ir({"a": 'say "hi"', "b": ""}, [(when, [HALT])], n="int", flag="bool"))
    assert visited(run(file.flow, file.State())) == (["a"] if holds else ["a", "b"])


@pytest.mark.parametrize(
    ("verdict", "nodes"), [("spam", ["sort"]), ("mail", ["sort", "file"]), ("odd", ["sort", "flag", "file"])]
)
def test_a_route_follows_the_verdict_or_else_the_next_node_runs(loaded, verdict, nodes):
    file = loaded("""
        state: {text: str, verdict: {route: true}}
        nodes:
          sort: {kind: classify, labels: [spam, mail, odd]}
          flag: {kind: passthrough}
          file: {kind: echo}
        routes:
          sort: {spam: done, mail: file}
    """)
    assert visited(run(file.flow, file.State(), extracts({"verdict": verdict, "confidence": 1}))) == nodes


def test_the_halt_kind_stops_nothing_and_needs_no_message_field(loaded):
    file = loaded("{nodes: {a: {kind: halt}, b: {kind: echo}, lost: {kind: echo}}, routes: {b: done}}")
    assert (visited(run(file.flow, file.State())), list(file.unreached)) == (["a", "b"], ["lost"])


def test_an_endless_loop_meets_the_limit_and_resumes_under_a_higher_one(loaded):
    file = loaded(ir({"a": "{x}x"}, [({"x": "xxxxx"}, [HALT]), ({"node": "a"}, [goto("a")])]))
    stopped = run(file.flow, file.State(), limits=Limits(rounds=3), raises=False)
    assert (type(stopped.error), stopped.last_state.x) == (LimitExceeded, "xxx")
    assert resume(file.flow, stopped.journal, stopped.id, limits=Limits()).state.x == "xxxxx"


def test_too_many_edges_or_loops_are_refused(loaded):
    nodes = {f"n{n}": "" for n in range(200)}
    with pytest.raises(YamlError, match="Give them nodes"):
        loaded(ir(nodes, [({"x": name}, [goto(name)]) for name in nodes]))
    with pytest.raises(YamlError, match="nested over"):
        loaded(ir(nodes, [({"node": "n199", "x": name}, [goto(name)]) for name in nodes]))


def test_a_rule_with_no_action_changes_nothing_and_is_checked_all_the_same(loaded):
    text = "ir_version: 1.0.0\nid: x\nnodes: [{id: a, kind: echo}, {id: b, kind: echo}]\n"
    text += "rules: [{id: r, when: {node: %s}}]"
    assert not loaded(text % "a").unreached
    with pytest.raises(YamlError, match="line 4: There is no node 'c'"):
        loaded(text % "c")
