"""An agent: its next turn, the typed value that it ends with, and the whole loop as one step."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Never, TypeVar, overload

import attrs

from flowcore.core import Budget, Effect, FlowError, over_budget, retry, within
from flowcore.core.values import admit, input_schema
from flowcore.effects import Chat, Extract, Message, Reply, Tool, ToolCall
from flowcore.steps.calling import Ruling, check_whole, checked, llm_call, offered, tool_dispatch
from flowcore.steps.conversation.compaction import Compaction, Window, sent_within, start_of
from flowcore.steps.conversation.handoffs import Handoff, holder
from flowcore.steps.conversation.outline import outline
from flowcore.steps.conversation.pairing import open_calls, recapped, settled, without_calls
from flowcore.steps.replies import whole_text

T = TypeVar("T")

_CONCLUDE = Message("user", "Now give the final result, from all of the above.")


@attrs.frozen(kw_only=True)
class Speaker:
    """How an agent asks its model. `name` is its name in a team."""

    tools: tuple[Tool, ...]
    max_turns: int | None
    model: str | None
    temperature: float | None
    max_tokens: int | None
    context: Compaction | None = None
    name: str = ""

    def __attrs_post_init__(self) -> None:
        if self.max_turns is not None and (type(self.max_turns) is not int or self.max_turns < 1):
            raise FlowError(f"max_turns takes a whole number of 1 or more, not {self.max_turns!r:.80}.")
        if not isinstance(self.context, Compaction | None):
            raise FlowError(f"context takes compact(tokens=...), not {self.context!r:.80}.")

    def paired(self, messages: Sequence[Message]) -> Effect[Sequence[Message], Never]:
        """`messages` itself, unless some call in it lacks a result and had to be given one."""
        if not (outline(messages).has_gap or open_calls(messages)):
            return messages
        start = start_of(messages) if self.context else 0
        recent = yield from settled(messages[start:], self.tools)
        return messages if start + len(recent) == len(messages) else (*messages[:start], *recent)

    def turn(self, messages: Sequence[Message], system: str | None) -> Effect[Message, Chat]:
        """The model's next message. On its last turn, and once a budget is spent, it is offered no tools."""
        is_last = self.max_turns is not None and outline(messages).tool_turns + 1 >= self.max_turns
        must_answer = is_last or (bool(self.tools) and (yield from over_budget()))
        tools, reword, summary = () if must_answer else self.tools, recapped if must_answer else list, None
        if self.context is None:
            reply = yield from llm_call(reword(messages), tools, instructions=system, **self._options)
        else:

            def chat(sent: Sequence[Message]) -> Chat:
                return Chat(sent, system=system or None, tools=tools, **self._options)

            reserved = self.context.ruler.of_tools(tool.spec for tool in tools)
            window, reserved = self._window(self.context, messages, system, reserved)
            given, seen = yield from sent_within(window, reserved, chat, reword)
            taken = {call.id for message in window.recent for call in message.tool_calls}
            reply, summary = (yield from checked(given, tools, taken, len(messages))), seen.new_summary
        if not reply.text.strip():
            yield from check_whole(reply, "answer")
        name = self.name or holder(messages)  # An agent with no hand-offs of its own does not know its team.
        return attrs.evolve(reply.message, agent=name, summary=summary) if name or summary else reply.message

    def conclusion(self, messages: Sequence[Message], system: str | None, output: type[T]) -> Effect[T, Extract[T]]:
        """The `output` that a finished conversation has come to."""

        def extract(sent: Sequence[Message]) -> Extract[T]:
            return Extract(output, (*sent, _CONCLUDE), system=system or None, **self._options)

        if self.context is None:
            has_own = bool(system and messages and messages[0].role == "system")
            return (yield from retry(extract(without_calls(messages[has_own:]))))
        ruler = self.context.ruler
        reserved = ruler.size(_CONCLUDE) + ruler.of_schema(["Reply with only JSON that fits:", input_schema(output)])
        window, reserved = self._window(self.context, messages, system, reserved)
        # There is no message to keep a new summary on, and the conversation fitted a moment ago.
        value, _ = yield from sent_within(window, reserved, extract, without_calls, may_summarise=False)  # type: ignore[misc]
        return value

    @property
    def _options(self) -> dict[str, Any]:
        return {"model": self.model, "temperature": self.temperature, "max_tokens": self.max_tokens}

    def _window(
        self, context: Compaction, messages: Sequence[Message], system: str | None, reserved: int
    ) -> tuple[Window, int]:
        window = Window.of(messages, attrs.evolve(context, model=context.model or self.model), with_system=not system)
        return window, reserved + (context.ruler.size(Message("system", system)) if system else 0)


@overload
def agent(
    prompt: str | Sequence[Message], tools: Iterable[Tool | str] = (), *, output: type[T], **options: Any
) -> Effect[T]: ...
@overload
def agent(
    prompt: str | Sequence[Message], tools: Iterable[Tool | str] = (), *, output: None = None, **options: Any
) -> Effect[str]: ...
def agent(  # type: ignore[misc]
    prompt: str | Sequence[Message],
    tools: Iterable[Tool | str] = (),
    *,
    system: str | None = None,
    max_turns: int = 10,
    output: Any = None,
    gate: Callable[[ToolCall], Ruling] | None = None,
    context: Compaction | None = None,
    budget: Budget | None = None,
    model: str | None = None,
    temperature: float | None = None,
    max_tokens: int | None = None,
) -> Effect[Any]:
    """Let the model call `tools` until it answers `prompt`. Give that answer's text, or a checked `output`.

    `prompt` is the user's text, or a conversation. The last of `max_turns` model calls is offered no tools, and nor is
    any once the `budget` is spent. `gate(call)` gives "allow", "deny" or "ask". `context` is a `compact(...)`.
    """
    if not (isinstance(prompt, str) or (isinstance(prompt, Sequence) and all(isinstance(m, Message) for m in prompt))):
        raise FlowError(f"steps.agent takes as its prompt a text or a list of Message objects, not {prompt!r:.80}.")
    if isinstance(output, Mapping):
        raise FlowError("steps.agent writes no field, so its output is the type alone, as in output=Report.")
    listed = offered("agent", tools, least=0)
    if any(isinstance(tool, Handoff) for tool in listed):
        raise FlowError("steps.agent answers its caller, so it cannot hand off. Use agent(handoffs=...) in a team.")
    speaker = Speaker(
        tools=listed, max_turns=max_turns, model=model, temperature=temperature, max_tokens=max_tokens, context=context
    )

    def converse() -> Effect[Any]:
        messages = [Message("user", prompt)] if isinstance(prompt, str) else list((yield from speaker.paired(prompt)))
        while True:
            turn = partial(speaker.turn, messages, system)
            said = yield from (turn() if context else retry(turn))  # Compaction retries each of its own requests.
            messages.append(admit(Message, said))  # Once it is frozen, no later request has to copy it.
            if not said.tool_calls:
                break
            messages += yield from tool_dispatch(said.tool_calls, listed, gate=gate, earlier=messages)
        if output is None:
            return whole_text(Reply(said.text), "answer").strip()
        return (yield from speaker.conclusion(messages, system, output))

    return converse() if budget is None else within(budget, converse())
