"""Tool calls and their results in a conversation. Providers insist that each call has exactly one result."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from collections.abc import Set as AbstractSet
from itertools import count, groupby, takewhile
from typing import Any, Never

import attrs

from flowcore.core import Effect, edition
from flowcore.effects import Message, Tool, ToolCall
from flowcore.steps.conversation.doubts import lost_actions, may_have_started

_INTERRUPTED = "The call was interrupted, and may or may not have run."
_NEVER_STARTED = "The call was interrupted before it had any effect."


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
            started = may_have_started(call, tools, (yield from lost_actions()))
            told = told_error(_INTERRUPTED, in_doubt=True) if started else told_error(_NEVER_STARTED)
            whole.append(Message("tool", told, tool_call_id=call.id))
        if message is not None:
            whole.append(message)
    return tuple(whole)


def recapped(messages: Sequence[Message]) -> list[Message]:
    """`messages` for a turn that must answer, with those calls told in prose: a model that sees calls writes more."""
    work = _tool_work(messages)
    recap = "\n".join([*in_prose(work), "", "Now answer my question from these results."])
    results = [said.content for said in work if said.role == "tool" and not isinstance(said.content, str)]
    attached = [part for parts in results for part in parts if not isinstance(part, str) and edition() > 1]
    last = Message("user", (recap, *attached) if attached else recap)
    return [*messages[: -len(work)], last] if work else list(messages)


def in_prose(messages: Sequence[Message], *, with_talk: bool = False) -> Iterator[str]:
    """A line for each call and each result, and `with_talk` for what else was said."""
    names = {call.id: call.name for message in messages for call in message.tool_calls}
    for message in messages:
        if message.role == "tool":
            yield f"{names.get(message.tool_call_id, 'A tool')} gave: {message.text}"
        elif with_talk and message.text:
            yield f"{message.role.capitalize()}: {message.text}"
        for call in message.tool_calls:
            yield f"{call.name} was called with: {arguments_text(call)}"


def without_calls(messages: Sequence[Message]) -> list[Message]:
    """`messages` for a request that offers no tools, with each stretch of calls told by the answer that follows it."""
    told: list[Message] = []
    for is_users, group in groupby(messages, lambda message: message.role in ("system", "user")):
        said = list(group)
        answers = [message.text for message in said if message.role == "assistant" and not message.tool_calls]
        if is_users:
            told += said
        elif text := "\n".join([*in_prose(said), *answers]).strip():
            told.append(Message("assistant", text))
    return told


def arguments_text(call: ToolCall) -> str:
    return json.dumps(arguments_of(call), ensure_ascii=False, default=str)


def with_ids(calls: Sequence[ToolCall], earlier: AbstractSet[str], first: int) -> tuple[ToolCall, ...]:
    """`calls`, each with an id that is none of the `earlier` ones. New ones are numbered from `first` or more."""
    taken = {""}

    def is_free(name: str) -> bool:
        return name not in taken and name not in earlier

    fresh = filter(is_free, map("call_{}".format, count(max(first, len(earlier) + ("" not in earlier)))))
    named = []
    for call in calls:
        named.append(call if is_free(call.id) else attrs.evolve(call, id=next(fresh)))
        taken.add(named[-1].id)
    return tuple(named)


def told_error(message: str, **more: Any) -> str:
    return json.dumps({"error": message, **more}, ensure_ascii=False)


def arguments_of(call: ToolCall) -> dict[str, Any]:
    return {"text": call.arguments} if isinstance(call.arguments, str) else dict(call.arguments)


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
