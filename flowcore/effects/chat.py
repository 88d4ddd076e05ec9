"""Model calls."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, Protocol, Self, TypeAlias, cast

import attrs
from typing_extensions import TypeVar

from flowcore.core import FlowError, Request, Usage, edition
from flowcore.core.values import Accumulated, known_to_pydantic, storable_anywhere

T = TypeVar("T", default=Any)

Effort: TypeAlias = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
"""How hard a model should think before it answers."""

_ADDED = {"flowcore.added": True}
_ERASED = {"flowcore.erased": True}

known_to_pydantic(Usage)


@storable_anywhere
@known_to_pydantic
@attrs.frozen
class Image:
    """A picture in a message: its bytes, or the URL that the provider should fetch."""

    data: bytes = attrs.field(default=b"", repr=False)
    media_type: str = "image/png"
    url: str = ""


@storable_anywhere
@known_to_pydantic
@attrs.frozen
class File:
    """A document in a message."""

    data: bytes = attrs.field(repr=False)
    media_type: str = "application/pdf"
    name: str = ""


@known_to_pydantic
@attrs.frozen
class ToolSpec:
    """A tool as a model is told of it. `parameters` is a JSON Schema."""

    name: str
    description: str = ""
    parameters: Mapping[str, Any] = attrs.field(factory=lambda: {"type": "object", "properties": {}})
    # This is the same tool as edition 1 told of it, if that differs.
    former: Any = attrs.field(default=None, kw_only=True, eq=False, repr=False, metadata={"recorded": False, **_ADDED})


@known_to_pydantic
@attrs.frozen
class ToolCall:
    """A model's wish to call a tool. `arguments` is the raw text where the model wrote no JSON object."""

    id: str
    name: str
    arguments: Mapping[str, Any] | str = attrs.field(factory=dict)


@known_to_pydantic
@attrs.frozen
class Reasoning:
    """What a model thought before it replied. `text` is as much as its provider shows, which may be nothing.

    `signatures` is what `provider` wants back in later turns, in that provider's own form. No other is sent any of it.
    Redaction erases the text and the signatures, since a signature may hold the text in a form that no search finds.
    """

    text: str = attrs.field(default="", metadata=_ERASED)
    provider: str = ""
    signatures: str = attrs.field(default="", repr=False, metadata=_ERASED)


@known_to_pydantic
@attrs.frozen
class Summary:
    """What a model is sent in place of a conversation's older messages.

    It stands for all that came before the message which carries it, except for the last `kept` of those.
    """

    text: str
    kept: int


def _parts(content: str | Iterable[str | Image | File]) -> str | tuple[str | Image | File, ...]:
    return content if isinstance(content, str) else tuple(content)


@known_to_pydantic
@attrs.frozen
class Message(Accumulated):
    """One turn of a conversation. A `"tool"` message answers the call named by `tool_call_id`."""

    role: Literal["system", "user", "assistant", "tool"]
    content: str | tuple[str | Image | File, ...] = attrs.field(converter=_parts)
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str = ""
    reasoning: Reasoning | None = attrs.field(default=None, kw_only=True, metadata=_ADDED)
    # In a team, this is the agent that has the conversation from this message on. No model is sent it.
    agent: str = attrs.field(default="", kw_only=True, repr=False, metadata=_ADDED)
    # Compaction leaves this on the reply that it was made for.
    summary: Summary | None = attrs.field(default=None, kw_only=True, repr=False, metadata=_ADDED)

    @property
    def text(self) -> str:
        """The content without its images and files."""
        content = self.content
        return content if isinstance(content, str) else "\n".join(part for part in content if isinstance(part, str))


@known_to_pydantic
@attrs.frozen
class Reply:
    """A model's answer. `finish_reason` is `"stop"`, `"length"`, `"tool_calls"` or `"content_filter"`."""

    text: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    usage: Usage = attrs.field(factory=Usage)
    finish_reason: str = "stop"
    reasoning: Reasoning | None = attrs.field(default=None, kw_only=True, metadata=_ADDED)

    @property
    def message(self) -> Message:
        """This reply as the next turn of the conversation."""
        return Message("assistant", self.text, self.tool_calls, reasoning=self.reasoning)


