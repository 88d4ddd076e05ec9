"""Tools as people write them, and tools that they already have."""

import base64
import dataclasses
import json
from decimal import Decimal
from typing import Annotated, Any, Literal, NotRequired, TypedDict

import attrs
import pytest
from annotated_types import Ge, Le, MultipleOf, Predicate
from langchain_core import tools as langchain
from pydantic import AfterValidator, BaseModel, Field, HttpUrl, JsonValue

from flowcore import EffectError, FlowError, Journal, append, perform, replay, resume, run
from flowcore.effects import INJECTED, CallTool, Chat, File, Image, Injected, Message, Reply, Tool, ToolCall, tool
from flowcore.handlers import toolbox
from flowcore.nodes import agent
from flowcore.testing import fake

PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(256))
Json = int | list["Json"]


@attrs.frozen
class Talk:
    messages: Annotated[tuple[Message, ...], append] = ()


START = Talk((Message("user", "Go ahead."),))


def calling(used, arguments):
    return fake(Chat, lambda chat: "Done." if chat.messages[-1].role == "tool" else wish(used, arguments))


def wish(used, arguments):
    return Reply(tool_calls=(ToolCall("c", used.spec.name, arguments),))


def told(used, arguments, gate=None, **options):
    """The content of the message that answers a model's call."""
    done = run(agent([used], gate=gate), START, calling(used, arguments) | toolbox(used, **options))
    return done.state.messages[2].content


def seen_by_gate(used, arguments):
    seen = []
    told(used, arguments, lambda state, call: seen.append(call.arguments) or "deny")
    return seen[0]


def taking(tp):
    """A tool with the one parameter `x`, and the list of what it has been given."""
    got = []

    def take(x):
        got.append(x)

    take.__annotations__ = {"x": tp}
    return tool(take), got


def test_a_field_as_a_default_describes_bounds_and_fills_its_parameter():
    @tool
    def forecast(
        town: str = Field(description="Where."),
        days: int = Field(3, le=7),
        notes: list[str] = Field(default_factory=list),  # noqa: B008
    ) -> str:
        return f"{town} {days} {notes}"

    assert forecast.spec.parameters["required"] == ["town"]
    assert forecast.spec.parameters["properties"]["town"] == {"type": "string", "description": "Where."}
    assert forecast.spec.parameters["properties"]["days"] == {"type": "integer", "maximum": 7, "default": 3}
    assert told(forecast, {"town": "Leeds"}) == perform(forecast("Leeds"), toolbox(forecast)) == "Leeds 3 []"
    assert "less than or equal to 7" in told(forecast, {"town": "Leeds", "days": 8})
    assert seen_by_gate(forecast, {"town": "Leeds"}) == {"town": "Leeds", "days": 3}


def test_a_field_inside_annotated_may_have_the_default():
    take, got = taking(Annotated[int, Field(default=3, ge=1)])
    assert "did not run" in told(take, {"x": 0})
    told(take, {})
    assert got == [3]


class Shelf:
    size = 5

    def __init__(self, nails):
        self.nails = nails

    @tool
    def count(self, times: int = 1) -> int:
        return self.nails * times

    @tool
    @classmethod
    def width(cls) -> int:
        return cls.size

    @tool
    @staticmethod
    def double(n: int) -> int:
        return 2 * n


def test_a_method_is_bound_and_the_model_is_not_asked_for_self():
    shelf = Shelf(40)
    assert (
        list(shelf.count.spec.parameters["properties"]) == list(Shelf.count.spec.parameters["properties"]) == ["times"]
    )
    assert [told(shelf.count, {"times": 2}), told(Shelf(1).count, {}), told(Shelf.count, {}, deps=shelf)] == [
        "80",
        "1",
        "40",
    ]
    assert [told(Shelf.width, {}), told(shelf.double, {"n": 2})] == ["5", "4"]
    assert perform(shelf.count(2), toolbox(shelf.count, shelf.count)) == 80
    with pytest.raises(FlowError, match="Two tools are named 'count'"):
        toolbox(shelf.count, Shelf(1).count)


def test_annotations_may_name_local_classes_themselves_and_what_only_type_checkers_know():
    @dataclasses.dataclass
    class Place:
        town: str

    @tool
    def visit(places: "list[Place]", tree: Json, db: "Injected[Session]" = INJECTED) -> "Place":  # noqa: F821
        return Place(f"{places[0].town} {tree} {db}")

    arguments = {"places": [{"town": "Oban"}], "tree": [[[[1]]]]}
    assert told(visit, arguments, deps={"db": 7}) == '{"town": "Oban [[[[1]]]] 7"}'


class Whole(BaseModel):
    order: int


class Part(BaseModel):
    order: int
    cents: int


class Stars(TypedDict):
    n: NotRequired[Annotated[int, Le(5)]]


