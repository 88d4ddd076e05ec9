"""Whether a tool call may repeat one that has, or may have, taken effect already."""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any, Never

import attrs

from flowcore.core import Effect, EffectError, Forgotten, edition, forgotten
from flowcore.core.values import decode
from flowcore.effects import CallTool, Message, Tool, ToolCall, bind_call

CHANGED_ARGUMENTS = "arguments_set_by_a_person"
"""The key under which a tool message has the arguments that the call really ran with."""


def lost_actions() -> Effect[tuple[Forgotten, ...] | None, Never]:
    return (yield from forgotten()) if edition() > 1 else None


def may_have_started(call: ToolCall, tools: Sequence[Tool], lost: Sequence[Forgotten] | None) -> bool:
    """Only a thread knows what its earlier turns started. A user's own node may have made the call its own way."""
    if not lost:
        return lost is None
    try:
        return _is_like(bind_call(call, tools), tools, lost) or any(map(_is_other, lost))
    except EffectError:
        return True


def repeats_of_doubted(
    messages: Sequence[Message], tools: Sequence[Tool], lost: Sequence[Forgotten]
) -> Callable[[CallTool[Any]], bool]:
    """The test of whether a request may do again what an unsafe call in `messages`, or `lost`, may have done.

    A model rewords its arguments, so any will do until the user has spoken twice. From then on only the same will.
    """
    doubted = cache(lambda: _doubted(messages, tools))  # Only an unsafe call is worth reading the whole history for.

    def may_repeat(request: CallTool[Any]) -> bool:
        if request.safe:
            return False
        same_tool = ((age, made) for age, made in doubted() if not made.safe and made.name == request.name)
        is_doubted = any(in_full(made) == in_full(request) or age < 2 for age, made in same_tool)
        return is_doubted or _is_like(request, tools, lost)

    return may_repeat


def _doubted(messages: Sequence[Message], tools: Sequence[Tool]) -> list[tuple[int, CallTool[Any]]]:
    """Each call that is in doubt, with how many times the user has spoken since."""
    calls: dict[str, ToolCall] = {}
    doubted: list[tuple[int, CallTool[Any]]] = []
    turn = 0
    for message in messages:
        turn += message.role == "user"
        calls |= {call.id: call for call in message.tool_calls}
        if message.role == "tool" and message.tool_call_id in calls and (told := _doubt_in(message.text)):
            call = calls[message.tool_call_id]
            with suppress(EffectError):  # no call that can be made now is like it
                made = attrs.evolve(call, arguments=told.get(CHANGED_ARGUMENTS, call.arguments))
                doubted.append((turn, bind_call(made, tools)))
    return [(turn - when, request) for when, request in doubted]


def in_full(request: CallTool[Any]) -> Mapping[str, Any]:
    return request.in_full or request.arguments


def _is_other(action: Forgotten) -> bool:
    return action.recent and action.kind != CallTool.request_tag


def _is_like(request: CallTool[Any], tools: Sequence[Tool], lost: Sequence[Forgotten]) -> bool:
    tool = next(tool for tool in tools if tool.name == request.name)
    if tool.is_effect:  # What it did was recorded under other names than its own.
        return any(action.recent for action in lost)
    for action in lost:
        if action.kind == request.request_tag and action.request["name"] == request.name:
            if action.recent:
                return True
            with suppress(EffectError):  # No call that can be made now is the same.
                made = tool.bind(decode(Any, action.request.get("arguments", {})))
                if in_full(made) == in_full(request):
                    return True
    return False


def _doubt_in(observation: str) -> dict[str, Any] | None:
    with suppress(ValueError, AttributeError, RecursionError):
        if '"in_doubt"' in observation and (told := json.loads(observation)).get("in_doubt") is True:
            return dict(told)
    return None
