"""A model that uses tools: one turn of it, the calls that it makes, and the two in a loop."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import count, takewhile
from typing import Any, Literal, Never, TypeAlias, TypedDict, get_args

import attrs

from flowcore.core import Effect, EffectError, FlowError, Forgotten, edition, edition_of_last_reply, forgotten, gather
from flowcore.core.values import decode
from flowcore.effects import AskHuman, CallTool, Chat, File, Image, Message, Reply, Tool, ToolCall, bind_call
from flowcore.steps.replies import whole_text

Ruling: TypeAlias = Literal["allow", "deny", "ask"]

_INTERRUPTED = "The call was interrupted, and may or may not have run."
_NEVER_STARTED = "The call was interrupted before it had any effect."
_MAYBE_DONE = "The call may have taken effect all the same: do not repeat it."
_MAYBE_TWICE = "An earlier call of this tool may have taken effect, so this one may repeat it."


class ToolUse(TypedDict):
    """One call that `react` made, and what the model was told of it."""

    tool: str
    args: dict[str, Any]
    observation: str


@attrs.frozen
class Reaction:
    answer: str
    tool_trace: tuple[ToolUse, ...]


def llm_call(
    messages: Sequence[Message],
    tools: Sequence[Tool] = (),
    *,
    instructions: str | None = None,
    model: str | None = None,
    temperature: float | None = 0.7,
    max_tokens: int | None = None,
) -> Effect[Reply, Chat]:
    """The model's next turn, whose tool calls each have an id of their own.

    `instructions` replaces the leading system message, or becomes one. A reply that calls tools and was cut off or
    refused is an `EffectError`: its arguments may be missing, and the tool would run with its defaults.
    """
    sent = messages[1:] if instructions and messages and messages[0].role == "system" else messages
    reply = yield from Chat(
        sent, system=instructions or None, tools=tools, model=model, temperature=temperature, max_tokens=max_tokens
    )
    if tools and reply.tool_calls:
        yield from check_whole(reply, "tool call")
    return attrs.evolve(reply, tool_calls=_with_ids(reply.tool_calls, messages) if tools else ())


def check_whole(reply: Reply, what: str) -> Effect[None, Never]:
    """Fail if `reply` was cut off or refused. Edition 1 went on."""
    if reply.finish_reason in ("length", "content_filter") and (yield from edition_of_last_reply()) > 1:
        whole_text(reply, what)


def tool_dispatch(
    calls: Sequence[ToolCall],
    tools: Sequence[Tool],
    *,
    gate: Callable[[ToolCall], Ruling] | None = None,
    earlier: Sequence[Message] = (),
) -> Effect[tuple[Message, ...], CallTool[Any] | AskHuman[bool]]:
    """Run `calls` at once, and give one tool message for each, in their order. None runs until all are ruled on.

    A call that is wrong, denied or refused does not run. The model is told that, and any failure, as `{"error": ...}`.
    `earlier` is the conversation so far. A call is put to a person if it may repeat one which that leaves in doubt,
    or one which it does not show because the flow that made it failed.
    """
    may_repeat = _repeats_of_doubted(earlier, tools, (yield from _forgotten()) or ())
    cleared = yield from gather(*(_cleared(call, tools, gate, may_repeat) for call in calls))
    told = yield from gather(*map(_observed, cleared))
    return tuple(Message("tool", said, tool_call_id=call.id) for call, said in zip(calls, told, strict=True))


def react(
    question: str,
    tools: Sequence[Tool],
    *,
    max_iters: int = 8,
    instructions: str | None = None,
    model: str | None = None,
) -> Effect[Reaction, Chat | CallTool[Any] | AskHuman[bool]]:
    """Answer `question` with up to `max_iters` rounds of tool calls, and after those from what they gave."""
    system = instructions or "Answer the user's question. Use the tools where they help."
    messages, trace = [Message("user", question)], list[ToolUse]()
    for turn in count():
        sent, offered = (messages, tools) if turn < max_iters else (recapped(messages), ())
        reply = yield from llm_call(sent, offered, instructions=system, model=model, temperature=None)
        if not reply.tool_calls:
            break
        results = yield from tool_dispatch(reply.tool_calls, tools, earlier=messages)
        messages += [reply.message, *results]
        trace += map(_use, reply.tool_calls, results)
    return Reaction(whole_text(reply, "answer").strip(), tuple(trace))


def open_calls(messages: Sequence[Message]) -> tuple[ToolCall, ...]:
    """The calls of the last turn that have no result yet. Once anyone has spoken since, there are none."""
    answered: Counter[str] = Counter()
    for message in reversed(messages):
        if message.role != "tool":
            return _unanswered(message.tool_calls, answered)
        answered[message.tool_call_id] += 1
    return ()


def settled(messages: Sequence[Message], tools: Sequence[Tool]) -> Effect[tuple[Message, ...], Never]:
    """`messages`, with a result for each call that an interrupted run left without one. Providers insist on that."""
    whole: list[Message] = []
    for message in (*messages, None):
        for call in open_calls(whole) if message is None or message.role != "tool" else ():
            started = _may_have_started(call, tools, (yield from _forgotten()))
            told = _error(_INTERRUPTED, in_doubt=True) if started else _error(_NEVER_STARTED)
            whole.append(Message("tool", told, tool_call_id=call.id))
        if message is not None:
            whole.append(message)
    return tuple(whole)


def tool_turns(messages: Sequence[Message]) -> int:
    """How many turns in a row the model has just spent on tool calls."""
    return sum(bool(message.tool_calls) for message in _tool_work(messages))


def recapped(messages: Sequence[Message]) -> list[Message]:
    """`messages` for a turn that must answer, with those calls told in prose: a model that sees calls writes more."""
    work, lines = _tool_work(messages), []
    names = {call.id: call.name for message in work for call in message.tool_calls}
    for message in work:
        if message.role == "tool":
            lines.append(f"{names.get(message.tool_call_id, 'A tool')} gave: {message.text}")
        for call in message.tool_calls:
            lines.append(
                f"{call.name} was called with: {json.dumps(_arguments(call), ensure_ascii=False, default=str)}"
            )
    recap = "\n".join([*lines, "", "Now answer my question from these results."])
    results = [said.content for said in work if said.role == "tool" and not isinstance(said.content, str)]
    attached = [part for parts in results for part in parts if not isinstance(part, str) and edition() > 1]
    last = Message("user", (recap, *attached) if attached else recap)
    return [*messages[: -len(work)], last] if work else list(messages)


def _forgotten() -> Effect[tuple[Forgotten, ...] | None, Never]:
    return (yield from forgotten()) if edition() > 1 else None


def _may_have_started(call: ToolCall, tools: Sequence[Tool], lost: Sequence[Forgotten] | None) -> bool:
    """Only a thread knows what its earlier turns started. A user's own node may have made the call its own way."""
    if not lost:
        return lost is None
    try:
        return _is_like(bind_call(call, tools), tools, lost) or any(map(_is_other, lost))
    except EffectError:
        return True