@pytest.mark.parametrize(
    ("tp", "data", "value"),
    [
        (Whole | Part, {"order": 7, "cents": 250}, Part(order=7, cents=250)),
        (JsonValue, {"a": [{"$set": [1]}]}, {"a": [{"$set": [1]}]}),
        (Any, {"$tuple": [1]}, {"$tuple": [1]}),
        (dict[str, Any], {"$dict": [[1, 2]]}, {"$dict": [[1, 2]]}),
        (dict[str, Any] | Whole, {"$as": "Whole", "value": {"order": 1}}, {"$as": "Whole", "value": {"order": 1}}),
        (dict[int, bool], {"1": True}, {1: True}),
        (HttpUrl, "https://example.com/", HttpUrl("https://example.com/")),
        (Annotated[int, AfterValidator(lambda euros: euros * 100)], 5, 500),
        (Annotated[float, MultipleOf(0.1)], 0.3, 0.3),
    ],
)
def test_a_models_json_becomes_the_declared_value_and_is_never_read_as_tags(tp, data, value):
    take, got = taking(tp)
    told(take, {"x": data})
    assert got == [value]


@pytest.mark.parametrize(
    ("tp", "data"),
    [
        (Annotated[int, Ge(1)] | str, 0),
        (tuple[Annotated[int, Ge(1)], str], [0, ""]),
        (Annotated[Decimal, Le(5)], "5.5"),
        (Annotated[int, MultipleOf(5)], 7),
        (Annotated[str, Predicate(str.islower)], "A"),
        (Stars, {"n": 6}),
        (int, {"$int": "0x1"}),
    ],
)
def test_bounds_hold_wherever_they_are(tp, data):
    take, got = taking(tp)
    assert "did not run" in told(take, {"x": data})
    assert got == []


@attrs.frozen
class Price:
    cents: int = attrs.field(converter=lambda euros: round(euros * 100))


class Update(BaseModel):
    name: str | None = None
    email: str | None = None


Approve, Cancel = (
    attrs.make_class(name, {"order": attrs.field(type=int)}, frozen=True) for name in ("Approve", "Cancel")
)


@pytest.mark.parametrize(
    ("tp", "value", "shown"),
    [
        (Price, Price(5), {"cents": 500}),
        (Approve | Cancel, Cancel(7), {"order": 7}),
        (Any, {"$set": (1, b"a")}, {"$set": [1, "YQ=="]}),
        (Update, Update(name="Ann"), {"name": "Ann", "email": None}),
    ],
)
def test_a_python_caller_s_value_arrives_as_it_is_and_is_shown_as_plain_json(tp, value, shown):
    take, got = taking(tp)
    assert take(value).arguments == {"x": shown}
    perform(take(value), toolbox(take))
    assert got == [value]
    assert getattr(got[0], "model_fields_set", None) == getattr(value, "model_fields_set", None)


def test_middleware_that_changes_an_argument_is_obeyed():
    take, got = taking(Approve | Cancel)
    perform(attrs.evolve(take(Cancel(7)), arguments={"x": {"order": 8}}), toolbox(take))
    assert [action.order for action in got] == [8]


def test_a_result_reaches_a_model_or_a_call_by_hand_without_tags():
    @tool
    def find() -> tuple[Approve | Cancel, dict[int, Any]]:
        return Cancel(7), {1: {"$set": {2}}}

    wanted = [{"order": 7}, {"1": {"$set": [2]}}]
    assert json.loads(told(find, {})) == perform(CallTool("find"), toolbox(find)) == wanted


@pytest.mark.parametrize(
    "section",
    [
        "Args:\n    order: Its number,\n        in full.\n",
        "Parameters\n----------\norder : int\n    Its number,\n    in full.\n",
        ":param order: Its number,\n    in full.\n:type order: int\n",
    ],
)
def test_a_docstring_keeps_all_but_its_parameters(section):
    def refund(order: int): ...

    rest = "Returns\n-------\nstr\n    A receipt." if "---" in section else "Only for orders of this year."
    refund.__doc__ = f"Pay an order back.\n\n{section}\n{rest}"
    spec = tool(refund).spec
    assert spec.description == f"Pay an order back.\n\n{rest}"
    assert spec.parameters["properties"]["order"]["description"] == "Its number, in full."


class Report(BaseModel, arbitrary_types_allowed=True):
    chart: Image


@pytest.mark.parametrize(
    ("returns", "result", "text"),
    [
        (Image, Image(PNG), "[image 1: image/png]"),
        (Any, {"chart": Image(PNG)}, '{"chart": "[image 1: image/png]"}'),
        (list[str | Image], ["Sales", Image(PNG)], '["Sales", "[image 1: image/png]"]'),
        (Report, Report(chart=Image(PNG)), '{"chart": "[image 1: image/png]"}'),
    ],
)
def test_an_image_in_a_result_reaches_the_model_as_one(returns, result, text, tmp_path):
    def draw():
        return result

    draw.__annotations__ = {"return": returns}
    flow = agent([used := tool(draw)])
    done = run(flow, START, calling(used, {}) | toolbox(used), journal=tmp_path / "runs.db")
    assert done.state.messages[2].content == (text, Image(PNG))
    assert replay(flow, Journal(tmp_path / "runs.db").recording(done.id), state_type=Talk).state == done.state


SCHEMA = {"properties": {"order": {"type": "integer"}, "cents": {"default": 500}}, "required": ["order"]}


