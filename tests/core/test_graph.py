import operator
from typing import Annotated

import attrs
import pytest

from flowcore import END, START, FlowError, Graph, Patch, PatchError, WriteConflict, node, replay, run
from flowcore.events import Routed
from tests.stories import Desk, Stage, Story, asks, fails, flaky, says


def graph(edges, make=says, state=Story, **own):
    """`edges` reads "a>b b>c", with ^ for START. `own` has nodes of their own, or (node, goes_to)."""
    pairs = [edge.replace("^", START).split(">") for edge in edges.split()]
    built = Graph(state)
    for name in dict.fromkeys([*(name for pair in pairs for name in pair if name != START), *own]):
        given = own.get(name, make(name))
        built.add_node(name, *(given if isinstance(given, tuple) else [given]))
    for pair in pairs:
        built.add_edge(*pair)
    return built


def log_of(built):
    flow = built.compile()
    done = run(flow, Story(), Desk().handlers)
    assert replay(flow, done.recording).state == done.state
    return " ".join(done.state.log)


def work(s):
    return Patch(log=(f"work{s.n}{''.join(s.log)}",))


def test_branches_of_one_and_of_three_nodes_meet_once():
    assert log_of(graph("^>a ^>b b>c c>d a>J d>J")) == "a b c d J"


def test_a_skipped_branch_blocks_nothing():
    built = graph("^>router A>J B>J J>K").add_conditional_edges("router", lambda s: "A", ["A", "B"])
    assert log_of(built) == "router A J K"


def test_a_fast_branch_does_not_wait_for_a_slow_one():
    stage = Stage(graph("^>fast ^>slow fast>next", asks).compile(), Story())
    assert stage.finish("fast").finish("next").calls == ["slow"]
    assert stage.finish("slow").end().state.log == ("fast", "slow", "next")


def test_a_loop_runs_what_it_chose_outside_once_after_it():
    built = graph("^>a a>b", out=says("out"))
    built.add_conditional_edges("b", lambda s: ["out", "a"] if len(s.log) < 4 else END, ["a", "out", END])
    assert log_of(built) == "a b a b out"


def test_conditional_edges_can_map_keys_to_nodes():
    built = graph("^>a", b=says("b")).add_conditional_edges("a", lambda s: bool(s.log), {True: "b", False: END})
    assert log_of(built) == "a b"


def test_goto_replaces_the_edges_for_that_visit():
    hop = node(lambda s: Patch(log=("hop",)).goto("hop") if not s.log else Patch(log=("hop",)))
    assert log_of(graph("^>hop hop>last", hop=(hop, ["hop"]))) == "hop hop last"


def test_a_flow_can_be_a_node_and_goto_from_inside():
    inner = says("a") >> node(lambda s: Patch().goto("c"))
    built = graph("^>both both>b", both=(inner, "c"), c=says("c"))
    assert log_of(built) == "a c"
    assert run(built.compile(), Story()).recording.visits[0].address == "both/a"


@pytest.mark.parametrize(
    ("sends", "expected"), [([], "reduce"), ([1], "work1x reduce"), ([2, 1], "work2x work1x reduce")]
)
def test_sends_run_one_copy_each_on_a_private_state_and_count_as_one_visit(sends, expected):
    split = node(lambda s: Patch().send("work", *(Patch(n=n, log=("x",)) for n in sends)))
    built = graph("^>split work>reduce", split=(split, ["work"]), work=work)
    assert log_of(built) == expected
    assert run(built.compile(), Story()).state.n == 0


def test_sends_from_two_nodes_merge_in_their_order_whichever_finishes_first():
    def sender(name, n):
        return asks(name) >> node(lambda s: Patch().send("work", Patch(n=n).replace(log=())))

    flow = graph("^>a ^>b", a=(sender("a", 1), ["work"]), b=(sender("b", 2), ["work"]), work=work).compile()
    assert Stage(flow, Story()).finish("b").finish("a").end().state.log == ("a", "b", "work1", "work2")


