"""Failures in Chromium: the error, its line, the state that its node had, and no sign of what did not happen."""

from datetime import date
from typing import Annotated, Literal

import attrs
import pytest
from playwright.sync_api import expect

from flowcore import (
    START,
    EffectError,
    Graph,
    Journal,
    Patch,
    Recording,
    append,
    each,
    gather,
    node,
    parallel,
    resume,
    retry,
    run,
    subflow,
    timeout,
)
from flowcore.effects import AskHuman, CallTool, Chat, Message, Reply, Search, Sleep, ToolCall, tool
from flowcore.journal import Raised
from flowcore.nodes import agent
from flowcore.steps import react
from flowcore.testing import fake
from tests.viewer.browser import listed, select, selected, shell
from tests.viewer.runs import Talk

pytestmark = pytest.mark.services


@attrs.frozen
class State:
    name: str = "Ada"
    log: Annotated[tuple[str, ...], append] = ()


def writes(name):
    return node(lambda s: Patch(log=(name,)), name=name)


def tell(s):
    """Its error says what it really received."""
    yield from Search("anything")
    raise ValueError(f"{s.name} {' '.join(s.log)}")


def shrug(s, error):
    return Patch()


def sending():
    graph = Graph(State).add_node("plan", lambda s: Patch().send("tell", Patch(name="Bo")), goes_to=["tell"])
    return graph.add_node("tell", tell).add_edge(START, "plan").compile()


FAILING = {
    "beside another": (writes("a") >> parallel(node(tell), writes("b")), "Ada a"),
    "after a join": (parallel(writes("a"), writes("b")) >> parallel(writes("c"), node(tell)), "Ada a b"),
    "first in a subflow": (writes("a") >> subflow(node(tell), lambda s: State("Cy", ("own",))), "Cy own"),
    "a copy that was sent": (writes("a") >> sending(), "Bo a"),
    "recovered": (writes("a") >> (writes("b") >> node(tell)).recover(shrug) >> writes("c"), "Ada a b"),
}


def test_a_failure_shows_the_state_that_its_node_received(visit):
    for case, (flow, seen) in FAILING.items():
        page = visit(run(flow, State(), fake(Search, ()), raises=False))
        page.locator(".row.node.failed", has=page.get_by_text("tell", exact=True)).last.click()
        expect(page.locator("#details .error")).to_have_text(f"ValueError: {seen}")
        assert page.inner_text("[data-part=state] h3") == "State that it received"
        assert page.locator("[data-part=state] .text").all_inner_texts() == seen.split(), case
        assert page.inner_text(".trace").endswith(f"test_failures.py:{tell.__code__.co_firstlineno + 3} in tell")


def test_a_timeout_does_not_blame_a_node_that_finished(visit):
    def slow(s):
        yield from Sleep(60)

    page = visit(run((writes("quick") >> node(slow)).timeout(0.01), State(), raises=False))
    assert selected(page) == "timeout:quick"
    assert page.locator(".row.node.failed").count() == 0


def test_an_older_recording_says_that_it_lacks_that_state(visit):
    entries = run(FAILING["beside another"][0], State(), fake(Search, ()), raises=False).recording.entries
    page = visit(Recording(entry for entry in entries if not isinstance(entry, Raised)))
    expect(page.locator("#details")).to_contain_text("does not say what state the node received")
    assert page.locator("[data-part=state]").count() == 0


def test_a_finished_run_shows_the_failures_that_it_caught(visit):
    def picky(s):
        if (yield from Chat("A number?")).text == "x":
            raise EffectError("That is no number.", kind="invalid", transient=True)
        return Patch()

    def broken(s):
        return {}["price"]

    flow = (node(picky).retry(delay=0) >> node(broken).recover(shrug)).named("inner") >> writes("after")
    page = visit(run(flow, State(), fake(Chat, "x", "1")))
    errors = []
    for _ in range(2):
        page.get_by_role("button", name="2 failures caught").click()
        errors.append(page.inner_text("#details .error"))
    assert sorted(errors) == ["KeyError: 'price'", "invalid: That is no number."]
    assert page.locator("#graph .frame.failed").count() == 0


