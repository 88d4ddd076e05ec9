from functools import partial, reduce
from operator import rshift
from typing import Never

import attrs
import pytest

from flowcore import (
    CodecError,
    Effect,
    EffectError,
    FlowError,
    Graph,
    Handlers,
    Limits,
    MissingHandler,
    Patch,
    PatchError,
    Request,
    loop,
    node,
    parallel,
    perform,
    replay,
    run,
)
from flowcore.effects import Emit, Now
from flowcore.testing import fake
from tests.stories import Charge, Desk, Echo, Story, asks, says


@attrs.frozen
class Other:
    n: int = 0


def addresses(done):
    return [entry.address for entry in (*done.recording.visits, *done.recording.effects)]


def test_namesakes_are_numbered_and_names_are_escaped():
    done = run(says("a") >> says("b/c d") >> says("a"), Story())
    assert addresses(done) == ["a", "b%2Fc%20d", "a~2"]


def test_a_new_node_a_wrapper_or_an_emit_moves_nothing_else():
    def chatty(s):
        yield from Emit("starting")
        return Patch(log=((yield from Echo("b")),))

    before = run(asks("a") >> asks("b"), Story(), Desk().handlers)
    edited = says("new") >> (asks("a").retry().timeout(9) >> node(chatty, name="b")).named("both")
    assert set(addresses(before)) < set(addresses(run(edited, Story(), Desk().handlers)))


def test_naming():
    @node(name="given")
    def ignored(s):
        return Patch()

    assert [ignored.name, node(ignored, name="x").name, node(partial(lambda n, s: Patch(), 1)).name] == [
        "given",
        "x",
        "node",
    ]
    assert addresses(run(says("a").retry().named("b"), Story())) == ["b"]
    assert [repr(ignored), repr((ignored >> ignored).named("both"))] == ["<node given>", "<flow both>"]


async def waits(s):
    pass


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: node(waits), "Put the awaiting in a @tool"),
        (lambda: node(lambda: None), r"a function of \(state\)"),
        (lambda: node("a"), r"a function of \(state\)"),
        (lambda: node(len, name=""), "must be some text"),
        (lambda: says("a") >> waits, "not waits. Put @node on its function"),
        (lambda: run(Graph(Story), Story()), r"Call its \.compile\(\)"),
        (lambda: reduce(lambda flow, _: parallel(flow), range(1000), says("a")), "nested 60 deep"),
        (lambda: run(says("a"), Story(), {}), "must be Handlers"),
        (lambda: run(says("a"), Story(), limits=5), "must be a Limits"),
        (lambda: run(says("a"), Story(), run_id=5), "printable text"),
        (lambda: run(says("a"), Story(), observers=[waits]), "To await, use stream"),
        (lambda: Handlers().on("Echo", len), "a Request class first"),
        (lambda: Handlers().on(Echo, "reply"), "must be a function"),
        (lambda: Handlers().wrap(None), "middleware"),
    ],
)
def test_a_mistake_in_putting_things_together_says_what_to_do(make, message):
    with pytest.raises(FlowError, match=message):
        make()


def test_the_deepest_flow_allowed_runs():
    flow = reduce(lambda flow, _: parallel(flow), range(60), asks("a"))
    assert replay(flow, run(flow, Story(), Desk().handlers).recording).state.log == ("a",)


def test_a_missing_handler_and_a_wrong_state_are_found_before_the_first_effect():
    @node
    def pay(s: Story) -> Effect[Patch[Story], Charge | Now]:
        return Patch(Story, text=(yield from Charge("x")))

    desk = Desk()
    with pytest.raises(MissingHandler, match="node 'pay' makes Charge requests"):
        run(asks("a") >> pay, Story(), Handlers().on(Echo, desk.answer))
    with pytest.raises(FlowError, match="node 'pay' takes a Story, but the state is a Other"):
        run(asks("a") >> pay, Other(), desk.handlers)
    assert desk.calls == []


def test_a_missing_handler_of_a_node_with_no_annotation_is_found_at_its_request_and_not_recovered():
    with pytest.raises(MissingHandler, match="node 'a' makes Echo requests"):
        run(asks("a").recover(lambda s, error: Patch()), Story())


@pytest.mark.parametrize("declared", [Echo, Never])
def test_an_undeclared_effect_is_refused_before_it_runs(declared):
    def pay(s) -> Effect[Patch, declared]:
        yield from Now()
        return Patch(text=(yield from Charge("x")))

    desk = Desk()
    with pytest.raises(FlowError, match=r"Add Charge to its Effect\[...\]"):
        run(node(pay), Story(), desk.handlers)
    assert desk.calls == []


def test_a_handlers_wrong_reply_is_an_error_of_the_effect():
    with pytest.raises(EffectError, match="The handler of Echo must give a str: expected str, got int"):
        run(asks("a"), Story(), Handlers().on(Echo, lambda request: 42))


def test_what_is_no_request_that_can_be_recorded_is_refused():
    class Bare(Request[str]):
        pass

    for thing, error, message in [
        (5, FlowError, "Use `yield from`"),
        (Bare(), FlowError, "@attrs.frozen"),
        (Echo(5), CodecError, "cannot be recorded"),
    ]:
        with pytest.raises(error, match=message):
            run(node(lambda s, thing=thing: (yield thing)), Story(), Desk().handlers)


def test_a_handler_of_a_base_class_answers_its_subclasses_and_the_later_of_two_wins():
    @attrs.frozen
    class Shout(Echo):
        pass

    assert perform(Shout("a"), fake(Echo, "first") | fake(Echo, "second")) == "second"


def test_one_node_or_flow_alone_gives_its_patch():
    handlers = Desk().handlers
    assert perform(asks("a")(Story()), handlers) == Patch(log=("a",))
    assert perform((asks("a") >> says("b"))(Story(("old",))), handlers) == Patch(log=("a",)) + Patch(log=("b",))
    with pytest.raises(PatchError, match="Did you mean 'log'"):
        perform(node(lambda s: Patch(logs=()))(Story()))
    with pytest.raises(PatchError, match="returned None"):
        perform(node(lambda s: None)(Story()))


def test_a_chain_of_ten_thousand_nodes():
    step = node(lambda s: Patch(n=s.n + 1))
    flow = reduce(rshift, [step] * 10_000)
    done = run(flow, Other())
    assert done.state.n == replay(flow, done.recording).state.n == 10_000


def test_a_loop_of_a_million_rounds():
    flow = loop(node(lambda s: Patch(n=s.n + 1)), until=lambda s: s.n == 1_000_000)
    assert run(flow, Other(), limits=Limits(rounds=1_000_000)).state.n == 1_000_000