def _is_other(action: Forgotten) -> bool:
    return action.recent and action.kind != CallTool.request_tag


def _is_like(request: CallTool[Any], tools: Sequence[Tool], lost: Sequence[Forgotten]) -> bool:
    tool = next(tool for tool in tools if tool.name == request.name)
    for action in lost:
        if action.kind == request.request_tag and action.request["name"] == request.name:
            with suppress(EffectError):  # No call that can be made now is the same.
                if action.recent or _in_full(tool.bind(decode(Any, action.request.get("arguments", {})))) == _in_full(
                    request
                ):
                    return True
    return False


def _in_full(request: CallTool[Any]) -> Mapping[str, Any]:
    return request.in_full or request.arguments


def _tool_work(messages: Sequence[Message]) -> list[Message]:
    """The calls and results that the conversation ends with."""
    return list(takewhile(lambda said: said.role == "tool" or said.tool_calls, reversed(messages)))[::-1]


def _unanswered(calls: Iterable[ToolCall], answered: Counter[str]) -> tuple[ToolCall, ...]:
    left = []
    for call in calls:
        answered[call.id] -= 1
        if answered[call.id] < 0:
            left.append(call)
    return tuple(left)


def _with_ids(calls: Sequence[ToolCall], earlier: Sequence[Message]) -> tuple[ToolCall, ...]:
    taken = {"", *(call.id for message in earlier for call in message.tool_calls)}
    fresh = (name for number in count(len(taken)) if (name := f"call_{number}") not in taken)
    named = []
    for call in calls:
        named.append(attrs.evolve(call, id=next(fresh)) if call.id in taken else call)
        taken.add(named[-1].id)
    return tuple(named)


