"""Spans, as the real OpenTelemetry SDK exports them."""

import json
import sys

import anyio
import attrs
import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes as conventions
from opentelemetry.trace import SpanKind, StatusCode

from flowcore import (
    Divergence,
    EffectError,
    Handlers,
    Journal,
    MissingExtra,
    Patch,
    Usage,
    aresume,
    arun,
    current_call,
    each,
    fork,
    gather,
    node,
    parallel,
    replay,
    resume,
    run,
    subflow,
)
from flowcore.effects import (
    AgentReply,
    AskHuman,
    CallAgent,
    CallTool,
    Chat,
    Embed,
    Extract,
    Hit,
    Image,
    Message,
    Reply,
    Search,
    ToolCall,
)
from flowcore.handlers import Tracing
from flowcore.testing.fakes import fake


@attrs.frozen
class State:
    text: str = ""


class Collector:
    def __init__(self):
        self.provider, self._exporter = TracerProvider(), InMemorySpanExporter()
        self.provider.add_span_processor(SimpleSpanProcessor(self._exporter))

    @property
    def spans(self):
        return self._exporter.get_finished_spans()

    def at(self, address):
        [span] = [span for span in self.spans if span.attributes.get("flowcore.address", "") == address]
        return span

    def parents(self):
        names = {span.context.span_id: span.attributes.get("flowcore.address", span.name) for span in self.spans}
        return {names[span.context.span_id]: span.parent and names[span.parent.span_id] for span in self.spans}


@pytest.fixture
def collector(caplog):
    yield Collector()
    assert caplog.get_records("call") == []  # where the SDK's complaints and an observer's errors go


def asking(name, *requests):
    def ask(s):
        for request in requests or [Chat(name)]:
            yield from request
        return Patch()

    return node(ask, name=name)


def test_parents_are_right_when_branches_overlap(collector):
    def both(s):
        yield from gather(Chat("x"), Chat("y"))
        return Patch()

    def item(s, word):
        yield from Chat(word)
        return Patch()

    arrived = []

    async def chat(request):  # none answers until all five are under way
        arrived.append(request)
        while len(arrived) < 5:
            await anyio.sleep(0.001)
        return Reply("")

    flow = parallel(asking("a") >> asking("b"), subflow(node(both)).named("child"), each(lambda s: ["p", "q"], item))
    with collector.provider.get_tracer("app").start_as_current_span("request"):
        run(flow, State(), Handlers().on(Chat, chat), observers=[Tracing(collector.provider)])
    assert collector.parents() == {
        "request": None,
        "invoke_workflow": "request",
        **dict.fromkeys(["a", "b", "child", "item/item:0", "item/item:1"], "invoke_workflow"),
        **{f"{at}/Chat#0": at for at in ("a", "b", "item/item:0", "item/item:1")},
        "child/both": "child",
        "child/both/arm:0.0/Chat#0": "child/both",
        "child/both/arm:0.1/Chat#0": "child/both",
    }


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_concurrent_runs_that_share_an_observer_keep_their_own_traces(collector, backend):
    tracing = Tracing(collector.provider)

    async def chat(request):
        await anyio.sleep(0.001)
        return Reply("")

    async def one():
        await arun(asking("a"), State(), Handlers().on(Chat, chat), observers=[tracing])

    async def many():
        async with anyio.create_task_group() as tasks:
            for _ in range(10):
                tasks.start_soon(one)

    anyio.run(many, backend=backend)
    assert len(collector.spans) == 30
    assert len({(span.context.trace_id, span.attributes["flowcore.run.id"]) for span in collector.spans}) == 10
    assert len({span.context.trace_id for span in collector.spans}) == 10


