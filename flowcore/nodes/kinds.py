"""The ten kinds. Each makes a node for any state that has its fields.

`input` names the field that is read. An option named for an output names the field that gets it, or is None to leave
it out. `instructions` replaces the wording of the task, and `model` picks among `models(...)`.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Never, TypeAlias

import attrs

from flowcore import steps
from flowcore.core import Effect, FlowError, Node, Patch, node
from flowcore.effects import AskHuman, CallTool, Chat, Extract, Search, Tool
from flowcore.nodes.wiring import Wiring, declaring, seconds, whole_number
from flowcore.steps.calling import offered
from flowcore.steps.templates import placeholders
from flowcore.steps.verdicts import distinct_labels
from flowcore.steps.writing import record_of

Output: TypeAlias = str | None


def reason(
    *,
    input: str = "question",
    answer: Output = "answer",
    rationale: Output = "rationale",
    instructions: str | None = None,
    model: str | None = None,
) -> Node[Any, Extract[Any]]:
    """Think about a question, and then answer it."""
    wiring = Wiring("reason", [input], answer=answer, rationale=rationale)

    def reason(state: Any) -> Effect[Patch[Any], Extract[Any]]:
        reasoning = yield from steps.reason(wiring.text(state), instructions=instructions, model=model)
        return wiring.patch(attrs.asdict(reasoning))

    return node(reason)


def summarize(
    *, input: str = "text", summary: Output = "summary", instructions: str | None = None, model: str | None = None
) -> Node[Any, Chat]:
    """Summarize a text."""
    wiring = Wiring("summarize", [input], summary=summary)

    def summarize(state: Any) -> Effect[Patch[Any], Chat]:
        text = yield from steps.summarize(wiring.text(state), instructions=instructions, model=model)
        return wiring.patch({"summary": text})

    return node(summarize)


def classify(
    labels: Sequence[str],
    *,
    input: str = "text",
    verdict: Output = "verdict",
    confidence: Output = "confidence",
    score_type: type[float | str] = float,
    instructions: str | None = None,
    model: str | None = None,
) -> Node[Any, Extract[Any]]:
    """Give a text one of `labels`. The confidence, from 0 to 1, is written as a `score_type`."""
    wiring, labels = Wiring("classify", [input], verdict=verdict, confidence=confidence), distinct_labels(labels)

    def classify(state: Any) -> Effect[Patch[Any], Extract[Any]]:
        chosen = yield from steps.classify(wiring.text(state), labels, instructions=instructions, model=model)
        return wiring.patch({"verdict": chosen.verdict, "confidence": score_type(chosen.confidence)})

    return node(classify)


def extract(
    fields: Mapping[str, Any], *, input: str = "text", instructions: str | None = None, model: str | None = None
) -> Node[Any, Extract[Any]]:
    """Fill the state's `fields`, each a name and a type, from a text."""
    record_of(fields)
    wiring, fields = Wiring("extract", [input], **{name: name for name in fields}), dict(fields)

    def extract(state: Any) -> Effect[Patch[Any], Extract[Any]]:
        found = yield from steps.extract(wiring.text(state), fields, instructions=instructions, model=model)
        return wiring.patch(found)

    return node(extract)


def judge(
    rubric: str,
    *,
    input: str = "content",
    verdict: Output = "verdict",
    score: Output = "score",
    rationale: Output = "rationale",
    score_type: type[float | str] = float,
    instructions: str | None = None,
    model: str | None = None,
) -> Node[Any, Extract[Any]]:
    """Pass or fail a text by `rubric`. The score, from 0 to 1, is written as a `score_type`."""
    if not (isinstance(rubric, str) and rubric.strip()):
        raise FlowError(f"judge takes a rubric that says what passes, not {rubric!r:.80}.")
    wiring = Wiring("judge", [input], verdict=verdict, score=score, rationale=rationale)

    def judge(state: Any) -> Effect[Patch[Any], Extract[Any]]:
        graded = yield from steps.judge(wiring.text(state), rubric, instructions=instructions, model=model)
        return wiring.patch(attrs.asdict(graded) | {"score": score_type(graded.score)})

    return node(judge)


