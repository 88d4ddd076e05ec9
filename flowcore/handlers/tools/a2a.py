"""`a2a_agents`: the handler that calls other agents over A2A."""

import json
import uuid
from collections.abc import Iterable, Mapping
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import attrs

from flowcore.core import Builtin, EffectError, FlowError, Handlers, MissingExtra, current_call
from flowcore.effects import AgentReply, CallAgent
from flowcore.handlers.http import loop
from flowcore.handlers.http.statuses import is_transient, retry_after
from flowcore.handlers.tools.secrets import scrub, spellings, strings_in

if TYPE_CHECKING:
    import httpx
    from a2a.client import Client
    from a2a.types import Part, Task

_MOST_CHARACTERS = 1200
_UNDER_WAY = ("submitted", "working")
_WAITING = ("input_required", "auth_required")

_keys: ContextVar[Mapping[str, Mapping[str, str]]] = ContextVar("flowcore.a2a.keys")


@attrs.define
class _Progress:
    """How far a call has got, which decides whether its failure is in doubt."""

    stage: Literal["card", "unsent", "sending", "accepted"] = "card"


def a2a_agents(*, headers: Mapping[str, Mapping[str, str]] | None = None) -> Handlers[Builtin | CallAgent]:
    """Answer `CallAgent`. `headers` maps an agent's URL to headers, which go to that scheme, host and port alone."""
    for url, given in (headers or {}).items():
        if not isinstance(given, Mapping) or not url.lower().startswith(("http://", "https://")):
            raise FlowError("a2a_agents takes headers by URL: headers={'https://agent.example': {'Name': 'value'}}.")
    keys = {url: dict(given) for url, given in (headers or {}).items()}
    values = list(strings_in(list(keys.values())))
    hidden, secrets = spellings(text for text, _ in values), spellings(text for text, secret in values if secret)

    async def call_agent(request: CallAgent) -> AgentReply:
        try:
            import a2a.client  # noqa: F401
        except ImportError:
            raise MissingExtra("CallAgent", "a2a") from None
        reply = await loop.run(partial(_call, request, keys, hidden))
        return attrs.evolve(reply, text=scrub(reply.text, secrets), artifacts=tuple(scrub(reply.artifacts, secrets)))

    return Handlers().on(CallAgent, call_agent)


@loop.per_process
def _http() -> "httpx.AsyncClient":
    """The SDK takes only this library's client."""
    import httpx

    from flowcore.handlers.http.clients import IDLE_SECONDS, MOST_IDLE, no_cookies, tls

    async def add_keys(outgoing: httpx.Request) -> None:
        # A card names the URL to post to, and that may be anybody's.
        for url, given in _keys.get().items():
            if (known := httpx.URL(url)).scheme == outgoing.url.scheme and known.netloc == outgoing.url.netloc:
                outgoing.headers.update(given)

    limits = httpx.Limits(max_connections=None, max_keepalive_connections=MOST_IDLE, keepalive_expiry=IDLE_SECONDS)
    hooks = {"request": [add_keys]}
    return httpx.AsyncClient(verify=tls(), timeout=None, limits=limits, cookies=no_cookies(), event_hooks=hooks)


async def _call(request: CallAgent, keys: Mapping[str, Mapping[str, str]], hidden: list[str]) -> AgentReply:
    import anyio
    from a2a.client import ClientConfig, ClientFactory

    from flowcore.handlers.tools.standard.exchange import web_url

    host, progress = web_url(request.url).host, _Progress()
    _keys.set(keys)
    try:
        with anyio.fail_after(request.timeout):
            config = ClientConfig(streaming=False, httpx_client=_http())
            client = await ClientFactory(config).create_from_url(request.url)
            progress.stage = "unsent"
            return await _converse(client, request, progress)
    except Exception as error:
        failure = _failure(error, host, request.timeout, progress, hidden)
    raise failure  # out here, it has no context to carry a key