class Offered(Protocol):
    """A tool that can be offered to a model, such as a `@tool` function."""

    @property
    def spec(self) -> ToolSpec: ...


Prompt: TypeAlias = str | tuple[Message, ...]


def _prompt(prompt: str | Sequence[Message]) -> Prompt:
    return prompt if isinstance(prompt, str) else tuple(prompt)


def _specs(tools: Iterable[ToolSpec | Offered]) -> tuple[ToolSpec, ...]:
    return tuple(spec.former if spec.former and edition() < 2 else spec for spec in map(spec_of, tools))


def spec_of(tool: ToolSpec | Offered) -> ToolSpec:
    if not isinstance(spec := getattr(tool, "spec", tool), ToolSpec):
        raise not_a_tool(tool)
    return spec


def not_a_tool(given: object) -> FlowError:
    name = getattr(given, "__name__", None) or getattr(given, "name", given)
    return FlowError(
        f"{name!r:.80} is not a flowcore tool yet. Put @tool on it if it is a function, wrap it as tool(x) if it is "
        "a LangChain tool, or else use Tool.from_schema."
    )


def _choice(choice: str | ToolSpec | Offered | None) -> str | None:
    spec = getattr(choice, "spec", choice)
    return spec.name if isinstance(spec, ToolSpec) else cast("str | None", choice)


def _conversation(system: str | None, prompt: Prompt) -> tuple[Message, ...]:
    turns = (Message("user", prompt),) if isinstance(prompt, str) else prompt
    return (Message("system", system), *turns) if system else turns


@attrs.frozen
class Chat(Request[Reply]):
    """Ask a model. `model` picks among the handlers given to `models(...)`.

    `tool_choice` is `"auto"`, `"none"`, `"required"`, or the one of `tools` that the model must call, or its name.
    """

    safe_to_repeat = True
    prompt: Prompt = attrs.field(converter=_prompt)
    system: str | None = attrs.field(default=None, kw_only=True)
    tools: tuple[ToolSpec, ...] = attrs.field(default=(), converter=_specs, kw_only=True)
    model: str | None = attrs.field(default=None, kw_only=True)
    temperature: float | None = attrs.field(default=None, kw_only=True)
    max_tokens: int | None = attrs.field(default=None, kw_only=True)
    reasoning: Effort | None = attrs.field(default=None, kw_only=True)
    tool_choice: str | None = attrs.field(default=None, converter=_choice, kw_only=True)

    @property
    def messages(self) -> tuple[Message, ...]:
        """The system text and the prompt, as one conversation."""
        return _conversation(self.system, self.prompt)

    def as_reply(self, value: Any, /) -> Any:
        return Reply(value) if isinstance(value, str) else value

    def reply_text(self, reply: Reply, /) -> str:
        return reply.text

    def _in_edition_1(self) -> Self:
        return attrs.evolve(self) if any(spec.former for spec in self.tools) else self


@attrs.frozen
class Extract(Request[T]):
    """Ask a model for an instance of `schema`: an attrs class, a dataclass or a pydantic model."""

    safe_to_repeat = True
    schema: type[T]
    prompt: Prompt = attrs.field(converter=_prompt)
    system: str | None = attrs.field(default=None, kw_only=True)
    model: str | None = attrs.field(default=None, kw_only=True)
    temperature: float | None = attrs.field(default=None, kw_only=True)
    max_tokens: int | None = attrs.field(default=None, kw_only=True)
    reasoning: Effort | None = attrs.field(default=None, kw_only=True)

    @property
    def messages(self) -> tuple[Message, ...]:
        """The system text and the prompt, as one conversation."""
        return _conversation(self.system, self.prompt)

    def reply_type(self) -> Any:
        return self.schema