def test_an_error_that_a_node_retried_within_itself_is_shown(visit):
    def number():
        if (yield from Chat("A number?")).text == "x":
            raise EffectError("That is no number.", kind="invalid", transient=True)

    def picky(s):
        yield from retry(number, delay=0)
        return Patch()

    page = visit(run(node(picky), State(), fake(Chat, "x", EffectError("Busy.", transient=True), "1")))
    page.keyboard.press("Home")
    page.get_by_role("button", name="2 failures caught").click()
    expect(page.locator("#details .error")).to_have_text("invalid: That is no number.")
    assert page.inner_text(".trace").endswith(f"test_failures.py:{number.__code__.co_firstlineno + 2} in number")


def test_a_failure_that_a_resume_went_past_is_told_as_past(visit):
    journal = Journal()
    failed = run(node(lambda s: 1 / 0, name="step"), State(), journal=journal, raises=False)
    resume(writes("step"), journal, failed.id, state_type=State)
    page = visit(journal.recording(failed.id))
    select(page, "step")
    expect(page.locator("#details")).to_contain_text("It failed before the resume.ZeroDivisionError")
    assert page.locator(".failed").count() == 0


@tool
def weather(city: str) -> str:
    """The weather in a city."""
    return "Sunny."


def calling(*arguments):
    return Reply("", tuple(ToolCall(f"call_{number}", "weather", one) for number, one in enumerate(arguments)))


def in_one_node(s):
    yield from react("Weather?", [weather], max_iters=2)
    return Patch()


@pytest.mark.parametrize("flow", [agent([weather]), node(in_one_node)])
def test_a_call_that_was_rejected_has_a_row_and_one_that_failed_has_only_its_own(visit, flow):
    handlers = fake(Chat, calling({"town": "Ghent"}, {"city": "Oz"}), "Sorry.") | fake(CallTool, EffectError("No Oz."))
    page = visit(run(flow, Talk((Message("user", "Weather?"),)), handlers))
    page.locator(".row.rejected").click()
    expect(page.locator("#details .error")).to_contain_text("city")
    expect(page.locator("[data-part=request-0] .tree")).to_have_text("townGhent")
    assert page.locator(".row.effect.failed").count() == 1
    expect(page.locator("#runs")).to_contain_text("2 failures caught")


def notes(page):
    return page.locator("#graph .note").all_text_contents()


def test_the_graph_counts_what_happened_and_not_what_might_have(visit):
    assert "tries" not in visit(run(writes("once").retry(), State())).text_content("#graph")

    def item(s, number):
        return Patch(log=(str(1 / (number - 1340)),))

    assert notes(visit(run(each(lambda s: range(1341), item), State(), raises=False))) == ["×1,341, 1 failed"]


@attrs.frozen
class Refund:
    amount: int
    way: Literal["card", "voucher"]
    on: date
    note: str = ""


@node
def confirm(s: State):
    refund, size = yield from gather(
        timeout(3600, AskHuman("How much?", Refund)), AskHuman("Which size?", Literal["small", "it's large"])
    )
    return Patch(log=(f"{refund.amount} {refund.way} {refund.on:%d} {refund.note}", size))


def test_a_cancelled_run_asks_for_nothing(visit):
    journal = Journal()
    journal.cancel(run(confirm, State(), journal=journal, run_id="r").id)
    page = visit(journal.recording("r"))
    for address in listed(page):
        select(page, address)
        assert page.locator(".waiting, .unfinished, form").count() == 0
    assert notes(page) == ["cancelled"]


def test_a_question_has_its_choices_its_deadline_and_a_command_that_answers_it(view, tmp_path):
    def answer(fill):
        page = view("r", "--journal", "my runs.db")
        fill(page)
        page.locator(".ask .copy").click()
        expect(page.locator(".ask .copy")).to_have_text("Copied")
        return shell(page.evaluate("navigator.clipboard.readText()"), tmp_path)

    def refund(page):
        expect(page.locator(".ask")).to_contain_text("answer by")
        page.get_by_label("amount").fill("40")
        page.get_by_label("voucher").check()
        page.locator("input[type=date]").fill("2027-03-09")
        page.get_by_label("note").press_sequentially("just $(this) 'once'")
        assert selected(page) == "confirm/arm:0.0/AskHuman#0"

    def size(page):
        assert page.locator(".choices label").all_inner_texts() == ["small", "it's large"]
        expect(page.locator(".ask")).not_to_contain_text("answer by")
        page.get_by_label("it's large").check()

    with Journal(tmp_path / "my runs.db") as journal:
        run(confirm, State(), journal=journal, run_id="r", meta={"flow": f"{__name__}:confirm"})
    assert answer(refund).returncode == 3
    assert """log: ["40 voucher 09 just $(this) 'once'", "it's large"]""" in answer(size).stdout