async def _converse(client: "Client", request: CallAgent, progress: _Progress) -> AgentReply:
    import anyio
    from a2a.types import GetTaskRequest, Message, Part, Role, SendMessageRequest
    from a2a.utils.errors import MethodNotFoundError, UnsupportedOperationError

    message = Message(
        message_id=str(uuid.uuid5(uuid.NAMESPACE_OID, current_call().idempotency_key)),
        role=Role.ROLE_USER,
        parts=[Part(text=request.message.encode(errors="replace").decode())],
        task_id=request.task_id,
        context_id=request.context_id,
    )
    if request.task_id:  # a task that has ended takes no more messages, but its context does
        with suppress(MethodNotFoundError, UnsupportedOperationError):
            earlier = await client.get_task(GetTaskRequest(id=request.task_id))
            if _state(earlier) not in _UNDER_WAY + _WAITING:
                message.task_id, message.context_id = "", request.context_id or earlier.context_id
    progress.stage = "sending"
    [answer] = [event async for event in client.send_message(SendMessageRequest(message=message))]
    progress.stage = "accepted"
    if answer.HasField("message"):
        return AgentReply(_text(answer.message.parts), answer.message.task_id, answer.message.context_id)
    task, pause = answer.task, 0.05
    while _state(task) in _UNDER_WAY:
        await anyio.sleep(pause)
        task, pause = await client.get_task(GetTaskRequest(id=task.id)), min(2 * pause, 2)
    return _reply(task)


def _state(task: "Task") -> Any:
    from a2a.types import TaskState

    return TaskState.Name(task.status.state).removeprefix("TASK_STATE_").lower()


def _reply(task: "Task") -> AgentReply:
    from a2a.types import Role

    earlier = ""
    for message in task.history:  # Neither the user's words nor an earlier turn's are the answer.
        earlier = "" if message.role == Role.ROLE_USER else _text(message.parts) or earlier
    said = _text(task.status.message.parts)
    if (state := _state(task)) not in ("completed", *_WAITING):
        raise EffectError(f"its task ended as {state}. {said or earlier}".strip(), kind="agent_error")
    # An artifact that was streamed has a part for each piece, cut anywhere.
    artifacts = tuple(_text(artifact.parts, between="") for artifact in task.artifacts)
    result = next(filter(None, artifacts), "")
    # The history holds reports of progress, so it is the last resort once there is a result.
    text = said or (result or earlier if state == "completed" else earlier or result)
    return AgentReply(text, task.id, task.context_id, state, artifacts)


def _text(parts: "Iterable[Part]", between: str = "\n") -> str:
    """The text parts, or the data parts as JSON where there is no text."""
    from a2a.helpers import get_data_parts, get_text_parts

    parts = list(parts)
    data = (json.dumps(data, ensure_ascii=False) for data in get_data_parts(parts))
    return between.join(get_text_parts(parts)) or "\n".join(data)


def _failure(error: Exception, host: str, seconds: float, progress: _Progress, hidden: list[str]) -> EffectError:
    import httpx
    from a2a.client import A2AClientError
    from a2a.utils.errors import A2AError, InternalError, InvalidAgentResponseError

    cause, retry_in = error.__cause__, None
    kind, transient, fault = "agent_error", False, f"failed: {str(error) or type(error).__name__}"
    unclear = A2AClientError | InternalError | InvalidAgentResponseError
    turned_away = isinstance(error, A2AError) and not isinstance(error, unclear)
    if isinstance(error, TimeoutError):
        kind, transient, fault = "timeout", True, f"did not answer in {seconds:g} s."
    elif isinstance(cause, httpx.HTTPStatusError) and not turned_away:
        status, retry_in = cause.response.status_code, retry_after(cause.response.headers)
        kind, transient, fault = "http", is_transient(status), f"answered HTTP {status}."
        if progress.stage == "card":
            fault += " Its card should be at /.well-known/agent-card.json under the URL."
        fault += " Give its key with a2a_agents(headers=...)." if status in (401, 403) else ""
        turned_away = status < 500
    elif isinstance(cause, httpx.TransportError):
        kind, transient, fault = "connection", True, f"cannot be reached: {str(cause) or type(cause).__name__}"
        turned_away = isinstance(cause, httpx.ConnectError)
    task_ended = isinstance(error, EffectError)
    arrived = progress.stage == "accepted" or (progress.stage == "sending" and not turned_away)
    message = scrub(f"The agent at {host} {fault}", hidden)[:_MOST_CHARACTERS]  # half a key would not be found
    return EffectError(
        message, kind=kind, transient=transient, in_doubt=arrived and not task_ended, retry_after=retry_in
    )
