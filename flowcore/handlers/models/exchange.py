"""One exchange with a model, in no provider's terms: what is asked, and who answers."""

import threading
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Protocol

import anyio.to_thread
import attrs

from flowcore.core import EffectError
from flowcore.effects.chat import Effort, Message, ToolSpec
from flowcore.handlers.models.reply import PartialReply

TOOL_MODES = ("auto", "none", "required")


@attrs.frozen
class Ask:
    """`schema` is the JSON Schema to hold the reply's text to, as far as the provider can.

    `workarounds` names what this server has turned out to need done differently.
    """

    messages: tuple[Message, ...]
    tools: tuple[ToolSpec, ...] = ()
    schema: Mapping[str, Any] | None = None
    temperature: float | None = None
    max_tokens: int | None = None
    effort: Effort | None = None
    tool_choice: str | None = None
    workarounds: frozenset[str] = frozenset()

    @property
    def system(self) -> str:
        return "\n\n".join(message.text for message in self.messages if message.role == "system")

    @property
    def turns(self) -> list[Message]:
        return [message for message in self.messages if message.role != "system"]

    @property
    def forced_tool(self) -> str | None:
        return None if self.tool_choice in TOOL_MODES else self.tool_choice

    @property
    def worth_caching(self) -> bool:
        """Whether the next prompt is likely to begin with this one. Writing to a cache costs more than a plain call."""
        grows = bool(self.tools) or any(message.role == "assistant" for message in self.messages)
        return grows and self.schema is None and "no_caching" not in self.workarounds

    def addressed_to(self, provider: str) -> "Ask":
        """This, without the reasoning that any other provider made."""
        messages = (
            attrs.evolve(message, reasoning=None)
            if message.reasoning and message.reasoning.provider != provider
            else message
            for message in self.messages
        )
        return attrs.evolve(self, messages=tuple(messages))


class Model(Protocol):
    """A remote or a local model. `model` is its name, until the reply gives a more exact one."""

    @property
    def model(self) -> str: ...

    async def answer(self, ask: Ask, reply: PartialReply) -> None:
        """Make one try, writing to `reply`. Whatever goes wrong is an `EffectError`."""


def revised(error: EffectError, **changes: Any) -> EffectError:
    """A copy of `error` with some fields changed."""
    kept = ("message", "kind", "transient", "retry_after", "usage", "partial")
    fields: dict[str, Any] = {name: getattr(error, name) for name in kept}
    fields["in_doubt"] = error.in_doubt if error.doubt_stated else None
    return EffectError(**fields | changes)


async def drain_on_thread(start: Callable[[], Iterable[Any]], take: Callable[[Any], None]) -> None:
    """Pass each item of a blocking stream to `take`. Cancelling returns at once; the stream ends at its next item."""
    abandoned = threading.Event()

    def drain() -> None:
        stream = start()
        try:
            for item in stream:
                if abandoned.is_set():
                    return
                take(item)
        finally:
            if close := getattr(stream, "close", None):
                close()

    try:
        # A limiter of its own: long streams must not use up the few threads that the whole loop shares.
        await anyio.to_thread.run_sync(drain, abandon_on_cancel=True, limiter=anyio.CapacityLimiter(1))
    finally:
        abandoned.set()
