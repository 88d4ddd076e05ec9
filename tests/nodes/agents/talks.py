"""A conversation's state, and scripted models for it."""

from typing import Annotated

import attrs

from flowcore import Handlers, Usage, append, current_call
from flowcore.effects import Chat, Message, Reply, ToolCall


@attrs.frozen
class Talk:
    messages: Annotated[tuple[Message, ...], append] = ()


def user(text):
    return (Message("user", text),)


def calls(*names, **arguments):
    return Reply(tool_calls=tuple(ToolCall("", name, arguments) for name in names), finish_reason="tool_calls")


def model(answer, *, tokens=0, name=None, seen=None):
    """A model that gives `answer(request)`, and spends so many input `tokens` on each call."""

    def chat(request):
        if seen is not None:
            seen.append(request)
        current_call().report(Usage(tokens, 0), model=name)
        return request.as_reply(answer(request))

    return Handlers().on(Chat, chat, inline=True)


def insatiable(request):
    """It calls the first tool for as long as it has one."""
    return calls(request.tools[0].name) if request.tools else "That is all I found."


def offered(request):
    return [spec.name for spec in request.tools]