def test_any_function_is_a_tool_with_a_schema():
    async def pay(**arguments):
        return [Part(**arguments), File(b"%PDF", name="receipt.pdf")]

    refund = Tool.from_schema("refund", "Pay back.", SCHEMA, pay)
    assert (refund.spec.description, refund.spec.parameters) == ("Pay back.", {"type": "object", **SCHEMA})
    text = '[{"order": 7, "cents": 500}, "[file 1: receipt.pdf]"]'
    assert told(refund, {"order": 7}) == (text, File(b"%PDF", name="receipt.pdf"))
    assert "'7' is not of type 'integer'" in told(refund, {"order": "7"})
    assert seen_by_gate(refund, {"order": 7}) == {"order": 7, "cents": 500}


@pytest.mark.parametrize("schema", [{"properties": 1}, {"type": "string"}, "order", None])
def test_what_is_no_schema_of_arguments_is_refused(schema):
    with pytest.raises(FlowError, match="tool 'refund'"):
        Tool.from_schema("refund", "", schema, print)


def test_a_langchain_tool_runs_under_an_agent_with_approval_and_replays(tmp_path):
    paid = []

    @langchain.tool
    def refund(order: int, cents: int = 500, how: Literal["card", "cash"] = "card") -> str:
        """Pay an order back."""
        paid.append((order, cents))
        return "Paid."

    used = tool(refund, approve=True)
    flow, handlers, journal = agent([used]), calling(used, {"order": 7}) | toolbox(used), Journal(tmp_path / "runs.db")
    assert (used.spec.name, used.spec.description) == ("refund", "Pay an order back.")
    paused = run(flow, START, handlers, journal=journal)
    assert paused.pending[0].request.question == 'Run refund with {"cents": 500, "how": "card", "order": 7}?'
    assert paid == []
    done = resume(flow, journal, paused.id, handlers, answers={paused.pending[0].id: True})
    assert [message.text for message in done.state.messages[2:]] == ["Paid.", "Done."]
    assert replay(flow, journal.recording(done.id)).state == done.state
    assert paid == [(7, 500)]


def test_langchains_other_kinds_of_tool_work_too():
    class Lookup(langchain.BaseTool):
        name: str = "lookup"
        description: str = "Find a part."

        def _run(self, order: int) -> Part:
            return Part(order=order, cents=1)

    @langchain.tool
    async def chart(what: Whole | Part):
        """Draw."""
        picture = {"type": "image", "base64": base64.b64encode(PNG).decode(), "mime_type": "image/png"}
        return [{"type": "text", "text": type(what).__name__}, picture]

    shout = langchain.Tool("shout", str.upper, "Say it loudly.")
    by_schema = langchain.StructuredTool(name="pay", description="Pay.", args_schema=SCHEMA, func=lambda **given: given)
    assert told(tool(Lookup()), {"order": 7}) == '{"order": 7, "cents": 1}'
    assert told(tool(chart), {"what": {"order": 7, "cents": 1}}) == ('["Part", "[image 1: image/png]"]', Image(PNG))
    assert told(tool(shout), {"tool_input": "hey"}) == "HEY"
    assert perform(tool(by_schema)(order=7), toolbox(tool(by_schema))) == {"order": 7, "cents": 500}


def test_what_langchain_would_inject_is_hidden_from_the_model_and_comes_from_deps():
    @langchain.tool
    def orders(
        n: int, user: Annotated[str, langchain.InjectedToolArg], call: Annotated[str, langchain.InjectedToolCallId]
    ):
        """List orders."""
        return f"{n} of {user}, {bool(call)}"

    used = tool(orders)
    assert list(used.spec.parameters["properties"]) == ["n"]
    assert told(used, {"n": 2}, deps={"user": "ann"}) == "2 of ann, True"
    with pytest.raises(EffectError, match="'user' was unexpected"):
        used.bind({"n": 2, "user": "bo"})


@pytest.mark.parametrize("use", [toolbox, agent, lambda x: agent([x]), lambda x: Chat("", tools=[x])])
def test_a_bare_langchain_tool_is_told_how_to_be_wrapped(use):
    with pytest.raises(FlowError, match=r"'shout' is not a flowcore tool yet.*tool\(x\)"):
        use(langchain.Tool("shout", str.upper, "Say it loudly."))


def test_a_dataclass_takes_its_init_only_arguments_from_a_model():
    @dataclasses.dataclass
    class Price:
        euros: dataclasses.InitVar[float]
        cents: int = dataclasses.field(init=False)

        def __post_init__(self, euros):
            self.cents = round(euros * 100)

    @tool(approve=True)
    def charge(price: Price) -> int:
        return price.cents

    assert charge.spec.parameters["properties"]["price"]["required"] == ["euros"]
    assert charge.bind({"price": {"euros": 5}}).in_full is None
    for request in (charge.bind({"price": {"euros": 5}}), charge.request(Price(5))):
        assert perform(attrs.evolve(request, approved=True), toolbox(charge)) == 500
    with pytest.raises(EffectError, match="Price needs the field 'euros'"):
        charge.bind({"price": {}})
