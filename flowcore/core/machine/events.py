"""What observers and streams are told."""

import json
from typing import Any, ClassVar

import attrs

from flowcore.core.builtins import AskHuman
from flowcore.core.machine.entries import Failure, Status
from flowcore.core.request import Request
from flowcore.core.usage import Usage
from flowcore.core.values import Patch, ops_of, plain


@attrs.frozen
class Event:
    """Something happened in a run. `type` names the kind of event, here and in its JSON.

    An event from `follow` has a `cursor`, from which a later `follow` goes on.
    """

    type: ClassVar[str]
    run_id: str
    cursor: str | None = attrs.field(default=None, kw_only=True, eq=False, repr=False)

    def to_json(self) -> str:
        """One line of ASCII JSON."""
        fields = {field.name: _plain(getattr(self, field.name)) for field in attrs.fields(self.__class__)}
        if self.cursor is None:
            del fields["cursor"]
        return json.dumps({"type": self.type, **fields})


@attrs.frozen
class _InNode(Event):
    address: str
    node: str


@attrs.frozen
class NodeStarted(_InNode):
    type = "node_started"


@attrs.frozen
class NodeFinished(_InNode):
    """The node gave a `patch`, or else failed or was cancelled with an `error`."""

    type = "node_finished"
    patch: Patch | None = None
    error: BaseException | None = None


@attrs.frozen
class EffectStarted(_InNode):
    type = "effect_started"
    request: Request[Any]


@attrs.frozen
class EffectFinished(_InNode):
    """`reused` says that the outcome came from an earlier attempt or run."""

    type = "effect_finished"
    request: Request[Any]
    reply: Any
    error: BaseException | None
    usage: Usage
    model: str | None
    seconds: float
    reused: bool


@attrs.frozen
class Token(_InNode):
    """The next piece of the text of the effect at `address`."""

    type = "token"
    text: str


@attrs.frozen
class ReasoningToken(_InNode):
    """The next piece of what the model at `address` thinks before it replies."""

    type = "reasoning_token"
    text: str


@attrs.frozen
class TokenReset(_InNode):
    """Drop the text and reasoning that have come from `address`: that effect failed, or is being tried again."""

    type = "token_reset"


@attrs.frozen
class Emitted(_InNode):
    type = "emitted"
    value: Any


@attrs.frozen
class Routed(_InNode):
    """A branch, a conditional edge or a `goto` chose `targets`."""

    type = "routed"
    targets: tuple[str, ...]


@attrs.frozen
class Retrying(_InNode):
    """`attempt`, counted from 1, starts in `delay` seconds."""

    type = "retrying"
    attempt: int
    delay: float
    error: BaseException


@attrs.frozen
class Pending:
    """What a paused run waits for. Answer it with `resume(..., answers={id: value})`.

    One that an engine gives has a `token`, which names this pause to the engine's `answer`.
    An approval has the `ToolCall` that it is for as its `call`.
    """

    id: str
    kind: str
    request: Any
    token: str | None = attrs.field(default=None, kw_only=True, eq=False, repr=False)
    call: Any = attrs.field(kw_only=True, eq=False, repr=False)

    @call.default
    def _call(self) -> Any:
        return self.request.call if isinstance(self.request, AskHuman) else None


@attrs.frozen
class RunPaused(Event):
    type = "run_paused"
    pending: tuple[Pending, ...]
    wake_at: float | None


@attrs.frozen
class RunEnded(Event):
    """Always the last event, also after a pause."""

    type = "run_ended"
    status: Status
    usage: Usage
    error: BaseException | None


def _plain(value: Any) -> Any:
    match value:
        case Request():
            return {"kind": value.request_tag, "fields": plain(value, defaults=False)}
        case BaseException():
            return plain(Failure.of(value), defaults=False) | {"type": type(value).__name__}
        case Patch():
            return [
                {"op": op.verb, "name": op.name, "value": _plain(op.value)} for op in ops_of(value) if op.verb != "for"
            ]
        case Pending():
            token = {} if value.token is None else {"token": value.token}
            call = {} if value.call is None else {"call": plain(value.call)}
            return {"id": value.id, "kind": value.kind, "request": _plain(value.request), **token, **call}
        case Usage():
            return {field.name: getattr(value, field.name) for field in attrs.fields(Usage)}
        case tuple():
            return [_plain(item) for item in value]
    return plain(value, defaults=False)
