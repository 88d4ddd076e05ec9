"""Runs to look at: retrieval, an agent's loop, a parallel run that fails, and some awkward ones.

They go through the real machine with scripted replies, on a clock that moves only as the script says.
"""

import json
import re
from functools import cache
from heapq import heappop, heappush
from itertools import count
from typing import Annotated

import attrs

from flowcore import (
    END,
    START,
    EffectError,
    Graph,
    Handlers,
    Patch,
    Usage,
    append,
    branch,
    each,
    gather,
    loop,
    merge,
    node,
    parallel,
    run,
    subflow,
)
from flowcore.effects import AskHuman, CallTool, Chat, Extract, Hit, Message, Reply, Search, ToolCall, ToolSpec
from flowcore.runtime.options import Setup
from flowcore.runtime.starting import NewRun, start
from flowcore.testing.fakes import fake


def data_in(page):
    return json.loads(re.search(r'<script id="data" type="application/json">(.*?)</script>', page)[1])


def scripted(flow, state, script, run_id, /, **meta):
    """`script(job)` gives how long an effect takes, its reply or error, and perhaps its usage."""
    now, due, order, handlers = [1_750_000_000.0], [], count(), Handlers()
    for kind in (Chat, Extract, Search, CallTool):
        handlers = handlers.on(kind, script)
    session = start(NewRun(flow, state, run_id, meta), Setup(handlers, clock=lambda: now[0]))
    session.chance = lambda: 0.5
    while session.advance() or not session.over:
        for job in session.take():
            seconds, *outcome = script(job)
            heappush(due, (now[0] + seconds, next(order), job, outcome))
        if session.due is not None and (not due or session.due < due[0][0]):
            now[0] = session.due
            continue
        now[0], _, job, (outcome, *usage) = heappop(due)
        if usage and job in session.running:
            job.meter.usage, job.meter.model = Usage(*usage), "scripted"
        session.settle(job, *((None, outcome) if isinstance(outcome, Exception) else (outcome,)))
    return session.conclude().recording


@attrs.frozen
class Question:
    question: str
    query: str = ""
    hits: Annotated[tuple[Hit, ...], append] = ()
    answer: str = ""


RETURNS = Hit("returns.md#2", "Opened items can be returned within 30 days of delivery.", 0.92, "Returns policy")
AUDIO = Hit("returns.md#5", "In-ear headphones can be returned only if they are faulty.", 0.81, "Hygiene exceptions")
TICKET = Hit("ticket-4471", "Over-ear headphones, opened. Refunded in full on day 12.", 0.64, "Ticket 4471")


def rag_flow(style="Answer from the passages, and cite them by number."):
    @node
    def rewrite(s):
        return Patch(query=(yield from Chat(s.question, system="Rewrite this as a search query.")).text)

    @node
    def docs(s):
        return Patch(hits=(yield from Search(s.query, k=2, source="docs")))

    @node
    def tickets(s):
        return Patch(hits=(yield from Search(s.query, k=1, source="tickets")))

    @node
    def answer(s):
        passages = "\n".join(f"[{number}] {hit.text}" for number, hit in enumerate(s.hits, 1))
        return Patch(answer=(yield from Chat(f"{passages}\n\n{s.question}", system=style)).text)

    @node
    def decline(s):
        return Patch(answer="I found nothing on that.")

    def found(s):
        return "yes" if s.hits else "no"

    retrieve = parallel(docs, tickets.retry())
    return (rewrite >> retrieve >> branch(found, {"yes": answer, "no": decline})).named("support")


@cache
def rag(terse=False):
    said = "Yes, within 30 days of delivery [1]" + ("." if terse else ", unless they are in-ear and not faulty [2].")
    replies = {
        "rewrite/Chat#0": (0.42, Reply("return policy opened headphones"), 31, 5),
        "docs/Search#0": (0.38, (RETURNS, AUDIO)),
        "tickets/Search#0": (0.16, EffectError("The ticket store is busy (503).", kind="unavailable", transient=True)),
        "attempt:2/tickets/Search#0": (0.27, (TICKET,)),
        "answer/Chat#0": (0.5, Reply(said), 92, 12) if terse else (0.94, Reply(said), 96, 24),
    }
    flow = rag_flow("Answer from the passages, in ten words at most.") if terse else rag_flow()
    state, run_id = Question("Can I return headphones that I have opened?"), "b81d03c6" if terse else "7f3a9c21"
    return scripted(flow, state, lambda job: replies[job.address], run_id, flow="support.py:flow")


@attrs.frozen
class Talk:
    messages: Annotated[tuple[Message, ...], append] = ()


def agent_flow():
    def think(s):
        tools = [ToolSpec("weather"), ToolSpec("find_trains")]
        reply = yield from Chat(s.messages, system="You plan day trips. Use the tools.", tools=tools)
        return Patch(messages=(reply.message,))

    def act(s):
        calls = s.messages[-1].tool_calls
        results = yield from gather(*(CallTool(call.name, call.arguments, safe=True) for call in calls))
        answers = zip(calls, results, strict=True)
        return Patch(messages=tuple(Message("tool", result, tool_call_id=call.id) for call, result in answers))

    graph = Graph(Talk).add_node("think", think).add_node("act", act).add_edge(START, "think").add_edge("act", "think")
    graph.add_conditional_edges("think", lambda s: "tools" if s.messages[-1].tool_calls else "done", WAYS)
    return graph.compile().named("trip_agent")


WAYS = {"tools": "act", "done": END}