def plan(
    *, input: str = "goal", tasks: Output = "tasks", instructions: str | None = None, model: str | None = None
) -> Node[Any, Extract[Any]]:
    """Break a goal into tasks."""
    wiring = Wiring("plan", [input], tasks=tasks)

    def plan(state: Any) -> Effect[Patch[Any], Extract[Any]]:
        made = yield from steps.plan(wiring.text(state), instructions=instructions, model=model)
        return wiring.patch({"tasks": made})

    return node(plan)


def react(
    tools: Iterable[Tool | str],
    *,
    max_iters: int = 8,
    input: str = "question",
    answer: Output = "answer",
    tool_trace: Output = "tool_trace",
    instructions: str | None = None,
    model: str | None = None,
) -> Node[Any, Chat | CallTool[Any] | AskHuman[bool]]:
    """Answer a question with up to `max_iters` rounds of calls to `tools`, which may be ids of standard ones."""
    wiring = Wiring("react", [input], answer=answer, tool_trace=tool_trace)
    listed, rounds = offered("react", tools), whole_number("max_iters", max_iters, 64)

    def react(state: Any) -> Effect[Patch[Any], Chat | CallTool[Any] | AskHuman[bool]]:
        question = wiring.text(state)
        done = yield from steps.react(question, listed, max_iters=rounds, instructions=instructions, model=model)
        return wiring.patch(attrs.asdict(done, recurse=False))

    return node(declaring(react, anything=any(tool.is_effect for tool in listed)))


def code(
    *,
    timeout_s: float = 30,
    input: str = "task",
    code: Output = "code",
    run_result: Output = "run_result",
    verdict: Output = "verdict",
    instructions: str | None = None,
    model: str | None = None,
) -> Node[Any, Chat | CallTool[Any]]:
    """Write a Python script for a task, and run it. That needs the grant `tools:std:exec`, and is no sandbox."""
    wiring = Wiring("code", [input], code=code, run_result=run_result, verdict=verdict)
    limit = seconds("timeout_s", timeout_s, 600)

    def write_and_run(state: Any) -> Effect[Patch[Any], Chat | CallTool[Any]]:
        trial = yield from steps.code(wiring.text(state), timeout_s=limit, instructions=instructions, model=model)
        return wiring.patch(attrs.asdict(trial, recurse=False))

    return node(write_and_run, name="code")


def rag(
    stores: Sequence[str] = (),
    *,
    k: int = 5,
    input: str = "query",
    answer: Output = "answer",
    citations: Output = "citations",
    instructions: str | None = None,
    model: str | None = None,
    where: Mapping[str, Any] | None = None,
) -> Node[Any, Search | Chat]:
    """Answer a query from the best `k` passages of the `sources(...)` named `stores`, or of all of them.

    `where` filters the passages.
    """
    wiring, k = Wiring("rag", [input], answer=answer, citations=citations), whole_number("k", k, 50)
    names = [stores] if isinstance(stores, str) or not isinstance(stores, Sequence) else stores
    if not all(isinstance(name, str) for name in names):
        raise FlowError("rag takes the names of stores, as in rag(['docs']). The stores go in sources(docs=...).")
    names = tuple(dict.fromkeys(names))

    def rag(state: Any) -> Effect[Patch[Any], Search | Chat]:
        grounded = yield from steps.rag(
            wiring.text(state), names, k=k, instructions=instructions, model=model, where=where
        )
        return wiring.patch(attrs.asdict(grounded))

    return node(rag)


def template(template: str, out: str) -> Node[Any, Never]:
    """Write `template`, with its placeholders filled from the state's fields, to the field `out`."""
    wiring = Wiring("template", placeholders(template), out=out)

    def fill(state: Any) -> Patch[Any]:
        values = dict(zip(wiring.reads, wiring.values(state), strict=True))
        return wiring.patch({"out": steps.template(template, values)})

    return node(fill, name="template")
