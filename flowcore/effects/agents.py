"""Calls to agents that run elsewhere."""

import re
from typing import Literal, TypeAlias

import attrs

from flowcore.core import FlowError, Request

TaskState: TypeAlias = Literal["completed", "input_required", "auth_required"]


@attrs.frozen
class AgentReply:
    """What an agent said. Send `task_id` and `context_id` with the next message to go on with the conversation.

    `text` is the agent's last message, or else its first artifact. `artifacts` holds the text of each.
    """

    text: str = ""
    task_id: str = ""
    context_id: str = ""
    state: TaskState = "completed"
    artifacts: tuple[str, ...] = ()


@attrs.frozen
class CallAgent(Request[AgentReply]):
    """Send `message` to the A2A agent whose card is under `url`, and wait up to `timeout` seconds for its answer."""

    url: str
    message: str
    task_id: str = attrs.field(default="", kw_only=True)
    context_id: str = attrs.field(default="", kw_only=True)
    timeout: float = attrs.field(default=30.0, kw_only=True, converter=float)

    def __attrs_post_init__(self) -> None:
        if isinstance(self.url, str) and re.search(r"//[^/]*@|\?", self.url):
            raise FlowError(
                "An agent's URL is recorded, so it must hold no password or query. "
                "Give a key with a2a_agents(headers=...)."
            )
