"""What a file may say. These classes are both what the loader checks and what the JSON Schema is made from."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, TypeAlias

import attrs
from annotated_types import Interval, Len, MinLen

MAX_NODES = 2000

Id: TypeAlias = Annotated[str, re.compile(r"^[a-z0-9][a-z0-9_.-]*$")]
Words: TypeAlias = Annotated[str, MinLen(1)]
StateType: TypeAlias = Literal["str", "int", "float", "bool", "list", "dict"]


@attrs.frozen(kw_only=True)
class Lm:
    """An OpenAI-style server, which must be running. flowcore starts none, so it ignores the last two keys."""

    model: Words
    provider: Literal["sglang"] = "sglang"
    host: Annotated[str, re.compile(r"^([\w.-]+|\[?[0-9A-Fa-f:]+\]?)$")] = "127.0.0.1"
    port: Annotated[int, Interval(ge=1, le=65535)] = 30000
    args: tuple[str, ...] = ()
    startup_timeout_s: Annotated[float, Interval(gt=0)] = 600


@attrs.frozen(kw_only=True)
class StateField:
    type: StateType = "str"
    default: Any = None
    route: Annotated[bool, "Let routes test this field."] = False
    required: Annotated[bool, "A run must be given this field."] = False


@attrs.frozen(kw_only=True)
class AuthoringForm:
    """A flow as named nodes, and routes between them."""

    id: Id = ""
    state: Mapping[str, Any] = attrs.field(factory=dict)
    nodes: Annotated[Mapping[Id, Any], Len(1, MAX_NODES)]
    routes: Mapping[str, Any] = attrs.field(factory=dict)
    lm: Lm | None = None


@attrs.frozen(kw_only=True)
class IrNode:
    id: Id
    kind: str
    config: Any = None


@attrs.frozen(kw_only=True)
class Action:
    kind: Literal["goto", "halt"]
    target: str | None = None
    reason: str = ""


@attrs.frozen(kw_only=True)
class IrRule:
    id: Id
    when: Any
    then: tuple[Action, ...] = ()
    node_id: str = ""


@attrs.frozen(kw_only=True)
class IrForm:
    """A flow as a list of nodes, and rules that are tried after each."""

    ir_version: Annotated[str, re.compile(r"^1\.[0-9]+\.[0-9]+$")]
    id: Words
    state_schema: Mapping[str, Literal["str", "int", "bool", "bytes"]] = attrs.field(factory=dict)
    state_class: Annotated[str, re.compile(r"^[\w.]+:[\w.]+$")] | None = None
    nodes: Annotated[tuple[IrNode, ...], Len(1, MAX_NODES)]
    rules: tuple[IrRule, ...] = ()
    lm: Lm | None = None


UNSUPPORTED_KEYS = ("tools", "skills", "stores", "parallel", "governance", "migrate", "checkpoints")
UNSUPPORTED_ACTIONS = ("parallel", "retry", "assert", "retract", "interrupt")


@attrs.frozen(kw_only=True)
class Asking:
    """What every kind that calls a model takes."""

    input: Annotated[str | None, "The state field to read."] = None
    instructions: Annotated[str | None, "Replaces the wording of the task."] = None
    model: Annotated[Words | None, "This node's own model, such as openai/gpt-6-luna."] = None
    api_base: Annotated[Words | None, "The URL of this node's own OpenAI-style server."] = None
    api_key_env: Annotated[Words | None, "The name of the variable that holds the key."] = None


@attrs.frozen(kw_only=True)
class Classify(Asking):
    labels: Annotated[tuple[str, ...], MinLen(2)]


@attrs.frozen(kw_only=True)
class Extract(Asking):
    fields: Annotated[Mapping[str, Literal["str", "int", "float", "bool", "list"]], MinLen(1)]


@attrs.frozen(kw_only=True)
class Judge(Asking):
    rubric: Words


@attrs.frozen(kw_only=True)
class React(Asking):
    tools: Annotated[tuple[str, ...], MinLen(1)]
    max_iters: Annotated[int, Interval(ge=1, le=64)] = 8


@attrs.frozen(kw_only=True)
class Code(Asking):
    timeout_s: Annotated[float, Interval(gt=0, le=600)] = 30


@attrs.frozen(kw_only=True)
class Store:
    provider: Literal["sqlite_doc", "lancedb", "index"]
    path: Annotated[Words, "Relative to the working directory."]
    table_name: Words = "vectors"


@attrs.frozen(kw_only=True)
class Rag(Asking):
    stores: Annotated[tuple[Store, ...], MinLen(1)]
    k: Annotated[int, Interval(ge=1, le=50)] = 5
    query: Annotated[str | None, "The state field to read, in place of input."] = None
    scan_limit: Annotated[int, Interval(ge=1, le=10_000)] | None = None
    where: Annotated[Mapping[str, Any] | None, "Search only passages with these values, as in {folder: hr}."] = None


@attrs.frozen(kw_only=True)
class Template:
    template: str
    out: str


@attrs.frozen(kw_only=True)
class Budget:
    tokens: Annotated[int, Interval(ge=0)] | None = None
    cost: Annotated[float, Interval(ge=0), "In US dollars."] | None = None


@attrs.frozen(kw_only=True)
class Agent(Asking):
    tools: tuple[str, ...] = ()
    approve: Annotated[tuple[str, ...], "Those of the tools whose calls wait for a person."] = ()
    system: Annotated[str | None, "Instructions with {field} placeholders."] = None
    max_turns: Annotated[int, Interval(ge=1, le=1000)] = 10
    out: Annotated[str, "The state field that gets the answer."] = "answer"
    output: Mapping[str, Literal["str", "int", "float", "bool", "list"]] = attrs.field(factory=dict)
    context_tokens: Annotated[int, Interval(ge=200), "Compact the conversation to fit this."] | None = None
    budget: Budget | None = None


@attrs.frozen(kw_only=True)
class AskHuman:
    question: Annotated[Words, "It may have {field} placeholders."]
    type: Literal["str", "int", "float", "bool"] = "str"
    choices: tuple[str, ...] = ()
    out: Annotated[str | None, "The state field that gets the reply."] = None

    @property
    def field(self) -> str:
        return self.out or ("verdict" if self.choices else "reply")


@attrs.frozen
class Nothing:
    """This kind changes nothing."""


@attrs.frozen
class NodeKind:
    """A built-in kind: its config, the field that it reads by default, and its outputs, where nothing changes them."""

    config: type
    input: str | None = None
    outputs: Mapping[str, type] = attrs.field(factory=dict)


KINDS = {
    "reason": NodeKind(Asking, "question", {"answer": str, "rationale": str}),
    "summarize": NodeKind(Asking, "text", {"summary": str}),
    "classify": NodeKind(Classify, "text"),
    "extract": NodeKind(Extract, "text"),
    "judge": NodeKind(Judge, "content"),
    "plan": NodeKind(Asking, "goal", {"tasks": list}),
    "react": NodeKind(React, "question", {"answer": str, "tool_trace": list}),
    "code": NodeKind(Code, "task", {"code": str, "run_result": dict, "verdict": str}),
    "rag": NodeKind(Rag, "query", {"answer": str, "citations": list}),
    "template": NodeKind(Template),
    "agent": NodeKind(Agent, "question"),
    "ask_human": NodeKind(AskHuman),
    "echo": NodeKind(Nothing),
    "passthrough": NodeKind(Nothing),
    "halt": NodeKind(Nothing),
}

LATER_KINDS = ("agent", "ask_human")
"""These came after the first release, so a kind that a user has registered under one of their names keeps it."""