def everything(collector, **options):
    """A run that makes each kind of request, with the word "private" in all its content."""

    def chat(request):
        current_call().report(Usage(12, 3), model="tiny-1")
        return Reply("private \ud800", (ToolCall("c2", "look", {"at": "private"}),), finish_reason="tool_calls")

    turns = [Message("user", ["private", Image(b"bytes")]), Message("tool", "private", tool_call_id="c1")]
    flow = asking(
        "a",
        Chat(turns, system="private rules", temperature=0.5, max_tokens=9),
        Extract(State, "private"),
        Search("private", source="docs"),
        Embed(("private",)),
        CallAgent("http://private", "private"),
        CallTool("look", {"at": "private"}),
        CallTool("look"),
    )
    handlers = (
        Handlers().on(Chat, chat)
        | fake(Extract, State("private"))
        | fake(Search, (Hit("d1", "private", 0.5),))
        | fake(Embed, ((1.0,),))
        | fake(CallAgent, AgentReply("private"))
        | fake(CallTool, "private", EffectError("private", kind="denied"))
    )
    run(flow, State("private"), handlers, observers=[Tracing(collector.provider, **options)], raises=False, run_id="r")


def test_spans_follow_the_conventions(collector):
    everything(collector, name="demo", provider="openai", content=True)
    assert [(span.name, span.kind is SpanKind.CLIENT) for span in collector.spans] == [
        ("chat tiny-1", True),
        ("chat", True),
        ("retrieval docs", True),
        ("embeddings", True),
        ("invoke_agent", True),
        ("execute_tool look", False),
        ("execute_tool look", False),
        ("a", False),
        ("invoke_workflow demo", False),
    ]
    used = {key for span in collector.spans for key in span.attributes if key.startswith("gen_ai.")}
    assert used <= {value for value in vars(conventions).values() if isinstance(value, str)}
    operations = {span.attributes.get("gen_ai.operation.name") for span in collector.spans} - {None}
    assert operations <= {operation.value for operation in conventions.GenAiOperationNameValues}


def test_a_model_call_has_its_settings_and_usage_and_no_content(collector):
    everything(collector, provider="openai")
    assert dict(collector.at("a/Chat#0").attributes) == {
        "flowcore.run.id": "r",
        "flowcore.node": "a",
        "flowcore.address": "a/Chat#0",
        "flowcore.effect": "Chat",
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai",
        "gen_ai.request.model": "tiny-1",
        "gen_ai.request.stream": True,
        "gen_ai.request.temperature": 0.5,
        "gen_ai.request.max_tokens": 9,
        "gen_ai.output.type": "text",
        "gen_ai.response.model": "tiny-1",
        "gen_ai.response.finish_reasons": ("tool_calls",),
        "gen_ai.usage.input_tokens": 12,
        "gen_ai.usage.output_tokens": 3,
    }
    assert "private" not in "".join(span.to_json() for span in collector.spans)
    for address in ("a/CallTool#1", "a", ""):
        span = collector.at(address)
        assert (span.status.status_code, span.attributes["error.type"]) == (StatusCode.ERROR, "denied")


def test_content_is_there_when_asked_for(collector):
    everything(collector, content=True)

    def content(address, key):
        return json.loads(collector.at(address).attributes[f"gen_ai.{key}"].encode())

    assert content("a/Chat#0", "system_instructions") == [{"type": "text", "content": "private rules"}]
    assert content("a/Chat#0", "input.messages") == [
        {
            "role": "user",
            "parts": [{"type": "text", "content": "private"}, {"type": "image", "mime_type": "image/png"}],
        },
        {"role": "tool", "parts": [{"type": "tool_call_response", "id": "c1", "response": "private"}]},
    ]
    call = {"type": "tool_call", "id": "c2", "name": "look", "arguments": {"at": "private"}}
    assert content("a/Chat#0", "output.messages") == [
        {
            "role": "assistant",
            "parts": [{"type": "text", "content": "private \ud800"}, call],
            "finish_reason": "tool_call",
        }
    ]
    assert content("a/Extract#0", "output.messages")[0]["parts"][0]["content"] == '{"text": "private"}'
    assert content("a/Search#0", "retrieval.documents") == [{"id": "d1", "score": 0.5}]
    assert content("a/CallTool#0", "tool.call.arguments") == {"at": "private"}
    assert collector.at("a/CallTool#1").status.description == "private"


