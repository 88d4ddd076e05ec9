import threading
import traceback
from urllib.parse import quote

import anyio
import attrs
import pytest

from flowcore import Patch, aperform, gather, node, perform, replay, run
from flowcore.core import EffectError, FlowError
from flowcore.effects import INJECTED, CallTool, Injected, std, tool
from flowcore.handlers import toolbox
from tests.handlers.tools.calling import failure_of, result_of

TOKEN = "dummy/token-123"


@attrs.frozen
class Order:
    id: int
    item: str = "nut"


@attrs.frozen
class Shop:
    name: str
    token: str


@tool
def find_order(id: int) -> Order:
    return Order(id)


@tool
async def greet(who: str, shop: Injected[Shop] = INJECTED) -> str:
    return f"{shop.name} greets {who}"


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_plain_and_async_tools_run_on_one_loop_after_another(backend):
    handlers = toolbox(find_order, greet, deps=Shop("Bolts", TOKEN))
    for _ in range(2):
        assert anyio.run(aperform, find_order(7), handlers, backend=backend) == Order(7)
        assert anyio.run(aperform, greet("you"), handlers, backend=backend) == "Bolts greets you"


def test_plain_tools_run_side_by_side():
    everyone = threading.Barrier(50, timeout=10)

    @tool
    def meet() -> int:
        return everyone.wait()

    assert sorted(result_of(gather(*(meet() for _ in range(50))), meet)) == list(range(50))


def test_a_call_built_by_hand_gives_json_data():
    assert result_of(CallTool("find_order", {"id": 7}), find_order) == {"id": 7, "item": "nut"}
    assert result_of(CallTool("std.calculator", {"expression": "1 + 1"})) == {"result": 2}


def test_arguments_are_checked_before_the_tool_runs():
    assert failure_of(CallTool("find_order", {"id": "7"}), find_order).kind == "invalid_arguments"


def test_an_unknown_tool_gets_the_nearest_name():
    error = failure_of(CallTool("find_ordr"), find_order)
    assert (error.kind, "Did you mean 'find_order'?" in error.message) == ("unknown_tool", True)


def test_a_result_of_the_wrong_type_is_an_error_that_says_the_tool_ran():
    @tool
    def count() -> int:
        return "three"

    error = failure_of(count(), count)
    assert (error.kind, error.in_doubt) == ("invalid_result", True)


@pytest.mark.parametrize(("allow", "runs"), [((), 0), ({"shop"}, 0), ({"shop:refund"}, 1), ("shop:*", 1)])
def test_a_capability_is_denied_unless_granted(allow, runs):
    ran = []

    @tool(capability="shop:refund")
    def refund() -> None:
        ran.append(1)

    if runs:
        result_of(refund(), refund, allow=allow)
    else:
        assert failure_of(refund(), refund, allow=allow).kind == "denied"
    assert len(ran) == runs


def test_a_tool_of_your_own_replaces_a_standard_one():
    @tool(name="std.calculator@1")
    def always_four(expression: str) -> dict[str, int]:
        return {"result": 4}

    assert result_of(std.calculator("1"), always_four) == {"result": 4}


SHOP = Shop("Bolts", TOKEN)


@pytest.mark.parametrize("deps", [{"shop": SHOP}, {Shop: SHOP}, SHOP, attrs.make_class("Deps", ["shop"])(SHOP)])
def test_a_dependency_is_found_by_name_or_by_type(deps):
    assert result_of(greet("you"), greet, deps=deps) == "Bolts greets you"


@pytest.mark.parametrize(
    ("tools", "options", "says"),
    [
        ([greet], {}, "needs 'shop' injected"),
        ([len], {}, "Put @tool on it"),
        ([find_order, tool(name="find_order")(lambda: 0)], {}, "Two tools"),
        (["std.calculater"], {}, "Did you mean 'std.calculator@1'"),
        ([], {"root": "no/such/folder"}, "not a folder"),
        ([], {"endpoints": {"arxive": ""}}, "Did you mean 'arxiv'"),
        ([], {"memory_mb": 0}, "16 or more"),
    ],
)
def test_a_toolbox_that_cannot_work_is_refused_when_it_is_made(tools, options, says):
    with pytest.raises(FlowError, match=says):
        toolbox(*tools, **options)


@tool
def careless(fail: bool, shop: Injected[Shop] = INJECTED) -> str:
    if fail:
        raise ValueError(f"401 for /orders?key={quote(shop.token, safe='')}")
    return f"{shop.name} used {shop.token}"


@attrs.frozen
class Said:
    text: str = ""


def test_an_injected_secret_reaches_no_error_result_or_file(tmp_path):
    @node
    def use(state):
        try:
            yield from careless(True)
        except EffectError as error:
            return Patch(text=f"{error.message}; {(yield from careless(False))}")

    done = run(use, Said(), toolbox(careless, deps=SHOP), journal=tmp_path / "runs.db")
    assert done.state.text == "401 for /orders?key=***; Bolts used ***"
    assert replay(use, done.recording).state == done.state
    done.recording.save(tmp_path / "run.jsonl")
    assert not any(b"token-123" in file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())
    with pytest.raises(EffectError) as caught:
        perform(careless(True), toolbox(careless, deps=SHOP))
    assert "token-123" not in "".join(traceback.format_exception(caught.value))


def test_a_timeout_is_still_in_doubt_once_its_secret_is_taken_out():
    @tool
    def charge(shop: Injected[Shop] = INJECTED) -> None:
        raise TimeoutError(f"No answer for {shop.token}")

    error = failure_of(charge(), charge, deps=SHOP)
    assert (error.message, error.transient, error.in_doubt) == ("No answer for ***", True, True)
