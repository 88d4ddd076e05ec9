"""Replies that are those of a real run, or nearly."""

from typing import Any

import attrs

from flowcore.core import CodecError, Request
from flowcore.core.machine import Job, Outcome
from flowcore.core.values import MISSING, decode, fields_of, form_of
from flowcore.effects import Chat, Embed, Neighbours, Rerank, Search
from flowcore.testing.generation.dice import Dice
from flowcore.testing.generation.flaws import flawed_text
from flowcore.testing.generation.replies import reply_to
from flowcore.testing.generation.scalars import Unfit
from flowcore.testing.generation.values import Refused, build, inventor


def recorded_reply(job: Job, outcome: Outcome) -> Any:
    """The reply in `outcome` if it is valid for `job`, whose request may be another, and else `MISSING`."""
    request = job.request
    if outcome.error or outcome.kind != job.kind.tag:
        return MISSING
    if isinstance(request, Embed | Rerank | Neighbours) and not job.repeats(outcome):
        return MISSING
    try:
        reply = decode(job.replies.type, outcome.reply)
    except CodecError:
        return MISSING
    if isinstance(request, Chat) and {call.name for call in reply.tool_calls} - {tool.name for tool in request.tools}:
        return MISSING
    return reply[: max(0, request.k)] if isinstance(request, Search) else reply


def changed(request: Request[Any], reply: Any, address: str, dice: Dice) -> Any:
    """`reply` with one thing different; or, now and then, a new one."""
    if dice.vary(3) < 2:
        if isinstance(request, Search | Neighbours) and reply:
            return _without_one(reply, dice)
        if isinstance(request, Chat) and reply.tool_calls:
            calls = _without_one(reply.tool_calls, dice)
            return attrs.evolve(reply, tool_calls=calls, finish_reason=reply.finish_reason if calls else "stop")
        if isinstance(request, Chat) and dice.vary(5):
            return attrs.evolve(reply, text=flawed_text(reply.text, dice))
        if isinstance(reply, str):
            return flawed_text(reply, dice)
        if isinstance(request, Chat):
            return attrs.evolve(reply, text=reply.text[: len(reply.text) * dice.vary(4) // 4], finish_reason="length")
        try:
            return _with_one_field_new(request.reply_type(), reply, dice)
        except (Refused, Unfit):
            pass
    return reply_to(request, address, dice)


def _without_one(items: tuple[Any, ...], dice: Dice) -> tuple[Any, ...]:
    place = dice.vary(len(items))
    return items[:place] + items[place + 1 :]


def _with_one_field_new(tp: Any, value: Any, dice: Dice) -> Any:
    form = form_of(tp)
    fields = fields_of(form) if form.kind in ("record", "typeddict", "model") else ()
    if not fields:
        raise Refused
    keys = [field.name if form.kind == "model" else field.alias for field in fields]
    old = value if form.kind == "typeddict" else {k: getattr(value, f.name) for k, f in zip(keys, fields, strict=True)}
    place = dice.choose(len(fields))
    return build(form, {**old, keys[place]: inventor(fields[place].type)(dice)})
