"""Scripted models and small states."""

import attrs

from flowcore.core.values import decode
from flowcore.effects import Extract, Reply, ToolCall
from flowcore.testing import fake


def state(**fields):
    """A state whose fields have these values, and their types."""
    declared = {name: attrs.field(default=value, type=type(value)) for name, value in fields.items()}
    return attrs.make_class("State", declared, frozen=True)()


def extracts(*objects):
    """A model that writes these JSON objects in turn. They are read as a real one's would be."""
    script = iter(objects)
    return fake(Extract, lambda request: decode(request.schema, next(script)))


def calls(name, id="", **arguments):
    return Reply(tool_calls=(ToolCall(id, name, arguments),), finish_reason="tool_calls")


def requests(done, kind):
    return [effect.request for effect in done.recording.effects if effect.kind == kind]