def test_a_retry_is_an_event_and_a_cancelled_sibling_is_no_error(collector):
    async def chat(request):
        if request.prompt == "slow":
            await anyio.sleep_forever()
        raise EffectError("Busy.", kind="rate_limit", transient=True)

    flow = parallel(asking("flaky").retry(attempts=2, delay=0), asking("slow"))
    run(flow, State(), Handlers().on(Chat, chat), observers=[Tracing(collector.provider)], raises=False)
    [event] = collector.at("").events
    assert (event.name, event.attributes["attempt"], event.attributes["error.type"]) == (
        "flowcore.retry",
        2,
        "rate_limit",
    )
    assert collector.parents()["attempt:2/flaky/Chat#0"] == "attempt:2/flaky"
    for span in map(collector.at, ("slow", "slow/Chat#0")):
        assert (span.status.status_code, span.attributes["flowcore.status"]) == (StatusCode.UNSET, "cancelled")


def test_a_pause_ends_every_span_and_the_resume_has_its_own(collector):
    flow, journal, tracing = asking("a", AskHuman("Go?")), Journal(), Tracing(collector.provider)
    paused = run(flow, State(), journal=journal, observers=[tracing])
    assert [(span.name, span.attributes["flowcore.status"]) for span in collector.spans] == [
        ("a", "paused"),
        ("invoke_workflow", "paused"),
    ]
    resume(flow, journal, paused.id, answers={"a/AskHuman#0": "yes"}, observers=[tracing])
    answer, visit, whole = collector.spans[2:]
    assert (answer.parent, visit.parent, whole.attributes["flowcore.status"]) == (visit.context, whole.context, "done")


def test_a_reused_reply_costs_no_tokens(collector):
    first = run(asking("a"), State(), fake(Chat, Reply("", usage=Usage(5, 5))))
    fork(asking("a"), first.recording, fake(Chat), observers=[Tracing(collector.provider)])
    attributes = collector.at("a/Chat#0").attributes
    assert (attributes["flowcore.reused"], "gen_ai.usage.input_tokens" in attributes) == (True, False)


def test_a_handlers_own_spans_lie_under_its_effect(collector):
    def chat(request):
        collector.provider.get_tracer("http").start_span(f"POST {request.prompt}").end()
        return Reply("")

    tracing = Tracing(collector.provider)
    run(
        parallel(asking("a"), asking("b")),
        State(),
        Handlers().on(Chat, chat).wrap(tracing.middleware),
        observers=[tracing],
    )
    assert (collector.parents()["POST a"], collector.parents()["POST b"]) == ("a/Chat#0", "b/Chat#0")


def test_without_the_extra_it_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "opentelemetry", None)
    with pytest.raises(MissingExtra, match=r"flowcore\[otel\]"):
        Tracing()


@pytest.mark.parametrize("how", ["replay", "resume", "aresume", "exit"])
def test_a_run_that_raises_leaves_no_span_open(collector, how):
    journal, changed = Journal(), asking("ask", AskHuman("Sure?"))
    paused = run(asking("ask", AskHuman("Ready?")), State(), journal=journal)
    seen = []
    watched = {"observers": [Tracing(collector.provider), lambda event: seen.append(event.type)]}
    with pytest.raises(SystemExit if how == "exit" else Divergence):
        match how:
            case "replay":
                replay(changed, paused.recording, **watched)
            case "resume":
                resume(changed, journal, paused.id, **watched)
            case "aresume":
                anyio.run(lambda: aresume(changed, journal, paused.id, **watched))
            case "exit":
                run(asking("ask"), State(), Handlers().on(Chat, lambda _: sys.exit()), **watched)
    assert seen.index("run_ended") == len(seen) - 1
    assert collector.parents()["ask"] == "invoke_workflow"
    assert collector.at("").attributes["error.type"] == ("SystemExit" if how == "exit" else "Divergence")
