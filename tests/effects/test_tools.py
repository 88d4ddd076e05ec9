from datetime import date
from typing import Annotated, Literal

import attrs
import pytest
from annotated_types import Ge

from flowcore import Patch, node, perform, replay, resume, run
from flowcore.core import EffectError, FlowError, Handlers
from flowcore.effects import INJECTED, AskHuman, CallTool, Chat, Injected, ToolCall, bind_call, standard_tool, std, tool
from flowcore.handlers import toolbox


@tool(approve=True)
def refund(order: Annotated[int, Ge(1)], speed: Literal["slow", "fast"] = "slow", *, paid: Injected[list] = INJECTED):
    """Pay an order back.

    Args:
        order: The order's number.
    """
    paid.append(order)
    return "paid"


@tool(safe_to_repeat=True)
def next_day(day: date) -> date:
    return date.fromordinal(day.toordinal() + 1)


def test_a_model_is_told_of_a_tool_from_its_signature_and_docstring():
    [spec] = Chat("Hello", tools=[refund]).tools
    assert (spec.name, spec.description) == ("refund", "Pay an order back.")
    assert spec.parameters == {
        "type": "object",
        "properties": {
            "order": {"type": "integer", "minimum": 1, "description": "The order's number."},
            "speed": {"type": "string", "enum": ["slow", "fast"], "default": "slow"},
        },
        "required": ["order"],
        "additionalProperties": False,
    }


def test_calling_a_tool_builds_a_request_of_json_data():
    call = next_day(date(2024, 2, 28))
    assert call == CallTool("next_day", {"day": "2024-02-28"})
    assert perform(call, toolbox(next_day)) == date(2024, 2, 29)
    assert (call.is_safe(), refund.request(1).is_safe()) == (True, False)


def test_a_result_is_told_to_a_model_as_text_or_json_with_no_html_escaping():
    assert next_day(date(2024, 2, 28)).observation(date(2024, 2, 29)) == "2024-02-29"
    assert CallTool("any").observation({"a": "<é> & co"}) == '{"a": "<é> & co"}'


@pytest.mark.parametrize(
    ("name", "arguments", "says"),
    [
        ("refnud", {}, "Did you mean 'refund'?"),
        ("std_shell", {"command": "true"}, "There is no tool"),
        ("refund", '{"order": ', "not valid JSON"),
        ("refund", "[" * 100_000, "not valid JSON"),
        ("refund", "[1]", "one JSON object"),
        ("refund", {}, "'order' is missing"),
        ("refund", {"order": "7"}, "Argument 'order'"),
        ("refund", {"order": True}, "Argument 'order'"),
        ("refund", {"order": 0}, "at least 1"),
        ("refund", {"order": 1, "speed": "now"}, "'slow', 'fast'"),
        ("refund", {"order": 1, "paid": []}, "no argument 'paid'"),
    ],
    ids=lambda value: str(value)[:20],
)
@pytest.mark.usefixtures("collector_off")
def test_a_bad_call_by_a_model_gives_an_error_for_it_and_no_request(name, arguments, says):
    with pytest.raises(EffectError) as caught:
        bind_call(ToolCall("1", name, arguments), [refund])
    assert says in caught.value.message


def test_a_models_call_keeps_the_need_for_approval():
    request = bind_call(ToolCall("1", "refund", '{"order": 7}'), [refund])
    assert next(request.approval()) == AskHuman('Run refund with {"order": 7, "speed": "slow"}?', bool)


@pytest.mark.parametrize("call", [refund.request(7), CallTool("refund", {"order": 7})])
def test_a_request_that_skipped_its_approval_does_not_run(call):
    paid = []
    with pytest.raises(EffectError, match="needs a person's approval"):
        perform(call, toolbox(refund, deps={"paid": paid}))
    assert paid == []


@pytest.mark.parametrize(
    ("mistake", "says"),
    [
        (lambda: refund("7"), "Argument 'order'"),
        (lambda: refund(ordre=7), "Did you mean 'order'"),
        (lambda: refund(1, order=1), "given twice"),
        (lambda: refund(1, "slow", []), "2 positional"),
        (lambda: tool("name"), "by keyword"),
        (lambda: tool(lambda *words: 0), "named parameters"),
        (lambda: tool(lambda: (yield), capability="shop:refund"), "yields"),
        (lambda: standard_tool("std.shell@2"), "Did you mean 'std.shell@1'"),
    ],
)
def test_a_programmers_mistake_is_named(mistake, says):
    with pytest.raises(FlowError, match=says):
        mistake()


def test_a_parameter_that_json_cannot_carry_points_to_injected():
    @tool
    def query(handlers: Handlers) -> None: ...

    with pytest.raises(FlowError, match="Injected"):
        Chat("Hello", tools=[query])


def test_any_name_becomes_one_that_providers_accept_and_names_stay_distinct():
    names = [tool(name=name)(lambda: 0).spec.name for name in ("天气", "天候", "a" * 70, "a" * 71, "1 a.b")]
    assert len(set(names)) == 5
    assert all(name.isascii() and name.isidentifier() and len(name) <= 64 for name in names)


def test_a_standard_tool_is_found_by_its_id_and_offered_under_a_plain_name():
    assert standard_tool("std.web_search") is standard_tool("std.web_search@1") is std.web_search
    request = bind_call(ToolCall("1", "std_calculator", {"expression": "6 * 7"}), std.STANDARD_TOOLS.values())
    assert perform(request, toolbox()) == {"result": 42}


@attrs.frozen
class Case:
    outcome: str = ""


@node
def settle(state):
    try:
        return Patch(outcome=(yield from refund(7)))
    except EffectError as error:
        return Patch(outcome=error.kind)


@pytest.mark.parametrize(("answer", "outcome", "payments"), [(True, "paid", [7]), (False, "refused", [])])
def test_a_tool_that_needs_approval_pauses_the_run_and_runs_only_on_a_yes(tmp_path, answer, outcome, payments):
    paid, journal = [], tmp_path / "runs.db"
    handlers = toolbox(refund, deps={"paid": paid})
    paused = run(settle, Case(), handlers, journal=journal)
    assert (paused.status, paid) == ("paused", [])
    done = resume(settle, journal, paused.id, handlers, answers={paused.pending[0].id: answer})
    assert done.state.outcome == replay(settle, done.recording).state.outcome == outcome
    assert paid == payments
