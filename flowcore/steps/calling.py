"""A model that uses tools: one turn of it, the calls that it makes, and the two in a loop."""

import json
from collections.abc import Callable, Iterable, Sequence
from collections.abc import Set as AbstractSet
from itertools import count
from typing import Any, Literal, Never, TypeAlias, TypedDict, get_args

import attrs

from flowcore.core import Effect, EffectError, FlowError, edition_of_last_reply, gather, over_budget
from flowcore.effects import (
    AskHuman,
    CallTool,
    Chat,
    File,
    Image,
    Message,
    Reply,
    Tool,
    ToolCall,
    bind_call,
    standard_tool,
)
from flowcore.effects.chat import not_a_tool
from flowcore.effects.foreign import is_langchain_tool
from flowcore.effects.tools import is_same_tool
from flowcore.effects.trail import trail
from flowcore.steps.conversation.doubts import CHANGED_ARGUMENTS, in_full, lost_actions, repeats_of_doubted
from flowcore.steps.conversation.handoffs import Handoff
from flowcore.steps.conversation.outline import outline
from flowcore.steps.conversation.pairing import arguments_of, recapped, told_error, with_ids
from flowcore.steps.replies import whole_text

Ruling: TypeAlias = Literal["allow", "deny", "ask"]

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


@attrs.frozen(eq=False)
class _Cleared:
    """A call that may run. It `is_changed` if a person gave it other arguments than the model's."""

    request: CallTool[Any]
    is_changed: bool


def offered(kind: str, tools: Iterable[Tool | str], least: int = 1) -> tuple[Tool, ...]:
    """`tools`, with the ids of standard ones looked up."""
    by_name: dict[str, Tool] = {}
    is_several = isinstance(tools, Iterable) and not (isinstance(tools, str) or is_langchain_tool(tools))
    listed: Iterable[Any] = tools if is_several else [tools]
    for given in listed:
        found = standard_tool(given) if isinstance(given, str) else given
        if not isinstance(found, Tool):
            raise not_a_tool(found)
        if not is_same_tool(by_name.setdefault(found.spec.name, found), found):
            raise FlowError(f"A model would know two of {kind}'s tools as {found.spec.name!r}. Rename one.")
    if len(by_name) < least:
        raise FlowError(f"{kind} needs at least one tool, as in tools=['std.calculator'].")
    return tuple(by_name.values())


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
    return (yield from checked(reply, tools, outline(messages).call_ids))


def checked(reply: Reply, tools: Sequence[Tool], taken: AbstractSet[str], first_id: int = 0) -> Effect[Reply, Never]:
    """`reply`, with calls that are fit to run, and have none of the ids that are `taken`."""
    if tools and reply.tool_calls:
        yield from check_whole(reply, "tool call")
    return attrs.evolve(reply, tool_calls=with_ids(reply.tool_calls, taken, first_id) if tools else ())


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
    or one which it does not show because the flow that made it failed. After a hand-off, the results name its `agent`.
    """
    may_repeat = repeats_of_doubted(earlier, tools, (yield from lost_actions()) or ())
    cleared = yield from gather(*(_cleared(call, tools, gate, may_repeat) for call in calls))
    handoffs = [one for one in cleared if isinstance(one, _Cleared) and isinstance(one.request.tool, Handoff)]
    too_many = EffectError("The conversation can go to only one agent, and an earlier call has handed it over.")
    told = yield from gather(*(_observed(too_many if one in handoffs[1:] else one) for one in cleared))
    holder = handoffs[0].request.tool.to if handoffs else ""
    return tuple(
        Message("tool", said, tool_call_id=call.id, agent=holder) for call, said in zip(calls, told, strict=True)
    )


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
        may_call = turn < max_iters and not (yield from over_budget())
        sent, usable = (messages, tools) if may_call else (recapped(messages), ())
        reply = yield from llm_call(sent, usable, instructions=system, model=model, temperature=None)
        if not reply.tool_calls:
            break
        results = yield from tool_dispatch(reply.tool_calls, tools, earlier=messages)
        messages += [reply.message, *results]
        trace += map(_use, reply.tool_calls, results)
    return Reaction(whole_text(reply, "answer").strip(), tuple(trace))


def _cleared(
    call: ToolCall,
    tools: Sequence[Tool],
    gate: Callable[[ToolCall], Ruling] | None,
    may_repeat: Callable[[CallTool[Any]], bool],
) -> Effect[_Cleared | EffectError, AskHuman[bool]]:
    try:
        request = bind_call(call, tools)
    except EffectError as error:
        return error
    denial = EffectError(f"This call of {call.name} is not allowed, so it did not run.", kind="denied")
    if (ruling := (yield from _ruling(gate, call, request))) == "deny":
        return denial
    warning = _MAYBE_TWICE if may_repeat(request) else ""
    asks = request.approve or ruling == "ask" or bool(warning)
    try:
        approved = yield from attrs.evolve(request, approve=asks).approval(warning)
    except EffectError as error:
        if error.kind not in ("refused", "invalid_arguments"):  # nobody could be asked, which the model cannot mend
            raise
        return error
    is_changed = in_full(approved) != in_full(request)
    if is_changed and (yield from _ruling(gate, call, approved)) == "deny":
        return denial
    return _Cleared(approved, is_changed)


def _ruling(gate: Callable[[ToolCall], Ruling] | None, call: ToolCall, request: CallTool[Any]) -> Effect[Ruling, Never]:
    if gate is None:
        return "allow"
    with_defaults = request.in_full and (yield from edition_of_last_reply()) > 1  # Edition 1 showed a gate none.
    ruling = gate(attrs.evolve(call, arguments=in_full(request) if with_defaults else request.arguments))
    if ruling not in get_args(Ruling):
        raise FlowError(f"A tool gate must give 'allow', 'deny' or 'ask', not {ruling!r:.80}.")
    return ruling


def _observed(cleared: _Cleared | EffectError) -> Effect[str | tuple[str | Image | File, ...], CallTool[Any]]:
    if isinstance(cleared, EffectError):
        return told_error(cleared.message)
    request = cleared.request
    notes: dict[str, Any] = {CHANGED_ARGUMENTS: dict(request.arguments)} if cleared.is_changed else {}
    done = yield from trail()
    try:
        content = request.content((yield from request))
    except EffectError as error:
        problem = error.message or error.kind
        if error.in_doubt:
            return told_error(f"{problem} {_MAYBE_DONE}", in_doubt=True, **notes)
        return told_error(problem, **notes)
    if done.has_doubt:  # A sub-agent may answer though one of its own calls is in doubt.
        notes["in_doubt"] = True
    if not notes:
        return content
    text, *attached = (content,) if isinstance(content, str) else content
    text = json.dumps({"result": text, **notes}, ensure_ascii=False)
    return (text, *attached) if attached else text


def _use(call: ToolCall, result: Message) -> ToolUse:
    return {"tool": call.name, "args": arguments_of(call), "observation": result.text}
