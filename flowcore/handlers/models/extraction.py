"""`Extract`: the model is asked until its reply is valid, and flowcore's codec says what is valid.

Every provider is reached by the same code as for `Chat`.
"""

import json
from collections.abc import Awaitable, Callable
from typing import Any

import attrs

from flowcore.core import CodecError, EffectError, Usage
from flowcore.core.values import input_schema, name_of, parse
from flowcore.effects.chat import Message, Reply
from flowcore.handlers.models.content import sendable
from flowcore.handlers.models.exchange import Ask, revised
from flowcore.handlers.models.json_search import json_in

ATTEMPTS = 3


@attrs.frozen
class _Target:
    """A type as a model is asked for it. Providers want an object, so any other value goes under `value`."""

    declared: Any
    schema: dict[str, Any]
    boxed: bool

    def read(self, data: Any) -> Any:
        if self.boxed and not (isinstance(data, dict) and data.keys() == {"value"}):
            raise CodecError('expected an object with the one field "value"')
        return parse(self.declared, data["value"] if self.boxed else data)

    def find(self, text: str) -> Any:
        """The last object in `text` that is valid: what comes before it may be a draft, or a quotation."""
        found = json_in(text)
        problem: object = None
        for data in reversed([value for value in found if isinstance(value, dict)]):
            try:
                return self.read(data)
            except CodecError as error:
                problem = problem or error
        if any(isinstance(value, list) and any(isinstance(item, dict) for item in value) for value in found):
            problem = problem or "the reply is an array, where one JSON object was asked for"
        raise ValueError(str(problem or "the reply holds no JSON object"))


async def extract(schema: Any, ask: Ask, exchange: Callable[[Ask], Awaitable[Reply]], model: str) -> Any:
    """An instance of `schema`, from at most `ATTEMPTS` exchanges."""
    target, name, spent = _target(schema), name_of(schema), Usage()
    ask = attrs.evolve(ask, messages=_instructed(ask.messages, target.schema), schema=target.schema)
    for _ in range(ATTEMPTS):
        try:
            reply = await exchange(ask)
        except EffectError as error:
            raise revised(error, usage=spent + error.usage) from error.__cause__
        spent += reply.usage
        if reply.finish_reason == "length":
            message = f"{model} ran out of tokens before it finished a {name}. Raise max_tokens, or ask for less."
            raise EffectError(message, kind="truncated", usage=spent, partial=reply.text)
        if reply.finish_reason == "content_filter":
            message = f"{model} declined to give a {name}. Reword the prompt, or use another model."
            raise EffectError(message, kind="refused", usage=spent, partial=reply.text)
        try:
            return target.find(sendable(reply.text))
        except ValueError as error:
            problem = str(error).rstrip(".")
        correction = f"That is not valid: {problem}\nReply again, with only the corrected JSON object."
        ask = attrs.evolve(ask, messages=(*ask.messages, reply.message, Message("user", correction)))
    raise EffectError(
        f"{model} gave no valid {name} in {ATTEMPTS} tries ({problem})."
        " Describe the fields more fully, or use a stronger model.",
        kind="invalid_reply",
        usage=spent,
        partial=reply.text,
    )


def _target(declared: Any) -> _Target:
    schema = input_schema(declared)
    if schema.get("type") == "object":
        return _Target(declared, schema, boxed=False)
    definitions = {"$defs": schema.pop("$defs")} if "$defs" in schema else {}
    box = {"type": "object", "properties": {"value": schema}, "required": ["value"], "additionalProperties": False}
    return _Target(declared, box | definitions, boxed=True)


def _instructed(messages: tuple[Message, ...], schema: dict[str, Any]) -> tuple[Message, ...]:
    """A server that enforces a schema need not show it to the model, which would then miss the descriptions."""
    instruction = f"Reply with only a JSON object that fits this schema:\n{json.dumps(schema, ensure_ascii=False)}"
    if messages[0].role == "system" and isinstance(messages[0].content, str):
        return (Message("system", f"{messages[0].text}\n\n{instruction}"), *messages[1:])
    return (Message("system", instruction), *messages)
