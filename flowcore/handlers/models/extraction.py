"""`Extract`: instructor asks until the reply is valid, and flowcore's codec says what is valid.

instructor sees only the replies. So the user's conversation never passes through its templates, and every provider
is reached by the same code as for `Chat`.
"""

import json
import logging
from collections.abc import Awaitable, Callable
from typing import Any

import attrs
import instructor
import pydantic
from instructor.core import InstructorRetryException
from openai.types.chat import ChatCompletion

from flowcore.core import CodecError, EffectError, Usage
from flowcore.core.values import input_schema, name_of, parse
from flowcore.effects.chat import Message, Reply
from flowcore.handlers.models.content import sendable
from flowcore.handlers.models.exchange import Ask, revised
from flowcore.handlers.models.json_search import json_in

ATTEMPTS = 3

# Its errors come back as EffectErrors. With no handler, logging would also print them.
logging.getLogger("instructor").addHandler(logging.NullHandler())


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


class _Extracted(instructor.ResponseSchema):
    """What instructor validates. A reply reaches it as a JSON string, so prose round the object does no harm."""

    value: Any

    @pydantic.model_validator(mode="before")
    @classmethod
    def _find(cls, text: str, info: pydantic.ValidationInfo) -> dict[str, Any]:
        assert info.context is not None
        return {"value": info.context["target"].find(text)}


async def extract(schema: Any, ask: Ask, exchange: Callable[[Ask], Awaitable[Reply]], model: str) -> Any:
    """An instance of `schema`, from at most `ATTEMPTS` exchanges."""
    target = _target(schema)
    name = name_of(schema)
    conversation = list(_instructed(ask.messages, target.schema))
    replies: list[Reply] = []

    async def create(**_: Any) -> ChatCompletion:
        replies.append(reply := await exchange(attrs.evolve(ask, messages=tuple(conversation), schema=target.schema)))
        if reply.finish_reason == "length":
            message = f"{model} ran out of tokens before it finished a {name}. Raise max_tokens, or ask for less."
            raise EffectError(message, kind="truncated", partial=reply.text)
        if reply.finish_reason == "content_filter":
            message = f"{model} declined to give a {name}. Reword the prompt, or use another model."
            raise EffectError(message, kind="refused", partial=reply.text)
        return _completion(reply.text)

    def correct(error: Exception, **_: Any) -> None:
        correction = f"That is not valid: {_problem(error)}\nReply again, with only the corrected JSON object."
        conversation.extend((replies[-1].message, Message("user", correction)))

    hooks = instructor.core.Hooks()
    hooks.on("parse:error", correct)
    validated: Any = instructor.patch(create=create, mode=instructor.Mode.JSON_SCHEMA)
    try:
        extracted = await validated(
            response_model=_Extracted,
            messages=[],
            context={"target": target},
            max_retries=ATTEMPTS - 1,
            strict=False,
            hooks=hooks,
        )
        return extracted.value
    except InstructorRetryException as error:
        cause = error.__cause__ or error
    spent = sum((reply.usage for reply in replies), Usage())
    if isinstance(cause, EffectError):
        raise revised(cause, usage=spent + cause.usage)
    if not isinstance(cause, pydantic.ValidationError):
        raise cause
    raise EffectError(
        f"{model} gave no valid {name} in {ATTEMPTS} tries ({_problem(cause)})."
        " Describe the fields more fully, or use a stronger model.",
        kind="invalid_reply",
        usage=spent,
        partial=replies[-1].text,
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


def _completion(text: str) -> ChatCompletion:
    message = {"role": "assistant", "content": json.dumps(sendable(text))}
    choice = {"index": 0, "finish_reason": "stop", "message": message}
    return ChatCompletion.model_validate(
        {"id": "", "object": "chat.completion", "created": 0, "model": "", "choices": [choice]}
    )


def _problem(error: BaseException) -> str:
    message = error.errors()[0]["msg"] if isinstance(error, pydantic.ValidationError) else str(error)
    return message.removeprefix("Value error, ").rstrip(".")