@cache
def agent():
    weather = tuple(ToolCall(f"call_{city}", "weather", {"city": city}) for city in ("Ghent", "Bruges"))
    trains = (ToolCall("call_trains", "find_trains", {"to": "Ghent", "after": "09:00"}),)
    replies = {
        "round:0/think/Chat#0": (0.8, Reply("", weather), 142, 38),
        "round:0/act/arm:0.0/CallTool#0": (0.45, "Sunny, 21 °C"),
        "round:0/act/arm:0.1/CallTool#0": (0.62, "Showers, 17 °C"),
        "round:1/think/Chat#0": (0.7, Reply("Ghent will be dry.", trains), 204, 31),
        "round:1/act/arm:0.0/CallTool#0": (0.5, "09:12, 09:42, 10:12"),
        "round:2/think/Chat#0": (0.9, Reply("Go to Ghent: it will be sunny, and a train leaves at 09:12."), 261, 19),
    }
    state = Talk((Message("user", "Ghent or Bruges tomorrow? Find me a morning train."),))
    return scripted(agent_flow(), state, lambda job: replies[job.address], "c04e77d5", flow="trips.py:agent")


@attrs.frozen
class Review:
    contract: str
    notes: Annotated[tuple[str, ...], append] = ()


@cache
def failed():
    def asking(name, question):
        def ask(s):
            return Patch(notes=((yield from Chat(s.contract, system=question)).text,))

        return node(ask, name=name)

    checks = parallel(
        asking("terms", "List the payment terms."),
        asking("risks", "List the risks to the buyer.").retry(attempts=2, delay=0.4),
        asking("dates", "List every deadline."),
    )
    flow = (asking("classify", "What kind of contract is this?") >> checks >> asking("report", "Sum up.")).named(
        "review"
    )
    busy = EffectError("The provider said 429: too many requests.", kind="rate_limit", transient=True)
    replies = {
        "classify/Chat#0": (0.5, Reply("A supply agreement."), 48, 4),
        "terms/Chat#0": (0.9, Reply("Net 45, with 2% interest a month after that."), 46, 14),
        "risks/Chat#0": (0.4, busy),
        "attempt:2/risks/Chat#0": (0.5, busy),
        "dates/Chat#0": (3.0, Reply("Too late.")),
    }
    state = Review("The supplier delivers 400 units by 1 March. The buyer pays within 45 days, or 2% a month more.")
    return scripted(flow, state, lambda job: replies[job.address], "e5529b10", flow="review.py:flow")


HOSTILE = "</script><img src=x onerror=\"document.title='owned'\"><!-- \x1b[2J\x9b\u202e\ud800 $title ]]> &amp;"
HOSTILE_NAME = "-<b>x</b>'\"; $(touch owned) `id` \x1b[31m\n</title></svg>"


def hostile_flow():
    def speak(s: Question):
        yield from Search(HOSTILE)
        yield from CallTool(HOSTILE_NAME, {HOSTILE: HOSTILE, "__proto__": {"a": 1}}, safe=True)
        return Patch(answer=(yield from Chat([Message("user", HOSTILE)], system=HOSTILE)).text)

    def fail(s):
        raise ValueError(HOSTILE)

    chosen = branch(lambda s: HOSTILE, {HOSTILE: node(speak, name=HOSTILE_NAME)})
    return (chosen >> node(fail)).named(HOSTILE_NAME)


HOSTILE_HIT = Hit(HOSTILE, HOSTILE, 1.0, HOSTILE, "javascript:alert(1)", metadata={HOSTILE: HOSTILE})
HOSTILE_HANDLERS = (
    fake(Search, lambda _: (HOSTILE_HIT,)) | fake(CallTool, lambda _: HOSTILE) | fake(Chat, lambda _: HOSTILE)
)


@cache
def hostile():
    return run(hostile_flow(), Question(HOSTILE), HOSTILE_HANDLERS, run_id="-</title>$x'", raises=False).recording


@attrs.frozen
class Ledger:
    log: Annotated[tuple[str, ...], append] = ()
    seen: Annotated[dict[str, int], merge] = attrs.field(factory=dict)
    by_number: Annotated[dict[int, str], merge] = attrs.field(factory=dict)
    total: Annotated[int, lambda old, new: old + new] = 0
    last: str = ""


def writes(name):
    return node(lambda s: Patch(log=(name,), seen={name: len(s.log)}, by_number={len(s.log): name}, total=1), name=name)


def tangled_flow():
    """Every combinator and wrapper, and a graph with sends."""

    def item(s, word):
        return Patch(log=((yield from Chat(word)).text,))

    def broken(s):
        yield from Search("anything")

    def fallback(s, error):
        return Patch(last="recovered").replace(log=("reset",))

    def plan(s):
        return Patch().send("work", Patch(last="a"), Patch(last="b"))

    def confirm(s):
        return Patch(last=(yield from AskHuman("Send the report?")))

    graph = Graph(Ledger).add_node("plan", plan, goes_to=["work", "idle"]).add_edge(START, "plan")
    graph.add_node("work", writes("work")).add_node("idle", writes("idle"))
    return (
        parallel(writes("left") >> writes("below"), writes("right"))
        >> loop(each(lambda s: ["x", "y"], item), until=lambda s: len(s.log) > 5)
        >> (writes("doomed") >> node(broken)).timeout(5).recover(fallback)
        >> subflow(writes("inner") >> graph.compile()).named("child")
        >> node(confirm)
        >> writes("after")
    )


def tangled_handlers():
    return fake(Chat, lambda request: request.prompt.upper()) | fake(Search, EffectError("No index.", kind="down"))


@cache
def tangled():
    """It pauses at its question."""
    return run(tangled_flow(), Ledger(), tangled_handlers()).recording
