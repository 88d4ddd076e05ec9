"""Hand work to an agent that runs elsewhere."""

import dataclasses
import json
from collections.abc import Mapping
from enum import Enum
from typing import Any

import attrs

from flowcore.core import Effect
from flowcore.effects import AgentReply, CallAgent


def a2a_caller(
    url: str, message: object, *, task_id: str = "", context_id: str = "", timeout: float = 30
) -> Effect[AgentReply, CallAgent]:
    """Send `message` to the A2A agent at `url`: text as it is, and anything else as JSON."""
    text = message if isinstance(message, str) else json.dumps(_plain(message), ensure_ascii=False)
    return (yield from CallAgent(url, text, task_id=task_id, context_id=context_id, timeout=timeout))


def _plain(value: Any) -> Any:
    if isinstance(value, Enum):
        return _plain(value.value)
    if attrs.has(type(value)):
        value = attrs.asdict(value, recurse=False)
    elif dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    elif hasattr(value, "model_dump"):
        value = value.model_dump()
    if isinstance(value, Mapping):
        return {str(_plain(key)): _plain(item) for key, item in value.items()}
    if isinstance(value, set | frozenset):
        return sorted(map(_plain, value), key=json.dumps)  # a replay must send the same text
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return value if value is None or isinstance(value, str | int | float) else str(value)