def _repeats_of_doubted(
    messages: Sequence[Message], tools: Sequence[Tool], lost: Sequence[Forgotten]
) -> Callable[[CallTool[Any]], bool]:
    """The test of whether a request may do again what an unsafe call in `messages`, or `lost`, may have done.

    A model rewords its arguments, so any will do until the user has spoken twice. From then on only the same will.
    """
    calls: dict[str, ToolCall] = {}
    doubted: list[tuple[int, CallTool[Any]]] = []
    turn = 0
    for message in messages:
        turn += message.role == "user"
        calls |= {call.id: call for call in message.tool_calls}
        if message.role == "tool" and message.tool_call_id in calls and _is_in_doubt(message.text):
            with suppress(EffectError):  # no call that can be made now is like it
                doubted.append((turn, bind_call(calls[message.tool_call_id], tools)))

    def may_repeat(request: CallTool[Any]) -> bool:
        alike = (
            _in_full(made) == _in_full(request) or turn - when < 2
            for when, made in doubted
            if not made.safe and made.name == request.name
        )
        return not request.safe and (any(alike) or _is_like(request, tools, lost))

    return may_repeat


def _is_in_doubt(observation: str) -> bool:
    with suppress(ValueError, AttributeError, RecursionError):
        return '"in_doubt"' in observation and json.loads(observation).get("in_doubt") is True
    return False


def _cleared(
    call: ToolCall,
    tools: Sequence[Tool],
    gate: Callable[[ToolCall], Ruling] | None,
    may_repeat: Callable[[CallTool[Any]], bool],
) -> Effect[CallTool[Any] | EffectError, AskHuman[bool]]:
    try:
        request = bind_call(call, tools)
    except EffectError as error:
        return error
    # Edition 1 showed a gate no defaults.
    in_full = gate and request.in_full and (yield from edition_of_last_reply()) > 1
    ruling = (
        gate(attrs.evolve(call, arguments=_in_full(request) if in_full else request.arguments)) if gate else "allow"
    )
    if ruling not in get_args(Ruling):
        raise FlowError(f"A tool gate must give 'allow', 'deny' or 'ask', not {ruling!r:.80}.")
    if ruling == "deny":
        return EffectError(f"This call of {call.name} is not allowed, so it did not run.", kind="denied")
    warning = _MAYBE_TWICE if may_repeat(request) else ""
    asks = request.approve or ruling == "ask" or bool(warning)
    try:
        return (yield from attrs.evolve(request, approve=asks).approval(warning))
    except EffectError as error:
        if error.kind != "refused":  # nobody could be asked, which the model cannot mend
            raise
        return error


def _observed(request: CallTool[Any] | EffectError) -> Effect[str | tuple[str | Image | File, ...], CallTool[Any]]:
    if isinstance(request, EffectError):
        return _error(request.message)
    try:
        return request.content((yield from request))
    except EffectError as error:
        problem = error.message or error.kind
        return _error(f"{problem} {_MAYBE_DONE}", in_doubt=True) if error.in_doubt else _error(problem)


def _error(message: str, **more: bool) -> str:
    return json.dumps({"error": message, **more}, ensure_ascii=False)


def _use(call: ToolCall, result: Message) -> ToolUse:
    return {"tool": call.name, "args": _arguments(call), "observation": result.text}


def _arguments(call: ToolCall) -> dict[str, Any]:
    return {"text": call.arguments} if isinstance(call.arguments, str) else dict(call.arguments)
