"""A model's reply, where only a whole one will do."""

from flowcore.core import EffectError
from flowcore.effects import Reply


def whole_text(reply: Reply, what: str) -> str:
    """The reply's text. Half a `what`, or none, must not pass for a finished one."""
    if reply.finish_reason == "length":
        problem = f"The model ran out of tokens before it finished the {what}. Ask for less, or use another model."
        raise EffectError(problem, kind="truncated", partial=reply.text)
    if reply.finish_reason == "content_filter":
        problem = f"The model declined to write the {what}. Reword the input, or use another model."
        raise EffectError(problem, kind="refused", partial=reply.text)
    if not reply.text.strip():
        raise EffectError(f"The model's {what} is empty. Reword the input, or use another model.", kind="invalid_reply")
    return reply.text
