"""How much goes into a prompt, and how much may come back."""

from typing import Any, TypeVar

import attrs
from attrs.validators import ge

from flowcore.core import Effect, EffectError, Usage, edition
from flowcore.effects import Chat, Extract, Reply

Asked = TypeVar("Asked", Chat, Extract[Any])


@attrs.frozen(kw_only=True)
class PromptSize:
    """The most that a prompt holds, however long the thread and however much was found. The defaults suit `local`.

    With `numbered`, the model is asked to cite passages by number. A small one would copy them out instead.
    """

    passages: int = attrs.field(default=3, validator=ge(1))
    passage_chars: int = attrs.field(default=800, validator=ge(1))
    facts: int = attrs.field(default=8, validator=ge(0))
    messages: int = attrs.field(default=2, validator=ge(0))
    message_chars: int = attrs.field(default=400, validator=ge(1))
    answer_tokens: int | None = 300
    extract_tokens: int | None = 256
    numbered: bool = False


SMALL_PROMPTS = PromptSize()
"""For a small model, which reads slowly and is led astray by whatever is beside the point."""

LARGE_PROMPTS = PromptSize(
    passages=15,
    passage_chars=2000,
    facts=30,
    messages=10,
    message_chars=2000,
    answer_tokens=None,
    extract_tokens=None,
    numbered=True,
)
"""For a strong model. Its reasoning counts against a limit on tokens, and would leave none for the reply."""


def with_room_to_reason(request: Asked) -> Effect[Any, Asked]:
    """The reply to `request`. If reasoning used up one of the small default limits, it is asked again with none."""
    limit, default = request.max_tokens, SMALL_PROMPTS.answer_tokens
    if isinstance(request, Extract):
        default = SMALL_PROMPTS.extract_tokens
    if edition() < 2 or limit is None or limit != default:
        return (yield from request)
    try:
        reply = yield from request
    except EffectError as error:
        if not (error.kind == "truncated" and _reasoned(error.partial, error.usage, limit)):
            raise
    else:
        cut = isinstance(reply, Reply) and reply.finish_reason == "length"
        if not (cut and (reply.reasoning or _reasoned(reply.text, reply.usage, limit))):
            return reply
    return (yield from attrs.evolve(request, max_tokens=None))


def _reasoned(text: str, usage: Usage, limit: int) -> bool:
    """Not every server counts reasoning, but it shows in a text that is far too short for the tokens spent."""
    hidden = len(text.encode()) < limit <= usage.output_tokens
    return hidden or bool(usage.reasoning_tokens) or "<think>" in text
