"""Nodes over a conversation, which is a field of `Message`s, and nodes that hand work to another flow or agent."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias, TypeVar, get_type_hints

from flowcore import core, steps
from flowcore.core import Effect, EffectError, FlowError, Node, Patch, loop, node
from flowcore.core.values import per_type
from flowcore.effects import AskHuman, CallAgent, CallTool, Chat, Message, Tool, ToolCall
from flowcore.nodes.wiring import Wiring, offered, seconds, whole_number
from flowcore.steps.calling import Ruling, check_whole, open_calls, recapped, settled, tool_turns
from flowcore.steps.verdicts import distinct_labels

N = TypeVar("N")

Gate: TypeAlias = Callable[[Any, ToolCall], Ruling]
"""`gate(state, call)` says whether to "allow" a call, "deny" it, or "ask" a person."""


def llm_call(
    tools: Iterable[Tool | str] = (),
    *,
    instructions: str | None = None,
    messages: str = "messages",
    model: str | None = None,
    temperature: float | None = 0.7,
    max_tokens: int | None = None,
    max_turns: int | None = None,
) -> Node[Any, Chat]:
    """Append the model's reply to the conversation. On its `max_turns`th turn in a row, it is offered no tools."""
    wiring, listed = Wiring("llm_call", [messages]), offered("llm_call", tools, least=0)
    last_turn = None if max_turns is None else whole_number("max_turns", max_turns)

    def llm_call(state: Any) -> Effect[Patch[Any], Chat]:
        before = _conversation(wiring, state)
        history = yield from settled(before, listed)
        must_answer = last_turn is not None and tool_turns(history) + 1 >= last_turn
        sent, usable = (recapped(history), ()) if must_answer else (history, listed)
        reply = yield from steps.llm_call(
            sent, usable, instructions=instructions, model=model, temperature=temperature, max_tokens=max_tokens
        )
        if not reply.text.strip():
            yield from check_whole(reply, "answer")
        if len(history) > len(before):
            return Patch().replace(**{messages: (*history, reply.message)})
        return _appending(state, messages, [reply.message])

    return node(llm_call)


def tool_dispatch(
    tools: Iterable[Tool | str], *, gate: Gate | None = None, messages: str = "messages"
) -> Node[Any, CallTool[Any] | AskHuman[bool]]:
    """Run the calls of the model's last turn that have no result yet, and append their results."""
    wiring, listed = Wiring("tool_dispatch", [messages]), offered("tool_dispatch", tools)

    def tool_dispatch(state: Any) -> Effect[Patch[Any], CallTool[Any] | AskHuman[bool]]:
        earlier, ruling = _conversation(wiring, state), partial(gate, state) if gate else None
        if not (calls := open_calls(earlier)):
            return Patch()
        results = yield from steps.tool_dispatch(calls, listed, gate=ruling, earlier=earlier)
        return _appending(state, messages, results)

    return node(tool_dispatch)


def agent(
    tools: Iterable[Tool | str],
    system: str | None = None,
    max_turns: int = 10,
    *,
    gate: Gate | None = None,
    messages: str = "messages",
    model: str | None = None,
    temperature: float | None = None,
    max_tokens: int | None = None,
) -> Node[Any, Chat | CallTool[Any] | AskHuman[bool]]:
    """Let the model call `tools` until it answers. The last of `max_turns` model calls is offered none."""
    listed = offered("agent", tools, least=0)
    think = llm_call(
        listed,
        instructions=system,
        messages=messages,
        model=model,
        temperature=temperature,
        max_tokens=max_tokens,
        max_turns=max_turns,
    ).retry()
    if not listed:
        return think.named("agent")

    def answered(state: Any) -> bool:
        return bool(getattr(state, messages)[-1].role != "tool")

    return loop(think >> tool_dispatch(listed, gate=gate, messages=messages), until=answered).named("agent")


def intent_classifier(
    routes: Sequence[str],
    *,
    prompt: str | None = None,
    default: str | None = None,
    messages: str = "messages",
    route: str = "route",
    model: str | None = None,
) -> Node[Any, Chat]:
    """Write which of `routes` the last user message is for. If the model names none, that is `default`, or an error."""
    wiring, routes = Wiring("intent_classifier", [messages], route=route), distinct_labels(routes, "routes", 1)

    def intent_classifier(state: Any) -> Effect[Patch[Any], Chat]:
        last = next((said for said in reversed(_conversation(wiring, state)) if said.role == "user"), None)
        if last is None:
            raise EffectError(f"intent_classifier needs a user message in {messages!r}.", kind="bad_request")
        chosen = yield from steps.intent_classifier(last.text, routes, prompt=prompt, default=default, model=model)
        return wiring.patch({"route": chosen})

    return node(intent_classifier)


def subflow(
    child: Node[Any, N],
    input_map: Mapping[str, str] | None = None,
    output_map: Mapping[str, str] | None = None,
    *,
    state: type | None = None,
) -> Node[Any, N]:
    """Run `child` on its own `state` class. Only its writes come back.

    `input_map` runs from the parent's fields to the child's, and `output_map` back. An empty one passes all by name.
    """
    return core.subflow(child, input_map or None, output_map or None, state=state)


def a2a_caller(
    url: str, *, input_key: str = "prompt", output_key: str = "response", timeout: float = 30
) -> Node[Any, CallAgent]:
    """Send a field to the A2A agent at `url`, and write its answer.

    A state that has the fields `<output_key>_task_id` and `<output_key>_context_id` keeps the conversation going.
    """
    if not (isinstance(url, str) and url.lower().startswith(("http://", "https://"))):
        raise FlowError("a2a_caller takes the agent's URL, which starts with http:// or https://.")
    CallAgent(url, "")  # refuses a password in the URL
    wiring, limit = Wiring("a2a_caller", [input_key], text=output_key), seconds("timeout", timeout, 86_400)

    def a2a_caller(state: Any) -> Effect[Patch[Any], CallAgent]:
        [message] = wiring.values(state)
        kept = {id: field for id in ("task_id", "context_id") if hasattr(state, field := f"{output_key}_{id}")}
        ids = {id: getattr(state, field) or "" for id, field in kept.items()}
        reply = yield from steps.a2a_caller(url, message, timeout=limit, **ids)
        return wiring.patch({"text": reply.text}) + Patch(**{field: getattr(reply, id) for id, field in kept.items()})

    return node(a2a_caller)


def _conversation(wiring: Wiring, state: Any) -> Sequence[Message]:
    [messages] = wiring.values(state)
    if not (isinstance(messages, list | tuple) and all(isinstance(said, Message) for said in messages)):
        raise FlowError(
            f"{wiring.kind} needs Message objects in {wiring.reads[0]!r}. "
            "Declare it as Annotated[tuple[Message, ...], append], and fill it with Message('user', text)."
        )
    return messages


def _appending(state: Any, field: str, new: Sequence[Message]) -> Patch[Any]:
    cls: type = type(state)
    return Patch(**{field: tuple(new) if _has_reducer(cls, field) else (*getattr(state, field), *new)})


@per_type
def _has_reducer(cls: type, field: str) -> bool:
    declared: Any = get_type_hints(cls, localns={cls.__name__: cls}, include_extras=True).get(field)
    while hasattr(declared, "__value__"):  # a `type` alias
        declared = declared.__value__
    return any(callable(note) and not isinstance(note, type) for note in getattr(declared, "__metadata__", ()))