def test_only_nodes_of_which_neither_is_upstream_conflict():
    def overwrites(name):
        return lambda s: Patch(text=name)

    idle = node(lambda s: Patch())
    assert run(graph("^>a a>b ^>c", overwrites, c=idle).compile(), Story()).state.text == "b"
    with pytest.raises(WriteConflict, match="'b' and 'c' both wrote 'text'"):
        run(graph("^>a a>b ^>c", overwrites, a=idle).compile(), Story())


def test_the_recording_has_what_a_custom_reducer_made_of_each_join():
    @attrs.frozen
    class Sum:
        n: Annotated[int, operator.add] = 0

    flow = graph("^>a ^>b a>j b>j ^>c", lambda name: lambda s: Patch(n=0 if name == "j" else 1), Sum).compile()
    done = run(flow, Sum())
    assert (done.state.n, done.recording.state_after("joins:j")["n"]) == (3, 2)


def test_a_graph_of_thousands_of_nodes_needs_no_recursion():
    chain = " ".join(f"n{i}>n{i + 1}" for i in range(3000))
    assert len(run(graph(f"^>n0 ^>beside {chain}").compile(), Story()).state.log) == 3002


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Graph(Story()), "the class of its state"),
        (lambda: graph("^>a").add_node("a", says("a")), "already has a node 'a'"),
        (lambda: graph("^>first").add_edge("frist", END), "'frist', which is no node.* Did you mean 'first'"),
        (lambda: graph("^>a", a=(says("a"), ["b"])), "'b', which is no node"),
        (lambda: graph("^>a").add_edge("a", START), "START has none in"),
        (lambda: graph("a>b"), r"add_edge\(START, name\)"),
        (lambda: graph("^>a b>a"), "Nothing leads from START to 'b'"),
        (lambda: graph("^>a").add_conditional_edges("a", len, []), "have no targets"),
        (lambda: graph("^>a a>b b>a a>out"), "'a' is in a loop.* To run it every round"),
        (lambda: graph("^>a ^>b a>j b>j j>a j>b"), "entered at 'a' and 'b' at once. Put one node at its head"),
    ],
)
def test_a_malformed_graph_is_refused_when_built(make, message):
    with pytest.raises(FlowError, match=message):
        make().compile()


def test_a_route_to_an_undeclared_target_names_the_targets():
    with pytest.raises(FlowError, match="chose 'c', which is not one of their targets: 'b', '__end__'"):
        log_of(graph("^>a", b=says("b")).add_conditional_edges("a", lambda s: "c", ["b", END]))
    with pytest.raises(FlowError, match=r"goto\('c'\).* has goes_to=\['b'\]"):
        log_of(graph("^>a", a=(lambda s: Patch().goto("c"), ["b"]), b=says("b")))
    with pytest.raises(PatchError, match="can only hold writes"):
        log_of(graph("^>a", a=(lambda s: Patch().send("b", Patch().goto("b")), ["b"]), b=says("b")))


def routes_told(graph):
    events = []
    run(graph.compile(), Story(), observers=[events.append])
    return [(event.address, event.targets) for event in events if isinstance(event, Routed)]


def test_a_goto_that_was_undone_is_not_announced():
    pick = node(lambda s: Patch().goto("b"), name="pick")
    first = (pick >> fails("bad", flaky())).recover(lambda s, e: Patch().goto("c"))
    graph = Graph(Story).add_node("a", first, goes_to=["b", "c"]).add_node("b", says("b")).add_node("c", says("c"))
    assert routes_told(graph.add_edge(START, "a")) == [("a", ("c",))]


def test_the_gotos_of_sent_copies_are_announced_once():
    graph = Graph(Story).add_node("s", lambda s: Patch().send("a", Patch(n=1), Patch(n=2)), goes_to=["a"])
    graph = graph.add_node("a", lambda s: Patch().goto("b"), goes_to=["b"]).add_node("b", says("b"))
    assert routes_told(graph.add_edge(START, "s")) == [("a", ("b",))]
