"""Nodes for one turn of a conversation, which is a field of `Message`s."""

from collections.abc import Callable, Generator, Iterable, Sequence
from functools import partial
from types import GeneratorType
from typing import Any, TypeAlias, get_type_hints

from flowcore import steps
from flowcore.core import Effect, EffectError, FlowError, Node, Patch, node, retry
from flowcore.core.values import per_type
from flowcore.effects import AskHuman, CallTool, Chat, Message, Tool, ToolCall
from flowcore.nodes.wiring import Wiring, declaring
from flowcore.steps.agents import Speaker
from flowcore.steps.calling import Ruling, offered
from flowcore.steps.conversation.compaction import Compaction
from flowcore.steps.conversation.outline import outline
from flowcore.steps.conversation.pairing import open_calls
from flowcore.steps.verdicts import distinct_labels

Gate: TypeAlias = Callable[[Any, ToolCall], Ruling]
"""`gate(state, call)` says whether to "allow" a call, "deny" it, or "ask" a person."""

System: TypeAlias = str | Callable[[Any], str | Generator[Any, Any, str] | None] | None
"""Instructions for a model, or a function of the state that gives them, which may make requests."""


def llm_call(
    tools: Iterable[Tool | str] = (),
    *,
    instructions: System = None,
    messages: str = "messages",
    model: str | None = None,
    temperature: float | None = 0.7,
    max_tokens: int | None = None,
    max_turns: int | None = None,
    context: Compaction | None = None,
) -> Node[Any, Chat]:
    """Append the model's reply to the conversation. On its `max_turns`th turn in a row, it is offered no tools."""
    listed = offered("llm_call", tools, least=0)
    speaker = Speaker(
        tools=listed, max_turns=max_turns, model=model, temperature=temperature, max_tokens=max_tokens, context=context
    )
    return speaking(speaker, instructions, Wiring("llm_call", [messages]))


def speaking(speaker: Speaker, system: System, wiring: Wiring) -> Node[Any, Chat]:
    [field] = wiring.reads
    if not (system is None or isinstance(system, str) or callable(system)):
        raise FlowError(f"A model's instructions are text, or a function of the state, not {system!r:.80}.")

    def llm_call(state: Any) -> Effect[Patch[Any], Chat]:
        before = conversation(wiring, state)
        history = yield from speaker.paired(before)
        instructions = yield from instructions_for(system, state, retries=bool(speaker.context))
        said = yield from speaker.turn(history, instructions)
        return _appending(state, field, [said]) if history is before else Patch().replace(**{field: (*history, said)})

    return node(declaring(llm_call, anything=callable(system)))


def instructions_for(system: System, state: Any, *, retries: bool) -> Effect[str | None]:
    """It `retries` the function's own requests where its node is not retried as a whole."""
    if retries and callable(system):
        return (yield from retry(lambda: instructions_for(system, state, retries=False)))
    given = system(state) if callable(system) else system
    text = (yield from given) if isinstance(given, GeneratorType) else given
    if not isinstance(text, str | None):
        raise FlowError(f"The function for a model's instructions must give text, not {text!r:.80}.")
    return text


def tool_dispatch(
    tools: Iterable[Tool | str], *, gate: Gate | None = None, messages: str = "messages"
) -> Node[Any, CallTool[Any] | AskHuman[bool]]:
    """Run the calls of the model's last turn that have no result yet, and append their results."""
    wiring, listed = Wiring("tool_dispatch", [messages]), offered("tool_dispatch", tools)

    def tool_dispatch(state: Any) -> Effect[Patch[Any], CallTool[Any] | AskHuman[bool]]:
        earlier, ruling = conversation(wiring, state), partial(gate, state) if gate else None
        if not (calls := open_calls(earlier)):
            return Patch()
        results = yield from steps.tool_dispatch(calls, listed, gate=ruling, earlier=earlier)
        return _appending(state, messages, results)

    return node(declaring(tool_dispatch, anything=any(tool.is_effect for tool in listed)))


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
        last = next((said for said in reversed(conversation(wiring, state)) if said.role == "user"), None)
        if last is None:
            raise EffectError(f"intent_classifier needs a user message in {messages!r}.", kind="bad_request")
        chosen = yield from steps.intent_classifier(last.text, routes, prompt=prompt, default=default, model=model)
        return wiring.patch({"route": chosen})

    return node(intent_classifier)


def conversation(wiring: Wiring, state: Any) -> Sequence[Message]:
    [messages] = wiring.values(state)
    if not (isinstance(messages, list | tuple) and outline(messages).has_only_messages):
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
