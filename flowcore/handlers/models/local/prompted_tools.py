"""Tool calls for any chat model: the prompt lists the tools, and a grammar allows one call or an answer."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

import attrs

from flowcore.effects.chat import Message, ToolSpec
from flowcore.handlers.models.content import arguments_of
from flowcore.handlers.models.reply import PartialReply

_ANSWER = '{"answer": "'
# As much of a JSON string as can be read already: it stops short of the closing quote and of half an escape or pair.
_READABLE = re.compile(r'(?:[^"\\]|\\[^u]|\\u[dD][89abAB]..\\u....|\\u(?![dD][89abAB])....)*')


def instruction(tools: Sequence[ToolSpec]) -> str:
    listed = "\n".join(map(_described, tools))
    return (
        f"You have these tools:\n{listed}\n"
        'To use a tool, reply {"tool": "<name>", "arguments": {...}}.'
        ' If you need no tool, or have its result, reply {"answer": "<text>"}.'
    )


def reply_schema(tools: Sequence[ToolSpec], may_answer: bool = True) -> dict[str, Any]:
    calls = [
        _object(
            tool={"const": tool.name}, arguments=_moved(_closed(tool.parameters), f"#/anyOf/{at}/properties/arguments")
        )
        for at, tool in enumerate(tools)
    ]
    return {"anyOf": [*calls, _object(answer={"type": "string"})] if may_answer else calls}


def as_plain_turns(messages: Sequence[Message], offered: bool) -> list[tuple[str, str]]:
    """The messages as (role, text). With tools `offered`, the model's own are in the form that it must write."""
    names = {call.id: call.name for message in messages for call in message.tool_calls}
    turns = []
    for message, following in zip(messages, (*messages[1:], None), strict=True):
        if message.role == "tool":
            text = f"Result of {names.get(message.tool_call_id, 'the tool')}: {message.text}"
            if not (following and following.role == "tool"):
                text += "\n\nNow answer my question, or use another tool." if offered else "\n\nNow answer my question."
            turns.append(("user", text))
        elif message.tool_calls:
            turns += [("assistant", _json(tool=c.name, arguments=dict(arguments_of(c)))) for c in message.tool_calls]
        else:
            is_answer = offered and message.role == "assistant"
            turns.append((message.role, _json(answer=message.text) if is_answer else message.text))
    return turns


@attrs.define
class ReplyReader:
    """Reads the model's JSON as it comes, so that an answer streams as plain text."""

    reply: PartialReply
    unread: str = ""
    answering: bool = False

    def write(self, text: str | None) -> None:
        self.unread += text or ""
        if not self.answering and self.unread.startswith(_ANSWER):
            self.unread, self.answering = self.unread.removeprefix(_ANSWER), True
        if self.answering and (readable := _READABLE.match(self.unread)):
            self.unread = self.unread[readable.end() :]
            self.reply.write(json.loads(f'"{readable[0]}"', strict=False))

    def finish(self) -> None:
        """A call that was cut off keeps its raw arguments, as it would from a provider."""
        if call := re.match(r'\{"tool": ("(?:[^"\\]|\\.)*"), "arguments": (.+)', self.unread, re.DOTALL):
            arguments = call[2].removesuffix("}") if self.reply.finish_reason == "stop" else call[2]
            self.reply.call("", json.loads(call[1]), arguments)


def _described(tool: ToolSpec) -> str:
    fields = {name: f if isinstance(f, Mapping) else {} for name, f in tool.parameters.get("properties", {}).items()}
    signature = ", ".join(f"{name}: {_type(field)}" for name, field in fields.items())
    notes = "".join(f"\n  {name}: {field['description']}" for name, field in fields.items() if "description" in field)
    return f"- {tool.name}({signature}): {tool.description}{notes}"


def _type(field: Mapping[str, Any]) -> str:
    shape = {key: value for key, value in field.items() if key not in ("title", "description", "default")}
    return str(shape["type"]) if shape.keys() == {"type"} else json.dumps(shape, ensure_ascii=False)


def _json(**fields: Any) -> str:
    return json.dumps(fields, ensure_ascii=False)


def _object(**fields: Any) -> dict[str, Any]:
    return _closed({"properties": fields, "required": list(fields)})


def _closed(schema: Mapping[str, Any]) -> dict[str, Any]:
    """Left free to add fields, a small model never stops."""
    return {"type": "object", "additionalProperties": False, **schema}


def _moved(schema: Any, to: str) -> Any:
    """`schema` with its references made good for the place `to` in a larger one."""
    if isinstance(schema, Mapping):
        return {
            key: to + part[1:] if key == "$ref" and str(part).startswith("#") else _moved(part, to)
            for key, part in schema.items()
        }
    return [_moved(part, to) for part in schema] if isinstance(schema, list | tuple) else schema
