"""The chat that `serving.py` has flowcore serve. Its model streams the words of the user's message back."""

import asyncio
from typing import Annotated

import attrs

from flowcore import Handlers, append, current_call
from flowcore.effects import Chat, Message, Reply
from flowcore.nodes import agent

_held: list[None] = []
_all_are_open = asyncio.Event()


@attrs.frozen
class State:
    messages: Annotated[tuple[Message, ...], append] = ()


async def model(request):
    """After the first word of "hold N ...", it waits until N such replies are under way."""
    text = request.prompt[-1].text
    words = text.split()
    for word in words:
        current_call().token(f"{word} ")
        if word == "hold":
            _held.append(None)
            if len(_held) == int(words[1]):
                _all_are_open.set()
            await _all_are_open.wait()
        await asyncio.sleep(0)
    return Reply(f"{text} ")


flow = agent().named("echo")
handlers = Handlers().on(Chat, model)
